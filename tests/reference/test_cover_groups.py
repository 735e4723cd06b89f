import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose

import fracdask as fd
from fracdask.cli.main import main
from tests.helpers import UTM, at_most_computes, cube

RNG = np.random.default_rng(0)
GREEN = {"vegetation": ["tree", "grass"]}
CODES = RNG.choice([1, 2, 3], (60, 60), p=[0.4, 0.3, 0.3]).astype(np.uint8)
CLASSES = cube(CODES, 2).assign_attrs(flag_values=[1, 2, 3], flag_meanings="roof tree grass")
SHARES = np.array([(code == CODES).reshape(12, 5, 12, 5).mean((1, 3)) for code in (1, 2, 3)])
IMAGE = cube((SHARES + RNG.normal(0, 0.03, SHARES.shape)).astype(np.float32))
EXPECTED = np.array([SHARES[0], SHARES[1] + SHARES[2]])


def command(*words):
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def mapped():
    samples = fd.reference_samples(IMAGE, CLASSES)
    return fd.predict(IMAGE, fd.train(samples, "ridge"), interval=0.8).compute()


def test_every_route_to_grouped_fractions_agrees():
    fine = fd.aggregate(CLASSES, like=IMAGE)
    with at_most_computes(0):
        routes = [fd.group_covers(fine, GREEN), fd.aggregate(CLASSES, like=IMAGE, merge=GREEN)]
    routes.append(fd.aggregate(fd.group_covers(CLASSES, GREEN), like=IMAGE))
    for fraction in [*(r["fraction"] for r in routes), fd.group_covers(fine["fraction"], GREEN)]:
        assert fraction["cover"].values.tolist() == ["roof", "vegetation"]
        assert_allclose(fraction, EXPECTED, atol=1e-6)
    grouped = fd.group_covers(fd.reference_samples(IMAGE, CLASSES), GREEN)
    xr.testing.assert_allclose(grouped, fd.reference_samples(IMAGE, CLASSES, merge=GREEN))
    assert_allclose(grouped["fraction"], EXPECTED.reshape(2, -1).T, atol=1e-6)


def test_a_label_is_the_largest_group_and_not_the_group_of_the_largest():
    labels = fd.sample(IMAGE, CLASSES, merge=GREEN)["label"].values
    assert (labels == np.array(["roof", "vegetation"])[EXPECTED.argmax(0).ravel()]).all()
    renamed = fd.group_covers(fd.sample(IMAGE, CLASSES), GREEN)["label"].values
    assert set(renamed) == {"roof", "vegetation"} and (renamed != labels).any()


def test_no_data_stays_and_intervals_are_withheld(mapped):
    holed = mapped.copy(deep=True)
    holed["fraction"][:, 0, 0] = np.nan
    with pytest.warns(fd.Notice, match="Left out lower, upper"):
        grouped = fd.group_covers(holed, GREEN)
    assert list(grouped) == ["fraction"] and int(grouped["fraction"].isnull().sum()) == 2
    assert "lower" in fd.group_covers(mapped, {"roof": "built"})


def test_a_grouped_map_is_scored_by_its_grouped_out_of_fold_predictions(mapped):
    fine = fd.assess(mapped, CLASSES).metrics
    for accuracy in (
        fd.assess(mapped, CLASSES, merge=GREEN),
        fd.assess(fd.group_covers(mapped, GREEN), fd.group_covers(CLASSES, GREEN)),
    ):
        assert accuracy.out_of_fold == 144
        errors = accuracy.metrics.loc[["roof", "vegetation"], "mae"]
        assert_allclose(errors, fine.loc["roof", "mae"], rtol=1e-4)
        assert_allclose(abs(accuracy.difference["difference"]).mean(), errors.iloc[0], rtol=1e-4)


def test_a_classification_keeps_its_labels_and_adds_its_probabilities():
    fine = fd.predict(IMAGE, fd.train(fd.sample(IMAGE, CLASSES), "knn"))
    grouped = fd.group_covers(fine, GREEN)
    assert_allclose(grouped["probability"].sum("cover"), 1, atol=1e-6)
    assert sorted(fd.area(grouped)["cover"]) == ["roof", "vegetation"]
    assert fd.assess(grouped, CLASSES, merge=GREEN).out_of_fold == 144


