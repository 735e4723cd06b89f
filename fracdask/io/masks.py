"""Masking with a raster or polygons, or with a file of either."""

import os
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.cf_values import without_stale_coding
from fracdask.cube.crs import Raster
from fracdask.cube.grid import Grid, source_of, with_yx
from fracdask.cube.images import as_image
from fracdask.cube.maps import answer_in
from fracdask.io.imagery.open_image import open_image
from fracdask.io.vectors import is_raster, open_area
from fracdask.options import checked
from fracdask.raster.masking import blank_outside, polygon_cover, raster_cover


@checked
def mask(image: Raster, where: Any, *, invert: bool = False) -> Any:
    """Keep only some pixels of an image or a map, lazily.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        An image, a series, a class map or a map.
    where : raster, GeoDataFrame, shapely geometry or path
        What to keep, on any grid and in any CRS: the pixels that are mostly true or non-zero in
        a raster of one band, or whose centres are inside polygons.
    invert : bool, default False
        Leave those pixels out instead, as for a water mask.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        The same grid, with no data in the pixels that are left out.
    """
    grid, name = Grid.of(image), source_of(image)
    is_map = answer_in(with_yx(image)) is not None
    if not is_map and (isinstance(image, xr.Dataset) or "band" in image.dims):
        image = as_image(image)
    if isinstance(where, np.ndarray) and where.shape == grid.shape:
        where = xr.DataArray(where, grid.coords(), ("y", "x"))
    elif isinstance(where, str | os.PathLike) and is_raster(where):
        where = open_image(where)
    if isinstance(where, Raster):
        covered = raster_cover(where, grid, name)
    else:
        chunks = tuple(with_yx(image).chunksizes.get(dim, -1) for dim in "yx")
        covered = polygon_cover(open_area(where, grid, name), grid, chunks, name)
    return blank_outside(without_stale_coding(image), ~covered if invert else covered)
