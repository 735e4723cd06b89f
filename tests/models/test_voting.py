import numpy as np
import pytest
from sklearn.dummy import DummyClassifier

import fracdask as fd
from fracdask.cube.legend import Legend
from fracdask.models.predictors import Take, Vote
from tests.models.mixtures import flat, image_of, mixed


def test_the_majority_wins_and_a_tie_goes_to_the_most_accurate_for_its_class():
    named = np.array([[0, 0, 0], [0, 0, 2], [0, 1, 2], [1, 2, 0]])  # (pixel, member)
    pixels = np.eye(3)[named].reshape(4, 9).T
    reliability = np.array([[0.1, 0.7, 0.1], [0.1, 0.9, 0.6], [0.65, 0.99, 0.8]])
    vote = Vote([Take(np.arange(3) + 3 * member) for member in range(3)], reliability)
    shares = vote(pixels)
    assert shares.argmax(axis=0).tolist() == [0, 0, 1, 1]
    assert vote.agreement(shares).tolist() == [3, 2, 1, 1]
    np.testing.assert_allclose(shares[:, 1], [2 / 3, 0, 1 / 3], atol=1e-4)


def test_accuracies_for_ties_come_from_folds():
    """A nearest neighbour is always right on its own samples, and here no better than chance."""
    samples = mixed("label", n=400)
    samples["label"][:] = np.random.default_rng(0).choice(["a", "b"], 400, p=[0.7, 0.3])
    learner = fd.vote(("knn", {"n_neighbors": 1}), DummyClassifier())
    table = fd.train(samples, learner, validated=False).predict(samples)
    assert (table["label"] == "a").all()
    np.testing.assert_array_equal(table["agreement"] == "none", samples["label"] == "b")


def test_pixels_and_samples_get_the_members_majority(tmp_path):
    samples, unseen = mixed("label"), mixed("label", seed=1, n=1000)
    fd.train(samples, "vote", validated=False).save(tmp_path / "vote.npz")
    model = fd.open_model(tmp_path / "vote.npz")
    table, result = model.predict(unseen), fd.predict(image_of(unseen), model)
    for layer in ("label", "agreement"):
        assert [Legend.of(result[layer]).names[c] for c in flat(result[layer])] == list(
            table[layer]
        )
    names = ("knn", "svm", "binned_forest")
    members = [fd.train(samples, name, validated=False) for name in names]
    backing = sum(member.predict(unseen)["label"] == table["label"] for member in members)
    assert list(backing.map({1: "none", 2: "partial", 3: "complete"})) == list(table["agreement"])
    wrong = (
        (table["label"] != unseen["label"].values).groupby(table["agreement"], observed=True).mean()
    )
    assert wrong["partial"] > 3 * wrong["complete"]


def test_a_vote_is_a_learner_of_validate():
    assert fd.validate(mixed("label"), fd.vote(["knn", "svm", "ridge"]), k=3).matrix.overall > 0.85


@pytest.mark.parametrize(
    ("learners", "message"), [(["svm"], "two or more"), (["svm", "kn"], "'knn'")]
)
def test_bad_voters_are_refused(learners, message):
    with pytest.raises(fd.InputError, match=message):
        fd.vote(*learners)
