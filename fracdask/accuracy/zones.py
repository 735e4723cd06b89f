"""Zones to report by: polygons or a class map, as shares of a map's pixels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import shapely
import xarray as xr

from fracdask.accuracy.maps import Answer
from fracdask.cube.chunks import Window
from fracdask.cube.grid import Grid, crs_of, source_of
from fracdask.cube.placing import reproject
from fracdask.cube.polygons import Polygons, single_parts
from fracdask.errors import InputError, listing
from fracdask.io.reference_files import is_raster
from fracdask.io.tables import find_column
from fracdask.io.vectors import open_vectors
from fracdask.reference.aggregation import aggregate
from fracdask.reference.picking import pixels_of, values_at
from fracdask.scoring.places import has_coordinates

# A zone's position, the part of a chunk that it touches, and its shares of those pixels.
Piece = tuple[int, Window, Any]
Laid = Callable[[tuple[int, int], Window], Any]

_ROUNDING = 1e-4  # by which a zone measured whole may exceed the sum of its pixels


def as_zones(zones: Any, field: str | None = None) -> Zones:
    """Take polygons, a class map, or the path of either."""
    if is_raster(zones):
        return RasterZones(Answer.of(zones))
    return PolygonZones.of(open_vectors(zones), field)


def pieces(laid: Any, window: Window) -> Iterator[Piece]:
    """Go through the zones in one chunk, given what `lay` made for it."""
    from scipy.ndimage import find_objects

    whole = (slice(None), slice(None))
    if laid is None:
        yield 0, whole, None
    elif isinstance(laid, Polygons):
        yield from laid.each(window)
    elif laid.ndim == 2:
        for zone, part in enumerate(find_objects(laid)):
            if part is not None:
                yield zone, part, laid[part] == zone + 1
    else:
        yield from ((zone, whole, shares) for zone, shares in enumerate(laid) if shares.any())


def _points(samples: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    if not has_coordinates(samples):
        raise InputError("The samples have no coordinates, so they cannot be put in zones.")
    return samples["x"].values, samples["y"].values


@dataclass(frozen=True, eq=False)
class PolygonZones:
    """One geometry for each name. Zones may overlap."""

    names: list[Any]
    geometries: Any

    @classmethod
    def of(cls, table: Any, field: str | None) -> PolygonZones:
        """Name polygons by ``field``, else by the first text that tells them apart."""
        from geopandas import GeoSeries

        source, keys = table.attrs.get("source", "The zones"), _zone_names(table, field)
        if table.crs is None:
            raise InputError(f"{source} has no CRS, so the zones cannot be placed. Assign one.")
        parts, rows = single_parts(table.geometry.values)
        polygonal = shapely.get_type_id(parts) == shapely.GeometryType.POLYGON
        if not polygonal.any():
            raise InputError(f"{source} holds no polygons, so it cannot serve as zones.")
        codes, names = pd.factorize(keys[rows[polygonal]], use_na_sentinel=False)
        order = np.argsort(codes, kind="stable")
        joined = shapely.multipolygons(parts[polygonal][order], indices=codes[order])
        return cls(names.tolist(), GeoSeries(joined, crs=table.crs))

    def lay(self, grid: Grid, chunks: tuple) -> Laid:
        """Give a function from a chunk's index and window to its zones, or None if it has none."""
        polygons = Polygons.on(grid, self.geometries)
        shared = dask.delayed(polygons, traverse=False)
        return lambda _, window: shared if polygons.touching(window).any() else None

    def holding(self, samples: xr.Dataset) -> np.ndarray:
        """Tell for each (sample, zone) whether the one lies in the other."""
        x, y = reproject(*_points(samples), crs_of(samples), self.geometries.crs)
        valid = shapely.make_valid(np.asarray(self.geometries.values), method="structure")
        zone, sample = shapely.STRtree(shapely.points(x, y)).query(valid, "intersects")
        held = np.zeros((len(x), len(self.names)), bool)
        held[sample, zone] = True
        return held

    def beyond(self, grid: Grid, on_map: np.ndarray) -> np.ndarray:
        """Give the km² of each zone that lie outside a grid, from those that lie on it."""
        assert grid.crs is not None
        valid, ellipsoid = self.geometries.make_valid(method="structure"), grid.crs.get_geod()
        assert ellipsoid is not None
        steps = np.fmax(shapely.length(valid.to_numpy()) / 1000, 1e-9)
        outlines = shapely.orient_polygons(valid.segmentize(steps).to_crs(4326).to_numpy())
        km2 = np.array([ellipsoid.geometry_area_perimeter(own)[0] for own in outlines]) / 1e6
        return np.where(km2 > on_map * (1 + _ROUNDING), km2 - on_map, 0)


def _zone_names(table: Any, field: str | None) -> pd.Index:
    source = table.attrs.get("source", "The zones")
    if field is not None:
        return pd.Index(table[find_column(table, field, source)])
    columns = table.drop(columns=table.geometry.name)
    texts = [name for name in columns if pd.api.types.is_string_dtype(columns[name].dropna())]
    usual = [name for name in columns if str(name).casefold() in ("zone", "name")]
    distinct = [name for name in texts if columns[name].is_unique]
    if choices := usual or distinct or (texts if len(texts) == 1 else []):
        return pd.Index(columns[choices[0]])
    if texts:
        raise InputError(
            f"{source}: say which of {listing(texts)} names the zones, with zone_field= "
            "(--zone-field)."
        )
    return pd.Index(columns.iloc[:, 0]) if columns.shape[1] == 1 else table.index


@dataclass(frozen=True, eq=False)
class RasterZones:
    """The classes of a class map, on any grid."""

    classes: Answer

    def __post_init__(self) -> None:
        if self.classes.kind != "label" or len(self.classes.data) > 1:
            name = source_of(self.classes.map, "The zones")
            raise InputError(f"{name}: a raster of zones is one layer of class codes.")

    @property
    def names(self) -> list[Any]:
        """The name of each zone."""
        return self.classes.names

    def lay(self, grid: Grid, chunks: tuple) -> Laid:
        """Give a function from a chunk's index and window to its zones."""
        if self.classes.grid.matches(grid):
            numbers = (self.classes.data[0, 0] + 1) % (len(self.names) + 1)
            blocks = numbers.rechunk(chunks).to_delayed()
        else:
            like = xr.DataArray(da.empty(grid.shape, chunks=chunks), grid.coords(), ("y", "x"))
            cells = aggregate(self.classes.map["label"], like=like, min_coverage=0)
            shares = (cells["fraction"].sel(cover=self.names) * cells["coverage"]).fillna(0)
            blocks = shares.data.rechunk((-1, *chunks)).to_delayed()[0]
        return lambda index, _: blocks[index]

    def holding(self, samples: xr.Dataset) -> np.ndarray:
        """Tell for each (sample, zone) whether the one lies in the other."""
        _points(samples)
        found = values_at(self.classes.data[0], *pixels_of(samples, self.classes.map))
        return found == np.arange(len(self.names))

    def beyond(self, grid: Grid, on_map: np.ndarray) -> np.ndarray:
        """Give 0 for each zone: a raster of zones counts only where the map is."""
        return np.zeros(len(self.names))


Zones = PolygonZones | RasterZones
