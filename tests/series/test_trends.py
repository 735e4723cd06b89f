import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.callbacks import Callback
from scipy import optimize, signal, stats

import fracdask as fd
from fracdask.cube.grid import Grid
from fracdask.cube.legend import Legend
from fracdask.cube.maps import fraction_layer, make_map
from tests.helpers import at_most_computes, cube

YEARS = np.array([2001, 2002, 2003, 2005, 2006, 2007, 2008, 2010, 2011])
TIMES = pd.to_datetime(YEARS.astype(str))
GRID = Grid.of(cube(np.zeros((3, 4))))


@pytest.fixture
def fractions():
    values = np.random.default_rng(0).dirichlet([2, 2, 2], (len(YEARS), 3, 4)).astype("f4")
    values = np.moveaxis(values, -1, 1)
    values[4, :, 0, 0] = np.nan
    return make_map(GRID, [fraction_layer(["roof", "tree", "soil"])], [values], TIMES)


def by_dense_algebra(years, values):
    """Mix generalised least squares at five correlations, with their matrices written out."""
    design, n, parts = np.column_stack([np.ones(len(years)), years]), len(years), []
    for rho in (0, 0.2, 0.4, 0.6, 0.8):
        inverse = np.linalg.inv(rho ** abs(np.arange(n) - np.arange(n)[:, None]))
        normal = design.T @ inverse @ design
        line = np.linalg.solve(normal, design.T @ inverse @ values)
        squares = (values - design @ line) @ inverse @ (values - design @ line)
        weight = (np.linalg.det(inverse) / np.linalg.det(normal)) ** 0.5 * squares ** (1 - n / 2)
        parts.append((weight, line[1], (squares / (n - 2) * np.linalg.inv(normal)[1, 1]) ** 0.5))
    weights, slopes, scales = np.transpose(parts)

    def below(slope, less=0):
        return np.average(stats.t.cdf(slope, n - 2, slopes, scales), weights=weights) - less

    limits = [optimize.brentq(below, -9, 9, (share,)) for share in (0.025, 0.975)]
    return [*limits, 2 * min(below(0), 1 - below(0))]


def persistent(rho, shape, seed=0):
    noise = np.random.default_rng(seed).normal(size=shape)
    noise[0] /= (1 - rho**2) ** 0.5
    return signal.lfilter([(1 - rho**2) ** 0.5], [1, -rho], noise, axis=0)


def at_points(values, times):
    return xr.DataArray(np.float32(values), {"time": times}, ("time", "place"))


def test_least_squares_agrees_with_dense_algebra(fractions):
    with at_most_computes(0):
        result = fd.trend(fractions.chunk(time=2, x=3))
    values = fractions["fraction"].values[:, 1, 2, 3]
    expected = [
        *stats.linregress(YEARS - 2001, values)[:2],
        *by_dense_algebra(YEARS - 2001, values),
    ]
    found = result.sel(cover="tree").to_array()[:5, 2, 3]
    np.testing.assert_allclose(found, expected, rtol=2e-3)
    assert (result["significant"][:, 0, 0] == 255).all()
    assert result["slope"][:, 0, 0].isnull().all() and Grid.of(result).matches(GRID)


def test_theil_sen_agrees_with_scipy_with_gaps_and_ties(fractions):
    fractions = fractions.round(1)
    result = fd.trend(fractions, "theil_sen", min_dates=5).compute().isel(cover=0)
    for row, column in np.ndindex(GRID.shape):
        values = fractions["fraction"].values[:, 0, row, column]
        years, values = YEARS[values == values] - 2001, values[values == values]
        line = stats.theilslopes(values, years, method="joint")
        found = result.to_array()[:, row, column]
        np.testing.assert_allclose(found[:2], line[:2], atol=1e-6)


