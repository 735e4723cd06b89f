"""Exact non-negative and fully constrained least squares, one pixel after another.

A pixel enters only through its dot products with the spectra and with itself. With few
spectra, every support set's solution is an affine map of those, and block pivoting is a few
table look-ups. Whatever that does not settle goes to an active-set solver on the Gram matrix.
"""

from typing import NamedTuple

import numpy as np

from fracdask.kernels.jit import fast_kernel, inline

_TILE = 256
_MOST_TABLED = 10
_PIVOT_ROUNDS = 8
_TOLERANCE = 1e-11


class Problem(NamedTuple):
    """What is known before any pixel is seen. Spectra are divided by ``unit``."""

    spectra: np.ndarray
    gram: np.ndarray
    tables: np.ndarray
    unit: float
    sum_to_one: bool


def prepare(spectra: np.ndarray, sum_to_one: bool) -> Problem:
    """Set up the problem for (spectrum, band) endmembers."""
    unit = float(np.linalg.norm(spectra, axis=1).max())
    spectra = np.ascontiguousarray(spectra / unit, dtype=np.float64)
    gram = spectra @ spectra.T
    return Problem(spectra, gram, _support_tables(gram, sum_to_one), unit, sum_to_one)


def _support_tables(gram: np.ndarray, sum_to_one: bool) -> np.ndarray:
    """Map (dot products, 1) to fractions on a support and to multipliers off it.

    There are no tables where the spectra are many or nearly dependent.
    """
    k = len(gram)
    if k > _MOST_TABLED or np.linalg.cond(gram + sum_to_one) > 1e9:
        return np.empty((0, k, k + 1))
    inside = (np.arange(2**k)[:, None] >> np.arange(k) & 1).astype(bool)
    # Optimality reads: gram @ fractions - multipliers + shift = dots, and sum(fractions) = 1.
    system = np.zeros((2**k, k + 1, k + 1))
    system[:, :k, :k] = np.where(inside[:, None, :], gram, -np.eye(k))
    system[:, k, k] = 1.0
    if sum_to_one:  # the empty support is never reached, as some fraction is always positive
        system[1:, :k, k], system[1:, k, :k], system[1:, k, k] = 1.0, inside[1:], 0.0
    return np.ascontiguousarray(np.linalg.inv(system)[:, :k])


@inline
def _factor_row(
    gram: np.ndarray, shift: np.ndarray, support: np.ndarray, row: int, factor: np.ndarray
) -> bool:
    """Extend the Cholesky factor by one spectrum; false if it depends on those before it."""
    new = support[row]
    for column in range(row + 1):
        old = support[column]
        entry = gram[new, old] - shift[new] - shift[old]
        rest = entry
        for i in range(column):
            rest -= factor[row, i] * factor[column, i]
        if column < row:
            factor[row, column] = rest / factor[column, column]
        elif rest > 1e-13 * entry:
            factor[row, row] = np.sqrt(rest)
        else:
            return False
    return True


@inline
def _substitute(
    factor: np.ndarray, right: np.ndarray, support: np.ndarray, size: int, trial: np.ndarray
) -> None:
    for row in range(size):
        rest = right[support[row]]
        for i in range(row):
            rest -= factor[row, i] * trial[i]
        trial[row] = rest / factor[row, row]
    for row in range(size - 1, -1, -1):
        rest = trial[row]
        for i in range(row + 1, size):
            rest -= factor[i, row] * trial[i]
        trial[row] = rest / factor[row, row]


