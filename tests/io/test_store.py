import asyncio
import json
import shutil
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray  # noqa: F401  (adds .rio)
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import fracdask as fd
from fracdask.cube.bands import Bands
from fracdask.cube.crs import as_crs
from fracdask.cube.grid import Grid
from fracdask.cube.legend import Legend
from fracdask.cube.maps import fraction_layer, make_map
from fracdask.cube.samples import make_samples
from fracdask.engine.shortcuts import coarse_level
from fracdask.io.stores.store_reader import is_store
from tests.faults import contents
from tests.helpers import UTM, at_most_computes, cube, transform, write_raster

LEGEND = Legend({1: "roof", 2: "low vegetation", 5: "Gewässer"}, (0,))
SAMPLES = Path(__file__).parents[1] / "samples"


def small_map(shape=(9, 14), chunks=(4, 5)):
    """Fractions that start with a chunk of zeros and a chunk of NaN, and labels."""
    roof = (np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 101) / 100
    fraction = np.stack([roof, 1 - roof])
    fraction[:, :4, :5], fraction[:, :4, 5:10] = 0, np.nan
    label = np.array([0, 1, 2, 5], np.uint8)[np.arange(roof.size).reshape(shape) % 4]
    arrays = [da.from_array(fraction, (2, *chunks)), da.from_array(label, chunks)]
    layers = [fraction_layer(["roof", "low vegetation"]), LEGEND.layer()]
    return make_map(Grid(shape, transform(), as_crs(UTM)), layers, arrays, learner="forest")


@pytest.fixture
def store(tmp_path):
    fd.write(small_map(), tmp_path / "map.zarr")
    return tmp_path / "map.zarr"


def round_trip(data, folder, **options):
    fd.write(data, folder / "trip.zarr", overwrite=True, **options)
    return fd.open_store(folder / "trip.zarr")


@pytest.mark.parametrize("options", [{}, {"decode_coords": "all"}, {"consolidated": False}])
@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_plain_xarray_reads_each_layer_with_its_place_and_meaning(store, options):
    opened = xr.open_zarr(store, **options)
    for layer in (opened["fraction"], opened["label"]):
        assert layer.rio.crs == UTM
        assert layer.rio.transform() == transform()
    np.testing.assert_array_equal(opened["fraction"], small_map()["fraction"])
    np.testing.assert_array_equal(opened["label"], small_map()["label"].where(lambda v: v > 0))
    assert opened["label"].attrs["flag_values"] == [1, 2, 5]
    assert opened["label"].attrs["flag_meanings"] == "roof low_vegetation Gewässer"
    assert opened["x"].attrs["standard_name"] == "projection_x_coordinate"
    assert opened.attrs["Conventions"].startswith("CF-")
    assert opened["cover"].values.tolist() == ["roof", "low vegetation"]


@pytest.mark.skipif(
    tuple(map(int, rasterio.__gdal_version__.split(".")[:2])) < (3, 12), reason="GDAL is too old"
)
@pytest.mark.parametrize(("name", "nodata"), [("label", 0), ("fraction", np.nan)])
def test_gdal_reads_a_layer_with_its_place(store, name, nodata):
    with rasterio.open(f'ZARR:"{store}":/{name}') as file:
        assert (file.crs, file.transform) == (UTM, transform())
        np.testing.assert_equal(file.nodata, nodata)
        np.testing.assert_array_equal(file.read().squeeze(), small_map()[name])


