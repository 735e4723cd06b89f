"""Polygons of covers, such as building footprints, burnt into class maps."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.grid import Grid
from fracdask.cube.legend import Legend, legend_of
from fracdask.raster.polygons import Polygons
from fracdask.reference.columns import COVER
from fracdask.reference.geometries import as_areas
from fracdask.reference.polygon_shares import paint_lazily
from fracdask.reference.raster_shares import SLIVER
from fracdask.reference.seams import added, areas_of

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_HIDDEN = "<under polygons>"


def placed_on(
    class_map: xr.DataArray, frames: Sequence[GeoDataFrame], width: float | str | None
) -> Polygons:
    """Lay the features that have a cover on a class map's own grid."""
    areas = (as_areas(frame[frame[COVER].notna()], width) for frame in frames)
    return Polygons.on(Grid.of(class_map), *areas)


def burnt_areas(
    class_maps: Sequence[xr.DataArray],
    polygons: Sequence[Polygons],
    above: xr.Dataset,
    aggregate: Callable[[Sequence[xr.DataArray]], xr.Dataset],
) -> xr.DataArray:
    """Return each cover's share of each cell, with the fractions ``above`` laid over class maps.

    Those keep their exact areas. The rest of a cell is shared as the class maps' pixels are that
    their ``polygons`` leave open; or as all of its pixels are, where none is open.
    """
    marked = areas_of(aggregate(list(map(_marked, class_maps, polygons))))
    open_share = 1 - marked.sel(cover=_HIDDEN, drop=True)
    seen = open_share > 100 * SLIVER
    rest = marked.drop_sel(cover=_HIDDEN) / open_share.where(seen)
    rest = rest.where(seen, areas_of(aggregate(class_maps)))
    return added(rest * (1 - above["coverage"].variable), areas_of(above))


def _marked(class_map: xr.DataArray, polygons: Polygons) -> xr.DataArray:
    """Give the pixels that are mostly under polygons a class of their own."""
    legend, codes = legend_of(class_map), class_map.data
    code = next(c for c in itertools.count(1) if c not in {*legend.names, *legend.nodata})
    if polygons.features.size:
        shares, _ = paint_lazily(polygons, np.zeros_like(polygons.features), 2, codes.chunks)
        codes = da.where(shares[0] > 0.5, np.min_scalar_type(code).type(code), codes)
    attrs = class_map.attrs | Legend({**legend.names, code: _HIDDEN}, legend.nodata).attrs()
    return xr.DataArray(codes, class_map.coords, class_map.dims, "label", attrs)
