"""Cutting an image into segments."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from fracdask.cube.bands import Bands
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.probe import drop_empty_bands, probe, probe_windows
from fracdask.cube.pyramid import select_bands
from fracdask.errors import InputError, listing, require_choice
from fracdask.objects.methods import Multiresolution, Slic, checked_number
from fracdask.objects.rasters import make_segments, single_date, typical_window
from fracdask.objects.tiles import segment_in_tiles

Weights = Sequence[float] | Mapping[Any, float] | None

_SETTINGS = {
    "slic": ("size", "compactness", "distance", "iterations"),
    "multiresolution": ("scale", "shape", "compactness"),
}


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
    """
    scale = getattr(scale, "scale", scale)  # all of what choose_scale gives
    method = method or ("slic" if scale is None else "multiresolution")
    image, pixels, labeller = prepare(
        image, method, weights, size=size, scale=scale, compactness=compactness, shape=shape,
        distance=distance, iterations=iterations,
    )  # fmt: skip
    settings = {name: getattr(labeller, name) for name in _SETTINGS[method]}
    ids = segment_in_tiles(image.data, labeller, labeller.tiling)
    # Not the dask name, which differs between chunkings that give the same ids.
    mark = tokenize(settings, labeller.weights, image.shape, pixels.tobytes())
    return make_segments(ids, Grid.of(image), method=method, **settings, segmentation=mark)


def settings_of(segments: xr.DataArray) -> dict[str, Any]:
    """Give the keywords, weights aside, that made the result of `segment`."""
    return {name: segments.attrs[name] for name in ("method", *_SETTINGS[segments.attrs["method"]])}


def prepare(
    image: Any, method: str, weights: Weights = None, **settings: Any
) -> tuple[xr.DataArray, np.ndarray, Slic | Multiresolution]:
    """Give the bands that count, their typical pixels, and the method with all its settings."""
    require_choice("segmentation method", method, _SETTINGS)
    given = {name: value for name, value in settings.items() if value is not None}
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
