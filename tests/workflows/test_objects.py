import json

import geopandas
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import fracdask as fd
from benchmarks.studies import objects as studies
from fracdask.cube.legend import Legend
from fracdask.models.predictors import AGREEMENT
from tests.helpers import assert_opens_in_a_gis, cube, run

OUTPUTS = (
    *("segments.zarr", "classes.zarr", "objects.gpkg", "model.npz", "accuracy.json"),
    *("experiments.csv", "mcnemar.csv", "areas.csv", "report.html", "job.toml"),
    *("classes.tif", "classes.tif.aux.xml", "classes_confidence.tif"),
)


@pytest.fixture(scope="module")
def suburb():
    return fd.simulate_suburb(side=200, bands=20)


@pytest.fixture(scope="module")
def files(suburb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("suburb")
    suburb.write(folder)
    return folder


@pytest.fixture(scope="module")
def out(files):
    result = run(
        "objects",
        files / "image.tif",
        "--height",
        files / "height.tif",
        "--reference",
        files / "reference.gpkg",
        "--field",
        "cover",
        "-k",
        3,
        "-o",
        files / "out",
    )
    assert result.exit_code == 0, result.output
    assert "10. vote, fused" in result.stdout
    return files / "out"


def named(layer):
    return pd.Series(layer.values.ravel()).map(Legend.of(layer).names).to_numpy()


def test_the_study_leaves_ten_experiments_and_all_their_pairs(out):
    assert sorted(path.name for path in out.iterdir()) == sorted(OUTPUTS)
    classes = fd.open_store(out / "classes.zarr")["label"]
    np.testing.assert_array_equal(fd.open_classes(out / "classes.tif"), classes)
    experiments = pd.read_csv(out / "experiments.csv", index_col="experiment")
    assert experiments.index[[0, 4, 8]].tolist() == [
        "1. k-NN, hyperspectral",
        "5. SVM, QuickBird",
        "9. forest, fused",
    ]
    assert len(experiments) == 10 and (experiments["kappa_z"] > 1.96).all()
    assert len(pd.read_csv(out / "mcnemar.csv")) == 45
    accuracy = json.loads((out / "accuracy.json").read_text())
    assert accuracy["folds"] == "spatial"
    assert accuracy["overall"] == pytest.approx(experiments["overall"].iloc[-1])
    assert pd.read_csv(out / "areas.csv")["km2"].sum() == pytest.approx(0.04, rel=2e-3)
    assert "McNemar" in (out / "report.html").read_text()
    assert assert_opens_in_a_gis(out / "classes.tif") == ["label"]
    assert "agreement" in assert_opens_in_a_gis(out / "classes_confidence.tif")


def test_height_separates_roofs_from_roads(out):
    def confusion(experiment):
        matrix = json.loads((out / "accuracy.json").read_text())["experiments"][experiment][
            "matrix"
        ]
        sealed = [matrix["classes"].index(name) for name in ("building", "road")]
        counts = np.array(matrix["counts"])[np.ix_(sealed, sealed)]
        return 1 - counts.trace() / counts.sum()

    assert confusion("3. forest, hyperspectral") > 0.25
    assert confusion("9. forest, fused") < 0.08 and confusion("10. vote, fused") < 0.08
    assert (pd.read_csv(out / "experiments.csv")["vote_z"][:6] > 1.96).all()


def test_errors_are_commoner_where_agreement_is_lower(out, suburb):
    classes = fd.open_store(out / "classes.zarr")
    assert Legend.of(classes["agreement"]) == AGREEMENT
    wrong = named(classes["label"]) != named(suburb.truth)
    complete = named(classes["agreement"]) == "complete"
    assert wrong[complete].mean() < 0.05 and wrong[~complete].mean() > 2 * wrong[complete].mean()


def test_the_map_the_polygons_and_the_model_agree(out):
    frame, classes = geopandas.read_file(out / "objects.gpkg"), fd.open_store(out / "classes.zarr")
    ids = fd.open_store(out / "segments.zarr").values.ravel()
    assert np.array_equal(frame.set_index("segment")["label"][ids], named(classes["label"]))
    assert np.array_equal(fd.open_model(out / "model.npz").predict(frame)["label"], frame["label"])
    assert 0 < frame["reference"].count() < len(frame)
    np.testing.assert_allclose(classes["probability"].sum("cover"), 1, rtol=1e-6)


@pytest.mark.parametrize("filtered", [False, True])
def test_assessing_at_training_objects_does_not_flatter(suburb, filtered):
    segments = fd.segment(suburb.image).compute()
    objects = fd.object_features(segments, suburb.image, statistics="mean")
    samples = fd.label_objects(objects, segments, suburb.reference)
    guesses = np.random.default_rng(0).choice(["a", "b"], samples.sizes["sample"])
    samples["label"] = ("sample", guesses)
    painted = fd.paint(segments, fd.train(samples, "knn", n_neighbors=1).predict(objects))
    painted = fd.majority_filter(painted) if filtered else painted
    result = fd.assess(painted, fd.paint(segments, samples))  # which the map shows without fault
    assert result.matrix.overall < 0.65 and result.out_of_fold > 0


def test_without_height_or_wavelengths_the_rest_still_runs(tmp_path):
    small = fd.simulate_suburb(side=80, bands=4)
    image, truth = (xr.DataArray(own.values, dims=own.dims) for own in (small.image, small.truth))
    with pytest.warns(fd.Notice) as notices:
        study = fd.map_objects(image, truth, tmp_path, segmentation={"size": 6}, k=2)
    said = " ".join(str(notice.message) for notice in notices)
    assert "Left out the QuickBird" in said and "Left out the fused" in said
    assert study.experiments.index[-1] == "4. vote, multispectral"
    assert study.accuracy.matrix.overall > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"field": "kover"}, "Did you mean 'cover'"),
        ({"height": cube(np.ones((5, 5)))}, "does not overlap"),
        ({"folds": "spacial"}, "Did you mean 'spatial'"),
    ],
)
def test_bad_input_is_refused_before_segmenting(suburb, tmp_path, options, message):
    with pytest.raises(fd.InputError, match=message):
        fd.map_objects(
            suburb.image, suburb.reference, tmp_path / "out", segmentation={"size": -1}, **options
        )
    assert not (tmp_path / "out").exists()


