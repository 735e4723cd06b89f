import csv
import json
import sqlite3

import numpy as np
import pandas as pd
import pytest

import fracdask as fd

VALUES = np.array([[0.1, 0.25, 0.3], [0.15, 0.2, 0.35], [0.04, 0.45, 0.2]])
COVERS = ["roof", "roof", "tree"]
NANOMETRES = [450, 850.5, 2400]


def assert_clean(library, scale=1):
    np.testing.assert_allclose(library, VALUES * scale, rtol=1e-6)
    np.testing.assert_allclose(library["wavelength"], NANOMETRES)
    assert library["cover"].values.tolist() == COVERS


def write_envi(folder, values=VALUES, dtype="<f8", **entries):
    entries = {
        "samples": 3,
        "lines": 3,
        "bands": 1,
        "data_type": 5,
        "spectra_names": "{a,\n b, c}",
        "wavelength": "{450, 850.5,\n 2400}",
        "class_spectra_names": "{roof, roof, tree}",
        **entries,
    }
    lines = [f"{key.replace('_', ' ')} = {value}" for key, value in entries.items() if value]
    (folder / "lib.hdr").write_text("\n".join(["ENVI", "; a comment = {", *lines]))
    values.astype(dtype).tofile(folder / "lib.sli")
    return folder / "lib.sli"


ROWS = "a,roof,0.1,0.25,0.3\nb,roof,0.15,0.2,0.35\nc,tree,0.04,0.45,0.2\n"
COLUMNS = "450,0.1,0.15,0.04\n850.5,0.25,0.2,0.45\n2400,0.3,0.35,0.2\n"
CELLS = "".join(
    f"{name},{cover},{nm},{value}\n"
    for name, cover, own in zip("abc", COVERS, VALUES, strict=True)
    for nm, value in zip(NANOMETRES, own, strict=True)
)
TABLES = {
    "rows": "name,cover,450,850.5,2400\n" + ROWS,
    "micrometres": "Name, Class ,0.45,0.8505,2.4\n" + ROWS,
    "units": "name,type,450 nm,850.5nm,2400 (nm)\n" + ROWS,
    "grouped": "name,cover,4.5E+02,850.5,2 400\n" + ROWS,
    "remarks": "nm,roof,roof,tree,note\n" + COLUMNS.replace("\n", ",fine\n"),
    "from R": '"","cover","X450","X850.5","X2400"\n' + ROWS,
    "numeric facts": "id,name,cover,450,850.5,2400\n" + "".join(f"7,{r}\n" for r in ROWS.split()),
    "columns": "wavelength,roof,roof,tree\n" + COLUMNS,
    "unnamed axis": ",roof,roof,tree\n" + COLUMNS,
    "class row": "Wavelength (nm),a,b,c\nclass,roof,roof,tree\n" + COLUMNS,
    "cells": "name,cover,wavelength,reflectance\n" + CELLS,
}


@pytest.mark.parametrize("layout", TABLES)
@pytest.mark.parametrize("european", [False, True])
def test_tables_as_people_save_them(tmp_path, layout, european):
    text = TABLES[layout]
    if european:
        text = "\ufeffField spectra\n\n" + text.replace(",", ";").replace(".", ",") + "\n;;\n"
    (tmp_path / "lib.csv").write_text(text, "utf-8", newline="\r\n")
    assert_clean(fd.open_library(tmp_path / "lib.csv"))


def test_wavelengths_with_an_exponent_are_not_grouped_thousands(tmp_path):
    (tmp_path / "library.csv").write_text("cover,4.600E+02,1.610E+03\nroof,0.1,0.2\ntree,0.3,0.4\n")
    assert fd.open_library(tmp_path / "library.csv").wavelength.values.tolist() == [460, 1610]


def test_excel_parquet_and_data_frames(tmp_path):
    table = pd.DataFrame(VALUES, columns=NANOMETRES).assign(cover=COVERS)
    table.to_excel(tmp_path / "lib.xlsx", index=False)
    table.rename(columns=str).to_parquet(tmp_path / "lib.parquet")
    turned = pd.DataFrame(VALUES.T, NANOMETRES, COVERS)
    for source in (tmp_path / "lib.xlsx", tmp_path / "lib.parquet", table, turned):
        assert_clean(fd.open_library(source))


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_written_library_opens_again(tmp_path, suffix):
    fd.write(fd.open_library(write_envi(tmp_path)), tmp_path / f"out{suffix}")
    assert_clean(fd.open_library(tmp_path / f"out{suffix}"))


@pytest.mark.parametrize(
    "text",
    [
        "id,code,B02,B03,B04\n1,5,.1,.2,.3\n2,6,.4,.5,.6",
        "band,5,6\nB02,.1,.4\nB03,.2,.5\nB04,.3,.6",
    ],
)
def test_bands_by_name_and_covers_by_code(tmp_path, text):
    (tmp_path / "lib.csv").write_text(text)
    library = fd.open_library(tmp_path / "lib.csv", field="code" if "code" in text else None)
    assert library.values.tolist() == [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]]
    assert library["cover"].values.tolist() == ["5", "6"] and library["wavelength"][2] == 664.6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,cover,450,850,2400\n" + ROWS.replace("0.25", "0.2x"), "row 2: '0.2x'"),
        ("name,cover,450,850,2400\n" + ROWS.replace("b,roof", "b,"), "empty for spectrum 2"),
        ("name,cover,red,red,nir\n" + ROWS, "red twice"),
        ("name,cover,450,0.85,2400\n" + ROWS, "0.85 cannot be wavelengths"),
        ("name,cover,ca. 450,850,2400\n" + ROWS, "'ca. 450' has no wavelength"),
        ("nm,a,b,c\n" + COLUMNS.replace("450", "n/a"), "row 2.*no wavelength"),
        ("name,cover\na,roof\nb,tree", "no spectra in its columns"),
        ("450,850\n0.1,0.2\n0.3,0.4", "does not name"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, text, message):
    (tmp_path / "lib.csv").write_text(text)
    with pytest.raises(fd.InputError, match=message):
        fd.open_library(tmp_path / "lib.csv")


