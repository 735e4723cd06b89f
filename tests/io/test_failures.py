"""Inputs that change or lack a part, full disks, overwriting, torn caches and broken clusters."""

import os
import shutil
import sqlite3
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import dask
import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil
import shapely
import xarray as xr
from numpy.testing import assert_array_equal

import fracdask as fd
from fracdask.io.truncation import require_complete
from tests.faults import Child, contents
from tests.helpers import UTM, cube, run, write_raster

VALUES = np.random.default_rng(0).random((1, 600, 600), np.float32)
SMALL = VALUES[:, :32, :32]
PLOT = geopandas.GeoDataFrame({"cover": ["Gewässer"]}, geometry=[shapely.box(0, 0, 1, 1)], crs=UTM)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fracdask.io.paths.RETRY_SECONDS", (0, 0))


def mosaic(count):
    """Write a VRT of a row of tiles, and a VRT of that."""
    box = 'xOff="{}" yOff="0" xSize="{}" ySize="32"'

    def write(name, sources):
        entries = "".join(
            f'<SimpleSource><SourceFilename relativeToVRT="1">{file}</SourceFilename>'
            f'<SourceProperties RasterXSize="{width}" RasterYSize="32" DataType="Float32"/>'
            f"<SrcRect {box.format(0, width)}/><DstRect {box.format(left, width)}/></SimpleSource>"
            for file, left, width in sources
        )
        Path(name).write_text(
            f'<VRTDataset rasterXSize="{32 * count}" rasterYSize="32"><SRS>{UTM}</SRS>'
            "<GeoTransform>0,10,0,0,0,-10</GeoTransform>"
            f'<VRTRasterBand dataType="Float32" band="1">{entries}</VRTRasterBand></VRTDataset>'
        )

    write("inner.vrt", [(write_raster(f"{i}.tif", SMALL), 32 * i, 32) for i in range(count)])
    write("outer.vrt", [("inner.vrt", 0, 32 * count)])


@pytest.mark.parametrize("name", ["inner.vrt", "outer.vrt"])
def test_a_missing_tile_fails_every_time(name):
    mosaic(3)
    Path("1.tif").unlink()
    with rasterio.open("inner.vrt") as other:  # keeps GDAL's memory of the failure alive
        other.read(window=((0, 1), (0, 1)))
        for _ in range(3):
            with pytest.raises(fd.InputError, match=name):
                fd.open_image(name).compute()
    assert_array_equal(fd.open_image(name, chunks=32)[..., :32], SMALL)


@pytest.mark.parametrize("output", ["out.zarr", "out.tif"])
@pytest.mark.parametrize("tile", [0, 19])
def test_a_change_behind_a_vrt_stops_a_write_and_renames_the_job(output, tile):
    mosaic(20)
    image = fd.open_image("outer.vrt")
    os.utime(write_raster(f"{tile}.tif", SMALL + 1), (1, 1))
    with pytest.raises(fd.InputError, match=f"/{tile}.tif has changed"):
        fd.write(image, output)
    assert not Path(output).exists()
    assert fd.open_image("outer.vrt").data.name != image.data.name


def test_a_cube_or_a_class_map_that_changes_stops_the_job():
    fd.write(fd.stack(cube(SMALL)), "a.nc")
    write_raster("a.tif", np.ones((8, 8), "u1"))
    for name, lazy in {"a.nc": fd.open_image("a.nc"), "a.tif": fd.open_classes("a.tif")}.items():
        os.utime(name, (1, 1))
        with pytest.raises(fd.InputError, match=f"{name} has changed"):
            lazy.compute()


def test_a_raster_of_absurd_size_is_refused():
    mosaic(1)
    Path("huge.vrt").write_text(Path("inner.vrt").read_text().replace('"32"', '"2000000000"', 2))
    with pytest.raises(fd.InputError, match="huge.vrt claims 2,000,000,000"):
        fd.open_classes("huge.vrt", classes={1: "a"})


