"""The largest lasting step of each pixel's (date, pixel) values, apart from its seasons."""

import numpy as np

from fracdask.kernels.jit import fast_kernel, kernel

_RIDGE = 1e-6  # for a series that sees only a part of the year
_MOST_DEVIATIONS = 4.0  # mean absolute ones from the running median, past which lies a spike


@fast_kernel
def _orthonormal(basis: np.ndarray) -> None:
    """Make the rows of (term, observation) orthonormal, and zero one that the others hold."""
    for i in range(len(basis)):
        for j in range(i):
            shared = 0.0
            for k in range(basis.shape[1]):
                shared += basis[i, k] * basis[j, k]
            for k in range(basis.shape[1]):
                basis[i, k] -= shared * basis[j, k]
        square = 0.0
        for k in range(basis.shape[1]):
            square += basis[i, k] ** 2
        scale = 1 / np.sqrt(square) if square > _RIDGE * basis.shape[1] else 0.0
        for k in range(basis.shape[1]):
            basis[i, k] *= scale


@fast_kernel
def _remove(basis: np.ndarray, values: np.ndarray) -> None:
    """Take out of some values their least-squares fit by an orthonormal basis."""
    for i in range(len(basis)):
        shared = 0.0
        for k in range(len(values)):
            shared += basis[i, k] * values[k]
        for k in range(len(values)):
            values[k] -= shared * basis[i, k]


@kernel
def _best_step(
    basis: np.ndarray, values: np.ndarray, first: int, last: int, sums: np.ndarray
) -> tuple[int, float]:
    """Find where, from ``first`` to ``last``, a step explains most, and its size.

    ``values`` become the residuals of the basis and that step.
    """
    _remove(basis, values)
    sums[:], count = 0, len(values)
    total, most, best, size = 0.0, -1.0, first, 0.0
    for k in range(count - 1, first - 1, -1):
        total += values[k]
        own = float(count - k)  # the part of the step's square that the basis cannot fit
        for i in range(len(basis)):
            sums[i] += basis[i, k]
            own -= sums[i] ** 2
        if k <= last and own > 0.1 and total * total / own > most:
            most, best, size = total * total / own, k, total / own
    values[best:] -= size
    _remove(basis, values)
    return best, size


@kernel
def _remove_spikes(values: np.ndarray, levels: np.ndarray, off: np.ndarray) -> None:
    """Take spikes, such as cloud that no mask caught, out of some values, into ``levels``.

    ``levels`` come as the values less their seasons. A running median of five keeps their steps.
    """
    for k in range(len(levels)):
        at = min(max(k - 2, 0), len(levels) - 5)
        a, b, c, d, e = levels[at], levels[at + 1], levels[at + 2], levels[at + 3], levels[at + 4]
        low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
        off[k] = levels[k] - max(min(low, high), min(max(low, high), e))
    most = 0.0
    for k in range(len(levels)):
        most += _MOST_DEVIATIONS * abs(off[k]) / len(levels)
    for k in range(len(levels)):
        levels[k] = values[k] - (off[k] if abs(off[k]) > most else 0.0)


@kernel
def _pooled(
    basis: np.ndarray, residuals: np.ndarray, start: int, stop: int, out: np.ndarray
) -> float:
    """Average a run of residuals in equal blocks; return the freedom that the basis took."""
    taken = 0.0
    for block in range(len(out)):
        low = start + (stop - start) * block // len(out)
        high = start + (stop - start) * (block + 1) // len(out)
        out[block] = residuals[low:high].mean()
        for i in range(len(basis)):
            taken += basis[i, low:high].sum() ** 2 / (high - low)
    return taken


@kernel
def largest_steps(
    series: np.ndarray,
    times: np.ndarray,
    seasons: np.ndarray,
    lasting: float,
    steps: np.ndarray,
    levels: np.ndarray,
) -> None:
    """Fit each pixel by least squares with one step, and pool what is left for a test.

    ``seasons`` are (term, date): a constant, then pairs of harmonics, of which a pixel takes one
    for every eight observations. If dates are dense, the levels on both sides hold for ``lasting``
    years and three observations; if ``lasting`` is 0, the new level holds for two.

    ``steps`` gets (3, pixel): the first date at the new level, the step's size, and the number of
    places that were in effect tried, or 0 for a step that is too late to have lasted. ``levels``
    gets the mean residuals of up to half as many blocks as it has rows: in its first half those
    before the step, and in its second those after. Both are left as they are for a pixel with too
    few observations.
    """
    half, seen = len(levels) // 2, np.empty(len(times), np.int64)
    room, sums = np.empty(seasons.size), np.empty(len(seasons))
    values, residuals, spare = np.empty(len(times)), np.empty(len(times)), np.empty(len(times))
    blocks = np.empty(half)
    for pixel in range(series.shape[1]):
        count = 0
        for date in range(len(times)):
            if np.isfinite(series[date, pixel]):
                seen[count], values[count] = date, series[date, pixel]
                count += 1
        first, last = (3, count - 3) if lasting else (1, count - 2)
        while first <= last and times[seen[first]] - times[seen[0]] < lasting:
            first += 1
        while first <= last and times[seen[count - 1]] - times[seen[last]] < lasting:
            last -= 1
        if first > last:
            continue
        terms = min(len(seasons), 1 + 2 * (count // 8))
        basis, left = room[: terms * count].reshape(terms, count), residuals[:count]
        for i in range(terms):
            for k in range(count):
                basis[i, k] = seasons[i, seen[k]]
        _orthonormal(basis)
        values[:count] -= values[0]
        left[:] = values[:count]
        best, size = _best_step(basis, left, first, last, sums)
        if lasting:
            left[best:] += size
            _remove_spikes(values, left, spare)
            best, size = _best_step(basis, left, first, last, sums)
        elif best == last:  # it may be only the shadow of a step at the last date
            left[:] = values[:count]
            best, size = _best_step(basis, left, first, last + 1, sums)
        total = min(count, half)
        before = min(max(round(total * best / count), 1), total - 1)
        taken = _pooled(basis, left, 0, best, blocks[:before])
        taken += _pooled(basis, left, best, count, blocks[before:total])
        widening = np.sqrt((total - 2) / max(total - 1 - taken, 0.5))
        for block in range(total):
            row = block if block < before else half + block - before
            levels[row, pixel] = widening * blocks[block] + (size if block >= before else 0)
        steps[0, pixel], steps[1, pixel] = seen[best], size
        steps[2, pixel] = min(last - first + 1, 2 * total) if best <= last else 0
