import json
import shutil

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal

import fracdask as fd
from fracdask.cube.grid import Grid
from fracdask.cube.images import as_image
from tests.helpers import run, transform, write_raster
from tests.io.products import METRES, REFLECTANCE, TEN, item, landsat, safe


@pytest.fixture(scope="module")
def products(tmp_path_factory):
    folder = tmp_path_factory.mktemp("safe")
    return safe(folder, "03.01"), safe(folder, "05.00", "20200701")


def test_sentinel2_baselines_give_equal_reflectance(products):
    old, new = (fd.open_image(product) for product in products)
    assert_allclose(old, new, atol=1e-7)
    assert_allclose(new[:, 5, 5], REFLECTANCE, atol=1e-7)
    assert new["band"].values.tolist() == TEN and Grid.of(new).transform == transform(10)
    assert new["resolution"].values.tolist() == [METRES[name] for name in TEN]
    assert new["wavelength"].sel(band="B8A") == 864.7


def test_sentinel2_clouds_and_shadows_are_masked(products):
    image = fd.open_image(products[1], chunks=5).compute()
    assert np.flatnonzero(image[:, 1, ::2].isnull().all("band")).tolist() == [0, 1, 3, 8, 9, 10]
    assert int(image[:, 2:].isnull().sum()) == 1
    assert int(fd.open_image(products[1], keep_clouds=True).isnull().sum()) == 1
    said = run("info", products[1]).output
    assert "stored × 0.0001 - 0.1" in said and "SCL 0, 1, 3, 8, 9, 10" in said
    assert "SCL" not in run("info", products[1], "--keep-clouds").output


def test_sentinel2_by_metadata_file_archive_and_band(products, tmp_path):
    archive = shutil.make_archive(tmp_path / "a", "zip", products[1].parent, products[1].name)
    for source in (products[1] / "MTD_MSIL2A.xml", archive):
        assert_allclose(
            fd.open_image(source, bands=["red", "B1"])[:, 5, 5], [0.06, 0.22], atol=1e-7
        )


def test_sentinel2_products_make_series_and_mosaics(products, tmp_path):
    series = fd.open_image(products[0].parent, bands=["nir"])
    assert series["time"].dt.month.values.tolist() == [6, 7]
    assert_allclose(series[:, 0, 5, 5], 0.14, atol=1e-7)
    mosaic = fd.open_image([products[0], safe(tmp_path, "05.00", left=400_120)])
    assert mosaic.shape == (10, 12, 36)
    expected = np.tile(REFLECTANCE, (36, 1))
    expected[35, 2] = np.nan  # the first tile's missing pixel is filled, and the second's is not
    assert_allclose(mosaic[:, 11].T, expected, atol=1e-7)


def test_landsat_masks_cloud_and_shadow_but_not_snow_or_water(tmp_path):
    scene = landsat(tmp_path)
    for source in (scene, shutil.make_archive(tmp_path / "a", "tar", scene)):
        image = fd.open_image(source)
        assert image[0, 0].isnull().values.tolist() == [True] * 5 + [False] * 3
        assert_allclose(image[:, 1, 0], (8000 + 1000 * np.arange(1, 8)) * 2.75e-5 - 0.2, rtol=1e-6)


@pytest.mark.parametrize(
    ("suffix", "group", "entry"),
    [
        ("txt", "GROUP = {}\n", "{} = {}\n"),
        ("json", '"{}": {{', '"{}": "{}", '),
        ("xml", "<{}>", "<{}>{}<"),
    ],
)
def test_landsat_factors_come_from_the_level_2_group(tmp_path, suffix, group, entry):
    scene, text = landsat(tmp_path), ""
    for name, scale in (
        ("LEVEL1_RADIOMETRIC", "2.0E-05"),
        ("LEVEL2_SURFACE_REFLECTANCE_PARAMETERS", "3e-05"),
    ):
        text += group.format(name) + entry.format("REFLECTANCE_MULT_BAND_4", scale)
        text += entry.format("REFLECTANCE_ADD_BAND_4", -0.25)
    (metadata := scene / f"{scene.name}_MTL.{suffix}").write_text(text)
    assert_allclose(fd.open_image(metadata, bands=["red"])[0, 1], 12_000 * 3e-5 - 0.25, rtol=1e-6)


