"""Running the networks of `fracdask.kernels.models.networks` over pixels.

Pixels are in the vector lanes, so that no pixel's answer depends on its neighbours. They pass all
layers in tiles of (row, pixel).
"""

from typing import Any

import numpy as np

from fracdask.kernels.jit import keep_small, lean_kernel, subroutine
from fracdask.kernels.models.networks import LOG2_E, ROWS
from fracdask.kernels.simd.arithmetic import clip, exp2, log, where
from fracdask.kernels.simd.runs import LANES, filled, load, store

TILE = 64
_FARTHEST = 1e4  # deviations, beyond which float32 might overflow


@subroutine
def _rectified(value: Any) -> Any:
    """Apply the rectifier of training, in fewer steps since no slope is kept."""
    slope = clip(value * 0.5 + 0.5, 0.0, 1.0)
    return where(value > slope * slope, value, slope * slope)


@subroutine
def _layer(weights: np.ndarray, inputs: np.ndarray, hidden: bool, out: np.ndarray) -> None:
    """Carry a tile through (from, to) ``weights``, whose last row is the biases."""
    keep_small()
    last = weights.shape[0] - 1
    for row in range(0, weights.shape[1], ROWS):
        p, q, r, s = np.uint64(row), np.uint64(row + 1), np.uint64(row + 2), np.uint64(row + 3)
        for column in range(0, TILE, LANES):
            a, b = filled(out, weights[last, p]), filled(out, weights[last, q])
            c, d = filled(out, weights[last, r]), filled(out, weights[last, s])
            for step in range(last):
                values = load(inputs, step * TILE + column)
                a, b = values * weights[step, p] + a, values * weights[step, q] + b
                c, d = values * weights[step, r] + c, values * weights[step, s] + d
            if hidden:
                a, b, c, d = _rectified(a), _rectified(b), _rectified(c), _rectified(d)
            at = row * TILE + column
            store(out, at, a)
            store(out, at + TILE, b)
            store(out, at + 2 * TILE, c)
            store(out, at + 3 * TILE, d)


@lean_kernel
def run(
    pixels: np.ndarray,
    terms: np.ndarray,
    axes: np.ndarray,
    layers: tuple,
    shares: bool,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill (output, pixel) with the mean of several networks, whose ``layers`` are stacked.

    There is at least a `TILE` of pixels. ``terms`` are the knee, centre and gain of `Whitening`,
    and ``axes`` its axes as a layer. ``work`` is three tiles, each as deep as any layer.
    """
    keep_small()
    first, second, last = layers
    inputs, low, high = work[0], work[1], work[2]
    size, outputs, weight = pixels.shape[1], out.shape[0], 1 / first.shape[0]
    for due in range(0, size, TILE):
        start = min(due, size - TILE)
        for band in range(pixels.shape[0]):
            knee, centre, gain = terms[0, band], terms[1, band], terms[2, band]
            for column in range(0, TILE, LANES):
                value = load(pixels, band * size + start + column)
                if knee > 0:
                    value = log(where(value + knee > knee * 0.5, value + knee, knee * 0.5))
                value = (value - centre) * gain
                value = where(value > -_FARTHEST, value, -_FARTHEST)
                store(low, band * TILE + column, where(value < _FARTHEST, value, _FARTHEST))
        _layer(axes, low, np.bool_(False), inputs)
        for member in range(first.shape[0]):
            _layer(first[member], inputs, np.bool_(True), low)
            _layer(second[member], low, np.bool_(True), high)
            _layer(last[member], high, np.bool_(False), low)
            for column in range(0, TILE, LANES):
                scale = filled(low, weight)
                if shares:
                    top, whole = load(low, column), filled(low, 0)
                    for output in range(outputs):
                        score = load(low, output * TILE + column)
                        top = where(score > top, score, top)
                    for output in range(outputs):
                        odds = exp2((load(low, output * TILE + column) - top) * LOG2_E)
                        store(low, output * TILE + column, odds)
                        whole += odds
                    scale /= whole
                for output in range(outputs):
                    at = output * size + start + column
                    so_far = load(out, at) if member else filled(out, 0)
                    store(out, at, load(low, output * TILE + column) * scale + so_far)
