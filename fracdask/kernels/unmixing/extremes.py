"""The points that lie farthest in some directions."""

import numpy as np

from fracdask.kernels.jit import kernel

_TILE = 256


@kernel
def raise_records(
    points: np.ndarray, first: int, directions: np.ndarray, records: np.ndarray, holders: np.ndarray
) -> None:
    """Note how far finite (axis, point) reach along each direction, where that beats its record.

    ``holders`` gets the number of the earliest such point, counted on from ``first``.
    """
    along = np.empty(_TILE)
    for start in range(0, points.shape[1], _TILE):
        size = min(_TILE, points.shape[1] - start)
        for direction in range(len(directions)):
            for i in range(size):
                along[i] = 0
            for axis in range(len(points)):
                weight, values = directions[direction, axis], points[axis, start:]
                for i in range(size):
                    along[i] += weight * values[i]
            record, beyond = records[direction], 0
            for i in range(size):
                beyond += along[i] > record
            for i in range(size if beyond else 0):
                if records[direction] < along[i] < np.inf:
                    records[direction], holders[direction] = along[i], first + start + i