def test_the_segment_command_writes_ids_or_objects(files, tmp_path):
    image = files / "image.tif"
    for name in ("ids.zarr", "objects.gpkg"):
        result = run(
            "segment", image, "--bands", "1,20", "--segment-scale", 1, "-o", tmp_path / name
        )
        assert result.exit_code == 0, result.output
    expected = fd.segment(fd.open_image(image, bands=[1, 20]), scale=1).values
    assert np.array_equal(fd.open_store(tmp_path / "ids.zarr"), expected)
    frame = geopandas.read_file(tmp_path / "objects.gpkg")
    assert np.array_equal(frame["segment"], np.unique(expected))
    assert np.array_equal(frame["pixels"], frame.area)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ids.zarr", "objects.gpkg"]


def test_the_image_scale_is_not_taken_for_the_segment_scale(files, tmp_path):
    result = run("segment", files / "image.tif", "--scale", 25, "-o", tmp_path / "ids.zarr")
    assert result.exit_code == 2 and "--segment-scale" in result.output


def test_outlines_are_drawn_where_ids_change():
    ax = fd.plot.segments(cube(np.array([[1, 1, 2], [3, 3, 2]])), ax=Figure().add_subplot())
    lines = {tuple((line - (4e5, 58e5)).ravel()) for line in ax.collections[0].get_segments()}
    assert lines == {(0, -10, 10, -10), (10, -10, 20, -10), (20, 0, 20, -10), (20, -10, 20, -20)}


@pytest.mark.parametrize(("study", "least"), [(studies.berlin, 0.4), (studies.trento, 0.55)])
def test_real_objects_and_pixels_beat_chance(data, study, least):
    table = study(data, ("knn",))
    assert len(table) == 3 and (table["knn"] > least).all()


def test_real_crowns_are_classified_with_and_without_height(data):
    comparison = studies.crowns(data, ("svm",))
    assert comparison.results["fused"].predictions.sizes["sample"] == 429
    assert (comparison.table["kappa_z"] > 1.96).all()
