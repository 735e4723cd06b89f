"""Where objects are, and their size and shape on the ground."""

from typing import Any

import numpy as np
import shapely

from fracdask.cube.grid import Grid
from fracdask.cube.ground import to_metres
from fracdask.cube.placing import from_pixels, to_pixels
from fracdask.kernels.moments import MEAN, SQUARES, WEIGHT
from fracdask.objects.measures import Measures

SHAPE_FEATURES = ("area", "perimeter", "compactness", "elongation")


def centres(measures: Measures, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Give the x and y of each object's centroid."""
    rows, columns = np.where(measures.places[:2, :, WEIGHT], measures.places[:2, :, MEAN], np.nan)
    return from_pixels(grid, columns + 0.5, rows + 0.5)


def shape_features(measures: Measures, grid: Grid, polygons: Any = None) -> np.ndarray:
    """Give the (feature, object) `SHAPE_FEATURES` of segments, or of a GeoDataFrame's polygons."""
    x, y = centres(measures, grid)
    middle, t = to_metres(x, y, grid.crs), grid.transform
    width, height = (
        np.linalg.norm(to_metres(x + dx, y + dy, grid.crs) - middle, axis=-1)
        for dx, dy in ((t.a, 0), (0, t.e))
    )
    if polygons is None:
        pixels = measures.places[0, :, WEIGHT]
        perimeter = measures.sides[0] * width + measures.sides[1] * height
    else:
        pixels, perimeter = _outlined(polygons, grid, width, height)
    area = pixels * width * height
    with np.errstate(invalid="ignore", divide="ignore"):
        compactness = 4 * np.pi * area / perimeter**2
        return np.array([area, perimeter, compactness, _elongation(measures, width, height)])


def _outlined(
    polygons: Any, grid: Grid, width: np.ndarray, height: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the area of polygons in pixels, and their perimeter in metres."""
    valid = shapely.make_valid(np.asarray(polygons.geometry.values))
    points, owners = shapely.get_coordinates(valid, return_index=True)
    placed = np.column_stack(to_pixels(grid, points[:, 0], points[:, 1], polygons.crs))
    pixels = shapely.area(shapely.set_coordinates(valid.copy(), placed))
    metres = placed * np.nan_to_num(np.column_stack([width, height]))[owners]
    return pixels, shapely.length(shapely.set_coordinates(valid, metres))


def _elongation(measures: Measures, width: np.ndarray, height: np.ndarray) -> np.ndarray:
    """Divide the long axis of the ellipse with an object's second moments by its short one."""
    down, across, summed = measures.places[..., SQUARES] / measures.places[..., WEIGHT]
    skew = (summed - down - across) / 2 * width * height
    down, across = (down + 1 / 12) * height**2, (across + 1 / 12) * width**2  # a pixel's own
    mean, spread = (down + across) / 2, np.hypot((down - across) / 2, skew)
    return np.sqrt((mean + spread) / (mean - spread))