@pytest.mark.parametrize(
    "entries",
    [
        {"wavelength": "{0.45, 0.8505, 2.4}"},
        {"wavelength_units": "Nanometer"},
        {"wavelength_units": "Micrometers"},
        {"wavelength_units": "Wavenumber", "wavelength": "{22222.2222, 11757.78954, 4166.666667}"},
        {
            "values": VALUES * 100 + 0.01,
            "dtype": ">i2",
            "data_type": 2,
            "byte_order": 1,
            "reflectance_scale_factor": 100,
        },
    ],
)
def test_envi_units_types_and_scale(tmp_path, entries):
    path = write_envi(tmp_path, **entries)
    assert_clean(fd.open_library(path))
    assert_clean(fd.open_library(path.with_suffix(".hdr")))


def test_scale_replaces_the_files_own(tmp_path):
    assert_clean(fd.open_library(write_envi(tmp_path, reflectance_scale_factor=100), scale=2), 2)


def test_bad_bands_are_dropped_and_ignored_values_are_missing(tmp_path):
    path = write_envi(tmp_path, bbl="{1, 0, 1}", data_ignore_value=0.04)
    with pytest.warns(fd.Notice, match="flagged bad.*850.5 nm"):
        np.testing.assert_array_equal(
            fd.open_library(path), [[0.1, 0.3], [0.15, 0.35], [np.nan, 0.2]]
        )


def test_a_side_table_joins_by_name(tmp_path):
    path = write_envi(tmp_path, class_spectra_names=None)
    assert fd.open_library(path)["cover"].values.tolist() == ["a", "b", "c"]
    path.with_suffix(".csv").write_text("Spectra Names;Level 1\nc;tree\na;roof\nb;roof\nd;soil")
    assert_clean(fd.open_library(path, field="level_1"))
    with pytest.raises(fd.InputError, match="Did you mean 'Level 1'"):
        fd.open_library(path, field="level 2")
    path.with_suffix(".csv").write_text("spectra names,cover\nc,tree\na,roof")
    with pytest.raises(fd.InputError, match="none or several for b"):
        fd.open_library(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"values": VALUES[:2]}, "cut short"),
        ({"lines": None}, "'lines' is missing"),
        ({"bands": 9}, "is an image"),
        ({"spectra_names": "{a, 1, b, c}"}, "4 values of 'spectra names'"),
    ],
)
def test_bad_envi_files_name_the_cause(tmp_path, entries, message):
    with pytest.raises(fd.InputError, match=message):
        fd.open_library(write_envi(tmp_path, **entries))


def test_a_csv_copy_beside_an_envi_library_is_no_side_table(tmp_path):
    (tmp_path / "lib.csv").write_text(TABLES["columns"])
    assert_clean(fd.open_library(write_envi(tmp_path, VALUES * 2)), 2)
    assert_clean(fd.open_library(tmp_path / "lib.csv"))


def test_missing_files(tmp_path):
    write_envi(tmp_path).with_suffix(".hdr").unlink()
    with pytest.raises(fd.InputError, match="no .hdr file"):
        fd.open_library(tmp_path / "lib.sli")
    with pytest.raises(fd.InputError, match="does not exist"):
        fd.open_library(tmp_path / "other.sli")


def test_the_berlin_libraries_equal_their_bytes_and_each_other(data):
    folder = data / "speclib-berlin"
    with (folder / "library_berlin.csv").open() as file:
        rows = list(csv.DictReader(file))
    database = sqlite3.connect(f"file:{folder / 'library_berlin.gpkg'}?immutable=1", uri=True)
    profiles = [
        json.loads(own) for (own,) in database.execute("select profiles from library_berlin")
    ]
    database.close()
    stored = np.fromfile(folder / "library_berlin.sli", "<f8").reshape(75, 177)
    for suffix, values in {
        **dict.fromkeys(("sli", "hdr", "csv", "json"), stored),
        "gpkg": [own["y"] for own in profiles],
    }.items():
        library = fd.open_library(folder / f"library_berlin.{suffix}", field="level_3")
        np.testing.assert_array_equal(library, values)
        np.testing.assert_allclose(library["wavelength"] / 1000, profiles[0]["x"])
        assert library["cover"].values.tolist() == [row["level_3"] for row in rows]
        assert library["spectrum"].values.tolist() == [row["spectra names"] for row in rows]


def test_classes_in_the_header_of_the_2017_library(data):
    path = data / "berlin-2017/SpecLib_BerlinUrbanGradient.sli"
    with pytest.warns(fd.Notice, match="covers are taken from 'level 1"):
        np.testing.assert_array_equal(fd.open_library(path), np.fromfile(path).reshape(75, 177))
    listed = path.with_suffix(".hdr").read_text().split("level 2 class spectra names = {")[1]
    covers = [name.strip() for name in listed.split("}")[0].split(",")]
    for field in ("level 2 class spectra names", "level 2", "Level_2"):
        assert fd.open_library(path, field=field)["cover"].values.tolist() == covers
