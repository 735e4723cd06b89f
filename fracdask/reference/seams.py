"""Class maps on different lattices of pixels, joined in the cells that they share."""

import math
from collections.abc import Callable, Sequence

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.class_maps import GAP_CODE
from fracdask.cube.grid import Grid
from fracdask.cube.legend import Legend, legend_of
from fracdask.engine.windows import is_empty
from fracdask.raster.class_mosaics import mosaic, why_apart
from fracdask.raster.masking import blank_outside
from fracdask.raster.reprojection import Overlay, regrid
from fracdask.reference.cell_sums import shared_window

_MOST_COARSER = 2


def adjoins(tile: xr.DataArray, others: Sequence[xr.DataArray]) -> bool:
    """Tell whether a class map has pixels of about the size of the others', on any lattice."""
    grids = Grid.of(tile), Grid.of(others[0])
    if (grids[0].crs is None) != (grids[1].crs is None):
        return False
    sizes = [grid.resolution if grid.crs else abs(grid.transform.a) for grid in grids]
    return max(sizes) <= _MOST_COARSER * min(sizes)


def mosaics_of(tiles: Sequence[xr.DataArray]) -> list[xr.DataArray]:
    """Join the tiles that share a lattice and a legend, in the order of their first tiles."""
    groups: list[list[xr.DataArray]] = []
    for tile in tiles:
        if group := next((group for group in groups if not why_apart(tile, group)), None):
            group.append(tile)
        else:
            groups.append([tile])
    return [mosaic(group) for group in groups]


def summed_areas(
    class_maps: Sequence[xr.DataArray], aggregate: Callable[[xr.DataArray], xr.Dataset]
) -> xr.DataArray:
    """Add up each cover's share of each cell. Ground that an earlier map labels counts for it.

    A pixel that earlier maps cover only in part is kept, so no gap opens between them. The shares
    of a cell on a seam may thus sum to over one, by up to a row of pixels.
    """
    total = None
    for i, class_map in enumerate(class_maps):
        for earlier in class_maps[:i]:
            class_map = _without(class_map, earlier)
        areas = areas_of(aggregate(class_map))
        if total is not None:
            areas = added(total, areas.where(total.sum("cover") < 1 - 1e-6, 0))
        total = areas
    assert total is not None
    return total


def areas_of(cells: xr.Dataset) -> xr.DataArray:
    """Return each cover's share of the whole of each cell, labelled or not."""
    return (cells["fraction"] * cells["coverage"]).fillna(0)


def added(first: xr.DataArray, second: xr.DataArray) -> xr.DataArray:
    """Add shares of the same cells, whichever covers each has."""
    covers = list(dict.fromkeys([*first["cover"].values, *second["cover"].values]))
    return first.reindex(cover=covers, fill_value=0) + second.reindex(cover=covers, fill_value=0)


def _without(class_map: xr.DataArray, earlier: xr.DataArray) -> xr.DataArray:
    """Blank the pixels that another map labels in full."""
    grid, other = Grid.of(class_map), Grid.of(earlier)
    if is_empty(shared_window(other, grid)):
        return class_map
    ring = math.ceil(max(Overlay(other, grid).steps)) + 1  # the ground around it is unlabelled
    labelled = da.isin(earlier.data, list(legend_of(earlier).names)).astype(np.float32)
    padded = other.window(*(slice(-ring, size + ring) for size in other.shape))
    shares = regrid(da.pad(labelled, ring), padded, grid, chunk=class_map.data.chunksize)
    return blank_outside(class_map, xr.DataArray(~(shares > 1 - 1e-6), dims=("y", "x")))


def footprint(class_map: xr.DataArray) -> xr.DataArray:
    """Make a class map of one class from all the ground of another, labelled or not."""
    gaps = [class_map.attrs[GAP_CODE]] if GAP_CODE in class_map.attrs else []
    inside = (~da.isin(class_map.data, gaps)).astype(np.uint8)
    return xr.DataArray(
        inside, class_map.coords, class_map.dims, "label", Legend({1: "1"}, (0,)).attrs()
    )
