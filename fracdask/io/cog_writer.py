"""The container of a Cloud Optimized GeoTIFF: compressed tiles, overviews and their index.

GDAL's COG driver copies a finished raster, reads it again for each overview and deflates slowly,
which takes longer than most jobs. Here each tile is compressed and halved while it is in hand.
GDAL still writes every tag that describes the raster.
"""

import io
import itertools
import struct
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from isal import isal_zlib

from fracdask.engine.compute import worker_count
from fracdask.engine.windows import Window, chunk_parts, moved, relative_to, window_shape
from fracdask.io.stores.overviews import factors_for, halve_block
from fracdask.io.truncation import tiff_fields

_SIDE = 256
_MOST_PLANES = 32  # in one piece, so that memory does not grow with the bands
_LARGEST_CLASSIC = 2**32 - 1  # bytes; a larger file is a BigTIFF

# TIFF's numbers for tags, and for the types of their values.
_SUBFILE, _WIDTH, _HEIGHT, _COMPRESSION = 254, 256, 257, 259
_TILE_WIDTH, _TILE_HEIGHT, _TILE_OFFSETS, _TILE_SIZES = 322, 323, 324, 325
_OF_STRIPS = (273, 278, 279)
_OF_PIXELS = (258, 262, 277, 284, 320, 338, 339, 42113)  # which overviews have too
_SHORT, _LONG, _LONG8 = 3, 4, 16
_TYPES = {1: "u1", 2: "u1", _SHORT: "<u2", _LONG: "<u4", 12: "<f8", _LONG8: "<u8"}
_DEFLATE = 8

# What GDAL looks for to know the layout of a COG.
_LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nINTERLEAVE=BAND\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_PREAMBLE = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%s" % (len(_LAYOUT), _LAYOUT)

Tags = dict[int, tuple[int, Any]]  # the type and the values of each


class Piece(NamedTuple):
    """The (plane, y, x) values of a window, for the bands from ``band`` on, counted from 0."""

    values: np.ndarray
    band: int
    window: Window
    average: bool  # whether overviews take the mean of four pixels, or the first
    level: int = 0


def write_cog(
    path: Path, shape: tuple[int, int], bands: int, fill: Any, batches: Iterable[Sequence[Piece]]
) -> None:
    """Give its pixels to the one-pixel, band-interleaved, little-endian TIFF at ``path``."""
    with (
        tempfile.TemporaryDirectory(dir=path.parent) as folder,
        Path(folder, "tiles").open("w+b") as spool,
        ThreadPoolExecutor(worker_count()) as pool,
    ):
        pyramid = _Pyramid(shape, bands, fill, Path(folder), spool)
        for batch in batches:
            list(pool.map(pyramid.add, (part for piece in batch for part in _by_tile(piece))))
        header = _header(_tags_of(path.read_bytes()), pyramid)
        with path.open("wb") as file:
            file.write(header)
            for places in reversed(pyramid.places):
                for start, size in places.reshape(-1, 2).tolist():
                    spool.seek(start)
                    tile = spool.read(size)
                    file.writelines([struct.pack("<I", size), tile, tile[-4:]])


