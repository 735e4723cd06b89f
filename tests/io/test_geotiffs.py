"""The GeoTIFFs of maps: their container, their layers, and reading them back."""

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fracdask as fd
from fracdask.cube.grid import Grid
from fracdask.cube.legend import Legend
from fracdask.cube.maps import APPLICABLE, fraction_layer, make_map
from fracdask.cube.provenance import Provenance
from fracdask.engine.pixels import Layer
from fracdask.io import cog_writer
from fracdask.reference.sources import open_map
from tests.helpers import cube, gdalinfo, transform, write_raster

LAYERS = ["fraction", "lower", "upper", "applicable"]


def qualified_map(shape=(7, 9), covers=("tree", "bare soil"), times=None):
    lead, random = (len(times),) if times is not None else (), np.random.default_rng(0)
    shares = np.moveaxis(random.dirichlet([1] * len(covers), (*lead, *shape)), -1, -3).astype("f4")
    applicable = random.integers(0, 2, (*lead, *shape), np.uint8)
    shares[..., :3, :3], applicable[..., :3, :3] = np.nan, 255
    bounds = [Layer(name, "cover", list(covers), attrs={"level": 0.9}) for name in LAYERS[1:3]]
    layers = [fraction_layer(covers), *bounds, APPLICABLE.layer("applicable")]
    arrays = [shares, shares * 0.8, shares**0.5, applicable]
    return make_map(Grid.of(cube(np.zeros(shape))), layers, arrays, times)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("big", [False, True])
