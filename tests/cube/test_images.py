"""Cubes from other libraries become the same image."""

import itertools

import numpy as np
import pytest
import rioxarray
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fracdask as fd
from fracdask.cube.grid import Grid
from fracdask.cube.images import as_image
from tests.helpers import UTM, at_most_computes, cube, transform, write_raster

NAMES = ["red", "nir", "swir1"]
STORED = np.random.default_rng(0).integers(1, 9000, (3, 12, 18)).astype("int16")
STORED[1, 2, 3] = -7
EXPECTED = np.where(STORED == -7, np.nan, STORED)


def check(foreign, expected=EXPECTED):
    with at_most_computes(0):
        image = as_image(foreign)
    assert image.dims[-3:] == ("band", "y", "x") and image.dtype == np.float32
    assert image.data.numblocks[-3] == 1 and image["band"].values.tolist() == NAMES
    assert Grid.of(image).transform == transform() and Grid.of(image).crs.to_epsg() == 32633
    assert_allclose(image, expected, rtol=1e-6)
    assert as_image(image).data.name == image.data.name


@pytest.mark.parametrize(
    "options",
    [{}, {"masked": True}, {"chunks": {"band": 1, "x": 7}}, {"band_as_variable": True}],
)
def test_rioxarray(tmp_path, options):
    path = write_raster(tmp_path / "a.tif", STORED, names=NAMES, nodata=-7)
    with rioxarray.open_rasterio(path, **options) as foreign:
        check(foreign)


def test_rioxarray_names_follow_a_selection_of_bands(tmp_path):
    with rioxarray.open_rasterio(write_raster(tmp_path / "a.tif", STORED, names=NAMES)) as foreign:
        assert as_image(foreign.sel(band=[3, 1]))["band"].values.tolist() == ["swir1", "red"]


def test_odc_stac(tmp_path):
    odc, pystac = pytest.importorskip("odc.stac"), pytest.importorskip("pystac")
    facts = {"proj:shape": [12, 18], "proj:transform": transform()[:6], "proj:epsg": 32633}
    facts |= {"raster:bands": [{"nodata": -7, "data_type": "int16"}], "roles": ["data"]}
    assets = {
        name: {"href": str(write_raster(tmp_path / f"{name}.tif", band, nodata=-7)), **facts}
        for name, band in zip(NAMES, STORED, strict=True)
    }
    extensions = [
        f"https://stac-extensions.github.io/{name}/v1.1.0/schema.json"
        for name in ("projection", "raster")
    ]
    item = {"type": "Feature", "stac_version": "1.0.0", "id": "a", "geometry": None, "links": []}
    item |= {"properties": {"datetime": "2020-01-01T00:00:00Z"}, "stac_extensions": extensions}
    items = [pystac.Item.from_dict({**item, "assets": assets})]
    from odc.geo.geobox import GeoBox

    check(odc.load(items, NAMES, geobox=GeoBox((12, 18), transform(), UTM), chunks={}), [EXPECTED])


def stackstac_like():
    """Coordinates are the corners of pixels, and the transform is an attribute."""
    coords = {"band": NAMES, "x": 400_000 + 10 * np.arange(18), "y": 5_800_000 - 10 * np.arange(12)}
    coords |= {"epsg": 32633, "time": np.array(["2020"], "M8[ns]")}
    attrs = {"transform": transform(), "crs": "epsg:32633"}
    return xr.DataArray(EXPECTED[None], coords, ("time", "band", "y", "x"), attrs=attrs).chunk(5)


def test_stackstac_corners_are_not_taken_for_centres():
    foreign, centred = stackstac_like(), cube(EXPECTED)
    check(foreign, [EXPECTED])
    for change in (
        lambda c: c.isel(x=slice(3, None), y=slice(1, 7)),
        lambda c: c.isel(x=slice(None, None, 3), y=slice(None, None, 3)),
        lambda c: c.isel(x=slice(None, None, 2), y=slice(None, None, 2)),
        lambda c: c.coarsen(x=2, y=2).mean(keep_attrs=True),
        lambda c: c.coarsen(x=3, y=3).mean(keep_attrs=True),
    ):
        for axis in "xy":
            assert_allclose(
                as_image(change(foreign))[axis], change(centred)[axis], rtol=0, atol=1e-6
            )


@pytest.mark.parametrize("order", list(itertools.permutations(("band", "y", "x"))))
def test_any_order_of_dimensions(order):
    check(cube(STORED, names=NAMES).assign_attrs(nodata=-7).transpose(*order))


def test_bands_as_variables_each_with_their_own_coding():
    dataset = cube(STORED, names=NAMES).to_dataset("band").rename(y="northing", x="easting")
    dataset["nir"].attrs.update(_FillValue=-7, scale_factor=2.0)
    check(dataset, EXPECTED * np.reshape([1, 2, 1], (3, 1, 1)))
    check(dataset.assign(red=dataset["red"] * 1.0), EXPECTED * np.reshape([1, 2, 1], (3, 1, 1)))


def test_undeclared_fills_count_in_foreign_cubes_too():
    stored = np.where(STORED == -7, -9999, STORED)
    stored[:, 0, 0] = 0
    expected = np.where(stored <= 0, np.nan, stored)
    check(cube(stored, names=NAMES), expected)
    check(cube(stored, names=NAMES).to_dataset("band"), expected)
    assert_array_equal(as_image(cube(stored[:2]))[:, 0, 0], 0)


@pytest.mark.parametrize(
    ("foreign", "message"),
    [
        (STORED, "xarray raster"),
        (xr.DataArray(STORED), "Rename"),
        (cube(STORED).expand_dims(depth=2), "at most a band"),
        (cube(STORED).isel(x=[0, 1, 5]), "unevenly"),
    ],
)
def test_what_is_no_image_is_refused(foreign, message):
    with pytest.raises(fd.InputError, match=message):
        as_image(foreign)


@pytest.mark.parametrize(("centres", "widths"), [(1, 1), (1e-3, 1e-3), (1e-3, 1), (1e-9, 1e-9)])
def test_wavelengths_and_widths_in_any_unit_become_nanometres(centres, widths):
    wavelength, fwhm = np.array([660, 840, 1610]), np.array([30, 100, 90])
    facts = {"wavelength": ("band", wavelength * centres), "fwhm": ("band", fwhm * widths)}
    image = as_image(cube(STORED, names=NAMES).assign_coords(facts))
    assert_allclose(image["wavelength"], wavelength)
    assert_allclose(image["fwhm"], fwhm)