@pytest.mark.parametrize("version", ["NETCDF3_CLASSIC", "NETCDF3_64BIT"])
@pytest.mark.parametrize("unlimited", [[], ["t"]])
@pytest.mark.parametrize("names", ["a", "ab"])
def test_classic_netcdf_is_measured_to_its_last_value(version, unlimited, names):
    last = np.full((3, 5), 12345, "int16")
    data = xr.Dataset(dict.fromkeys(names, (("t", "x"), last)), attrs={"title": "odd"})
    data.to_netcdf("a.nc", format=version, engine="scipy", unlimited_dims=unlimited)
    end = Path("a.nc").read_bytes().rindex(struct.pack(">h", 12345)) + 2
    os.truncate("a.nc", end)
    require_complete("a.nc")
    os.truncate("a.nc", end - 1)
    with pytest.raises(fd.InputError, match="a.nc is truncated"):
        require_complete("a.nc")


def test_a_model_with_an_altered_array_is_refused():
    table = pd.DataFrame(VALUES[0, :50, :4], columns=["a", "b", "c", "tree"])
    fd.train(fd.open_samples(table, fraction=["tree"]), "linear").save("whole.npz")
    arrays = dict(np.load("whole.npz"))
    for name in (name for name, array in arrays.items() if array.ndim and len(array) > 1):
        np.savez("short.npz", **arrays | {name: arrays[name][:1]})
        with pytest.raises(fd.InputError, match="short.npz is damaged"):
            fd.open_model("short.npz")


def overwrite(path):
    side = 600 if path.suffix in (".tif", ".nc") else 150
    fd.write(fd.stack(cube(VALUES[:, :side, :side])), path, overwrite=True)


@pytest.mark.parametrize(
    ("name", "room"),
    [("a.tif", 50_000), ("a.tif", 600), ("a.nc", 3_000), ("a.nc", 500_000)]
    + [(f"a.{suffix}", 110_000) for suffix in ("csv", "parquet", "gpkg")],
)
def test_a_full_disk_keeps_the_earlier_file(tmp_path, name, room):
    fd.write(fd.stack(cube(SMALL)), name)
    before = contents(tmp_path)
    child = Child(overwrite, tmp_path / name, largest_file=room).ended()
    assert child.status == 2 and str(tmp_path / name) in child.error and "room" in child.error
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["a.tif", "a.nc", "a.zarr"])
def test_an_input_is_never_overwritten(tmp_path, name):
    fd.write(fd.stack(cube(SMALL)), name)
    before = contents(tmp_path)
    with pytest.raises(fd.InputError, match="is an input"):
        fd.write(2 * fd.open_image(name), tmp_path / name, overwrite=True)
    result = run("export", name, "-o", f"./{name}", "--overwrite")
    assert result.exit_code == 2 and "is an input" in result.output
    assert contents(tmp_path) == before


def test_a_tile_of_an_input_is_never_overwritten():
    mosaic(2)
    with pytest.raises(fd.InputError, match="1.tif is an input"):
        fd.write(fd.open_image("outer.vrt"), "1.tif", overwrite=True)


def test_overwriting_takes_side_files_and_nothing_else(tmp_path):
    for name in ("a.tif", "a.tif.msk", "a.tif.ovr", "a.tif.aux.xml", "a.tif.txt", "a.qml"):
        Path(name).write_text("earlier")
    fd.write(fd.stack(cube(SMALL)), "a.tif", overwrite=True)
    assert set(contents(tmp_path)) == {"a.tif", "a.tif.txt", "a.qml"}


def test_a_geopackage_with_other_layers_is_kept():
    for _ in range(2):
        fd.write(PLOT, "city.gpkg", overwrite=True)
    PLOT.to_file("city.gpkg", layer="roads")
    with pytest.raises(fd.InputError, match="also holds the layers roads"):
        fd.write(PLOT, "city.gpkg", overwrite=True)
    assert sqlite3.connect("city.gpkg").execute("SELECT count(*) FROM roads").fetchone() == (1,)


