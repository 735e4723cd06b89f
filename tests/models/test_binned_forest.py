import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

import fracdask as fd
from fracdask.kernels.models.tree_growing import BINS, find_edges, grow
from fracdask.kernels.models.tree_traversal import LEAF
from fracdask.models.learners.binned_forest import binned_forest
from fracdask.models.training_set import Problem


@given(st.sampled_from([1, 3, 14, 15, 31]), st.sampled_from([5, 12]), st.integers(0, 99))
def test_a_tree_on_all_bands_equals_scikit_learns(outputs, least, seed):
    rng = np.random.default_rng(seed)
    bins = rng.integers(256, size=(300, 3), dtype=np.uint8)
    targets = np.sin(bins @ rng.normal(size=(3, outputs)) / 100) + rng.normal(
        0, 0.1, (300, outputs)
    )
    weights = rng.integers(1, 4, 300)
    draws, seeds = np.repeat(np.arange(300), weights)[None], np.array([seed])
    roots, splits = np.empty(1, np.uint32), np.empty((300, 4), np.uint32)
    leaves = np.empty((300, outputs))
    grow(bins, targets, targets.mean(axis=0), draws, seeds, 3, least, 4, roots, splits, leaves)

    def predict(row, node=roots[0]):
        if node >= LEAF:
            return leaves[node - LEAF]
        band, cut, left, right = splits[node]
        return predict(row, left if row[band] <= cut else right)

    tree = DecisionTreeRegressor(max_depth=4, min_samples_leaf=least).fit(bins, targets, weights)
    np.testing.assert_allclose(np.squeeze([predict(row) for row in bins]), tree.predict(bins))


@pytest.mark.parametrize("decimals", [0, 1, 2, 6])
def test_bins_end_after_each_quantile_or_after_each_of_few_values(decimals):
    values = np.random.default_rng(0).normal(size=3000).round(decimals).clip(max=2)
    values = np.sort(values.astype(np.float32))
    edges, distinct = np.full((1, BINS), np.inf, np.float32), np.unique(values)
    find_edges(values[None], edges)
    quantiles = values[np.arange(1, BINS) * 3000 // BINS].clip(max=distinct[-2])
    below = distinct[:-1] if distinct.size <= BINS else np.unique(quantiles)
    middles = (below + distinct[distinct.searchsorted(below) + 1]) / 2
    np.testing.assert_array_equal(edges[np.isfinite(edges)], middles)


def test_the_forest_is_as_accurate_as_scikit_learns_and_seeded():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4000, 6)).astype(np.float32)
    features[:, 5] = 1
    targets = np.c_[np.tanh(features[:, 0] * features[:, 1]), features[:, 2] > 0]
    problem, params = Problem(features[:2000], targets[:2000], False, 0), {"n_estimators": 40}
    ours = binned_forest(problem, params)(features[2000:].T).T
    theirs = RandomForestRegressor(40, max_features=1 / 3, min_samples_leaf=5, random_state=0)
    theirs = theirs.fit(features[:2000], targets[:2000]).predict(features[2000:])
    assert np.abs(ours - targets[2000:]).mean() < 1.05 * np.abs(theirs - targets[2000:]).mean()
    np.testing.assert_array_equal(ours, binned_forest(problem, params)(features[2000:].T).T)


@pytest.mark.parametrize("params", [{"n_estimators": 0}, {"max_features": "half"}, {"depth": 3}])
def test_bad_parameters_are_named(params):
    with pytest.raises(fd.InputError, match=next(iter(params))):
        binned_forest(Problem(np.eye(3), np.eye(3), False, 0), params)
