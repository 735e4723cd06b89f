"""GeoTIFFs on a server, of which the header is fetched once and then only blocks."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fracdask as fd
from tests.helpers import write_raster
from tests.io.faulty_server import serving

STORED = np.random.default_rng(0).integers(1, 9000, (3, 200, 300)).astype("int16")
STORED[:, :64, 64:200] = -9999
TILES = {"tiled": True, "blockxsize": 64, "blockysize": 32}
LAYOUTS = {
    "cog": {"driver": "COG", "blocksize": 128},
    "big": {"driver": "COG", "blocksize": 128, "bigtiff": "YES", "compress": "zstd"},
    "sparse": {"driver": "COG", "blocksize": 64, "sparse_ok": True},
    "one block": {"driver": "COG"},
    "planes": {**TILES, "interleave": "band", "compress": "lzw", "endianness": "big"},
    "strips": {"compress": "deflate"},
    "plain": {"interleave": "band"},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder) as server:
        yield server


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_reads_as_it_does_from_the_disk(server, folder, layout):
    path = write_raster(folder / f"{layout[:3]}.tif", STORED, nodata=-9999, **LAYOUTS[layout])
    remote = fd.open_image(f"{server.url}/{path.name}", bands=[3, 1], chunks=(70, 170))
    server.requests()
    assert_array_equal(remote, fd.open_image(path, bands=[3, 1]))
    assert {line.split()[0] for line in server.requests()} == {"GET"}  # GDAL would begin with HEAD


@pytest.mark.parametrize(("rows", "compress"), [(5, None), (2100, None), (2100, "deflate")])
def test_a_file_of_one_strip(server, folder, rows, compress):
    values = np.random.default_rng(0).integers(1, 200, (1, rows, 30), np.uint8)
    path = write_raster(folder / "long.tif", values, blockysize=rows, compress=compress)
    assert_array_equal(fd.open_image(f"{server.url}/{path.name}", chunks=1000), values)


@pytest.mark.parametrize("fault", [None, "cut", "drop", 503])
def test_a_composite_takes_one_request_a_block_and_outlasts_a_fault(server, folder, fault):
    names = [f"2020-0{month}-01.tif" for month in range(1, 6)]
    for month, name in enumerate(names):
        write_raster(folder / name, np.roll(STORED, 70 * month, -1), nodata=-9999, driver="COG")
    remote = fd.composite(fd.open_image([f"{server.url}/{name}" for name in names]))
    server.requests()
    server.spoil(fault, after=2)
    assert_array_equal(remote, fd.composite(fd.open_image([folder / name for name in names])))
    assert len(server.requests()) == len(names) + (fault is not None)


def test_a_refusal_names_the_address(server, folder):
    write_raster(folder / "complex.tif", STORED.astype("complex64"), driver="COG")
    with pytest.raises(fd.InputError, match=f"^{server.url}/complex.tif holds"):
        fd.open_image(f"{server.url}/complex.tif?sig=secret")
    path = write_raster(folder / "damaged.tif", STORED, driver="COG")
    path.write_bytes(path.read_bytes()[:5000].ljust(path.stat().st_size, b"\xff"))
    with pytest.raises(fd.InputError, match=f"^{server.url}/damaged.tif cannot be read"):
        fd.open_image(f"{server.url}/damaged.tif").compute()
