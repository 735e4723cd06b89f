"""The GeoTIFFs and polygons that whole jobs leave."""

import shutil

import geopandas
import pandas as pd
import pytest
import rasterio
import shapely
from numpy.testing import assert_allclose, assert_array_equal

import fracdask as fd
from fracdask.cube.bands import Bands
from fracdask.cube.libraries import make_library
from tests.helpers import assert_opens_in_a_gis, run


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("fracdask.view.report.Report.write", lambda _, path, *__: path.touch())


def job(command, city, out, *options):
    inputs = city / "image.tif", "--reference", city / "reference.tif"
    return run(command, *inputs, "--learner", "linear", "--quiet", "-o", out, *options)


def test_fractions_with_their_intervals_and_zones(city, tmp_path):
    with rasterio.open(city / "image.tif") as file:
        zone = {"name": ["all"], "geometry": [shapely.box(*file.bounds)]}
        geopandas.GeoDataFrame(zone, crs=file.crs).to_file(zones := tmp_path / "zones.gpkg")
    out = tmp_path / "out"
    assert job("map", city, out, "--zones", zones).exit_code == 0
    stored, back = fd.open_store(out / "fractions.zarr"), fd.open_fractions(out / "fractions.tif")
    for name in ("fraction", "lower", "upper", "applicable"):
        assert_array_equal(back[name], stored[name])
    polygons = geopandas.read_file(out / "areas.gpkg")
    assert_allclose(polygons["km2"], pd.read_csv(out / "areas.csv")["km2"])
    assert_allclose(polygons.area, 1e6)

    stored = stored.compute()
    assert job("map", city, out, "--overwrite", "--percent").exit_code == 0
    assert not (out / "areas.gpkg").exists() and "percent" in (out / "job.toml").read_text()
    assert_allclose(fd.open_fractions(out / "fractions.tif").fraction, stored.fraction, atol=0.03)
    covers = stored["cover"].values.tolist()
    names = [f"{layer}{cover}" for layer in ("", "lower ", "upper ") for cover in covers]
    assert assert_opens_in_a_gis(out / "fractions.tif") == [*names, "applicable"]


def test_labels_never_replace_a_raster_of_the_user(city, tmp_path):
    own = shutil.copy(city / "truth.tif", tmp_path / "labels.tif")
    done = job("classify", city, tmp_path, "--overwrite")
    assert done.exit_code == 2 and "which no job wrote" in done.output
    assert list(tmp_path.iterdir()) == [own]
    own.unlink()
    assert job("classify", city, tmp_path).exit_code == 0
    assert_array_equal(fd.open_classes(own), fd.open_store(tmp_path / "labels.zarr")["label"])
    with pytest.raises(fd.InputError, match="labels.tif is an input"):
        fd.map_labels(city / "image.tif", own, tmp_path, overwrite=True)
    assert assert_opens_in_a_gis(own) == ["label"]
    names = assert_opens_in_a_gis(tmp_path / "labels_confidence.tif")
    assert {"probability tree", "applicable"} <= set(names)


def test_unmixing_keeps_its_errors(city, tmp_path):
    image = fd.open_image(city / "image.tif")
    library = make_library(image[:, 0, :2].values.T, Bands.of(image), ["a", "b"])
    fd.map_unmixing(image, library, tmp_path)
    stored = fd.open_store(tmp_path / "fractions.zarr")
    assert_array_equal(fd.open_fractions(tmp_path / "fractions.tif")["rmse"], stored["rmse"])
    assert assert_opens_in_a_gis(tmp_path / "fractions.tif") == ["a", "b", "rmse"]
