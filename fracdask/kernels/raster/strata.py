"""Counting and finding the pixels of strata, row by row."""

import numpy as np

from fracdask.kernels.jit import kernel


@kernel
def count_rows(strata: np.ndarray, counts: np.ndarray) -> None:
    """Add each row's pixels to ``counts[row, stratum]``."""
    lanes = np.zeros((4, counts.shape[1]), np.int32)  # so that equal neighbours need not wait
    for row in range(len(strata)):
        for column in range(strata.shape[1]):
            lanes[column & 3, strata[row, column]] += 1
        for lane in range(4):
            for stratum in range(counts.shape[1]):
                counts[row, stratum] += lanes[lane, stratum]
                lanes[lane, stratum] = 0


@kernel
def find_in_rows(strata: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the column of each sorted (row, stratum, how many such pixels come before it)."""
    columns, column, passed = np.empty(len(wanted), np.int64), 0, 0
    for i in range(len(wanted)):
        row, stratum = wanted[i, 0], wanted[i, 1]
        if i and (row != wanted[i - 1, 0] or stratum != wanted[i - 1, 1]):
            column = passed = 0
        while passed <= wanted[i, 2] and column < strata.shape[1]:
            passed += strata[row, column] == stratum
            column += 1
        columns[i] = column - 1
    return columns
