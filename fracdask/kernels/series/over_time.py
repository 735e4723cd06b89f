"""Statistics of (date, pixel) with the pixels in the lanes. What is not finite is a gap."""

import functools

import numpy as np

from fracdask.kernels.jit import inline, kernel
from fracdask.kernels.simd.arithmetic import where
from fracdask.kernels.simd.lanes import WIDTH, load, store

_VECTORS = 4  # of pixels in a tile, which with all its dates should stay in the nearest cache
_TILE = _VECTORS * WIDTH
_GAP = np.float32(np.inf)  # sorts last


@functools.lru_cache(maxsize=256)
def sorting_network(size: int) -> np.ndarray:
    """List the (first, second) places that Batcher's merge exchange puts in order, in turn."""
    places, pairs = np.arange(size), [np.empty((0, 2), np.int64)]
    powers = [1 << bit for bit in reversed(range(max(size - 1, 0).bit_length()))]
    for power in powers:
        merges = [(larger - power, power) for larger in powers if larger > power]
        for distance, bit in [(power, 0), *merges]:
            first = places[((places & power) == bit) & (places + distance < size)]
            pairs.append(np.stack([first, first + distance], axis=1))
    return np.concatenate(pairs).astype(np.int32)


@inline
def _sort_tile(tile: np.ndarray, network: np.ndarray) -> None:
    for pair in range(len(network)):
        first, second = network[pair, 0] * _VECTORS, network[pair, 1] * _VECTORS
        for vector in range(_VECTORS):
            a, b = load(tile, first + vector), load(tile, second + vector)
            store(tile, first + vector, where(a < b, a, b))
            store(tile, second + vector, where(b < a, a, b))


@kernel
def percentiles(
    values: np.ndarray, network: np.ndarray, shares: np.ndarray, out: np.ndarray
) -> None:
    """Fill (share + 1, pixel) with the linear quantiles at ``shares``, and then the count."""
    dates, pixels = values.shape
    tile, counts = np.zeros((dates, _TILE), np.float32), np.zeros(_TILE, np.int32)
    ranks = np.outer(shares, np.maximum(np.arange(dates + 1) - 1.0, 0))  # by share and count
    below, above = np.floor(ranks).astype(np.uint32), np.ceil(ranks).astype(np.uint32)
    ranks -= below
    for start in range(0, pixels, _TILE):
        width = min(_TILE, pixels - start)
        counts[:] = 0
        for date in range(dates):
            source, target = values[date, start : start + width], tile[date]
            for i in range(width):
                seen = abs(source[i]) < _GAP
                target[i] = source[i] if seen else _GAP
                counts[i] += seen
        _sort_tile(tile, network)
        for share in range(len(shares)):
            result = out[share, start : start + width]
            for i in range(width):
                count = np.uint32(counts[i])
                low, high = tile[below[share, count], i], tile[above[share, count], i]
                result[i] = low + (high - low) * ranks[share, count]  # NaN if both are gaps
        out[-1, start : start + width] = counts[:width]


@kernel
def moments(values: np.ndarray, out: np.ndarray) -> None:
    """Fill (3, pixel) with the mean, the standard deviation and the count."""
    dates, pixels = values.shape
    sums = np.empty((3, 4 * _TILE))
    for start in range(0, pixels, sums.shape[1]):
        width = min(sums.shape[1], pixels - start)
        sums[:] = 0
        means, squares, counts = sums[0], sums[1], sums[2]
        for date in range(dates):
            source = values[date, start : start + width]
            for i in range(width):
                seen = abs(source[i]) < _GAP
                means[i] += source[i] if seen else np.float32(0)
                counts[i] += 1.0 if seen else 0.0
        means /= counts
        for date in range(dates):
            source = values[date, start : start + width]
            for i in range(width):
                squares[i] += (source[i] - means[i]) ** 2 if abs(source[i]) < _GAP else 0.0
        for i in range(width):
            out[0, start + i] = means[i]
            out[1, start + i] = np.sqrt(squares[i] / counts[i])
            out[2, start + i] = counts[i]


@kernel
def distance_sums(values: np.ndarray, out: np.ndarray) -> None:
    """Fill (date, pixel) with each spectrum's summed distance to the others of (band, date, pixel).

    A date that lacks a band is left out of the sums, and gets NaN.
    """
    bands, dates, pixels = values.shape
    tile = np.zeros((dates, bands, _TILE), np.float32)
    sums, squares = np.empty((dates, _TILE), np.float32), np.empty(_TILE, np.float32)
    for start in range(0, pixels, _TILE):
        width = min(_TILE, pixels - start)
        sums[:] = 0
        for date in range(dates):
            for band in range(bands):
                source, target = values[band, date, start : start + width], tile[date, band]
                for i in range(width):
                    target[i] = source[i]
                    sums[date, i] += source[i] - source[i]  # NaN for a gap
        for date in range(dates):
            for other in range(date):
                for vector in range(_VECTORS):
                    here, there = date * bands * _VECTORS, other * bands * _VECTORS
                    step = load(tile, here + vector) - load(tile, there + vector)
                    total = step * step
                    for at in range(vector + _VECTORS, bands * _VECTORS, _VECTORS):
                        step = load(tile, here + at) - load(tile, there + at)
                        total += step * step
                    store(squares, vector, total)
                first, second = sums[date], sums[other]
                for i in range(_TILE):
                    distance = np.sqrt(squares[i]) if squares[i] < _GAP else np.float32(0)
                    first[i] += distance
                    second[i] += distance
        out[:, start : start + width] = sums[:, :width]