def _by_tile(piece: Piece) -> Iterator[Piece]:
    """Cut a piece along the edges of tiles."""
    tiles = tuple([_SIDE] * -(-span.stop // _SIDE) for span in piece.window)
    for _, window in chunk_parts(piece.window, tiles):
        for first in range(0, len(piece.values), _MOST_PLANES):
            values = piece.values[first : first + _MOST_PLANES, *relative_to(window, piece.window)]
            yield piece._replace(values=values, band=piece.band + first, window=window)


class _Pyramid:
    """Compresses each tile of each level once it is whole. Until then its pieces wait on disk."""

    def __init__(
        self, shape: tuple[int, int], bands: int, fill: Any, folder: Path, spool: IO[bytes]
    ) -> None:
        factors = [1, *(factors_for(shape) if max(shape) > 1 else ())]
        self.shapes = [(-(-shape[0] // factor), -(-shape[1] // factor)) for factor in factors]
        # For each level, the (band, row, column) tiles' start and size in the spool.
        self.places = [
            np.zeros((bands, -(-rows // _SIDE), -(-columns // _SIDE), 2), np.int64)
            for rows, columns in self.shapes
        ]
        self._fill, self._folder, self._spool = fill, folder, spool
        self._waiting: dict[tuple[int, ...], list[tuple[Window, Path]]] = defaultdict(list)
        self._lock = threading.Lock()

    def add(self, piece: Piece) -> None:
        """Take a piece that lies within one tile."""
        row, column = (span.start // _SIDE for span in piece.window)
        height, width = self.shapes[piece.level]
        shape = min(_SIDE, height - row * _SIDE), min(_SIDE, width - column * _SIDE)
        tile = piece.values
        if tile.shape[1:] != shape and (tile := self._joined(piece, row, column, shape)) is None:
            return
        padded, halves = np.zeros((_SIDE, _SIDE), tile.dtype.newbyteorder("<")), []
        for band, plane in enumerate(tile, piece.band):
            (inside := padded[: shape[0], : shape[1]])[...] = plane
            packed = isal_zlib.compress(padded.data.cast("B"), 1)
            with self._lock:
                self.places[piece.level][band, row, column] = self._spool.tell(), len(packed)
                self._spool.write(packed)
            if piece.level + 1 < len(self.shapes):
                halves.append(halve_block(inside, self._fill, piece.average).copy())
        if halves:
            rows, columns = (slice(0, side) for side in halves[0].shape)
            window = moved((rows, columns), row * _SIDE // 2, column * _SIDE // 2)
            self.add(piece._replace(values=np.stack(halves), window=window, level=piece.level + 1))

    def _joined(self, piece: Piece, row: int, column: int, shape: tuple[int, int]) -> Any:
        """Keep a piece; return its whole tile if it was the last one, else None."""
        key, window = (piece.level, piece.band, row, column), piece.window
        file = self._folder / "-".join(map(str, (*key, window[0].start, window[1].start)))
        file.write_bytes(np.ascontiguousarray(piece.values).data)
        with self._lock:
            self._waiting[key].append((moved(window, -row * _SIDE, -column * _SIDE), file))
            if sum(np.prod(window_shape(part)) for part, _ in self._waiting[key]) < np.prod(shape):
                return None
            parts = self._waiting.pop(key)
        tile = np.empty((len(piece.values), *shape), piece.values.dtype)
        for part, file in parts:
            tile[:, *part] = np.fromfile(file, tile.dtype).reshape(-1, *window_shape(part))
            file.unlink()
        return tile


def _tags_of(tiff: bytes) -> Tags:
    """Read the tags of a small TIFF, but for those of its strips."""
    return {
        field.tag: (field.kind, np.frombuffer(tiff, _TYPES[field.kind], field.length, field.start))
        for field in tiff_fields(io.BytesIO(tiff))
        if field.tag not in _OF_STRIPS
    }


def _header(described: Tags, pyramid: _Pyramid) -> bytes:
    """Lay out all that comes before the tiles, which follow from the smallest level on."""
    sizes = [places[..., 1].ravel() for places in pyramid.places]
    framed = [size + 8 for size in sizes]  # by the size before, and the last bytes again after

    def laid_out(length: int, big: bool) -> bytes:
        of_pixels = {tag: entry for tag, entry in described.items() if tag in _OF_PIXELS}
        directories = []
        for level, (height, width) in enumerate(pyramid.shapes):
            start = length + sum(below.sum() for below in framed[level + 1 :])
            offsets = start + framed[level].cumsum() - framed[level] + 4
            tags: Tags = {**of_pixels, _SUBFILE: (_LONG, 1)} if level else dict(described)
            tags |= {_WIDTH: (_LONG, width), _HEIGHT: (_LONG, height)}
            tags |= {_TILE_WIDTH: (_SHORT, _SIDE), _TILE_HEIGHT: (_SHORT, _SIDE)}
            tags |= {_COMPRESSION: (_SHORT, _DEFLATE), _TILE_SIZES: (_LONG, sizes[level])}
            directories.append({**tags, _TILE_OFFSETS: (_LONG8 if big else _LONG, offsets)})
        return _encoded(directories, big)

    big = len(laid_out(0, False)) + sum(level.sum() for level in framed) > _LARGEST_CLASSIC
    return laid_out(len(laid_out(0, big)), big)


def _encoded(directories: list[Tags], big: bool) -> bytes:
    """Spell a TIFF's signature, its directories one after another, and then their long values."""
    signature, count, word = (b"II+\0\x08\0\0\0", "<Q", "Q") if big else (b"II*\0", "<H", "I")
    width = struct.calcsize(word)
    preamble = _even(_PREAMBLE)
    lengths = [struct.calcsize(count) + len(t) * (4 + 2 * width) + width for t in directories]
    first = len(signature) + width + len(preamble)
    *starts, end = itertools.accumulate(lengths, initial=first)
    head, rest = bytearray(signature + struct.pack(f"<{word}", first) + preamble), bytearray()
    for tags, following in zip(directories, [*starts[1:], 0], strict=True):
        head += struct.pack(count, len(tags))
        for tag, (kind, values) in sorted(tags.items()):
            content = np.asarray(values).astype(_TYPES[kind]).tobytes()
            head += struct.pack(f"<HH{word}", tag, kind, np.size(values))
            if len(content) <= width:
                head += content.ljust(width, b"\0")
            else:
                head += struct.pack(f"<{word}", end + len(rest))
                rest += _even(content)
        head += struct.pack(f"<{word}", following)
    return bytes(head + rest)


def _even(content: bytes) -> bytes:
    return content + b"\0" * (len(content) % 2)
