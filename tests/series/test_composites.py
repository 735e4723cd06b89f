import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fracdask as fd
from tests.helpers import at_most_computes, cube


@pytest.fixture
def scenes():
    rng = np.random.default_rng(0)
    days = np.sort(rng.choice(730, 50, replace=False))
    dates = (pd.Timestamp("2019-01-01") + pd.to_timedelta(days, "D")).rename("time")
    values = rng.uniform(0.05, 0.5, (50, 2, 4, 5)).astype("f4")
    values[rng.random(values.shape) < 0.3] = np.nan
    values[..., 0, 0] = np.nan
    return xr.concat([cube(date, names=["B04", "B08"]) for date in values], dates)


@pytest.mark.parametrize(("period", "rule"), [("year", "YS"), ("quarter", "QS"), ("month", "MS")])
def test_medians_agree_with_xarray(scenes, period, rule):
    with at_most_computes(0):
        result = fd.composite(scenes.chunk(time=7, x=2), period)
    with warnings.catch_warnings(action="ignore"):
        expected = scenes.resample(time=rule).median()
    np.testing.assert_array_equal(result["time"], expected["time"])
    np.testing.assert_allclose(result, expected, rtol=1e-6)
    assert result["wavelength"].notnull().all()


def test_statistics_of_the_whole_period_agree_with_numpy(scenes):
    result = fd.composite(scenes, "all", ["p10", "mean", "std", "maximum", "count"])
    red = scenes.values[:, 0]
    with warnings.catch_warnings(action="ignore"):
        others = [function(red, axis=0) for function in (np.nanmean, np.nanstd, np.nanmax)]
        expected = [np.nanpercentile(red, 10, axis=0), *others, np.isfinite(red).sum(axis=0)]
    assert result.dims == ("band", "y", "x") and result["band"][0] == "B04_p10"
    np.testing.assert_allclose(result[:5], expected, rtol=1e-5)


def test_greenest_takes_all_bands_from_one_scene_that_has_weight(scenes):
    weights = np.arange(50) % 2
    result = fd.composite(scenes, "all", "greenest", weights=weights).values
    red, nir = scenes.values[1::2, :, 2, 3].T
    best = np.nanargmax((nir - red) / (nir + red))
    assert result[:, 2, 3].tolist() == [red[best], nir[best]]
    assert np.isnan(result[:, 0, 0]).all()


def test_periods_of_days_begin_afresh_each_year(scenes):
    times = fd.composite(scenes, "16D").indexes["time"]
    assert ((times.day_of_year - 1) % 16 == 0).all() and pd.Timestamp("2020-01-01") in times
    assert list(fd.composite(scenes, start="07-01")["time"].dt.year) == [2018, 2019, 2020]


def test_bad_choices_are_refused(scenes):
    with pytest.raises(fd.InputError, match="Unknown period"):
        fd.composite(scenes, "fortnight")
    with pytest.raises(fd.InputError, match="Did you mean 'median'"):
        fd.composite(scenes, method="medain")
    with pytest.raises(fd.InputError, match="by="):
        fd.composite(scenes.assign_coords(band=["a", "b"]), method="greenest")
