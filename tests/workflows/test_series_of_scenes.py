import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fracdask as fd
from tests.feature_steps.scenes import (
    COLOURS,
    COVERS,
    SUMMER,
    scenes_of,
    shares_map,
    simulated_shares,
)
from tests.helpers import UTM, run

BEFORE = simulated_shares(40)
for cover in range(3):
    BEFORE[:, 36:, cover::3] = np.eye(3)[cover, :, None, None]
AFTER = BEFORE.copy()
AFTER[:, :13] = np.array([1, 0, 0])[:, None, None]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """In 2021 a third is paved, and the sensor has less gain and some haze."""
    later = scenes_of(AFTER, [2021])
    series = xr.concat([scenes_of(BEFORE, [2020]), later.copy(data=later * 0.93 + 0.012)], "time")
    fd.write(series, path := tmp_path_factory.mktemp("scenes") / "scenes.zarr")
    return path


def mapped(folder):
    return fd.open_store(folder / "fractions.zarr")["fraction"].sel(cover=COVERS).values


def assert_only_the_paving_changed(folder, error):
    first, last = mapped(folder)
    assert np.nanmean(abs(first - BEFORE)) < error
    assert abs(np.nanmean((last - first)[0, 13:])) < 0.01 and np.nanmean(last[0, :13]) > 0.88


def test_irregular_scenes_are_normalised_and_the_model_takes_them_raw(scenes, tmp_path):
    options = {"time": 2020, "thresholds": (), "learning": {"n_estimators": 20}}
    recipe = {"indices": ["NDVI"], "months": "3-10"}
    study = fd.map_series(scenes, shares_map(BEFORE), tmp_path, recipe=recipe, **options)
    assert_only_the_paving_changed(tmp_path, 0.06)
    gains = pd.read_csv(tmp_path / "gains.csv").groupby("time")["gain"].mean()
    assert gains.tolist() == pytest.approx([1, 1 / 0.93], rel=0.01)
    assert "×1.07" in str(study) and "×1.07" in (tmp_path / "report.html").read_text()
    model = fd.open_model(tmp_path / "model.npz")
    assert model.learner == "binned_forest" and "NDVI_p90" in model.bands.names
    again = fd.predict(fd.normalize(fd.open_image(scenes), 2020), model)["fraction"]
    np.testing.assert_array_equal(again, mapped(tmp_path))


def test_pure_points_of_all_years_give_fractions(scenes, tmp_path):
    grid = fd.open_image(scenes)
    x, y = np.meshgrid(grid["x"], grid["y"][37:39])
    covers = np.array(COVERS)[BEFORE[:, 37:39].argmax(axis=0).ravel()]
    points = gpd.GeoDataFrame(
        {"cover": covers}, geometry=gpd.points_from_xy(x.flat, y.flat, crs=UTM)
    )
    points.to_file(tmp_path / "pure.gpkg")
    reference = ("--reference", tmp_path / "pure.gpkg", "--field", "cover", "--time", "all")
    done = run("series", scenes, *reference, "-k", 2, "-o", tmp_path)
    assert done.exit_code == 0, done.output
    assert_only_the_paving_changed(tmp_path, 0.07)
    samples = fd.sample(fd.features(grid), points, field="cover", time="all", n=100)
    assert pd.Series(samples["time"].dt.year).value_counts().tolist() == [50, 50]


def test_a_summer_library_maps_every_year(scenes, tmp_path):
    library = pd.DataFrame(SUMMER, columns=COLOURS).assign(kind=COVERS)
    library.to_csv(tmp_path / "spectra.csv", index=False)
    taught = ("--library", tmp_path / "spectra.csv", "--field", "kind")
    done = run("series", scenes, *taught, "-o", tmp_path)
    assert done.exit_code == 0 and "greenest months, 5, 6, 7" in done.stderr, done.output
    assert_only_the_paving_changed(tmp_path, 0.1)  # the median of all months gives 0.25
    assert "library" in fd.open_model(tmp_path / "model.npz").learner
    for wrong, message in (
        (("--indices", "NDVI"), "spectra of one date"),
        (("--group", "a"), "no options of reference"),
        (("--reference", "a.tif"), "either reference"),
    ):
        assert message in run("series", scenes, *taught, *wrong, "-o", tmp_path / "no").stderr


def test_a_librarys_covers_can_be_merged(scenes, tmp_path):
    pd.DataFrame(SUMMER, columns=COLOURS).assign(kind=COVERS).to_csv(
        tmp_path / "s.csv", index=False
    )
    taught = ("--library", tmp_path / "s.csv", "--field", "kind", "--merge", "green=grass+tree")
    done = run("series", scenes, *taught, "-o", tmp_path)
    assert done.exit_code == 0, done.output
    first = fd.open_store(tmp_path / "fractions.zarr")["fraction"][0]
    assert first["cover"].values.tolist() == ["roof", "green"]
    assert np.nanmean(abs(first.sel(cover="green") - BEFORE[1:].sum(axis=0))) < 0.1


def test_a_store_of_features_trains_a_model_for_raw_scenes(scenes, tmp_path):
    store = tmp_path / "features.zarr"
    recipe = ("--indices", "NDVI", "--statistics", "p25,p75", "--neighbourhood", "mean3")
    assert run("features", scenes, *recipe, "-o", store).exit_code == 0
    samples = fd.sample(fd.open_image(store), shares_map(BEFORE), time=2020)
    model = fd.train(samples, "ridge", validated=False)
    raw, prepared = (fd.predict(fd.open_image(own), model)["fraction"] for own in (scenes, store))
    np.testing.assert_allclose(raw, prepared, atol=1e-6)
