"""Polygons laid on a grid, for the exact share of each pixel that they cover."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pyproj import CRS

from fracdask.cube.crs import reproject, same_crs
from fracdask.cube.grid import Grid, bounds_in
from fracdask.cube.longitudes import nearest_to, shifts_of, turn_of
from fracdask.engine.windows import Window, window_shape
from fracdask.errors import InputError
from fracdask.kernels.raster.polygon_coverage import cover_each, cover_window

if TYPE_CHECKING:
    from geopandas import GeoDataFrame, GeoSeries
    from scipy.sparse import csr_array

_STRAIGHT_METRES = 250  # an edge this long bends by millimetres in another CRS
_METRES_PER_RADIAN = 6.4e6
_BATCH_PIXELS = 2**21


def single_parts(geometries: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Take multipart geometries and collections apart; return the parts and each one's position."""
    parts = np.asarray(geometries, object)
    index = np.flatnonzero(~shapely.is_missing(parts))
    parts = parts[index]
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, parents = shapely.get_parts(parts, return_index=True)
        index = index[parents]
    filled = ~shapely.is_empty(parts)
    return parts[filled], index[filled]


def metres_per_unit(crs: CRS) -> float:
    """Return about how long a unit of a CRS is; a degree is that of a meridian."""
    unit = crs.axis_info[0].unit_conversion_factor
    return unit * _METRES_PER_RADIAN if crs.is_geographic else unit


