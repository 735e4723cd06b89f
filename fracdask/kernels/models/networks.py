"""Training small networks of two hidden layers, in float32.

All arithmetic is one matrix product that stays in registers, with units in the vector lanes.
Weights are (from, to). The last input and the last unit of each hidden layer are a constant 1,
whose weights are the biases.
"""

import numpy as np

from fracdask.kernels.jit import keep_small, lean_kernel, subroutine
from fracdask.kernels.simd.arithmetic import clip, exp2, total, where
from fracdask.kernels.simd.runs import LANES, filled, load, store

ROWS = 4  # the rows of a product come in so many, and its columns in whole lanes
LOG2_E = 1.4426950408889634
_CORNER = 0.02  # the absolute error is rounded within this of zero


@subroutine
def _product(left: np.ndarray, down: int, along: int, right: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out`` with a matrix times ``right``; the matrix has these strides in ``left``."""
    inner, columns = right.shape
    flat = left.flat
    for row in range(0, out.shape[0], ROWS):
        for column in range(0, columns, LANES):
            a = b = c = d = filled(out, 0)
            for step in range(inner):
                values, first = load(right, step * columns + column), row * down + step * along
                a = values * flat[np.uint64(first)] + a
                b = values * flat[np.uint64(first + down)] + b
                c = values * flat[np.uint64(first + 2 * down)] + c
                d = values * flat[np.uint64(first + 3 * down)] + d
            first = row * columns + column
            store(out, first, a)
            store(out, first + columns, b)
            store(out, first + 2 * columns, c)
            store(out, first + 3 * columns, d)


@subroutine
def _activate(values: np.ndarray, slopes: np.ndarray) -> None:
    """Apply a rectifier that is rounded from -1 to 1, and keep its slopes; set the constant."""
    keep_small()
    for at in range(0, values.size, LANES):
        value = load(values, at)
        slope = clip(value, -1.0, 1.0) * 0.5 + 0.5
        store(slopes, at, slope)
        store(values, at, where(value > 1.0, value, slope * slope))
    for sample in range(values.shape[0]):
        values[sample, -1], slopes[sample, -1] = 1, 0


@subroutine
def _back(
    gradient: np.ndarray, weights: np.ndarray, room: np.ndarray, slopes: np.ndarray, out: np.ndarray
) -> None:
    """Carry a (sample, to) gradient back through a layer; ``room`` is (to, from)."""
    keep_small()
    for row in range(weights.shape[0]):
        for column in range(weights.shape[1]):
            room[column, row] = weights[row, column]
    _product(gradient, gradient.shape[1], np.int64(1), room, out)
    for at in range(0, out.size, LANES):
        store(out, at, load(out, at) * load(slopes, at))


@subroutine
def _share_gradient(scores: np.ndarray, truth: np.ndarray, absolute: float) -> None:
    """Turn (sample, output) scores into the gradient of the loss of their softmax.

    The loss is ``absolute`` parts of absolute error, and else cross-entropy. A negative truth
    marks padding.
    """
    keep_small()
    width = scores.shape[1]
    for sample in range(scores.shape[0]):
        start, top = sample * width, scores[sample, 0]
        for output in range(1, width):
            if truth[sample, output] < 0:
                break
            top = scores[sample, output] if scores[sample, output] > top else top
        whole = mean = np.float32(0)
        for at in range(start, start + width, LANES):
            true = load(truth, at)
            odds = exp2(where(true < 0.0, -100.0, (load(scores, at) - top) * LOG2_E))
            store(scores, at, odds + 1e-9)  # which keeps products clear of denormals
            whole += total(odds)
        for at in range(start, start + width, LANES):
            share = load(scores, at) / whole
            store(scores, at, share)
            mean += total(share * clip((share - load(truth, at)) * (1 / _CORNER), -1.0, 1.0))
        for at in range(start, start + width, LANES):
            share, true = load(scores, at), load(truth, at)
            pull = share * (clip((share - true) * (1 / _CORNER), -1.0, 1.0) - mean)
            slope = (share - true) * (1 - absolute) + pull * absolute
            store(scores, at, where(true < 0.0, 0.0, slope))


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
    keep_small()
    batch, truth, low, low_slopes, high, high_slopes, scores, second_room, last_room = work
    width, units, outputs, one = batch.shape[1], low.shape[1], truth.shape[1], np.int64(1)
    for step in range(batches.shape[0]):
        for row in range(batches.shape[1]):
            sample, jitter = batches[step, row], (step * 67 + row * 7) % noise.shape[0]
            for column in range(width):
                batch[row, column] = inputs[sample, column] + noise[jitter, column]
            for at in range(0, outputs, LANES):
                store(truth, row * outputs + at, load(targets, sample * outputs + at))
        _product(batch, width, one, layers[0], low)
        _activate(low, low_slopes)
        _product(low, units, one, layers[1], high)
        _activate(high, high_slopes)
        _product(high, units, one, layers[2], scores)
        if shares:
            _share_gradient(scores, truth, absolute)
        else:
            for at in range(0, scores.size, LANES):
                store(scores, at, load(scores, at) - load(truth, at))
        _product(high, one, units, scores, layers[5])
        _back(scores, layers[2], last_room, high_slopes, high)
        _product(low, one, units, high, layers[4])
        _back(high, layers[1], second_room, low_slopes, low)
        _product(batch, one, width, low, layers[3])
        _adam(state, rates[step], decay)
