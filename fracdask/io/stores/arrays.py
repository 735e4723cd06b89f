"""The chunks of one Zarr array, encoded and decoded by the task that has them in hand."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.blockwise import BlockIndex, blockwise
from dask.highlevelgraph import HighLevelGraph
from dask.tokenize import tokenize
from numcodecs import Zstd

from fracdask.errors import InputError
from fracdask.io.stores.places import Place
from fracdask.io.stores.record import Record

Index = tuple[int, ...]


def _zstd_level(dtype: np.dtype) -> int:
    """Choose how hard to compress.

    The low bits of floats are noise. Level -1 still folds runs of zeros and NaN, but skips the
    entropy coder, which would take most of the time and save little.
    """
    return -1 if dtype.kind == "f" else 1


def damaged_error(place: object, cause: str) -> InputError:
    """Build the refusal of a store that was finished, and is no longer whole."""
    return InputError(f"{place} is damaged: {cause}. Copy it again, or write it again.")


@dataclass(frozen=True)
class StoredArray:
    """What a task must know of an array to write or read its chunks."""

    path: str
    shape: Index
    chunk: Index
    dtype: str
    fill: Any

    @classmethod
    def of(cls, path: str, metadata: Mapping[str, Any]) -> StoredArray:
        """Describe an array from its Zarr metadata."""
        chunk = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
        return cls(
            path, tuple(metadata["shape"]), chunk, metadata["data_type"], metadata["fill_value"]
        )

    def indexes(self) -> Iterator[Index]:
        """Yield the position of every chunk."""
        counts = (-(-n // side) if n else 0 for n, side in zip(self.shape, self.chunk, strict=True))
        return itertools.product(*map(range, counts))

    def key(self, index: Index) -> str:
        """Name the object that holds a chunk."""
        return "/".join((self.path, "c", *map(str, index)))

    def _inside(self, index: Index) -> Index:
        """Give the shape of the part of a chunk that lies inside the array."""
        sides = zip(index, self.chunk, self.shape, strict=True)
        return tuple(min(side, size - i * side) for i, side, size in sides)

    def put(self, place: Place, index: Index, block: Any) -> None:
        """Write one chunk, even an empty one: a chunk that is present is done."""
        dtype = np.dtype(self.dtype).newbyteorder("<")
        block = np.ascontiguousarray(block, dtype)
        if block.shape != self._inside(index):
            raise InputError(
                f"A chunk of '{self.path}' came out as {block.shape} where its dask array promised "
                f"{self._inside(index)}. Check the chunks= given to map_blocks."
            )
        if block.shape != self.chunk:
            whole = np.full(self.chunk, self.fill, dtype)
            whole[*map(slice, block.shape)] = block
            block = whole
        place.put(self.key(index), Zstd(_zstd_level(dtype), checksum=True).encode(block))

    def get(self, place: Place, record: Record, index: Index) -> np.ndarray:
        """Read one chunk; a missing or altered one is an error, never a fill value."""
        key = self.key(index)
        content = place.get(key)
        if Record.read(place) != record:
            raise InputError(
                f"{place} was moved or replaced since it was opened: open it again. On a cluster, "
                "check that every worker sees it at the same path."
            )
        if content is None:
            raise damaged_error(place, f"it lacks {key}")
        try:
            block = np.empty(self.chunk, np.dtype(self.dtype).newbyteorder("<"))
            Zstd().decode(content, out=block)
        except (RuntimeError, ValueError):
            raise damaged_error(place, f"the chunk {key} does not decode") from None
        return block[*map(slice, self._inside(index))]

    def lazy(self, place: Place, record: Record) -> da.Array:
        """Read the array lazily, a task a chunk."""
        chunks = da.core.normalize_chunks(self.chunk, self.shape)
        name = f"stored-{tokenize(str(place), self.path, record.job)}"
        axes = tuple(range(len(chunks)))
        positions = BlockIndex(tuple(map(len, chunks)))
        read = functools.partial(self.get, place, record)
        layer = blockwise(read, name, axes, positions, axes, numblocks={})
        meta = np.empty((0,) * len(chunks), self.dtype)
        return da.Array(HighLevelGraph.from_collections(name, layer), name, chunks, meta=meta)
