import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fracdask as fd
from fracdask.cube.images import as_image
from fracdask.series.composites import over_time
from fracdask.series.summaries import Derived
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


@pytest.mark.parametrize("count", [1, 2, 3, 7, 24, 33, 50])
def test_percentiles_and_their_range_agree_with_numpy_for_any_number_of_dates(scenes, count):
    result = fd.composite(scenes[:count], "all", ["min", "p2.5", "p25", "median", "p75", "iqr"])
    with warnings.catch_warnings(action="ignore"):
        expected = np.nanpercentile(scenes.values[:count, 0], [0, 2.5, 25, 50, 75], axis=0)
    np.testing.assert_allclose(result[:6], [*expected, expected[4] - expected[2]], atol=1e-6)


def test_the_medoid_is_the_whole_spectrum_nearest_to_all_others(scenes):
    result = fd.composite(scenes, "all", "medoid").values
    assert np.isnan(result[:, 0, 0]).all()
    for row, column in list(np.ndindex(4, 5))[1:]:
        spectra = scenes.values[:, :, row, column]
        spectra = spectra[np.isfinite(spectra).all(axis=1)]
        sums = np.linalg.norm(spectra[:, None] - spectra, axis=2).sum(axis=1)
        np.testing.assert_array_equal(result[:, row, column], spectra[sums.argmin()])


@pytest.mark.parametrize("months", [[11, 12, 1], "11-1", "1, 11-12", range(1, 2), 1])
def test_only_the_chosen_months_count(scenes, months):
    chosen = [1] if months in (1, range(1, 2)) else [1, 11, 12]
    expected = fd.composite(scenes.isel(time=scenes["time"].dt.month.isin(chosen)))
    xr.testing.assert_identical(fd.composite(scenes, months=months), expected)


def ratio(red, nir):
    return nir / red


def test_derived_bands_follow_from_each_date_after_its_gain_and_offset(scenes):
    gain, offset = np.linspace(0.8, 1.2, 100).reshape(50, 2), [0.01, 0.02]
    derived = [Derived("ratio", (0, 1), ratio)]
    options = {"derived": derived, "count": True, "gain": gain, "offset": offset}
    result = over_time(as_image(scenes), "all", ["median", "mean"], **options)
    names = [f"{band}_{kind}" for band in ("B04", "B08", "ratio") for kind in ("median", "mean")]
    assert list(result["band"]) == [*names, "count"]
    red, nir = (scenes.values.T * gain.T + np.c_[offset]).T.swapaxes(0, 1)
    with warnings.catch_warnings(action="ignore"):
        expected = [f(v, axis=0) for v in (red, nir, nir / red) for f in (np.nanmedian, np.nanmean)]
    fewest = np.isfinite([red, nir]).sum(axis=1).min(axis=0)
    np.testing.assert_allclose(result, [*expected, fewest], rtol=1e-5)


def test_periods_of_days_begin_afresh_each_year(scenes):
    times = fd.composite(scenes, "16D").indexes["time"]
    assert ((times.day_of_year - 1) % 16 == 0).all() and pd.Timestamp("2020-01-01") in times
    assert list(fd.composite(scenes, start="07-01")["time"].dt.year) == [2018, 2019, 2020]


def test_bad_choices_are_refused(scenes):
    with pytest.raises(fd.InputError, match="Unknown period"):
        fd.composite(scenes, "fortnight")
    with pytest.raises(fd.InputError, match="Did you mean 'median'"):
        fd.composite(scenes, method="medain")
    for months in (13, "June", [], [6.5]):
        with pytest.raises(fd.InputError, match="numbers from 1 to 12"):
            fd.composite(scenes, months=months)
    with pytest.raises(fd.InputError, match="no scene in the months 12"):
        fd.composite(scenes[:5], months=12)
    with pytest.raises(fd.InputError, match="by="):
        fd.composite(scenes.assign_coords(band=["a", "b"]), method="greenest")
