"""The two segmentation methods: their settings, checked and completed, and their work on a tile."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fracdask.errors import InputError, require_choice
from fracdask.kernels.merging import merge_regions
from fracdask.kernels.patches import absorb_small, find_patches
from fracdask.kernels.slic import cluster_pixels
from fracdask.objects.tiles import Tiling

DISTANCES = ("euclidean", "manhattan", "angle", "hellinger")
MOST_SLIC_SIZE = 256

# The usual settings of both methods come from 8-bit photographs. These are such a photograph's
# spread in CIELAB, and the sum of its bands' standard deviations.
_LAB_SPREAD = 30
_PHOTOGRAPH_SPREAD = 150


def checked_number(name: str, value: Any, low: float, high: float = np.inf) -> float:
    """Give a setting as a float, refusing what is no finite number from ``low`` to ``high``."""
    if not (
        isinstance(value, numbers.Real) and math.isfinite(value) and low <= float(value) <= high
    ):
        limits = f"from {low:g} to {high:g}" if high < np.inf else f"of {low:g} or more"
        raise InputError(f"{name} is {value}. Give a number {limits}.")
    return float(value)


def _checked_size(size: Any) -> int:
    return round(checked_number("size", size, 2, MOST_SLIC_SIZE))


def _checked_scale(scale: Any) -> float:
    return checked_number("scale", scale, 1e-15)


def _weighted(values: np.ndarray, weights: tuple[float, ...]) -> np.ndarray:
    if all(weight == 1 for weight in weights):
        return np.require(values, requirements=("C", "W"))
    return np.ascontiguousarray((values.T * np.array(weights, np.float32)).T)


def _in_space_of(distance: str, values: np.ndarray) -> np.ndarray:
    """Transform (band, ...) so that straight lines measure ``distance``."""
    if distance == "hellinger":
        values = np.sqrt(np.maximum(values, 0))
    elif distance != "angle":
        return values
    length = np.sqrt(np.einsum("b...,b...->...", values, values))
    return values / np.where(length == 0, np.float32(1), length)


@dataclass(frozen=True)
class Slic:
    """Simple linear iterative clustering (Achanta et al. 2012)."""

    size: int
    compactness: float
    distance: str
    iterations: int
    weights: tuple[float, ...]
    spread: float

    @classmethod
    def for_pixels(
        cls,
        pixels: np.ndarray,
        weights: tuple[float, ...],
        size: float = 10,
        compactness: float = 10,
        distance: str = "euclidean",
        iterations: int = 10,
    ) -> Slic:
        """Check the settings, and measure the spread of typical (band, pixel) values."""
        require_choice("distance", distance, DISTANCES)
        if distance in ("angle", "hellinger") and np.count_nonzero(weights) < 2:
            raise InputError(
                f"The distance '{distance}' compares the shapes of spectra, so it needs two or "
                "more bands. Use 'euclidean'."
            )
        deviations = _in_space_of(distance, _weighted(pixels, weights)).std(axis=1, dtype=float)
        return cls(
            _checked_size(size),
            checked_number("compactness", compactness, 0),
            distance,
            round(checked_number("iterations", iterations, 1, 1000)),
            weights,
            float(np.linalg.norm(deviations, 1 if distance == "manhattan" else 2)) or 1.0,
        )

    def at(self, size: float) -> Slic:
        """Give the same method for another size."""
        return replace(self, size=_checked_size(size))

    @property
    def tiling(self) -> Tiling:
        """Tiles that end inside cells, with margins that begin on them to seed the same centres."""
        cells = max(9, Tiling.for_bands(len(self.weights)).side // self.size)
        half = self.size // 2
        return Tiling(cells * self.size, 4 * self.size + half, half)

    def __call__(self, values: np.ndarray, corner: tuple[int, int]) -> np.ndarray:
        values = _in_space_of(self.distance, _weighted(values, self.weights))
        clusters, patches = np.empty((2, *values.shape[1:]), np.int32)
        pull = self.compactness * self.spread / _LAB_SPREAD / self.size
        manhattan = self.distance == "manhattan"
        cluster_pixels(values, self.size, pull, manhattan, self.iterations, clusters)
        absorb_small(patches, find_patches(clusters, patches), values, self.size**2 // 3)
        return patches.copy()


@dataclass(frozen=True)
class Multiresolution:
    """Region merging by colour and shape (Baatz and Schäpe 2000)."""

    scale: float
    shape: float
    compactness: float
    weights: tuple[float, ...]

    @classmethod
    def for_pixels(
        cls,
        pixels: np.ndarray,
        weights: tuple[float, ...],
        scale: float | None = None,
        shape: float | None = None,
        compactness: float = 0.5,
    ) -> Multiresolution:
        """Check the settings, and suit those not given to typical (band, pixel) values."""
        spread = float(_weighted(pixels, weights).std(axis=1, dtype=float).sum()) or 1.0
        if shape is None:  # shape counts in pixels, and would drown colour in reflectance
            shape = float(f"{0.1 * min(1, spread / _PHOTOGRAPH_SPREAD):.2g}")
        if scale is None:
            scale = float(f"{np.sqrt(10 * spread):.2g}")
        return cls(
            _checked_scale(scale),
            checked_number("shape", shape, 0, 1),
            checked_number("compactness", compactness, 0, 1),
            weights,
        )

    def at(self, scale: float) -> Multiresolution:
        """Give the same method for another scale."""
        return replace(self, scale=_checked_scale(scale))

    @property
    def tiling(self) -> Tiling:
        """Tiles by the number of bands."""
        return Tiling.for_bands(len(self.weights))

    def __call__(self, values: np.ndarray, corner: tuple[int, int]) -> np.ndarray:
        terms = (1 - self.shape, self.shape * self.compactness, self.shape * (1 - self.compactness))
        return merge_regions(
            _weighted(values, self.weights), self.scale * self.scale, terms, corner
        )
