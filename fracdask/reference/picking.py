"""Reading single pixels of a lazy raster."""

import dask
import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.execution import compute
from fracdask.cube.grid import Grid, Raster, crs_of
from fracdask.cube.placing import to_pixels

_ON_EDGE = 1e-9  # of a pixel: a point on an edge belongs to the pixel after it


def pixels_of(samples: xr.Dataset, raster: Raster | Grid) -> tuple[np.ndarray, np.ndarray]:
    """Give the row and column of each sample, both -1 outside. No CRS means the raster's."""
    grid = Grid.of(raster)
    x, y = (samples[axis].values.astype(np.float64) for axis in "xy")
    columns, rows = to_pixels(grid, x, y, crs_of(samples) or grid.crs)
    t = grid.transform  # after means east and south, whichever way the axes run
    rows = np.floor(rows - _ON_EDGE * np.sign(t.e))
    columns = np.floor(columns + _ON_EDGE * np.sign(t.a))
    inside = (rows >= 0) & (rows < grid.shape[0]) & (columns >= 0) & (columns < grid.shape[1])
    return np.where(inside, rows, -1).astype(int), np.where(inside, columns, -1).astype(int)


def values_at(
    data: da.Array, rows: np.ndarray, columns: np.ndarray, steps: np.ndarray | None = None
) -> np.ndarray:
    """Read (point, band) from ([time,] band, y, x), touching only the chunks hit; NaN outside."""
    data = data.rechunk({data.ndim - 3: -1})
    places = np.array([rows, columns] if steps is None else [steps, rows, columns])
    edges = [np.cumsum((0, *sizes)) for sizes in (*data.chunks[:-3], *data.chunks[-2:])]
    ends = np.array([own[-1:] for own in edges])
    inside = np.flatnonzero(((places >= 0) & (places < ends)).all(axis=0))
    out = np.full((rows.size, data.shape[-3]), np.nan, np.float32)
    if not inside.size:
        return out
    blocks = data.to_delayed()[..., 0, :, :]
    indices = [
        np.searchsorted(e, at[inside], "right") - 1 for e, at in zip(edges, places, strict=True)
    ]
    flat = np.ravel_multi_index(indices, blocks.shape)
    order = np.argsort(flat, kind="stable")
    hit, firsts = np.unique(flat[order], return_index=True)
    groups, tasks = np.split(inside[order], firsts[1:]), []
    for position, group in zip(hit, groups, strict=True):
        index = np.unravel_index(position, blocks.shape)
        corner = np.array([[own[i]] for own, i in zip(edges, index, strict=True)])
        tasks.append(dask.delayed(_pick)(blocks[index], places[:, group] - corner))
    for group, picked in zip(groups, compute(*tasks, label="Sampling"), strict=True):
        out[group] = picked
    return out


def _pick(block: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.moveaxis(block, -3, -1)[*places]