def test_a_store_follows_geozarr_also_after_a_crop(tmp_path):
    fd.write(small_map(), tmp_path / "whole.zarr")
    cropped = xr.open_zarr(tmp_path / "whole.zarr").isel(x=slice(2, None))
    fd.write(cropped, path := tmp_path / "crop.zarr", overviews=True)
    nodes = {n: json.loads((path / n / "zarr.json").read_text()) for n in ("", "fraction", "label")}
    for attrs in (node["attributes"] for node in nodes.values()):
        assert (attrs["proj:code"], attrs["spatial:dimensions"]) == (UTM, ["y", "x"])
        assert attrs["spatial:transform"] == [10, 0, 400_020, 0, -10, 5_800_000]
        assert attrs["spatial:shape"] == [cropped.sizes["y"], cropped.sizes["x"]]
        assert {"spatial", "proj"} <= {entry["name"] for entry in attrs["zarr_conventions"]}
    full, half = nodes[""]["attributes"]["multiscales"]["layout"]
    assert (full["asset"], half["derived_from"]) == ("fraction", "fraction")
    reduced = json.loads((path / half["asset"] / "zarr.json").read_text())
    assert reduced["shape"][1:] == half["spatial:shape"]
    assert reduced["attributes"]["spatial:transform"] == [20, 0, 400_020, 0, -20, 5_800_000]
    assert not any(":" in key for key in fd.open_store(path)["fraction"].attrs)


def test_a_map_comes_back_as_written_and_lazily(store):
    with at_most_computes(0):
        opened = fd.open_store(store)
    xr.testing.assert_identical(opened, small_map())
    assert opened["label"].dtype == np.uint8
    assert Legend.of(opened["label"]) == LEGEND
    assert [path.name for path in store.parent.iterdir()] == ["map.zarr"]


@settings(max_examples=10)
@given(st.integers(1, 9), st.integers(2, 14), st.integers(0, 5), st.sampled_from([1, 2, -1]))
def test_any_chunks_and_crop_keep_values_and_place(tmp_path, rows, columns, start, step):
    cropped = small_map(chunks=(rows, columns)).isel(x=slice(start, None)).isel(y=np.s_[::step])
    opened = round_trip(cropped, tmp_path)
    xr.testing.assert_equal(opened, cropped)
    stored = opened["spatial_ref"].attrs["GeoTransform"]
    assert tuple(map(float, stored.split())) == Grid.of(cropped).transform.to_gdal()


def test_images_class_maps_and_samples_come_back_as_written(tmp_path):
    values = np.arange(60, dtype=np.int16).reshape(3, 4, 5)
    image = fd.open_image(write_raster(tmp_path / "i.tif", values, nodata=7), chunks=3)
    classes = fd.open_classes(write_raster(tmp_path / "c.tif", values[0] % 2 + 1))
    samples = make_samples(
        np.ones((3, 2), np.float32),
        Bands.named(["red", "nir"]),
        "label",
        np.array(["a", "é", ""]),
        crs=UTM,
        x=[1.0, 2, 3],
        y=[4.0, 5, 6],
        time=pd.date_range("2020", periods=3),
    )
    for data in (image, classes, samples, samples.chunk(sample=2), samples.isel(sample=[])):
        xr.testing.assert_identical(round_trip(data, tmp_path), data)


def test_every_kind_of_layer_comes_back(tmp_path):
    days = np.arange(24).reshape(2, 3, 4).astype("timedelta64[D]").astype("timedelta64[ns]")
    days[0, 0, 0] = np.timedelta64("NaT", "ns")
    dims, flat = ("time", "y", "x"), cube(np.zeros((3, 4)))
    data = xr.Dataset(
        {
            "start": (dims, np.datetime64("2020-01-01", "ns") + days),
            "length": (dims, days),
            "count": (dims, np.ones(days.shape, np.float32), {"units": "days"}),
            "wet": (dims, days > days[1, 0, 0]),
            "big endian": (dims, np.ones(days.shape, ">i4")),
        },
        {
            **flat.coords,
            "time": pd.date_range("2001", periods=2),
            "weight": (dims, days.view("i8")),
        },
    )
    for variant in (data, data.chunk(x=3)):
        opened = round_trip(variant, tmp_path, overviews=True)
        xr.testing.assert_equal(opened, data)
        assert opened["wet"].dtype == bool
        xr.testing.assert_equal(xr.open_zarr(tmp_path / "trip.zarr")[["start"]], data[["start"]])