@fast_kernel
def _active_set(
    gram: np.ndarray, dots: np.ndarray, energy: float, sum_to_one: bool, work: np.ndarray,
    support: np.ndarray, solution: np.ndarray,
) -> None:  # fmt: skip
    """Lawson and Hanson's method, for one pixel.

    Full constraints reduce to it exactly: the non-negative u that minimises
    |(spectra - pixel) u|² + (sum(u) - 1)², divided by its sum, is the constrained solution.
    """
    k = dots.size
    shift, right, gradient, trial, factor = work[0], work[1], work[2], work[3], work[4:]
    for j in range(k):
        shift[j] = dots[j] - 0.5 * (energy + 1.0) if sum_to_one else 0.0
        right[j] = 1.0 if sum_to_one else dots[j]
        solution[j] = 0.0
    tolerance = 1e-13 * (1.0 if sum_to_one else np.sqrt(energy))
    size = 0
    for _ in range(10 * k + 10):
        gradient[:] = right
        for i in support[:size]:
            for j in range(k):
                gradient[j] -= (gram[i, j] - shift[i] - shift[j]) * solution[i]
        for i in support[:size]:
            gradient[i] = 0.0
        entered = False
        while not entered:
            best = np.argmax(gradient)
            if gradient[best] <= tolerance:
                break
            gradient[best] = 0.0
            support[size] = best
            if _factor_row(gram, shift, support, size, factor):
                _substitute(factor, right, support, size + 1, trial)
                entered = trial[size] > 0.0
        if not entered:
            break
        size += 1
        while True:
            step, leaving = 2.0, -1
            for i in range(size):
                current = solution[support[i]]
                if trial[i] <= 0.0 and current / (current - trial[i]) < step:
                    step, leaving = current / (current - trial[i]), i
            for i in range(size):
                solution[support[i]] += min(step, 1.0) * (trial[i] - solution[support[i]])
            if leaving < 0:
                break
            solution[support[leaving]] = 0.0
            size -= 1
            for i in range(leaving, size):
                support[i] = support[i + 1]
                _factor_row(gram, shift, support, i, factor)
            _substitute(factor, right, support, size, trial)
    total = solution.sum() if sum_to_one else 1.0
    for j in range(k):
        solution[j] = max(solution[j], 0.0) / total


@fast_kernel
def _project(
    pixels: np.ndarray, start: int, size: int, problem: Problem, dots: np.ndarray,
    energy: np.ndarray,
) -> None:  # fmt: skip
    dots[:] = 0.0
    energy[:] = 0.0
    inverse = 1.0 / problem.unit
    for band in range(pixels.shape[0]):
        values = pixels[band, start : start + size]
        for i in range(size):
            energy[i] += (values[i] * inverse) ** 2
        for j in range(dots.shape[0]):
            weight, row = problem.spectra[j, band] * inverse, dots[j]
            for i in range(size):
                row[i] += weight * values[i]


@fast_kernel
def _pivot(
    tables: np.ndarray, dots: np.ndarray, pending: np.ndarray, count: int, supports: np.ndarray,
    solution: np.ndarray,
) -> int:  # fmt: skip
    """Try each pending pixel's support and swap what is negative; return how many remain."""
    k = dots.shape[0]
    remaining = 0
    for pixel in pending[:count]:
        support = supports[pixel]
        negative = 0
        for j in range(k):
            value = tables[support, j, k]
            for i in range(k):
                value += tables[support, j, i] * dots[i, pixel]
            negative |= (value < -_TOLERANCE) << j
            solution[j, pixel] = max(value, 0.0) * (support >> j & 1)
        supports[pixel] = support ^ negative
        pending[remaining] = pixel
        remaining += negative != 0
    return remaining


@fast_kernel
def solve(pixels: np.ndarray, problem: Problem, fractions: np.ndarray, rmse: np.ndarray) -> None:
    """Fill (spectrum, pixel) ``fractions`` and ``rmse`` for (band, pixel) ``pixels``."""
    bands, k = pixels.shape[0], problem.gram.shape[0]
    dots, solution, energy = np.empty((k, _TILE)), np.empty((k, _TILE)), np.empty(_TILE)
    pending, supports = np.empty(_TILE, np.uint32), np.empty(_TILE, np.uint32)
    work, support = np.empty((k + 4, k)), np.empty(k, np.uint32)
    own_dots, own_solution = np.empty(k), np.empty(k)
    for start in range(0, pixels.shape[1], _TILE):
        size = count = min(_TILE, pixels.shape[1] - start)
        _project(pixels, start, size, problem, dots, energy)
        for i in range(size):
            pending[i], supports[i] = i, problem.tables.shape[0] - 1
        for _ in range(_PIVOT_ROUNDS if problem.tables.size else 0):
            count = _pivot(problem.tables, dots, pending, count, supports, solution)
        for pixel in pending[:count]:
            for j in range(k):
                own_dots[j] = dots[j, pixel]
            _active_set(
                problem.gram, own_dots, energy[pixel], problem.sum_to_one, work, support,
                own_solution,
            )  # fmt: skip
            for j in range(k):
                solution[j, pixel] = own_solution[j]
        for j in range(k):
            own, out = solution[j], fractions[j, start : start + size]
            for i in range(size):
                out[i] = own[i]
                energy[i] -= 2.0 * own[i] * dots[j, i]
            for other in range(k):
                weight = problem.gram[j, other]
                for i in range(size):
                    energy[i] += weight * own[i] * solution[other, i]
        errors = rmse[start : start + size]
        for i in range(size):
            errors[i] = problem.unit * np.sqrt(max(energy[i], 0.0) / bands)
