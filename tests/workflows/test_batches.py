import functools
import os
import shutil

import numpy as np
import pytest
import rasterio
import xarray as xr

import fracdask as fd
from fracdask.cube.bands import Bands
from fracdask.cube.samples import make_samples
from fracdask.io import gdal
from fracdask.workflows.batches import map_scenes
from tests.faults import contents
from tests.helpers import run, transform, write_raster

NAMES = ["green", "red", "nir"]
TILED = {"tiled": True, "blockxsize": 64, "blockysize": 64, "compress": "deflate"}


def linear_model(seed):
    rng = np.random.default_rng(seed)
    features, roof = rng.random((30, 3), np.float32), rng.random(30)
    answers = np.stack([roof, 1 - roof], axis=1)
    samples = make_samples(features, Bands.named(NAMES), "fraction", answers, ["roof", "tree"])
    return fd.train(samples, "linear")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with three neighbouring scenes in tiles/ and two models."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fracdask.io.paths.RETRY_SECONDS", (0, 0))
    (tmp_path / "tiles").mkdir()
    for number, name in enumerate("abc"):
        values = np.random.default_rng(number).random((3, 256, 256), np.float32)
        place = transform(left=400_000 + 2560 * number)
        write_raster(f"tiles/{name}.tif", values, names=NAMES, transform=place, **TILED)
    linear_model(0).save("model.npz")
    linear_model(1).save("other.npz")
    return tmp_path


def predict(*arguments, model="model.npz"):
    return run("predict", *arguments, "--model", model, "--quiet")


def mapped(source):
    return fd.predict(fd.open_image(source), fd.open_model("model.npz"))["fraction"]


def test_a_store_a_scene_skips_finished_ones_and_outlasts_a_bad_one(folder):
    whole = (folder / "tiles/b.tif").read_bytes()
    (folder / "tiles/b.tif").write_bytes(whole[:200])
    result = predict("tiles/*.tif", "-o", "maps")
    assert (result.exit_code, result.stdout) == (1, "2 written, 0 already finished, 1 failed\n")
    assert "tiles/b.tif cannot be read" in result.stderr
    assert sorted(path.name for path in (folder / "maps").iterdir()) == ["a.zarr", "c.zarr"]
    (folder / "tiles/b.tif").write_bytes(whole)
    result = predict("tiles/*.tif", "-o", "maps")
    assert (result.exit_code, result.stdout) == (0, "1 written, 2 already finished, 0 failed\n")
    for name in "abc":
        stored = fd.open_store(f"maps/{name}.zarr")["fraction"]
        xr.testing.assert_equal(stored, mapped(f"tiles/{name}.tif"))


def test_stores_of_another_model_are_neither_skipped_nor_replaced_unasked(folder):
    predict("tiles/a.tif", "-o", "maps/")
    before = contents("maps")
    result = predict("tiles/a.tif", "-o", "maps/", model="other.npz")
    assert (result.exit_code, contents("maps")) == (2, before)
    assert "--overwrite" in result.stderr
    for outcome in ("1 written", "1 already finished"):  # so an overwriting batch resumes, too
        result = predict("tiles/a.tif", "-o", "maps/", "--overwrite", model="other.npz")
        assert outcome in result.stdout
    assert contents("maps") != before


def test_scenes_of_one_name_get_stores_of_their_own(folder):
    for year in ("2020", "2021"):
        (folder / year).mkdir()
        shutil.copy("tiles/a.tif", f"{year}/scene.tif")
    shutil.copy("tiles/a.tif", "tiles/a.tiff")
    method = functools.partial(fd.predict, model=fd.open_model("model.npz"))
    batch = map_scenes(["20*/scene.tif", "tiles/[ab].tif*"], method, "maps", compact=True)
    names = ["2020_scene", "2021_scene", "a.tif", "a.tiff", "b"]
    assert batch.written == [f"maps/{name}.zarr" for name in names]


