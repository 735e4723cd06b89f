"""A random forest grown on fracdask's own kernel, from features cut into 256 quantile bins."""

import itertools
from typing import Any

import dask
import numpy as np

from fracdask.engine.compute import worker_count
from fracdask.errors import InputError, require_choice
from fracdask.kernels.models.tree_growing import BINS, grow, to_bins
from fracdask.models.decision_trees import TREE_SAMPLES, Nodes, Trees
from fracdask.models.learners.definition import Learner, forest_space
from fracdask.models.training_set import Problem
from fracdask.scoring.cross_validation import inside_fold

PARAMETERS = ("n_estimators", "max_features", "min_samples_leaf", "max_depth", "max_samples")


def binned_forest(problem: Problem, params: dict[str, Any]) -> Trees:
    """Fit a forest with the defaults of "forest", taking those of its parameters listed here."""
    count, bands = problem.features.shape
    settings = {
        "n_estimators": 100,
        "max_features": "sqrt" if problem.labels else 1 / 3,
        "min_samples_leaf": 1 if problem.labels else 5,
        "max_depth": None,
        "max_samples": min(count, TREE_SAMPLES),
    }
    for name in params:
        require_choice("parameter", name, PARAMETERS)
    settings |= params
    shares = {"max_features": bands, "min_samples_leaf": count, "max_samples": count}
    trees, tried, least, deepest, drawn = (
        _as_count(name, value, shares.get(name)) for name, value in settings.items()
    )
    features = np.ascontiguousarray(problem.features, np.float32)
    edges, bins = _edges(features), np.empty(features.shape, np.uint8)
    to_bins(features, edges, bins)
    targets = np.ascontiguousarray(problem.targets, np.float64)
    centre = targets.mean(axis=0)

    def one_tree(number: int) -> Nodes:
        rng = np.random.default_rng([problem.seed, number])
        weights = np.bincount(rng.integers(count, size=drawn))
        bag = np.flatnonzero(weights)
        nodes = np.zeros((2 * bag.size // least + 1, 3), np.int64)
        values = np.empty((len(nodes), targets.shape[1]))
        bagged, seed = (bins.take(bag, 0), targets.take(bag, 0), weights[bag]), rng.integers(2**62)
        size = grow(*bagged, centre, tried, least, deepest, int(seed), nodes, values)
        band, cut, right = nodes[:size].T
        return Nodes(
            band >= 0, band, edges[band, cut], np.arange(1, size + 1), right, values[:size]
        )

    def some_trees(numbers: np.ndarray) -> list[Nodes]:
        return [one_tree(number) for number in numbers]

    if inside_fold():
        return Trees.of(some_trees(np.arange(trees)), trees)
    # A task for each tree would cost more than a small tree does.
    tasks = map(dask.delayed(some_trees), np.array_split(np.arange(trees), 2 * worker_count()))
    return Trees.of(list(itertools.chain(*dask.compute(*tasks, scheduler="threads"))), trees)


def _as_count(name: str, value: Any, whole: int | None) -> int:
    """Read a parameter as scikit-learn does: a count, a share of ``whole``, or None for all."""
    if value is None and name in ("max_depth", "max_features", "max_samples"):
        return whole or 2**31
    if name == "max_features" and whole and value in ("sqrt", "log2"):
        return max(1, int(getattr(np, value)(whole)))
    if whole and isinstance(value, float) and 0 < value <= 1:
        return max(1, int(value * whole))
    if not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{name}={value!r} is neither a positive count nor a share.")
    return int(value)


def _edges(features: np.ndarray) -> np.ndarray:
    """Cut each band midway between distinct values: between all of them if there are few."""
    edges = np.full((features.shape[1], BINS), np.inf, np.float32)
    for band, band_edges in enumerate(edges):
        values = np.sort(features[:, band])
        distinct = values[np.r_[True, values[1:] > values[:-1]]]
        below = np.arange(distinct.size - 1)
        if distinct.size > BINS:
            quantiles = values[np.arange(1, BINS) * values.size // BINS]
            below = np.unique(np.searchsorted(distinct, quantiles).clip(max=distinct.size - 2))
        low, high = distinct[below], distinct[below + 1]
        middle = low / 2 + high / 2
        band_edges[: below.size] = np.where(middle < high, middle, low)
    return edges


BINNED_FOREST = Learner(binned_forest, forest_space, standardise=False)
