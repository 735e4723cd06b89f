"""Leaflet's flat plane, on which rasters lie in their own CRS."""

import math

import numpy as np
from affine import Affine

from fracdask.cube.grid import Grid


class Plane:
    """North is up, in the ground's proportions. Places on it are (up, across).

    The grid gets about one unit, since ipyleaflet clamps the bounds that it reports at 90.
    """

    def __init__(self, grid: Grid) -> None:
        left, bottom, right, top = grid.bounds
        across = 1.0
        if grid.crs is not None and grid.crs.is_geographic:
            across = math.cos(grid.crs.axis_info[0].unit_conversion_factor * (bottom + top) / 2)
        up = 1 if grid.crs or grid.transform.e < 0 else -1  # a bare array has its first row on top
        size = max((right - left) * across, top - bottom)
        centred = Affine.translation(-(left + right) / 2, -(bottom + top) / 2)
        self._transform = Affine.scale(across / size, up / size) * centred

    def place(self, x: float, y: float) -> tuple[float, float]:
        """Find coordinates of the CRS on the plane."""
        across, up = self._transform * (x, y)
        return float(up), float(across)

    def coordinates(self, up: float, across: float) -> tuple[float, float]:
        """Undo `place`."""
        return ~self._transform * (across, up)

    def box(self, grid: Grid) -> list[list[float]]:
        """Give the south-west and north-east corners of a grid."""
        corners = [self.place(*grid.bounds[:2]), self.place(*grid.bounds[2:])]
        return np.sort(corners, axis=0).tolist()

    def zoom_of(self, grid: Grid) -> float:
        """Give the zoom at which a grid's pixel is one of the screen."""
        return -math.log2(abs((self._transform * grid.transform).determinant)) / 2

    def zoom_to_fit(self, grid: Grid, height: float, width: float) -> float:
        """Give the largest zoom, in quarters, at which a grid fits into so many screen pixels."""
        (south, west), (north, east) = self.box(grid)
        return math.floor(4 * math.log2(min(height / (north - south), width / (east - west)))) / 4

    def upright(self, rgba: np.ndarray, grid: Grid) -> np.ndarray:
        """Turn a picture on a grid so that its first row is on top, and first column left."""
        pixel = self._transform * grid.transform
        return rgba[:: 1 if pixel.e < 0 else -1, :: 1 if pixel.a > 0 else -1]
