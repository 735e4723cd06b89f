"""Means over square windows.

Sums are float64, and nothing is subtracted from them, so a value leaves no trace beyond its window.
"""

import numpy as np

from fracdask.kernels.jit import kernel, lean_kernel
from fracdask.kernels.simd.arithmetic import where
from fracdask.kernels.simd.buffers import at_least
from fracdask.kernels.simd.doubles import LANES, load, splat, store

_WIDE_REACH = 8  # below it, plain sums are as fast, and compile sooner


def window_means(values: np.ndarray, reach: int, out: np.ndarray) -> None:
    """Fill ``out`` with the mean of the finite (y, x) values within ``reach`` of each.

    Any other value becomes NaN. ``out`` is contiguous.
    """
    if reach >= _WIDE_REACH:
        _average_widely(np.require(values, out.dtype, ["C", "W"]), reach, out)
        return
    wide, columns = at_least(values, LANES, out.dtype, np.nan), values.shape[1]
    means = out if columns >= LANES else np.empty_like(wide)
    _average(wide, reach, np.zeros((2, wide.shape[1] + 2 * reach)), means)
    if means is not out:
        out[:] = means[:, :columns]


@lean_kernel
def _average(values: np.ndarray, reach: int, down: np.ndarray, out: np.ndarray) -> None:
    """Sum and count down the columns into two rows of zeros with a margin, and then across."""
    (rows, columns), counts = values.shape, down.shape[1]
    for row in range(rows):
        for first in range(0, columns, LANES):
            x = min(first, columns - LANES)
            total = count = splat(0)
            for other in range(row - min(row, reach), min(row + reach + 1, rows)):
                value = load(values, other * columns + x)
                finite = value - value <= 0.0
                total += where(finite, value, 0.0)
                count += where(finite, splat(1), 0.0)
            store(down, reach + x, total)
            store(down, counts + reach + x, count)
        for first in range(0, columns, LANES):
            x = min(first, columns - LANES)
            total = count = splat(0)
            for beside in range(x, x + 2 * reach + 1):
                total, count = total + load(down, beside), count + load(down, counts + beside)
            value = load(values, row * columns + x)
            store(out, row * columns + x, total / count + (value - value))


@kernel
def _run_sums(terms: np.ndarray, size: int, work: np.ndarray, total: np.ndarray) -> None:
    """Sum runs of an odd ``size`` from runs that double in length, one for each binary digit."""
    runs, part, spare, span, done = terms, work[0], work[1], 1, 1
    for i in range(total.size):
        total[i] = terms[i]
    while 2 * span <= size:
        later = runs[span:]
        for i in range(later.size - span + 1):
            part[i] = runs[i] + later[i]
        runs, part, spare, span = part, spare, part, 2 * span
        if size & span:
            later, done = runs[done:], done + span
            for i in range(total.size):
                total[i] += later[i]


@kernel
def _add_row(values: np.ndarray, row: int, sums: np.ndarray, out: np.ndarray) -> None:
    """Add the finite values of a row, if there is such a row."""
    for x in range(out.size):
        value = values[row, x] if 0 <= row < len(values) else 0.0
        out[x] = sums[x] + (value if value - value == 0 else 0.0)


@kernel
def _average_widely(values: np.ndarray, reach: int, out: np.ndarray) -> None:
    """Do what `_average` does, in a time that hardly grows with the reach.

    The rows of a window are the tail of one group of rows and the head of the next.
    """
    (rows, columns), size = values.shape, 2 * reach + 1
    work, tails = np.zeros((4, columns + 2 * reach)), np.zeros((size + 1, columns))
    down, down_count = work[0, reach:], work[1, reach:]
    head, total, count = np.empty(columns), np.empty(columns), np.empty(columns)
    for row in range(-reach, rows):
        for other, sign in ((row + reach, 1.0), (row - reach - 1, -1.0)):
            for x in range(columns if 0 <= other < rows else 0):
                down_count[x] += sign if values[other, x] - values[other, x] == 0 else 0.0
        if row < 0:
            continue
        if row % size == 0:
            head[:] = 0
            for i in range(size - 1, -1, -1):
                _add_row(values, row - reach + i, tails[i + 1], tails[i])
        for x in range(columns if row % size and row + reach < rows else 0):
            value = values[row + reach, x]
            head[x] += value if value - value == 0 else 0.0
        tail = tails[row % size]
        for x in range(columns):
            down[x] = tail[x] + head[x]
        _run_sums(work[0], size, work[2:], total)
        _run_sums(work[1], size, work[2:], count)
        for x in range(columns):
            out[row, x] = total[x] / count[x] + (values[row, x] - values[row, x])