@dataclass(frozen=True)
class Polygons:
    """Single polygons in a grid's pixels, as plain arrays. They may be invalid and may overlap."""

    points: np.ndarray  # (vertex, 2): column and row
    rings: np.ndarray  # (ring, 3): first vertex, end and polygon
    boxes: np.ndarray  # (polygon, 4): left, top, right and bottom
    features: np.ndarray  # (polygon,): the position of its geometry; -1 for those of `within`

    @classmethod
    def on(
        cls, grid: Grid, *geometries: GeoSeries | GeoDataFrame, within: GeoDataFrame | None = None
    ) -> Polygons:
        """Place GeoSeries or GeoDataFrames on a grid, counting positions through them all.

        ``within`` is another that clips them. Geometries in another CRS are reprojected, and
        those without one are taken as they are.
        """
        firsts = np.cumsum([0, *map(len, geometries)])
        placed = [cls._placed(grid, layer) for layer in geometries]
        features = [layer.features + first for layer, first in zip(placed, firsts, strict=False)]
        if within is not None:
            placed.insert(0, cls._placed(grid, within))
            features.insert(0, np.full_like(placed[0].features, -1))
            if not features[0].size:
                raise InputError("No polygon of within= (--within) is on the grid. Check its CRS.")
        sizes = [(len(layer.points), len(layer.points), len(layer.boxes)) for layer in placed]
        offsets = np.cumsum([(0, 0, 0), *sizes], axis=0)
        return cls(
            np.vstack([layer.points for layer in placed]),
            np.vstack(
                [layer.rings + offset for layer, offset in zip(placed, offsets, strict=False)]
            ),
            np.vstack([layer.boxes for layer in placed]),
            np.concatenate(features),
        )

    @classmethod
    def _placed(cls, grid: Grid, geometries: GeoSeries | GeoDataFrame) -> Polygons:
        crs = geometries.crs or grid.crs
        parts, features = single_parts(geometries.geometry.values)
        polygonal = shapely.get_type_id(parts) == shapely.GeometryType.POLYGON
        return cls._of_parts(grid, parts[polygonal], features[polygonal], crs)

    @classmethod
    def _of_parts(
        cls, grid: Grid, parts: np.ndarray, features: np.ndarray, crs: CRS | None
    ) -> Polygons:
        extent = np.array(bounds_in(grid, crs)).reshape(2, 2)
        parts, kept = _near(parts, extent, crs)
        features, rings, polygons = features[kept], parts, np.arange(parts.size)
        if shapely.get_num_interior_rings(parts).any():
            rings, polygons = shapely.get_rings(parts, return_index=True)
        points = shapely.get_coordinates(rings)
        edges = np.concatenate([[0], np.cumsum(shapely.get_num_coordinates(rings))])
        if parts.size and crs and grid.crs and not same_crs(crs, grid.crs):
            points, edges = _for_reprojection(points, edges, crs, extent)
            points = np.column_stack(reproject(points[:, 0], points[:, 1], crs, grid.crs))
            if not np.isfinite(points).all():
                raise InputError(
                    "Some polygons have no place in the grid's CRS. Check their own CRS."
                )
            if turn_of(grid.crs):
                parts = _unbroken(points, edges, polygons, grid.crs)
                return cls._of_parts(grid, parts, features, grid.crs)
        t = grid.transform
        points = (points - (t.c, t.f)) / (t.a, t.e)
        starts = edges[np.searchsorted(polygons, np.arange(parts.size))]
        boxes = np.hstack([f.reduceat(points, starts) for f in (np.minimum, np.maximum)])
        return cls(points, np.column_stack([edges[:-1], edges[1:], polygons]), boxes, features)

    def stacked(self, ranks: np.ndarray) -> Polygons:
        """Reorder for `paint`, so that geometries of a higher rank lie on top."""
        order = np.lexsort((np.append(ranks, 0)[self.features], self.features >= 0))
        rings = np.column_stack([self.rings[:, :2], np.argsort(order)[self.rings[:, 2]]])
        return Polygons(self.points, rings, self.boxes[order], self.features[order])

    def touching(self, window: Window) -> np.ndarray:
        """Tell for each polygon whether its bounding box reaches into a window."""
        rows, columns = window
        left, top, right, bottom = self.boxes.T
        across = (left < columns.stop) & (right > columns.start)
        return across & (top < rows.stop) & (bottom > rows.start)

    def touch(self, window: Window) -> bool:
        """Tell whether any polygon's bounding box reaches into a window."""
        return bool(self.touching(window).any())

    def paint(
        self, window: Window, layers: np.ndarray, shares: np.ndarray, rings: Any = None
    ) -> np.ndarray:
        """Fill zeroed float32 (layer, y, x) ``shares``; give the polygon at each centre, or -1.

        ``layers`` holds each polygon's layer, or -1 for none. Of overlapping ones the last counts.
        """
        if rings is None:
            rings = self.rings[self.touching(window)[self.rings[:, 2]]]
        owners = np.full(shares.shape[1:], -1, np.int32)
        limits, corner = np.searchsorted(self.features, 0), (int(s.start) for s in window)
        cover_window(self.points, rings, layers, int(limits), *corner, shares, owners)
        return owners

    def share(self, window: Window) -> np.ndarray:
        """Return the (y, x) share of each pixel that any of the polygons covers."""
        shares = _zeros(window)
        self.paint(window, np.minimum(self.features, 0), shares)
        return shares[0]

    def owners(self, window: Window) -> np.ndarray:
        """Return the position of the last geometry that holds each pixel's centre, or -1."""
        found = self.paint(window, np.full_like(self.features, -1), _zeros(window))
        return np.append(self.features, -1)[found]

    def each(self, window: Window) -> Iterator[tuple[int, Window, np.ndarray]]:
        """Yield each geometry's position, its part of the window, and its shares of those pixels.

        The part counts from the window's corner. Overlapping geometries each count in full.
        """
        limits = self.rings[self.features[self.rings[:, 2]] < 0]
        count, (top, left) = np.searchsorted(self.features, 0), (int(s.start) for s in window)
        for feature, (first, end, y0, y1, x0, x1) in zip(*self._parts(window), strict=True):
            # Its polygons are numbered anew, so that the others cost nothing.
            rings = np.vstack([limits, self.rings[first:end]])
            rings[len(limits) :, 2] += count - self.rings[first, 2]
            layers = np.where(np.arange(rings[-1, 2] + 1) < count, -1, 0)
            shares = _zeros(part := (slice(int(y0), int(y1)), slice(int(x0), int(x1))))
            owners = np.empty(shares.shape[1:], np.int32)
            cover_window(self.points, rings, layers, count, top + y0, left + x0, shares, owners)
            yield int(feature), part, shares[0]

    def sparse_shares(self, window: Window) -> Iterator[tuple[np.ndarray, csr_array]]:
        """Yield batches of geometries' positions, with their (geometry, pixel) shares of a window.

        Overlapping geometries each count in full, and ``within`` does not apply.
        """
        from scipy.sparse import csr_array

        (features, parts), (height, width) = self._parts(window), window_shape(window)
        batch = (
            np.cumsum((parts[:, 3] - parts[:, 2]) * (parts[:, 5] - parts[:, 4])) // _BATCH_PIXELS
        )
        corner = [int(span.start) for span in window]
        for number in np.unique(batch):
            chosen = batch == number
            found = cover_each(self.points, self.rings, parts[chosen], *corner, width)
            yield features[chosen], csr_array(found, (chosen.sum(), height * width))

    def _parts(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Find the geometries that reach into a window, and their ``parts`` for `cover_each`."""
        near = np.flatnonzero(self.touching(window) & (self.features >= 0))
        features, firsts = np.unique(self.features[near], return_index=True)
        polygons = np.minimum.reduceat(near, firsts), np.maximum.reduceat(near, firsts) + 1
        columns = [np.searchsorted(self.rings[:, 2], bound) for bound in polygons]
        for span, axis in zip(window, (1, 0), strict=True):
            low = np.floor(np.minimum.reduceat(self.boxes[near, axis], firsts))
            high = np.ceil(np.maximum.reduceat(self.boxes[near, axis + 2], firsts))
            columns += [edge.clip(span.start, span.stop) - span.start for edge in (low, high)]
        return features, np.column_stack(columns).astype(np.int64)

    def count_within(self, shape: tuple[int, int], geometries: int) -> np.ndarray:
        """Count for each geometry the polygons that lie wholly on a grid of this shape."""
        inside = ((self.boxes[:, :2] >= 0) & (self.boxes[:, 2:] <= shape[::-1])).all(axis=1)
        return np.bincount(self.features[inside], minlength=geometries)


def _near(parts: np.ndarray, extent: np.ndarray, crs: CRS | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the polygons near an extent, in its own longitudes, and the position of each.

    One that lies over the seam of a global grid comes twice, once for each end.
    """
    boxes, margin = shapely.bounds(parts), np.diff(extent, axis=0)[0] / 100
    (left, bottom), (right, top) = extent[0] - margin, extent[1] + margin
    shifts = shifts_of(crs if np.isfinite(right - left) else None)
    across = (boxes[:, [0]] + shifts < right) & (boxes[:, [2]] + shifts > left)
    kept, turns = np.nonzero(across & (boxes[:, [1]] < top) & (boxes[:, [3]] > bottom))
    parts = parts[kept]
    for turn in np.unique(turns[turns > 0]):
        move = functools.partial(np.add, (shifts[turn], 0))
        parts[turns == turn] = shapely.transform(parts[turns == turn], move)
    return parts, kept


def _unbroken(points: np.ndarray, edges: np.ndarray, polygons: np.ndarray, crs: CRS) -> np.ndarray:
    """Build polygons of closely spaced vertices, whose longitudes count on over 180°."""
    rings = np.repeat(np.arange(polygons.size), np.diff(edges))
    x = np.unwrap(points[:, 0], period=turn_of(crs))
    if (abs(x[edges[:-1]] - x[edges[1:] - 1]) > turn_of(crs) / 2).any():
        raise InputError(
            "A polygon around a pole has no outline in longitude and latitude. Cut it in two "
            "through the pole."
        )
    firsts = x[edges[np.searchsorted(polygons, polygons)]]
    x += (nearest_to(firsts, 0, crs) - firsts)[rings]
    x[edges[1:] - 1] = x[edges[:-1]]
    return shapely.polygons(shapely.linearrings(x, points[:, 1], indices=rings), indices=polygons)


def _zeros(window: Window) -> np.ndarray:
    return np.zeros((1, *window_shape(window)), np.float32)


def _for_reprojection(
    points: np.ndarray, edges: np.ndarray, crs: CRS, extent: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Split long edges, which bend, and pull in far vertices, which may have no place.

    GEOS could split them, but would drop a lobe of each polygon that crosses itself.
    """
    steps = np.diff(points, axis=0, append=points[-1:])
    steps[edges[1:] - 1] = 0
    longest = _STRAIGHT_METRES / metres_per_unit(crs)
    counts = np.ceil(np.hypot(*steps.T) / longest).clip(1, 10_000).astype(np.int64)
    starts = np.concatenate([[0], np.cumsum(counts)])
    origin = np.repeat(np.arange(len(points)), counts)
    along = (np.arange(origin.size) - starts[origin]) / counts[origin]
    margin = np.diff(extent, axis=0) / 10 + 20 * longest
    split = points[origin] + steps[origin] * along[:, None]
    return split.clip(extent[0] - margin, extent[1] + margin), starts[edges]
