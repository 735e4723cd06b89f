import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

import fracdask as fd
from tests.unmixing.mixtures import library_of, materials

RNG = np.random.default_rng(0)
BASE = materials()
VARIED = library_of(
    np.repeat(BASE.values, 4, axis=0) * RNG.lognormal(0, 0.2, (40, 1))
    + RNG.normal(0, 0.004, (40, 71)),
    np.repeat(BASE["cover"].values, 4).tolist(),
)


def rmse(model, spectrum):
    fraction = np.clip(model @ spectrum / (model @ model), -0.05, 1.05)
    return np.sqrt(np.mean((spectrum - fraction * model) ** 2))


def angle(model, spectrum):
    return np.arccos(model @ spectrum / np.linalg.norm(model) / np.linalg.norm(spectrum))


def test_class_means():
    means = fd.class_means(BASE)
    np.testing.assert_allclose(means, BASE.groupby("cover").mean().sel(cover=means["cover"].values))


def test_covers_group_by_either_kind_of_mapping():
    for groups in (
        {"tree": "green", "low vegetation": "green"},
        {"green": ["tree", "low vegetation"]},
    ):
        assert fd.group_covers(BASE, groups)["cover"].values[3:9].tolist() == [
            "impervious",
            *["green"] * 4,
            "soil",
        ]
    with pytest.raises(fd.InputError, match="Did you mean 'tree'"):
        fd.group_covers(BASE, {"trees": "green"})


@pytest.mark.parametrize(("method", "distance"), [("ear", rmse), ("masa", angle)])
def test_the_spectra_nearest_their_cover_are_kept(method, distance):
    kept = fd.prune(VARIED, method, n=2)
    for cover, own in VARIED.groupby("cover"):
        scores = [
            np.mean([distance(a, b) for b in own.values if (a != b).any()]) for a in own.values
        ]
        np.testing.assert_allclose(
            np.sort(kept[method][kept["cover"] == cover]), sorted(scores)[:2]
        )


def test_iterative_selection_ends_where_no_change_raises_kappa():
    covers = VARIED["cover"].values
    errors = np.array([[rmse(a, b) for b in VARIED.values] for a in VARIED.values])

    def kappa(chosen):
        assigned = covers[chosen][errors[chosen].argmin(axis=0)]
        return cohen_kappa_score(
            covers, np.where(errors[chosen].min(axis=0) <= 0.025, assigned, "")
        )

    kept = np.isin(VARIED["spectrum"], fd.prune(VARIED)["spectrum"])
    assert kept.sum() <= 12 and kappa(kept) > 0.9
    assert max(kappa(kept ^ flip) for flip in np.eye(40, dtype=bool)) <= kappa(kept) + 1e-9
    assert sorted(fd.prune(VARIED, n=1)["cover"].values) == sorted(set(covers))


def test_iterative_selection_needs_reflectance():
    with pytest.raises(fd.InputError, match="scale=0.01 "):
        fd.prune(VARIED * 100)
