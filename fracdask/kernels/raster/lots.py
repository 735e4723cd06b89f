"""A random lot for each number, which depends on nothing but that number and a seed."""

import numpy as np

from fracdask.kernels.jit import inline, kernel


@inline
def _lot(number: int, odds: np.ndarray) -> np.uint64:
    lot = np.uint64(number)
    for i in range(3):
        lot = (lot + odds[i]) * odds[i]
        lot ^= lot >> np.uint64(29)
    return lot


@kernel
def lots_up_to(
    numbers: np.ndarray, odds: np.ndarray, limit: np.uint64, positions: np.ndarray, lots: np.ndarray
) -> int:
    """List the numbers whose lot is at most ``limit``; ``odds`` are three odd random numbers."""
    count = 0
    for i in range(numbers.size):
        lot = _lot(numbers[i], odds)
        positions[count], lots[count] = i, lot
        count += lot <= limit
    return count
