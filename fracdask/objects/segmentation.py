"""Cutting an image into segments."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from fracdask.cube.bands import Bands
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.probe import drop_empty_bands, probe, probe_windows, select_bands
from fracdask.cube.provenance import Provenance
from fracdask.errors import InputError, listing, require_choice
from fracdask.kernels.objects.patches import absorb_small, find_patches
from fracdask.kernels.objects.region_merging import merge_regions
from fracdask.kernels.objects.slic import cluster_pixels
from fracdask.objects.segment_ids import make_segments, single_date, typical_window
from fracdask.objects.stitching import Tiling, segment_in_tiles
from fracdask.options import checked, without_none

Weights = Sequence[float] | Mapping[Any, float] | None

_SETTINGS = {
    "slic": ("size", "compactness", "distance", "iterations"),
    "multiresolution": ("scale", "shape", "compactness"),
}


@checked
def segment(
    image: xr.DataArray | xr.Dataset,
    method: str | None = None,
    *,
    size: float | None = None,
    scale: float | None = None,
    compactness: float | None = None,
    shape: float | None = None,
    distance: str | None = None,
    iterations: int | None = None,
    weights: Weights = None,
) -> xr.DataArray:
    """Cut an image into connected segments of similar pixels, lazily.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        One date, with any number of bands.
    method : {"slic", "multiresolution"}, optional
        SLIC gives segments of about one size; multiresolution segmentation gives large ones where
        the ground is uniform. The default is SLIC, unless ``scale`` is given.
    size : int, default 10
        SLIC: the side of a typical segment in pixels.
    scale : float, optional
        Multiresolution: neighbours merge while that costs less than ``scale``², in the image's
        own units. The default follows the spread of its values; see also `choose_scale`.
    compactness : float, optional
        SLIC: the weight of distance on the ground, by default 10, whatever the image's units.
        Multiresolution: the share of compactness against smoothness in shape, by default 0.5.
    shape : float, optional
        Multiresolution: the share of shape against colour in the cost. The default is 0.1, and
        less in proportion for values that spread less than 8-bit ones, such as reflectance.
    distance : {"euclidean", "manhattan", "angle", "hellinger"}, optional
        SLIC: how spectra are compared. The last two ignore brightness.
    iterations : int, default 10
        SLIC: how often centres move.
    weights : sequence or mapping, optional
        A factor for each band, or for some bands by name. A band of weight 0 is not used.

    Returns
    -------
    xarray.DataArray
        Integer ids on (y, x), unique over the scene but not consecutive; 0 where a band has no
        data. They do not depend on the image's chunks. The attributes hold the settings used,
        and in ``segmentation`` a mark by which `paint` refuses the objects of other segments.

    Notes
    -----
    Every pixel with data in all weighted bands is in one segment, whose pixels connect by their
    sides. SLIC joins a fragment of under a third of ``size``² to its most similar neighbour.

    The cost of a merge is Baatz and Schäpe's: the heterogeneity of the merged segment less that of
    its two parts. For n pixels with perimeter l, bounding-box perimeter b and standard deviations
    σ, it is (1 − shape) · Σ weight · n · σ + shape · (compactness · l · √n + (1 − compactness) · n
    · l / b). Only mutually best neighbours merge.

    The scene is segmented in fixed tiles of 1,024 pixels for up to 8 bands, 512 for up to 48, and
    else 256. Each has a margin, of 4.5 × ``size`` for SLIC and else 64 to 96 pixels, and claims
    whole segments, so tiles meet along the segments' own boundaries. A segment that is wider than a
    tile comes out in several parts. Writing holds about three rows of tiles in memory.
    """
    scale = getattr(scale, "scale", scale)  # all of what choose_scale gives
    method = method or ("slic" if scale is None else "multiresolution")
    slic = {"size": size, "distance": distance, "iterations": iterations}
    image, pixels, labeller = prepare(
        image, method, weights, scale=scale, compactness=compactness, shape=shape, **slic
    )
    settings = {name: getattr(labeller, name) for name in _SETTINGS[method]}
    ids = segment_in_tiles(image.data, labeller, labeller.tiling)
    # Not the dask name, which differs between chunkings that give the same ids.
    mark = tokenize(settings, labeller.weights, image.shape, pixels.tobytes())
    segments = make_segments(ids, Grid.of(image), method=method, **settings, segmentation=mark)
    return Provenance(segmentation=mark).attach(segments)


def segmentation_settings(segments: xr.DataArray) -> dict[str, Any]:
    """Return the keywords, weights aside, that made the result of `segment`."""
    return {name: segments.attrs[name] for name in ("method", *_SETTINGS[segments.attrs["method"]])}


def prepare(
    image: Any, method: str, weights: Weights = None, **settings: Any
) -> tuple[xr.DataArray, np.ndarray, Slic | Multiresolution]:
    """Return the bands that count, their typical pixels, and the method with all its settings."""
    require_choice("segmentation method", method, _SETTINGS)
    given = without_none(settings)
    if foreign := given.keys() - _SETTINGS[method]:
        raise InputError(
            f"The method '{method}' takes no {listing(sorted(foreign))}. "
            f"Its settings are {listing(_SETTINGS[method])} and weights."
        )
    image = single_date(image)
    factors = _band_weights(image, weights)
    image = select_bands(image, np.flatnonzero(list(factors.values())).tolist())
    image = drop_empty_bands(image)
    used = tuple(factors[name] for name in Bands.of(image).names)
    kind: Any = Slic if method == "slic" else Multiresolution
    pixels = _typical_pixels(image)
    return image, pixels, kind.for_pixels(pixels, used, **given)


def _band_weights(image: xr.DataArray, weights: Weights) -> dict[str, float]:
    bands, source = Bands.of(image), source_of(image)
    factors: list[Any] = [1] * len(bands)
    if isinstance(weights, Mapping):
        for position, factor in zip(bands.select(weights, source), weights.values(), strict=True):
            factors[position] = factor
    elif weights is not None:
        factors = np.ravel(weights).tolist()
    if len(factors) != len(bands) or not any(factors):
        raise InputError(
            f"{source} has {len(bands)} bands, and the weights are {listing(factors)}. "
            "Give one for each band, not all 0."
        )
    return {
        name: checked_number(f"The weight of {name}", factor, 0)
        for name, factor in zip(bands.names, factors, strict=True)
    }


def _typical_pixels(image: xr.DataArray) -> np.ndarray:
    """Read complete (band, pixel) values that differ, from places that no chunking changes."""
    fixed = sum(np.prod([s.stop - s.start for s in w]) for w in probe_windows(image.shape))
    pixels = probe(image)[:, :fixed]
    pixels = pixels[:, np.isfinite(pixels).all(axis=0)]
    if (pixels == pixels[:, :1]).all() and fixed < image[0].size:
        pixels = typical_window(image, 256).reshape(len(image), -1)
        pixels = pixels[:, np.isfinite(pixels).all(axis=0)]
    if not pixels.size:
        raise InputError(
            f"{source_of(image)} has no pixel with data in every band. Choose bands that overlap."
        )
    return pixels


DISTANCES = ("euclidean", "manhattan", "angle", "hellinger")
MOST_SLIC_SIZE = 256

# The usual settings of both methods come from 8-bit photographs. These are such a photograph's
# spread in CIELAB, and the sum of its bands' standard deviations.
_LAB_SPREAD = 30
_PHOTOGRAPH_SPREAD = 150


def checked_number(name: str, value: Any, low: float, high: float = np.inf) -> float:
    """Return a setting as a float, refusing what is no finite number from ``low`` to ``high``."""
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
        """Return the same method for another size."""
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
        """Return the same method for another scale."""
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
