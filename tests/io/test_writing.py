import csv

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import xarray as xr

import fracdask as fd
from fracdask.cube.grid import Grid
from fracdask.cube.legend import Legend
from fracdask.cube.maps import fraction_layer, make_map
from fracdask.engine.pixels import Layer
from fracdask.io.tables.table_reader import read_table
from tests.helpers import UTM, cube, run, transform


def fraction_map(shape=(7, 9), times=None):
    lead = (len(times),) if times is not None else ()
    tree = np.random.default_rng(0).random((*lead, *shape), np.float32)
    tree[..., 0, 0] = np.nan
    layers = [fraction_layer(["tree", "bare soil"]), Layer("rmse")]
    arrays = [np.stack([tree, 1 - tree], axis=-3), tree / 10]
    return make_map(Grid.of(cube(np.zeros(shape))), layers, arrays, times)


def label_map():
    layer = Legend.for_classes(["water", "=cmd()", "<b>Grünland"]).layer()
    codes = np.arange(12, dtype=np.uint8).reshape(3, 4) % 4
    return make_map(Grid.of(cube(codes)), [layer], [codes])


def test_geotiff_is_a_cog_of_the_answer(tmp_path):
    result = fraction_map((700, 600))
    fd.write(result.chunk(y=300, x=170), tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (file.descriptions, file.overviews(1)) == (("tree", "bare soil"), [2])
        assert (file.crs, file.transform) == (UTM, transform())
        assert np.isnan(file.nodata)
        np.testing.assert_array_equal(file.read(), result["fraction"])
    assert [path.name for path in tmp_path.iterdir()] == ["map.tif"]


def test_geotiff_has_a_band_for_each_cover_and_year(tmp_path):
    result = fraction_map(times=pd.to_datetime(["2020", "2021"]))
    fd.write(result, tmp_path / "map.tif", layers=["fraction", "rmse"])
    with rasterio.open(tmp_path / "map.tif") as file:
        assert file.descriptions == (
            "tree 2020",
            "bare soil 2020",
            "tree 2021",
            "bare soil 2021",
            "rmse 2020",
            "rmse 2021",
        )
        np.testing.assert_array_equal(file.read(3), result["fraction"][1, 0])


def test_labels_keep_names_and_colours(tmp_path):
    path = tmp_path / "labels.tif"
    fd.write(label_map(), path)
    with rasterio.open(path) as file:
        assert (file.nodata, file.colormap(1)[1]) == (0, (0x88, 0xCC, 0xEE, 255))
    assert Legend.of(fd.open_classes(path)) == Legend.of(label_map()["label"])
    fd.write(fraction_map(), path, overwrite=True)
    assert [file.name for file in tmp_path.iterdir()] == ["labels.tif"]


def test_image_keeps_names_and_wavelengths(tmp_path):
    image = cube(np.ones((2, 3, 4), np.float32), names=["a", "b"])
    fd.write(image.assign_coords(wavelength=("band", [500, 800.5])), tmp_path / "image.tif")
    back = fd.open_image(tmp_path / "image.tif")
    assert back["band"].values.tolist() == ["a", "b"]
    assert back["wavelength"].values.tolist() == [500, 800.5]


@pytest.mark.parametrize("make", [fraction_map, label_map])
def test_netcdf_opens_in_xarray_and_gdal(tmp_path, make):
    result = make()
    name = next(iter(result))
    fd.write(result.chunk(y=2), tmp_path / "map.nc")
    with xr.open_dataset(tmp_path / "map.nc", mask_and_scale=False) as back:
        np.testing.assert_array_equal(back[name], result[name])
        assert Legend.of(back[name]) == Legend.of(result[name])
    with rioxarray.open_rasterio(f"netcdf:{tmp_path / 'map.nc'}:{name}") as back:
        assert (back.rio.crs, back.rio.transform()) == (UTM, transform())


@pytest.mark.parametrize(
    ("suffix", "read"),
    [(".csv", pd.read_csv), (".parquet", pd.read_parquet), (".gpkg", geopandas.read_file)],
)
def test_map_as_a_table_of_valid_pixels(tmp_path, suffix, read):
    result = fraction_map()
    fd.write(result.chunk(y=3, x=4), tmp_path / f"map{suffix}")
    table = read(tmp_path / f"map{suffix}")
    x, y = (table.geometry.x, table.geometry.y) if suffix == ".gpkg" else (table["x"], table["y"])
    expected = result["fraction"].sel(cover="tree", x=xr.DataArray(x), y=xr.DataArray(y))
    assert len(table) == 7 * 9 - 1
    np.testing.assert_allclose(table["tree"], expected, rtol=1e-6)


def test_text_never_becomes_a_formula(tmp_path):
    texts = ["=1+1", "+a", "-b", "@c", "\t=d", "plain"]
    fd.write(pd.DataFrame({"=name": texts, "value": -1.5}), tmp_path / "table.csv")
    fd.write(label_map(), tmp_path / "labels.csv")
    for name in ("table.csv", "labels.csv"):
        with (tmp_path / name).open(encoding="utf-8") as stream:
            cells = {cell for row in csv.reader(stream) for cell in row}
        assert {cell for cell in cells if cell.lstrip()[0] in "=+-@"} <= {"-1.5"}
    assert read_table(tmp_path / "table.csv")["=name"].tolist()[:4] == texts[:4]


@pytest.mark.parametrize("name", ["map.tif", "map.nc", "map.csv", "map.parquet", "map.gpkg"])
def test_a_failed_write_loses_nothing(tmp_path, name):
    def fail(block):
        raise fd.InputError("unreadable")

    fd.write(fraction_map(), tmp_path / name)
    before = (tmp_path / name).read_bytes()
    broken = fraction_map().chunk()
    broken["fraction"].data = broken["fraction"].data.map_blocks(
        fail, meta=np.empty((0, 0, 0), "f4")
    )
    with pytest.raises(fd.InputError, match="exists"):
        fd.write(broken, tmp_path / name)
    with pytest.raises(fd.InputError, match="unreadable"):
        fd.write(broken, tmp_path / name, overwrite=True)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [(name, before)]


def test_export_command(tmp_path):
    fd.write(fraction_map(), tmp_path / "map.zarr")
    done = run("export", tmp_path / "map.zarr", "-o", tmp_path / "rmse.tif", "--layers", "rmse")
    assert done.exit_code == 0
    with rasterio.open(tmp_path / "rmse.tif") as file:
        np.testing.assert_array_equal(file.read(1), fraction_map()["rmse"])
    assert "Did you mean '.tif'" in run("export", tmp_path / "map.zarr", "-o", "x.tf").stderr


@pytest.mark.parametrize("name", ["plain.tif", "~/labels.tif"])
def test_a_geotiff_keeps_its_legend_under_any_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    fd.write(label_map(), name)
    back = fd.open_classes(name)
    assert Legend.of(back) == Legend.of(label_map()["label"])
    np.testing.assert_array_equal(back, label_map()["label"])


def test_netcdf_has_no_half_floats(tmp_path):
    fd.write(cube(np.full((2, 3), 0.5, np.float16)), tmp_path / "half.nc")
    with xr.open_dataset(tmp_path / "half.nc", engine="h5netcdf") as back:
        assert back["image"].dtype == np.float32 and (back["image"] == 0.5).all()


def test_netcdf_names_an_images_files_without_their_folders(tmp_path):
    (folder := tmp_path / "secret client").mkdir()
    fd.write(cube(np.ones((2, 3, 4), np.float32)), folder / "scene.tif")
    image = fd.open_image(folder / "scene.tif")
    image.attrs["applied"] = [r"no data: outside C:\secret client\city.gpkg", "stored / 2 / 5"]
    fd.write((2 * image).assign_attrs(image.attrs), tmp_path / "twice.nc")
    assert b"secret" not in (tmp_path / "twice.nc").read_bytes()
    with xr.open_dataset(tmp_path / "twice.nc") as back:
        assert back["image"].attrs["applied"] == ["no data: outside city.gpkg", "stored / 2 / 5"]


def test_an_image_that_was_cast_to_integers_is_stored(tmp_path):
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    fd.write(cube(values), tmp_path / "scene.tif")
    fd.write(fd.open_image(tmp_path / "scene.tif").astype("int16"), tmp_path / "whole.zarr")
    np.testing.assert_array_equal(fd.open_image(tmp_path / "whole.zarr"), values)
