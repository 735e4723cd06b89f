"""Loading what is in view: the chunks of one coarse level, from the centre outwards."""

import functools
import itertools
import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np

from fracdask.cube.grid import Grid
from fracdask.engine.compute import compute, worker_count
from fracdask.engine.windows import clip_window, spans
from fracdask.raster.reprojection import window_over
from fracdask.view.explorer.keys import Key
from fracdask.view.explorer.layer_styles import Positions, Shown
from fracdask.view.preview import coarse

_CACHE_BYTES = 256 * 2**20
_VIEW_BYTES = 2 * 2**30  # the most that one view works through, where there are no overviews


@dataclass(frozen=True)
class View:
    """A picture of a layer at one pixel in ``step``, within (left, bottom, right, top)."""

    layer: Shown
    positions: Positions
    date: int | None
    step: int
    bounds: tuple[float, float, float, float]

    def paint(self, loaded: "Loaded") -> tuple[np.ndarray, Key]:
        """Colour what is loaded. A first stretch is kept only if the view is complete."""
        stretched = self.positions in self.layer.stretches
        rgba, key = self.layer.paint(loaded.values, self.positions)
        if loaded.goes_on and not stretched:
            self.layer.stretches.pop(self.positions, None)
        if self.date is not None:
            key = replace(key, title=f"{key.title}, {self.layer.dates[self.date]}")
        return rgba, key


@dataclass(frozen=True)
class Loaded:
    """A view's (position, y, x) values on their grid, with ``done`` of its ``chunks`` filled in."""

    values: np.ndarray
    grid: Grid
    done: int
    chunks: int
    goes_on: bool


class Loader:
    """Loads views, and keeps the latest chunks so that panning computes only new ground."""

    def __init__(self) -> None:
        self._chunks: OrderedDict[tuple, np.ndarray] = OrderedDict()
        self._level = functools.lru_cache(32)(_level)

    def load(self, view: View) -> Iterator[Loaded]:
        """Yield the view each time that more of it is ready; nothing if it misses the raster."""
        data, cheap = self._level(view.layer, view.positions, view.date, view.step)
        grid = view.layer.grid.coarsened(view.step)
        if (window := clip_window(window_over(grid, view.bounds), grid.shape)) is None:
            return
        rows, columns = window
        down, across = _pieces(data.chunks[1], rows), _pieces(data.chunks[2], columns)
        grid = grid.window(rows, columns)
        values = np.full((len(data), *grid.shape), np.nan)

        def place(i: int, j: int) -> None:
            self._chunks.move_to_end((data.name, i, j))
            part = self._chunks[data.name, i, j][:, down[i].source, across[j].source]
            values[:, down[i].target, across[j].target] = view.layer.numbers(part)

        wanted = sorted(
            itertools.product(down, across),
            key=lambda at: max(down[at[0]].distance, across[at[1]].distance),
        )
        chunks = len(wanted)
        if not cheap:
            wanted = wanted[: max(1, int(_VIEW_BYTES / _bytes_a_chunk(view.layer)))]
        missing = [at for at in wanted if (data.name, *at) not in self._chunks]
        for at in set(wanted) - set(missing):
            place(*at)
        while True:
            batch, missing = missing[: 2 * worker_count()], missing[2 * worker_count() :]
            blocks = compute(*(data.blocks[0, i, j] for i, j in batch)) if batch else ()
            for at, block in zip(batch, blocks, strict=True):
                self._chunks[data.name, *at] = block.copy()  # a strided view holds its whole base
                place(*at)
            self._forget_oldest()
            yield Loaded(values, grid, len(wanted) - len(missing), chunks, bool(missing))
            if not missing:
                return

    def _forget_oldest(self) -> None:
        held = sum(block.nbytes for block in self._chunks.values())
        while held > _CACHE_BYTES:
            held -= self._chunks.popitem(last=False)[1].nbytes


def _bytes_a_chunk(layer: Shown) -> int:
    """Return the full-size bytes behind one chunk of a picture, which has one date and any band."""
    data = layer.data
    sides = [
        data.sizes[d] if d == layer.dim else max(c) for d, c in data.variable.chunksizes.items()
    ]
    return math.prod(sides) * data.dtype.itemsize


def _level(
    layer: Shown, positions: Positions, date: int | None, step: int
) -> tuple[da.Array, bool]:
    small, cheap = coarse(layer.data, step)
    small = small if date is None else small.isel(time=date)
    data = small.data[list(positions)] if layer.dim else small.data[None]
    return data.rechunk({0: -1}), cheap


@dataclass(frozen=True)
class _Piece:
    """Along one axis: the part of a chunk that is in view, where it goes, how far off centre."""

    source: slice
    target: slice
    distance: float


def _pieces(sizes: tuple[int, ...], seen: slice) -> dict[int, _Piece]:
    pieces = {}
    for index, chunk in enumerate(spans(sizes)):
        start, stop = max(chunk.start, seen.start), min(chunk.stop, seen.stop)
        if start < stop:
            pieces[index] = _Piece(
                slice(start - chunk.start, stop - chunk.start),
                slice(start - seen.start, stop - seen.start),
                abs(start + stop - seen.start - seen.stop) / 2,
            )
    return pieces
