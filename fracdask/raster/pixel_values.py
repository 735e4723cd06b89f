"""Reading single pixels of a lazy raster."""

import math

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.crs import Raster, crs_of
from fracdask.cube.grid import Grid, to_pixels
from fracdask.engine.blocks import compute_blocks
from fracdask.raster.reprojection import columns_around

_ON_EDGE = 1e-9  # of a pixel: a point on an edge belongs to the pixel after it


_NO_VALUE = np.float32(np.nan)


def pixels_of(samples: xr.Dataset, raster: Raster | Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column of each sample, both -1 outside. No CRS means the raster's."""
    grid = Grid.of(raster)
    x, y = (samples[axis].values.astype(np.float64) for axis in "xy")
    columns, rows = to_pixels(grid, x, y, crs_of(samples) or grid.crs)
    t = grid.transform  # after means east and south, whichever way the axes run
    rows = np.floor(rows - _ON_EDGE * np.sign(t.e))
    columns = np.floor(columns + _ON_EDGE * np.sign(t.a))
    if around := columns_around(grid):  # 180° is also the first edge of a global grid
        columns = np.where(columns == grid.shape[1], columns - around, columns)
    inside = (rows >= 0) & (rows < grid.shape[0]) & (columns >= 0) & (columns < grid.shape[1])
    return np.where(inside, rows, -1).astype(int), np.where(inside, columns, -1).astype(int)


def values_at(
    data: da.Array,
    rows: np.ndarray,
    columns: np.ndarray,
    steps: np.ndarray | None = None,
    fill: np.generic = _NO_VALUE,
) -> np.ndarray:
    """Read (point, band) from ([time,] band, y, x), by the chunks hit; ``fill`` outside."""
    data = data.rechunk({data.ndim - 3: -1})
    places = np.array([rows, columns] if steps is None else [steps, rows, columns])
    chunks = (*data.chunks[:-3], *data.chunks[-2:])
    ends, counts = np.array([[sum(sizes)] for sizes in chunks]), [len(sizes) for sizes in chunks]
    out = np.full((rows.size, data.shape[-3]), fill)
    inside = np.flatnonzero(((places >= 0) & (places < ends)).all(axis=0))
    if not inside.size:
        return out
    chunk = np.zeros(inside.size, np.min_scalar_type(math.prod(counts)))  # small ones sort fastest
    for sizes, at in zip(chunks, places, strict=True):
        if len(sizes) > 1:
            along = np.arange(len(sizes), dtype=chunk.dtype).repeat(sizes)
            chunk = chunk * len(sizes) + along[at[inside]]
    order = np.argsort(chunk, kind="stable")
    chunk = chunk[order]
    firsts = np.append(0, np.flatnonzero(chunk[1:] != chunk[:-1]) + 1)
    groups, chosen = np.split(inside[order], firsts[1:]), {}
    edges = [np.cumsum((0, *sizes)) for sizes in chunks]
    for position, group in zip(chunk[firsts], groups, strict=True):
        index = np.unravel_index(position, counts)
        corner = np.array([[axis[i]] for axis, i in zip(edges, index, strict=True)])
        chosen[*index[:-2], 0, *index[-2:]] = (places.take(group, axis=1) - corner,)
    for group, picked in zip(groups, compute_blocks(_pick, data, chosen, "Sampling"), strict=True):
        out[group] = picked
    return out


def _pick(block: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.moveaxis(block, -3, -1)[*places]
