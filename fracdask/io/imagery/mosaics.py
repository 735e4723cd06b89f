"""Scenes side by side and one date after another, as one lazy array."""

from __future__ import annotations

import functools
import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dask
import dask.array as da
import numpy as np

from fracdask.cube.grid import Grid, bounds_in, require_comparable
from fracdask.cube.probe import as_columns, probe_dates, probe_windows
from fracdask.engine.chunks import ChunkSpec, chunk_bytes, plan_chunks
from fracdask.engine.shortcuts import Lineage
from fracdask.engine.windows import Window, clip_window, moved, relative_to, window_shape
from fracdask.errors import InputError
from fracdask.io.gdal import MOST_PIXELS_A_SIDE, lazy_blocks, read_patiently
from fracdask.io.image_origins import ImageOrigin
from fracdask.io.imagery.scenes import Part, Scene, fetching, read_onto
from fracdask.io.imagery.tile_scales import require_alike_tiles
from fracdask.raster.reprojection import Overlay, window_over

_SERIES_GROWTH = 4  # a task opens every date's files, so larger chunks pay
_LARGEST_BLOCK = 1024  # pixels a side, up to which chunks follow the blocks of coarser bands too
_MOST_DECODES = 8  # times that a file block is decoded so that chunks can hold all of time


def _extent(scene: Scene, grid: Grid) -> Window:
    return window_over(grid, bounds_in(scene.grid, grid.crs))


def covering_grid(scenes: Sequence[Scene]) -> Grid:
    """Extend the first scene's grid over all the others."""
    first = scenes[0]
    for scene in scenes:
        require_comparable(first.grid, scene.grid, first.source, scene.source)
    extents = [_extent(scene, first.grid) for scene in scenes]
    rows, columns = (
        slice(min(span.start for span in axis), max(span.stop for span in axis))
        for axis in zip(*extents, strict=True)
    )
    if max(window_shape((rows, columns))) > MOST_PIXELS_A_SIDE:
        raise InputError(
            f"The files lie too far apart for one mosaic on the grid of {first.source}. Check "
            "their CRSs, or open them one at a time."
        )
    return first.grid.window(rows, columns)


@dataclass(frozen=True)
class Mosaic:
    """The scenes of the same dates. The first that has the most bands at a pixel gives them all."""

    scenes: tuple[Scene, ...]
    extents: tuple[Window, ...]
    dates: int

    @classmethod
    def on(cls, grid: Grid, scenes: Sequence[Scene]) -> Mosaic:
        placed = [(scene, clip_window(_extent(scene, grid), grid.shape)) for scene in scenes]
        return cls(
            tuple(scene for scene, extent in placed if extent),
            tuple(extent for _, extent in placed if extent),
            len(scenes[0].times) or 1,
        )

    def within(self, window: Window) -> list[tuple[Scene, Window]]:
        """List the scenes that reach into a window, each with its part of that."""
        parts = (clip_window(relative_to(e, window), window_shape(window)) for e in self.extents)
        return [(scene, part) for scene, part in zip(self.scenes, parts, strict=True) if part]

    def reads(self, grid: Grid, window: Window) -> list[tuple[Part, Window]]:
        """List what `read` may fetch from servers, in turn."""
        parts = (part for scene, _ in self.within(window) for part in scene.files)
        return [read for part in parts for read in part.under(grid, window)]

    def read(self, grid: Grid, dates: slice, window: Window, out: np.ndarray) -> None:
        empty = True
        for scene, within in self.within(window):
            if empty and window_shape(within) == window_shape(window):
                read_onto(scene.read, scene.grid, grid, dates, window, out)
            else:
                if empty:
                    out.fill(np.nan)
                part = moved(within, window[0].start, window[1].start)
                _fill_gaps(scene, grid, dates, part, out[..., *within])
            empty = False
        if empty:
            out.fill(np.nan)


def _fill_gaps(scene: Scene, grid: Grid, dates: slice, window: Window, out: np.ndarray) -> None:
    def bands_held(values: np.ndarray) -> np.ndarray:
        return np.isfinite(values[:, : len(scene.bands)]).sum(1, np.uint16, keepdims=True)

    held = bands_held(out)
    if held.min() < len(scene.bands):
        candidate = np.empty(out.shape, np.float32)
        read_onto(scene.read, scene.grid, grid, dates, window, candidate)
        np.copyto(out, candidate, where=bands_held(candidate) > held)