def test_landsat_sensors_share_colours_in_a_series(tmp_path):
    old = landsat(tmp_path, "LT05", "20000601", left=400_030)
    landsat(tmp_path)
    with pytest.warns(fd.Notice, match="several sensors"):
        series = fd.open_image(tmp_path)
    assert series.shape == (2, 6, 2, 9)
    assert_allclose(series.sel(band="red")[:, 1, 4], np.array([11_000, 12_000]) * 2.75e-5 - 0.2)
    thermal = fd.open_image(old, bands=["thermal"])
    assert thermal["resolution"] == 120
    assert_allclose(thermal[0, 1], 14_000 * 0.00341802 + 149, rtol=1e-6)


def test_sentinel2_joins_landsat_with_its_satellites_band_adjustments(tmp_path):
    landsat(tmp_path)
    safe(tmp_path, "05.00", "20200605")
    twin = safe(tmp_path, "03.01", "20200610")
    twin.rename(twin.with_name(twin.name.replace("S2A", "S2B")))
    series = fd.open_image(tmp_path).sel(band=["blue", "swir2"])
    blue, swir = fd.open_image(next(tmp_path.glob("S2A*")), bands=["B02", "B12"])[:, 5, 5].values
    expected = [
        np.array([10_000, 15_000]) * 2.75e-5 - 0.2,
        [0.9778 * blue - 0.004, 1.003 * swir - 0.0012],
        [0.9778 * blue - 0.004, 0.9867 * swir + 0.0004],
    ]
    assert_allclose(series.sel(x=400_105, y=5_799_955, method="nearest"), expected, atol=1e-6)
    assert "Sentinel-2B is adjusted" in run("info", tmp_path).output


@pytest.mark.parametrize("form", ["tagged", "float", "scaled"])
def test_mod13q1_is_scaled_once_and_weighted(tmp_path, form):
    stored = np.int16([[5000, 5000, 5000, 5000, 5000, -3000, -500]] * 2)
    saved = {"tagged": stored, "float": stored.astype("f4"), "scaled": stored / 1e4}[form]
    for day in ("001", "017"):
        stem = f"{tmp_path}/MOD13Q1.061__250m_16_days_%s_doy2020{day}_aid0001.tif"
        write_raster(stem % "pixel_reliability", np.int16([[0, 1, 2, 3, -1, 0, 0]] * 2), 231)
        write_raster(stem % "EVI", saved, 231, nodata=-0.3 if form == "scaled" else None)
        if form == "tagged":
            with rasterio.open(stem % "EVI", "r+") as file:
                file.scales = [10_000]
            assert_allclose(fd.open_image(stem % "EVI")[0, 0, 4:], [0.5, np.nan, -0.05], rtol=1e-6)
    for source in (tmp_path, tmp_path / "*.tif"):
        image = as_image(fd.open_image(source).transpose("x", "y", "band", "time"))
        assert_allclose(image[1, 0, 0], [0.5, 0.5, *[np.nan] * 4, -0.05], rtol=1e-6)
        assert image["weight"].dims == ("time", "y", "x") and image["weight"].chunks
        assert_array_equal(image["weight"][1, 0], [1, 0.5, 0, 0, 0, 0, 1])
    kept = fd.open_image(tmp_path, keep_clouds=True)
    assert kept[0, 0, 0, 3] == 0.5 and kept["weight"][0, 0, 3] == 0
    fd.write(image, tmp_path / "series.zarr")
    assert_array_equal(fd.open_image(tmp_path / "series.zarr")["weight"], image["weight"])


