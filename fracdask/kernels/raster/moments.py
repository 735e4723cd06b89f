"""The count, mean and spread of some values."""

import numpy as np

from fracdask.kernels.jit import fast_kernel


@fast_kernel
def finite_moments(values: np.ndarray) -> tuple[float, float, float]:
    """Give the count, the mean and the summed squared deviations of flat finite values."""
    count = total = squares = 0.0
    for i in range(values.size):
        finite = abs(values[i]) < np.inf
        count += 1.0 if finite else 0.0
        total += np.float64(values[i]) if finite else 0.0
    mean = total / max(count, 1.0)
    for i in range(values.size):
        deviation = values[i] - mean if abs(values[i]) < np.inf else 0.0
        squares += deviation * deviation
    return count, mean, squares