@pytest.mark.parametrize("folder", ["!a", "a;b", "a#b", "a [1]", "50% ü", "a?b", "a.zip", "a'b"])
def test_odd_folders(tmp_path, folder):
    Path("plain").mkdir()
    write_raster("plain/a.tif", SMALL)
    PLOT.to_file("plain/a.shp")
    with zipfile.ZipFile("plain/all.zip", "w") as archive:
        for file in Path("plain").glob("a.*"):
            archive.write(file, f"deep\\{file.name}")
    Path("plain").rename(folder)
    fd.write(PLOT, f"{folder}/b.gpkg")
    fd.write(fd.open_image(f"{folder}/a.tif"), f"{folder}/b.tiff")
    for name in ("/a.shp", "/b.gpkg", "\\b.gpkg:b", "/all.zip", "/all.zip/deep/a.shp"):
        assert fd.open_vectors(folder + name)["cover"].tolist() == ["Gewässer"], name
    for name in ("/b.tiff", "/*.tif", "\\a.tif", "\\*.tif", "/all.zip", "/all.zip/deep/*.tif"):
        assert_array_equal(fd.open_image(folder + name), SMALL, name)


@pytest.mark.parametrize("name", ["maps.zip", "maps.tar.gz"])
def test_a_class_map_in_an_archive(name):
    Path("maps").mkdir()
    write_raster("maps/a.tif", np.ones((4, 4), "u1"))
    shutil.make_archive("maps", "zip" if name.endswith("zip") else "gztar", "maps")
    assert fd.open_classes(name).values.tolist() == [[1] * 4] * 4


def test_a_shapefile_that_declares_no_encoding():
    for encoding in ("utf-8", "cp1252"):
        PLOT.to_file(f"{encoding}.shp", encoding=encoding)
        Path(f"{encoding}.cpg").unlink()
    assert fd.open_vectors("utf-8.shp")["cover"][0] == "Gewässer"
    with pytest.raises(fd.InputError, match="cp1252.dbf.*encoding="):
        fd.open_vectors("cp1252.shp")
    assert fd.open_vectors("cp1252.shp", encoding="cp1252")["cover"][0] == "Gewässer"
    for encoding in ("utf-8", "cp1252"):  # many programs name this code page whatever they write
        with Path(f"{encoding}.dbf").open("r+b") as table:
            table.seek(29)
            table.write(b"\x57")
        assert fd.open_vectors(f"{encoding}.shp")["cover"][0] == "Gewässer"


def test_a_torn_kernel_cache_is_compiled_again(tmp_path):
    Path("twice.py").write_text(
        "from fracdask.kernels.jit import kernel\n@kernel\ndef twice(x): return 2 * x\n"
    )
    script = (
        "import importlib, os, pathlib, twice\n"
        "for ending in ('nbc', 'nbi', 'none', 'none'):\n"
        "    kernel = importlib.reload(twice).twice\n"
        "    print(kernel(21), len(kernel.stats.cache_hits))\n"
        "    for file in pathlib.Path('cache').rglob(f'*.{ending}'): os.truncate(file, 40)\n"
    )
    paths = os.pathsep.join([str(Path(fd.__file__).parents[1]), str(tmp_path)])
    environment = os.environ | {"NUMBA_CACHE_DIR": "cache", "PYTHONPATH": paths}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["42 0", "42 0", "42 0", "42 1"], done.stderr
    assert "kernels were damaged" in done.stderr


def test_a_cluster_that_lacks_a_module_or_dies_says_so(tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    image = fd.open_image(write_raster("a.tif", SMALL))
    Path("elsewhere").mkdir()
    Path("elsewhere/absent_there.py").write_text("def double(block): return 2 * block")
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        LocalCluster(n_workers=1, threads_per_worker=1, **settings) as cluster,
        Client(cluster.scheduler_address, timeout=2),
    ):
        monkeypatch.syspath_prepend(tmp_path / "elsewhere")
        doubled = image.copy(data=image.data.map_blocks(__import__("absent_there").double))
        for name in ("b.zarr", "b.tif"):
            with pytest.raises(fd.InputError, match="lacks absent_there"):
                fd.write(doubled, name)
        cluster.close()
        for _ in range(2):
            with pytest.raises(fd.InputError, match="cluster"):
                fd.write(fd.open_image("a.tif"), "c.zarr")
