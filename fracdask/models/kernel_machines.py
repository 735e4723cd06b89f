"""Predictors that compare a pixel with stored samples: kernel machines and nearest neighbours."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fracdask.kernels.models.centres import GROUP, find_nearest, sum_kernels, vectors
from fracdask.models.predictors import Predictor, in_slabs


def _in_groups(rows: np.ndarray, dtype: type) -> np.ndarray:
    return np.ascontiguousarray(np.pad(rows, ((0, -len(rows) % GROUP), (0, 0))), dtype)


def _for_kernel(pixels: np.ndarray, centres: np.ndarray, dtype: type) -> np.ndarray:
    if len(pixels) != centres.shape[1]:
        raise ValueError("the pixels and the stored samples differ in their bands")
    return np.ascontiguousarray(pixels, dtype)


def _squared_distance_table(centres: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return the rows whose affinity, with a norm weight of −1, is minus the squared distance."""
    centred = centres - origin
    return np.column_stack([2 * centred, -(centred**2).sum(axis=1)])


def kernel_matrix(
    rows: np.ndarray, centres: np.ndarray, gamma: float, degree: int, coef0: float
) -> np.ndarray:
    """Return the (row, centre) values of a `KernelMachine`'s kernel, in float64."""
    rows, centres = np.asarray(rows, np.float64), np.asarray(centres, np.float64)
    products = rows @ (gamma * centres.T)
    if degree:
        return (products + coef0) ** degree
    products *= 2
    products -= gamma * (rows**2).sum(axis=1)[:, None]
    products -= gamma * (centres**2).sum(axis=1)
    return np.exp(products, out=products)


