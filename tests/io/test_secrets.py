"""Signatures enter no message and no result, and exports name no folder of this machine."""

import zipfile

import geopandas
import numpy as np
import pandas as pd
import pytest
import rioxarray
import shapely

import fracdask as fd
from fracdask.cube.provenance import Provenance, TrainingLocations
from tests.helpers import UTM, cube, write_raster
from tests.io.faulty_server import serving

CODES = np.uint8([[1] * 4 + [2] * 4] * 6)
IMAGE = cube(np.random.default_rng(0).random((2, 3, 4), np.float32), 20)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secret client")
    write_raster(folder / "codes.tif", CODES)
    write_raster(folder / "roofs.tif", np.ones_like(CODES))
    fd.write(fd.open_classes(folder / "codes.tif"), folder / "codes.nc")
    points = {"x": [400_010, 400_050], "y": 5_799_990, "class": ["roof", "tree"]}
    pd.DataFrame(points).to_csv(folder / "points.csv", index=False)
    for name, left in (("roof", 400_000), ("tree", 400_040)):
        box = shapely.box(left, 5_799_940, left + 40, 5_800_000)
        frame = geopandas.GeoDataFrame({"class": [name]}, geometry=[box], crs=UTM)
        frame.to_file(folder / f"{name}.gpkg")
    return folder


@pytest.fixture(scope="module")
def signed(folder):
    with serving(folder) as server:
        yield f"{server.url}/{{}}?sig=secret".format


@pytest.mark.parametrize(
    "opened",
    [
        lambda signed: fd.open_classes(signed("codes.tif")),
        lambda signed: fd.open_classes(signed("codes.nc")),
        lambda signed: fd.open_samples(signed("points.csv"), label="class"),
        lambda signed: fd.aggregate(signed("codes.nc"), factor=2),
        lambda signed: fd.sample(IMAGE, signed("points.csv"), crs=UTM),
    ],
)
def test_a_result_names_its_address_without_the_signature(signed, opened, recwarn):
    source = opened(signed).attrs["source"]
    assert source.startswith("http") and "secret" not in source
    assert not any("secret" in str(notice.message) for notice in recwarn)


@pytest.mark.parametrize(
    "refused",
    [
        lambda signed: fd.open_vectors(signed("roof.gpkg"), layer="absent"),
        lambda signed: fd.open_samples(signed("codes.nc"), label="class"),
        lambda signed: fd.open_classes(signed("codes.tif"), classes={1: "roof"}),
        lambda signed: fd.open_image("PG:dbname=scenes password=secret"),
    ],
)
def test_no_refusal_shows_a_signature_or_a_password(signed, refused):
    with pytest.raises(fd.InputError) as caught:
        refused(signed)
    assert "secret" not in str(caught.value)


def everything_in(path):
    if path.suffix != ".xlsx":
        return path.read_bytes()
    with zipfile.ZipFile(path) as book:
        return b"".join(map(book.read, book.namelist()))


@pytest.mark.parametrize("suffix", [".tif", ".nc", ".csv", ".xlsx", ".parquet", ".gpkg"])
def test_an_exported_map_names_no_folder(folder, tmp_path, suffix):
    result = fd.aggregate(folder / "roofs.tif", factor=2)  # whose record names it: one cover
    fd.write(result, path := tmp_path / f"map{suffix}")
    assert b"secret" not in everything_in(path)


def test_exported_tables_name_no_folder(folder, tmp_path):
    result = fd.aggregate(folder / "codes.tif", factor=2)
    areas = fd.area(result, zones=folder / "roof.gpkg")
    tables = [areas, areas.drop(columns="zone"), fd.open_vectors(folder / "roof.gpkg")]
    for number, table in enumerate(tables):
        fd.write(table, path := tmp_path / f"{number}.parquet")
        assert "secret" not in str(pd.read_parquet(path).attrs)
        assert b"secret" not in path.read_bytes()


def test_exported_groups_name_no_folder(folder, tmp_path):
    sources = [folder / "roof.gpkg", fd.open_samples(folder / "points.csv", label="class", crs=UTM)]
    fd.write(fd.sample(IMAGE, sources), path := tmp_path / "samples.csv")
    assert "group" in pd.read_csv(path) and "secret" not in path.read_text()


def test_published_locations_do_not_pass_on_through_rioxarray(tmp_path):
    one = np.ones((1, 1), np.float32)
    places = TrainingLocations(one[0], one[0], one[0], "", 1.0, "fraction", ["a"], one, one)
    result = Provenance(places).attach(fd.aggregate(cube(CODES), factor=2))
    fd.write(result, tmp_path / "with.tif", training_locations=True)
    with rioxarray.open_rasterio(tmp_path / "with.tif") as opened:
        assert Provenance.of(opened.to_dataset(name="fraction")).training is not None
        fd.write(opened, tmp_path / "without.nc")
    assert places.to_text()[:12].encode() not in (tmp_path / "without.nc").read_bytes()
