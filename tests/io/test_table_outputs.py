"""Tables as workbooks, GeoParquet and polygons, and libraries as ENVI files."""

import zipfile

import geopandas
import numpy as np
import openpyxl
import pandas as pd
import pytest
import shapely
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fracdask as fd
from fracdask.cube.bands import Bands
from fracdask.cube.libraries import make_library
from fracdask.io.tables import workbooks
from fracdask.io.tables.table_reader import read_table
from tests.helpers import UTM, cube, run, write_raster
from tests.io.test_geotiffs import qualified_map

POINTS = geopandas.GeoDataFrame({"n": [1]}, geometry=[shapely.Point(1, 2)], crs=UTM)


def test_a_workbook_keeps_text_numbers_and_dates(tmp_path):
    texts = ["=1+1", "+a", "@c", "#N/A", "007", "Grünland"]
    table = pd.DataFrame({"=name": texts, "share": np.float32([0.1, np.nan, 1, 0, 0.5, 0.25])})
    table = table.assign(time=pd.Timestamp("2020-06-01"), n=pd.array([1, None, 3, 4, 5, 6]))
    fd.write(table, path := tmp_path / "table.xlsx")
    rows = list(openpyxl.load_workbook(path).active.iter_rows())
    assert [(row[0].value, row[0].data_type) for row in rows] == [
        (text, "s") for text in ("=name", *texts)
    ]
    assert [cell.value for cell in rows[1][1:]] == [0.1, pd.Timestamp("2020-06-01"), 1]
    assert rows[2][1].value is None and rows[2][3].value is None
    assert b"<f>" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    assert read_table(path)["=name"].tolist()[:3] == texts[:3]


def test_what_a_sheet_cannot_hold_is_refused(tmp_path, monkeypatch):
    with pytest.raises(fd.InputError, match="too long for a cell"):
        fd.write(pd.DataFrame({"a": ["x" * 40_000]}), tmp_path / "a.xlsx")
    monkeypatch.setattr(workbooks, "_MOST_ROWS", 50)
    with pytest.raises(fd.InputError, match="at most 50 rows"):
        fd.write(qualified_map().chunk(y=2), tmp_path / "a.xlsx")
    assert not any(tmp_path.iterdir())


def test_pixels_are_geoparquet(tmp_path):
    result = qualified_map()
    fd.write(result.chunk(y=3, x=3), tmp_path / "map.parquet")  # its first chunk is empty
    pixels = geopandas.read_parquet(tmp_path / "map.parquet")
    assert len(pixels) == 7 * 9 - 9 and pixels.crs == UTM
    x, y = xr.DataArray(pixels.geometry.x), xr.DataArray(pixels.geometry.y)
    assert_array_equal(pixels["tree"], result["fraction"].sel(cover="tree", x=x, y=y))


@pytest.mark.parametrize("ending", ["xlsx", "parquet"])
def test_samples_come_back(tmp_path, ending):
    image = cube(np.random.default_rng(0).random((2, 7, 9), "f4"), names=["red", "nir"])
    samples = fd.sample(image, qualified_map(), time=2020)
    fd.write(samples, path := tmp_path / f"samples.{ending}")
    back = fd.open_samples(path, fraction=["tree", "bare soil"])
    assert back.rio.crs == UTM
    for name in ("features", "fraction", "x", "y", "time", "band", "resolution"):
        assert_array_equal(back[name].astype(samples[name].dtype), samples[name])


@pytest.mark.parametrize("as_raster", [False, True])
def test_areas_by_zone_are_polygons(tmp_path, as_raster):
    result = qualified_map((6, 8), times=pd.to_datetime(["2019", "2020", "2021"]))
    boxes = [shapely.box(left, 5_799_940, left + 40, 5_800_000) for left in (400_000, 400_040)]
    zones = geopandas.GeoDataFrame({"name": ["1", "2"]}, geometry=boxes, crs=UTM)
    zones.to_file(path := tmp_path / "zones.gpkg")
    if as_raster:
        path = write_raster(tmp_path / "zones.tif", np.uint8([[1] * 4 + [2] * 4] * 6))
        zones = fd.open_classes(path, chunks=3)
    fd.write(result, tmp_path / "map.zarr")
    done = run("area", tmp_path / "map.zarr", "--zones", path, "-o", tmp_path / "a.gpkg")
    areas = fd.area(result, zones=zones)
    fd.write(areas.query("cover == 'tree'"), tmp_path / "tree.parquet")
    fd.write(fd.area_change(result, zones=zones), tmp_path / "change.gpkg")
    written = geopandas.read_file(tmp_path / "a.gpkg")
    assert done.exit_code == 0
    assert_allclose(written["km2"], areas["km2"])
    assert_allclose(fd.trend(written)["slope"], fd.trend(areas)["slope"])
    for rows in (written, *map(read_table, (tmp_path / "tree.parquet", tmp_path / "change.gpkg"))):
        assert rows.crs == UTM
        assert shapely.equals(rows.geometry, [boxes[int(z) - 1] for z in rows["zone"]]).all()


