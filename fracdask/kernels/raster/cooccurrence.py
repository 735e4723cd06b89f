"""Haralick's textures, from a grey-level co-occurrence matrix that slides along each row."""

import numpy as np

from fracdask.kernels.jit import inline, kernel

LEVELS = 32
TEXTURES = ("contrast", "homogeneity", "entropy", "correlation")
_ONE = 2.0**32  # sums are whole numbers of this part, so they do not depend on where a row begins
_PAIRS, _DIFFERENCES, _CLOSENESS, _LOGS, _VALUES, _SQUARES = range(6)


@inline
def _count(
    a: int, b: int, sign: int, matrix: np.ndarray, sums: np.ndarray, tables: np.ndarray
) -> None:
    """Add a pair of levels to the symmetric matrix and its sums, or take it out."""
    if a < 0 or b < 0:
        return
    for cell in (a * LEVELS + b, b * LEVELS + a):
        sums[_LOGS] += tables[0, matrix[cell] + sign] - tables[0, matrix[cell]]
        matrix[cell] += sign
    sums[_PAIRS] += sign
    sums[_DIFFERENCES] += sign * (a - b) ** 2
    sums[_CLOSENESS] += sign * tables[1, abs(a - b)]
    sums[_VALUES] += sign * (a + b)
    sums[_SQUARES] += sign * (a * a + b * b)


@kernel
def _count_column(
    rows: np.ndarray,
    column: int,
    beside: int,
    sign: int,
    matrix: np.ndarray,
    sums: np.ndarray,
    tables: np.ndarray,
) -> None:
    """Count the pairs within a column, and those with the column ``beside``, unless it is -1."""
    for row in range(len(rows)):
        level = np.int64(rows[row, column])
        if row:
            _count(level, np.int64(rows[row - 1, column]), sign, matrix, sums, tables)
        if beside >= 0:
            for other in range(max(row - 1, 0), min(row + 2, len(rows))):
                _count(level, np.int64(rows[other, beside]), sign, matrix, sums, tables)


@kernel
def cooccurrence_textures(levels: np.ndarray, reach: int, out: np.ndarray) -> None:
    """Fill (texture, y, x) from the square within ``reach`` of each pixel; level -1 is no data.

    The matrix is symmetric, and pools neighbours in all four directions.
    """
    height, width = levels.shape
    tables = np.zeros((2, max(8 * (2 * reach + 1) ** 2, LEVELS)), np.int64)
    for k in range(tables.shape[1]):
        tables[0, k], tables[1, k] = _ONE * k * np.log(max(k, 1)), _ONE / (1 + k * k)
    matrix, sums = np.empty(LEVELS**2, np.int64), np.empty(6, np.int64)
    for y in range(height):
        rows = levels[max(y - reach, 0) : y + reach + 1]
        matrix[:], sums[:] = 0, 0
        for x in range(-reach, width):
            leaving, entering = x - reach - 1, x + reach
            if leaving >= 0:
                _count_column(rows, leaving, leaving + 1, -1, matrix, sums, tables)
            if entering < width:
                _count_column(rows, entering, entering - 1, 1, matrix, sums, tables)
            if x >= 0:
                _textures(levels[y, x], sums, out[:, y, x])


@inline
def _textures(level: int, sums: np.ndarray, out: np.ndarray) -> None:
    pairs = sums[_PAIRS]
    if level < 0:
        out[:] = np.nan
    elif pairs == 0:  # a lone pixel counts as even ground
        out[0], out[1], out[2], out[3] = 0, 1, 0, 1
    else:
        spread = 2 * pairs * sums[_SQUARES] - sums[_VALUES] ** 2
        out[0] = sums[_DIFFERENCES] / pairs
        out[1] = sums[_CLOSENESS] / _ONE / pairs
        out[2] = max(np.log(2 * pairs) - sums[_LOGS] / _ONE / (2 * pairs), 0)
        out[3] = 1 - 2 * pairs * sums[_DIFFERENCES] / spread if spread else 1
