"""Arrays that suit vector loads."""

import numpy as np


def padded(size: int, multiple: int) -> int:
    """Round a size up."""
    return size + -size % multiple


def aligned_zeros(*shape: int) -> np.ndarray:
    """Allocate float32 that starts on a cache line."""
    size = int(np.prod(shape))
    room = np.zeros(size + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:size].reshape(shape)
