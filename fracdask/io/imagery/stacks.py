"""One window of a deep series, read a band at a time, as it is stored and at its own resolution."""

from __future__ import annotations

import contextlib
import functools
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np

from fracdask.cube.decoding import BandCoding, decode
from fracdask.cube.grid import Grid
from fracdask.engine.windows import Cells, Window, window_shape
from fracdask.errors import InputError
from fracdask.io.gdal import read_patiently
from fracdask.io.imagery.mosaics import Sequenced
from fracdask.io.imagery.scenes import Part, Scene, fetching
from fracdask.kernels.raster.nodata import decode_layers
from fracdask.kernels.raster.repeating import copy_where, repeat_into, repeat_layers

_SHELF_BYTES = 128 * 2**20
_ONE_DATE = slice(0, 1)
_NAN = np.full(1, np.nan, np.float32)
_DECODED = BandCoding(nodata=())


class _Shelf:
    """Planes that were decoded before their turn: the first in memory, the rest in a file."""

    def __init__(self, closing: contextlib.ExitStack) -> None:
        self._closing, self._room = closing, _SHELF_BYTES
        self._planes: dict[Any, Any] = {}

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        return self._closing.enter_context(tempfile.TemporaryFile(buffering=0))

    def put(self, key: Any, plane: np.ndarray) -> None:
        if plane.nbytes <= self._room:
            self._planes[key], self._room = plane.copy(), self._room - plane.nbytes
            return
        try:
            self._planes[key] = (self._file.seek(0, 2), plane.dtype, plane.shape)
            plane.tofile(self._file)
        except OSError as error:
            raise InputError(
                f"Cannot keep decoded bands in {tempfile.gettempdir()}: {error}. Make room there, "
                "or name another folder in TMPDIR."
            ) from None

    def take(self, key: Any) -> np.ndarray | None:
        if not isinstance(found := self._planes.pop(key, None), tuple):
            return found
        self._file.seek(found[0])
        return np.fromfile(self._file, found[1], math.prod(found[2])).reshape(found[2])


