"""Weighted statistics of runs of pixels, which merge across chunks without loss."""

import numpy as np

from fracdask.kernels.jit import inline, kernel
from fracdask.kernels.simd.arithmetic import where
from fracdask.kernels.simd.packets import QUAD
from fracdask.kernels.simd.quads import filled, load, quad, store

WEIGHT, MEAN, SQUARES, MINIMUM, MAXIMUM, _PIVOT = range(6)
_U = np.uint64


def no_moments(layers: int, objects: int) -> np.ndarray:
    """Return the (layer, object, statistic) moments of no pixels."""
    moments = np.zeros((layers, objects, 5))
    moments[..., MINIMUM], moments[..., MAXIMUM] = np.inf, -np.inf
    return moments


@kernel
def measure_runs(
    values: np.ndarray,
    owners: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    weights: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Fill moments from runs of (layer, pixel) values, skipping those that are not finite.

    ``SQUARES`` sums squared deviations from the mean. Four layers go through the lanes at a time.
    """
    last, objects = len(values) - 1, moments.shape[1]
    sums = np.empty((objects, _PIVOT + 1, QUAD))  # about a pivot: each object's first value
    for layer in range(0, len(values), QUAD):
        a, b = values[layer], values[min(layer + 1, last)]
        c, d = values[min(layer + 2, last)], values[min(layer + 3, last)]
        for row in range(0, objects * (_PIVOT + 1), _PIVOT + 1):
            for statistic in (WEIGHT, MEAN, SQUARES, _PIVOT):
                store(sums, row + statistic, 0)
            store(sums, row + MINIMUM, np.inf)
            store(sums, row + MAXIMUM, -np.inf)
        for run in range(len(owners)):
            row = owners[run] * (_PIVOT + 1)
            low, high = load(sums, row + MINIMUM), load(sums, row + MAXIMUM)
            count = total = squares = filled(sums, 0)
            pivot = load(sums, row + _PIVOT)
            for pixel in range(_U(starts[run]), _U(starts[run] + lengths[run])):
                value = quad(a[pixel], b[pixel], c[pixel], d[pixel])
                value += value * 0  # which makes an infinity NaN
                pivot = where(low > high, value, pivot)
                low, high = where(value < low, value, low), where(value > high, value, high)
                finite = value >= low
                deviation = where(finite, value - pivot, 0)
                count += where(finite, filled(sums, 1), 0)
                total += deviation
                squares += deviation * deviation
            store(sums, row + WEIGHT, load(sums, row + WEIGHT) + weights[run] * count)
            store(sums, row + MEAN, load(sums, row + MEAN) + weights[run] * total)
            store(sums, row + SQUARES, load(sums, row + SQUARES) + weights[run] * squares)
            store(sums, row + MINIMUM, low)
            store(sums, row + MAXIMUM, high)
            store(sums, row + _PIVOT, pivot)
        for lane in range(min(QUAD, len(values) - layer)):
            for owner in range(objects):
                for statistic in range(_PIVOT):
                    moments[layer + lane, owner, statistic] = sums[owner, statistic, lane]
                _centre(moments, layer + lane, owner, sums[owner, _PIVOT, lane])


@inline
def _centre(moments: np.ndarray, layer: int, owner: int, pivot: float) -> None:
    """Turn sums about a pivot into the mean, and the squares about it."""
    if moments[layer, owner, WEIGHT]:
        shift = moments[layer, owner, MEAN] / moments[layer, owner, WEIGHT]
        moments[layer, owner, SQUARES] -= shift * moments[layer, owner, MEAN]
        moments[layer, owner, MEAN] = pivot + shift


@kernel
def measure_places(
    width: int,
    corner: tuple[int, int],
    owners: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    weights: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Fill `no_moments`, but for the extremes, for the row, the column and the sum of the two.

    The runs lie in a window of this ``width``, whose first pixel is at ``corner``.
    """
    pivots = np.zeros((moments.shape[1], 2))
    for run in range(len(owners)):
        owner, length = owners[run], lengths[run]
        row, column = divmod(_U(starts[run]), _U(width))
        down, across = np.float64(row), column + (length - 1) / 2
        if not moments[0, owner, WEIGHT]:
            pivots[owner, 0], pivots[owner, 1] = down, across
        down, across = down - pivots[owner, 0], across - pivots[owner, 1]
        weight, along = weights[run] * length, (length * length - 1) / 12
        offsets, variances = (down, across, down + across), (0.0, along, along)
        for layer in range(3):
            moments[layer, owner, WEIGHT] += weight
            moments[layer, owner, MEAN] += weight * offsets[layer]
            moments[layer, owner, SQUARES] += weight * (offsets[layer] ** 2 + variances[layer])
    for owner in range(len(pivots)):
        down, across = corner[0] + pivots[owner, 0], corner[1] + pivots[owner, 1]
        for layer, pivot in enumerate((down, across, down + across)):
            _centre(moments, layer, owner, pivot)


@kernel
def count_sides(
    ids: np.ndarray, owners: np.ndarray, starts: np.ndarray, lengths: np.ndarray, sides: np.ndarray
) -> None:
    """Add to (2, object) the pixel sides on the outlines of (y, x) ids, along x and along y."""
    flat, width = ids.reshape(-1), _U(ids.shape[1])
    for run in range(len(owners)):
        start, tops = _U(starts[run]), lengths[run]
        if start >= width:
            for pixel in range(start, start + _U(lengths[run])):
                tops -= flat[pixel - width] == flat[start]
        sides[0, owners[run]] += 2 * tops  # a segment has as many exposed bottoms as tops
        sides[1, owners[run]] += 2


@kernel
def pool_moments(part: np.ndarray, places: np.ndarray, whole: np.ndarray) -> None:
    """Add the moments of a chunk's objects to those at their ``places`` among all objects."""
    for layer in range(len(part)):
        for row in range(len(places)):
            place, weight = places[row], part[layer, row, WEIGHT]
            if weight:
                before = whole[layer, place, WEIGHT]
                gap = part[layer, row, MEAN] - whole[layer, place, MEAN]
                share = weight / (before + weight)
                whole[layer, place, WEIGHT] += weight
                whole[layer, place, MEAN] += gap * share
                whole[layer, place, SQUARES] += part[layer, row, SQUARES] + gap**2 * before * share
                low, high = whole[layer, place, MINIMUM], whole[layer, place, MAXIMUM]
                whole[layer, place, MINIMUM] = min(low, part[layer, row, MINIMUM])
                whole[layer, place, MAXIMUM] = max(high, part[layer, row, MAXIMUM])