@pytest.mark.parametrize("method", ["least_squares", "theil_sen"])
@pytest.mark.parametrize("rho", [0, 0.6])
def test_correlated_years_are_no_trend_and_intervals_hold(method, rho):
    noise, years = persistent(rho, (16, 3000)), np.arange(2001, 2017)
    assert (fd.trend(at_points(noise, years), method)["p"] < 0.05).mean() < 0.075
    lines = fd.trend(at_points(noise + 0.4 * np.arange(16)[:, None], years), method).compute()
    assert ((lines["lower"] < 0.4) & (lines["upper"] > 0.4)).mean() > 0.925
    assert (lines["p"] < 0.05).mean() > 0.9


def test_theil_sen_finds_a_trend_despite_an_odd_year():
    values = np.arange(15.0)[:, None] + persistent(0, (15, 200))
    values[12] = -60
    series = at_points(values, np.arange(2001, 2016))
    assert (fd.trend(series, "theil_sen")["p"] < 0.05).mean() > 0.95
    assert (fd.trend(series)["p"] < 0.05).mean() < 0.05


@pytest.mark.parametrize("lost", [0.2, 0.8])
def test_seasons_and_their_gaps_do_not_move_a_trend(lost):
    times = pd.date_range("2001-04-01", periods=8 * 36 - 10, freq="10D")
    years = ((times - times[0]).days / 365.25).to_numpy()[:, None]
    values = np.cos(2 * np.pi * years) + 0.02 * years + 0.1 * persistent(0.5, (len(times), 1000))
    values[np.random.default_rng(1).random(values.shape) < lost] = np.nan
    lines = fd.trend(at_points(values, times)).compute()
    assert lines["slope"].mean() == pytest.approx(0.02, rel=0.1)
    assert ((lines["lower"] < 0.02) & (lines["upper"] > 0.02)).mean() > 0.93
    with pytest.warns(fd.Notice, match="under three years"):
        assert fd.trend(at_points(values[:60], times[:60]))["p"].isnull().all()


@pytest.mark.parametrize("held", [0, 2**20])
def test_significant_is_benjamini_and_hochberg_in_one_pass_or_two(held, monkeypatch, tmp_path):
    monkeypatch.setattr("fracdask.engine.second_pass._HELD_BYTES", held)
    values = 0.5 + 0.02 * persistent(0, (len(YEARS), 2, 30, 40))
    values[:, 0, :12] += 0.025 * (YEARS - 2001)[:, None, None]
    grid = Grid.of(cube(np.zeros((30, 40))))
    fd.write(
        make_map(grid, [fraction_layer("ab")], [np.float32(values)], TIMES), tmp_path / "m.zarr"
    )
    lines = fd.trend(fd.open_store(tmp_path / "m.zarr").chunk(y=7, x=25))
    fd.write(lines, tmp_path / "trend.zarr")
    expected = stats.false_discovery_control(lines["p"].values.reshape(2, -1), axis=1) <= 0.05
    found = fd.open_store(tmp_path / "trend.zarr")["significant"].values.reshape(2, -1) == 1
    assert not (found & ~expected).any() and found.sum() >= 0.98 * expected.sum() > 400


def test_the_series_is_not_held_between_the_passes(monkeypatch):
    monkeypatch.setattr("fracdask.engine.second_pass._HELD_BYTES", 0)
    values = da.random.random((len(YEARS), 2, 160, 160), chunks=(1, 2, 32, 32)).astype("f4")
    yearly = make_map(Grid.of(cube(np.zeros((160, 160)))), [fraction_layer("ab")], [values], TIMES)
    held = []

    def weigh(key, result, graph, state, worker):
        held.append(sum(getattr(value, "nbytes", 0) for value in state["cache"].values()))

    with Callback(posttask=weigh):
        fd.trend(yearly)["significant"].sum().compute(scheduler="synchronous")
    assert 0 < max(held) < values.nbytes / 4


def test_a_map_that_never_shrinks_has_no_test(fractions):
    with pytest.warns(fd.Notice, match="no test"):
        lines = fd.trend(fd.never_shrink(fractions, "tree")).compute()
    assert lines["slope"].notnull().any() and lines["p"].isnull().all()
    assert (lines["significant"] == 255).all()


