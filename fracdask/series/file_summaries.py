"""Statistics over time straight from the files, with one task for each block and period."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from fracdask.cube.probe import as_columns, probe_windows
from fracdask.cube.selections import Selection
from fracdask.engine.chunks import ChunkSpec, memory_per_thread, plan_chunks
from fracdask.engine.graphs import Chunks, from_windows
from fracdask.engine.shortcuts import remember
from fracdask.engine.windows import Window, window_shape
from fracdask.io.imagery.mosaics import Sequenced
from fracdask.io.imagery.stacks import FileStack
from fracdask.series.summaries import Summary

_MOST_HELD = 2**30  # bytes of the bands in hand; beyond it, a task takes its rows in pieces
_LEAST_DEPTH = 24  # bytes a pixel, which make chunks of about 1024²: each opens every file
_MOST_ROW_BYTES = 2**31  # a store holds a row of chunks while it moves them onto its own grid
_GLIMPSED_DATES = 5
_GLIMPSED_SIDE = 512  # pixels


@dataclass(frozen=True, eq=False)
class FileSummaries:
    """The ``summary`` of each period, as ([period,] plane, y, x).

    ``periods`` and ``bands`` map positions in the series to those in the ``reader``.
    """

    reader: Sequenced
    periods: tuple[dict[int, int], ...]
    bands: dict[int, int]
    weighted: bool
    summary: Summary
    dated: bool
    wish: ChunkSpec
    inside: da.Array | None
    room: float

    @classmethod
    def of(
        cls, selection: Selection, members: Sequence[np.ndarray], summary: Summary, dated: bool
    ) -> FileSummaries:
        """Summarise the dates that are the ``members`` of each period."""
        periods = tuple({int(i): int(selection.dates[i]) for i in dates} for dates in members)
        bands = {band: int(selection.bands[band]) for band in summary.inputs}
        weighted = selection.weight is not None
        room = min(_MOST_HELD, memory_per_thread() / 3)
        wish, inside = selection.chunks, selection.inside
        return cls(selection.reader, periods, bands, weighted, summary, dated, wish, inside, room)

    def __call__(self, slices: tuple[slice, ...]) -> np.ndarray:
        """Compute one chunk."""
        dates = self.periods[slices[0].start if self.dated else 0]
        result = self._summarised(dates, (slices[-2], slices[-1]))
        return result[None] if self.dated else result

    def _summarised(self, dates: dict[int, int], window: Window) -> np.ndarray:
        stack = FileStack(self.reader, dates, self.bands, self.weighted, window)
        rows, columns = window
        held = sum(sorted(stack.held_bytes())[-self.summary.most_loaded :])
        if held <= self.room or stack.shape[0] == 1:
            with stack.opened():
                return self.summary(stack)
        middle = (rows.start + rows.stop) // 2
        halves = (slice(rows.start, middle), slice(middle, rows.stop))
        return np.hstack([self._summarised(dates, (half, columns)) for half in halves])

    @functools.cached_property
    def _token(self) -> str:
        """Identify all but the files."""
        periods = [list(dates.items()) for dates in self.periods]
        return tokenize(periods, list(self.bands.items()), self.weighted, self.summary, self.dated)

    @functools.cached_property
    def _chunks(self) -> Chunks:
        """Cut rows and columns along the edges of the files' blocks, wherever a crop begins."""
        shape, planes = self.reader.grid.shape, len(self.summary.counts)
        block, corner = self.reader.blocks()
        sides = plan_chunks(shape, max(planes, _LEAST_DEPTH), block, self.wish)
        chunks = []
        for axis, (size, side) in enumerate(zip(shape, sides, strict=True)):
            ours = self.wish in (None, "auto") and side < size and not side % block[axis]
            affordable = axis == 1 or 4 * planes * side * shape[1] <= _MOST_ROW_BYTES
            first = side - (-corner[axis] % block[axis] if ours and affordable else 0)
            chunks.append(tuple(np.diff([0, *range(first, size, side), size]).tolist()))
        return ((1,) * len(self.periods),) * self.dated + ((planes,), *chunks)

    def lazy(self) -> da.Array:
        """Build the dask array."""
        name = f"summary-{tokenize(repr(self.reader), self.reader.grid, self._token, self._chunks)}"
        data = from_windows(replace(self, inside=None), self._chunks, np.float32, name)
        if self.inside is None:
            return data
        inside = self.inside.rechunk(self._chunks[-2:])
        return da.where(inside, data, self.summary.of_nothing((1, 1)))

    def with_shortcuts(self, image: xr.DataArray) -> xr.DataArray:
        """Give the image of the `lazy` array its glimpse, its coarse copies and its lineage."""
        size = sum(math.prod(window_shape(window)) for window in probe_windows(image.shape))
        glimpse, chunks = replace(self, inside=None)._glimpse, ((image.sizes["band"],), (size,))
        remember(
            image, "glimpse", from_windows(glimpse, chunks, "f4", f"glimpse-{image.data.name}")
        )
        if self.inside is None:
            remember(image, "levels", self._level)
        regular = da.core.normalize_chunks(image.data.chunksize, image.shape) == image.chunks
        if regular and (lineage := self.reader.lineage(image.data)):
            mask = None if self.inside is None else self.inside.name
            recipe = tokenize(lineage.recipe, self._token, mask)
            remember(image, "lineage", replace(lineage, recipe=recipe))
        return image

    def _level(self, step: int) -> da.Array:
        return replace(self, reader=self.reader.coarsened(step), wish=None).lazy()

    def _glimpse(self, _: object) -> np.ndarray:
        """Summarise the files' middle block on a few dates of the fullest period, as a probe."""
        dates, shape = max(self.periods, key=len), self.reader.grid.shape
        few = dict(list(dates.items())[:: -(-len(dates) // _GLIMPSED_DATES)])
        shapes = np.array([window_shape(window) for window in probe_windows(shape)])
        (block, corner), least, spans = self.reader.blocks(), shapes.max(axis=0).tolist(), []
        for size, side, edge, needed in zip(shape, block, corner, least, strict=True):
            first = size // 2 - (size // 2 - edge) % side
            start = max(0, min(max(first, size // 2 - _GLIMPSED_SIDE // 2), size - needed))
            stop = min(size, first + side, start + _GLIMPSED_SIDE)
            spans.append(slice(start, max(stop, start + needed)))
        values = self._summarised(few, (spans[0], spans[1]))
        values[self.summary.counts] *= len(dates) / len(few)
        corners = np.linspace(0, 1, len(shapes))[:, None] * (values.shape[1:] - shapes)
        places = zip(corners.astype(int), shapes, strict=True)
        return as_columns([values[:, y : y + h, x : x + w] for (y, x), (h, w) in places])
