"""Choosing chunks."""

import contextlib
import functools
import math
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.utils import parse_bytes

from fracdask.engine.clusters import active_client
from fracdask.engine.compute import worker_count
from fracdask.engine.windows import windows
from fracdask.errors import InputError

ChunkSpec = int | str | Sequence[int] | Mapping[str, int] | None

CHUNK_BYTES = 24 * 2**20  # of decoded input: long against a task's overhead, small against memory
_FEW_CHUNKS = 50_000
_MOST_GROWTH = 4
_LEAST_HALVED = 32  # pixels
_COPIES_IN_MEMORY = 8  # stored and decoded input, working arrays, layers and their encoding


@functools.cache
def machine_memory() -> int:
    """Return this machine's memory in bytes, or its container's limit where that is lower."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


def memory_per_thread() -> float:
    """Return the bytes that a task can count on, on the tightest worker or on this machine."""
    if (client := active_client()) is not None:
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        shares = [w["memory_limit"] / w["nthreads"] for w in workers if w["memory_limit"]]
        return min(shares, default=math.inf)
    return machine_memory() / worker_count()


def chunk_bytes(total: float) -> float:
    """Size the chunks of a raster of ``total`` bytes.

    The size moves only in doublings, and only for a huge raster or scarce memory. So a job has the
    same chunks on nearly any machine, which resuming it elsewhere depends on.
    """
    if (wish := dask.config.get("fracdask.chunk-size", None)) is not None:
        return parse_bytes(wish)
    size = float(CHUNK_BYTES)
    while total / size > _FEW_CHUNKS and size < _MOST_GROWTH * CHUNK_BYTES:
        size *= 2
    if total > 2**20:
        room = max(2**20, memory_per_thread() / _COPIES_IN_MEMORY)
        while size > room:
            size /= 2
    return size


def plan_chunks(
    shape: tuple[int, int],
    bytes_per_pixel: float,
    block: tuple[int, int] = (1, 1),
    chunks: ChunkSpec = None,
) -> tuple[int, int]:
    """Choose the rows and columns of a chunk: whole file blocks, near `chunk_bytes`.

    ``chunks`` is the user's wish: a side, (rows, columns), or a mapping with "y" and "x";
    -1 is the whole axis.
    """
    if chunks is not None and chunks != "auto":
        return _requested(shape, chunks)
    pixels = max(1, int(chunk_bytes(math.prod(shape) * bytes_per_pixel) / bytes_per_pixel))
    rows, columns = min(block[0], shape[0]), min(block[1], shape[1])
    if rows * columns > 4 * pixels:  # one huge block: memory matters more than decoding once
        rows = 1
    width = min(shape[1], max(1, min(math.isqrt(pixels), pixels // rows) // columns) * columns)
    height = min(shape[0], max(1, pixels // width // rows) * rows)
    return height, width


def split_for(
    chunks: Sequence[tuple[int, ...]], result_bytes: float, input_bytes: float = 0
) -> tuple[tuple[int, ...], ...]:
    """Halve (y, x) chunks whose results would be far larger than they, and than `chunk_bytes`.

    The sizes are those of one pixel.
    """
    shape, sides = [sum(sizes) for sizes in chunks], [max(sizes) for sizes in chunks]
    room = max(chunk_bytes(math.prod(shape) * result_bytes), math.prod(sides) * input_bytes, 1)
    if math.prod(sides) * result_bytes <= 2 * room:
        return tuple(chunks)

    def suitability(axis: int) -> tuple[bool, int]:
        """Prefer halves that each lie in one chunk, and then the longer side."""
        nested = sides[axis] % 2 == 0 or len(chunks[axis]) == 1
        return nested and sides[axis] >= _LEAST_HALVED, sides[axis]

    while math.prod(sides) * result_bytes > room and max(sides) > 1:
        axis = max((0, 1), key=suitability)
        sides[axis] = -(-sides[axis] // 2)
    return da.core.normalize_chunks(tuple(sides), tuple(shape))


def _requested(shape: tuple[int, int], chunks: Any) -> tuple[int, int]:
    if isinstance(chunks, Mapping):
        chunks = (chunks.get("y", -1), chunks.get("x", -1))
    sides = tuple(chunks)[-2:] if isinstance(chunks, tuple | list) else (chunks, chunks)
    if len(sides) != 2 or not all(
        isinstance(side, int | np.integer) and (side > 0 or side == -1) for side in sides
    ):
        raise InputError(f"chunks={chunks!r} is neither a side in pixels nor (rows, columns).")
    rows, columns = (n if side < 0 else min(side, n) for side, n in zip(sides, shape, strict=True))
    return int(rows), int(columns)


def as_dask(data: Any) -> da.Array:
    """Chunk an in-memory (..., y, x) array into views of whole rows; pass a dask array through.

    ``dask.array.from_array`` would copy and hash the data, which takes longer than most kernels.
    """
    if isinstance(data, da.Array):
        return data
    data = np.asarray(data)
    shape = (data.shape[-2], data.shape[-1])
    depth = math.prod(data.shape[:-2])
    rows, columns = plan_chunks(shape, depth * data.itemsize, (1, shape[1]))
    chunks = da.core.normalize_chunks((*data.shape[:-2], rows, columns), data.shape)
    name, leading = f"array-{uuid.uuid4().hex}", (0,) * (data.ndim - 2)
    graph = {(name, *leading, *index): data[..., *window] for index, window in windows(chunks)}
    return da.Array(graph, name, chunks, dtype=data.dtype)
