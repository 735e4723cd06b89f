import dask
import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, kernel_ridge, linear_model, neighbors, svm
from sklearn.preprocessing import StandardScaler

import fracdask as fd
from fracdask.models.learners.registry import LEARNERS
from tests.models.mixtures import COVERS, as_samples, flat, image_of, mixed

SINGLE = [name for name in LEARNERS if name not in ("auto", "vote")]
QUICK = {
    "forest": {"n_estimators": 15},
    "binned_forest": {"n_estimators": 15},
    "boosting": {"max_iter": 30},
}


def quickly(samples, learner, **params):
    return fd.train(samples, learner, validated=False, **QUICK.get(learner, {}) | params)


@pytest.mark.parametrize("answer", ["fraction", "quantity", "label"])
@pytest.mark.parametrize("learner", [*SINGLE, "auto"])
def test_every_learner_learns_every_answer_and_is_saved(learner, answer, tmp_path):
    model, unseen = quickly(mixed(answer), learner), mixed(answer, seed=1)
    model.save(tmp_path / "model.npz")
    opened = fd.open_model(tmp_path / "model.npz")
    assert opened.token == model.token
    result, table = fd.predict(image_of(unseen), opened).compute(), model.predict(unseen)
    truth = unseen[answer].values
    if answer == "label":
        assert np.mean(table["label"] == truth) > 0.85
        values, table = flat(result["probability"]), table.drop(columns="label")
        np.testing.assert_array_equal(flat(result["label"]), values.argmax(axis=1) + 1)
    else:
        values = flat(result[answer])
        assert (((values - truth) ** 2).mean(axis=0) < 0.15 * truth.var(axis=0)).all()
    np.testing.assert_allclose(values, table, rtol=1e-5, atol=1e-6)
    if answer != "quantity":
        assert values.min() >= 0
        np.testing.assert_allclose(values.sum(axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("learner", SINGLE)
def test_absent_covers_constant_targets_and_constant_bands(learner):
    samples = mixed(n=60).reindex(cover=["water", *COVERS], fill_value=0)
    samples["features"][:, 0] = 0.1
    with pytest.warns(fd.Notice, match="No sample holds any water"):
        table = quickly(samples, learner).predict(mixed(seed=1))
    assert (table["water"] == 0).all()
    np.testing.assert_allclose(table.sum(axis=1), 1)

    features = samples["features"].values
    constant = as_samples(features, "quantity", np.c_[np.full(60, 7.0), features[:, 3]], "ab")
    with pytest.warns(fd.Notice, match="a is 7 in every sample"):
        np.testing.assert_allclose(quickly(constant, learner).predict(mixed())["a"], 7)


@pytest.mark.parametrize("learner", [name for name in LEARNERS if name != "linear"])
def test_three_samples_give_a_model(learner):
    samples = mixed("label", n=3).assign(label=("sample", ["a", "b", "b"]))
    assert set(fd.train(samples, learner, **QUICK.get(learner, {})).predict(mixed())["label"]) <= {
        "a",
        "b",
    }


def test_a_lone_fraction_is_clipped_and_never_rescaled():
    samples = mixed().sel(cover=["roof"])
    values = quickly(samples, "ridge").predict(mixed(seed=1))["roof"]
    assert values.min() == 0
    assert np.abs(values - mixed(seed=1)["fraction"][:, 0]).mean() < 0.05


def test_named_learners_equal_scikit_learns_with_the_same_parameters():
    samples, unseen = mixed("quantity").isel(target=[0]), mixed(seed=1)
    x, y = samples["features"].values, samples["quantity"].values[:, 0]
    new, scaler = unseen["features"].values, StandardScaler().fit(x.astype(float))

    def ours(learner, **params):
        return fd.train(samples, learner, validated=False, seed=3, **params).predict(unseen)[
            "biomass"
        ]

    def theirs(estimator):
        fitted = estimator.fit(scaler.transform(x.astype(float)), y - y.mean())
        return fitted.predict(scaler.transform(new.astype(float))) + y.mean()

    settings = {"n_estimators": 9, "max_features": 2, "min_samples_leaf": 3}
    forest = ensemble.RandomForestRegressor(random_state=3, **settings).fit(x, y)
    np.testing.assert_allclose(ours("forest", **settings), forest.predict(new))
    for name, kind, params in [
        ("ridge", linear_model.Ridge, {"alpha": 3}),
        ("knn", neighbors.KNeighborsRegressor, {"n_neighbors": 7, "weights": "distance"}),
        ("kernel_ridge", kernel_ridge.KernelRidge, {"kernel": "rbf", "alpha": 0.1, "gamma": 0.2}),
        ("kernel_ridge", kernel_ridge.KernelRidge, {"kernel": "poly", "alpha": 1, "gamma": 0.1}),
    ]:
        np.testing.assert_allclose(ours(name, **params), theirs(kind(**params)), atol=0.03)


def test_kernel_ridge_on_few_centres_stays_near_the_exact_one():
    samples, unseen = mixed(n=700), mixed(seed=1)
    exact, bounded = (quickly(samples, "kernel_ridge", n_components=n) for n in (700, 100))
    assert np.abs(exact.predict(unseen) - bounded.predict(unseen)).to_numpy().mean() < 0.003


def test_auto_follows_the_shape_of_the_data():
    rng = np.random.default_rng(0)
    features = rng.random((400, 6)).astype(np.float32)
    steps = as_samples(features, "quantity", (features[:, :1] > 0.5) * 1.0, ["step"])
    blend = quickly(steps, "auto").summary().facts["blend"]
    assert max(blend, key=blend.get) == "binned_forest"
    assert "binned_forest" not in quickly(mixed(), "auto").summary().facts["blend"]


def test_svm_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 2)).astype(np.float32)
    chance = 1 / (1 + np.exp(-2 * features[:, 0]))
    samples = as_samples(features, "label", np.where(rng.random(3000) < chance, "yes", "no"))
    table = quickly(samples.isel(sample=slice(600)), "svm", kernel="linear").predict(samples)
    assert np.abs(table["probability_yes"] - chance).mean() < 0.06


