"""Finding the shift at which an image explains its reference best, by linear fits.

Shifts are (rows, columns): where in the image the ground of a pixel is seen, from that pixel.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import fdtri, stdtrit

from fracdask.cube.grid import Grid
from fracdask.cube.maps import answer_of
from fracdask.raster.pixel_values import pixels_of, values_at

MOST_SHIFT = 3  # pixels
LEVEL = 0.95
_OFFSETS = np.arange(-MOST_SHIFT - 2, MOST_SHIFT + 3)
# Interpolation blurs more between pixels than on them, and blur alone can improve a fit. A Gaussian
# of this many pixels blurs alike at every shift.
_BLUR = 0.7
_MOST_SAMPLES, _FEWEST_SAMPLES = 3_000, 50
_COMPONENTS = 10
_CUTS, _FEWEST_BLOCKS = 5, 8
_STEP = 0.25
_STENCIL = np.array(list(itertools.product((-1, 0, 1), repeat=2)))
_LEAST_SHIFT, _LEAST_GAIN, _LEAST_SKILL, _CERTAINTY = 0.2, 0.01, 0.1, 0.99


class Shift(NamedTuple):
    """An estimate, the half width of its intervals, and whether it is worth undoing."""

    pixels: np.ndarray
    margin: np.ndarray
    clear: bool


_UNKNOWN = Shift(np.zeros(2), np.full(2, np.inf), False)


@dataclass(frozen=True, eq=False)
class Patches:
    """The (offset, sample, component) image around some samples, and their (sample, name) answer.

    ``cells`` are the samples' (row, column) on ``grid``.
    """

    values: np.ndarray
    targets: np.ndarray
    cells: np.ndarray
    grid: Grid

    @classmethod
    def read(cls, image: xr.DataArray, samples: xr.Dataset) -> Patches:
        """Read around usable samples of a normalised image without time, in one pass."""
        order = np.random.default_rng(0).permutation(samples.sizes["sample"])
        samples, grid = samples.isel(sample=np.sort(order[:_MOST_SAMPLES])), Grid.of(image)
        rows, columns = pixels_of(samples, grid)
        features = samples["features"].sel(band=image["band"].values).values.astype(np.float64)
        centre, spread = features.mean(axis=0), features.std(axis=0)
        gain = np.divide(1, spread, out=np.zeros_like(spread), where=np.ptp(features, axis=0) > 0)
        scaled = (features - centre) * gain
        axes = np.linalg.eigh(scaled.T @ scaled)[1][:, -_COMPONENTS:].T * gain
        chunks = ((len(axes),), *image.data.chunks[1:])
        reduced = image.data.map_blocks(_along, axes, centre, chunks=chunks, dtype=np.float32)
        down, across = (side.reshape(-1, 1) for side in np.meshgrid(*[_OFFSETS] * 2, indexing="ij"))
        values = values_at(reduced, (rows + down).ravel(), (columns + across).ravel())
        values = values.reshape(len(down), len(rows), -1)
        own = ((features - centre) @ axes.T).astype(np.float32)
        np.copyto(values, own, where=np.isnan(values))
        return cls(values, _targets(samples), np.column_stack([rows, columns]), grid)

    def among(self, samples: xr.Dataset) -> Patches:
        """Keep the patches of some samples."""
        rows, columns = pixels_of(samples, self.grid)
        width = self.grid.shape[1]
        kept = np.isin(self.cells @ (width, 1), rows * width + columns)
        return Patches(self.values[:, kept], self.targets[kept], self.cells[kept], self.grid)

    def best_shift(self) -> Shift:
        """Search whole pixels, then descend by Newton's steps; blocks of samples give the error."""
        if len(self.cells) < _FEWEST_SAMPLES or not np.ptp(self.targets, axis=0).any():
            return _UNKNOWN
        whole = np.array(list(itertools.product(range(-MOST_SHIFT, MOST_SHIFT + 1), repeat=2)))
        totals = self._errors(whole).sum(axis=1)
        shift, unshifted = whole[totals.argmin()].astype(float), totals[len(whole) // 2]
        for step in (2 * _STEP, _STEP, _STEP):
            errors = self._errors(shift + step * _STENCIL)
            slopes, curvature = _quadratic(errors, step)
            if convex := np.linalg.eigvalsh(curvature)[0] > 1e-6 * unshifted:
                shift += np.linalg.solve(curvature, -slopes.sum(axis=1)).clip(-step, step)
            else:
                shift += step * _STENCIL[errors.sum(axis=1).argmin()]
        block = _blocks(self.cells)
        if (
            not convex
            or abs(shift).max() > MOST_SHIFT
            or (count := block.max() + 1) < _FEWEST_BLOCKS
        ):
            return _UNKNOWN
        # Neighbours err alike, so each block counts as one observation.
        pulls = np.linalg.solve(curvature, [np.bincount(block, slope) for slope in slopes])
        covariance = np.cov(pulls) * count + 1e-6 * np.eye(2)
        hotelling = shift @ np.linalg.solve(covariance, shift) * (count - 2) / (2 * (count - 1))
        before, after = self._errors(np.array([(0, 0), shift]))
        # An image that explains next to nothing has a best shift too, by chance.
        skill = 1 - after.mean() / self.targets.var(axis=0).sum()
        if skill < _LEAST_SKILL + 2 * self.values.shape[2] / len(block):
            return _UNKNOWN
        saved, length = np.bincount(block, before - after), np.hypot(*shift)
        clear = hotelling > fdtri(2, count - 2, _CERTAINTY) and length >= _LEAST_SHIFT
        clear &= saved.sum() >= _LEAST_GAIN * unshifted
        if length > 1:  # one of many that were searched, so it must also help all over
            clear &= saved.mean() * count**0.5 > stdtrit(count - 1, _CERTAINTY) * saved.std(ddof=1)
        margin = stdtrit(count - 1, (1 + LEVEL) / 2) * np.sqrt(covariance.diagonal())
        return Shift(shift, margin, bool(clear))

    def _errors(self, shifts: np.ndarray) -> np.ndarray:
        """Return the (shift, sample) squared residuals of a linear fit at each shift."""
        taps = np.exp(-0.5 * ((_OFFSETS - shifts[..., None]) / _BLUR) ** 2)
        taps = np.where(taps > 1e-6, taps, 0) / taps.sum(axis=-1, keepdims=True)
        weights = (taps[:, 0, :, None] * taps[:, 1, None, :]).reshape(len(shifts), -1)
        seen = np.tensordot(weights.astype(np.float32), self.values, 1).astype(np.float64)
        seen -= np.full((1, len(self.cells)), 1 / len(self.cells)) @ seen  # quicker than mean
        targets, across = self.targets - self.targets.mean(axis=0), seen.transpose(0, 2, 1)
        gram = across @ seen + 1e-6 * len(targets) * np.eye(seen.shape[2])
        residuals = seen @ np.linalg.solve(gram, across @ targets) - targets
        return np.einsum("spn,spn->sp", residuals, residuals)


def _along(block: np.ndarray, axes: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.tensordot(
        axes.astype(np.float32), block - centre.astype(np.float32)[:, None, None], 1
    )


def _targets(samples: xr.Dataset) -> np.ndarray:
    values = samples[answer := answer_of(samples)].values
    if answer == "label":
        return (values[:, None] == np.unique(values)).astype(float)
    spread = values.std(axis=0) if answer == "quantity" else np.ones(values.shape[1])
    return values / np.where(spread > 0, spread, 1).astype(float)


def _quadratic(errors: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Fit errors on the stencil; return each sample's slopes, and the curvature of their sum."""
    down, across = step * _STENCIL.T
    terms = [down, across, down**2 / 2, down * across, across**2 / 2, np.ones(len(down))]
    fitted = np.linalg.pinv(np.transpose(terms)) @ errors
    return fitted[:2], fitted[[2, 3, 3, 4]].sum(axis=1).reshape(2, 2)


def _blocks(cells: np.ndarray) -> np.ndarray:
    """Number compact blocks of about as many samples: strips of rows, each cut across."""
    block = np.empty(len(cells), np.int64)
    for strip, members in enumerate(np.array_split(np.lexsort(cells.T[::-1]), _CUTS)):
        members = members[np.argsort(cells[members, 1], kind="stable")]
        block[members] = strip * _CUTS + np.arange(members.size) * _CUTS // members.size
    _, first, pixel = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    return np.unique(block[first][pixel.ravel()], return_inverse=True)[1]
