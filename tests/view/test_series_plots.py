import numpy as np
import pytest
from matplotlib.figure import Figure

import fracdask as fd
from fracdask.view import series_plots
from fracdask.workflows.growth import simulate_growth


@pytest.fixture(scope="module")
def growth():
    return simulate_growth(side=16, years=3)


def test_a_pixel_shows_its_own_observations_and_fit(growth):
    series, fit = growth.series, fd.smooth(growth.series)
    x, y = float(series["x"][5]) + 100, float(series["y"][9])
    ax = series_plots.pixel_series(series, x, y, fit, ax=Figure().add_subplot())
    *dots, curve = ax.lines
    shown = np.concatenate([line.get_ydata() for line in dots])
    np.testing.assert_array_equal(np.sort(shown), np.sort(series[:, 0, 9, 5]))
    np.testing.assert_array_equal(curve.get_ydata(), fit[:, 0, 9, 5])
    with pytest.raises(fd.InputError, match="outside"):
        series_plots.pixel_series(series, 0, 0)


def test_areas_are_drawn_by_year(growth):
    areas = fd.area(growth.truth)
    ax = series_plots.area_by_year(areas, ax=Figure().add_subplot())
    (line,) = ax.lines
    assert ax.get_ylabel() == "area (ha)"
    np.testing.assert_allclose(line.get_xydata(), np.c_[[2001, 2002, 2003], 100 * areas["km2"]])


def test_the_highest_threshold_is_on_top(growth):
    cover = growth.truth["fraction"].isel(cover=0, drop=True)
    levels = cover.expand_dims(cover=["a", "b"], axis=1) > np.array([0.25, 0.5])[:, None, None]
    above = levels.astype("f4").to_dataset(name="fraction")
    ax = series_plots.thresholds(above, time=2002, ax=Figure().add_subplot())
    np.testing.assert_array_equal(ax.images[0].get_array(), np.digitize(cover[1], [0.25, 0.5]))


def test_each_year_has_a_panel(growth):
    axes = series_plots.yearly_maps(growth.truth, ax=Figure())
    assert [ax.get_title() for ax in axes] == ["2001", "2002", "2003"]
    np.testing.assert_array_equal(axes[2].images[0].get_array(), growth.truth["fraction"][2, 0])
