"""A scene: the files that hold one footprint, and how their windows become float32."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fracdask.cube.bands import Bands
from fracdask.cube.decoding import BandCoding, decode_into, zero_is_fill, zero_pixels
from fracdask.cube.grid import Grid
from fracdask.cube.quality import CLOUDS, QualityRule, as_codes, flag_table, weight_table
from fracdask.engine.windows import Window, clip_window, moved, relative_to, window_shape
from fracdask.io.paths import shown
from fracdask.io.remote import is_remote, unsigned
from fracdask.io.remote_cogs import Cog, fetching_ahead
from fracdask.raster.reprojection import Overlay, resample

# Fills (time, band, y, x) with some dates of a window.
Read = Callable[[slice, Window, np.ndarray], None]


@dataclass(frozen=True)
class Part:
    """Some bands of one file. Its ``repr`` identifies the values that it gives."""

    path: str = field(repr=False)
    stamp: Any
    grid: Grid = field(repr=False)
    block: tuple[int, int]
    dtype: np.dtype
    indexes: tuple[int, ...]
    codings: tuple[BandCoding, ...]
    step: int = 1
    address: str = field(init=False)  # the path without a signature, which may be renewed

    def __post_init__(self) -> None:
        object.__setattr__(self, "address", unsigned(self.path))

    def stored(self, dates: slice, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """Read (time, band, y, x) as it is stored, and any flags for the pixels to leave out."""
        raise NotImplementedError

    def read(self, dates: slice, window: Window, out: np.ndarray) -> None:
        stored, hidden = self.stored(dates, window)
        decode_into(stored, self.codings, out)
        if hidden is not None:
            np.copyto(out, np.nan, where=hidden)

    def cog_blocks(self, window: Window) -> tuple[Cog, list[int]] | None:
        """Name the blocks of a file on a server that `stored` will fetch, if it fetches any."""
        return None

    def under(self, grid: Grid, window: Window) -> list[tuple[Part, Window]]:
        """List the read that a window of a grid takes, if it is one to fetch ahead."""
        remote = is_remote(self.path)
        held = Overlay(self.grid, grid).source_window(window) if remote else None
        return [(self, held)] if held else []

    def coarsened(self, step: int) -> Part:
        """Read one pixel in ``step``."""
        block = (-(-self.block[0] // step), -(-self.block[1] // step))
        return replace(self, grid=self.grid.coarsened(step), block=block, step=step)

    def take(self, positions: Sequence[int]) -> Self:
        """Select bands by position."""
        indexes = tuple(self.indexes[i] for i in positions)
        codings = tuple(self.codings[i] for i in positions)
        return replace(self, indexes=indexes, codings=codings)


def fetching(reads: Iterable[tuple[Part, Window]]) -> AbstractContextManager[None]:
    """Have the reads that follow in this order arrive from their servers in the meantime."""
    return fetching_ahead(filter(None, (part.cog_blocks(window) for part, window in reads)))


@dataclass(frozen=True)
class Quality:
    """A scene's quality layers, each with its rule; one that has none holds weights.

    If it ``masks``, the flags to ``exclude`` become no data, and so does the ground within
    ``buffer`` metres of excluded cloud and shadow. If it is ``graded``, the image gets its weights.
    """

    layers: tuple[tuple[Part, QualityRule | None], ...]
    masks: bool = True
    exclude: tuple[str, ...] = CLOUDS
    buffer: float = 0.0
    graded: bool = True

    def coarsened(self, step: int) -> Self:
        layers = tuple((part.coarsened(step), rule) for part, rule in self.layers)
        return replace(self, layers=layers)

    def read(self, grid: Grid, dates: slice, window: Window, out: np.ndarray) -> None:
        """Fill (time, 1, y, x) with the least weight of any layer, or -1 for what is excluded."""
        for number, (part, rule) in enumerate(self.layers):
            weights = np.empty(out.shape, np.float32) if number else out
            read = functools.partial(self._weigh, part, rule) if rule else part.read
            read_onto(read, part.grid, grid, dates, window, weights)
            if number:
                np.minimum(out, weights, out=out)

    def _weigh(
        self, part: Part, rule: QualityRule, dates: slice, window: Window, out: np.ndarray
    ) -> None:
        reach = self.buffer / part.grid.resolution if self.buffer else 0
        margin = int(reach + 1e-6)
        rows, columns = (
            slice(max(span.start - margin, 0), min(span.stop + margin, size))
            for span, size in zip(window, part.grid.shape, strict=True)
        )
        codes = as_codes(part.stored(dates, (rows, columns))[0])
        inner = relative_to(window, (rows, columns))
        weight_table(rule, self.exclude).take(codes[..., *inner], out=out, mode="clip")
        if margin:
            from scipy.ndimage import distance_transform_edt

            widened = tuple(flag for flag in self.exclude if flag in (*CLOUDS, "cirrus"))
            for cloudy, weights in zip(flag_table(rule, widened)[codes], out, strict=True):
                if cloudy.any():
                    weights[0][distance_transform_edt(~cloudy[0])[inner] <= reach + 1e-6] = -1


def read_onto(
    read: Read, source: Grid, target: Grid, dates: slice, window: Window, out: np.ndarray
) -> None:
    """Fill a window of ``target`` from a reader on another grid.

    Measured values are kept (nearest neighbour), unless the source is finer and is averaged.
    """
    nesting = ((0, 1), (0, 1)) if source is target else target.nesting(source)
    if nesting and nesting[0][1] == nesting[1][1] == 1:
        shifted = moved(window, nesting[0][0], nesting[1][0])
        if clip_window(shifted, source.shape) == shifted:
            return read(dates, shifted, out)
    overlay = Overlay(source, target)
    nearest = max(overlay.steps) < 1.5
    if (held := overlay.source_window(window, smooth=not nearest)) is None:
        return out.fill(np.nan)
    block = np.empty((*out.shape[:2], *window_shape(held)), np.float32)
    read(dates, held, block)
    out[...] = resample(block, held, overlay, window, nearest)
    return None


@dataclass(frozen=True)
class Scene:
    """The bands of one footprint, on one date or on all of ``times``.

    ``usual`` lists the bands to use when none are asked for, and ``left_out`` names the others.
    ``notes`` are sentences for `info`. Only products have a ``tile``, which is empty where the
    footprint tells it. ``unselected`` bands must be 0 too for a pixel of zeros to be no data.

    ``instant`` is the time of acquisition in UTC, from which the day follows at ``longitude``, or
    else at the grid's. Without one, ``overpass`` is the satellite's usual local hour. Of the
    scenes of one place, day and ``acquisition``, only the last ``processed`` counts.
    ``settle_offset`` decides an offset that the metadata leave open. Products that differ in what
    each ``measures`` make no image together. A store of `features` has their ``recipe``.
    """

    parts: tuple[Part, ...]
    bands: Bands = field(repr=False)
    times: tuple[np.datetime64, ...] = ()
    quality: Quality | None = None
    unselected: tuple[Part, ...] = ()
    usual: tuple[int, ...] | None = field(default=None, repr=False)
    sensor: str | None = field(default=None, repr=False)
    tile: str | None = field(default=None, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    left_out: tuple[str, ...] = field(default=(), repr=False)
    instant: np.datetime64 | None = field(default=None, repr=False)
    overpass: float | None = field(default=None, repr=False)
    measures: str = field(default="", repr=False)
    longitude: float | None = field(default=None, repr=False)
    acquisition: str = field(default="", repr=False)
    processed: str = field(default="", repr=False)
    settle_offset: Callable[[Scene], Scene] | None = field(default=None, repr=False)
    recipe: dict[str, Any] | None = field(default=None, repr=False, compare=False)

    @property
    def source(self) -> str:
        """A file that stands for the scene in messages."""
        return shown(self.parts[0].path)

    @property
    def files(self) -> tuple[Part, ...]:
        """The parts of the bands, and then those of the quality layers."""
        return *self.parts, *(part for part, _ in (self.quality.layers if self.quality else ()))

    @functools.cached_property
    def finest(self) -> Part:
        """The part whose grid is the scene's."""
        return min(self.files, key=lambda part: float(f"{abs(part.grid.transform.a):.6g}"))

    @property
    def grid(self) -> Grid:
        return self.finest.grid

    @property
    def codings(self) -> tuple[BandCoding, ...]:
        return tuple(coding for part in self.parts for coding in part.codings)

    @functools.cached_property
    def zero_is_fill(self) -> bool:
        """Whether a pixel that is 0 in every band is no data."""
        parts = (*self.parts, *self.unselected)
        codings = tuple(coding for part in parts for coding in part.codings)
        return all(zero_is_fill(part.dtype, codings) for part in parts)

    @classmethod
    def joined(cls, scenes: Sequence[Scene], **facts: Any) -> Scene:
        """Put the bands of several scenes end to end."""
        starts = itertools.accumulate((len(scene.bands) for scene in scenes), initial=0)
        usual = (
            start + i
            for start, scene in zip(starts, scenes, strict=False)
            for i in scene.usual or range(len(scene.bands))
        )
        merged = {
            "parts": tuple(part for scene in scenes for part in scene.parts),
            "bands": Bands.joined([scene.bands for scene in scenes]),
            "usual": tuple(usual),
            "notes": tuple(dict.fromkeys(note for scene in scenes for note in scene.notes)),
            "left_out": tuple(dict.fromkeys(what for scene in scenes for what in scene.left_out)),
        }
        return replace(scenes[0], **{**merged, **facts})

    def _parts_for(self, positions: Sequence[int]) -> tuple[Part, ...]:
        places = [(i, j) for i, part in enumerate(self.parts) for j in range(len(part.indexes))]
        runs = itertools.groupby((places[p] for p in positions), key=lambda place: place[0])
        return tuple(self.parts[i].take([j for _, j in run]) for i, run in runs)

    def take(self, positions: Sequence[int]) -> Scene:
        """Select bands by position."""
        rest = sorted(set(self.usual or range(len(self.bands))) - set(positions))
        return replace(
            self,
            parts=self._parts_for(positions),
            bands=self.bands.take(positions),
            unselected=self.unselected + self._parts_for(rest),
            usual=None,
        )

    def coarsened(self, step: int) -> Scene:
        """Read one pixel in ``step`` of every file."""
        quality = self.quality and self.quality.coarsened(step)
        parts, unselected = (
            tuple(part.coarsened(step) for part in group) for group in (self.parts, self.unselected)
        )
        return replace(self, parts=parts, unselected=unselected, quality=quality)

    def recoded(self, change: Callable[[BandCoding], BandCoding]) -> Scene:
        """Change how every band is decoded."""
        parts = (replace(part, codings=tuple(map(change, part.codings))) for part in self.parts)
        return replace(self, parts=tuple(parts))

    def read(self, dates: slice, window: Window, out: np.ndarray) -> None:
        """Fill (time, band, y, x); a band more than the scene has receives the weights."""
        values, weights = out[:, : len(self.bands)], out[:, len(self.bands) :]
        self._read_parts(self.parts, dates, window, values)
        if self.zero_is_fill and (blank := zero_pixels(values, self.codings)) is not None:
            for part in self.unselected:
                others = np.empty((len(out), len(part.indexes), *out.shape[2:]), np.float32)
                self._read_parts([part], dates, window, others)
                zeros = zero_pixels(others, part.codings)
                blank &= False if zeros is None else zeros
            np.copyto(values, np.nan, where=blank)
        if self.quality is None:
            weights.fill(1)
            return
        weights = weights if weights.size else np.empty_like(values[:, :1])
        self.quality.read(self.grid, dates, window, weights)
        if self.quality.masks and self.quality.exclude:
            np.copyto(values, np.nan, where=~(weights >= 0))
        np.maximum(weights, 0, out=weights)

    def _read_parts(
        self, parts: Sequence[Part], dates: slice, window: Window, out: np.ndarray
    ) -> None:
        first = 0
        for part in parts:
            last = first + len(part.indexes)
            read_onto(part.read, part.grid, self.grid, dates, window, out[:, first:last])
            first = last


def grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> list[list[Any]]:
    """Group items by a key, in order of first appearance."""
    groups: dict[Any, list[Any]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
