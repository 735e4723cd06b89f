"""Composites that are read straight from files, against those of the same series in memory."""

import collections

import dask
import numpy as np
import pytest
import rasterio
import shapely
from numpy.testing import assert_array_equal
from rasterio.transform import from_origin
from sklearn.tree import DecisionTreeRegressor

import fracdask as fd
from fracdask.cube.probe import probe
from fracdask.engine.shortcuts import coarse_level
from fracdask.io.imagery import stacks
from fracdask.io.imagery.gdal_scenes import RasterPart
from fracdask.series import file_summaries

LEFT, TOP, SIDE = 400_000, 5_800_000, 96
METHODS = ["p10", "median", "mean", "count", "medoid"]


def write(path, values, metres, left=LEFT, top=TOP, names=None, **options):
    values = values.reshape(-1, *values.shape[-2:])
    layout = {"tiled": True, "blockxsize": 320 // metres, "blockysize": 320 // metres}
    with rasterio.open(
        path, "w", "GTiff", *values.shape[:0:-1], len(values), "EPSG:32633",
        from_origin(left, top, metres, metres), values.dtype, **layout, **options,
    ) as file:  # fmt: skip
        file.write(values)
        if names:
            file.descriptions = names
    return {"href": str(path), "type": "image/tiff"}


def item(folder, day, rng, right=0, down=0, baseline="05.09"):
    """Make a Sentinel-2 item whose tile is moved by some metres."""
    name, corner = f"S2A_{day}_{right}_{down}_L2A", (LEFT + right, TOP - down)
    assets = {}
    for key, metres in {"red": 10, "nir": 10, "swir16": 20, "scl": 20}.items():
        shape = (SIDE * 10 // metres,) * 2
        values = rng.integers(1000, 5000, shape, np.uint16) * (rng.random(shape) > 0.05)
        if key == "scl":
            values = rng.choice(np.uint8([4, 4, 5, 9, 3, 11]), shape)
        assets[key] = write(folder / f"{name}_{key}.tif", values, metres, *corner, nodata=0)
    facts = {"platform": "sentinel-2a", "s2:processing_baseline": baseline}
    return {"id": name, "properties": facts | {"datetime": f"{day}T10:00:00Z"}, "assets": assets}


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("items"), np.random.default_rng(0)
    days = [f"{year}-{month:02}-10" for year in (2020, 2022) for month in range(3, 9)]
    plain = [item(folder, day, rng, baseline="03.00" if "-04-" in day else "05.09") for day in days]
    moved = {"2020-03-10": (600, 0), "2020-09-10": (30, 410), "2022-09-10": (25, -5)}
    return plain, [item(folder, day, rng, *shift) for day, shift in moved.items()]


@pytest.fixture
def reads(monkeypatch):
    """Count how often each block of each file is decoded."""
    counts, stored = collections.Counter(), RasterPart.stored

    def counted(part, dates, window):
        spans = zip(window, part.block, strict=True)
        rows, columns = (range(s.start // side, -(-s.stop // side)) for s, side in spans)
        counts.update((part.path, row, column) for row in rows for column in columns)
        return stored(part, dates, window)

    monkeypatch.setattr(RasterPart, "stored", counted)
    return counts


def assert_direct_and_right(series, derive=lambda series: fd.composite(series, "year", METHODS)):
    direct = derive(series)
    assert any(name.startswith("summary-") for name in direct.data.dask.layers)
    assert_array_equal(direct, derive(series.compute()))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"chunks": 37, "cloud_buffer": 25},
        {"keep_clouds": True, "nodata": np.nan},
        {"bounds": (LEFT + 130, TOP - 870, LEFT + 710, TOP - 50), "bands": ["swir1", "red"]},
        {"region": shapely.Point(LEFT + 400, TOP - 400).buffer(300)},
    ],
)
def test_tiles_that_overlap_or_lie_off_the_grid(items, options):
    assert_direct_and_right(fd.open_image([*items[0], *items[1]], **options))


def test_indices_of_bands_of_two_resolutions(items):
    series = fd.open_image(items[0], chunks=45)
    options = {"indices": ["NDVI", "NDMI"], "statistics": ["p90", "std", "count"]}
    assert_direct_and_right(series, lambda series: fd.features(series, **options))


@pytest.mark.parametrize(("dtype", "nodata"), [("int16", -1), ("int16", None), ("float32", None)])
def test_files_of_several_bands_wait_on_disk(tmp_path, monkeypatch, reads, dtype, nodata):
    rng = np.random.default_rng(0)
    for month in range(1, 6):
        values = rng.integers(-1, 3, (3, 40, 40)).astype(dtype)
        write(tmp_path / f"2020-0{month}-01.tif", values, 10, nodata=nodata)
    monkeypatch.setattr(stacks, "_SHELF_BYTES", 7000)
    series = fd.open_image(tmp_path / "*.tif")
    reads.clear()
    fd.composite(series).compute()
    assert set(reads.values()) == {1}
    assert_direct_and_right(series)


@pytest.mark.parametrize(
    "select",
    [
        lambda series: series.sel(time="2022"),
        lambda series: series.isel(time=slice(1, None, 2), band=[2, 0]),
        lambda series: series.sel(band=["B11"]).sel(time=series["time"].dt.month > 4),
        lambda series: series.drop_vars("weight"),
    ],
)
def test_a_choice_of_dates_and_bands_is_read_directly(items, select):
    assert_direct_and_right(select(fd.open_image(items[0])))


@pytest.mark.parametrize(
    "change",
    [
        lambda series: series.copy(data=2 * series.data),
        lambda series: series[1:].assign_coords(time=series["time"].values[:-1]),
        lambda series: series.assign_coords(weight=1 - series["weight"]),
        lambda series: series.isel(x=slice(None, None, -1)),
    ],
)
def test_a_changed_series_is_not_taken_for_its_files(items, change):
    changed = change(fd.open_image(items[0]))
    assert_array_equal(fd.composite(changed), fd.composite(changed.compute().drop_encoding()))


def test_each_block_is_decoded_once_also_in_a_crop(items, reads):
    box = (LEFT + 130, TOP - 870, LEFT + 910, TOP - 50)
    with dask.config.set({"fracdask.chunk-size": "32kB"}):
        features = fd.features(fd.open_image(items[0], bounds=box), indices="NDMI")
    assert features.data.numblocks == (2, 1, 3, 3)
    features.compute()
    assert len(reads) == 12 * 4 * 9
    assert set(reads.values()) == {1}


def test_a_stack_too_deep_for_memory_is_taken_in_pieces(items, monkeypatch):
    whole, loaded = fd.composite(series := fd.open_image(items[0]), "all").compute(), []
    monkeypatch.setattr(file_summaries, "_MOST_HELD", 60_000)
    put = stacks._Band.put
    monkeypatch.setattr(stacks._Band, "put", lambda b, *a: loaded.append(b.values) or put(b, *a))
    assert_array_equal(fd.composite(series, "all"), whole)
    assert max(values.nbytes for values in loaded) <= 60_000
    assert {values.dtype.name for values in loaded} == {"uint16"}


def test_checks_and_a_coarse_copy_read_little(items, reads):
    series = fd.open_image(items[0])
    composite = fd.composite(series, "all", ["median", "count"])
    pixels = probe(fd.features(composite, neighbourhood=3), rough=True)[:6]
    assert len(reads) == 4 * 4  # one block of the files of four dates
    values = composite.values.reshape(6, -1)
    np.testing.assert_allclose(np.nanmean(pixels, axis=1), np.nanmean(values, axis=1), rtol=0.15)
    assert_array_equal(probe(composite), probe(composite.compute().chunk()))
    assert coarse_level(composite, 4).compute().shape == (6, 24, 24)


def test_predicting_decodes_no_further_file_until_it_is_computed(items, reads):
    features = fd.features(series := fd.open_image(items[0][:6]), indices="NDMI").compute()
    table = features.values.reshape(features.sizes["band"], -1).T
    table = table[np.isfinite(table).all(axis=1)]
    forest = DecisionTreeRegressor(max_depth=2).fit(table, table[:, 0])
    reads.clear()
    fd.predict(fd.features(series, indices="NDMI"), forest)
    assert 0 < len(reads) <= 0.25 * 6 * 4 * 9