@pytest.mark.parametrize("method", ["least_squares", "theil_sen"])
def test_a_constant_image_has_no_trend_and_years_may_be_integers(method):
    image = cube(np.full((len(YEARS), 1, 2), 0.5, "f4")).rename(band="time")
    result = fd.trend(image.assign_coords(time=YEARS), method)
    assert (result["slope"] == 0).all() and (result["p"] == 1).all()


def test_change_of_fractions_and_of_labels(fractions):
    values = fractions["fraction"].values
    np.testing.assert_array_equal(
        fd.change(fractions, 2002, "2006")["change"], values[4] - values[1]
    )
    with pytest.raises(fd.InputError, match="0 time steps at 2004"):
        fd.change(fractions, 2001, 2004)
    codes = np.ones((2, 3, 4), np.uint8)
    codes[1, 0, :2] = 0, 2
    labels = make_map(GRID, [Legend.for_classes(["a", "b"]).layer()], [codes], TIMES[:2])
    result = fd.change(labels)
    assert result["changed"].values[0].tolist() == [255, 1, 0, 0]
    assert result["after"].values[0].tolist() == [0, 2, 1, 1]
    assert Legend.of(result["before"]).covers == ["a", "b"]


def test_never_shrink_is_isotonic_and_keeps_the_sum(fractions):
    fractions["fraction"][0, :, 1, 1] = [0, 1, 0]
    held = fd.never_shrink(fractions.isel(time=slice(None, None, -1)), "tree").sortby("time")
    for row, column in np.ndindex(GRID.shape):
        before, after = (m["fraction"].values[:, :, row, column] for m in (fractions, held))
        valid = np.isfinite(before[:, 1])
        expected = optimize.isotonic_regression(before[valid, 1]).x
        np.testing.assert_allclose(after[valid, 1], expected, rtol=1e-6)
        np.testing.assert_allclose(after[valid].sum(axis=1), 1, rtol=1e-5)
        assert np.isnan(after[~valid]).all()
    alone = fd.never_shrink(fractions.sel(cover=["tree"]))
    xr.testing.assert_allclose(alone, held.sel(cover=["tree"]))


def test_a_trend_of_areas_uses_the_ground_that_every_year_has(fractions):
    steady = xr.full_like(fractions, 1 / 3)
    steady["fraction"][-3:, :, 0] = np.nan
    with pytest.warns(fd.Notice, match="too flat"):
        result = fd.trend(fd.area(steady))
    np.testing.assert_allclose(result["slope"], 0, atol=1e-12)
    assert result["cover"].tolist() == ["roof", "tree", "soil"]
    assert (result["basis"] == "mapped").all() and result[["lower", "p"]].isna().all(axis=None)


def test_a_plain_table_gets_the_regression_interval():
    km2 = 100 + 3.0 * (YEARS - 2001) + np.random.default_rng(0).normal(size=len(YEARS))
    (found,) = fd.trend(pd.DataFrame({"time": YEARS, "km2": km2})).itertuples()
    line = stats.linregress(YEARS - 2001, km2)
    assert (found.slope, found.intercept, found.p) == pytest.approx(
        (*line[:2], by_dense_algebra(YEARS - 2001, km2)[2]), 1e-3, 1e-8
    )
    with pytest.raises(fd.InputError, match="3 dates"):
        fd.trend(pd.DataFrame({"time": YEARS[:2], "km2": km2[:2]}))
    with pytest.raises(fd.InputError, match="columns time and km2"):
        fd.trend(pd.DataFrame({"km2": km2}))


def test_a_table_may_have_year_in_place_of_time():
    table = pd.DataFrame({"year": YEARS, "km2": 100 + 3.0 * (YEARS - 2001)})
    assert fd.trend(table)["slope"].item() == pytest.approx(3)
    assert fd.trend(table.assign(time=TIMES, year=0))["slope"].item() == pytest.approx(3)
