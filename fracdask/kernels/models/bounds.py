"""Widening intervals by errors that are looked up in bins of the prediction."""

import numpy as np

from fracdask.kernels.jit import lean_kernel
from fracdask.kernels.simd.arithmetic import where
from fracdask.kernels.simd.runs import LANES, filled, load, store


@lean_kernel
def widen(
    values: np.ndarray,
    edges: np.ndarray,
    errors: np.ndarray,
    limits: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
) -> None:
    """Make bounds hold each value plus its bin's (low or high, bin) ``errors``, cut to a range.

    ``limits`` are the least value that is widened, and the ends of the range. A value whose errors
    do not reach the range is left alone. There are at least `LANES` values.
    """
    gate, low, high = limits[0], limits[1], limits[2]
    for first in range(0, values.size, LANES):
        at = min(first, values.size - LANES)
        value = load(values, at)
        below, above = filled(values, errors[0, 0]), filled(values, errors[1, 0])
        for edge in range(edges.size):
            below = where(value > edges[edge], errors[0, edge + 1], below)
            above = where(value > edges[edge], errors[1, edge + 1], above)
        start, end = value + below, value + above
        start, end = where(start < low, low, start), where(end > high, high, end)
        possible = (value >= gate) & (start <= end)
        store(lower, at, where(possible & (start < load(lower, at)), start, load(lower, at)))
        store(upper, at, where(possible & (end > load(upper, at)), end, load(upper, at)))