def test_mistakes_are_refused_and_an_absent_cover_is_named():
    with pytest.raises(fd.InputError, match="shrub"):
        fd.group_covers(CLASSES, {"green": ["tree", "shrub"]})
    with pytest.raises(fd.InputError, match="in both"):
        fd.group_covers(CLASSES, {"a": ["tree"], "b": ["tree"]})
    with pytest.raises(fd.InputError, match="gras.*grass"):
        fd.sample(IMAGE, CLASSES, merge={"green": ["tree", "gras"]})
    with pytest.warns(fd.Notice, match="has no shrub"):
        fd.sample(IMAGE, CLASSES, merge={"green": ["tree", "shrub"]})


def test_the_commands_merge_samples_class_maps_and_maps(mapped, tmp_path):
    merge = ("--merge", "vegetation=tree+grass")
    files = {"image.tif": IMAGE, "classes.tif": CLASSES, "map.zarr": mapped}
    files["samples.csv"] = fd.reference_samples(IMAGE, CLASSES)
    for name, data in files.items():
        fd.write(data, tmp_path / name)
    image, classes, store, table = (tmp_path / name for name in files)
    command("sample", image, "--reference", classes, *merge, "-o", tmp_path / "s.csv")
    assert_allclose(pd.read_csv(tmp_path / "s.csv")["vegetation"], EXPECTED[1].ravel(), atol=1e-6)
    columns = ("--fraction", "roof,tree,grass")
    command("train", table, *columns, *merge, "--learner", "ridge", "-o", tmp_path / "m.npz")
    assert fd.open_model(tmp_path / "m.npz").names == ["roof", "vegetation"]
    areas = json.loads(command("area", store, *merge, "--json"))
    assert_allclose(areas[1]["km2"], fd.area(mapped)["km2"][1:].sum(), rtol=1e-5)
    command("export", store, *merge, "-o", tmp_path / "out.tif")
    assert fd.open_fractions(tmp_path / "out.tif").sizes["cover"] == 2


def box(left, top, right, bottom):
    corners = 400_000 + left, 5_800_000 - bottom, 400_000 + right, 5_800_000 - top
    return gpd.GeoSeries([shapely.box(*corners)], crs=UTM)


@pytest.mark.parametrize("options", [{}, {"background": "other"}])
def test_footprints_replace_just_the_ground_under_them(options):
    codes = np.tile(np.uint8([1, 1, 2, 2, 2]), (10, 2))
    codes[5:, :2] = 0
    classes = cube(codes, 2).assign_attrs(flag_values=[1, 2], flag_meanings="sealed tree")
    reference = [classes, gpd.GeoDataFrame({"cover": ["roof"]}, geometry=box(0, 0, 4, 20))]
    burnt = fd.aggregate(reference, like=IMAGE[:, :2, :2], **options)["fraction"]
    expected = {"sealed": [0, 0.4, 0, 0.4], "tree": [0.6] * 4, "roof": [0.4, 0, 0.4, 0]}
    samples = fd.reference_samples(IMAGE, reference, **options)["fraction"]
    for cover, shares in expected.items():
        assert_allclose(burnt.sel(cover=cover).values.ravel(), shares, atol=1e-6)
        assert_allclose(samples.sel(cover=cover), shares, atol=1e-6)
    assert_allclose(fd.aggregate(reference, factor=5, **options)["fraction"], burnt, atol=1e-6)


def test_a_small_footprint_keeps_its_area_and_labels_no_pixel():
    reference = [CLASSES, gpd.GeoDataFrame({"cover": ["shed"]}, geometry=box(4.5, 4.2, 5.8, 7.1))]
    shares = fd.reference_samples(IMAGE, reference)["fraction"]
    assert_allclose(100 * shares.sel(cover="shed").sum(), 1.3 * 2.9, rtol=1e-4)
    assert_allclose(shares.sum("cover"), 1, atol=1e-6)
    assert "shed" not in fd.sample(IMAGE, reference)["label"].values
