import json

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import fracdask as fd
from tests.helpers import UTM, cube, run
from tests.scoring.scatter import samples_at, scattered


def noisy(count=120, **coords):
    random = np.random.default_rng(1)
    features = random.random((count, 3))
    values = features[:, 0] + random.normal(0, 0.1, count)
    return samples_at(*scattered(count), values, features=features, **coords)


def labelled(count=120):
    samples = noisy(count)
    labels = np.where(samples.quantity.values[:, 0] > 0.5, "high", "low")
    return samples.drop_dims("target").assign(label=("sample", labels))


@pytest.fixture(scope="module")
def landslides(data):
    bands = ["slope", "cplan", "cprof", "elev", "log10_carea"]
    table = data / "lsl" / "lsl.csv"
    return fd.open_samples(table, label="lslpts", features=bands, x="x", y="y", crs=32717)


def test_resampled_noise_shows_skill_only_in_pixelwise_folds():
    noise, cover = (
        np.random.default_rng(0).random((2, 16, 16), np.float32).repeat(4, 1).repeat(4, 2)
    )
    image = cube(noise[None], 30, names=["thermal"]).assign_coords(resolution=("band", [120.0]))
    reference = cube(cover[None], 30, names=["roof"]).rename(band="cover")
    samples = fd.sample(image, reference.to_dataset(name="fraction"))
    result = fd.validate(samples, n_estimators=10, optimism=True)
    assert result.random.metrics.r2["roof"] > 0.9
    assert result.metrics.r2["roof"] < 0
    assert list(result.optimism.index) == ["spatial", "random (optimistic)"]
    points = np.column_stack([samples.x, samples.y])
    assert min(cdist(points[a], points[b]).min() for a, b in fd.folds(samples)) > 240


def test_predictions_are_those_of_scikit_learn_on_any_scheduler():
    samples = noisy()
    folds, features = fd.folds(samples), samples.features.values
    expected = cross_val_predict(LinearRegression(), features, samples.quantity.values, cv=folds)
    for scheduler, own in (("threads", "spatial"), ("synchronous", folds)):
        with dask.config.set(scheduler=scheduler):
            result = fd.validate(samples, "linear", folds=own)
        assert_allclose(result.predictions.predicted, expected, atol=1e-6)
    assert result.folds == "given"


def test_folds_run_on_a_cluster():
    from distributed import Client

    expected = fd.validate(noisy(), "linear").metrics
    with Client(processes=False, n_workers=1, dashboard_address=None):
        pd.testing.assert_frame_equal(fd.validate(noisy(), "linear").metrics, expected)


def test_labels_give_a_matrix_and_a_curve():
    samples, learner = labelled(), KNeighborsClassifier(5)
    result = fd.validate(samples, learner)
    features, labels = samples.features.values, samples.label.values
    expected = cross_val_predict(learner, features, labels, cv=fd.folds(samples))
    assert result.predictions.predicted.values.tolist() == expected.tolist()
    assert result.matrix.overall == pytest.approx(np.mean(expected == labels))
    curve = result.roc("high")
    area = np.trapezoid(curve.true_positive_rate, curve.false_positive_rate)
    assert 0.85 < area == result.metrics.auc["high"]
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["matrix"]["rows"] == "map"


def test_given_folds_keep_their_meaning_when_samples_are_left_out():
    samples = noisy()
    samples.features[3, 0] = samples.quantity[110, 0] = np.nan
    with pytest.warns(fd.Notice, match="Left out 2 of 120"):
        result = fd.validate(samples, "linear", folds=[(np.arange(100), np.arange(100, 120))])
    assert_allclose(result.predictions.x, np.delete(samples.x.values[100:], 10))


def test_given_folds_that_leak_are_called_so():
    samples = noisy().isel(sample=np.tile(np.arange(60), 2))
    result = fd.validate(samples, "linear", folds=fd.folds(samples, "random"))
    assert "optimistic" in result.title
    with pytest.raises(fd.InputError, match="none of them in its test set"):
        fd.validate(samples, "linear", folds=[(np.arange(60), np.arange(50, 70))])


def test_repeats_are_averaged():
    samples = noisy()
    each = [
        fd.validate(samples, "linear", folds="place", seed=s).metrics.mae["q"] for s in range(3)
    ]
    for folds in (
        {"folds": "place", "repeats": 3},
        {"folds": fd.folds(samples, "place", repeats=3)},
    ):
        result = fd.validate(samples, "linear", **folds)
        assert_allclose(result.metrics.loc["q", ["mae", "n"]], [np.mean(each), 120])
        assert_allclose(result.spread.mae, np.std(each, ddof=1))


def test_metrics_by_year():
    result = fd.validate(noisy(time=np.repeat([2001, 2002], [100, 20])), "linear")
    errors = abs(result.predictions.predicted - result.predictions.observed)
    assert_allclose(result.by("year").loc[(2002, "q"), ["mae", "n"]], [errors[100:].mean(), 20])


