import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import fracdask as fd
from tests.models.mixtures import as_samples, mixed

RNG = np.random.default_rng(0)
FEATURES = RNG.random((300, 8)).astype(np.float32)
SIGNAL = 2 * FEATURES[:, :1] + FEATURES[:, 1:2] + RNG.normal(0, 0.05, (300, 1))
SAMPLES = as_samples(FEATURES, "quantity", SIGNAL, ["mass"])


def test_out_of_bag_figures_are_scikit_learns():
    settings = {"n_estimators": 30, "max_features": 2, "min_samples_leaf": 1}
    samples = mixed()
    features, fractions = samples["features"].values, samples["fraction"].values
    forest = RandomForestRegressor(oob_score=True, random_state=0, **settings).fit(
        features, fractions
    )
    table, errors = fd.out_of_bag(samples, **settings), (forest.oob_prediction_ - fractions) ** 2
    np.testing.assert_allclose(table["mse"][:3], errors.mean(axis=0), rtol=1e-4)
    assert table["variance_explained"][:3].mean() == pytest.approx(forest.oob_score_, abs=1e-5)
    np.testing.assert_allclose(
        fd.importance(samples, **settings)["impurity"], forest.feature_importances_
    )

    labels = mixed("label")
    forest = RandomForestClassifier(oob_score=True, random_state=0, **settings)
    forest.fit(features, labels["label"].values)
    assert fd.out_of_bag(labels, **settings).loc["all", "error_rate"] == pytest.approx(
        1 - forest.oob_score_
    )


def test_permutation_importance_matches_the_variance_that_a_band_carries():
    table = fd.importance(SAMPLES, n_estimators=20, max_features=8)
    # Shuffling adds twice a band's share of the variance: 0.8 and 0.2 here.
    np.testing.assert_allclose(table["permutation"], [1.6, 0.4, 0, 0, 0, 0, 0, 0], atol=0.15)
    assert table["relative"].max() == 1


@pytest.mark.parametrize("answer", ["quantity", "label"])
def test_repeated_places_do_not_make_noise_look_useful(answer):
    noise = np.random.default_rng(1).random((60, 1))
    values = noise if answer == "quantity" else np.where(noise[:, 0] < 0.5, "a", "b")
    samples = as_samples(FEATURES[:60], answer, values, ["noise"]).isel(sample=np.arange(360) % 60)
    table = fd.out_of_bag(samples, n_estimators=8)
    assert table.attrs["method"] == "grouped folds"
    score = table.iloc[-1, -1]
    assert score < 0.1 if answer == "quantity" else score > 0.3


def test_selection_keeps_the_bands_that_matter():
    selection = fd.select_features(SAMPLES, n_estimators=25)
    assert selection.bands == ["b1", "b2"]
    assert selection.table["bands"].tolist() == [8, 6, 4, 2]
    assert "Kept 2 of 8 bands" in str(selection)


def test_training_can_select():
    model = fd.train(SAMPLES, "knn", select=True, validated=False)
    assert model.summary().facts["selected"] == ["b1", "b2"]
    assert model.summary().importance.iloc[2:].max() == 0


def test_more_bands_a_split_help_where_most_are_noise():
    errors = fd.tune_max_features(SAMPLES, n_estimators=15)
    assert list(errors.index) == [1, 2, 4, 8]
    assert errors.idxmin() >= 4


def test_collinearity():
    features = FEATURES[:, :5].astype(float)
    features[:, 2] += features[:, 0]
    table = fd.collinearity(as_samples(features, "quantity", SIGNAL, ["mass"]))
    np.testing.assert_allclose(table["vif"], np.diag(np.linalg.inv(np.corrcoef(features.T))))
    assert table.loc["b3", "closest"] == "b1"
    assert not table["redundant"].any()

    features[:, 3], features[:, 4] = features[:, 0] - features[:, 1], 5
    table = fd.collinearity(as_samples(features, "quantity", SIGNAL, ["mass"]))
    assert table["redundant"].tolist() == [False, False, False, True, True]
    assert np.isinf(table["vif"]).tolist() == [True, True, False, True, True]


def test_a_constant_target_is_refused():
    with pytest.raises(fd.InputError, match="same in all samples"):
        fd.importance(SAMPLES.assign(quantity=0 * SAMPLES["quantity"]))
