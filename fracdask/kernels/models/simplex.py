"""Making raw predictions into fractions."""

import numpy as np

from fracdask.kernels.jit import lean_kernel
from fracdask.kernels.simd.arithmetic import anywhere, clip, where
from fracdask.kernels.simd.lanes import WIDTH, filled, load, store


@lean_kernel
def project_to_simplex(values: np.ndarray) -> None:
    """Replace each column of (cover, pixel) by the nearest that is in [0, 1] and sums to one.

    Michelot's iteration: the shift that makes the kept covers sum to one rises until it drops
    no further cover, which takes at most one round a cover. Pixels come in whole rows of lanes.
    """
    covers, rows = values.shape[0], values.shape[1] // WIDTH
    for row in range(rows):
        shift = filled(values, -np.inf)
        for _ in range(covers):
            total, kept = filled(values, -1), filled(values, 0)
            for cover in range(covers):
                value = load(values, cover * rows + row)
                total = where(value > shift, total + value, total)
                kept = where(value > shift, kept + 1.0, kept)
            raised = total / where(kept > 1.0, kept, 1.0)
            if not anywhere(raised > shift):
                break
            shift = where(raised > shift, raised, shift)
        for cover in range(covers):
            share = load(values, cover * rows + row) - shift
            store(values, cover * rows + row, clip(share, 0.0, 1.0))
