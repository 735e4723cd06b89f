"""Keeping reference to the ground inside the polygons of ``within``."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from affine import Affine

from fracdask.cube.grid import Grid
from fracdask.cube.polygons import Polygons
from fracdask.io.regions import open_region
from fracdask.reference.cells import Weigh
from fracdask.reference.outlines import require_placeable

_MOST_PARTS = 64  # along a side of a cut cell


def open_limits(within: Any, grid: Grid, owner: str) -> Any:
    """Open the polygons of ``within``, if any. A bare geometry is in the grid's CRS."""
    if within is None:
        return None
    limits = open_region(within, grid)
    require_placeable(limits, grid, owner)
    return limits


@dataclass(frozen=True)
class Inside:
    """Weighs a fine raster only inside polygons on ``grid``, whose cells measure ``whole``.

    A cut cell is split into parts, the raster's own pixels where they nest, which ``weigh_parts``
    measures as 1 each. One with less than the share ``least`` inside is lost anyway, and only
    scaled.
    """

    weigh: Weigh
    weigh_parts: Weigh
    polygons: Polygons
    grid: Grid
    whole: int
    least: float

    def __call__(self, block: np.ndarray, pixels: Grid, cells: Grid) -> np.ndarray | None:
        own, t = cells.transform, self.grid.transform
        top, left = round((own.f - t.f) / t.e), round((own.c - t.c) / t.a)
        shares = self.polygons.share(_window(top, left, cells.shape))
        if not shares.any() or (areas := self.weigh(block, pixels, cells)) is None:
            return None
        areas = areas * shares
        cut = (shares < 1) & (shares >= self.least) & areas.any(axis=0)
        if not cut.any():
            return areas
        down, across = shape = _parts(cells, pixels)
        polygons = replace(
            self.polygons,
            points=self.polygons.points * (across, down),
            boxes=self.polygons.boxes * (across, down, across, down),
        )
        for i, j in np.argwhere(cut).tolist():
            cell = cells.window(*_window(i, j, (1, 1))).transform
            parts = Grid(
                shape, Affine(cell.a / across, 0, cell.c, 0, cell.e / down, cell.f), cells.crs
            )
            if (weighed := self.weigh_parts(block, pixels, parts)) is not None:
                inside = polygons.share(_window((top + i) * down, (left + j) * across, shape))
                areas[:, i, j] = (weighed * inside).mean(axis=(1, 2)) * self.whole
        return areas


def _parts(cells: Grid, pixels: Grid) -> tuple[int, int]:
    nesting = cells.nesting(pixels) or ((0, _MOST_PARTS), (0, _MOST_PARTS))
    down, across = (min(abs(step), _MOST_PARTS) for _, step in nesting)
    return down, across


def _window(top: int, left: int, shape: tuple[int, int]) -> tuple[slice, slice]:
    return slice(top, top + shape[0]), slice(left, left + shape[1])
