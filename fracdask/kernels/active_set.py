"""Lawson and Hanson's non-negative least squares on the Gram matrix, for one pixel.

Full constraints reduce to it exactly: the non-negative u that minimises
|(spectra - pixel) u|² + (sum(u) - 1)², divided by its sum, is the constrained solution. The Gram
matrix of that problem is ``gram[i, j] - shift[i] - shift[j]``.
"""

from typing import NamedTuple

import numpy as np

from fracdask.kernels.doubles import LANES, below, load, maximum, splat, store
from fracdask.kernels.jit import inline, kernel

_TOLERANCE = 1e-14


class Workspace(NamedTuple):
    """The state of a solve; its answer is ``solution[i]`` of the spectrum ``support[i]``."""

    support: np.ndarray
    solution: np.ndarray
    trial: np.ndarray
    forward: np.ndarray  # the right-hand side, solved through the factor
    factor: np.ndarray  # Cholesky's, with reciprocals on the diagonal
    shift: np.ndarray
    right: np.ndarray
    gradient: np.ndarray


@inline
def workspace(width: int, most: int) -> Workspace:
    """Allocate for a Gram matrix of ``width`` columns, and up to ``most`` spectra in a support."""
    return Workspace(
        np.zeros(most, np.uint32), np.zeros(most), np.zeros(most), np.zeros(most),
        np.zeros((most, most)), np.zeros(width), np.zeros(width), np.zeros(width + LANES),
    )  # fmt: skip


@inline
def _extend(gram: np.ndarray, work: Workspace, row: int) -> bool:
    """Extend the factor by one spectrum; false if it depends on those before it."""
    factor, new = work.factor, work.support[row]
    length = gram[new, new] - 2 * work.shift[new]
    remainder, forward = length, work.right[new]
    for column in range(np.uint64(row)):
        old = work.support[column]
        rest = gram[new, old] - work.shift[new] - work.shift[old]
        for i in range(column):
            rest -= factor[row, i] * factor[column, i]
        rest *= factor[column, column]
        factor[row, column] = rest
        remainder -= rest * rest
        forward -= rest * work.forward[column]
    if not remainder > _TOLERANCE * length:
        return False
    factor[row, row] = 1 / np.sqrt(remainder)
    work.forward[row] = forward * factor[row, row]
    return True


@inline
def _substitute(work: Workspace, size: int) -> None:
    for row in range(size):
        work.trial[row] = work.forward[row]
    for row in range(size - 1, -1, -1):
        value = work.trial[row] * work.factor[row, row]
        work.trial[row] = value
        for i in range(np.uint64(row)):
            work.trial[i] -= work.factor[row, i] * value


@inline
def _descend(gram: np.ndarray, work: Workspace, size: int) -> None:
    """Work out how fast the error would fall with each spectrum outside the support."""
    width, total, shifted = gram.shape[1], 0.0, 0.0
    for i in range(size):
        total += work.solution[i]
        shifted += work.solution[i] * work.shift[work.support[i]]
    for j in range(0, width, LANES):
        slope = load(work.right, j) + load(work.shift, j) * total + shifted
        for i in range(size):
            slope -= load(gram, work.support[i] * width + j) * work.solution[i]
        store(work.gradient, j, slope)
    for i in range(size):
        work.gradient[work.support[i]] = 0.0


@inline
def _steepest(gradient: np.ndarray, width: int, tolerance: float) -> int:
    """Find the largest value above ``tolerance``, or -1."""
    largest = splat(tolerance)
    for j in range(0, width, LANES):
        largest = maximum(load(gradient, j), largest)
    store(gradient, width, largest)
    top = tolerance
    for lane in range(LANES):
        top = max(top, gradient[width + lane])
    if top > tolerance:
        for j in range(0, width, LANES):
            if below(load(gradient, j), top) != 2**LANES - 1:
                for lane in range(LANES):
                    if gradient[j + lane] == top:
                        return j + lane
    return -1


@inline
def _retreat(gram: np.ndarray, work: Workspace, size: int) -> int:
    """Move toward the trial solution, dropping spectra that reach zero; give the new size."""
    support, solution, trial = work.support, work.solution, work.trial
    while True:
        _substitute(work, size)
        step, leaving = 1.0, -1
        for i in range(size):
            if trial[i] < 0.0 and solution[i] <= step * (solution[i] - trial[i]):
                step, leaving = solution[i] / (solution[i] - trial[i]), i
        for i in range(size):
            solution[i] = max(solution[i] + step * (trial[i] - solution[i]), 0.0)
        if leaving < 0:
            return size
        size -= 1
        for i in range(leaving, size):
            support[i], solution[i] = support[i + 1], solution[i + 1]
            _extend(gram, work, i)


@kernel
def solve_pixel(
    gram: np.ndarray, dots: np.ndarray, energy: float, sum_to_one: bool, work: Workspace
) -> int:
    """Solve for a pixel's ``dots`` and squared length; give the size of the support.

    The rows of ``gram`` are padded with zeros to whole lanes.
    """
    count, width = gram.shape
    for j in range(width):
        work.shift[j], work.right[j] = 0.0, -np.inf
    for j in range(count):
        work.shift[j] = dots[j] - 0.5 * (energy + 1.0) if sum_to_one else 0.0
        work.right[j] = 1.0 if sum_to_one else dots[j]
    tolerance = _TOLERANCE * (1.0 + energy if sum_to_one else np.sqrt(energy))
    size = 0
    for _ in range(10 * count + 10):
        _descend(gram, work, size)
        if sum_to_one and size == 0:  # all slopes are equal, so start from the nearest spectrum
            for j in range(count):
                work.gradient[j] = (1.0 + energy) / (gram[j, j] - 2 * work.shift[j])
        entered = False
        while not entered and size < work.support.size:
            best = _steepest(work.gradient, width, tolerance)
            if best < 0:
                break
            work.gradient[best], work.support[size], work.solution[size] = 0.0, best, 0.0
            entered = _extend(gram, work, size) and work.forward[size] > 0.0
        if not entered:
            break
        size = _retreat(gram, work, size + 1)
    if sum_to_one:
        total = 0.0
        for i in range(size):
            total += work.solution[i]
        for i in range(size):
            work.solution[i] /= total
    return size
