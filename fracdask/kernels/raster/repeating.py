"""Coarse pixels on a finer grid, and masks on planes."""

from typing import Any

import numpy as np

from fracdask.kernels.jit import kernel


@kernel
def repeat_into(
    source: np.ndarray, top: int, left: int, factor: int, fill: Any, out: np.ndarray
) -> None:
    """Copy a plane whose pixels are ``factor`` times as wide, and ``fill`` what it does not reach.

    Its corner lies at the row ``top`` and the column ``left`` of ``out``, or outside.
    """
    rows, columns = out.shape
    first = min(max(left, 0), columns)
    last = max(min(left + factor * source.shape[1], columns), first)
    line, made = np.empty(factor * source.shape[1], source.dtype), -1
    for row in range(rows):
        target, at = out[row], (row - top) // factor
        if at < 0 or at >= len(source):
            target[:] = fill
            continue
        values = source[at]
        if at != made and factor == 2:  # a constant lets the loop vectorise
            for i in range(values.size):
                line[2 * i] = line[2 * i + 1] = values[i]
        elif at != made and factor > 2:
            for i in range(values.size):
                for j in range(factor):
                    line[factor * i + j] = values[i]
        made = at
        target[:first], target[last:] = fill, fill
        wanted, inside = (line if factor > 1 else values)[first - left :], target[first:last]
        for i in range(inside.size):
            inside[i] = wanted[i]


@kernel
def repeat_layers(source: np.ndarray, top: int, left: int, factor: int, out: np.ndarray) -> None:
    """Do `repeat_into` for each layer of float32 (layer, row, column)."""
    for layer in range(len(source)):
        repeat_into(source[layer], top, left, factor, np.float32(np.nan), out[layer])


@kernel
def copy_where(source: np.ndarray, kept: np.ndarray, fill: Any, out: np.ndarray) -> None:
    """Copy the flat values that are ``kept``, and ``fill`` the others."""
    for i in range(out.size):
        value = source[i]  # read in any case, so that the loop vectorises
        out[i] = value if kept[i] else fill
