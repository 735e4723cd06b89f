"""Ground gives the same answers whether its longitudes run from −180 or from 0."""

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal

import fracdask as fd
from fracdask.cube.grid import Grid
from fracdask.io.zones import as_zones
from tests.helpers import cube, write_raster

CODES = np.random.default_rng(0).integers(1, 4, (20, 360)).astype(np.uint8)  # from 0° eastwards
NAMES = {1: "a", 2: "b", 3: "c"}
FRAMES = pytest.mark.parametrize("left", [0, -180])
SEAMS = pytest.mark.parametrize("middle", [0, 180, -180, 360, -90])


def world(left):
    return cube(np.roll(CODES, -left, axis=1), 1, crs=4326, left=left, top=10)


def codes_from(west, count):
    return CODES.take(np.arange(west, west + count), axis=1, mode="wrap")


def frame(*geometries, crs=4326, **columns):
    return geopandas.GeoDataFrame(columns, geometry=list(geometries), crs=crs)


@FRAMES
@SEAMS
def test_polygons_mask_crop_and_measure(tmp_path, left, middle):
    box, expected = frame(shapely.box(middle - 3, -10, middle + 3, 10)), codes_from(middle - 3, 6)
    assert fd.mask(world(left).astype("f4"), box).sum() == expected.sum()
    path = write_raster(
        tmp_path / "a.tif",
        world(left).values,
        crs="EPSG:4326",
        transform=Affine(1, 0, left, 0, -1, 10),
    )
    for crop in ({"region": box}, {"bounds": box.total_bounds}):
        assert_array_equal(fd.open_image(path, **crop, chunks=4)[0], expected)
    km2 = fd.area(fd.open_classes(path), zones=box).km2.sum()
    assert km2 == pytest.approx(frame(shapely.box(-3, -10, 3, 10)).to_crs(6933).area[0] / 1e6, 1e-4)


@FRAMES
@SEAMS
def test_rasters_resample_and_aggregate(left, middle):
    like = cube(np.zeros((10, 3)), 2, crs=4326, left=middle - 3, top=10)
    blocks = codes_from(middle - 3, 6).reshape(10, 2, 3, 2)
    assert_allclose(fd.stack(world(left).astype("f4"), like=like)[0], blocks.mean((1, 3)))
    shares = fd.aggregate(world(left), like=like, classes=NAMES).fraction
    assert_allclose(shares.sel(cover="a"), (blocks == 1).mean((1, 3)), atol=1e-6)


@FRAMES
def test_one_world_on_the_other(left):
    other = world(-180 - left)
    assert_array_equal(fd.stack(world(left).astype("f4").chunk(100), like=other)[0], other)
    shares = fd.aggregate(world(left), like=other, classes=NAMES)
    assert_allclose(shares.fraction.sel(cover="b"), other == 2, atol=1e-6)
    assert_allclose(shares.coverage, 1, atol=1e-6)


@FRAMES
def test_points_find_their_pixels_and_zones(left):
    lon = np.array([-0.5, 359.5, 180.5, -179.5, 180, -180, 0])
    table = pd.DataFrame({"lon": lon + 0.0, "lat": 9.5 - np.arange(7), "label": list("abcdefg")})
    samples = fd.sample(world(left), table)
    assert_array_equal(samples.features[:, 0], CODES[np.arange(7), np.floor(lon).astype(int) % 360])
    zones = as_zones(frame(shapely.box(359, 0, 359.9, 10), shapely.box(179, 0, 181, 10)))
    assert [len(held) for held in zones.members(samples)] == [2, 4]


def test_a_polygon_cut_at_180_meets_a_projected_image(tmp_path):
    path = write_raster(
        tmp_path / "a.tif",
        np.ones((40, 40), "f4"),
        crs="EPSG:32760",
        transform=Affine(100, 0, 817_500, 0, -100, 8_120_000),
    )
    halves = shapely.box(179.99, -17.01, 180, -16.99), shapely.box(-180, -17.01, -179.99, -16.99)
    whole = frame(shapely.box(179.99, -17.01, 180.01, -16.99))
    pixels = whole.to_crs(32760).area[0] / 1e4
    for area in (whole, frame(shapely.MultiPolygon(halves))):
        cells = fd.aggregate({"a": area}, like=fd.open_image(path), min_coverage=0)
        assert cells.coverage.sum() == pytest.approx(pixels, rel=1e-4)
        cropped = fd.open_image(path, region=area)
        assert cropped.sizes["x"] < 25 and cropped.sum() == pytest.approx(pixels, rel=0.03)


@FRAMES
@pytest.mark.parametrize(("crs", "middle"), [(32660, 180), (32631, 0)])
def test_projected_shapes_and_lines_over_a_seam(left, crs, middle):
    box = frame(shapely.box(middle - 1, 1, middle + 1, 3).segmentize(0.01)).to_crs(crs)
    cells = fd.aggregate({"a": box}, like=world(left), min_coverage=0)
    assert cells.coverage.sum() == pytest.approx(4, rel=1e-4)
    line = frame(shapely.LineString([(middle - 0.5, 0.5), (middle + 0.5, 0.5)]))
    cells = fd.aggregate({"a": line}, like=world(left), width=11_057, min_coverage=0)
    assert cells.coverage.sum() == pytest.approx(0.1, rel=0.01)


def test_coordinates_that_jump_at_180_count_on():
    image = cube(np.ones((2, 4)), 1, crs=4326, top=10).assign_coords(
        x=[178.5, 179.5, -179.5, -178.5]
    )
    assert Grid.of(image).bounds == (178, 8, 182, 10)


@FRAMES
@pytest.mark.parametrize("middle", [0, 180])
def test_a_background_and_objects_over_a_seam(left, middle):
    image = world(left).astype("f4")
    plots = frame(*(shapely.box(middle + x, -2, middle + x + 2, 2) for x in (-3, 1)))
    samples = fd.reference_samples(image, {"a": plots}, background="b")
    assert samples.fraction.sum("sample").values.tolist() == [16, 8]
    here, there = (
        fd.object_features(frame(shapely.box(x - 2, 0, x + 2, 3)), image * 0 + 1).features
        for x in (middle, 90)
    )
    assert_allclose(here.sel(band="area"), there.sel(band="area"), rtol=1e-5)
