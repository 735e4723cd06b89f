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

from fracdask.cube.probe import probe_windows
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
_PROBED_DATES = 5
_PROBED_PIXELS = 72  # a side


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
        aligned = [4 * planes * sides[0] * shape[1] <= _MOST_ROW_BYTES, True]
        chunks = []
        for size, side, unit, edge, wanted in zip(
            shape, sides, block, corner, aligned, strict=True
        ):
            shifted = wanted and self.wish in (None, "auto") and side < size and not side % unit
            edges = range(side - (-edge % unit if shifted else 0), size, side)
            chunks.append(tuple(np.diff([0, *edges, size]).tolist()))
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
        """Give the image of the `lazy` array a cheap probe and coarse copies, and its lineage."""
        whole = replace(self, inside=None)
        chunks = ((len(self.summary.counts),), (math.prod(map(len, whole._probed()[1])),))
        remember(
            image, "probe", from_windows(whole._probe, chunks, "f4", f"probe-{image.data.name}")
        )
        if self.inside is None:
            remember(image, "levels", self._level)
        regular = da.core.normalize_chunks(image.data.chunksize, image.shape) == image.chunks
        if regular and (lineage := self.reader.lineage(image.data)):
            mask = None if self.inside is None else self.inside.name
            remember(
                image,
                "lineage",
                replace(lineage, recipe=tokenize(lineage.recipe, self._token, mask)),
            )
        return image

    def _level(self, step: int) -> da.Array:
        return replace(self, reader=self.reader.coarsened(step), wish=None).lazy()

    def _probed(self) -> tuple[Window, list[range]]:
        """Choose the middle block of the files, and some of its rows and columns."""
        window, (block, corner) = probe_windows(self.reader.grid.shape)[0], self.reader.blocks()
        spans = []
        for span, size, side, edge in zip(
            window, self.reader.grid.shape, block, corner, strict=True
        ):
            first = span.start - (span.start - edge) % side
            start, stop = max(first, span.start - 256, 0), min(first + side, span.start + 256, size)
            spans.append(slice(start, max(stop, span.stop)))
        rows, columns = spans
        sizes = window_shape((rows, columns))
        return (rows, columns), [range(0, size, -(-size // _PROBED_PIXELS)) for size in sizes]

    def _probe(self, _: object) -> np.ndarray:
        """Summarise one block on a few dates of the fullest period, as (plane, pixel)."""
        dates, (window, places) = max(self.periods, key=len), self._probed()
        few = dict(list(dates.items())[:: -(-len(dates) // _PROBED_DATES)])
        pixels = self._summarised(few, window)[:, *np.ix_(*places)]
        pixels[self.summary.counts] *= len(dates) / len(few)
        return pixels.reshape(len(pixels), -1)