def test_a_cube_from_elsewhere_gets_its_crs_and_loses_its_encoding(tmp_path):
    foreign = cube(np.ones((2, 4, 5), np.float32)).drop_vars("spatial_ref").chunk(x=2)
    foreign.attrs = {"crs": as_crs(UTM), "gain": np.float32(2), "file": Path("a"), "set": {2, 1}}
    foreign.encoding = {"chunks": (1, 1, 1), "dtype": "uint8", "scale_factor": 7}
    opened = round_trip(foreign, tmp_path)
    assert (opened.rio.crs, opened.rio.transform(), opened.attrs["gain"]) == (UTM, transform(), 2)
    np.testing.assert_array_equal(opened, foreign)


def test_compact_fractions_are_within_half_a_step_for_every_reader(tmp_path):
    exact = small_map()
    exact["fraction"] = exact["fraction"].copy(data=exact["fraction"].data * np.float32(0.987654))
    opened = round_trip(exact, tmp_path, compact=True)
    assert opened["fraction"].dtype == np.float32
    assert opened["fraction"].attrs == exact["fraction"].attrs
    assert xr.open_zarr(tmp_path / "trip.zarr", mask_and_scale=False)["fraction"].dtype == np.int16
    for read in (opened, xr.open_zarr(tmp_path / "trip.zarr")):
        np.testing.assert_allclose(read["fraction"], exact["fraction"], rtol=0, atol=5.01e-5)
    with pytest.raises(fd.InputError, match="without compact"):
        round_trip(exact[["fraction"]] * 10, tmp_path, compact=True)


@pytest.mark.parametrize("compact", [False, True])
def test_overviews_average_fractions_and_never_codes(tmp_path, compact):
    full = small_map((7, 1031), (3, 301))
    opened = round_trip(full, tmp_path, overviews=True, compact=compact)
    half = fd.open_store(tmp_path / "trip.zarr", overview=2)
    expected = full["fraction"].compute().coarsen(y=2, x=2, boundary="pad").mean()
    np.testing.assert_allclose(half["fraction"], expected, atol=1e-4)
    quarter = xr.open_zarr(tmp_path / "trip.zarr", group="overviews/4", mask_and_scale=False)
    np.testing.assert_array_equal(quarter["label"], full["label"][::4, ::4])
    assert (quarter["label"].rio.crs, quarter["label"].rio.transform()) == (UTM, transform(40))
    np.testing.assert_array_equal(coarse_level(opened["fraction"], 2), half["fraction"])
    np.testing.assert_array_equal(coarse_level(opened["label"], 8), full["label"][::8, ::8])
    with pytest.raises(fd.InputError, match="has the overviews 2, 4"):
        fd.open_store(tmp_path / "trip.zarr", overview=8)


@pytest.mark.parametrize("opener", [fd.open_store, xr.open_zarr])
def test_a_store_is_overwritten_from_itself_only_once_it_is_in_memory(store, opener):
    opened = opener(store)
    opened["fraction"] = opened["fraction"].copy(data=opened["fraction"].data[::-1])
    with pytest.raises(fd.InputError, match="map.zarr is an input"):
        fd.write(opened, store, overwrite=True)
    fd.write(expected := opened.compute(), store, overwrite=True)
    xr.testing.assert_equal(opener(store), expected)
    assert opener(store)["label"].rio.crs == UTM


def test_a_link_to_a_store_stays_a_link(store, tmp_path):
    (tmp_path / "link.zarr").symlink_to(store)
    fd.write(small_map()[["label"]], tmp_path / "link.zarr", overwrite=True)
    assert (tmp_path / "link.zarr").is_symlink()
    assert list(fd.open_store(store)) == ["label"]


