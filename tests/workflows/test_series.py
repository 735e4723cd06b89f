import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr

import fracdask as fd
from fracdask.cube.grid import Grid
from fracdask.cube.provenance import Provenance
from fracdask.workflows.growth import CRS, simulate_growth, write_growth
from fracdask.workflows.yearly_features import Derivation
from tests.helpers import assert_opens_in_a_gis, run

READING = {"fraction": "impervious", "time": "year", "crs": CRS}
QUICK = {"learning": {"n_estimators": 10}}


@pytest.fixture(scope="module")
def growth():
    return simulate_growth(side=40, years=4)


@pytest.fixture(scope="module")
def files(growth, tmp_path_factory):
    folder = tmp_path_factory.mktemp("growth")
    write_growth(growth, folder, places=120)
    return folder


def test_the_simulation_loses_a_third_and_only_grows():
    growth = simulate_growth(side=48)
    labels = growth.labels()
    assert growth.series.shape[0] == 299
    assert float(growth.series.isnull().mean()) == pytest.approx(0.36, abs=0.001)
    assert (growth.truth["fraction"].diff("time") >= 0).all()
    assert 4300 < len(labels) < 4700 and np.allclose(labels["impervious"] * 20 % 1, 0)


def test_the_corrected_interval_covers_the_true_rate_where_the_mapped_one_is_flat():
    growth = simulate_growth(side=56)
    yearly = fd.by_year(fd.smooth(growth.series)).compute()

    def labels(seed):
        return fd.open_samples(growth.labels(seed=seed), x="x", y="y", **READING)

    model = fd.train(fd.sample(yearly, labels(0)), "ridge", validated=False)
    mapped = fd.predict(yearly, model).compute().drop_attrs(deep=False)
    rate = fd.trend(fd.area(growth.truth))["slope"].item()
    assert fd.trend(fd.area(mapped))["slope"].item() < 0.75 * rate
    lines = pd.concat(
        fd.trend(fd.area(mapped, samples=labels(seed), design="random")) for seed in range(1, 31)
    )
    assert ((lines["lower"] <= rate) & (rate <= lines["upper"])).mean() >= 0.9
    margin = (lines["sampling_upper"] - lines["slope"]).mean()
    assert margin == pytest.approx(1.96 * lines["slope"].std(), rel=0.35)


def test_the_command_leaves_the_whole_study(files, growth, tmp_path):
    arguments = (
        "series",
        files / "modis",
        "--reference",
        files / "labels.csv",
        "--fraction",
        "impervious",
        "--time",
        "year",
        "--design",
        "random",
        "--learner",
        "ridge",
        "--never-shrink",
        "--extra",
        f"lights={files / 'lights'}",
        "-o",
        tmp_path,
        "--json",
        "--quiet",
    )
    result = run(*arguments)
    assert result.exit_code == 0, result.output
    printed = json.loads(result.stdout)
    assert {path.name for path in tmp_path.iterdir()} == {
        "features.zarr",
        "fractions.zarr",
        "thresholds.zarr",
        "trend.zarr",
        "breaks.zarr",
        "change.zarr",
        "change.csv",
        "model.npz",
        "accuracy.json",
        "areas.csv",
        "trends.csv",
        "report.html",
        "job.toml",
        *(f"{name}.tif" for name in ("fractions", "thresholds", "trend", "breaks", "change")),
    }
    assert printed["folds"] == "spatial" and len(printed["by_year"]) == 4
    assert list(printed["features"]) == ["23 values + lights", "23 values", "4 summary indices"]
    assert [line["basis"] for line in printed["trends"]] == ["corrected"] + ["mapped"] * 3
    fraction = xr.open_zarr(tmp_path / "fractions.zarr")["fraction"].values
    assert fraction.shape == (4, 1, 40, 40) and (np.diff(fraction, axis=0) >= 0).all()
    assert np.corrcoef(fraction.ravel(), growth.truth["fraction"].values.ravel())[0, 1] > 0.75
    np.testing.assert_array_equal(fd.open_fractions(tmp_path / "fractions.tif").fraction, fraction)
    over = pd.read_csv(tmp_path / "areas.csv").groupby("cover")["km2"].mean()
    assert (
        over["impervious 25% or more"]
        > over["impervious 50% or more"]
        > over["impervious 75% or more"]
    )
    report = (tmp_path / "report.html").read_text()
    assert "Classifiers at each threshold" in report and "4 summary indices" in report
    assert run(*arguments).exit_code == 2
    for path in tmp_path.glob("*.tif"):
        assert_opens_in_a_gis(path)


def test_water_regions_and_statistics_of_irregular_scenes(growth, tmp_path):
    left, bottom, right, top = Grid.of(growth.series).bounds
    middle = (left + right) / 2
    halves = [shapely.box(left, bottom, middle, top), shapely.box(middle, bottom, right, top)]
    lake = gpd.GeoDataFrame(geometry=[shapely.box(left, top - 500, left + 750, top)], crs=CRS)
    scenes = growth.series[np.random.default_rng(0).random(92) < 0.7]
    study = fd.map_series(
        scenes,
        growth.labels(200),
        tmp_path,
        features="statistics",
        water=lake,
        thresholds=(),
        learning={"regions": gpd.GeoDataFrame(geometry=halves, crs=CRS), "n_estimators": 10},
        **READING,
    )
    mapped = fd.open_store(tmp_path / "fractions.zarr")["fraction"].values
    assert np.isnan(mapped[..., :2, :3]).all() and np.isfinite(mapped).mean() > 0.98
    assert "EVI_p90" in fd.open_store(tmp_path / "features.zarr")["band"]
    assert study.trends["basis"].tolist() == ["calibrated"] and "lower" not in study.areas


