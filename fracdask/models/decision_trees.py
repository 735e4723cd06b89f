"""Forests and boosted trees, in the tables of `fracdask.kernels.models.tree_traversal`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fracdask.kernels.models.tree_traversal import LEAF, sum_trees
from fracdask.kernels.simd.packets import QUAD
from fracdask.models.predictors import Predictor

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

TREE_SAMPLES = 25_000  # the most that one tree of a forest draws, by default


class Nodes(NamedTuple):
    """One tree, with parents ahead of their children. ``values`` is (node, output)."""

    inner: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, estimator: BaseEstimator) -> Nodes:
        """Read a scikit-learn decision tree."""
        tree = estimator.tree_
        left, values = tree.children_left, tree.value.reshape(tree.node_count, -1)
        return cls(left >= 0, tree.feature, tree.threshold, left, tree.children_right, values)


@dataclass(frozen=True, eq=False)
class Trees(Predictor):
    """The sum of decision trees, over ``divisor``."""

    roots: np.ndarray
    splits: np.ndarray
    leaves: np.ndarray
    outputs: int
    divisor: float

    @classmethod
    def of(cls, trees: Sequence[Nodes], divisor: float = 1) -> Trees:
        """Lay out trees for the kernel."""
        outputs = trees[0].values.shape[1]
        counts = [int(np.sum(~tree.inner)) for tree in trees]
        leaves = np.zeros((sum(counts), leaf_width(outputs)))
        splits = np.empty((len(leaves) - len(trees), 4), np.uint32)
        roots = np.empty(len(trees), np.uint32)
        first_leaf = 0
        for number, (tree, count) in enumerate(zip(trees, counts, strict=True)):
            inner, first_split = tree.inner, first_leaf - number
            row = np.where(
                inner, first_split + inner.cumsum() - 1, LEAF + first_leaf + (~inner).cumsum() - 1
            )
            tree_splits = splits[first_split : first_split + count - 1]
            tree_splits[:, 0] = tree.feature[inner]
            tree_splits[:, 1] = _round_down(tree.threshold[inner]).view(np.uint32)
            tree_splits[:, 2], tree_splits[:, 3] = row[tree.left[inner]], row[tree.right[inner]]
            leaves[first_leaf : first_leaf + count, :outputs] = tree.values[~inner]
            roots[number] = row[0]
            first_leaf += count
        return cls(roots, splits, leaves, outputs, divisor)

    @classmethod
    def joined(cls, parts: Sequence[Trees]) -> Trees:
        """Put the parts of one forest end to end."""
        roots, splits, first_split, first_leaf = [], [], 0, 0
        for part in parts:
            roots.append(part.roots.copy())
            splits.append(part.splits.copy())
            for nodes in (roots[-1], splits[-1][:, 2], splits[-1][:, 3]):
                nodes += np.where(nodes < LEAF, np.uint32(first_split), np.uint32(first_leaf))
            first_split, first_leaf = first_split + len(part.splits), first_leaf + len(part.leaves)
        leaves = np.concatenate([part.leaves for part in parts])
        return cls(np.concatenate(roots), np.vstack(splits), leaves, part.outputs, part.divisor)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if len(pixels) < self._bands_used:
            raise ValueError("the trees split on a band that is not there")
        if pixels.shape[1] == 0:
            return np.empty((self.outputs, 0))
        pixels = np.ascontiguousarray(pixels, np.float32)
        sums = sum_trees(pixels, self.roots, self.splits, self.leaves)[: self.outputs]
        sums /= self.divisor
        return sums

    @functools.cached_property
    def _bands_used(self) -> int:
        """Count the bands, and refuse tables from a file that would send the kernel astray."""
        children = np.concatenate([self.roots, self.splits[:, 2:].ravel()])
        sound = (
            self.splits.dtype == self.roots.dtype == np.uint32
            and self.splits.shape[1:] == (4,)
            and self.leaves.dtype == np.float64
            and self.leaves.shape[1:] == (leaf_width(self.outputs),)
            and (children[children < LEAF] < len(self.splits)).all()
            and (children[children >= LEAF] - LEAF < len(self.leaves)).all()
            and (self.splits[:, 2:] > np.arange(len(self.splits))[:, None]).all()
        )
        if not sound:
            raise ValueError("the trees are inconsistent")
        return int(self.splits[:, 0].max(initial=0)) + 1


def leaf_width(outputs: int) -> int:
    """Count the columns of the leaves, which the kernel adds four at a time."""
    return 1 if outputs == 1 else -(-outputs // QUAD) * QUAD


def _round_down(thresholds: np.ndarray) -> np.ndarray:
    """Narrow to float32 so that every float32 feature takes the same side as before."""
    with np.errstate(over="ignore"):
        narrow = thresholds.astype(np.float32)
    return np.where(narrow > thresholds, np.nextafter(narrow, np.float32(-np.inf)), narrow)
