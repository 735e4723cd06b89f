import json
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely

import fracdask as fd
from tests.helpers import UTM, run, write_raster


def info(*arguments):
    result = run("info", *arguments, "--json")
    assert result.exit_code == 0 and run("info", *arguments).stdout.startswith("source")
    return json.loads(result.stdout)


def test_an_image_with_what_is_assumed(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.ones((3, 4, 5), "int16"), names=["B02", "B8A", "x"])
    facts = info(path)
    assert facts["kind"] == "image" and facts["crs"] == UTM
    assert facts["shape"] == {"band": 3, "y": 4, "x": 5} and facts["pixel_size"] == [10, 10]
    assert facts["bounds"] == [400_000, 5_799_960, 400_050, 5_800_000]
    assert facts["wavelengths"] == [492.4, 864.7, None] and facts["resolution"] == [10, 20, 10]
    assert "no data (assumed): -9999, -32768, 32767, -32767" in facts["applied"]
    chosen = info(path, "--nodata", 3, "--scale", 0.5, "--bounds", "0,0,400020,6e6")
    assert chosen["applied"] == ["no data: 3", "value = stored × 0.5"] and chosen["shape"]["x"] == 2


def test_stores_models_and_class_maps(city, tmp_path):
    image, classes = fd.open_image(city / "image.tif"), fd.open_classes(city / "reference.tif")
    legend = info(city / "reference.tif")["legend"]
    assert list(legend.values()) == list(classes.attrs["class_names"])
    fractions = fd.aggregate(classes, like=image)
    fd.write(fractions, tmp_path / "map.zarr")
    facts = info(tmp_path / "map.zarr")
    assert facts["kind"] == "map" and facts["covers"] == fractions["cover"].values.tolist()
    assert sorted(facts["layers"]) == ["coverage", "fraction"]
    samples = fd.sample(image, fractions)
    assert fd.info(samples)["kind"] == "samples"
    fd.train(samples, "linear").save(tmp_path / "model.npz")
    model = info(tmp_path / "model.npz")
    assert (model["kind"], model["learner"], model["names"]) == ("model", "linear", facts["covers"])
    assert model["bands"] == image["band"].values.tolist()


def test_vectors_and_tables(tmp_path):
    columns = {"cover": ["tree", "roof"], "share": [0.5, 1]}
    shapes = [shapely.box(0, 0, 2, 1), shapely.Point(3, 3)]
    geopandas.GeoDataFrame(columns, geometry=shapes, crs=UTM).to_file(tmp_path / "a.gpkg")
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    vectors, table = info(tmp_path / "a.gpkg"), info(tmp_path / "a.csv")
    assert vectors["geometries"] == {"Polygon": 1, "Point": 1} and vectors["bounds"] == [0, 0, 3, 3]
    assert vectors["columns"] == table["columns"] == {"cover": "text", "share": "number"}
    assert table["rows"] == 2


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("speclib-berlin/library_berlin.sli", "library"),
        ("berlin-2017/SpecLib_BerlinUrbanGradient.hdr", "library"),
        ("berlin-2017/EnMAP_BerlinUrbanGradient.hdr", "image"),
        ("berlin-2017/LandCov_BerlinUrbanGradient.shp", "vectors"),
        ("nlcd-zion/nlcd.tif", "class map"),
        ("landsat-c2", "image"),
        ("rstoolbox-lsat/LT52240631988227CUB02_MTL.txt", "image"),
        ("modis-sinop", "image"),
    ],
)
def test_real_files(data, name, kind):
    assert info(data / name)["kind"] == kind


@pytest.mark.parametrize(
    ("crs", "code", "words"),
    [
        (UTM, UTM, "WGS 84 / UTM zone 33N"),
        ("OGC:CRS84", "EPSG:4326", "WGS 84 (CRS84)"),
        ("EPSG:25833+7837", "EPSG:25833", "ETRS89 / UTM zone 33N"),
        ("+proj=sinu +R=6371007.181", "MODIS sinusoidal", None),
        ("+proj=utm +zone=12 +a=6378000 +rf=298 +towgs84=1,2,3", "UTM zone 12N", None),
        (
            "+proj=laea +lat_0=51 +lon_0=9 +ellps=GRS80 +towgs84=0,0,0",
            "Lambert Azimuthal Equal Area, latitude of natural origin 51°, "
            "longitude of natural origin 9°",
            None,
        ),
    ],
)
def test_a_crs_is_named_as_people_know_it(crs, code, words):
    facts = fd.info(geopandas.GeoDataFrame(geometry=[shapely.Point(1, 2)], crs=crs))
    assert (facts["crs"], facts.get("crs_name")) == (code, words)


def test_what_another_reader_opens_is_not_called_damaged(city, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plots = geopandas.GeoDataFrame({"cover": ["tree"]}, geometry=[shapely.Point(1, 2)], crs=4326)
    plots.to_file("plots.json", driver="GeoJSON")
    plots.to_file("shapes", driver="ESRI Shapefile")
    shutil.make_archive("shapes", "zip", "shapes")
    Path("table.txt").write_text("plot\ttree\na\t0.5\nb\t1\n")
    Path("spectra").mkdir()
    Path("spectra/oak.spectrum.txt").write_text(
        "Name: oak\nX Units: Wavelength (micrometers)\nY Units: Reflectance (percent)\n\n"
        "0.4 5\n0.5 8\n0.6 6\n"
    )
    fd.write(fd.open_library("spectra"), "library.sli")
    shutil.copy("library.sli", "library.esl")
    image = fd.open_image(city / "image.tif")
    fractions = fd.aggregate(fd.open_classes(city / "reference.tif"), like=image).compute()
    fd.write(fractions, "map.tif", layers=["fraction", "coverage"])
    fd.write(fd.sample(image, fractions), "samples.nc")
    fd.write(fd.open_classes(city / "reference.tif")[:20, :20], "classes.nc")
    fd.write(fractions, "map.nc")
    kinds = {
        "vectors": ["plots.json", "shapes", "shapes.zip"],
        "table": ["table.txt"],
        "library": ["spectra", "spectra/oak.spectrum.txt", "library.esl", "library.hdr"],
        "samples": ["samples.nc"],
        "map": ["map.tif", "map.nc", "classes.nc"],
    }
    for kind, names in kinds.items():
        assert {name: fd.info(name)["kind"] for name in names} == dict.fromkeys(names, kind)
    Path("cut.tif").write_bytes(Path("map.tif").read_bytes()[:-500])
    with pytest.raises(fd.InputError, match="cut.tif.*truncated"):
        fd.info("cut.tif")
