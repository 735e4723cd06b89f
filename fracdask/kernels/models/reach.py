"""Telling whether any centre is within reach of a pixel, among those of the pixel's cell.

Cells are squares in the plane of two axes. Their centres come in groups, one in each vector lane.
"""

import numpy as np

from fracdask.kernels.jit import lean_kernel
from fracdask.kernels.simd.arithmetic import anywhere, where
from fracdask.kernels.simd.runs import LANES, filled, load, store


@lean_kernel
def mark_reached(
    pixels: np.ndarray,
    terms: np.ndarray,
    firsts: np.ndarray,
    groups: np.ndarray,
    packet: np.ndarray,
    reached: np.ndarray,
) -> None:
    """Mark each of at least `LANES` (band, pixel) that has a centre c with 2 x·c + constant ≥ |x|².

    ``terms`` gives each band its origin and gain, which make x, and its parts in the two axes,
    which count cells from the middle. ``firsts`` is where the groups of each (row, column) begin,
    with one more column for the end. ``groups`` is (group, band, lane): 2 c in an even number of
    bands, and then the constant. ``packet`` is (band, lane) zeros, with two more bands than that.
    """
    bands, size = pixels.shape
    even, rows, columns = groups.shape[1] - 1, firsts.shape[0], firsts.shape[1] - 1
    for first in range(0, size, LANES):
        start, norm = min(first, size - LANES), filled(packet, 0)
        down, across = filled(packet, rows / 2), filled(packet, columns / 2)
        for band in range(bands):
            x = (load(pixels, band * size + start) - terms[band, 0]) * terms[band, 1]
            store(packet, band * LANES, x)
            norm += x * x
            down, across = x * terms[band, 2] + down, x * terms[band, 3] + across
        store(packet, even * LANES, norm)
        # No centre reaches beyond the cells, so any cell serves there, and for NaN.
        store(packet, (even + 1) * LANES, where((down > 0.0) & (down < rows), down, 0.0))
        store(packet, (even + 2) * LANES, where((across > 0.0) & (across < columns), across, 0.0))
        for lane in range(LANES):
            row, column = np.uint32(packet[even + 1, lane]), np.uint32(packet[even + 2, lane])
            found = False
            for group in range(firsts[row, column], firsts[row, column + 1]):
                at = group * (even + 1) * LANES
                # Two sums, since each step of one waits for the last.
                a, b = load(groups, at + even * LANES), filled(packet, -packet[even, lane])
                for band in range(0, even, 2):
                    a += load(groups, at + band * LANES) * packet[np.uint64(band), lane]
                    b += load(groups, at + (band + 1) * LANES) * packet[np.uint64(band + 1), lane]
                if anywhere(a + b >= 0.0):
                    found = True
                    break
            reached[start + lane] = found