def test_force_cube_of_tiles_and_dates(tmp_path):
    for tile, date in ((0, "20200601"), (1, "20200601"), (0, "20200701")):
        (folder := tmp_path / f"X000{tile}_Y0001").mkdir(exist_ok=True)
        stored = np.int16(np.round(np.multiply.outer(REFLECTANCE * 1e4, np.ones((2, 6)))))
        grid = {"transform": transform(10, 400_000 + 60 * tile)}
        boa = write_raster(folder / f"{date}_LEVEL2_SEN2A_BOA.tif", stored, **grid)
        flags = np.int16([[1, 2, 4, 8, 16, 32], [0] * 6])
        write_raster(folder / f"{date}_LEVEL2_SEN2A_QAI.tif", flags, **grid)
    cube = fd.open_image(tmp_path)
    assert cube.shape == (2, 10, 2, 12) and cube["band"].values.tolist() == TEN
    assert_allclose(cube[0, :, 1, 9], REFLECTANCE, rtol=1e-6)
    assert fd.open_image(boa)[0, 0].isnull().values.tolist() == [True] * 4 + [False] * 2


@pytest.mark.parametrize(
    ("product", "properties", "offset"),
    [
        (1, {"s2:processing_baseline": "05.00"}, None),
        (0, {"s2:processing_baseline": "03.01"}, None),
        (1, {}, -0.1),
        (0, {"s2:processing_baseline": "05.00", "earthsearch:boa_offset_applied": True}, -0.1),
    ],
)
def test_stac_removes_the_offset_exactly_once(products, product, properties, offset):
    raster = {} if offset is None else {"raster:bands": [{"scale": 1e-4, "offset": offset}]}
    assets = {
        key: {"href": str(next(products[product].rglob(f"*{name}.jp2"))), **raster}
        for key, name in (("swir16", "B11_20m"), ("B04", "B04_10m"), ("scl", "SCL_20m"))
    }
    image = fd.open_image(item(assets, platform="Sentinel-2A", **properties))
    assert image["band"].values.tolist() == ["B04", "B11"] and image[:, 0, 0].isnull().all()
    assert_allclose(image[:, 5, 5], [0.06, 0.18], atol=1e-7)


def test_stac_landsat_items_as_pystac_objects(tmp_path):
    pystac = pytest.importorskip("pystac")
    items = []
    for date in ("2020-06-01", "2020-07-03"):
        scene = landsat(tmp_path, date=date.replace("-", ""))
        raster = {"raster:bands": [{"scale": 2.75e-5, "offset": -0.2}]}
        assets = {
            key: {"href": str(next(scene.glob(f"*{name}.TIF"))), **raster}
            for key, name in (("red", "B4"), ("nir08", "B5"), ("qa_pixel", "PIXEL"))
        }
        described = item(assets, platform="landsat-8", datetime=f"{date}T10:00:00Z")
        items.append(pystac.Item.from_dict(described))
    for source in (items, pystac.ItemCollection(items)):
        assert_array_equal(fd.open_image(source), fd.open_image(tmp_path, bands=["red", "nir"]))


def test_stac_of_another_sensor_is_read_as_it_describes_itself(tmp_path):
    write_raster(tmp_path / "bands.tif", np.int16([[[7, 100]], [[200, 300]]]))
    bands = [
        {"name": name, "eo:center_wavelength": wavelength, "raster:scale": 0.001, "nodata": 7}
        for name, wavelength in (("r", 0.66), ("n", 0.85))
    ]
    assets = {"data": {"href": "./bands.tif", "bands": bands}, "visual": {"href": "absent.tif"}}
    (tmp_path / "item.json").write_text(json.dumps(item(assets)))
    image = fd.open_image(tmp_path / "item.json", bands=["nir", "red"])
    assert_allclose(image[:, 0], [[0.2, 0.3], [np.nan, 0.1]], rtol=1e-6)
    assert_allclose(image["wavelength"], [850, 660])


def test_damaged_products_are_refused(tmp_path):
    (tmp_path / "MTD_MSIL2A.xml").write_text("<a><PROCESSING_BASELINE>05.00</PROCESSING")
    with pytest.raises(fd.InputError, match="MTD_MSIL2A.xml cannot be read"):
        fd.open_image(tmp_path)
    (tmp_path / "MTD_MSIL2A.xml").write_text("<a/>")
    with pytest.raises(fd.InputError, match="no band files"):
        fd.open_image(tmp_path)
    short = write_raster(tmp_path / "20200601_LEVEL2_LND08_BOA.tif", np.ones((2, 3, 3), "int16"))
    with pytest.raises(fd.InputError, match="has 6 bands, but it has 2"):
        fd.open_image(short)
