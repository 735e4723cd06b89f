"""From coordinates in any CRS to the columns and rows of a grid, and back."""

import functools

import numpy as np
from pyproj import CRS, Transformer

from fracdask.cube.grid import Grid, same_crs


@functools.lru_cache(maxsize=32)
def _transformer(source: str, target: str) -> Transformer:
    return Transformer.from_crs(source, target, always_xy=True)


def reproject(
    x: np.ndarray, y: np.ndarray, source: CRS | None, target: CRS | None
) -> tuple[np.ndarray, np.ndarray]:
    """Transform coordinates; those with no place in ``target`` become infinite."""
    if source is None or target is None or same_crs(source, target):
        return x, y
    return _transformer(source.srs, target.srs).transform(x, y)


def to_pixels(
    grid: Grid, x: np.ndarray, y: np.ndarray, crs: CRS | None
) -> tuple[np.ndarray, np.ndarray]:
    """Give (columns, rows), in which pixel corners are whole numbers."""
    x, y = reproject(x, y, crs, grid.crs)
    t = grid.transform
    if grid.crs and grid.crs.is_geographic and not same_crs(crs, grid.crs):
        centre = t.c + t.a * grid.shape[1] / 2  # the grid may count longitudes from 0 to 360
        x = x - 360 * np.round(np.nan_to_num(x - centre, posinf=0, neginf=0) / 360)
    return (x - t.c) / t.a, (y - t.f) / t.e


def from_pixels(grid: Grid, columns: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give (x, y) in the grid's CRS."""
    t = grid.transform
    return t.c + t.a * columns, t.f + t.e * rows


def bounds_in(grid: Grid, crs: CRS | None) -> tuple[float, float, float, float]:
    """Give a box in ``crs`` that holds the grid; it is endless where that cannot be told."""
    if crs is None or grid.crs is None or same_crs(grid.crs, crs):
        return grid.bounds
    box = _transformer(grid.crs.srs, crs.srs).transform_bounds(*grid.bounds, densify_pts=64)
    if not np.isfinite(box).all():
        return -np.inf, -np.inf, np.inf, np.inf
    return box if box[0] < box[2] else (-np.inf, box[1], np.inf, box[3])  # across 180°
