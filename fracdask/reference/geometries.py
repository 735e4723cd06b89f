"""From vectors as users have them to polygons on a grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from fracdask.cube.grid import Grid, require_comparable
from fracdask.cube.longitudes import nearest_to
from fracdask.engine.windows import whole_window
from fracdask.errors import InputError, listing
from fracdask.io.tables.table_reader import find_column, number_column
from fracdask.io.vectors import VectorSource
from fracdask.raster.masking import area_bounds
from fracdask.raster.polygons import Polygons, single_parts
from fracdask.reference.columns import table_name

if TYPE_CHECKING:
    from geopandas import GeoDataFrame, GeoSeries

POINTS, LINES = 0, 1


def dimensions(frame: GeoDataFrame) -> set[int]:
    """List the dimensions of the geometries: `POINTS`, `LINES`, and 2 for polygons."""
    return set(np.unique(shapely.get_dimensions(frame.geometry.values)).tolist()) - {-1}


def require_placeable(frame: GeoDataFrame, grid: Grid, owner: str) -> None:
    """Refuse to match vectors with a grid when only one of them has a CRS."""
    require_comparable(frame, grid, table_name(frame), owner)


def as_areas(frame: GeoDataFrame, width: float | str | None) -> Any:
    """Widen lines to polygons with square ends. ``width`` is in metres, or a column of them."""
    source, kinds = table_name(frame), shapely.get_dimensions(frame.geometry.values)
    if (kinds == POINTS).any():
        raise InputError(
            f"{source} holds points, which cover no area. Keep them in a file of their own, and "
            "take them with fd.sample."
        )
    if not (lines := kinds == LINES).any():
        return frame
    if width is None:
        raise InputError(f"{source} holds lines. Give their width in metres with width= (--width).")
    metres: Any = width
    if isinstance(width, str):
        metres = number_column(frame[lines], find_column(frame, width, source), source)
    if not np.all(np.isfinite(metres) & (metres > 0)):
        raise InputError(
            f"{source}: each line needs a width above 0, which '{width}' does not give."
        )
    centres = frame.geometry[lines]
    geometry = frame.geometry.values.copy()
    geometry[lines] = _widened(centres, metres).values
    return frame.assign(**{frame.active_geometry_name: geometry})


def _widened(centres: GeoSeries, metres: Any) -> GeoSeries:
    crs = centres.crs
    if crs is None or crs.utm_zone:
        return centres.buffer(metres / 2, cap_style="flat")
    middle = shapely.box(*area_bounds(centres)).centroid
    middle = shapely.Point(nearest_to(np.array(middle.x), 0, crs), middle.y)
    zone = type(centres)([middle], crs=crs).estimate_utm_crs()
    wide = centres.to_crs(zone).buffer(metres / 2, cap_style="flat").to_crs(crs)
    # An outline keeps its longitudes together, or at 180° it would span the world.
    return wide.transform(
        lambda at: np.column_stack([nearest_to(at[:, 0], middle.x, crs), at[:, 1]])
    )


def place(
    frames: Sequence[GeoDataFrame], grid: Grid, owner: str, within: VectorSource | None = None
) -> Polygons:
    """Lay polygons on the grid of ``owner``, refusing those that miss it altogether."""
    for frame in frames:
        require_placeable(frame, grid, owner)
    polygons = Polygons.on(grid, *frames, within=within)
    present = polygons.features[polygons.touching(whole_window(grid.shape))]
    if not (present >= 0).any():
        raise InputError(
            f"{listing(map(table_name, frames))} and {owner} do not overlap. "
            "Check that they show one place, and the CRS of each."
        )
    return polygons


def split_dissolved(frame: GeoDataFrame, covers: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return single polygons where each class is one feature, with the row that each comes from.

    A feature is one group in validation, but whole classes cannot be held out.
    """
    if len(set(covers)) < len(covers):
        return frame, np.arange(len(frame))
    parts, rows = single_parts(frame.geometry.values)
    single = frame.iloc[rows].reset_index(drop=True)
    return single.set_geometry(parts, crs=frame.crs), rows
