"""A store remembers where its image is."""

import shutil

import numpy as np
import pytest

import fracdask as fd
from fracdask.cube.grid import Grid
from fracdask.io.image_origins import ImageOrigin, stores_behind
from tests.helpers import cube, write_raster

VALUES = np.random.default_rng(0).random((3, 8, 8), "f4")


def reopened(path):
    store = fd.open_store(path)
    origin = ImageOrigin.behind(store)
    return fd.open_image(origin.found(stores_behind(store)), **origin.options)


@pytest.fixture
def project(tmp_path):
    """An image in data/, and out/map.zarr, which came from it by way of another store."""
    (folder := tmp_path / "a/b/project/data").mkdir(parents=True)
    write_raster(folder / "image.tif", VALUES)
    image = fd.open_image(folder / "*.tif", bands=[3, 1], names=["red", "nir"], scale=2)
    fd.write(image + 1, tmp_path / "between.zarr")
    mapped = fd.open_store(tmp_path / "between.zarr").sum("band", keep_attrs=False)
    fd.write(mapped, folder.parent / "out/map.zarr")
    return folder.parent


def test_the_image_opens_as_it_did_also_after_moving_with_the_store(project, tmp_path):
    first = reopened(project / "out/map.zarr").compute()
    assert first.band.values.tolist() == ["red", "nir"]
    np.testing.assert_array_equal(first, 2 * VALUES[[2, 0]])
    moved = project.rename(tmp_path / "renamed")
    np.testing.assert_array_equal(reopened(moved / "out/map.zarr"), first)


def test_another_file_of_the_same_name_is_not_taken_for_it(project):
    shutil.rmtree(project / "data")
    write_raster(project / "image.tif", VALUES[::-1])
    with pytest.raises(fd.InputError, match="moved or changed"):
        reopened(project / "out/map.zarr")


def test_exports_do_not_tell_where_it_is(project):
    for name in ("map.tif", "map.nc"):
        fd.write(fd.open_store(project / "out/map.zarr").rename("sum"), project / name)
        assert b"project/data" not in (project / name).read_bytes()


@pytest.mark.parametrize(
    ("source", "noted"),
    [
        ("https://me:secret@127.0.0.1/a b.tif?api_key=secret", ["https://127.0.0.1/a b.tif"]),
        ("/vsicurl/https://127.0.0.1/a.tif?sig=secret", ["https://127.0.0.1/a.tif"]),
        ("/vsicurl?header.Authorization=secret&url=https://127.0.0.1/a.tif", None),
        ("PG:dbname=scenes password=secret", None),
        ({"assets": {"red": {"href": "https://127.0.0.1/a.tif?sig=secret"}}}, None),
    ],
)
def test_no_credential_is_noted(source, noted):
    origin = ImageOrigin.opened(source, Grid.of(cube(VALUES)), 3)
    assert (origin and origin.paths) == noted
