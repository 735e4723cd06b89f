import numpy as np
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal

import fracdask as fd
from fracdask.cube.legend import Legend
from fracdask.io import uniform_blocks
from tests.helpers import at_most_computes, write_raster

CODES = np.array([[10, 20], [30, 10]], np.uint8)
TILES = {"tiled": True, "blockxsize": 64, "blockysize": 64}


def names(path, **options):
    return Legend.of(fd.open_classes(path, **options)).names


def attach_table(path, columns, rows):
    fields = "".join(
        f'<FieldDefn index="{i}"><Name>{name}</Name><Type>{kind}</Type><Usage>0</Usage></FieldDefn>'
        for i, (name, kind) in enumerate(columns.items())
    )
    cells = ("".join(f"<F>{cell}</F>" for cell in row) for row in rows)
    body = "".join(f'<Row index="{i}">{row}</Row>' for i, row in enumerate(cells))
    path.with_suffix(".tif.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1"><GDALRasterAttributeTable>{fields}{body}'
        "</GDALRasterAttributeTable></PAMRasterBand></PAMDataset>"
    )


def test_a_table_of_values_and_counts_is_no_legend(tmp_path):
    path = write_raster(tmp_path / "a.tif", CODES)
    attach_table(path, {"Value": 0, "Count": 0}, [(10, 2), (20, 1), (30, 1)])
    assert names(path) == {10: "10", 20: "20", 30: "30"}


def test_a_files_legend_makes_an_unlisted_zero_no_data_also_under_new_names(tmp_path):
    path = write_raster(tmp_path / "a.tif", CODES - 10)
    attach_table(path, {"Value": 0, "Cover": 2}, [(10, "roof"), (20, "low vegetation")])
    with at_most_computes(0):
        assert names(path) == {10: "roof", 20: "low vegetation"}
    classes = fd.open_classes(path, classes={10: "a", 20: "a"})
    assert fd.aggregate(classes, factor=2)["coverage"].values == 0.5


def test_codes_outside_the_given_classes_are_named(tmp_path):
    with pytest.raises(fd.InputError, match="codes 20, 30"):
        names(write_raster(tmp_path / "a.tif", CODES), classes={1: "a", 2: "b", 10: "c"})


def test_an_undeclared_zero_is_ambiguous(tmp_path):
    path = write_raster(tmp_path / "a.tif", CODES // 20)
    with pytest.raises(fd.InputError, match="nodata=0.*classes="):
        names(path)
    assert names(path, nodata=0) == {1: "1"}
    assert names(path, classes={0: "other", 1: "roof"}) == {0: "other", 1: "roof"}


def test_codes_stored_as_floats(tmp_path):
    values = np.array([[5, np.nan], [-3.4e38, 7]], np.float32)
    assert names(write_raster(tmp_path / "a.tif", values)) == {5: "5", 7: "7"}
    with pytest.raises(fd.InputError, match="2.5, which is no class code"):
        names(write_raster(tmp_path / "b.tif", values / 2))


def test_pixels_behind_a_mask_are_unlabelled(tmp_path):
    path = write_raster(tmp_path / "a.tif", CODES)
    with rasterio.open(path, "r+") as file:
        file.write_mask(np.array([[255, 0], [255, 255]], np.uint8))
    result = fd.aggregate(fd.open_classes(path), factor=2, min_coverage=0)
    assert list(result["cover"]) == ["10", "30"]
    assert_allclose(result["fraction"].squeeze(), [2 / 3, 1 / 3])


@pytest.mark.parametrize("chunks", [None, 300])
@pytest.mark.parametrize(
    ("dtype", "empty", "layout"),
    [
        ("uint8", 0, {**TILES, "compress": "deflate"}),
        ("uint8", 255, {**TILES, "compress": "lzw", "predictor": 2}),
        ("int16", -1, {**TILES, "sparse_ok": True}),
        ("float32", np.nan, {"blockysize": 4, "compress": "zstd"}),
    ],
)
def test_empty_blocks_are_not_decoded(tmp_path, monkeypatch, dtype, empty, layout, chunks):
    codes = np.full((600, 700), empty, dtype)
    codes[100:130, 50:200] = np.random.default_rng(0).integers(1, 4, (30, 150))
    codes[599, 699] = codes[300, 300] = 2
    path = write_raster(tmp_path / "a.tif", codes, nodata=empty, **layout)
    decoded, read = [], uniform_blocks.read_window
    monkeypatch.setattr(
        uniform_blocks, "read_window", lambda *a: (decoded.append((v := read(*a)).size), v)[1]
    )
    values = fd.open_classes(path, classes={1: "a", 2: "b", 3: "c"}, chunks=chunks).values
    assert_array_equal(np.where(np.isin(values, [1, 2, 3]), values, empty), codes)
    assert sum(decoded) < 0.5 * codes.size


def test_equal_blocks_that_are_not_uniform_are_decoded(tmp_path):
    codes = np.ones((256, 256), np.uint8)
    codes[63::64, 63::64] = 2
    path = write_raster(tmp_path / "a.tif", codes, compress="deflate", **TILES)
    assert_array_equal(fd.open_classes(path), codes)
