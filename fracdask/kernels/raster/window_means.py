"""Means over square windows, summed in an order that does not depend on a block's extent."""

import numpy as np

from fracdask.kernels.jit import kernel


@kernel
def window_means(values: np.ndarray, reach: int, work: np.ndarray, out: np.ndarray) -> None:
    """Average the finite (y, x) values within ``reach`` of each; any other becomes NaN.

    ``work`` is four float64 rows of zeros, each longer than a row by twice the reach.
    """
    rows, columns = values.shape
    down, down_count = work[0, reach:], work[1, reach:]
    total, count = work[2], work[3]
    for row in range(rows):
        for x in range(columns):
            down[x] = down_count[x] = total[x] = count[x] = 0
        for other in range(row - reach, row + reach + 1):
            if 0 <= other < rows:
                for x in range(columns):
                    value = values[other, x]
                    down[x] += value if value - value == 0 else 0.0
                    down_count[x] += 1.0 if value - value == 0 else 0.0
        for offset in range(2 * reach + 1):
            beside, beside_count = work[0, offset:], work[1, offset:]
            for x in range(columns):
                total[x] += beside[x]
                count[x] += beside_count[x]
        for x in range(columns):
            out[row, x] = total[x] / count[x] + (values[row, x] - values[row, x])
