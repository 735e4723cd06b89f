"""Which pixels of a grid a raster or some polygons cover, and blanking the others."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from fracdask.cube.cf_values import declared_nodata
from fracdask.cube.crs import Raster
from fracdask.cube.grid import Grid, source_of, with_yx
from fracdask.cube.images import as_image
from fracdask.cube.legend import Legend
from fracdask.cube.longitudes import enclosing
from fracdask.engine.graphs import from_windows
from fracdask.engine.windows import Window
from fracdask.errors import InputError
from fracdask.raster.reprojection import regrid
from fracdask.raster.stacking import require_shared_ground

if TYPE_CHECKING:
    from geopandas import GeoDataFrame, GeoSeries

_ROUNDING = 1e-6  # of a pixel's share


def raster_cover(where: Raster, grid: Grid, name: str) -> xr.DataArray:
    """Flag the pixels of ``grid`` that are mostly non-zero in a raster; no data counts as zero."""
    flags = as_image(where)
    if flags.sizes["band"] > 1:
        raise InputError(
            f"{source_of(flags, 'The mask')} has {flags.sizes['band']} bands, and a mask has one. "
            "Select it, as in where.sel(band='SCL') == 4."
        )
    mask_grid = Grid.of(flags)
    require_shared_ground(mask_grid, grid, source_of(flags, "The mask"), name)
    covered = abs(flags.data[..., 0, :, :]) > 0
    if not mask_grid.matches(grid):
        nearest = not mask_grid.resolution < grid.resolution
        covered = regrid(covered.astype(np.float32), mask_grid, grid, nearest) >= 0.5
    if flags.ndim == 3:
        return xr.DataArray(covered, dims=("y", "x"))
    return xr.DataArray(covered, {"time": flags["time"].variable}, ("time", "y", "x"))


def polygon_cover(
    frame: GeoDataFrame, grid: Grid, chunks: Any, name: str, *, all_touched: bool = False
) -> xr.DataArray:
    """Flag the pixels whose centres lie in polygons from `open_area`, or all that those touch."""
    from fracdask.raster.polygons import Polygons

    source = frame.attrs["source"]
    polygons = Polygons.on(grid, frame)
    if not polygons.features.size:
        raise InputError(
            f"{source} has no polygon that overlaps {name}. Check the CRS of each, and give "
            "points and lines a width with .buffer()."
        )
    token = tokenize(polygons.points, polygons.rings, chunks, all_touched)
    chunks = da.core.normalize_chunks(chunks, grid.shape)
    test = functools.partial(_touched if all_touched else _inside, polygons)
    covered = from_windows(test, chunks, bool, f"cover-{token}")
    return xr.DataArray(covered, dims=("y", "x"))


def area_bounds(frame: GeoDataFrame | GeoSeries) -> np.ndarray:
    """Return the smallest box around vectors, also around those that are cut in two at 180°."""
    import shapely

    from fracdask.raster.polygons import single_parts

    parts, _ = single_parts(frame.geometry.values)
    return enclosing(shapely.bounds(parts), frame.crs) if parts.size else frame.total_bounds


def _inside(polygons: Any, window: Window) -> np.ndarray:
    return polygons.owners(window) >= 0


def _touched(polygons: Any, window: Window) -> np.ndarray:
    return polygons.share(window) > _ROUNDING


def blank_outside(data: Any, keep: xr.DataArray) -> Any:
    """Make no data of an image's or a map's pixels that ``keep`` does not flag."""
    data = with_yx(data)
    if "time" in keep.dims:
        if "time" not in data.coords or not np.isin(data["time"], keep["time"]).all():
            raise InputError(
                f"The mask has dates, but not all those of {source_of(data)}. Give a mask for "
                "each date, or one without time."
            )
        keep = keep.sel(time=data["time"].values).drop_vars("time")
    if isinstance(data, xr.DataArray):
        return _blanked(data, keep)
    layers = {name: v for name, v in data.data_vars.items() if {"y", "x"} <= set(v.dims)}
    return data.assign({name: _blanked(layer, keep) for name, layer in layers.items()})


def _blanked(layer: xr.DataArray, keep: xr.DataArray) -> xr.DataArray:
    legend = Legend.of(layer)
    if legend and not legend.nodata:
        spare = Legend(legend.names, (max(legend.names) + 1,)).layer()
        layer = layer.astype(np.result_type(layer.dtype, spare.dtype)).assign_attrs(spare.attrs)
    elif layer.dtype.kind != "f" and not declared_nodata(layer):
        layer = layer.astype(np.result_type(layer.dtype, np.float32))
    flags = keep.variable
    if layer.chunks:
        flags = flags.chunk({dim: layer.chunksizes[dim] for dim in flags.dims})
    number = layer.dtype.type
    if layer.dtype.kind == "f":  # a product is vectorised, and NumPy's choice in each band is not
        values = layer.variable * xr.where(flags, number(1), number(np.nan))
    else:
        values = layer.variable.where(flags, number(declared_nodata(layer)[0]))
    return layer.copy(deep=False, data=values.transpose(*layer.dims).data)
