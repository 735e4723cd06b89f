"""Reduced copies of a store's rasters for viewing, each half the size of the one before."""

from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.grid import Grid
from fracdask.io.stores.record import OVERVIEW_GROUP

_SMALLEST_SIDE = 512


def factors_for(shape: tuple[int, int]) -> list[int]:
    """List the reductions, down to one that fits a screen."""
    factors = [2]
    while max(shape) > _SMALLEST_SIDE * factors[-1]:
        factors.append(2 * factors[-1])
    return factors


def group_of(factor: int) -> str:
    """Return the prefix of the arrays that are reduced by ``factor``."""
    return "" if factor == 1 else f"{OVERVIEW_GROUP}/{factor}/"


def _sums_of_four(block: np.ndarray) -> np.ndarray:
    if any(odd := [side % 2 for side in block.shape[-2:]]):
        block = np.pad(block, [(0, 0)] * (block.ndim - 2) + [(0, extra) for extra in odd])
    rows = block[..., ::2, :] + block[..., 1::2, :]
    return rows[..., ::2] + rows[..., 1::2]


def halve_block(block: np.ndarray, fill: Any, average: bool) -> np.ndarray:
    """Reduce each 2 × 2 pixels to the mean of those that are not ``fill``, or to the first."""
    if not average:
        return block[..., ::2, ::2]
    if block.dtype.kind == "f" and np.isnan(fill) and not any(n % 2 for n in block.shape[-2:]):
        total = _sums_of_four(block)
        if not np.isnan(total).any():  # as in most blocks, which then need no counts
            return total / 4
    valid = (block == block) & (block != fill)
    total = _sums_of_four(np.where(valid, block, 0).astype(np.result_type(block.dtype, np.float32)))
    count = _sums_of_four(valid.view(np.uint8))
    mean = total / np.maximum(count, 1)
    mean = mean if block.dtype.kind == "f" else np.rint(mean)
    return np.where(count > 0, mean, fill).astype(block.dtype)


def halve(data: da.Array, attrs: dict[str, Any]) -> da.Array:
    """Average the valid values of each 2 × 2 pixels; of codes and dates, take the first."""
    rows, columns = data.chunksize[-2:]
    data = data.rechunk({data.ndim - 2: 2 * rows, data.ndim - 1: 2 * columns})
    halves = (tuple(-(-size // 2) for size in sizes) for sizes in data.chunks[-2:])
    return data.map_blocks(
        halve_block,
        fill=attrs.get("_FillValue", np.nan),
        average=data.dtype.kind == "f" or {"scale_factor", "_FillValue"} <= attrs.keys(),
        chunks=(*data.chunks[:-2], *halves),
        meta=np.empty((0,) * data.ndim, data.dtype),
    )


def halved(dataset: xr.Dataset) -> xr.Dataset:
    """Describe the next overview of a dataset's lazy rasters."""
    spatial = [name for name, part in dataset.variables.items() if {"y", "x"} & set(part.dims)]
    rasters = {
        name: (layer.dims, halve(layer.data, layer.attrs), layer.attrs)
        for name, layer in dataset.data_vars.items()
        if layer.chunks and layer.dims[-2:] == ("y", "x")
    }
    coords = dataset.drop_vars([*spatial, *dataset.data_vars]).coords
    return xr.Dataset(rasters, {**coords.variables, **Grid.of(dataset).coarsened(2).coords()})
