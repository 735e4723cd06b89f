"""Making raw predictions into fractions."""

import numpy as np

from fracdask.kernels.jit import lean_kernel


@lean_kernel
def project_to_simplex(values: np.ndarray, work: np.ndarray) -> None:
    """Replace each column of (cover, pixel) by the nearest that is in [0, 1] and sums to one.

    Michelot's iteration: the shift that makes the kept covers sum to one rises until it drops
    no further cover, which takes at most one round a cover. Pixels run in the vector lanes,
    as many at a time as the three rows of ``work`` are long.
    """
    covers, pixels = values.shape
    shift, total, kept = work[0], work[1], work[2]
    for start in range(0, pixels, shift.size):
        size = shift.size if start + shift.size < pixels else pixels - start
        for i in range(size):
            shift[i], total[i], kept[i] = -np.inf, -1.0, 0.0
        for _ in range(covers):
            for cover in range(covers):
                for i in range(size):
                    value = values[cover, np.uint64(start + i)]
                    total[i] += value if value > shift[i] else 0.0
                    kept[i] += 1.0 if value > shift[i] else 0.0
            moved = False
            for i in range(size):
                raised = total[i] / (kept[i] if kept[i] > 1.0 else 1.0)
                moved |= raised > shift[i]
                shift[i], total[i], kept[i] = raised if raised > shift[i] else shift[i], -1.0, 0.0
            if not moved:
                break
        for cover in range(covers):
            for i in range(size):
                share = values[cover, np.uint64(start + i)] - shift[i]
                share = 0.0 if share < 0.0 else share
                values[cover, np.uint64(start + i)] = 1.0 if share > 1.0 else share
