"""Training and running small networks of two hidden layers, in float32.

All arithmetic is one matrix product that stays in registers. Training has units in the vector
lanes, and mapping has pixels there, so that no pixel's answer depends on its neighbours. Weights
are (from, to). The last input and the last unit of each hidden layer are a constant 1, whose
weights are the biases. Callers allocate, which keeps the kernels quick to compile.
"""

import numpy as np

from fracdask.kernels.jit import lean_kernel, subroutine
from fracdask.kernels.simd.arithmetic import Lanes, access, clip, exp2, log, total, where

LANES = 16  # the columns of a product come in so many
ROWS = 4  # and its rows in so many
_LOG2_E = 1.4426950408889634
_CORNER = 0.02  # the absolute error is rounded within this of zero
_FARTHEST = np.float32(1e4)  # deviations, beyond which float32 might overflow
_load, _store, _filled = access(lambda dtype: Lanes(dtype, LANES))


@subroutine
def _product(left: np.ndarray, down: int, along: int, right: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out`` with a matrix times ``right``; the matrix has these strides in ``left``."""
    inner, columns = right.shape
    flat = left.flat
    for row in range(0, out.shape[0], ROWS):
        for column in range(0, columns, LANES):
            a = b = c = d = _filled(out, 0)
            for step in range(inner):
                values, first = _load(right, step * columns + column), row * down + step * along
                a = values * flat[np.uint64(first)] + a
                b = values * flat[np.uint64(first + down)] + b
                c = values * flat[np.uint64(first + 2 * down)] + c
                d = values * flat[np.uint64(first + 3 * down)] + d
            first = row * columns + column
            _store(out, first, a)
            _store(out, first + columns, b)
            _store(out, first + 2 * columns, c)
            _store(out, first + 3 * columns, d)


@subroutine
def _activate(values: np.ndarray, slopes: np.ndarray, first: int, step: int) -> None:
    """Apply a rectifier that is rounded from -1 to 1, and keep its slopes.

    Every ``step``-th value from ``first`` on becomes the constant.
    """
    for at in range(0, values.size, LANES):
        value = _load(values, at)
        slope = clip(value, -1.0, 1.0) * 0.5 + 0.5
        _store(slopes, at, slope)
        _store(values, at, where(value > 1.0, value, slope * slope))
    for at in range(first, values.size, step):
        values.flat[at], slopes.flat[at] = 1, 0


@subroutine
def _back(
    gradient: np.ndarray, weights: np.ndarray, room: np.ndarray, slopes: np.ndarray, out: np.ndarray
) -> None:
    """Carry a (sample, to) gradient back through a layer; ``room`` is (to, from)."""
    for row in range(weights.shape[0]):
        for column in range(weights.shape[1]):
            room[column, row] = weights[row, column]
    _product(gradient, gradient.shape[1], np.int64(1), room, out)
    for at in range(0, out.size, LANES):
        _store(out, at, _load(out, at) * _load(slopes, at))


@subroutine
def _share_gradient(scores: np.ndarray, truth: np.ndarray, absolute: float) -> None:
    """Turn (sample, output) scores into the gradient of the loss of their softmax.

    The loss is ``absolute`` parts of absolute error, and else cross-entropy. A negative truth
    marks padding.
    """
    width = scores.shape[1]
    for sample in range(scores.shape[0]):
        start, top = sample * width, scores[sample, 0]
        for output in range(1, width):
            if truth[sample, output] < 0:
                break
            top = scores[sample, output] if scores[sample, output] > top else top
        whole = mean = np.float32(0)
        for at in range(start, start + width, LANES):
            true = _load(truth, at)
            odds = exp2(where(true < 0.0, -100.0, (_load(scores, at) - top) * _LOG2_E))
            _store(scores, at, odds + 1e-9)  # which keeps products clear of denormals
            whole += total(odds)
        for at in range(start, start + width, LANES):
            share = _load(scores, at) / whole
            _store(scores, at, share)
            mean += total(share * clip((share - _load(truth, at)) * (1 / _CORNER), -1.0, 1.0))
        for at in range(start, start + width, LANES):
            share, true = _load(scores, at), _load(truth, at)
            pull = share * (clip((share - true) * (1 / _CORNER), -1.0, 1.0) - mean)
            slope = (share - true) * (1 - absolute) + pull * absolute
            _store(scores, at, where(true < 0.0, 0.0, slope))


@subroutine
def _adam(state: np.ndarray, rate: float, decay: float) -> None:
    """Take a step; ``state`` is the weights, their gradient, and its two running moments."""
    weights, gradient, mean, square = state[0], state[1], state[2], state[3]
    step, kept = np.float32(rate), np.float32(1 - decay * rate)
    for i in range(weights.size):
        slope = gradient[i] + np.float32(1e-15)  # idle weights' moments would become denormal
        mean[i] += np.float32(0.1) * (slope - mean[i])
        square[i] += np.float32(0.01) * (slope * slope - square[i])
        weights[i] = weights[i] * kept - step * mean[i] / (np.sqrt(square[i]) + np.float32(1e-6))


@lean_kernel
def descend(
    inputs: np.ndarray,
    targets: np.ndarray,
    batches: np.ndarray,
    noise: np.ndarray,
    rates: np.ndarray,
    decay: float,
    shares: bool,
    absolute: float,
    state: np.ndarray,
    layers: tuple,
    work: tuple,
) -> None:
    """Train one network by Adam, on (step, row) ``batches`` of inputs with rows of ``noise`` added.

    ``layers`` are views of ``state``: the three weights, and then their gradients. Outputs that are
    not ``shares`` are fitted by least squares.
    """
    batch, truth, low, low_slopes, high, high_slopes, scores, second_room, last_room = work
    width, units, outputs, one = batch.shape[1], low.shape[1], truth.shape[1], np.int64(1)
    for step in range(batches.shape[0]):
        for row in range(batches.shape[1]):
            sample, jitter = batches[step, row], (step * 67 + row * 7) % noise.shape[0]
            for column in range(width):
                batch[row, column] = inputs[sample, column] + noise[jitter, column]
            for at in range(0, outputs, LANES):
                _store(truth, row * outputs + at, _load(targets, sample * outputs + at))
        _product(batch, width, one, layers[0], low)
        _activate(low, low_slopes, units - 1, units)
        _product(low, units, one, layers[1], high)
        _activate(high, high_slopes, units - 1, units)
        _product(high, units, one, layers[2], scores)
        if shares:
            _share_gradient(scores, truth, absolute)
        else:
            for at in range(0, scores.size, LANES):
                _store(scores, at, _load(scores, at) - _load(truth, at))
        _product(high, one, units, scores, layers[5])
        _back(scores, layers[2], last_room, high_slopes, high)
        _product(low, one, units, high, layers[4])
        _back(high, layers[1], second_room, low_slopes, low)
        _product(batch, one, width, low, layers[3])
        _adam(state, rates[step], decay)


@subroutine
def _copy(source: np.ndarray, start: int, target: np.ndarray, to: int, count: int) -> None:
    """Copy ``count`` values between flat positions."""
    whole = count - count % LANES
    for at in range(0, whole, LANES):
        _store(target, to + at, _load(source, start + at))
    for at in range(whole, count):
        target.flat[to + at] = source.flat[start + at]


@subroutine
def _add_softmax(scores: np.ndarray, outputs: int, sums: np.ndarray) -> None:
    """Add the softmax of the first rows of (output, pixel) scores."""
    tile = scores.shape[1]
    for column in range(0, tile, LANES):
        top, whole = _load(scores, column), _filled(scores, 0)
        for at in range(column, outputs * tile, tile):
            top = where(_load(scores, at) > top, _load(scores, at), top)
        for at in range(column, outputs * tile, tile):
            odds = exp2((_load(scores, at) - top) * _LOG2_E)
            _store(scores, at, odds)
            whole += odds
        scale = 1.0 / whole
        for at in range(column, outputs * tile, tile):
            _store(sums, at, _load(scores, at) * scale + _load(sums, at))


@lean_kernel
def run(
    pixels: np.ndarray,
    knee: np.ndarray,
    centre: np.ndarray,
    gain: np.ndarray,
    axes: np.ndarray,
    layers: tuple,
    shares: bool,
    work: tuple,
    out: np.ndarray,
) -> None:
    """Fill (output, pixel) with the sum of several networks, whose ``layers`` are stacked.

    Their inputs are the standardised pixels along (band, input) ``axes``, as `Whitening` has it.
    """
    first, second, last = layers
    bands, inputs, low, high, slopes, scores, sums = work
    tile, units, one = bands.shape[1], low.shape[0], np.int64(1)
    for start in range(0, pixels.shape[1], tile):
        count = tile if start + tile < pixels.shape[1] else pixels.shape[1] - start
        for band in range(pixels.shape[0]):
            _copy(pixels, band * pixels.shape[1] + start, bands, band * tile, count)
            bend, middle, factor = knee[band], centre[band], gain[band]
            for at in range(band * tile, band * tile + count, LANES):
                value = _load(bands, at)
                if bend > 0:
                    value = log(where(value + bend > bend * 0.5, value + bend, bend * 0.5))
                value = (value - middle) * factor
                value = where(value > -_FARTHEST, value, -_FARTHEST)
                _store(bands, at, where(value < _FARTHEST, value, _FARTHEST))
        _product(axes, one, axes.shape[1], bands, inputs)
        for at in range(0, tile, LANES):
            _store(inputs, inputs.size - tile + at, 1.0)
        for at in range(0, sums.size, LANES):
            _store(sums, at, 0.0)
        for member in range(first.shape[0]):
            _product(first[member], one, units, inputs, low)
            _activate(low, slopes, low.size - tile, one)
            _product(second[member], one, units, low, high)
            _activate(high, slopes, low.size - tile, one)
            _product(last[member], one, last.shape[2], high, scores)
            if shares:
                _add_softmax(scores, out.shape[0], sums)
            else:
                for at in range(0, sums.size, LANES):
                    _store(sums, at, _load(scores, at) + _load(sums, at))
        for output in range(out.shape[0]):
            _copy(sums, output * tile, out, output * out.shape[1] + start, count)
