"""Arrays that suit vector loads."""

import math

import numpy as np
from numpy.typing import DTypeLike


def padded(size: int, multiple: int) -> int:
    """Round a size up."""
    return size + -size % multiple


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Allocate floats that start on a cache line."""
    size = math.prod(shape)
    room = np.zeros(size + 16, dtype)
    return room[-room.ctypes.data % 64 // room.itemsize :][:size].reshape(shape)
