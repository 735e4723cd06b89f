"""Cloud Optimized GeoTIFFs on servers: the header is fetched once, and then only blocks."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fracdask.engine.windows import Window
from fracdask.io.fingerprints import changed_error
from fracdask.io.paths import RemoteFile, Stamp, fetch_range, unreadable
from fracdask.io.truncation import TIFF_MARKS, tiff_fields

_MOST_HEADER = 2**15  # bytes; it travels with the job
_OFFSETS, _SIZES = (324, 273), (325, 279)  # the tags of tiles, and of strips
_UNSIGNED = {3: "u2", 4: "u4", 16: "u8"}
_GAP = 64  # bytes between two blocks that one request may span
_REQUESTS = 16  # of one task at a time
_BYTES_AHEAD = 64 * 2**20

Blocks = dict[int, memoryview]


class _Table(NamedTuple):
    """Where a header keeps a number for each block."""

    dtype: str
    length: int
    start: int


@dataclass(frozen=True)
class Cog:
    """A TIFF on a server, all of whose directories are in its ``header``."""

    path: str
    stamp: Stamp
    header: bytes = field(repr=False)
    offsets: _Table
    sizes: _Table

    @classmethod
    def of(cls, path: str, file: RemoteFile) -> Cog | None:
        """Take the header of a whole file; None if it is no TIFF, or laid out otherwise."""
        file.seek(0)
        if (mark := file.read(4)) not in TIFF_MARKS:
            return None
        fields = []
        for entry in tiff_fields(file):  # type: ignore[arg-type]
            if entry.stop > _MOST_HEADER:
                return None
            fields.append(entry)
        order = "<" if mark.startswith(b"II") else ">"
        first = {entry.tag: entry for entry in fields if entry.directory == 0}
        tables = [
            _Table(order + _UNSIGNED[table.kind], table.length, table.start)
            for tags in (_OFFSETS, _SIZES)
            for tag in tags
            if (table := first.get(tag)) and table.kind in _UNSIGNED
        ]
        if (
            len(tables) != 2
            or tables[0].dtype.endswith("u2")
            or tables[0].length != tables[1].length
        ):
            return None
        file.seek(0)
        return cls(path, file.stamp, file.read(max(entry.stop for entry in fields)), *tables)

    def has_blocks(self, shape: tuple[int, int], block: tuple[int, int], planes: int) -> bool:
        """Tell whether GDAL's blocks are those of the file: it cuts up a very long strip."""
        count = math.prod(-(-size // side) for size, side in zip(shape, block, strict=True))
        return self.sizes.length == count * planes

    def _numbers(self, table: _Table) -> np.ndarray:
        return np.frombuffer(self.header, *table)

    def blocks_under(
        self, shape: tuple[int, int], block: tuple[int, int], bands: Sequence[int], window: Window
    ) -> list[int]:
        """Number the blocks that hold a window of some bands, leaving out sparse ones."""
        down, across = (-(-size // side) for size, side in zip(shape, block, strict=True))
        rows, columns = (
            range(span.start // side, -(-span.stop // side))
            for span, side in zip(window, block, strict=True)
        )
        planes = {band - 1 for band in bands} if self.sizes.length > down * across else {0}
        places = itertools.product(planes, rows, columns)
        sizes = self._numbers(self.sizes)
        return [n for p, r, c in places if sizes[n := (p * down + r) * across + c]]

    def requests(self, blocks: Iterable[int]) -> list[_Request]:
        """Ask for some blocks, and at once for those that lie side by side."""
        offsets, sizes = self._numbers(self.offsets), self._numbers(self.sizes)
        runs: list[list[tuple[int, int, int]]] = []
        for start, size, number in sorted((int(offsets[n]), int(sizes[n]), n) for n in blocks):
            if not runs or start > runs[-1][-1][1] + _GAP:
                runs.append([])
            runs[-1].append((start, start + size, number))
        return [_Request(self, tuple(run)) for run in runs]

    def with_blocks(self, numbers: Sequence[int]) -> bytes:
        """Make a TIFF of the header and some blocks. To read any other block of it fails."""
        found = ahead.take(self.path) if (ahead := _ahead.get()) else {}
        requests = self.requests(number for number in numbers if number not in found)
        with ThreadPoolExecutor(_REQUESTS) as pool:
            for blocks in (pool.map if len(requests) > 1 else map)(_Request.__call__, requests):
                found |= blocks
        header = bytearray(self.header)
        offsets = np.frombuffer(header, *self.offsets)
        starts = np.cumsum([len(header), *(len(found[number]) for number in numbers)])
        offsets[self._numbers(self.sizes) > 0] = starts[-1]
        offsets[numbers] = starts[:-1]
        return b"".join([header, *(found[number] for number in numbers)])


@dataclass(frozen=True)
class _Request:
    """Blocks that follow one another, each as its start, its stop and its number."""

    cog: Cog
    blocks: tuple[tuple[int, int, int], ...]

    @property
    def span(self) -> range:
        return range(self.blocks[0][0], max(stop for _, stop, _ in self.blocks))

    def __call__(self) -> Blocks:
        path, span = self.cog.path, self.span
        stamp, content = fetch_range(path, span.start, len(span))
        if stamp != self.cog.stamp:
            raise changed_error(path)
        if len(content) != len(span):
            raise unreadable(path, "it ends too soon")
        return {
            n: content[start - span.start : stop - span.start] for start, stop, n in self.blocks
        }


class _Ahead:
    """Fetches the blocks of files in the order in which they will be read, a few in advance."""

    def __init__(self, wanted: dict[str, list[_Request]], pool: ThreadPoolExecutor) -> None:
        self._waiting, self._pool = collections.OrderedDict(wanted), pool
        self._started: collections.OrderedDict[str, tuple[int, list[Future]]]
        self._started, self._bytes = collections.OrderedDict(), 0
        self._top_up()

    def _top_up(self) -> None:
        while self._waiting and self._bytes < _BYTES_AHEAD:
            path, requests = self._waiting.popitem(last=False)
            size = sum(len(request.span) for request in requests)
            self._started[path] = size, [self._pool.submit(request) for request in requests]
            self._bytes += size

    def take(self, path: str) -> Blocks:
        """Wait for a file's blocks, if they are on their way, and give up those before them."""
        futures: list[Future] = []
        while path in self._started or path in self._waiting:
            for skipped in futures:
                skipped.cancel()
            size, futures = self._started.popitem(last=False)[1]
            self._bytes -= size
            self._top_up()
        return {number: block for future in futures for number, block in future.result().items()}


_ahead: ContextVar[_Ahead | None] = ContextVar("ahead", default=None)


@contextlib.contextmanager
def fetching_ahead(wanted: Iterable[tuple[Cog, Iterable[int]]]) -> Iterator[None]:
    """Fetch blocks in the background, for `Cog.with_blocks` to find in this thread.

    The threads only wait for servers: decoding stays with the task.
    """
    files: dict[str, tuple[Cog, set[int]]] = {}
    for cog, blocks in wanted:
        files.setdefault(cog.path, (cog, set()))[1].update(blocks)
    pool = ThreadPoolExecutor(_REQUESTS)
    token = _ahead.set(
        _Ahead({path: cog.requests(own) for path, (cog, own) in files.items()}, pool)
    )
    try:
        yield
    finally:
        _ahead.reset(token)
        pool.shutdown(wait=False, cancel_futures=True)
