"""Coarse views of a raster that cost far less than reading it.

Whoever knows a cheap way to a coarse copy offers it: a file from its overviews, and a per-pixel
method by running on a coarse copy of its image. The offer travels in the layer's ``encoding`` and
lapses when the data change.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import xarray as xr


@dataclass(frozen=True)
class _Offer:
    name: str
    level: Callable[[int], da.Array | None]

    def __deepcopy__(self, memo: Any) -> "_Offer":
        return self  # xarray copies encodings deeply, and this one may hold a model


def offer_levels(
    layer: xr.DataArray | xr.Variable, level: Callable[[int], da.Array | None]
) -> None:
    """Record that ``level(step)`` gives the layer's lazy data at one pixel in ``step``.

    ``step`` is a power of two, and the result has ``ceil(n / step)`` rows and columns.
    ``level`` must be picklable, and returns None where it has no cheap way.
    """
    layer.encoding["levels"] = _Offer(layer.data.name, level)


def offered_level(layer: xr.DataArray, step: int) -> da.Array | None:
    """Give a layer's cheap coarse copy, if there is one."""
    offer = layer.encoding.get("levels")
    if offer is None or offer.name != getattr(layer.data, "name", None):
        return None
    return offer.level(step)


def select_bands(image: xr.DataArray, positions: Sequence[int]) -> xr.DataArray:
    """Select bands of a normalised image, keeping its probe and its coarse copies."""
    positions = list(positions)
    if positions == list(range(image.sizes["band"])):
        return image
    chosen = image.isel(band=positions)
    chosen.encoding = {}
    name, pixels = image.encoding.get("probe", (None, None))
    if name == image.data.name:
        chosen.encoding["probe"] = (chosen.data.name, pixels[positions])
    offer_levels(chosen, functools.partial(_level_of_bands, image, positions))
    return chosen


def _level_of_bands(image: xr.DataArray, positions: list[int], step: int) -> da.Array | None:
    coarse = offered_level(image, step)
    return None if coarse is None else coarse[..., positions, :, :]
