"""A polygon with a measurement is one sample, and meets the mean over its area."""

import geopandas as gpd
import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose

import fracdask as fd
from tests.accuracy.maps import EQUAL_AREA, dated, fraction_map

TRUE = np.random.default_rng(0).random((40, 40))
FINE = TRUE.repeat(2, 0).repeat(2, 1)
CORNERS = [(row, column) for row in range(1, 72, 10) for column in range(1, 72, 10)]


def plots(**columns):
    """Give squares of 2.5 pixels that begin in the middle of one, with their true means."""
    shapes = [shapely.box(500 * c, -500 * (r + 5), 500 * (c + 5), -500 * r) for r, c in CORNERS]
    means = [FINE[r : r + 5, c : c + 5].mean() for r, c in CORNERS]
    return gpd.GeoDataFrame({"roof": means, **columns}, geometry=shapes, crs=EQUAL_AREA)


def image_of(shares):
    return shares.fraction.rename("image").rename(cover="band")


@pytest.mark.parametrize(("chunk", "crs"), [(-1, EQUAL_AREA), (7, 4326)])
def test_a_perfect_map_scores_perfectly(chunk, crs):
    mapped = fraction_map([TRUE], ["roof"]).chunk(x=chunk, y=chunk)
    row = fd.assess(mapped, plots().to_crs(crs), fraction="roof").metrics.loc["roof"]
    assert row["n"] == 64 and row["mae"] < 1e-4


@pytest.mark.parametrize("name", ["plots.zarr", "plots.csv", "plots.parquet", "plots.gpkg"])
def test_plots_stay_plots_through_a_file_and_take_their_own_year(tmp_path, name):
    image = image_of(dated(fraction_map([TRUE], "a"), fraction_map([1 - TRUE], "a")))
    frame = plots(year=[2001, 2002] * 32)
    fd.write(fd.sample(image, frame, fraction="roof", time="year"), tmp_path / name)
    columns = {} if name.endswith("zarr") else {"fraction": "roof", "time": "time"}
    again = fd.sample(2 * image, tmp_path / name, **columns)
    expected = np.where(frame.year == 2001, frame.roof, 1 - frame.roof)
    assert_allclose(again["features"][:, 0], 2 * expected, 1e-5)


def test_a_plot_that_is_partly_unseen_is_left_out():
    holed = TRUE.copy()
    holed[1, 1] = np.nan
    with pytest.warns(fd.Notice, match="Left out 9 of 64 plots"):
        samples = fd.sample(image_of(fraction_map([holed[:, :37]], "a")), plots(), fraction="roof")
    assert_allclose(samples["features"], samples["fraction"], 1e-5)


def test_a_hardened_map_gives_the_class_that_prevails():
    shares = np.tile([0.9, 0.1, 0.9, 0.9, 0.9], (40, 8))
    hard = fd.harden(fraction_map([shares], ["roof"]), 0.5)
    assert fd.assess(hard, plots().assign(roof=0.7), fraction="roof").matrix.overall == 1


def test_plots_that_trained_a_map_still_correct_its_area():
    image, frame = image_of(fraction_map([TRUE], "a")), plots(stratum="all", weight=25.0)
    samples = fd.sample(image, frame, fraction="roof")
    row = fd.area(fd.predict(image, fd.train(samples, "knn")), samples=samples).iloc[0]
    assert row.km2 == pytest.approx(1600 * frame.roof.mean(), 1e-5)