def test_a_costly_learner_says_that_it_thins_and_keeps_rare_classes():
    samples = mixed("label", n=400)
    samples["label"][:3] = "rare"
    samples["features"][:3] = 0.6
    with pytest.warns(fd.Notice, match="learns from 40 of 400"):
        model = quickly(samples, "svm", max_samples=40)
    assert list(model.predict(samples)["label"][:3]) == ["rare"] * 3


@pytest.mark.parametrize(
    ("answer", "estimator"),
    [
        ("fraction", svm.SVR()),
        ("label", neighbors.KNeighborsClassifier()),
        ("label", svm.LinearSVC()),
    ],
)
def test_any_estimator_is_cloned_and_gives_shares(answer, estimator):
    values = fd.train(mixed(answer), estimator).predict(mixed(seed=1)).select_dtypes("number")
    assert not hasattr(estimator, "n_features_in_")
    assert values.to_numpy().min() >= 0
    np.testing.assert_allclose(values.sum(axis=1), 1)


@pytest.mark.parametrize("learner", ["forest", "mlp"])
def test_one_seed_one_model_whatever_the_workers(learner):
    def token(workers, seed):
        with dask.config.set(num_workers=workers):
            return fd.train(mixed(n=60), learner, seed=seed, **QUICK.get(learner, {})).token

    assert token(1, 0) == token(2, 0) != token(2, 1)


def test_samples_that_lack_a_feature_are_left_out_and_counted():
    samples = mixed()
    samples["features"][:5, 2] = np.nan
    with pytest.warns(fd.Notice, match="Left out 5 of 240"):
        model = fd.train(samples, "ridge")
    assert model.token == fd.train(samples.isel(sample=slice(5, None)), "ridge").token
    assert model.predict(samples).isna().all(axis=1).tolist() == [True] * 5 + [False] * 235


@pytest.mark.parametrize(
    ("samples", "learner", "params", "message"),
    [
        (mixed(), "forrest", {}, "Did you mean 'forest'"),
        (mixed(), svm.SVR, {}, "is not a learner"),
        (mixed(), "forest", {"n_estimator": 5}, "Did you mean 'n_estimators'"),
        (mixed(), "forest", {"n_estimators": -5}, "cannot fit 240 samples"),
        (mixed(), "linear", {"alpha": 1}, "takes no parameters"),
        (mixed(), "kernel_ridge", {"alpha": 0}, "above 0"),
        (mixed(), "kernel_ridge", {"gamma": "wide"}, "Kernel ridge needs"),
        (mixed(), "knn", {"n_neighbors": 0}, "whole number"),
        (mixed(), "svm", {"kernel": "round"}, "Unknown kernel"),
        (mixed(), svm.SVC(), {}, "hold no labels"),
        (mixed(), "vote", {}, "needs labels"),
        (mixed(n=1), "forest", {}, "Too few samples"),
        (mixed().assign(features=lambda s: 0 * s.features), "forest", {}, "Every band is the same"),
        (
            mixed("label").assign(label=("sample", ["a"] * 240)),
            "forest",
            {},
            "needs 2 to 1000 classes",
        ),
    ],
)
def test_bad_input_gets_a_clear_message(samples, learner, params, message):
    with pytest.raises(fd.InputError, match=message):
        fd.train(samples, learner, **params)


def test_boosting_on_a_tables_float64_is_saved_and_maps_its_samples_alike(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.integers(400, size=(3000, 2)) / 9  # with ties, on which cuts then fall
    table = pd.DataFrame({"red": values[:, 0], "nir": values[:, 1], "height": np.sin(values[:, 0])})
    samples = fd.open_samples(table, quantity="height", features=["red", "nir"])
    fd.train(samples, "boosting", validated=False, max_iter=5).save(tmp_path / "model.npz")
    ours = fd.open_model(tmp_path / "model.npz").predict(samples)["height"]
    settings = {"max_iter": 5, "max_leaf_nodes": 30}
    theirs = ensemble.HistGradientBoostingRegressor(**settings).fit(values, table["height"])
    np.testing.assert_allclose(ours, theirs.predict(values), atol=1e-6)


def test_labels_default_to_the_binned_forest_unless_there_are_parameters():
    labels = fd.harden(mixed(n=60))
    assert fd.train(labels, validated=False).learner == "binned_forest"
    assert fd.train(labels, validated=False, n_estimators=3).learner == "forest"
