"""Straight lines through many series at once, with their intervals and significance."""

import numpy as np
from scipy import special

from fracdask.kernels.trends import least_squares_lines, pairwise_slopes

RESULTS = ("slope", "intercept", "lower", "upper", "p")
_SLOPES_AT_ONCE = 2**20


def least_squares(series: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give `RESULTS` by Student's t, and the count of dates, for each column of (date, pixel)."""
    out = np.empty((4, series.shape[1]))
    least_squares_lines(series, times, out)
    slope, intercept, error, count = out
    margin = special.stdtrit(np.arange(len(times) + 1) - 2, 0.975)[count.astype(int)] * error
    with np.errstate(divide="ignore", invalid="ignore"):
        p = 2 * special.stdtr(count - 2, np.where(slope == 0, 0, -np.abs(slope / error)))
    return np.array([slope, intercept, slope - margin, slope + margin, p]), count


def theil_sen(series: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `least_squares`, for the median slope, with Sen's interval and Mann–Kendall's p."""
    pairs, size = len(times) * (len(times) - 1) // 2, series.shape[1]
    results, counts, batch = np.empty((5, size)), np.empty(size), max(1, _SLOPES_AT_ONCE // pairs)
    for first in range(0, size, batch):
        part = np.ascontiguousarray(series[:, first : first + batch], np.float32)
        slopes, out = np.empty((part.shape[1], pairs), np.float32), np.empty((4, part.shape[1]))
        pairwise_slopes(part, times, slopes, out)
        known, score, variance, count = out
        slopes.sort(axis=1)
        spread = np.sqrt(variance)
        slope = _median(slopes, known)
        offsets = np.sort(part.T - slope[:, None] * times, axis=1)
        lower = _ranked(slopes, np.round((known - 1.959964 * spread) / 2) - 1, known)
        upper = _ranked(slopes, np.round((known + 1.959964 * spread) / 2), known)
        z = np.maximum(np.abs(score) - 1, 0) / np.where(spread > 0, spread, 1)
        window = slice(first, first + batch)
        results[:, window] = slope, _median(offsets, count), lower, upper, 2 * special.ndtr(-z)
        counts[window] = count
    return results, counts


def _ranked(ordered: np.ndarray, rank: np.ndarray, count: np.ndarray) -> np.ndarray:
    return ordered[np.arange(len(ordered)), np.minimum(rank, count - 1).clip(0).astype(int)]


def _median(ordered: np.ndarray, count: np.ndarray) -> np.ndarray:
    return (_ranked(ordered, (count - 1) // 2, count) + _ranked(ordered, count // 2, count)) / 2


LINES = {"least_squares": least_squares, "theil_sen": theil_sen}
