"""The shares that a fine raster's classes or values have in the cells of another grid."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
import xarray as xr
from affine import Affine

from fracdask.cube.class_maps import GAP_CODE, distinct_codes, is_repeated
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.legend import Legend, legend_of
from fracdask.engine.windows import is_empty
from fracdask.kernels.raster.cell_overlaps import weigh_classes, weigh_values
from fracdask.kernels.raster.class_counts import codes_to_layers, count_codes, to_fractions
from fracdask.kernels.simd.packets import PACKET
from fracdask.raster.polygons import Polygons
from fracdask.reference.cell_sums import (
    Weigh,
    nesting_of,
    splits_needed,
    sum_over_cells,
    touched_window,
    weigh_cells,
)

SLIVER = 1e-4  # of a cell: a gap this small comes from rounded coordinates


def normalised(sums: np.ndarray, least: float, whole: float = 1, add_up: bool = True) -> np.ndarray:
    """Turn areas by layer, with room for one more, into fractions and coverage, in place."""
    to_fractions(sums, float(whole), float(least), add_up)
    return sums


def class_shares(
    class_map: xr.DataArray,
    covers: Sequence[str],
    background: str | None,
    grid: Grid,
    chunks: tuple,
    min_coverage: float,
    within: Polygons | None,
) -> da.Array:
    """Return the fractions of ``covers``, then the coverage. No data counts for ``background``."""
    legend, fine = legend_of(class_map), Grid.of(class_map)
    layer_of = dict.fromkeys(legend.nodata, -1 if background is None else covers.index(background))
    layer_of |= {code: covers.index(name) for code, name in legend.names.items()}
    if GAP_CODE in class_map.attrs:
        layer_of[int(class_map.attrs[GAP_CODE])] = -1
    if nesting := nesting_of(grid, fine):
        whole = abs(nesting[0][1] * nesting[1][1])
        least, splits = (min_coverage - (1e-7 if within is None else SLIVER)) * whole, 0
    else:
        whole, least, splits = 1, min_coverage - SLIVER, splits_needed(grid, fine)
    areas = functools.partial(_class_areas, layer_of, len(covers), legend, source_of(class_map))
    weigh = _weigher(areas, splits, within, grid, whole, min_coverage)
    finish = functools.partial(normalised, least=least, whole=whole)
    identity = (list(layer_of.items()), covers, min_coverage, within)
    return sum_over_cells(
        class_map.data, fine, grid, chunks, len(covers) + 1, weigh, finish, identity
    )


def _weigher(
    measure: Callable[..., np.ndarray | None],
    splits: int,
    within: Polygons | None,
    grid: Grid,
    whole: int,
    min_coverage: float,
) -> Weigh:
    weigh = functools.partial(measure, splits)
    if within is None:
        return weigh
    return Inside(weigh, functools.partial(measure, 1), within, grid, whole, min_coverage - SLIVER)


def _class_areas(
    layer_of: dict[int, int],
    depth: int,
    legend: Legend,
    source: str,
    splits: int,
    block: np.ndarray,
    pixels: Grid,
    cells: Grid,
) -> np.ndarray | None:
    """Measure each layer in each cell: in pixels where they nest (no ``splits``), else in cells."""
    if is_repeated(block) and layer_of.get(int(block[0, 0])) == -1:
        return None
    limits = np.iinfo(block.dtype)
    known = [code for code in layer_of if limits.min <= code <= limits.max]
    if not known:
        legend.require_known(distinct_codes(block), source)
    codes, layers = np.array(known, block.dtype), np.array([layer_of[code] for code in known])
    if is_empty(window := touched_window(cells, pixels)):
        return None
    if splits or not block.flags.c_contiguous:  # counting finds its own way in a whole block
        block, pixels = np.ascontiguousarray(block[window]), pixels.window(*window)
    if splits:
        indices = np.empty(block.shape, np.uint16)
        unlisted = codes_to_layers(block, codes, np.where(layers < 0, depth, layers), indices)
        areas = weigh_cells(weigh_classes, indices, pixels, cells, depth, splits)
    else:
        unlisted, areas = _counts(block, codes, layers, depth, pixels, cells)
    if unlisted:
        legend.require_known(distinct_codes(block), source)
    return areas


def _counts(
    block: np.ndarray, codes: np.ndarray, layers: np.ndarray, depth: int, pixels: Grid, cells: Grid
) -> tuple[int, np.ndarray]:
    coarse, other = cells.transform, pixels.transform
    rows = (coarse.f - other.f + coarse.e * np.arange(cells.shape[0] + 1)) / other.e
    columns = (coarse.c - other.c + coarse.a * np.arange(cells.shape[1] + 1)) / other.a
    down, across = (1 if edges[0] < edges[-1] else -1 for edges in (rows, columns))
    rows = rows[::down].round().clip(0, block.shape[0]).astype(np.int64)
    columns = columns[::across].round().clip(0, block.shape[1]).astype(np.int64)
    counts = np.zeros((depth, *cells.shape), np.float32)
    if block.shape[1] < PACKET:
        block = np.ascontiguousarray(np.pad(block, [(0, 0), (0, PACKET)]))
    return count_codes(block, rows, columns, codes, layers, counts), counts[:, ::down, ::across]


def mean_values(
    values: da.Array,
    coverage: da.Array,
    fine: Grid,
    grid: Grid,
    chunks: tuple,
    min_coverage: float,
    within: Polygons | None,
) -> da.Array:
    """Return the means of (layer, y, x) ``values`` by labelled area, then the coverage."""
    data = da.concatenate([values, coverage[None]]).rechunk({0: -1})
    weigh = _weigher(_value_sums, splits_needed(grid, fine), within, grid, 1, min_coverage)
    finish = functools.partial(normalised, least=min_coverage - SLIVER, add_up=False)
    return sum_over_cells(
        data, fine, grid, chunks, len(data), weigh, finish, (min_coverage, within)
    )


def _value_sums(splits: int, block: np.ndarray, pixels: Grid, cells: Grid) -> np.ndarray | None:
    if is_empty(window := touched_window(cells, pixels)):
        return None
    block = block[:, *window].astype(np.float32)
    block[:, ~np.isfinite(block).all(axis=0)] = 0
    block[:-1] *= block[-1]
    return weigh_cells(weigh_values, block, pixels.window(*window), cells, len(block), splits)


_MOST_PARTS = 64  # along a side of a cut cell


@dataclass(frozen=True)
class Inside:
    """Counts only the part of a fine raster that lies inside some polygons.

    ``weigh`` measures the cells of ``grid``, and gives ``whole`` for a full one. A cell that a
    polygon cuts is split into parts, which are the raster's pixels where those nest, and
    ``weigh_parts`` measures each as 1. A cell with less than the share ``least`` inside will be
    left out anyway, so it is only scaled.
    """

    weigh: Weigh
    weigh_parts: Weigh
    polygons: Polygons
    grid: Grid
    whole: int
    least: float

    def __call__(self, block: np.ndarray, pixels: Grid, cells: Grid) -> np.ndarray | None:
        corner, t = cells.transform, self.grid.transform
        top, left = round((corner.f - t.f) / t.e), round((corner.c - t.c) / t.a)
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