def test_tiles_and_overviews_whatever_the_chunks(tmp_path, monkeypatch, big):
    if big:
        monkeypatch.setattr(cog_writer, "_LARGEST_CLASSIC", 0)
        monkeypatch.setattr(cog_writer, "_MOST_PLANES", 1)
    result, layers = qualified_map((1100, 301)), ["fraction", "applicable"]
    fd.write(result.chunk(y=170, x=130), tmp_path / "a.tif", layers=layers)
    fd.write(result, tmp_path / "b.tif", layers=layers)
    content = (tmp_path / "a.tif").read_bytes()
    assert content == (tmp_path / "b.tif").read_bytes() and content[2] == (43 if big else 42)
    shares, codes = result["fraction"].values, result["applicable"].where(lambda a: a != 255).values
    starts = []
    for level in ({}, {"overview_level": 0}, {"overview_level": 1}):
        with rasterio.open(tmp_path / "a.tif", **level) as file:
            assert_allclose(file.read([1, 2]), shares, rtol=1e-6 if level else 0)
            assert_array_equal(file.read(3), codes)
            starts.append(int(file.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", 1)))
        halved = xr.DataArray(shares).coarsen(dim_1=2, dim_2=2, boundary="pad").mean()
        shares, codes = halved.values, codes[::2, ::2]
    assert starts == sorted(starts, reverse=True) and starts[-1] < 4000
    assert gdalinfo(tmp_path / "a.tif")["metadata"]["IMAGE_STRUCTURE"]["LAYOUT"] == "COG"


@pytest.mark.parametrize("times", [None, pd.to_datetime(["2020", "2021"])], ids=["one", "dated"])
@pytest.mark.parametrize("covers", [("tree", "bare soil"), ("applicable", "lower tree", "tree")])
def test_every_layer_is_read_back(tmp_path, covers, times):
    result = qualified_map(covers=covers, times=times)
    fd.write(result, path := tmp_path / "map.tif", layers=LAYERS)
    for back in (fd.open_fractions(path), open_map(path)):
        for name in LAYERS:
            xr.testing.assert_equal(back[name].reset_coords(drop=True), _bare(result[name]))
        assert back["lower"].attrs["level"] == 0.9 and Legend.of(back["applicable"]) == APPLICABLE
    renamed = fd.open_fractions(path, names=list("abc")[: len(covers)])
    assert_array_equal(renamed["upper"].sel(cover="b"), result["upper"].isel(cover=1))


def _bare(layer):
    return layer.reset_coords(drop=True)


def test_covers_that_leave_a_rest_are_not_rescaled(tmp_path):
    result = qualified_map()
    result["fraction"][:, 4] /= 2
    fd.write(result, tmp_path / "map.tif")
    assert_array_equal(fd.open_fractions(tmp_path / "map.tif")["fraction"], result["fraction"])


def test_whole_percent(tmp_path):
    result = qualified_map()
    fd.write(result, path := tmp_path / "map.tif", layers=LAYERS, percent=True)
    with rasterio.open(path) as file:
        assert (file.dtypes[0], file.nodata, file.units[0]) == ("uint8", 255, "%")
        assert_array_equal(file.read(1), np.rint(100 * result["fraction"][0]).fillna(255))
    back = fd.open_fractions(path)
    assert_allclose(back["fraction"], result["fraction"], atol=0.00501)
    assert_array_equal(back["applicable"], result["applicable"])
    assert not (back["lower"] > result["lower"] + 1e-5).any()
    assert not (back["upper"] < result["upper"] - 1e-5).any()
    assert_allclose(back["upper"], result["upper"], atol=0.01)


def test_percent_of_rare_covers_and_raw_solutions(tmp_path):
    rare = qualified_map(covers=["roof"])[["fraction"]] / 100
    raw = Provenance(constraint="none").attach(qualified_map()[["fraction"]] * 4 - 1)
    for name, result in {"rare.tif": rare, "raw.tif": raw}.items():
        fd.write(result, tmp_path / name, percent=True)
        back = fd.open_fractions(tmp_path / name)
        assert_allclose(back["fraction"], result["fraction"], atol=0.00501)
    with pytest.raises(fd.InputError, match="is for shares, not image"):
        fd.write(cube(np.ones((2, 2), "f4")), tmp_path / "image.tif", percent=True)
    with pytest.raises(fd.InputError, match="no share"):
        fd.write(qualified_map() * 100, tmp_path / "twice.tif", percent=True)


def test_rounding_to_percent_loses_no_pixel(tmp_path):
    result = qualified_map((60, 60), list("abcdefghijklmno"))[["fraction"]]
    result["fraction"][:, -1] *= 0.5  # as where other covers were dropped
    fd.write(result, tmp_path / "map.tif", percent=True)
    back = fd.open_fractions(tmp_path / "map.tif")["fraction"]
    assert_allclose(back, result["fraction"], atol=0.02)
    assert_allclose(back[:, 3:-1].sum("cover"), 1, atol=1e-6)


def test_every_code_of_no_data_becomes_the_files_one(tmp_path):
    west = write_raster(tmp_path / "west.tif", np.uint8([[1, 0]]), nodata=0)
    east = write_raster(tmp_path / "east.tif", np.uint8([[2]]), transform=transform(left=400_030))
    fd.write(fd.open_classes([west, east], classes={1: "roof", 2: "tree"}), tmp_path / "both.tif")
    with rasterio.open(tmp_path / "both.tif") as file:
        assert file.read(1, masked=True).tolist() == [[1, None, None, 2]]


def test_labels_that_xarray_has_masked_keep_their_names(tmp_path):
    path = write_raster(tmp_path / "codes.tif", np.uint8([[1, 2, 2]]))
    labels = fd.open_classes(path, classes={1: "roof", 2: "tree"})
    fd.write(labels.where(labels.x < 400_020), tmp_path / "part.tif")
    areas = fd.area(fd.open_classes(tmp_path / "part.tif"))
    assert_allclose(areas.set_index("cover")["km2"][["roof", "tree"]], 1e-4, rtol=1e-3)


def test_a_crs_that_needs_a_side_file_keeps_it_beside_the_legend(tmp_path):
    crs = "+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=40 +lon_0=10 +R=6371000"
    grid = Grid.of(cube(np.zeros((2, 2)), 0.1, crs=crs, left=0, top=1))
    labels = make_map(grid, [Legend.for_classes(["roof"]).layer()], [np.ones((2, 2), "u1")])
    fd.write(labels, tmp_path / "labels.tif")
    back = fd.open_classes(tmp_path / "labels.tif")
    assert Legend.of(back).covers == ["roof"] and "ob_tran" in Grid.of(back).crs.to_wkt()
