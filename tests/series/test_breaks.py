import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import fracdask as fd
from tests.helpers import at_most_computes, cube, run

DATES = pd.date_range("2016", "2021-12-31", freq="16D")
SEASON = 0.5 - 0.2 * np.cos(2 * np.pi * DATES.day_of_year.values / 365)[:, None]


def found(values, times):
    series = xr.DataArray(values.astype("f4"), {"time": times}, ("time", "place"))
    return fd.breaks(series).compute()


def test_a_yearly_step_is_the_least_squares_one():
    values = np.random.default_rng(0).normal(size=(9, 40))
    steps = found(values, np.arange(2001, 2010))
    for place, own in enumerate(values.T):
        costs = {k: k * own[:k].var() + (9 - k) * own[k:].var() for k in range(1, 9)}
        if (best := min(range(1, 8), key=costs.get)) == 7:
            best = min(costs, key=costs.get)
        assert steps["year"][place] == 2001 + best
        assert steps["size"][place] == pytest.approx(own[best:].mean() - own[:best].mean(), 1e-4)


def test_a_felling_is_dated_through_seasons_gaps_and_unmasked_cloud():
    random, felled = np.random.default_rng(0), DATES >= "2019-05-01"
    values = SEASON + random.normal(0, 0.02, (len(DATES), 300)) - 0.2 * felled[:, None]
    values[random.random(values.shape) < 0.04] = 0
    values[random.random(values.shape) < 0.3] = np.nan
    steps = found(values[::-1], DATES[::-1])
    late = (steps["date"] - DATES[felled][0].to_datetime64()) / np.timedelta64(1, "D")
    assert (abs(late) <= 48).mean() > 0.9 and steps["significant"].mean() > 0.95
    assert steps["size"].median() == pytest.approx(-0.2, abs=0.005)


@pytest.mark.parametrize("times", [DATES, np.arange(2001, 2013)], ids=["scenes", "years"])
def test_persistent_noise_is_rarely_a_break(times):
    noise = np.random.default_rng(1).normal(0, 0.02, (len(times) + 20, 3000))
    values = lfilter([1], [1, -0.6], noise, axis=0)[20:] + (SEASON if times is DATES else 0)
    assert 0.002 < found(values, times)["significant"].mean() < 0.055


def test_anomalies_that_last_months_are_rarely_a_break_in_three_years():
    times = DATES[DATES < "2019"]
    noise = np.random.default_rng(2).normal(0, 0.02, (len(times) + 50, 3000))
    values = lfilter([1], [1, -0.9], noise, axis=0)[50:] + SEASON[: len(times)]
    assert found(values, times)["significant"].mean() < 0.065


def test_a_step_into_the_last_year_is_dated_but_has_not_lasted():
    steps = found(np.array([[0.8, 0.81, 0.79, 0.8, 0.2]]).T, np.arange(2001, 2006))
    assert steps["year"] == 2005 and steps["p"] == 1 and abs(steps["size"] + 0.6) < 1e-6


def test_a_level_series_has_no_date_and_an_empty_one_no_answer():
    steps = found(np.array([[0.3, np.nan]] * 6), np.arange(2001, 2007))
    assert steps["date"].isnull().all() and steps["significant"].values.tolist() == [0, 255]
    np.testing.assert_array_equal(steps["size"], [0, np.nan])


def test_one_season_has_no_test_and_two_dates_are_refused():
    with pytest.warns(fd.Notice, match="under two years"):
        assert found(SEASON[:23], DATES[:23])["p"].isnull().all()
    with pytest.raises(fd.InputError, match="a break needs 3"):
        found(SEASON[:2], DATES[:2])


def test_a_map_is_lazy_and_gives_the_same_through_the_command(tmp_path):
    tree = np.random.default_rng(0).uniform(0.8, 0.9, (8, 1, 6, 6)).astype("f4")
    tree[5:, :, :3] -= 0.7
    years = pd.date_range("2011", periods=8, freq="YS", name="time")
    maps = xr.concat([cube(year, names=["tree"]) for year in tree], years)
    maps = maps.rename(band="cover").to_dataset(name="fraction").chunk(y=2)
    with at_most_computes(0):
        steps = fd.breaks(maps)
    assert (steps["year"][0, :3] == 2016).all() and steps["significant"][0, :3].all()
    fd.write(maps, tmp_path / "maps.zarr")
    assert run("breaks", tmp_path / "maps.zarr", "-o", tmp_path / "steps.zarr").exit_code == 0
    for name, layer in fd.open_store(tmp_path / "steps.zarr").items():
        np.testing.assert_array_equal(layer, steps[name])
    fd.write(steps, tmp_path / "steps.tif")
    np.testing.assert_array_equal(fd.open_image(tmp_path / "steps.tif")[0], steps["year"][0])


def test_breaks_in_romania_date_the_gaps_that_open_between_summers(data):
    scenes = fd.open_image(data / "romania-series/sentinel2_cube_subset_romania_20m.nc")
    moisture = fd.index(scenes, "NDMI").compute()
    steps = fd.breaks(moisture).isel(band=0).compute()
    summers = fd.composite(moisture, months="6-8").isel(band=0)
    opened = (summers.sel(time="2020").values - summers.sel(time="2019").values)[0] < -0.15
    assert opened.sum() > 20 and (steps["size"].values[opened] < -0.1).mean() > 0.8
    assert (steps["year"].values[opened] > 2019.6).mean() > 0.8
