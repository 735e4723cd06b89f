"""An index of centres that tells which pixels have one within reach."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fracdask.kernels.models.reach import mark_reached
from fracdask.kernels.simd.buffers import aligned_zeros, at_least, padded
from fracdask.kernels.simd.runs import LANES

_MOST_CELLS = 32  # along an axis; where fewer do, a cell is as wide as the reach
_MARGIN = 1.05  # on the reach, for rounding


@dataclass(frozen=True, eq=False)
class Reach:
    """Centres, listed for each cell that they may reach in the plane of their two main axes.

    The arrays are those of `mark_reached`.
    """

    terms: np.ndarray
    firsts: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, centres: np.ndarray, reach: float, origin: np.ndarray, gain: np.ndarray) -> Reach:
        """Index (centre, band), for pixels that become alike less ``origin`` and times ``gain``."""
        if not origin.shape == gain.shape == centres.shape[1:]:
            raise ValueError("the stored samples differ in their bands")
        centres, bands = centres.astype(float), len(origin)
        axes = np.zeros((bands, 2))
        axes[:, :bands] = np.linalg.eigh(centres.T @ centres)[1][:, :-3:-1]
        farthest = np.abs(centres @ axes).max(axis=0) + _MARGIN * reach
        side = max(reach, 2 * farthest.max() / _MOST_CELLS)
        shape = np.ceil(2 * farthest / side).astype(int)
        listed, firsts = _by_cell(centres @ axes / side + shape / 2, shape, _MARGIN * reach / side)

        table = np.zeros((len(centres) + 1, padded(bands, 2) + 1), np.float32)
        table[:-1, :bands] = 2 * centres
        table[:, -1] = [*(reach**2 - (centres**2).sum(axis=1)), -np.inf]
        groups = aligned_zeros(len(listed) // LANES, table.shape[1], LANES)
        groups[:] = table[listed].reshape(len(groups), LANES, -1).swapaxes(1, 2)
        terms = np.column_stack([origin, gain, axes / side]).astype(np.float32)
        return cls(terms, firsts, groups)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Tell which of (band, pixel) are within reach of a centre."""
        if len(pixels) != len(self.terms):
            raise ValueError("the pixels and the stored samples differ in their bands")
        given = at_least(pixels, LANES)
        packet = aligned_zeros(self.groups.shape[1] + 2, LANES)
        reached = np.empty(given.shape[1], bool)
        if pixels.size:
            mark_reached(given, self.terms, self.firsts, self.groups, packet, reached)
        return reached[: pixels.shape[1]]


def _by_cell(places: np.ndarray, shape: np.ndarray, reach: float) -> tuple[list[int], np.ndarray]:
    """List the (centre, 2) places that reach each unit cell, nearest first, padded with −1.

    Also gives the group at which each cell begins.
    """
    down, across = (abs(np.arange(shape[axis])[:, None] + 0.5 - places[:, axis]) for axis in (0, 1))
    gaps_down, gaps_across = ((offsets - 0.5).clip(0) ** 2 for offsets in (down, across))
    listed: list[int] = []
    firsts = np.zeros((shape[0], shape[1] + 1), np.int64)
    for row, column in np.ndindex(*shape):
        near = np.flatnonzero(gaps_down[row] + gaps_across[column] <= reach**2)
        listed += near[np.argsort(down[row, near] ** 2 + across[column, near] ** 2)].tolist()
        listed += [-1] * (-near.size % LANES)
        firsts[row, column + 1 :] = firsts[row + 1 :, 0] = len(listed) // LANES
    return listed, firsts