def test_a_quantity_has_maps_and_trends_but_no_areas(growth, tmp_path):
    labels = growth.labels(150).eval("people = 900 * impervious")
    study = fd.map_series(
        growth.series, labels, tmp_path, quantity="people", time="year", crs=CRS, learner="ridge"
    )
    assert study.areas is None and fd.open_store(tmp_path / "quantities.zarr")["quantity"].max() > 1
    assert fd.open_store(tmp_path / "trend.zarr")["target"].values.tolist() == ["people"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresholds": [25]}, "between 0 and 1"),
        ({"cover": "tree"}, "Unknown cover"),
        ({"fraction": "imprevious"}, "impervious"),
        ({"time": 1990}, "time"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(growth, tmp_path, options, message):
    with pytest.raises(fd.InputError, match=message):
        fd.map_series(growth.series, growth.labels(50), tmp_path / "out", **READING | options)
    assert not list(tmp_path.iterdir())


def test_smooth_writes_the_curves_with_their_flag_or_the_years(files, tmp_path):
    common = ("smooth", files / "modis", "--quiet", "-o")
    assert run(*common, tmp_path / "a.zarr", "--method", "double_logistic").exit_code == 0
    stored, expected = fd.open_store(tmp_path / "a.zarr"), fd.open_image(files / "modis")
    expected = fd.smooth(expected, "double_logistic")
    np.testing.assert_array_equal(stored, expected)
    np.testing.assert_array_equal(stored["fallback"], expected["fallback"])
    assert run(*common, tmp_path / "b.zarr", "--by-year", "--phenology").exit_code == 0
    assert fd.open_store(tmp_path / "b.zarr").shape == (4, 33, 40, 40)


def test_the_crops_of_mato_grosso_are_validated_and_mapped_each_year(data, tmp_path):
    source = data / "modis-matogrosso"
    study = fd.map_series(
        [source / "ndvi.tif", source / "evi.tif", source / "mir.tif"],
        source / "samples.csv",
        tmp_path,
        start="09-01",
        label="label",
        time=["from", "to"],
        reading={"times": source / "timeline"},
        **QUICK,
    )
    assert study.accuracy.folds == "spatial" and study.accuracy.predictions.sizes["sample"] == 603
    assert study.accuracy.matrix.overall > 0.8
    labels = fd.open_store(tmp_path / "labels.zarr")["label"]
    assert list(labels["time"].dt.year) == list(range(2007, 2013)) and (labels > 0).all()


def test_25_years_of_modis_run_by_one_command(data, tmp_path):
    source = data / "modis-mexico"
    result = run(
        "series",
        source,
        "--reference",
        source / "mohinora_usv7.shp",
        "--field",
        "CLAVE",
        "--time",
        "2018",
        "--learner",
        "ridge",
        "--thresholds",
        "",
        "-o",
        tmp_path,
        "--quiet",
    )
    assert result.exit_code == 0, result.output
    fraction = fd.open_store(tmp_path / "fractions.zarr")["fraction"]
    assert list(fraction["time"].dt.year) == list(range(2000, 2025))
    np.testing.assert_allclose(fraction.sum("cover"), 1, atol=1e-5)


def test_overwriting_leaves_nothing_of_the_earlier_study(growth, tmp_path, monkeypatch):
    def study(series, **options):
        labels = growth.labels(places=120)
        fd.map_series(series, labels, tmp_path, learner="ridge", **READING, **options)

    def names():
        return {path.name for path in tmp_path.iterdir() if not path.name.startswith(".")}

    def interrupt(path, target, rename=Path.rename):
        if path.parent.name == "new" and path.name == "report.html":
            raise KeyboardInterrupt
        return rename(path, target)

    study(growth.series, thresholds=[0.5])
    assert Provenance.of(fd.open_store(tmp_path / "thresholds.zarr")).training
    (tmp_path / "notes.csv").write_text("mine")
    earlier = names()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", interrupt)
        study(growth.series[:46], thresholds=[], overwrite=True)
    assert names() == earlier and fd.open_store(tmp_path / "fractions.zarr").sizes["time"] == 4
    study(growth.series[:46], thresholds=[], overwrite=True)
    gone = {
        f"{name}.{end}" for name in ("thresholds", "trend", "breaks") for end in ("zarr", "tif")
    }
    assert names() == earlier - gone - {"trends.csv"}


def test_statistics_leave_out_a_year_cut_short_but_keep_summers(growth):
    def years(series):
        image = Derivation("statistics")(series).image
        return image.indexes["time"].year.tolist()

    with pytest.warns(fd.Notice, match="Left out .* only in part: 2001"):
        assert years(growth.series[16:]) == [2002, 2003, 2004]
    summers = growth.series.sel(time=growth.series["time"].dt.month.isin([6, 7, 8]))
    assert years(summers[1:]) == [2001, 2002, 2003, 2004]


def test_one_season_across_new_year_needs_no_start(growth):
    with pytest.warns(fd.Notice, match="begins with it, on 2001-09-14"):
        image = Derivation()(growth.series[16:39]).image
    assert image.indexes["time"].strftime("%F").tolist() == ["2001-09-14"]


def test_another_kind_of_job_leaves_its_stores_and_says_so(tmp_path):
    suburb = fd.simulate_suburb(60, 6)
    fd.map_labels(suburb.image, suburb.truth, tmp_path, learner="knn")
    with pytest.warns(fd.Notice, match="labels.zarr.* came from 'fracdask classify'"):
        fd.map_fractions(suburb.image, suburb.truth, tmp_path, learner="ridge", overwrite=True)
    assert "label" in fd.open_store(tmp_path / "labels.zarr")