def test_only_our_own_layers_go_with_an_overwritten_geopackage(tmp_path):
    outlined = POINTS.assign(pixel_outlines=POINTS.buffer(1))
    for _ in range(2):
        fd.write(outlined, path := tmp_path / "points.gpkg", overwrite=True)
    assert fd.open_vectors(path)["n"].tolist() == [1]
    POINTS.to_file(path, layer="pixel_outlines")  # the user's own, in place of ours
    with pytest.raises(fd.InputError, match="also holds the layers pixel_outlines"):
        fd.write(outlined, path, overwrite=True)
    with pytest.raises(fd.InputError, match="Name one"):
        fd.open_vectors(path)


def test_our_layer_in_a_users_geopackage_is_theirs(tmp_path):
    ours = {"layer_metadata": {"written_by": "fracdask"}}  # which a GIS copies along
    for layer in ("project", "labelled"):
        POINTS.to_file(path := tmp_path / "project.gpkg", layer=layer, **ours)
    with pytest.raises(fd.InputError, match="also holds the layers labelled"):
        fd.write(POINTS, path, overwrite=True)


@pytest.mark.parametrize("column", ["plots", "points"])
def test_a_further_geometry_column_is_a_layer_that_only_guides(tmp_path, column):
    fd.write(POINTS.assign(**{column: POINTS.buffer(1)}), path := tmp_path / "points.gpkg")
    assert geopandas.list_layers(path)["geometry_type"].tolist() == ["Point", "Polygon"]
    assert fd.open_vectors(path)["n"].tolist() == [1]


def library(bands):
    names, covers = ["oak, old {2}", "=roof", "Grünland 1"], ["tree", "roof, red", "tree"]
    spectra = np.random.default_rng(0).random((3, 3))
    spectra[1, 1] = np.nan
    return make_library(spectra, bands, covers, names, {"height": [12.5, 3, 0.25]})


@pytest.mark.parametrize(
    "facts", [{}, {"wavelength": [450.123456, 800, 2200], "fwhm": [10, 20, 30.5]}]
)
def test_a_library_comes_back_from_envi_files(tmp_path, facts):
    written = library(Bands.named(["first", "second", "third"], **facts))
    for _ in range(2):
        fd.write(written, tmp_path / "urban.sli", overwrite=True)
    assert {path.name for path in tmp_path.iterdir()} == {"urban.sli", "urban.hdr", "urban.csv"}
    xr.testing.assert_equal(fd.open_library(tmp_path / "urban.sli"), written)
    assert_array_equal(np.fromfile(tmp_path / "urban.sli", "<f8").reshape(3, 3), written)
    assert "spectra names = {oak; old ;2;, =roof, " in (tmp_path / "urban.hdr").read_text("utf-8")


def test_a_library_never_replaces_a_table_of_its_name(tmp_path):
    written = library(Bands.named(["a", "b", "c"], wavelength=[450, 800, 2200]))
    fd.write(written, tmp_path / "urban.csv")
    with pytest.raises(fd.InputError, match="needs the name .*urban.csv"):
        fd.write(written, tmp_path / "urban.sli", overwrite=True)
    with pytest.raises(fd.InputError, match="only a library"):
        fd.write(qualified_map(), tmp_path / "map.sli")
    assert [path.name for path in tmp_path.iterdir()] == ["urban.csv"]


@pytest.mark.parametrize(
    ("name", "read"), [("a.gpkg", geopandas.read_file), ("a.parquet", geopandas.read_parquet)]
)
def test_a_plain_table_is_placed_by_its_column_crs(tmp_path, name, read):
    table = pd.DataFrame({"x": [400_000.0], "y": [5_800_000.0], "crs": "EPSG:32633", "tree": 0.5})
    fd.write(table, tmp_path / name)
    back = read(tmp_path / name)
    assert back.crs.to_epsg() == 32633 and back.geometry.x.tolist() == [400_000]
