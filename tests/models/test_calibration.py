"""Intervals, applicability, and the out-of-fold predictions that they rest on."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.linear_model import Ridge

import fracdask as fd
from benchmarks.studies.learners import coverage
from benchmarks.studies.learning_sets import berlin, city
from fracdask.cube.provenance import amended
from fracdask.models.learners import fitting
from tests.models.mixtures import as_samples, flat, image_of, mixed


@pytest.mark.parametrize(("learner", "patch"), [("kernel_ridge", 12), ("ridge", 20)])
def test_intervals_cover_mixed_pixels_of_a_city_in_outer_folds(learner, patch):
    table = coverage(city(10, 1, patch, seed=3), learner)
    assert 0.87 <= table.loc["all", "covered"] <= 0.93
    assert table.loc["all", "0 or 1 covered"] >= 0.87


def test_intervals_cover_berlin_and_auto_meets_its_error(data):
    samples = berlin(data)
    assert 0.85 <= coverage(samples, "kernel_ridge").loc["all", "covered"] <= 0.95
    assert fd.validate(samples, "auto").metrics["mae"].iloc[:4].mean() <= 0.075


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_are_wider_where_errors_are_larger(level):
    rng = np.random.default_rng(0)
    features = rng.random((6000, 2)).astype(np.float32)
    values = 100 * features[:, :1] + rng.normal(size=(6000, 1)) * (1 + 9 * features[:, :1])
    samples = as_samples(features, "quantity", values, ["mass"])
    table = fd.train(samples.isel(sample=slice(2000)), "linear").predict(samples, interval=level)[
        2000:
    ]
    covered = (table["lower_mass"] <= values[2000:, 0]) & (values[2000:, 0] <= table["upper_mass"])
    width, noisy = table["upper_mass"] - table["lower_mass"], features[2000:, 0] > 0.5
    assert width[noisy].mean() > 2 * width[~noisy].mean()
    assert [covered[noisy].mean(), covered[~noisy].mean()] == pytest.approx([level] * 2, abs=0.04)


def test_bounds_hold_the_prediction_and_survive_saving(tmp_path):
    model, image = fd.train(mixed(), "svm"), image_of(mixed(seed=1))
    model.save(tmp_path / "model.npz")
    result = fd.predict(image, fd.open_model(tmp_path / "model.npz"), interval=0.8).compute()
    assert result.identical(fd.predict(image, model, interval=0.8).compute())
    assert (
        np.diff([0 * result.lower, result.lower, result.fraction, result.upper], axis=0) >= 0
    ).all()
    assert result.upper.max() == 1


@pytest.mark.parametrize("bands", [10, 177])
def test_a_cover_that_was_never_in_training_is_not_applicable(bands):
    samples = city(bands, 1, 28, seed=4)
    water = samples["fraction"].sel(cover="water").values
    dry = np.flatnonzero(water == 0)
    model = fd.train(samples.isel(sample=dry[::4]), "ridge")
    applicable = flat(fd.predict(image_of(samples, 12), model, applicability=True)["applicable"])
    assert np.sum(water == 1) > 50
    assert not applicable[water == 1].any()
    assert applicable[dry[1::4]].mean() > 0.9


def test_applicability_follows_its_definition():
    samples, unseen = mixed(), mixed(seed=1, n=2000)
    unseen["features"] += np.random.default_rng(0).normal(0, 0.01, (2000, 6)).astype(np.float32)
    model, features = fd.train(samples, "ridge"), samples["features"].values
    weights = model.summary().importance.to_numpy() / features.std(axis=0)
    seen, unit = features * weights, pdist(features * weights).mean()
    trained = (
        np.concatenate([cdist(seen[b], seen[a]).min(axis=1) for a, b in fd.folds(samples)]) / unit
    )
    low, high = np.quantile(trained, [0.25, 0.75])
    threshold = trained[trained <= high + 1.5 * (high - low)].max()
    expected = cdist(unseen["features"].values * weights, seen).min(axis=1) / unit <= threshold
    assert 0.5 < expected.mean() < 0.95
    assert np.mean(model.predict(unseen, applicability=True)["applicable"] == expected) > 0.998


@pytest.mark.parametrize("answer", ["fraction", "label"])
def test_validation_is_reused_and_gives_the_same_model(answer, monkeypatch):
    samples = mixed(answer)
    accuracy, expected = fd.validate(samples, "knn"), fd.train(samples, "knn")
    fits, fit = [], fitting.fit
    monkeypatch.setattr(fitting, "fit", lambda *given: fits.append(1) or fit(*given))
    model = fd.train(samples, "knn", validated=accuracy)
    assert len(fits) == 1
    np.testing.assert_allclose(
        model.locations.out_of_fold, expected.locations.out_of_fold, atol=1e-6
    )


def test_other_validations_are_not_taken_for_calibration():
    samples = mixed()
    flattered = fd.validate(samples, "ridge", folds="random")
    assert fd.train(samples, "ridge", validated=flattered).token == fd.train(samples, "ridge").token
    for other in (fd.validate(samples, "knn"), fd.validate(mixed(seed=1), "ridge")):
        with pytest.raises(fd.InputError, match="other samples or of another learner"):
            fd.train(samples, "ridge", validated=other)


def test_a_model_says_why_it_has_no_intervals():
    samples, image = mixed(), image_of(mixed())
    pure = samples.assign(fraction=(samples.fraction == samples.fraction.max("cover")) * 1.0)
    bare = Ridge().fit(samples["features"].values, samples["fraction"].values)
    for model, level, message in [
        (bare, 0.9, "bare estimator"),
        (fd.train(amended(samples, synthetic=True), "ridge"), 0.9, "synthetic mixtures"),
        (fd.train(samples, "ridge", validated=False), 0.9, "not cross-validated"),
        (fd.train(pure, "ridge"), 0.9, "pure pixels only"),
        (fd.train(mixed("label"), "ridge"), 0.9, "predicts labels"),
        (fd.train(samples, "ridge"), 90, "between 0 and 1"),
        (fd.train(mixed("quantity", n=8), "ridge"), 0.9, "0.888 at most"),
    ]:
        with pytest.raises(fd.InputError, match=message):
            fd.predict(image, model, interval=level)
    with pytest.raises(fd.InputError, match="no applicability"):
        fd.predict(image, bare, applicability=True)


def rare_cover(seen, n=12_000):
    """Give a cover in 5% of the samples, and features that show it or not."""
    rng = np.random.default_rng(0)
    true = rng.uniform(0.1, 1, (n, 1)) * (rng.random((n, 1)) < 0.05)
    features = seen * true * rng.uniform(0.5, 1.5, (n, 1)) + rng.normal(0, 0.05, (n, 2))
    return as_samples(features.astype(np.float32), "fraction", true, ["pond"]), true[4000:, 0]


def test_intervals_hold_a_rare_cover_and_are_narrow_without_it():
    samples, true = rare_cover(seen=1)
    model = fd.train(samples.isel(sample=slice(4000)), "ridge")
    table = model.predict(samples, interval=0.9)[4000:]
    held = (table["lower_pond"] <= true) & (true <= table["upper_pond"])
    assert min(held.mean(), held[true > 0].mean(), held[true > 0.5].mean()) >= 0.87
    assert (table["upper_pond"] - table["lower_pond"])[true == 0].mean() < 0.06


def test_a_cover_that_the_model_cannot_see_is_named():
    samples, true = rare_cover(seen=0)
    with pytest.warns(fd.Notice, match="misses some pond altogether"):
        table = fd.train(samples.isel(sample=slice(4000)), "ridge").predict(samples, interval=0.9)
    assert (true <= table["upper_pond"][4000:]).mean() >= 0.9
