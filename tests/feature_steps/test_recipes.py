"""Statistics over time, and models that take raw scenes."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import fracdask as fd
from tests.feature_steps.scenes import COLOURS, scenes_of, shares_map, simulated_shares

RECIPE = {"indices": ["NDVI", "(nir - swir1) / (nir + swir1)"], "neighbourhood": 3}
SHARES = simulated_shares(24)


@pytest.fixture(scope="module")
def scenes():
    return scenes_of(SHARES, [2020, 2021])


def test_indices_are_taken_on_each_date_and_then_summarised(scenes):
    found = fd.features(scenes, indices="NDVI", months=[5, 6, 7, 8]).compute()
    assert found["band"].values.tolist()[-4:] == [
        "swir2_p90",
        "NDVI_p10",
        "NDVI_median",
        "NDVI_p90",
    ]
    summer = scenes.sel(time=slice("2021-05", "2021-08"))
    nir, red = summer.sel(band="nir"), summer.sel(band="red")
    expected = ((nir - red) / (nir + red)).quantile(0.9, "time")
    assert_allclose(found.sel(time="2021-01-01", band="NDVI_p90"), expected, atol=1e-6)


def test_dates_are_kept_if_asked_or_if_each_has_its_own_year(scenes):
    assert fd.features(scenes, statistics=(), indices="NBR").shape[:2] == (20, 7)
    assert fd.features(scenes[::10], neighbourhood="mean3").shape[:2] == (2, 12)
    with pytest.raises(fd.InputError, match="no dates"):
        fd.features(scenes[0], statistics="median")


def test_a_model_takes_raw_scenes_also_through_a_store_and_its_file(scenes, tmp_path):
    first = fd.features(scenes[:10], indices=RECIPE["indices"])
    fd.write(first, tmp_path / "features.zarr")
    first = fd.features(fd.open_store(tmp_path / "features.zarr"), neighbourhood=3)
    fd.train(fd.sample(first, shares_map(SHARES)), "ridge").save(tmp_path / "model.npz")
    model, second = fd.open_model(tmp_path / "model.npz"), scenes[10:]
    expected = fd.predict(fd.features(second, **RECIPE), model).fraction.compute()
    assert abs(expected.values - SHARES).mean() < 0.05
    for given in (second[:, ::-1], fd.features(second, indices=RECIPE["indices"])):
        assert_allclose(fd.predict(given, model).fraction, expected, atol=1e-6)
    with pytest.raises(fd.InputError, match="has one date"):
        fd.predict(second[0], model)


def test_a_store_of_changed_features_has_no_recipe(scenes, tmp_path):
    fd.write(fd.features(scenes[:10]) ** 2, tmp_path / "squares.zarr")
    samples = fd.sample(fd.open_store(tmp_path / "squares.zarr"), shares_map(SHARES))
    assert fd.train(samples, "ridge", validated=False).recipe is None


@pytest.mark.parametrize("unit", [1, 10_000])
def test_wholly_clouded_scenes_are_named_and_left_out_but_a_harvest_is_not(unit):
    clear = unit * scenes_of(SHARES, [2020], clouds=False)
    scenes = clear.copy()
    scenes[2], scenes[5] = 0.5 * unit, 0.8 * clear[5] + 0.08 * unit
    scenes[8] = clear[8] = unit * xr.DataArray(
        [0.12, 0.18, 0.26, 0.3, 0.4, 0.35], {"band": COLOURS}
    )
    days = pd.DatetimeIndex(scenes["time"][[2, 5]]).strftime("%F")
    with pytest.warns(fd.Notice, match=f"cloud or snow: {days[0]}, {days[1]}[.]"):
        found = fd.features(scenes)
    np.testing.assert_array_equal(found, fd.features(clear.drop_isel(time=[2, 5])))


def test_features_of_other_months_than_the_models_are_pointed_out(scenes):
    summer = fd.features(scenes, statistics="median", months="6-8")
    model = fd.train(fd.sample(summer, shares_map(SHARES), time=2020), "ridge", validated=False)
    with pytest.warns(fd.Notice, match=r"months=None.*months=\[6, 7, 8\]"):
        fd.predict(fd.features(scenes, statistics="median"), model)
