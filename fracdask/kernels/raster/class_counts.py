"""Counting class codes in the cells of a coarser grid."""

import numpy as np

from fracdask.kernels.jit import keep_small, kernel, lean_kernel, subroutine
from fracdask.kernels.simd.packets import BYTES, PACKET, count_down, sum_bytes

_MOST_ROWS = 255  # what a uint8 column tally can hold
_STRIP_WIDTH = 1024  # a strip of one cell row this wide stays in the first-level cache
_NEARLY_ALL = 1 - 5e-7  # float32 shares of a whole cell add up to at least this


@subroutine
def _value_range(block: np.ndarray, top: int, bottom: int, left: int, right: int) -> tuple:
    low = high = block[top, left]
    for y in range(top, bottom):
        for x in range(left, right):
            code = block[y, np.uint64(x)]
            low, high = code if code < low else low, code if code > high else high
    return low, high


@subroutine
def _count_code(
    block: np.ndarray,
    code: int,
    top: int,
    bottom: int,
    edges: np.ndarray,
    tally: np.ndarray,
    out: np.ndarray,
) -> int:
    """Add one code's pixels in a strip to its cells ``out``, and return how many there were."""
    width, found = block.shape[1], 0
    for first in range(top, bottom, _MOST_ROWS):
        rows = min(_MOST_ROWS, bottom - first)
        for left in range(edges[0], edges[-1], PACKET):
            x = min(left, width - PACKET)
            count_down(block, first * width + x, width, rows, code, tally, x)
        for cell in range(edges.size - 1):
            x, right = edges[cell], edges[cell + 1]
            total = 0
            while right - x > BYTES:
                total, x = total + sum_bytes(tally, x, BYTES), x + BYTES
            total += sum_bytes(tally, x, right - x)
            out[cell] += np.float32(total)
            found += total
    return found


def count_codes(
    block: np.ndarray,
    row_edges: np.ndarray,
    column_edges: np.ndarray,
    codes: np.ndarray,
    layers: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Add each of ``codes`` in ``block`` to ``counts[layer, row, column]``.

    The block is contiguous and at least a `PACKET` wide. Cells lie between consecutive edges. A
    code whose layer is negative is known but not counted. Returns the number of pixels whose code
    is not in ``codes``.
    """
    cells = column_edges.size - 1
    step = max(1, _STRIP_WIDTH * cells // max(1, int(column_edges[-1] - column_edges[0])))
    work = np.zeros(block.shape[1] + BYTES, np.uint8), np.zeros(cells, counts.dtype)
    return _count_strips(block, row_edges, column_edges, step, codes, layers, *work, counts)


@lean_kernel
def _count_strips(
    block: np.ndarray,
    row_edges: np.ndarray,
    column_edges: np.ndarray,
    step: int,
    codes: np.ndarray,
    layers: np.ndarray,
    tally: np.ndarray,
    ignored: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Count in strips of ``step`` cells, skipping the codes that a strip cannot hold."""
    keep_small()
    strangers = 0
    for row in range(row_edges.size - 1):
        top, bottom = row_edges[row], row_edges[row + 1]
        for first in range(0, column_edges.size - 1, step):
            edges = column_edges[first : first + step + 1]
            left_over = (bottom - top) * (edges[-1] - edges[0])
            if left_over == 0:
                continue
            low, high = _value_range(block, top, bottom, edges[0], edges[-1])
            for i in range(codes.size):
                if left_over == 0 or codes[i] < low or codes[i] > high:
                    continue
                out = (counts[layers[i], row] if layers[i] >= 0 else ignored)[first:]
                if low == high:
                    for cell in range(edges.size - 1):
                        out[cell] += (bottom - top) * (edges[cell + 1] - edges[cell])
                    left_over = 0
                else:
                    left_over -= _count_code(block, codes[i], top, bottom, edges, tally, out)
            strangers += left_over
    return strangers


@kernel
def codes_to_layers(
    block: np.ndarray, codes: np.ndarray, layers: np.ndarray, out: np.ndarray
) -> int:
    """Write the layer of each pixel's code; return 1 at a code that is not in ``codes``, else 0."""
    recent = np.zeros(256, np.int64)  # by a code's last byte, where in ``codes`` it was last found
    for y in range(block.shape[0]):
        for x in range(block.shape[1]):
            code = block[y, x]
            at = recent[np.uint8(code)]
            if codes[at] != code:
                at = 0
                while at < codes.size and codes[at] != code:
                    at += 1
                if at == codes.size:
                    return 1
                recent[np.uint8(code)] = at
            out[y, x] = layers[at]
    return 0


@lean_kernel
def to_fractions(sums: np.ndarray, whole: float, least: float, add_up: bool) -> None:
    """Divide (layer, y, x) ``sums`` by the labelled area, and that, the last layer, by ``whole``.

    With ``add_up`` the labelled area is the sum of the other layers. Cells where it is 0 or under
    ``least`` become NaN.
    """
    last, rows, columns = sums.shape[0] - 1, sums.shape[1], sums.shape[2]
    for y in range(rows):
        labelled = sums[last, y]
        for layer in range(last if add_up else 0):
            for x in range(columns):
                labelled[x] += sums[layer, y, x]
        for layer in range(last):
            for x in range(columns):
                enough = (labelled[x] > 0) & (labelled[x] >= least)
                sums[layer, y, x] /= labelled[x] if enough else np.float32(np.nan)
        for x in range(columns):
            share = labelled[x] / np.float32(whole)
            labelled[x] = np.float32(1) if share > _NEARLY_ALL else share
