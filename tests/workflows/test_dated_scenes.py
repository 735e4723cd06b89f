import numpy as np
import pytest

import fracdask as fd
from fracdask.workflows.dated_scenes import features_of_scenes
from tests.feature_steps.scenes import scenes_of, shares_map, simulated_shares

SHARES = simulated_shares(32)
QUICK = {"learner": "ridge", "interval": None, "applicability": False}


def test_the_job_stores_the_features_and_its_model_takes_the_scenes(tmp_path):
    scenes = scenes_of(SHARES, [2020])
    with pytest.warns(fd.Notice, match="10 dates .* p10, median, p90"):
        fd.map_fractions(scenes, shares_map(SHARES), tmp_path, **QUICK)
    mapped = fd.open_store(tmp_path / "fractions.zarr").fraction
    assert fd.open_store(tmp_path / "features.zarr").shape == (18, 32, 32)
    assert abs(mapped.values - SHARES).mean() < 0.3 * abs(SHARES - 1 / 3).mean()
    again = fd.predict(scenes, fd.open_model(tmp_path / "model.npz")).fraction
    np.testing.assert_allclose(again, mapped, atol=1e-6)


def test_reference_of_a_year_gives_a_map_a_year_and_that_of_a_day_a_map_a_date():
    scenes, reference = scenes_of(SHARES[:, :8, :8], [2020, 2021]), shares_map(SHARES)
    assert features_of_scenes(scenes, reference, {"time": 2020}).sizes["time"] == 2
    assert features_of_scenes(scenes, reference, {"time": "2020-06-01"}) is None
    table = reference.fraction[0].to_dataframe().reset_index()[["x", "y", "fraction"]]
    assert features_of_scenes(scenes, table.assign(year=2021), {}) is not None
    assert features_of_scenes(scenes, table.assign(day="2021-05-03"), {"time": "day"}) is None


def test_slovenias_five_scenes_map_without_their_two_clouded_ones(data, tmp_path):
    source, options = data / "slovenia-s2", {"field": "LULC_NAME", "n": 3000, **QUICK}
    scenes = sorted(source.glob("s2_l1c_*.tif"))
    with pytest.warns(fd.Notice, match="under cloud or snow: 2015-07-31, 2015-08-20.$"):
        five = fd.map_fractions(scenes, source / "LULC.gpkg", tmp_path, **options)
    samples = fd.reference_samples(
        fd.open_image(scenes[0]), source / "LULC.gpkg", field="LULC_NAME", n=3000
    )
    first = fd.validate(samples, "ridge")
    assert five.accuracy.metrics["mae"].mean() < first.metrics["mae"].mean()


def test_a_year_that_the_scenes_only_begin_is_not_mapped_as_a_whole_one(tmp_path):
    scenes = scenes_of(SHARES, [2020, 2021]).sel(time=slice("2021-03"))
    with pytest.warns(fd.Notice, match="Left out the years .* only in part: 2021"):
        outcome = fd.map_fractions(scenes, shares_map(SHARES), tmp_path, time=2020, **QUICK)
    assert set(outcome.areas["time"].dt.year) == {2020}
    with pytest.warns(fd.Notice, match="only in part: 2021"):
        again = fd.predict(scenes, fd.open_model(tmp_path / "model.npz"))
    assert again["time"].dt.year.values.tolist() == [2020]
