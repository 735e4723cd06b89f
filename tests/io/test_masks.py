import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from numpy.testing import assert_array_equal

import fracdask as fd
from tests.helpers import UTM, at_most_computes, cube, write_raster

VALUES = np.arange(1, 289, dtype="f4").reshape(2, 12, 12)
RING = shapely.Point(400_061, 5_799_942).buffer(50) - shapely.Point(400_061, 5_799_942).buffer(17)


@pytest.mark.parametrize("invert", [False, True])
def test_polygons_keep_the_pixels_whose_centres_they_hold(tmp_path, invert):
    image = cube(VALUES).chunk(5)
    frame = geopandas.GeoDataFrame(geometry=[RING], crs=UTM).to_crs(3035)
    frame.to_file(tmp_path / "ring.shp")
    keep = shapely.contains_xy(RING, *np.meshgrid(image["x"], image["y"])) != invert
    for where in (RING, frame, tmp_path / "ring.shp"):
        with at_most_computes(0):
            masked = fd.mask(image, where, invert=invert)
        assert_array_equal(masked, np.where(keep, VALUES, np.nan))


@pytest.mark.parametrize("pixel", [5, 10, 30])
def test_a_raster_on_any_grid_keeps_what_is_mostly_non_zero(tmp_path, pixel):
    water = np.zeros((120 // pixel, 90 // pixel), "uint8")
    water[: 60 // pixel] = 7
    water[-1, 0] = 255
    if pixel == 5:
        water[15, 1] = 7  # a quarter of a pixel
    path = write_raster(tmp_path / "water.tif", water, pixel, nodata=255)
    wet = np.zeros((12, 12), bool)
    wet[:6, :9] = True
    for where in (path, fd.open_image(path), cube(water, pixel) == 7, wet):
        assert_array_equal(fd.mask(cube(VALUES), where), np.where(wet, VALUES, np.nan))
        assert_array_equal(fd.mask(cube(VALUES), where, invert=True), np.where(wet, np.nan, VALUES))


def test_series_take_one_mask_or_one_a_date():
    times = np.array(["2020", "2021"], "M8[ns]")
    series = cube(VALUES).expand_dims(time=times)
    series = series.assign_coords(weight=(("time", "y", "x"), VALUES / 288))
    clear = (cube(VALUES) % 5 > 0).rename(band="time").assign_coords(time=times[::-1])
    masked = fd.mask(series, clear)
    assert_array_equal(masked[:, 0].notnull(), clear[::-1])
    assert_array_equal(masked["weight"], series["weight"])
    assert_array_equal(fd.mask(series, clear[0])[1, 1].notnull(), clear[0])
    with pytest.raises(fd.InputError, match="not all those"):
        fd.mask(series, clear[:1])


def test_maps_and_class_maps_keep_their_form(tmp_path):
    classes = fd.open_classes(write_raster(tmp_path / "c.tif", np.uint8(VALUES[0] % 2 + 1)))
    result = xr.Dataset({"fraction": cube(VALUES).rename(band="cover"), "label": classes})
    masked = fd.mask(result, RING)
    outside = masked["fraction"][0].isnull().values
    assert fd.mask(result["fraction"], RING).identical(masked["fraction"])
    assert outside.any() and masked["label"].dtype == classes.dtype
    for label in (masked["label"], fd.mask(classes, RING)):
        assert label.attrs["_FillValue"] not in label.attrs["flag_values"]
        assert_array_equal(label, np.where(outside, label.attrs["_FillValue"], classes))
        assert label.attrs["class_names"] == classes.attrs["class_names"]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (shapely.box(0, 0, 1, 1), "no polygon that overlaps"),
        (RING.centroid, "buffer"),
        (geopandas.GeoSeries([RING]), "no CRS"),
        (cube(VALUES), "2 bands"),
        (cube(VALUES[0], left=0), "does not overlap"),
        ("absent.gpkg", "does not exist"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(where, message):
    with pytest.raises(fd.InputError, match=message):
        fd.mask(cube(VALUES), where)


@pytest.mark.parametrize("nodata", [0, 255])
def test_a_comparison_of_codes_is_true_or_false_everywhere(tmp_path, nodata):
    path = write_raster(tmp_path / "codes.tif", np.uint8([[1, 2, 2]]), nodata=nodata)
    trees = fd.open_classes(path, classes={1: "roof", 2: "tree"}) == 2  # with the codes' attributes
    assert_array_equal(fd.stack(trees), [[[0, 1, 1]]])
    assert_array_equal(fd.mask(trees, np.array([[0, 1, 1]])), [[np.nan, 1, 1]])
    for name in ("trees.tif", "trees.nc", "trees.zarr"):
        fd.write(trees, tmp_path / name)
        assert_array_equal(fd.open_image(tmp_path / name), [[[0, 1, 1]]])
    fd.write(trees, tmp_path / "trees.csv")
    assert pd.read_csv(tmp_path / "trees.csv")["label"].tolist() == [False, True, True]
