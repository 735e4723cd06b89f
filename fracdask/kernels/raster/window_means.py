"""Means over square windows, summed in an order that does not depend on a block's extent."""

import numpy as np

from fracdask.kernels.jit import lean_kernel
from fracdask.kernels.simd.arithmetic import where
from fracdask.kernels.simd.buffers import at_least
from fracdask.kernels.simd.doubles import LANES, load, splat, store


def window_means(values: np.ndarray, reach: int, work: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out`` with the mean of the finite (y, x) values within ``reach`` of each.

    Any other value becomes NaN. ``out`` is contiguous.
    """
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
