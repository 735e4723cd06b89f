"""The rules of fractions: percent or 0–1, making shares, and hardening."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from fracdask.engine.blocks import reduce_blocks
from fracdask.errors import InputError

SUM_TOLERANCE = 0.025  # shares that were rounded to whole percent miss their sum by up to this
REST = "other"  # the class of whatever the others are not


def sums_to_one(totals: Any) -> Any:
    """Tell, for each of some sums of shares, whether it is one but for rounding."""
    return abs(totals - 1) <= SUM_TOLERANCE


def normalized(weights: np.ndarray, axis: int = 0) -> np.ndarray:
    """Set negative weights to 0 and divide by the sum; NaN where none is positive.

    A lone cover is clipped to 0–1, never rescaled to one.
    """
    if weights.shape[axis] == 1:
        return weights.clip(0, 1)
    positive = np.maximum(weights, 0)
    total = positive.sum(axis=axis, keepdims=True)
    return positive / np.where(total > 0, total, np.float32(np.nan))


def unit_of_shares(
    values: np.ndarray | da.Array, source: str, remedy: str, *, may_be_percent: bool = True
) -> tuple[int, bool]:
    """Tell whether (cover, ...) values are 0–1 or percent, and refuse those that are neither.

    Returns the value of a whole pixel, 1 or 100, and whether most pixels with any cover sum to it.
    """
    limit = 1 + SUM_TOLERANCE
    tallies = _of_parts(_tally, values)
    lows, tops, counts = (np.array(part) for part in zip(*tallies, strict=True))
    low, highs, (small, large, labelled, *whole) = lows.min(), tops.max(axis=0), counts.sum(axis=0)
    high = highs.max()
    unit = 100 if may_be_percent and large else 1
    if low < -SUM_TOLERANCE * unit or high > limit * unit:
        raise InputError(
            f"{source} has fractions from {low:g} to {high:g}, which are neither 0–1 nor "
            f"percent. {remedy}"
        )
    mostly_whole = bool(whole[unit == 100] > labelled / 2)
    if unit == 100 and small > large and not mostly_whole:
        raise InputError(f"{source} has fractions that are mostly 0–1, but also {high:g}. {remedy}")
    if unit == 100 and (in_one := (highs > 0) & (highs <= limit)).any():
        raised = sum(_of_parts(_whole_pixels, values, np.where(in_one, 1, 0.01)))
        if raised > max(labelled / 2, whole[1]):
            raise InputError(
                f"{source} has some covers in percent and some in 0–1. Write them all in one unit."
            )
    return unit, mostly_whole


def _of_parts(
    step: Callable[..., Any], values: np.ndarray | da.Array, *arguments: Any
) -> list[Any]:
    """Apply a step of `reduce_blocks` to each chunk, or to the whole of an array in memory."""
    if isinstance(values, np.ndarray):
        return [step(values, None, *arguments)]
    return reduce_blocks(step, [values.rechunk({0: -1})], *arguments, label="Reading fractions")


def _tally(values: np.ndarray, _: Any) -> tuple[float, np.ndarray, list[int]]:
    """Find the lowest value and each cover's highest, and count what tells the unit."""
    known, totals = values.reshape(len(values), -1), values.sum(axis=0)
    if not np.isfinite(totals).all():
        known = np.where(np.isfinite(known), known, 0)
    signs = [(known > 0) & (known < 1), known > 1 + SUM_TOLERANCE, totals > 0]
    signs += [sums_to_one(totals / unit) for unit in (1, 100)]
    return known.min(), known.max(axis=1), [int(np.count_nonzero(sign)) for sign in signs]


def _whole_pixels(values: np.ndarray, _: Any, factors: np.ndarray) -> int:
    return int(sums_to_one((values.T * factors).sum(axis=-1)).sum())


def as_shares(values: np.ndarray, source: str) -> np.ndarray:
    """Bring (sample, cover) fractions in 0–1 or in percent to 0–1."""
    if not values.size:
        return values
    remedy = "Write them all as 0–1 or all in percent, or open them as a quantity."
    unit, mostly_whole = unit_of_shares(np.ascontiguousarray(values.T), source, remedy)
    if unit == 1:
        return values.clip(0, 1)
    # In a raster such a pixel is barely labelled. In a table it is a row in the other unit.
    if mostly_whole and values.shape[1] > 1 and sums_to_one(values.sum(axis=1)).any():
        raise InputError(
            f"{source} has fractions in percent, but some rows add up only as 0–1. {remedy}"
        )
    return (values / 100).clip(0, 1)


def largest_cover(
    shares: np.ndarray, threshold: float | None = None, *, remainder: bool = False
) -> np.ndarray:
    """Harden (cover, ...) shares to the position of the largest, the first of equals.

    The position is one past the last cover where none reaches a ``threshold``, or, with
    ``remainder``, where the covers leave more of the pixel over than any of them takes.
    """
    shares = shares.astype(np.float32, copy=False)
    most = shares.max(axis=0)
    # NumPy's argmax is slow across the first axis, so count the covers that come before the winner.
    behind, passed = np.ones(most.shape, bool), np.zeros(most.shape, np.uint16)
    for share in shares[:-1]:
        behind &= share < most
        passed += behind
    winner = passed.astype(np.intp)
    if threshold is None and not remainder:
        return winner
    needed = 1 - shares.sum(axis=0) if threshold is None else np.float32(threshold)
    return np.where(most >= needed, winner, len(shares))