@dataclass(frozen=True)
class Sequenced:
    """Mosaics in order of time, read as (time, band, y, x). Any weights follow the bands."""

    mosaics: tuple[Mosaic, ...]
    grid: Grid = field(repr=False)
    bands: int
    weighted: bool
    stated: tuple[str, ...] = field(default=(), repr=False)  # of "scale" and "offset"
    origin: ImageOrigin | None = field(default=None, repr=False, compare=False)

    def __deepcopy__(self, memo: Any) -> Sequenced:
        return self  # it travels in encodings, which xarray copies deeply

    @property
    def shape(self) -> tuple[int, int, int, int]:
        dates = sum(mosaic.dates for mosaic in self.mosaics)
        return dates, self.bands + self.weighted, *self.grid.shape

    def __call__(self, slices: tuple[slice, ...]) -> np.ndarray:
        """Read one block; without a slice of time, it has no such axis."""
        wanted, window = slices[0] if len(slices) == 4 else slice(0, 1), (slices[-2], slices[-1])
        mosaics = (mosaic for mosaic, _, _ in self._steps(wanted))
        with fetching(read for mosaic in mosaics for read in mosaic.reads(self.grid, window)):
            out = self.read(wanted, window)
        return out if len(slices) == 4 else out[0]

    def read(self, wanted: slice, window: Window) -> np.ndarray:
        """Read (time, band, y, x)."""
        shape = (wanted.stop - wanted.start, self.bands + self.weighted, *window_shape(window))
        out = np.empty(shape, np.float32)
        for mosaic, dates, places in self._steps(wanted):
            mosaic.read(self.grid, dates, window, steps := out[places])
            if self.weighted:
                np.copyto(steps[:, -1], 0, where=np.isnan(steps[:, :-1]).all(axis=1))
        return out

    @functools.cached_property
    def _starts(self) -> list[int]:
        return list(itertools.accumulate((mosaic.dates for mosaic in self.mosaics), initial=0))

    def _steps(self, wanted: slice) -> Iterator[tuple[Mosaic, slice, slice]]:
        """Yield the mosaics of some dates, with those dates as each counts them and as they are."""
        starts = self._starts
        for i in range(bisect_right(starts, wanted.start) - 1, bisect_left(starts, wanted.stop)):
            start, stop = max(starts[i], wanted.start), min(starts[i + 1], wanted.stop)
            dates = slice(start - starts[i], stop - starts[i])
            yield self.mosaics[i], dates, slice(start - wanted.start, stop - wanted.start)

    def lazy(self, dated: bool, chunks: ChunkSpec) -> da.Array:
        """Build the dask array."""
        dates, rows, columns = self._chunk(chunks)
        sizes = da.core.normalize_chunks((dates, -1, rows, columns), self.shape)
        return lazy_blocks(self, sizes if dated else sizes[1:], np.float32, (repr(self), self.grid))

    def lineage(self, data: da.Array) -> Lineage | None:
        """Tell which chunks of the `lazy` array rest on which scene, if there are several."""
        placed = [
            (repr(scene), extent)
            for mosaic in self.mosaics
            for scene, extent in zip(mosaic.scenes, mosaic.extents, strict=True)
        ]
        order = [
            (mosaic.dates, [scene.source for scene in mosaic.scenes]) for mosaic in self.mosaics
        ]
        frame = (self.grid, self.bands, self.weighted, order)
        return Lineage.of_scenes(data, frame, placed) if len(placed) > 1 else None

    def coarsened(self, step: int) -> Sequenced:
        """Read one pixel in ``step``, from any overviews that the files have."""
        grid = self.grid.coarsened(step)
        mosaics = tuple(
            Mosaic.on(grid, [scene.coarsened(step) for scene in mosaic.scenes])
            if mosaic.scenes
            else mosaic
            for mosaic in self.mosaics
        )
        return replace(self, mosaics=mosaics, grid=grid)

    def level(self, dated: bool, step: int) -> da.Array:
        """Build the `coarsened` bands."""
        return replace(self.coarsened(step), weighted=False).lazy(dated, None)

    def levels_of(self, dated: bool, bands: Sequence[int]) -> Callable[[int], da.Array]:
        """Give the `level` of only some bands."""
        mosaics = tuple(
            replace(mosaic, scenes=tuple(scene.take(bands) for scene in mosaic.scenes))
            for mosaic in self.mosaics
        )
        return functools.partial(replace(self, mosaics=mosaics, bands=len(bands)).level, dated)

    def blocks(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """Give the rows and columns of the grid that hold whole blocks of the first scene's files.

        Also gives the row and the column at which those files begin.
        """
        scene = next((scene for mosaic in self.mosaics for scene in mosaic.scenes), None)
        if scene is None or not (nesting := scene.grid.nesting(self.grid)):
            return (1, 1), (0, 0)
        sides = []
        for axis, (_, step) in enumerate(nesting):
            ratios = (part.grid.transform.a / scene.grid.transform.a for part in scene.files)
            each = {
                round(r) * part.block[axis] for r, part in zip(ratios, scene.files, strict=True)
            }
            least = scene.finest.block[axis]
            multiples = (side for side in each if side <= _LARGEST_BLOCK and not side % least)
            sides.append(abs(step) * max([least, *multiples]))
        return (sides[0], sides[1]), (nesting[0][0], nesting[1][0])

    def _chunk(self, chunks: ChunkSpec) -> tuple[int, int, int]:
        """Hold all of time, unless that takes too much memory or decodes blocks too often."""
        scenes = [scene for mosaic in self.mosaics for scene in mosaic.scenes]
        dates, depth = self.shape[0], 4.0 * self.shape[1]
        grids = {(scene.grid.transform.a, id(scene.grid.crs)): scene.grid for scene in scenes}
        depth *= max([1, *(math.prod(Overlay(grid, self.grid).steps) for grid in grids.values())])
        block, step = (scenes[0].finest.block, scenes[0].finest.step) if scenes else ((1, 1), 1)
        depth *= min(step, 4) ** 2  # GDAL holds the blocks that it takes a coarse copy from
        if dates == 1:
            return 1, *plan_chunks(self.grid.shape, depth, block, chunks)
        rows, columns = (min(sides) for sides in zip(block, self.grid.shape, strict=True))
        budget = _SERIES_GROWTH * chunk_bytes(
            math.prod(self.grid.shape) * depth * dates / _SERIES_GROWTH
        )
        pieces = math.ceil(rows * columns * depth * dates / budget)
        if pieces <= _MOST_DECODES:
            rows = -(-rows // pieces)
        elif chunks in (None, "auto"):
            dates = max(1, int(budget / (rows * columns * depth)))
        if isinstance(chunks, dict):
            dates = chunks.get("time", dates)
        weight = depth * (self.shape[0] if dates < 0 else dates) / _SERIES_GROWTH
        return dates, *plan_chunks(self.grid.shape, weight, (rows, columns), chunks)

    def probe(self, name: str, rough: bool = False) -> da.Array:
        """Return (band, pixel) values of the probe's windows, without reading whole chunks.

        If it is ``rough``, each date gives one window in turn.
        """
        dates = range(self.shape[0])[probe_dates(self.shape[0])]
        windows, name = probe_windows(self.shape), f"rough-{name}" if rough else name
        pairs = zip(dates, itertools.cycle(windows)) if rough else itertools.product(dates, windows)
        parts = [(slice(date, date + 1), slice(None), *window) for date, window in pairs]
        size = sum(math.prod(window_shape((rows, columns))) for *_, rows, columns in parts)
        pixels = dask.delayed(functools.partial(_probe, self, parts), name=f"prober-{name}")
        return da.from_delayed(
            pixels(dask_key_name=f"probe-{name}"), (self.bands, size), np.float32
        )


def _probe(reader: Sequenced, parts: Sequence[tuple[slice, ...]]) -> np.ndarray:
    for mosaic in reader.mosaics[probe_dates(len(reader.mosaics))]:
        require_alike_tiles(mosaic.scenes, reader.stated)
    return as_columns([read_patiently(reader, part) for part in parts])[: reader.bands]
