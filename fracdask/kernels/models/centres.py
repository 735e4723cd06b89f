"""Comparing each pixel with many centres: kernel machines and nearest neighbours.

Pixels run in the vector lanes, against four centres at a time, so that a product goes from
register to result without touching memory, and no pixel's answer depends on its neighbours.

A row of ``centres`` is its bands and then a constant; the rows come in fours. The *affinity* of
pixel x, less ``origin``, and a centre is x · bands + constant + ``norm_weight`` · |x|².

Callers allocate `vectors`: a ``packet`` with one for each column of ``centres``, and any others.
"""

import numpy as np
from numba.core import codegen, config

from fracdask.kernels.jit import keep_small, lean_kernel, subroutine
from fracdask.kernels.simd.arithmetic import Lanes, access, anywhere, exp2, where
from fracdask.kernels.simd.buffers import aligned_zeros

GROUP = 4
_ASKED = config.CPU_FEATURES  # type: ignore[attr-defined]
_CPU = codegen.get_host_cpu_features() if _ASKED is None else _ASKED
VECTOR_BYTES = 128 if "+avx512f" in _CPU else 64 if "+avx" in _CPU else 32  # two registers
load, store, filled = access(lambda dtype: Lanes(dtype, 8 * VECTOR_BYTES // dtype.bitwidth))


def vectors(count: int, like: np.ndarray) -> np.ndarray:
    """Allocate (vector, lane) zeros in an array's precision."""
    return aligned_zeros(count, VECTOR_BYTES // like.itemsize, dtype=like.dtype)


@subroutine
def _pack(
    pixels: np.ndarray, start: int, origin: np.ndarray, norm_weight: float, packet: np.ndarray
) -> int:
    """Copy the next pixels to (band, lane), with their weighted norm last; return how many."""
    left, lanes = pixels.shape[1] - start, packet.shape[1]
    count, norm = min(lanes, left), filled(packet, 0)
    for band in range(pixels.shape[0]):
        middle = origin[band]
        for lane in range(count):
            packet[band, lane] = pixels[band, np.uint64(start + lane)] - middle
        norm = load(packet, band * lanes) * load(packet, band * lanes) + norm
    store(packet, pixels.shape[0] * lanes, norm * norm_weight)
    return count


@subroutine
def _affinities(packet: np.ndarray, centres: np.ndarray, first: int) -> tuple:
    keep_small()
    last, lanes = centres.shape[1] - 1, VECTOR_BYTES // packet.itemsize
    p, q, r, s = centres[first], centres[first + 1], centres[first + 2], centres[first + 3]
    norm = load(packet, last * lanes)
    a, b, c, d = norm + p[last], norm + q[last], norm + r[last], norm + s[last]
    for band in range(last):
        x = load(packet, band * lanes)
        a, b, c, d = x * p[band] + a, x * q[band] + b, x * r[band] + c, x * s[band] + d
    return a, b, c, d


@lean_kernel
def sum_kernels(
    pixels: np.ndarray,
    origin: np.ndarray,
    norm_weight: float,
    centres: np.ndarray,
    degree: int,
    weights: np.ndarray,
    packet: np.ndarray,
    totals: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Fill (output, pixel) ``sums`` with (centre, output) ``weights`` times each kernel value.

    The kernel is affinity ** ``degree``, or with a degree of 0 it is 2 ** affinity. ``totals`` has
    a vector for each output.
    """
    outputs, lanes = weights.shape[1], VECTOR_BYTES // centres.itemsize
    for start in range(0, pixels.shape[1], lanes):
        count = _pack(pixels, start, origin, norm_weight, packet)
        for at in range(0, totals.size, lanes):
            store(totals, at, 0.0)
        for first in range(0, centres.shape[0], GROUP):
            p, q, r, s = _affinities(packet, centres, first)
            if degree == 0:
                a, b, c, d = exp2(p), exp2(q), exp2(r), exp2(s)
            else:
                a, b, c, d = p, q, r, s
                for _ in range(1, degree):
                    a, b, c, d = a * p, b * q, c * r, d * s
            for output in range(outputs):
                part = a * weights[first, output]
                part = b * weights[first + 1, output] + part
                part = c * weights[first + 2, output] + part
                part = d * weights[first + 3, output] + part
                store(totals, output * lanes, load(totals, output * lanes) + part)
        for output in range(outputs):
            for lane in range(count):
                sums[output, start + lane] = totals[output, lane]


@lean_kernel
def find_nearest(
    pixels: np.ndarray,
    origin: np.ndarray,
    norm_weight: float,
    centres: np.ndarray,
    packet: np.ndarray,
    best: np.ndarray,
    chosen: np.ndarray,
    affinities: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Fill (rank, pixel) with the greatest affinities and their centres; the first wins a tie.

    ``best`` and ``chosen`` have a vector for each rank.
    """
    keep_small()
    ranks, lanes = affinities.shape[0], VECTOR_BYTES // centres.itemsize
    for start in range(0, pixels.shape[1], lanes):
        count = _pack(pixels, start, origin, norm_weight, packet)
        for at in range(0, best.size, lanes):
            store(best, at, -np.inf)
        for first in range(0, centres.shape[0], GROUP):
            four = _affinities(packet, centres, first)
            a, b = where(four[0] > four[1], four[0], four[1]), four[2]
            a, b = where(a > b, a, b), four[3]
            if not anywhere(where(a > b, a, b) > load(best, (ranks - 1) * lanes)):
                continue
            for step in range(GROUP):
                new = carried = four[step]
                number = filled(centres, first + step)
                for at in range(0, ranks * lanes, lanes):
                    held, owner = load(best, at), load(chosen, at)
                    store(best, at, where(new > held, carried, held))
                    store(chosen, at, where(new > held, number, owner))
                    carried = where(new > held, held, carried)
                    number = where(new > held, owner, number)
        for rank in range(ranks):
            for lane in range(count):
                affinities[rank, start + lane] = best[rank, lane]
                indices[rank, start + lane] = chosen[rank, lane]
