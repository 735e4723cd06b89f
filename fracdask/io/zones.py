"""Named areas, as polygons or a class map: zones to report by, and the regions of a model."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
import rasterio.features
import shapely
import xarray as xr
from affine import Affine
from pyproj import CRS

from fracdask.cube.class_maps import as_class_map, class_positions
from fracdask.cube.crs import Raster, crs_of, reproject
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.legend import legend_of
from fracdask.cube.longitudes import shifts_of
from fracdask.cube.maps import answer_in, as_map
from fracdask.cube.samples import has_coordinates
from fracdask.engine.blocks import reduce_blocks
from fracdask.engine.windows import Window
from fracdask.errors import InputError, OptionError, listing, notify
from fracdask.io.open_classes import open_classes
from fracdask.io.tables.table_reader import column_key, find_column
from fracdask.io.vectors import VectorSource, is_raster, open_vectors
from fracdask.raster.pixel_values import pixels_of, values_at
from fracdask.raster.polygons import Polygons, metres_per_unit, single_parts

if TYPE_CHECKING:
    from geopandas import GeoDataFrame, GeoSeries


ZoneSource: TypeAlias = "Raster | VectorSource"

_ROUNDING = 1e-4  # by which a zone measured whole may exceed the sum of its pixels
_STRAIGHT_METRES = 500  # an edge this long is a geodesic to within a centimetre
_BATCH = 1000  # zones, whose finely cut outlines are held at once


def as_zones(source: ZoneSource, field: str | None = None, noun: str = "zone") -> Zones:
    """Take polygons, a class map, or the path of either. ``noun`` is what the user calls one."""
    if not is_raster(source):
        table = open_vectors(source)
        return PolygonZones.of(table, _zone_names(table, field, noun))
    if field is not None:
        raise OptionError(f"{noun}_field= names a column, and the {noun}s are a class map.")
    layer = as_map(source) if isinstance(source, Raster) else open_classes(source)
    if answer_in(layer) != "label" or layer.sizes.get("time", 1) > 1:
        raise InputError(f"{source_of(layer)}: a raster of {noun}s is one layer of class codes.")
    return RasterZones(as_class_map(layer))


@dataclass(frozen=True, eq=False)
class PolygonZones:
    """One geometry for each name. Zones may overlap."""

    names: list[Any]
    geometries: GeoSeries
    source: str

    @classmethod
    def of(cls, table: GeoDataFrame, keys: pd.Index) -> PolygonZones:
        """Join the polygons that have one key."""
        from geopandas import GeoSeries

        source, (parts, rows) = table.attrs["source"], single_parts(table.geometry.values)
        polygonal = shapely.get_type_id(parts) == shapely.GeometryType.POLYGON
        if not polygonal.any():
            raise InputError(f"{source} holds no polygons, so it marks out no area.")
        codes, names = pd.factorize(keys[rows[polygonal]], use_na_sentinel=False)
        order = np.argsort(codes, kind="stable")
        joined = shapely.multipolygons(parts[polygonal][order], indices=codes[order])
        return cls(names.tolist(), GeoSeries(joined, crs=table.crs), source)

    @classmethod
    def whole(cls, table: GeoDataFrame) -> PolygonZones:
        """Take all polygons as one zone."""
        return cls.of(table, pd.Index(np.zeros(len(table), int)))

    @property
    def crs(self) -> CRS | None:
        """That of the polygons."""
        return self.geometries.crs

    def outlines(self) -> GeoSeries:
        """Return each zone's polygons."""
        return self.geometries

    def members(self, samples: xr.Dataset, crs: CRS | None = None) -> list[np.ndarray]:
        """List the positions of the samples in each zone; ``crs`` stands in for theirs."""
        _require_coordinates(samples)
        x, y = reproject(samples["x"].values, samples["y"].values, crs_of(samples) or crs, self.crs)
        valid, found = _valid(self.geometries).to_numpy(), []
        left, _, right, _ = shapely.total_bounds(valid)
        for shift in shifts_of(self.crs):
            near = np.flatnonzero((x + shift >= left) & (x + shift <= right))
            points = shapely.STRtree(shapely.points(x[near] + shift, y[near]))
            zone, sample = points.query(valid, "intersects")
            found.append(zone * len(x) + near[sample])
        return _by_zone(np.concatenate(found), len(self.names), len(x))

    def beyond(self, grid: Grid, laid: Polygons, on_map: np.ndarray) -> np.ndarray:
        """Return the km² of each zone that lie outside a grid, from those that lie on it."""
        ellipsoid = grid.crs and grid.crs.get_geod()
        assert ellipsoid and self.crs
        parts = shapely.get_num_geometries(self.geometries.to_numpy())
        crossing = np.flatnonzero(laid.count_within(grid.shape, len(parts)) < parts)
        km2, shortest = np.zeros(len(parts)), _STRAIGHT_METRES / metres_per_unit(self.crs)
        for start in range(0, crossing.size, _BATCH):
            valid = _valid(self.geometries.iloc[batch := crossing[start : start + _BATCH]])
            steps = np.fmax(shapely.length(valid.to_numpy()) / 1000, shortest)
            outlines = shapely.orient_polygons(valid.segmentize(steps).to_crs(4326).to_numpy())
            polygons, zone = single_parts(outlines)
            rings, polygon = shapely.get_rings(polygons, return_index=True)
            ends = np.cumsum(shapely.get_num_coordinates(rings))
            each = np.split(shapely.get_coordinates(rings).T, ends, axis=1)[:-1]
            m2 = [ellipsoid.polygon_area_perimeter(*ring)[0] for ring in each]
            km2[batch] = np.bincount(zone[polygon], m2, batch.size) / 1e6
        return np.where(km2 > on_map * (1 + _ROUNDING), km2 - on_map, 0)


