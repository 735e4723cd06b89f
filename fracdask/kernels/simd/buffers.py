"""Arrays that suit vector loads."""

import math

import numpy as np
from numpy.typing import DTypeLike


def padded(size: int, multiple: int) -> int:
    """Round a size up."""
    return size + -size % multiple


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Allocate an array that starts on a cache line."""
    size = math.prod(shape)
    room = np.zeros(size + 64, dtype)
    return room[-room.ctypes.data % 64 // room.itemsize :][:size].reshape(shape)


def at_least(
    pixels: np.ndarray, count: int, dtype: DTypeLike = np.float32, fill: float = 0
) -> np.ndarray:
    """Give contiguous (row, pixel), padded to ``count`` pixels if there are fewer.

    A kernel can then take whole vectors, of which the last overlaps the one before.
    """
    if pixels.shape[1] < count:
        pixels = np.pad(pixels, ((0, 0), (0, count - pixels.shape[1])), constant_values=fill)
    return np.require(pixels, dtype, ["C", "W"])
