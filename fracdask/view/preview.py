"""Small copies of rasters of any size, for looking at."""

import math
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.cf_values import declared_nodata
from fracdask.cube.grid import Grid, with_yx
from fracdask.cube.probe import select_bands
from fracdask.engine.chunks import as_dask
from fracdask.engine.compute import compute
from fracdask.engine.shortcuts import coarse_level, recall, remember
from fracdask.engine.windows import windows
from fracdask.errors import notify, require_choice, unknown

_MOST_BYTES = 256 * 2**20  # read for a preview of a raster that has no coarse copy


def layer_of(data: xr.Dataset | xr.DataArray, name: str) -> xr.DataArray:
    """Take one layer of a map with the map's place, unless a single layer is given."""
    if isinstance(data, xr.DataArray):
        return data
    require_choice("layer", name, list(data.data_vars))
    return data.assign_coords(Grid.of(data).coords())[name]


def step_for(shape: tuple[int, ...], side: int) -> int:
    """Return the power of two that brings the longer of (rows, columns) to at most ``side``."""
    return 2 ** max(0, math.ceil(math.log2(max(shape[-2:]) / side)))


def coarse(layer: xr.DataArray, step: int) -> tuple[xr.DataArray, bool]:
    """Return a lazy copy at one pixel in ``step``, and tell whether it is cheap to compute."""
    layer = with_yx(layer)
    level = coarse_level(layer, step) if step > 1 else None
    layer = layer.transpose(..., "y", "x")
    data = as_dask(layer.data)[..., ::step, ::step] if level is None else level
    kept = {k: v.variable for k, v in layer.coords.items() if not {"y", "x"} & set(v.dims)}
    coords = {**kept, **Grid.of(layer).coarsened(step).coords()}
    cheap = step == 1 or level is not None or layer.chunks is None
    return xr.DataArray(data, coords, layer.dims, layer.name, layer.attrs), cheap


def only_bands(image: xr.DataArray, positions: list[int]) -> xr.DataArray:
    """Select bands of a normalised image to look at, so that its files' other bands go unread."""
    chosen = select_bands(image, positions)
    if chosen is image or (levels_of := recall(image, "bands")) is None:
        return chosen
    level = levels_of(positions)
    chosen = chosen.drop_vars("weight", errors="ignore").copy(data=level(1))
    remember(chosen, "levels", level)
    return chosen


def select(layer: xr.DataArray, **labels: Any) -> xr.DataArray:
    """Select by label along the dimensions that the layer has; ``time`` defaults to the last."""
    for dim, label in labels.items():
        if dim not in layer.dims or (label is None and dim != "time"):
            continue
        index = layer.get_index(dim)
        if dim == "time" and label is not None and index.dtype.kind == "M":
            label = str(label)  # so that a year finds its dates
        try:
            layer = layer.sel({dim: index[-1] if label is None else label})
        except KeyError:
            absent = next(one for one in np.atleast_1d(label).tolist() if one not in index)
            raise unknown(dim, absent, index) from None
    return layer.isel(time=0, missing_dims="ignore")


def preview(
    layer: xr.DataArray, side: int = 1000, *, whole: bool = False, **labels: Any
) -> xr.DataArray:
    """Load a copy of at most ``side`` pixels a side, at the given ``labels`` and one date.

    It comes from overviews where there are any. A large raster without them is sampled: some of
    its chunks are shown, each in its place, unless ``whole``.
    """
    step = step_for(Grid.of(layer).shape, side)
    small, cheap = coarse(layer, step)
    small = select(small, **{"time": None, **labels})
    data, cost = small.data, small.nbytes * step**2
    if not cheap and not whole and cost > _MOST_BYTES:
        data = _some_chunks(data, math.ceil(math.sqrt(cost / _MOST_BYTES)), small)
    return small.copy(data=compute(data)[0])


def _some_chunks(data: da.Array, every: int, layer: xr.DataArray) -> np.ndarray:
    data = data.rechunk(dict.fromkeys(range(data.ndim - 2), -1))
    # A raster that is one chunk wide can only be thinned out along its length.
    down, across = (every**2, 1) if data.numblocks[-1] < every else (every, every)
    chosen = [w for (i, j), w in windows(data.chunks) if i % down == 0 and j % across == 0]
    notify(
        f"Showing {len(chosen)} of {data.npartitions} chunks of a large raster that has no "
        "overviews. To see all of it, write it with overviews=True or as a .tif."
    )
    fill = np.nan if data.dtype.kind == "f" else (*declared_nodata(layer), 0)[0]
    out = np.full(data.shape, fill, data.dtype)
    for window, block in zip(chosen, compute(*(data[..., *w] for w in chosen)), strict=True):
        out[..., *window] = block
    return out