@dataclass(frozen=True, eq=False)
class KernelMachine(Predictor):
    """A weighted sum of kernels around (centre, band) ``centres``; ``weights`` is (centre, output).

    The kernel is (gamma · x·c + coef0) ** degree, or with a degree of 0 exp(−gamma · |x − c|²).
    """

    centres: np.ndarray
    weights: np.ndarray
    intercept: np.ndarray
    gamma: float
    degree: int = 0
    coef0: float = 0.0
    precise: bool = False

    def checked(self, tolerance: float = 5e-5) -> KernelMachine:
        """Turn to float64 if float32 errs by more than ``tolerance`` of an output's range.

        That happens where large weights of opposite signs cancel.
        """
        trial = self.centres[:: 1 + len(self.centres) // 128].T
        values = kernel_matrix(trial.T, self.centres, self.gamma, self.degree, self.coef0)
        exact = (values @ self.weights.reshape(len(self.centres), -1) + self.intercept).T
        error = np.abs(self.evaluate(trial, np.float32) - exact).max(axis=1)
        precise = not (error <= tolerance * np.ptp(exact, axis=1)).all()
        return dataclasses.replace(self, precise=precise)

    @classmethod
    def joined(cls, machines: Sequence[KernelMachine]) -> KernelMachine | None:
        """Merge machines of one kernel, so that a centre that they share is visited once."""
        if len({(machine.gamma, machine.degree, machine.coef0) for machine in machines}) > 1:
            return None
        centres, rows = np.unique(
            np.vstack([machine.centres for machine in machines]), axis=0, return_inverse=True
        )
        columns = np.repeat(np.arange(len(machines)), [len(m.centres) for m in machines])
        weights = np.zeros((len(centres), len(machines)))
        np.add.at(weights, (rows, columns), np.concatenate([m.weights[:, 0] for m in machines]))
        return dataclasses.replace(
            machines[0],
            centres=centres,
            weights=weights,
            intercept=np.concatenate([machine.intercept for machine in machines]),
            precise=any(machine.precise for machine in machines),
        )

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self.evaluate(pixels, np.float64 if self.precise else np.float32)

    def evaluate(self, pixels: np.ndarray, dtype: type) -> np.ndarray:
        """Predict in one precision."""
        pixels, centres = _for_kernel(pixels, self.centres, dtype), self.centres
        origin: np.ndarray
        if self.degree:
            origin, norm_weight = np.zeros(len(pixels), dtype), 0.0
            table = np.column_stack([self.gamma * centres, np.full(len(centres), self.coef0)])
        else:
            origin, norm_weight = centres.mean(axis=0).astype(dtype), -self.gamma / np.log(2)
            table = -norm_weight * _squared_distance_table(centres, origin)
        weights = _in_groups(self.weights.reshape(len(centres), len(self.intercept)), dtype)
        sums = np.empty((len(self.intercept), pixels.shape[1]))
        if sums.size:
            table = _in_groups(table, dtype)
            work = vectors(table.shape[1], table), vectors(len(sums), table)
            sum_kernels(pixels, origin, norm_weight, table, self.degree, weights, *work, sums)
        sums += self.intercept[:, None]
        return sums


@dataclass(frozen=True, eq=False)
class OneAgainstOne(Predictor):
    """Class scores from a decision for each pair of classes, positive for the pair's first.

    Without a ``slope`` they are libsvm's votes. With one, each decision times the slope is a log
    odds, and the scores are the probabilities that couple those.
    """

    machine: Predictor
    classes: int
    slope: float | None = None

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return in_slabs(self._score, pixels, 16384)

    def _score(self, pixels: np.ndarray) -> np.ndarray:
        decisions = self.machine(pixels)
        if self.slope is not None:
            return couple(self.slope * decisions, self.classes)
        if isinstance(self.machine, KernelMachine):
            close = np.flatnonzero(np.abs(decisions).min(axis=0) < 0.01)
            decisions[:, close] = self.machine.evaluate(pixels[:, close], np.float64)
        return _by_class(decisions > 0, decisions <= 0, self.classes)


def _by_class(to_first: np.ndarray, to_second: np.ndarray, classes: int) -> np.ndarray:
    totals = np.zeros((classes, to_first.shape[1]))
    for pair, (first, second) in enumerate(zip(*np.triu_indices(classes, 1), strict=True)):
        totals[first] += to_first[pair]
        totals[second] += to_second[pair]
    return totals


def couple(log_odds: np.ndarray, classes: int) -> np.ndarray:
    """Turn (pair, pixel) log odds into (class, pixel) probabilities."""
    odds = np.exp(np.clip(log_odds, -200, 200))
    shares = 1 / (1 + _by_class(1 / odds, odds, classes))
    return shares / shares.sum(axis=0)


def nearest(pixels: np.ndarray, centres: np.ndarray, count: int = 1) -> tuple[np.ndarray, ...]:
    """Return the (rank, pixel) distances and indices of the ``count`` nearest (centre, band)."""
    pixels = _for_kernel(pixels, centres, np.float32)
    origin = centres.mean(axis=0).astype(np.float32)
    table = _in_groups(_squared_distance_table(centres, origin), np.float32)
    table[len(centres) :, -1] = -np.inf
    shape = (int(np.clip(count, 1, len(centres))), pixels.shape[1])
    affinities, indices = np.empty(shape, np.float32), np.empty(shape, np.int32)
    if pixels.size:
        work = (vectors(rows, table) for rows in (table.shape[1], shape[0], shape[0]))
        find_nearest(pixels, origin, -1.0, table, *work, affinities, indices)
    return np.sqrt(np.maximum(-affinities, 0)), indices


@dataclass(frozen=True, eq=False)
class Neighbours(Predictor):
    """The mean (centre, output) ``values`` of the nearest centres, or weighted by 1 / distance."""

    centres: np.ndarray
    values: np.ndarray
    count: int
    by_distance: bool

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return in_slabs(self._average, pixels, 16384)

    def _average(self, pixels: np.ndarray) -> np.ndarray:
        distances, indices = nearest(pixels, self.centres, self.count)
        weights = 1 / np.maximum(distances, 1e-9) if self.by_distance else np.ones(indices.shape)
        return np.einsum("rp,rpo->op", weights / weights.sum(axis=0), self.values[indices])