def test_only_what_fracdask_wrote_is_ever_replaced(store, tmp_path):
    with pytest.raises(fd.InputError, match="map.zarr exists. Pass overwrite"):
        fd.write(small_map(), store)
    xr.open_zarr(store).to_zarr(tmp_path / "copy.zarr", consolidated=False)
    (tmp_path / "photos.zarr" / "2020").mkdir(parents=True)
    for file in ("photos.zarr/2020/a.jpg", "file.zarr", "map.zarr/notes.txt"):
        (tmp_path / file).write_text("mine")
    before = contents(tmp_path)
    for name in ("copy.zarr", "photos.zarr", "file.zarr", "map.zarr"):
        with pytest.raises(fd.InputError, match=f"{name} (exists and is|also holds notes.txt)"):
            fd.write(small_map(), tmp_path / name, overwrite=True)
    assert contents(tmp_path) == before
    assert [is_store(tmp_path / name) for name in ("map.zarr", "copy.zarr")] == [True, False]


@pytest.mark.parametrize(
    ("path", "data", "message"),
    [
        ("file/a.zarr", small_map(), "Cannot write to"),
        ("a.zarr", small_map().rename(label="a/b"), "variable named 'a/b'"),
        ("a.zarr", small_map().stack(pixel=["y", "x"]), "cannot hold this dataset"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, path, data, message):
    (tmp_path / "file").touch()
    with pytest.raises(fd.InputError, match=message):
        fd.write(data, tmp_path / path)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def flip_a_bit(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("fraction/c/0/1/1", None, "damaged: it lacks fraction/c/0/1/1"),
        ("fraction/c/0/1/1", flip_a_bit, "damaged: the chunk fraction/c/0/1/1"),
        ("label/c/0/0", lambda content: content[:-5], "damaged: the chunk label/c/0/0"),
        ("x/c/0", None, "damaged: it lacks x/c/0"),
        ("x/c/0", flip_a_bit, "damaged"),
        ("label/zarr.json", lambda content: content[:50], "damaged"),
        ("zarr.json", lambda content: content[:50], "damaged"),
        ("zarr.json", None, "unfinished"),
        ("fracdask/zarr.json", lambda content: content[:50], "damaged"),
        ("fracdask/zarr.json", None, "not a store that fracdask wrote"),
        ("fracdask/zarr.json", lambda c: c.replace(b'"format": 2', b'"format": 3'), "Upgrade"),
    ],
)
def test_a_damaged_store_is_refused_by_name(store, key, change, message):
    content = (store / key).read_bytes()
    (store / key).unlink()
    if change:
        (store / key).write_bytes(change(content))
    with pytest.raises(fd.InputError, match=f"map.zarr .*{message}"):
        fd.open_store(store).load()


def test_a_missing_or_replaced_store_is_named(store):
    opened = fd.open_store(store)
    fd.write(small_map().isel(y=np.s_[::-1]).chunk(y=4), store, overwrite=True)
    with pytest.raises(fd.InputError, match="map.zarr .*replaced"):
        opened.load()
    shutil.rmtree(store)
    with pytest.raises(fd.InputError, match="map.zarr does not exist"):
        fd.open_store(store)


def test_the_committed_store_of_format_1_opens():
    path = SAMPLES / "format-1.zarr"
    assert json.loads((path / "zarr.json").read_text())["attributes"]["fracdask_format"] == 1
    opened = fd.open_store(path)
    xr.testing.assert_equal(opened, small_map(chunks=(5, 14)))
    assert Legend.of(opened["label"]) == LEGEND
    assert Grid.of(opened).matches(Grid.of(small_map()))
    np.testing.assert_array_equal(xr.open_zarr(path)["fraction"], opened["fraction"])


def test_chunks_are_written_and_read_under_a_running_event_loop(tmp_path):
    async def notebook_cell():
        with dask.config.set(scheduler="synchronous"):
            fd.write(small_map(), tmp_path / "map.zarr")
            return fd.open_store(tmp_path / "map.zarr")["fraction"].values

    np.testing.assert_array_equal(asyncio.run(notebook_cell()), small_map()["fraction"])
