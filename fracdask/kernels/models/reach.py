"""Telling whether any of many centres is within reach of a point, by stopping at the first."""

import numpy as np

from fracdask.kernels.jit import kernel
from fracdask.kernels.simd.arithmetic import Lanes, access, anywhere

BLOCK = 64  # centres, which run in the vector lanes
_load, _, _ = access(lambda dtype: Lanes(dtype, BLOCK), step=BLOCK)


@kernel
def within_reach(
    points: np.ndarray, blocks: np.ndarray, point: np.ndarray, out: np.ndarray
) -> None:
    """Mark the (axis, point) that have a centre within reach; ``point`` is room for one.

    ``blocks`` is (block, axis + 1, BLOCK): twice each centre, and then the square of the reach less
    that of the centre's length.
    """
    axes = points.shape[0]
    for index in range(points.shape[1]):
        square = np.float32(0)
        for axis in range(axes):
            point[axis] = points[axis, index]
            square += point[axis] * point[axis]
        out[index] = False
        for first in range(0, blocks.shape[0] * (axes + 1), axes + 1):
            room = _load(blocks, first + axes)
            for axis in range(axes):
                room = _load(blocks, first + axis) * point[axis] + room
            if anywhere(room >= square):
                out[index] = True
                break
