"""Where the pixels of one grid lie among those of another."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from fracdask.cube.chunks import Window
from fracdask.cube.grid import ROUNDING, Grid, same_crs
from fracdask.cube.placing import from_pixels, to_pixels
from fracdask.cube.windowing import clip_window

Bounds = tuple[float, float, float, float]

_CELL = 32  # pixels between the nodes that are projected exactly
_TOLERANCE = 0.01  # of a source pixel: a cell that bends more is projected pixel by pixel


def window_over(grid: Grid, bounds: Bounds) -> Window:
    """Find the rows and columns that a box touches; they may reach outside the grid."""
    t = grid.transform

    def span(*edges: float) -> slice:
        edges = tuple(np.clip(edges, -(2**40), 2**40))
        return slice(math.floor(min(edges) + ROUNDING), math.ceil(max(edges) - ROUNDING))

    return (
        span((bounds[1] - t.f) / t.e, (bounds[3] - t.f) / t.e),
        span((bounds[0] - t.c) / t.a, (bounds[2] - t.c) / t.a),
    )


@dataclass(frozen=True)
class Overlay:
    """Gives places on ``target`` in pixels of ``source``, both counted from the grids' corners.

    A pixel's place depends only on its position in the whole grid, never on the window that
    asks for it, which keeps results the same for any chunks.
    """

    source: Grid
    target: Grid

    @functools.cached_property
    def aligned(self) -> bool:
        """Whether rows lie along rows and columns along columns."""
        return same_crs(self.source.crs, self.target.crs)

    @functools.cached_property
    def steps(self) -> tuple[float, float]:
        """The height and width of a target pixel in source pixels."""
        own, other = self.target.transform, self.source.transform
        if self.aligned:
            return abs(own.e / other.e), abs(own.a / other.a)
        rows, columns = np.meshgrid(*(np.linspace(0, n, 9) for n in self.target.shape))
        here = np.array(self.exact(rows, columns))
        down, over = (
            np.hypot(*(self.exact(rows + i, columns + j) - here)) for i, j in ((1, 0), (0, 1))
        )
        known = np.isfinite(down + over)
        if not known.any():
            return 1.0, 1.0
        return float(np.median(down[known])), float(np.median(over[known]))

    def exact(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Project target places; those that the source's CRS cannot show are NaN."""
        with np.errstate(invalid="ignore"):
            xs, ys = to_pixels(
                self.source, *from_pixels(self.target, columns, rows), self.target.crs
            )
        return np.where(np.isfinite(ys), ys, np.nan), np.where(np.isfinite(xs), xs, np.nan)

    def centres(self, window: Window, ring: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Place the centres of a window's pixels, and of ``ring`` more around it.

        Between aligned grids the two results are a column's rows and a row's columns.
        """
        rows, columns = (np.arange(span.start - ring, span.stop + ring) for span in window)
        if self.aligned:
            return self.exact(rows + 0.5, columns + 0.5)
        cells = [np.arange(axis[0] // _CELL, axis[-1] // _CELL + 1) for axis in (rows, columns)]
        edges = (_CELL * np.append(axis, axis[-1] + 1) + 0.5 for axis in cells)
        middles = (_CELL * (axis + 0.5) + 0.5 for axis in cells)
        nodes = np.array(self.exact(*np.meshgrid(*edges, indexing="ij")))
        checks = np.array(self.exact(*np.meshgrid(*middles, indexing="ij")))
        i, j = rows // _CELL - cells[0][0], columns // _CELL - cells[1][0]
        lines = nodes[..., j] + np.diff(nodes, axis=2)[..., j] * (columns % _CELL / _CELL)
        places = lines[:, i] + np.diff(lines, axis=1)[:, i] * (rows % _CELL / _CELL)[:, None]
        sides = nodes[:, 1:] + nodes[:, :-1]
        bent = ~(np.hypot(*((sides[..., 1:] + sides[..., :-1]) / 4 - checks)) <= _TOLERANCE)
        if bent.any():
            down, across = np.nonzero(bent[np.ix_(i, j)])
            places[:, down, across] = self.exact(rows[down] + 0.5, columns[across] + 0.5)
        return np.ascontiguousarray(places[0]), np.ascontiguousarray(places[1])

    def source_window(self, window: Window, smooth: bool = False) -> Window | None:
        """Find the source pixels under a target window, and if ``smooth`` those it blends in."""
        margin = int(smooth and min(self.steps) < 1)
        if self.aligned:
            places = self.exact(*(np.array([span.start, span.stop]) for span in window))
        else:
            for side in (9, 513):  # closely, where the window reaches past the edge of a map
                places = self.exact(
                    *np.meshgrid(*(np.linspace(s.start, s.stop, side) for s in window))
                )
                if not np.isnan(places[0]).any():
                    break
            if np.isnan(places[0]).all():
                return None
        spans = []
        for axis in places:
            low, high = np.nanmin(axis), np.nanmax(axis)
            slack = margin + (0 if self.aligned else 1 + max(self.steps) + 0.02 * (high - low))
            spans.append(slice(math.floor(low - slack + 1e-9), math.ceil(high + slack - 1e-9)))
        return clip_window((spans[0], spans[1]), self.source.shape)
