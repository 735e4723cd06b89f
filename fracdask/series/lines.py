"""Lines through (date, pixel) values, with tests that allow for correlated years and seasons."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from fracdask.kernels.series.line_fits import least_squares_lines, pairwise_slopes
from fracdask.kernels.series.trend_tests import TAIL, mixture_tests, yearly_levels

RESULTS = ("slope", "intercept", "lower", "upper", "p")
_SLOPES_AT_ONCE = 2**20
_MOST_FREEDOM = 200


def least_squares(series: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return (3, pixel): the slope, the value at time 0, and the largest residual to count."""
    lines = np.full((3, series.shape[1]), np.inf)
    least_squares_lines(series, times, lines)
    return lines


def theil_sen(series: np.ndarray, times: np.ndarray) -> np.ndarray:
    """As `least_squares`, for the median slope.

    A residual counts for no more than twice the size that four fifths of them stay within, so
    that odd years spoil the test no more than the slope.
    """
    pairs, size = len(times) * (len(times) - 1) // 2, series.shape[1]
    lines, batch = np.empty((3, size)), max(1, _SLOPES_AT_ONCE // pairs)
    for first in range(0, size, batch):
        part = np.ascontiguousarray(series[:, first : first + batch], np.float32)
        slopes, counts = np.empty((part.shape[1], pairs), np.float32), np.empty((2, part.shape[1]))
        pairwise_slopes(part, times, slopes, counts)
        known, count = counts
        slopes.sort(axis=1)
        slope = _median(slopes, known)
        offsets = np.sort(part.T - slope[:, None] * times, axis=1)
        level = _median(offsets, count)
        sizes = np.sort(np.abs(offsets - level[:, None]), axis=1)
        most = 2 * _ranked(sizes, count - 1 - count // 5, count)
        lines[:, first : first + batch] = slope, level, most
    return lines


def _ranked(ordered: np.ndarray, rank: np.ndarray, count: np.ndarray) -> np.ndarray:
    return ordered[np.arange(len(ordered)), np.minimum(rank, count - 1).clip(0).astype(int)]


def _median(ordered: np.ndarray, count: np.ndarray) -> np.ndarray:
    return (_ranked(ordered, (count - 1) // 2, count) + _ranked(ordered, count // 2, count)) / 2


LINES = {"least_squares": least_squares, "theil_sen": theil_sen}


def tested_lines(
    series: np.ndarray, times: np.ndarray, method: str, variance: float = 0.0
) -> np.ndarray:
    """Return `RESULTS` by pixel. ``variance`` is one of the slope that no residual shows."""
    lines = LINES[method](series, times)
    return np.vstack([lines[:2], slope_tests(series, times, lines, variance)])


def slope_tests(
    series: np.ndarray, times: np.ndarray, lines: np.ndarray, variance: float = 0.0
) -> np.ndarray:
    """Return (3, pixel): the 95% limits and the p of the slopes of some fitted ``lines``."""
    tests = np.empty((3, series.shape[1]))
    tables = _student_tables(min(max(len(times) - 2, 1), _MOST_FREEDOM))
    mixture_tests(series, times, lines, variance, *tables, tests)
    return tests


@functools.lru_cache(8)
def _student_tables(most: int) -> tuple[np.ndarray, np.ndarray]:
    freedom, steps = np.arange(1, most + 1), np.linspace(-1, 1, 4097)
    with np.errstate(divide="ignore"):
        t = steps / (1 - np.abs(steps))
    return special.stdtr(freedom[:, None], t), special.stdtrit(freedom, 1 - TAIL)


@dataclass(frozen=True)
class Years:
    """The times to fit a line to: the dates themselves, or their years if each has several.

    Attributes
    ----------
    times : ndarray
        In years from the first date.
    year, slot : ndarray or None
        Each date's position in ``times``, and its part of the year, where dates are pooled.
    testable : bool
        False for several dates a year in too few years to tell a trend from the seasons.
    """

    times: np.ndarray
    year: np.ndarray | None = None
    slot: np.ndarray | None = None
    testable: bool = True

    @classmethod
    def of(cls, dates: np.ndarray) -> Self:
        """Take dates in order, as decimal years."""
        since = dates - dates[0]
        steps = np.diff(np.unique(since))
        if not steps.size or np.median(steps) > 0.7:
            return cls(since)
        # A date just short of the anniversary belongs to the new year.
        starts, year = np.unique(np.floor(since + 0.01), return_inverse=True)
        if starts.size < 3:
            return cls(since, testable=False)
        for count in (23, 12, 6, 4, 2, 1):  # the finest slots that hold three dates on average
            slot = np.unique(np.round(since * count) % count, return_inverse=True)[1]
            if 3 * (slot.max() + 1) <= since.size:
                break
        return cls(starts + np.mean(since - starts[year]), year, slot)

    def pooled(self, series: np.ndarray) -> np.ndarray:
        """Reduce (date, pixel) values to those of `times`."""
        if self.year is None:
            return series
        levels = np.empty((len(self.times), series.shape[1]), series.dtype)
        yearly_levels(series, self.year, self.slot, levels)
        return levels
