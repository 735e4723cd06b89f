import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fracdask as fd
from fracdask.io.tables.area_tables import read_areas
from tests.helpers import cube


def saved(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, "utf-8")
    return tmp_path / "a.csv"


def test_codes_keep_their_leading_zeros(tmp_path):
    codes = [f"{i:03}" for i in range(150)] + ["1", "01"]
    path = saved(tmp_path, "red,class\n" + "".join(f"0{i},{c}\n" for i, c in enumerate(codes)))
    samples = fd.open_samples(path, label="class")
    assert samples.label.values.tolist() == codes
    assert_allclose(samples.features[:, 0], np.arange(152))
    path = saved(tmp_path, "x,y,class\n400005,5799995,01\n400015,5799995,02\n")
    named = fd.sample(cube(np.ones((2, 2))), path, classes={1: "a", 2: "b"})
    assert named.label.values.tolist() == ["a", "b"]


@pytest.mark.parametrize("count", [5, 150])
def test_identifiers_too_long_for_a_float_stay_apart(tmp_path, count):
    plots = [str(2**60 + i) for i in range(count)]
    path = saved(tmp_path, "red,plot,class\n" + "".join(f"0.5,{plot},a\n" for plot in plots))
    assert fd.open_samples(path, label="class", group="plot").group.values.tolist() == plots


@pytest.mark.parametrize("head", ["tree (%)\n", "tree_pct\n", "tree\n-,%\n"])
def test_small_numbers_under_a_heading_in_percent(tmp_path, head):
    def opened(first, second):
        path = saved(tmp_path, f"red,{head}0.1,{first}\n0.2,{second}\n")
        return fd.open_samples(path, fraction=head.split("\n")[0]).fraction[:, 0]

    with pytest.raises(fd.InputError, match="headed as percent"):
        opened(0.5, 1)
    assert_allclose(opened("0.5%", "1%"), [0.005, 0.01])
    assert_allclose(opened(0.5, 40), [0.005, 0.4])


def test_the_table_of_a_workbook_is_found_behind_its_title_sheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Survey": ["June"]}).to_excel(book, sheet_name="About", index=False)
        pd.DataFrame({"red": [0.1, 0.2], "tree": [0.9, 0.3]}).to_excel(book, sheet_name="Plots")
    assert_allclose(fd.open_samples(path, fraction="tree").fraction[:, 0], [0.9, 0.3])
    with pytest.raises(fd.InputError, match="'Plots' of About, Plots; choose another with sheet="):
        fd.open_samples(path, fraction="soil")


def test_an_empty_answer_is_called_empty(tmp_path):
    with pytest.raises(fd.InputError, match="no row has a value in class"):
        fd.sample(cube(np.ones((2, 2))), saved(tmp_path, "x,y,class\n400005,5799995,\n1,2,\n"))


def test_areas_as_people_keep_them(tmp_path):
    path = saved(
        tmp_path, "Growth\n\nYEAR;Cover ;Area (km²);Note\n2001;urban ;10,5;a\n2002; urban;12;b\n"
    )
    typed = pd.DataFrame(
        {
            "Year": ["2001", "2002"],
            "cover": ["urban ", "urban"],
            "KM2": ["10,5", "12"],
            "Note": ["a", "b"],
        }
    )
    typed.attrs["replicates"] = {"km2": [1]}
    expected = {
        "time": list(pd.to_datetime(["2001", "2002"])),
        "cover": ["urban"] * 2,
        "km2": [10.5, 12],
        "Note": ["a", "b"],
    }
    assert read_areas(path).to_dict("list") == read_areas(typed).to_dict("list") == expected
    assert read_areas(typed).attrs == typed.attrs
    with pytest.raises(fd.InputError, match="'ten' in the column 'km2'"):
        read_areas(typed.assign(KM2=["ten", "12"]))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.geojson", "a.gpkg"])
def test_a_reference_date_keeps_its_day(tmp_path, name):
    dates = ["2020-01-01T00:30:00+01:00", "2020-12-31T23:00:00-08:00"]
    table = pd.DataFrame({"x": [10.0, 11], "y": [50.0, 51], "class": ["a", "b"], "date": dates})
    if name in ("a.csv", "a.parquet"):
        (table.to_csv if name == "a.csv" else table.to_parquet)(tmp_path / name)
    else:
        import geopandas

        points = geopandas.points_from_xy(table.x, table.y, crs=4326)
        geopandas.GeoDataFrame(table, geometry=points).to_file(tmp_path / name)
    times = fd.open_samples(tmp_path / name, label="class", time="date").time.values
    assert times.astype("M8[D]").astype(str).tolist() == ["2020-01-01", "2020-12-31"]


@pytest.mark.parametrize("late", [["007", "7"], [str(2**60), str(2**60 + 1)]])
def test_codes_far_down_a_column_of_counts_stay_apart(tmp_path, late):
    plots = [*map(str, range(1000, 1300)), *late]
    rows = "".join(f"{2000 + i},{plot},a\n" for i, plot in enumerate(plots))
    samples = fd.open_samples(
        saved(tmp_path, f"red,plot,class\n{rows}"), label="class", group="plot"
    )
    assert samples.group.values.tolist() == plots
    assert_allclose(samples.features.sel(band="red"), 2000 + np.arange(302))


def test_areas_with_no_zone_are_refused(tmp_path):
    rows = "".join(f"{zone},{2020 + i},{i}\n" for zone in ("BW", "NA") for i in range(4))
    with pytest.raises(fd.InputError, match="no zone.*NA counts as empty"):
        read_areas(saved(tmp_path, f"zone,year,km2\n{rows}"))
