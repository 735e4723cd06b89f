"""A random forest grown on fracdask's own kernel, from features cut into 256 quantile bins."""

from typing import Any

import dask
import numpy as np

from fracdask.engine.compute import worker_count
from fracdask.errors import InputError, require_choice
from fracdask.kernels.models.tree_growing import BINS, find_edges, grow, to_bins
from fracdask.models.decision_trees import TREE_SAMPLES, Trees, leaf_width
from fracdask.models.learners.definition import Learner, forest_space
from fracdask.models.training_set import Problem
from fracdask.scoring.cross_validation import inside_fold

PARAMETERS = ("n_estimators", "max_features", "min_samples_leaf", "max_depth", "max_samples")
_TREES_AT_ONCE = 10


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
    edges, bins = np.full((bands, BINS), np.inf, np.float32), np.empty(features.shape, np.uint8)
    find_edges(np.sort(np.ascontiguousarray(features.T)), edges)
    to_bins(features, edges, bins)
    targets = np.ascontiguousarray(problem.targets, np.float64)
    centre, outputs = targets.mean(axis=0), targets.shape[1]

    def some_trees(numbers: range) -> Trees:
        generators = [np.random.default_rng([problem.seed, number]) for number in numbers]
        draws = np.array([rng.integers(count, size=drawn) for rng in generators])
        seeds = np.array([rng.integers(2**62) for rng in generators])
        most = len(numbers) * max(1, min(count, drawn) // least)
        roots, splits = np.empty(len(numbers), np.uint32), np.empty((most, 4), np.uint32)
        leaves = np.zeros((most, leaf_width(outputs)))
        size = grow(
            bins, targets, centre, draws, seeds, tried, least, deepest, roots, splits, leaves
        )
        splits = splits[: size - len(roots)].copy()
        splits[:, 1] = edges[splits[:, 0], splits[:, 1]].view(np.uint32)
        return Trees(roots, splits, leaves[:size].copy(), outputs, trees)

    # A task for each tree would cost more than a small tree does.
    step = min(_TREES_AT_ONCE, -(-trees // (2 * worker_count())))
    batches = [range(trees)[first : first + step] for first in range(0, trees, step)]
    if inside_fold():
        return Trees.joined([some_trees(batch) for batch in batches])
    tasks = map(dask.delayed(some_trees), batches)
    return Trees.joined(dask.compute(*tasks, scheduler="threads"))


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


BINNED_FOREST = Learner(binned_forest, forest_space, standardise=False)