def test_a_mosaic_names_the_scene_that_it_lacks(folder):
    assert predict("tiles/*.tif", "-o", "all.zarr", "--overviews").exit_code == 0
    parts = [mapped(f"tiles/{name}.tif").values for name in "abc"]
    np.testing.assert_allclose(fd.open_store("all.zarr")["fraction"], np.dstack(parts), atol=1e-6)
    (folder / "tiles/b.tif").write_text("not a raster")
    result = predict("tiles/*.tif", "-o", "some.zarr")
    assert result.exit_code == 1
    assert "Left out tiles/b.tif" in result.stderr
    some = fd.open_store("some.zarr")
    assert some.attrs["left_out"] == ["tiles/b.tif"]
    parts[1][:] = np.nan
    np.testing.assert_allclose(some["fraction"], np.dstack(parts), atol=1e-6)


def test_intervals_and_applicability_are_options(folder):
    assert (
        predict("tiles/a.tif", "-o", "a.zarr", "--interval", 0.9, "--applicability").exit_code == 0
    )
    assert set(fd.open_store("a.zarr")) == {"fraction", "lower", "upper", "applicable"}


def test_one_missing_scene_is_plain_bad_input(folder):
    result = predict("absent.tif", "-o", "map.zarr")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "absent.tif does not exist" in result.stderr


def rewrite(path, content):
    """Change a file's bytes but not its size or time, as a failing disk or mount does."""
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def corrupt_a_block(path):
    with rasterio.open(path) as file:
        start = int(file.get_tag_item("BLOCK_OFFSET_0_3", "TIFF", bidx=1))
    whole = path.read_bytes()
    rewrite(path, whole[:start] + bytes(100) + whole[start + 100 :])
    return whole


@pytest.mark.parametrize("repair", ["healed", "fetched again"])
def test_a_corrupt_block_costs_only_what_is_missing_or_changed(folder, monkeypatch, repair):
    arguments = ("tiles/*.tif", "--chunks", 64, "--overwrite", "-o")
    predict(*arguments, "out/map.zarr", model="other.npz")
    earlier, whole = contents("out/map.zarr"), corrupt_a_block(folder / "tiles/b.tif")
    result = predict(*arguments, "out/map.zarr")
    assert result.exit_code == 2
    assert "b.tif cannot be read" in result.stderr
    assert contents("out/map.zarr") == earlier
    kept = [key for key in contents("out") if key.startswith(".") and "fraction/c/" in key]
    if repair == "healed":
        rewrite(folder / "tiles/b.tif", whole)
    else:  # with other values, too: none of its chunks may stay
        values, place = np.full((3, 256, 256), 0.5, np.float32), transform(left=402_560)
        write_raster("tiles/b.tif", values, names=NAMES, transform=place, **TILED)
        kept = [key for key in kept if int(key.rpartition("/")[2]) // 4 != 1]
    reads, read = [], gdal.read_patiently
    monkeypatch.setattr(gdal, "read_patiently", lambda *a: reads.append(a) or read(*a))
    assert predict(*arguments, "out/map.zarr").exit_code == 0
    assert 0 < len(reads) == 48 - len(kept) < 48
    predict(*arguments, "expected/map.zarr")
    assert contents("out") == contents("expected")


def test_a_passing_read_error_is_retried(folder, monkeypatch):
    expected = mapped("tiles/a.tif").compute()
    whole = corrupt_a_block(folder / "tiles/a.tif")
    monkeypatch.setattr("time.sleep", lambda _: rewrite(folder / "tiles/a.tif", whole))
    assert predict("tiles/a.tif", "-o", "map.zarr").exit_code == 0
    xr.testing.assert_equal(fd.open_store("map.zarr")["fraction"], expected)


def test_a_scene_that_is_left_out_is_named_without_its_signature(folder, monkeypatch):
    address = "https://example.invalid/d.tif"

    def open_local(source, **reading):
        if address in str(source):
            raise fd.InputError("It has expired.")
        return fd.open_image(source, **reading)

    monkeypatch.setattr("fracdask.workflows.batches.open_image", open_local)
    for output in ("maps/", "some.zarr"):
        result = predict("tiles/a.tif", f"{address}?sig=secret", "-o", output)
        assert f"Left out {address}: It has expired." in result.stderr
    assert fd.open_store("some.zarr").attrs["left_out"] == [address]