class _Place(NamedTuple):
    """The pixels of a file that reach into a window, as ``cells`` of it and as the file counts."""

    cells: Cells
    window: Window

    @classmethod
    def of(cls, grid: Grid, window: Window, extent: Window, file: Grid) -> _Place | None:
        """Place a file whose pixels are squares of the grid's, and that covers just ``extent``."""
        if (nesting := file.nesting(grid)) is None or not 0 < nesting[0][1] == nesting[1][1]:
            return None
        step, corner, spans = nesting[0][1], [], []
        for (edge, _), size, span, covered in zip(nesting, file.shape, window, extent, strict=True):
            start, stop = max(span.start, edge), min(span.stop, edge + step * size)
            if slice(start - span.start, stop - span.start) != covered:
                return None
            spans.append(slice((start - edge) // step, -((edge - stop) // step)))
            corner.append(edge + step * spans[-1].start - span.start)
        own = (spans[0], spans[1])
        return cls(Cells(corner[0], corner[1], step, window_shape(own)), own)


class _Plane(NamedTuple):
    """How one band of one date will come."""

    cells: Cells
    dtype: np.dtype
    coding: BandCoding


class _Mask(NamedTuple):
    """Flags the ``cells`` of one date that are observations."""

    kept: np.ndarray
    cells: Cells


@dataclass
class _AsStored:
    """The one scene of a date, whose files need no resampling.

    ``sources`` has each band's file, cut down to the bands that are wanted of it.
    """

    scene: Scene
    sources: dict[int, tuple[Part, _Place, list[int]]]
    quality: tuple[Grid, _Place] | None
    weighted: bool

    @classmethod
    def of(
        cls,
        scene: Scene,
        bands: Sequence[int],
        weighted: bool,
        place_of: Callable[[Grid], _Place | None],
    ) -> _AsStored | None:
        """Plan a scene's reads, unless it is off the grid or its gaps depend on all its bands."""
        sources: dict[int, tuple[Part, _Place, list[int]]] = {}
        first, quality = 0, None
        for part in scene.parts:
            own = [band for band in range(first, first + len(part.indexes)) if band in bands]
            if own and (place := place_of(part.grid)):
                source = (part.take([band - first for band in own]), place, own)
                sources |= dict.fromkeys(own, source)
            first += len(part.indexes)
        if scene.quality and (weighted or (scene.quality.masks and scene.quality.exclude)):
            grids = {part.grid for part, _ in scene.quality.layers}
            if len(grids) > 1 or not (place := place_of(grid := grids.pop())):
                grid, place = scene.grid, place_of(scene.grid)
            if place is None:
                return None
            quality = (grid, place)
        if scene.zero_is_fill or len(sources) < len(bands):
            return None
        return cls(scene, sources, quality, weighted)

    def reads(self, band: int) -> list[tuple[Part, Window]]:
        """List what is read for a band, unless it has been for an earlier one."""
        part, place, _ = self.sources[band]
        layers = self.scene.quality.layers if self.quality and self.scene.quality else ()
        grid, rated = self.quality or (part.grid, place)
        masks = (each for layer, _ in layers for each in layer.under(grid, rated.window))
        return [*masks, (part, place.window)]

    def plane(self, band: int) -> _Plane:
        part, place, own = self.sources[band]
        coding = part.codings[own.index(band)]
        if _is_compact(part):
            return _Plane(place.cells, part.dtype, coding)
        return _Plane(place.cells, np.dtype("f4"), _DECODED)

    @property
    def mask_cells(self) -> list[Cells]:
        return [self.quality[1].cells] if self.quality else []

    def read_mask(self) -> _Mask | None:
        """Read the quality layers, if they have a say."""
        if self.quality is None or self.scene.quality is None:
            return None
        (grid, place), quality = self.quality, self.scene.quality
        weights = np.empty((1, 1, *place.cells.shape), np.float32)
        read_patiently(lambda window: quality.read(grid, _ONE_DATE, window, weights), place.window)
        return _Mask(weights[0, 0] > 0 if self.weighted else weights[0, 0] >= 0, place.cells)

    def decode(self, band: int) -> dict[int, np.ndarray]:
        """Read a band's file, and give all the wanted bands in it."""
        part, place, own = self.sources[band]
        if not _is_compact(part):
            values = np.empty((1, len(own), *place.cells.shape), np.float32)
            read_patiently(lambda window: part.read(_ONE_DATE, window, values), place.window)
            return dict(zip(own, values[0], strict=True))
        values, hidden = read_patiently(functools.partial(part.stored, _ONE_DATE), place.window)
        if hidden is not None:
            gaps = np.array([coding.fills(part.dtype)[0] for coding in part.codings])
            values = np.where(hidden, gaps[:, None, None], values)
        return dict(zip(own, values[0], strict=True))


def _is_compact(part: Part) -> bool:
    """Tell whole numbers that have a code for gaps."""
    whole = part.dtype.kind in "iu" and part.dtype.isnative
    return whole and all(_fills(coding, part.dtype).size for coding in part.codings)


@functools.lru_cache(maxsize=1024)
def _fills(coding: BandCoding, dtype: np.dtype) -> np.ndarray:
    return coding.fills(dtype)


@dataclass
class _Mosaicked:
    """Any other date: scenes that overlap or are resampled, which takes all their bands at once."""

    reader: Sequenced
    date: int
    bands: Sequence[int]
    weighted: bool
    window: Window
    mask_cells: Sequence[Cells] = ()

    def read_mask(self) -> None:
        """Do nothing: these bands come masked."""

    def reads(self, band: int) -> list[tuple[Part, Window]]:
        return self.reader.mosaics[self.date].reads(self.reader.grid, self.window)

    def plane(self, band: int) -> _Plane:
        return _Plane(Cells(0, 0, 1, window_shape(self.window)), np.dtype("f4"), _DECODED)

    def decode(self, band: int) -> dict[int, np.ndarray]:
        read = functools.partial(self.reader.read, slice(self.date, self.date + 1))
        (values,) = read_patiently(read, self.window)
        if self.weighted:
            np.copyto(values[:-1], np.nan, where=~(values[-1] > 0))
        return {band: values[band] for band in self.bands}


def _shared(cells: Iterable[Cells], shape: tuple[int, int]) -> Cells:
    """Give the largest cells over a whole window that straddle none of some others."""
    first, *others = cells
    apart = (
        n for each in others for n in (each.step, each.top - first.top, each.left - first.left)
    )
    step = math.gcd(first.step, *apart)
    top, left = -(-first.top % step), -(-first.left % step)
    return Cells(top, left, step, (-((top - shape[0]) // step), -((left - shape[1]) // step)))


def _offsets(source: Cells, target: Cells) -> tuple[int, int, int]:
    """Count the corner and the side of some cells in finer ones."""
    terms = (source.top - target.top, source.left - target.left, source.step)
    return terms[0] // target.step, terms[1] // target.step, terms[2] // target.step


class _Band:
    """All dates of one band, with a no-data code or NaN for what is masked."""

    def __init__(self, planes: Sequence[_Plane], cells: Cells) -> None:
        dtypes = {plane.dtype for plane in planes}
        dtype = dtypes.pop() if len(dtypes) == 1 else np.dtype("f4")
        codings = [plane.coding if plane.dtype == dtype else _DECODED for plane in planes]
        fills = [_fills(c, dtype) if dtype.kind != "f" else _NAN for c in codings]
        self.planes, self.cells, most = planes, cells, max(map(len, fills))
        self.values = np.empty((len(planes), *cells.shape), dtype)
        self.fills = np.array([np.resize(each, most) for each in fills])
        self.terms = np.array([(*c.valid_range, c.scale, c.offset) for c in codings], np.float64)

    def put(self, number: int, values: np.ndarray, mask: _Mask | None) -> None:
        plane, out, gap = self.planes[number], self.values[number], self.fills[number, 0]
        if plane.dtype != out.dtype:
            values = decode(values[None], (plane.coding,))[0]
        values = self._repeated(np.require(values, out.dtype, ["C", "W"]), plane.cells, gap)
        if mask is None:
            out[:] = values
        else:
            copy_where(values.ravel(), self._repeated(*mask, False).ravel(), gap, out.ravel())

    def _repeated(self, values: np.ndarray, cells: Cells, gap: Any) -> np.ndarray:
        if cells == self.cells:
            return values
        out = np.empty(self.cells.shape, values.dtype)
        repeat_into(values, *_offsets(cells, self.cells), gap, out)
        return out

    def read(self, cells: Cells, out: np.ndarray) -> None:
        own, bottom = self.cells, cells.top + cells.step * cells.shape[0]
        rows = (cells.top - own.top) // own.step, -((own.top - bottom) // own.step)
        slab = own.rows(*rows)
        decoded = out if slab == cells else np.empty((len(out), *slab.shape), np.float32)
        decode_layers(self.values, rows[0], self.fills, self.terms, decoded)
        if decoded is not out:
            repeat_layers(decoded, *_offsets(slab, cells), out)


class FileStack:
    """The `Stack` of a window of files, each of whose blocks is decoded once.

    ``dates`` and ``bands`` map positions in a series to those in the ``reader``, and the bands
    come in the order in which they will be loaded. Unless it is ``weighted``, weights are ignored.
    """

    def __init__(
        self,
        reader: Sequenced,
        dates: Mapping[int, int],
        bands: Mapping[int, int],
        weighted: bool,
        window: Window,
    ) -> None:
        self.shape, self._bands = window_shape(window), bands
        self._loaded: dict[int, _Band] = {}
        self._masks: dict[int, _Mask | None] = {}
        self._layers: list[_AsStored | _Mosaicked] = []
        wanted, seen = list(bands.values()), []
        for position, date in dates.items():
            if not (placed := reader.mosaics[date].within(window)):
                continue
            (scene, extent), layer = placed[0], None
            if len(placed) == 1:
                place_of = functools.partial(_Place.of, reader.grid, window, extent)
                layer = _AsStored.of(scene, wanted, weighted, place_of)
            self._layers.append(layer or _Mosaicked(reader, date, wanted, weighted, window))
            seen.append(position)
        self.dates = np.array(seen, int)

    @contextlib.contextmanager
    def opened(self) -> Iterator[FileStack]:
        """Start to fetch what lies on servers, and let go of all of it afterwards."""
        reads = (
            read
            for band in self._bands.values()
            for layer in self._layers
            for read in layer.reads(band)
        )
        with contextlib.ExitStack() as closing, fetching(reads):
            self._shelf = _Shelf(closing)
            yield self

    def held_bytes(self) -> list[int]:
        """Give the memory that each band takes while it is loaded."""
        return [self._empty(band).values.nbytes for band in self._bands.values() if self._layers]

    def _empty(self, band: int) -> _Band:
        planes = [layer.plane(band) for layer in self._layers]
        masks = (cells for layer in self._layers for cells in layer.mask_cells)
        return _Band(planes, _shared([*(plane.cells for plane in planes), *masks], self.shape))

    def load(self, bands: Sequence[int]) -> Cells:
        for position in bands:
            if position not in self._loaded:
                self._loaded[position] = self._decoded(self._bands[position])
        return _shared([self._loaded[position].cells for position in bands], self.shape)

    def _decoded(self, band: int) -> _Band:
        loaded = self._empty(band)
        for number, layer in enumerate(self._layers):
            if number not in self._masks:
                self._masks[number] = layer.read_mask()
            if (values := self._shelf.take((number, band))) is None:
                planes = layer.decode(band)
                values = planes.pop(band)
                for other, plane in planes.items():
                    self._shelf.put((number, other), plane)
            loaded.put(number, values, self._masks[number])
        return loaded

    def read(self, band: int, cells: Cells, out: np.ndarray) -> None:
        self._loaded[band].read(cells, out)

    def release(self, band: int) -> None:
        del self._loaded[band]
