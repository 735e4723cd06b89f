import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fracdask as fd
from tests.helpers import at_most_computes, cube
from tests.series.curves import as_series, days_of, modis_dates, seasons


def metrics_of(values, dates, **options):
    result = fd.phenology(as_series(values, dates), **options)
    return result.isel(y=0, x=0).to_pandas()


def test_modis_years_hold_their_own_23_values():
    dates = modis_dates(2003, 3)
    series = as_series(np.arange(69), dates).rename("EVI")
    with at_most_computes(0):
        yearly = fd.by_year(series)
    np.testing.assert_array_equal(yearly.values.ravel(), np.arange(69))
    assert yearly.shape == (3, 23, 1, 1) and list(yearly["time"].dt.year) == [2003, 2004, 2005]
    assert list(yearly["band"].values[[0, -1]]) == ["EVI_doy001", "EVI_doy353"]
    assert (yearly["resolution"] == 10).all() and yearly["time"].attrs["period"] == "year"


@pytest.mark.parametrize("start", ["09-01", 9, "September", "09-14", "2007-09-14"])
def test_years_start_anywhere_and_leap_days_move_nothing(start):
    series = as_series(np.arange(92), modis_dates(2003, 4))
    with pytest.warns(fd.Notice, match=r"2002 \(16 of 23 values\), 2006 \(7 of 23"):
        yearly = fd.by_year(series, start=start)
    np.testing.assert_array_equal(yearly.values.ravel(), np.arange(16, 85))
    assert list(yearly["time"].dt.month) == [9] * 3
    means = fd.phenology(series, start=start, metrics=["mean"]).values.ravel()
    np.testing.assert_array_equal(means, [27, 50, 73])


def test_incomplete_years_can_be_kept_and_none_whole_is_refused():
    series = as_series(np.arange(43), modis_dates(2000, 2)[3:])
    kept = fd.by_year(series, incomplete="keep").values.ravel()
    np.testing.assert_array_equal(kept, np.r_[[np.nan] * 3, np.arange(43)])
    with pytest.raises(fd.InputError, match="no whole year.*start="):
        fd.by_year(series[5:30], start="01-01")
    with pytest.raises(fd.InputError, match="no whole year"):
        fd.by_year(series[5:20])
    with pytest.warns(fd.Notice, match="its year begins with it"):
        np.testing.assert_array_equal(fd.by_year(series[5:30]).values.ravel(), np.arange(5, 28))
    with pytest.raises(fd.InputError, match="no day of every year"):
        fd.by_year(series, start="02-29")


def test_missing_and_irregular_dates_are_placed_by_date():
    dates = modis_dates()
    daily = pd.date_range(dates[0], dates[-1])
    chosen = np.random.default_rng(0).random(len(daily)) < 0.1
    for own in (dates.delete([5, 30, 31]), daily[chosen].union(dates[[0, -1]])):
        yearly = fd.by_year(as_series(days_of(own), own))
        np.testing.assert_allclose(yearly.values.ravel(), days_of(dates), rtol=1e-6)


def test_monthly_series_keep_their_months_and_bands_stay_apart():
    dates = pd.date_range("2003-01-01", periods=24, freq="MS", name="time")
    values = np.arange(48, dtype="f4").reshape(24, 2, 1, 1)
    yearly = fd.by_year(xr.concat([cube(date, names=["a", "b"]) for date in values], dates))
    assert yearly.shape[:2] == (2, 24)
    assert yearly.sel(band="b_doy060").values.ravel().tolist() == [5, 29]


def test_phenology_of_a_known_season():
    dates = modis_dates()
    values = seasons(dates, (110, 260), width=15)
    found, year = metrics_of(values, dates).iloc[1], values[23:46]
    expected = [year.min(), year.max(), year.mean(), year.std(), np.ptp(year)]
    np.testing.assert_allclose(found[:5], expected, rtol=1e-5)
    np.testing.assert_allclose(found[5:9], [111, 186, 261, 150], atol=1.5)
    daily = seasons(pd.date_range("2002-01-01", periods=365), (110, 260), width=15)
    assert found["integral"] == pytest.approx(np.trapezoid(daily[110:261]), rel=0.015)


def test_a_season_that_peaks_on_new_year_is_one_season():
    dates = modis_dates(years=6)
    wobble = 0.01 * np.random.default_rng(0).normal(size=len(dates))
    found = metrics_of(seasons(dates, (-60, 60), width=20) + wobble, dates)
    assert np.isnan(found["start"].iloc[0])
    np.testing.assert_allclose(found["peak"][1:], 1, atol=20)
    np.testing.assert_allclose(found["length"][1:], 126, atol=8)


def test_the_higher_of_two_seasons_is_described_and_a_flat_pixel_has_none():
    dates = modis_dates()
    values = seasons(dates, (30, 120), height=0.3) + seasons(dates, (210, 300), base=0)
    np.testing.assert_allclose(
        metrics_of(values, dates)[["start", "end"]], [[211, 301]] * 3, atol=2
    )
    flat = metrics_of(np.full(69, 0.3), dates)
    assert (flat["amplitude"] == 0).all() and flat["peak"].isna().all()
    assert metrics_of(np.full(69, np.nan), dates).isna().all(axis=None)


def test_phenology_refuses_yearly_input():
    yearly = fd.by_year(as_series(np.arange(138), modis_dates(years=6)))
    with pytest.raises(fd.InputError, match="series itself"):
        fd.phenology(yearly)
