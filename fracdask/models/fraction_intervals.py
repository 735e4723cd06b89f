"""Conformal intervals of fractions: narrow where a cover is absent, and valid where it is not."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from fracdask.kernels.models.bounds import widen
from fracdask.kernels.simd.buffers import at_least
from fracdask.kernels.simd.runs import LANES
from fracdask.models.intervals import require_level

_PRESENT = 0.05
_RARE = 0.2  # of the samples hold a rare cover, at most
_RARE_EDGES, _COMMON_EDGES = (0.5, 0.8, 0.9, 0.95), (0.1, 0.3, 0.5, 0.7, 0.9)
_MOST_SAMPLES = 20_000
_TAIL_SHARE = 0.8  # of the misses allowed where a cover is present; the gate takes the rest


def _extremes(values: np.ndarray, tail: float) -> np.ndarray:
    """Return the conformal quantiles that leave ``tail`` below and above, or else the range."""
    rank = max(math.floor((values.size + 1) * tail + 1e-9), 1)
    return np.sort(values)[[rank - 1, -rank]]


@dataclass(frozen=True, eq=False)
class _Errors:
    """The (low or high, bin) errors in bins of the prediction, for true values in a range."""

    edges: np.ndarray
    errors: np.ndarray
    low: float
    high: float

    @classmethod
    def of(
        cls,
        true: np.ndarray,
        predicted: np.ndarray,
        tail: float,
        quantiles: tuple[float, ...],
        low: float = 0.0,
        high: float = 1.0,
    ) -> _Errors:
        """Cut at those ``quantiles`` of the prediction that leave enough in each bin."""
        inside, edges = (true >= low) & (true <= high), [-np.inf]
        errors, predicted = (true - predicted)[inside], predicted[inside]
        for edge in np.quantile(predicted, quantiles, method="lower"):
            sizes = np.sum((predicted > edges[-1]) & (predicted <= edge)), np.sum(predicted > edge)
            if (min(sizes) + 1) * tail >= 1:
                edges.append(edge)
        inner = np.array(edges[1:], np.float32)
        bins = np.searchsorted(inner, predicted)
        binned = [_extremes(errors[bins == k], tail) for k in range(len(edges))]
        return cls(inner, np.array(np.transpose(binned), np.float32, order="C"), low, high)

    def widen(self, values: np.ndarray, gate: float, lower: np.ndarray, upper: np.ndarray) -> None:
        """Make the bounds of predictions from ``gate`` up hold these errors, within the range."""
        limits = np.array([gate, self.low, self.high], np.float32)
        widen(values, self.edges, self.errors, limits, lower, upper)


@dataclass(frozen=True, eq=False)
class _Table:
    """One cover's errors at one level.

    Attributes
    ----------
    everywhere : _Errors
        Those of all samples.
    present : list of _Errors
        Those where the cover is present, which widen the intervals of predictions from ``gate`` up.
    blind : bool
        Whether the cover is rare, and the model cannot tell some of it from ground without it.
    """

    everywhere: _Errors
    present: list[_Errors]
    gate: float = np.inf
    blind: bool = False

    @classmethod
    def of(cls, true: np.ndarray, predicted: np.ndarray, level: float) -> _Table:
        tail, held, true = (1 - level) / 2, true >= _PRESENT, true.clip(0, 1)
        rare = held.mean() < _RARE
        everywhere = _Errors.of(true, predicted, tail, _RARE_EDGES if rare else _COMMON_EDGES)
        if not held.any():
            return cls(everywhere, [])
        gate = float(_extremes(predicted[held], _TAIL_SHARE * tail)[0])
        if not rare:
            return cls(
                everywhere, [_Errors.of(true, predicted, tail, _COMMON_EDGES, _PRESENT)], gate
            )
        if np.mean(predicted[~held] >= gate) > 0.25:
            return cls(everywhere, [], blind=True)
        # A model shrinks a rare cover most where it dominates, so that range has its own errors.
        present = [
            _Errors.of(true, predicted, _TAIL_SHARE * tail, (), low, high)
            for low, high in ((_PRESENT, 0.5), (0.5, 1.0))
            if ((true >= low) & (true <= high)).any()
        ]
        return cls(everywhere, present, gate)

    def widen(self, values: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
        """Make the bounds of predictions hold the errors."""
        self.everywhere.widen(values, -np.inf, lower, upper)
        for errors in self.present:
            errors.widen(values, self.gate, lower, upper)


@dataclass(frozen=True, eq=False)
class FractionIntervals:
    """True and out-of-fold (cover, sample) fractions, which give intervals at any level."""

    true: np.ndarray
    predicted: np.ndarray

    @classmethod
    def fit(cls, observed: np.ndarray, predicted: np.ndarray) -> FractionIntervals | None:
        """Calibrate on (sample, cover) values; None if there are no mixed pixels to do it on."""
        if not ((observed > 0) & (observed < 1)).any():
            return None
        step = -(-len(observed) // _MOST_SAMPLES)
        return cls(*(np.ascontiguousarray(v[::step].T, np.float32) for v in (observed, predicted)))

    @functools.cached_property
    def _by_level(self) -> dict[float, list[_Table]]:
        return {}

    def _tables(self, level: float) -> list[_Table]:
        if level not in self._by_level:
            pairs = zip(self.true, self.predicted, strict=True)
            self._by_level[level] = [_Table.of(*pair, level) for pair in pairs]
        return self._by_level[level]

    def require_level(self, level: float | None) -> None:
        """Refuse a level that is none, or that so few errors cannot vouch for."""
        require_level(level, self.true.shape[1], sides=2)

    def unseen(self, level: float) -> dict[int, float]:
        """Find the covers that the model cannot see, each with its coverage where it is present."""
        found = {}
        for cover, table in enumerate(self._tables(level)):
            if table.blind:
                true = self.true[cover, held := self.true[cover] >= _PRESENT]
                lower, upper = (b[cover] for b in self.around(level, self.predicted[:, held]))
                found[cover] = float(np.mean((lower <= true) & (true <= upper)))
        return found

    def around(self, level: float, values: np.ndarray) -> list[np.ndarray]:
        """Return the lower and the upper bounds of (cover, pixel) predictions, which hold them."""
        given = at_least(values, LANES)
        lower, upper = given.copy(), given.copy()
        for table, *rows in zip(self._tables(level), given, lower, upper, strict=True):
            table.widen(*rows)
        return [bounds[:, : values.shape[1]] for bounds in (lower, upper)]
