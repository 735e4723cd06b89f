import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import optimize, stats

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


def test_least_squares_agrees_with_scipy(fractions):
    with at_most_computes(0):
        result = fd.trend(fractions.chunk(time=2, x=3))
    line = stats.linregress(YEARS - 2001, fractions["fraction"][:, 1, 2, 3])
    margin = stats.t.ppf(0.975, len(YEARS) - 2) * line.stderr
    expected = [line.slope, line.intercept, line.slope - margin, line.slope + margin, line.pvalue]
    np.testing.assert_allclose(result.sel(cover="tree").to_array()[:, 2, 3], expected, rtol=1e-4)
    assert result["slope"][:, 0, 0].isnull().all() and Grid.of(result).matches(GRID)


def test_theil_sen_agrees_with_scipy_with_gaps_and_ties(fractions):
    fractions = fractions.round(1)
    result = fd.trend(fractions, "theil_sen", min_dates=5).compute().isel(cover=0)
    for row, column in np.ndindex(GRID.shape):
        values = fractions["fraction"].values[:, 0, row, column]
        years, values = YEARS[values == values] - 2001, values[values == values]
        line = stats.theilslopes(values, years, method="joint")
        found = result.to_array()[:, row, column]
        np.testing.assert_allclose(found[:4], list(line), atol=1e-6)
        # Mann–Kendall's test is Kendall's against time, with S moved one toward zero.
        score = np.sign(values - values[:, None])[np.triu_indices(len(values), 1)].sum()
        z = stats.norm.isf(stats.kendalltau(years, values, method="asymptotic").pvalue / 2)
        p = 2 * stats.norm.sf(z * (abs(score) - 1) / abs(score)) if score else 1
        assert found[4] == pytest.approx(p, rel=1e-4)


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
    assert (result["basis"] == "mapped").all()


def test_a_plain_table_gets_the_regression_interval():
    km2 = 100 + 3.0 * (YEARS - 2001) + np.random.default_rng(0).normal(size=len(YEARS))
    (found,) = fd.trend(pd.DataFrame({"time": YEARS, "km2": km2})).itertuples()
    line = stats.linregress(YEARS - 2001, km2)
    assert (found.slope, found.intercept, found.p) == pytest.approx((*line[:2], line.pvalue))
    with pytest.raises(fd.InputError, match="3 dates"):
        fd.trend(pd.DataFrame({"time": YEARS[:2], "km2": km2[:2]}))
    with pytest.raises(fd.InputError, match="columns time and km2"):
        fd.trend(pd.DataFrame({"km2": km2}))


def test_a_table_may_have_year_in_place_of_time():
    table = pd.DataFrame({"year": YEARS, "km2": 100 + 3.0 * (YEARS - 2001)})
    assert fd.trend(table)["slope"].item() == pytest.approx(3)
    assert fd.trend(table.assign(time=TIMES, year=0))["slope"].item() == pytest.approx(3)
