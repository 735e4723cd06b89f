"""Fitted models as plain arrays: fast to apply, and saved without pickle."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fracdask.kernels.packets import QUAD
from fracdask.kernels.trees import LEAF, sum_trees


class Predictor:
    """Maps (band, pixel) features to (output, pixel) values.

    A subclass that is a dataclass of arrays, JSON values and other predictors can be saved.
    """

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def check(self, bands: int) -> None:
        """Raise ValueError if arrays from a file could send a kernel out of bounds."""


@dataclass(frozen=True, eq=False)
class Linear(Predictor):
    """An affine map, with ``weights`` as (output, band)."""

    weights: np.ndarray
    intercept: np.ndarray

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self.weights @ pixels + self.intercept[:, None]


@dataclass(frozen=True, eq=False)
class Trees(Predictor):
    """The mean of decision trees, in the tables of `fracdask.kernels.trees`."""

    roots: np.ndarray
    splits: np.ndarray
    leaves: np.ndarray
    outputs: int

    @classmethod
    def from_sklearn(cls, trees: list[Any]) -> Trees:
        """Convert the ``tree_`` of each estimator of a forest."""
        outputs = trees[0].value[0].size
        width = 1 if outputs == 1 else -(-outputs // QUAD) * QUAD
        leaves = np.zeros((sum(tree.n_leaves for tree in trees), width))
        splits = np.empty((len(leaves) - len(trees), 4), np.uint32)
        roots = np.empty(len(trees), np.uint32)
        first_leaf = 0
        for number, tree in enumerate(trees):
            inner, first_split = tree.children_left >= 0, first_leaf - number
            row = np.where(
                inner, first_split + inner.cumsum() - 1, LEAF + first_leaf + (~inner).cumsum() - 1
            )
            own = splits[first_split : first_split + tree.n_leaves - 1]
            own[:, 0] = tree.feature[inner]
            own[:, 1] = _round_down(tree.threshold[inner]).view(np.uint32)
            own[:, 2], own[:, 3] = row[tree.children_left[inner]], row[tree.children_right[inner]]
            values = tree.value[~inner].reshape(-1, outputs)
            leaves[first_leaf : first_leaf + tree.n_leaves, :outputs] = values
            roots[number] = row[0]
            first_leaf += tree.n_leaves
        return cls(roots, splits, leaves, outputs)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        pixels = np.ascontiguousarray(pixels, np.float32)
        sums = sum_trees(pixels, self.roots, self.splits, self.leaves)[: self.outputs]
        sums /= self.roots.size
        return sums

    def check(self, bands: int) -> None:
        children = np.concatenate([self.roots, self.splits[:, 2:].ravel()])
        sound = (
            self.splits.dtype == self.roots.dtype == np.uint32
            and self.splits.shape[1] == 4
            and (self.splits[:, 0] < bands).all()
            and (children[children < LEAF] < len(self.splits)).all()
            and (children[children >= LEAF] - LEAF < len(self.leaves)).all()
            and (self.splits[:, 2:] > np.arange(len(self.splits))[:, None]).all()
        )
        if not sound:
            raise ValueError("its trees are inconsistent")


def _round_down(thresholds: np.ndarray) -> np.ndarray:
    """Narrow to float32 so that every float32 feature takes the same side as before."""
    with np.errstate(over="ignore"):
        narrow = thresholds.astype(np.float32)
    return np.where(narrow > thresholds, np.nextafter(narrow, np.float32(-np.inf)), narrow)


class Foreign(Predictor):
    """A fitted estimator that runs on its own ``predict``."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        features: Any = pixels.T
        if hasattr(self.estimator, "feature_names_in_"):
            import pandas as pd

            features = pd.DataFrame(features, columns=self.estimator.feature_names_in_)
        predicted = self.estimator.predict(features)
        if hasattr(self.estimator, "classes_"):
            return (np.asarray(self.estimator.classes_)[:, None] == predicted).astype(np.float32)
        return np.reshape(predicted, (len(features), -1)).T
