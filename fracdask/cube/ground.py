"""Distances and areas on the ground, whatever the CRS."""

from dataclasses import dataclass

import numpy as np
from pyproj import CRS

from fracdask.cube.chunks import Window
from fracdask.cube.grid import Grid
from fracdask.cube.placing import from_pixels, reproject

_LATTICE = 129


def to_metres(x: np.ndarray, y: np.ndarray, crs: CRS | None) -> np.ndarray:
    """Give (point, 3) Earth-centred positions, between which short distances are ground metres.

    Without a place on Earth, the coordinates are taken as they are.
    """
    x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    if crs is None or crs.geodetic_crs is None or crs.ellipsoid is None:
        return np.stack([x, y, np.zeros_like(x)], axis=-1)
    radians = crs.geodetic_crs.axis_info[0].unit_conversion_factor
    lon, lat = (np.asarray(angle) * radians for angle in reproject(x, y, crs, crs.geodetic_crs))
    major = crs.ellipsoid.semi_major_metre
    squashed = (crs.ellipsoid.semi_minor_metre / major) ** 2
    with np.errstate(invalid="ignore"):
        normal = major / np.sqrt(1 - (1 - squashed) * np.sin(lat) ** 2)
        radius = normal * np.cos(lat)
        return np.stack(
            [radius * np.cos(lon), radius * np.sin(lon), normal * squashed * np.sin(lat)], axis=-1
        )


@dataclass(frozen=True)
class PixelAreas:
    """The ground area of a grid's pixels in km², measured on a lattice and interpolated."""

    rows: np.ndarray
    columns: np.ndarray
    km2: np.ndarray

    @classmethod
    def of(cls, grid: Grid) -> "PixelAreas":
        """Measure a grid that has a CRS."""
        rows, columns = (np.linspace(0, n - 1, min(n, _LATTICE)) for n in grid.shape)
        x, y = np.meshgrid(*from_pixels(grid, columns + 0.5, rows + 0.5))
        dx, dy = grid.transform.a / 4, grid.transform.e / 4
        across = to_metres(x + dx, y, grid.crs) - to_metres(x - dx, y, grid.crs)
        down = to_metres(x, y + dy, grid.crs) - to_metres(x, y - dy, grid.crs)
        km2 = 4e-6 * np.linalg.norm(np.cross(across, down), axis=-1)
        return cls(rows, columns, np.nan_to_num(km2))

    def within(self, window: Window) -> np.ndarray:
        """Give the (y, x) areas of one window."""
        down, across = (
            np.stack([np.interp(np.arange(s.start, s.stop), at, unit) for unit in np.eye(at.size)])
            for s, at in zip(window, (self.rows, self.columns), strict=True)
        )
        rows, columns = down.any(axis=1), across.any(axis=1)
        return down[rows].T @ self.km2[np.ix_(rows, columns)] @ across[columns]
