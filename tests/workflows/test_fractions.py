import json
import shutil

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray  # noqa: F401
import shapely
import xarray as xr

import fracdask as fd
from tests.helpers import UTM, run, transform, write_raster

FOUR = ["impervious", "low_vegetation", "tree", "soil"]

OUTPUTS = (
    "fractions.zarr",
    "model.npz",
    "accuracy.json",
    "areas.csv",
    "report.html",
    "job.toml",
    "fractions.tif",
)


def assert_whole(folder):
    assert sorted(path.name for path in folder.iterdir()) == sorted(OUTPUTS)
    fraction = xr.open_zarr(folder / "fractions.zarr")["fraction"].compute()
    assert fraction.min() >= 0 and fraction.max() <= 1
    np.testing.assert_allclose(fraction.sum("cover"), 1, atol=1e-5)
    return fraction, json.loads((folder / "accuracy.json").read_text())


def test_berlin_finds_the_legend_and_the_597_pixels(data, tmp_path):
    image = data / "berlin-2017/EnMAP_BerlinUrbanGradient.bsq"
    job = ("map", image, "--reference", data / "berlin-reference/landcover_polygon_1m.tif")
    done = run(*job, "-o", tmp_path / "plain")
    fraction, accuracy = assert_whole(tmp_path / "plain")
    assert (accuracy["folds"], accuracy["n"]) == ("spatial", 597)
    assert list(accuracy["metrics"])[:3] == ["roof", "pavement", "low vegetation"]
    assert "pavement" in done.stdout
    with rasterio.open(image) as file:
        assert (fraction.rio.crs, fraction.rio.transform()) == (file.crs, file.transform)

    classes = "1=impervious,2=impervious,3=low_vegetation,4=tree,5=soil,6=water"
    run(*job, "--classes", classes, "-o", tmp_path / "merged")
    metrics = assert_whole(tmp_path / "merged")[1]["metrics"]
    assert np.mean([metrics[cover]["mae"] for cover in FOUR]) <= 0.075


def test_the_demo_recovers_its_truth(tmp_path):
    done = run("demo", "-o", tmp_path / "demo")
    assert "simulated" in done.stdout
    inputs = shutil.move(tmp_path / "demo/simulated", tmp_path / "inputs")
    fraction, _ = assert_whole(tmp_path / "demo")
    with rasterio.open(inputs / "truth.tif") as file:
        trees = (file.read(1) == 3).reshape(250, 10, 250, 10).mean(axis=(1, 3))
    assert np.abs(fraction.sel(cover="tree") - trees).mean() < 0.08
    areas = pd.read_csv(tmp_path / "demo/areas.csv", index_col="cover")
    assert areas["km2"]["tree"] == pytest.approx(trees.mean() * 6.25, rel=0.05)

    image, model = inputs / "image.tif", tmp_path / "demo/model.npz"
    run("predict", image, "--model", model, "-o", tmp_path / "again.zarr")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "again.zarr")["fraction"], fraction)


def test_pure_points_train_on_mixtures_and_say_so(city, tmp_path):
    image = fd.open_image(city / "image.tif")
    truth = fd.aggregate(fd.open_classes(city / "truth.tif"), like=image)["fraction"].compute()
    pure = truth.to_series().loc[lambda share: share == 1].reset_index().groupby("cover").sample(30)
    geometry = geopandas.points_from_xy(pure["x"], pure["y"], crs=UTM)
    points = geopandas.GeoDataFrame(pure[["cover"]], geometry=geometry)
    outcome = fd.map_fractions(image, points, tmp_path, field="cover", learner="binned_forest")
    fraction, accuracy = assert_whole(tmp_path)
    assert "error is for pure pixels" in accuracy["caveat"] == outcome.caveat
    assert np.abs(fraction - truth).where(truth.max("cover") < 0.9).mean() < 0.11


def test_zones_intervals_and_json(city, tmp_path):
    left, bottom, right, top = fd.open_image(city / "image.tif").rio.bounds()
    halves = [
        shapely.box(left, bottom, left + 500, top),
        shapely.box(left + 500, bottom, right, top),
    ]
    geopandas.GeoDataFrame({"name": ["=west", "east"]}, geometry=halves, crs=UTM).to_file(
        tmp_path / "zones.gpkg"
    )
    done = run(
        *("map", city / "image.tif", "--reference", city / "reference.tif", "-o", tmp_path / "out"),
        *("--zones", tmp_path / "zones.gpkg", "--interval", 0.9, "--applicability", "--json"),
        *("--learner", "ridge"),
    )
    by_zone = pd.DataFrame(json.loads(done.stdout)["areas"]).groupby("zone")["km2"].sum()
    np.testing.assert_allclose(by_zone[["=west", "east"]], 0.5, rtol=0.002)
    assert "'=west" in (tmp_path / "out/areas.csv").read_text()
    assert {"lower", "upper", "applicable"} <= set(xr.open_zarr(tmp_path / "out/fractions.zarr"))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    codes = rng.integers(1, 3, (200, 200), np.uint8)
    write_raster("image.tif", rng.integers(1, 9000, (3, 40, 40), np.int16))
    write_raster("classes.tif", codes, 2)
    write_raster("far.tif", codes, transform=transform(2, left=0))
    write_raster("nowhere.tif", codes, 2, crs=None)
    write_raster("few.tif", codes[:5, :10], 2)
    for name in ("image", "classes"):
        whole = (tmp_path / f"{name}.tif").read_bytes()
        (tmp_path / f"cut_{name}.tif").write_bytes(whole[: len(whole) // 2])
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.tif --reference classes.tif", "missing.tif does not exist"),
        ("image.tif --reference missing.tif", "missing.tif does not exist"),
        ("cut_image.tif --reference classes.tif", "truncated"),
        ("image.tif --reference cut_classes.tif", "truncated"),
        ("image.tif --reference far.tif", "do not overlap"),
        ("image.tif --reference nowhere.tif", "nowhere.tif has no CRS"),
        ("nowhere.tif --reference classes.tif", "nowhere.tif has no CRS"),
        ("image.tif --reference classes.tif --classes 1=roof", "the code 2"),
        ("image.tif --reference classes.tif --names a,b", "3 bands"),
        ("image.tif --reference few.tif", "Too few samples"),
        ("image.tif --reference classes.tif --learner forrest", "Did you mean 'forest'"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(files, arguments, cause):
    before = sorted(files.iterdir())
    done = run("map", *arguments.split(), "-o", "deep/out", "--quiet")
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
    assert sorted(files.iterdir()) == before


def test_earlier_outputs_need_overwrite_and_survive_a_failure(files):
    job = ("map", "image.tif", "--learner", "linear", "-o", "out", "--quiet", "--reference")
    assert run(*job, "classes.tif").exit_code == 0
    (files / "out/mine.txt").write_text("mine")
    before = {path: path.read_bytes() for path in files.glob("out/**/*") if path.is_file()}
    for rest, cause in ((["classes.tif"], "--overwrite"), (["far.tif", "--overwrite"], "overlap")):
        done = run(*job, *rest)
        assert done.exit_code == 2 and cause in done.stderr
        assert {p: p.read_bytes() for p in files.glob("out/**/*") if p.is_file()} == before
    assert run(*job, "classes.tif", "--overwrite").exit_code == 0
    assert (files / "out/mine.txt").read_text() == "mine"

    done = run("predict", "classes.tif", "--model", "out/model.npz", "-o", "wrong.zarr")
    assert done.exit_code == 2 and "the model has 3" in done.stderr
    assert not (files / "wrong.zarr").exists()