def _valid(geometries: GeoSeries) -> GeoSeries:
    broken, mended = ~geometries.is_valid.to_numpy(), geometries.copy()
    mended[broken] = geometries[broken].make_valid(method="structure")
    return mended


def _by_zone(pairs: np.ndarray, zones: int, samples: int) -> list[np.ndarray]:
    """Split pairs, numbered zone × samples + sample, into each zone's samples in their order."""
    zone, sample = np.divmod(np.sort(pd.unique(pairs)), samples)
    return np.split(sample, np.searchsorted(zone, np.arange(1, zones)))


def _zone_names(table: GeoDataFrame, field: str | None, noun: str) -> pd.Index:
    """Name polygons by ``field``, by a column called so, or by the text that tells them apart."""
    source = table.attrs["source"]
    if field is not None:
        return pd.Index(table[find_column(table, field, source)])
    columns = table.drop(columns=table.geometry.name)
    texts = [name for name in columns if pd.api.types.is_string_dtype(columns[name].dropna())]
    usual = [name for key in (noun, "name") for name in columns if column_key(name) == key]
    distinct = [name for name in texts if columns[name].is_unique]
    if not (choices := usual or distinct or texts):
        return pd.Index(columns.iloc[:, 0]) if columns.shape[1] == 1 else table.index
    choose = f"{noun}_field= (--{noun}-field)"
    if len(texts) > 1 and not (usual or distinct):
        raise InputError(
            f"{source}: say which of {listing(texts)} names the {noun}s, with {choose}."
        )
    if len(texts) > 1:
        notify(f"{source}: the {noun}s are named by '{choices[0]}'. Choose with {choose}.")
    return pd.Index(columns[choices[0]])


def _require_coordinates(samples: xr.Dataset) -> None:
    if not has_coordinates(samples):
        raise InputError("The samples have no coordinates, so they cannot be put in zones.")


@dataclass(frozen=True, eq=False)
class RasterZones:
    """The covers of a normalised class map, on any grid."""

    class_map: xr.DataArray

    @cached_property
    def names(self) -> list[str]:
        """The name of each zone."""
        return legend_of(self.class_map).covers

    @property
    def source(self) -> str:
        """The file, for messages."""
        return source_of(self.class_map)

    @property
    def crs(self) -> CRS | None:
        """That of the class map."""
        return crs_of(self.class_map)

    def outlines(self) -> GeoSeries:
        """Trace each zone's pixels."""
        from geopandas import GeoSeries

        pieces = defaultdict(list)
        traced = reduce_blocks(_traced, [class_positions(self.class_map)], label="Tracing zones")
        for polygon, position in itertools.chain.from_iterable(traced):
            pieces[position].append(polygon)
        joined = (shapely.union_all(pieces[i]).simplify(0) for i in range(len(self.names)))
        outlines = GeoSeries([shapely.multipolygons(shapely.get_parts(zone)) for zone in joined])
        placing = Grid.of(self.class_map).transform.to_shapely()
        return outlines.affine_transform(placing).set_crs(self.crs)

    def members(self, samples: xr.Dataset) -> list[np.ndarray]:
        """List the positions of the samples in each zone."""
        _require_coordinates(samples)
        positions, count = class_positions(self.class_map)[None], len(self.names)
        zone = values_at(positions, *pixels_of(samples, self.class_map))[:, 0]
        held = np.flatnonzero(zone < count)
        return _by_zone(zone[held].astype(np.int64) * zone.size + held, count, zone.size)


def _traced(positions: np.ndarray, window: Window) -> list[tuple[shapely.Polygon, int]]:
    """Outline the patches of a block in whole pixels, so that those of two blocks meet exactly."""
    corner = Affine.translation(window[1].start, window[0].start)
    patches = rasterio.features.shapes(positions, transform=corner)
    return [(shapely.geometry.shape(outline), int(position)) for outline, position in patches]


Zones = PolygonZones | RasterZones


def placed_zones(source: ZoneSource | None, field: str | None) -> Zones | None:
    """Open the zones of a table of areas or of accuracy, if any; they need a CRS."""
    if source is None:
        if field is not None:
            raise OptionError("zone_field= (--zone-field) needs zones= (--zones).")
        return None
    if (zones := as_zones(source, field)).crs is None:
        raise InputError(f"{zones.source} has no CRS, so the zones cannot be placed. Assign one.")
    return zones