def test_a_probability_sample_is_weighted_and_also_scored_by_place():
    weight = np.repeat([1.0, 9.0], 60)
    result = fd.validate(noisy(weight=weight), "linear")
    errors = abs(result.predictions.predicted - result.predictions.observed).values[:, 0]
    assert_allclose(result.metrics.mae, np.average(errors, weights=weight))
    assert list(result.optimism.index) == ["spatial", "place", "random (optimistic)"]


def test_constant_targets_lone_classes_and_too_few_samples():
    constant = fd.validate(samples_at(*scattered(30), np.ones(30)), n_estimators=3)
    assert constant.to_dict()["metrics"]["q"]["r2"] is None
    assert constant.metrics.mae["q"] == 0
    lone = fd.validate(samples_at(*scattered(30), ["a"] * 30), n_estimators=3)
    assert lone.matrix.overall == 1
    assert lone.to_dict()["kappa"] is None
    with pytest.raises(fd.InputError, match="k=3 at most"):
        fd.validate(noisy(3))


def test_a_class_that_one_fold_holds_alone_is_named_and_counts_as_error():
    samples = labelled()
    samples["label"][0] = "odd"
    with pytest.warns(fd.Notice) as notes:
        result = fd.validate(samples, n_estimators=5)
    assert any("tests odd with none of it left" in str(note.message) for note in notes)
    assert result.matrix.producers["odd"] == 0
    assert_allclose(result.predictions.probability.sum("class"), 1, atol=1e-5)


def test_tuning_never_sees_the_test_fold(monkeypatch):
    from fracdask.models import tuning

    samples, seen, search = labelled(), [], tuning.random_search

    def watched(train, *rest):
        seen.append(frozenset(train.x.values))
        return search(train, *rest)

    monkeypatch.setattr(tuning, "random_search", watched)
    result = fd.validate(samples, "svm", tune=2)
    assert set(seen) == {frozenset(samples.x.values[train]) for train, _ in fd.folds(samples)}
    assert len(result.tuned) == 5


def test_landslides_look_better_in_random_folds(landslides):
    result = fd.validate(landslides, n_estimators=50, repeats=2, optimism=True)
    assert 0.6 < result.summary.auc < result.random.summary.auc - 0.03


def test_landslides_with_nested_tuning(landslides):
    result = fd.validate(landslides, "svm", tune=4)
    assert {"C", "gamma"} <= set(result.tuned.columns)
    assert result.summary.auc > 0.65
    assert result.summary.overall > 0.6


def test_compare_uses_the_same_folds_and_tests_each_pair():
    samples = labelled()
    learners = {"near": KNeighborsClassifier(1), "far": KNeighborsClassifier(15)}
    result = fd.compare(samples, learners, features={"signal": ["a"], "noise": ["b", "c"]})
    assert result.table.overall.idxmax().endswith("signal")
    alone = fd.validate(samples.sel(band=["a"]), learners["far"])
    assert result.table.kappa_z["far, signal"] == alone.matrix.kappa_z
    pair = result.pairs.set_index(["first", "second"]).loc["far, signal", "far, noise"]
    assert pair.z > 3 < pair.kappa_z
    assert len(result.to_dict()["pairs"]) == 6


def test_compare_takes_results_only_of_the_same_folds():
    samples = noisy()
    good, poor = (fd.validate(samples.sel(band=[band]), "linear") for band in "ab")
    assert fd.compare({"good": good, "poor": poor}).pairs.folds_first[0] == 5
    with pytest.raises(fd.InputError, match="other samples or folds"):
        fd.compare({"good": good, "other": fd.validate(samples, "linear", folds="random")})


def test_command(tmp_path):
    table, held_out = tmp_path / "samples.csv", tmp_path / "held_out.csv"
    fd.write(noisy(), table)
    arguments = ("validate", table, "--quantity", "q", "--crs", UTM, "--learner")
    result = json.loads(run(*arguments, "linear", "--json", "--by", "fold", "-o", held_out).stdout)
    assert_allclose(result["metrics"]["q"]["mae"], fd.validate(noisy(), "linear").metrics.mae, 1e-5)
    assert (result["folds"], len(result["by"]), len(pd.read_csv(held_out))) == ("spatial", 5, 120)
    assert "Folds won" in run(*arguments, "linear,knn").stdout
    assert run(*arguments, "linear", "--folds", "year").exit_code == 2


def test_a_class_of_four_neighbouring_polygons_is_learnt_in_every_fold(data):
    folder = data / "rstoolbox-sen2"
    polygons = fd.open_vectors(folder / "trainingPolygons_sen2.gpkg")
    samples = fd.sample(fd.open_image(folder / "sen2.tif"), polygons, field="class")
    assert all("dryout" in samples.label.values[train] for train, _ in fd.folds(samples))


def test_weights_must_be_positive():
    samples = labelled()
    weights = np.append(np.nan, np.ones(samples.sizes["sample"] - 1))
    with pytest.raises(fd.InputError, match="positive weight"):
        fd.validate(samples.assign_coords(weight=("sample", weights)), "knn")
