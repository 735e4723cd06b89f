"""Blocks with a margin of their neighbours' pixels."""

import functools
import itertools
from typing import Any

import dask.array as da
import numpy as np
from dask.array.overlap import ensure_minimum_chunksize
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from fracdask.engine.graphs import on_demand

Margins = tuple[tuple[int, int], ...]  # the pixels before and after a block, along y and along x


def with_margins(data: da.Array, margins: Margins) -> da.Array:
    """Widen (..., y, x) blocks, none of which is narrower than a margin, but not past the edges.

    dask's ``overlap`` plans every block, also where only one is asked for.
    """
    sides = tuple(
        tuple(
            size + before * (i > 0) + after * (i < len(sizes) - 1) for i, size in enumerate(sizes)
        )
        for sizes, (before, after) in zip(data.chunks[-2:], margins, strict=True)
    )
    if sides == data.chunks[-2:]:
        return data
    tasks = functools.partial(_tasks, data.name, data.numblocks[-2:], margins)
    name = f"margins-{tokenize(data.name, margins)}"
    return on_demand(tasks, name, (*data.chunks[:-2], *sides), data.dtype, data)


def wide_enough(data: da.Array, margin: int) -> da.Array:
    """Join the (y, x) chunks that are narrower than a margin to their neighbours."""
    sides = (ensure_minimum_chunksize(min(margin, sum(c)), c) for c in data.chunks[-2:])
    return data.rechunk((*data.chunks[:-2], *sides))


def _tasks(source: str, counts: tuple, margins: Margins, keys: list[tuple]) -> dict[Any, Task]:
    tasks = {}
    for key in keys:
        name, *leading, row, column = key
        down, across = map(_parts, (row, column), counts, margins)
        pieces = []
        for (i, rows), (j, columns) in itertools.product(down, across):
            piece = TaskRef((source, *leading, i, j))
            if (i, j) != (row, column):  # a task of its own, so that the neighbour is let go
                edge = (f"edge-{name}", *key[1:], i, j)
                tasks[edge], piece = Task(edge, _cut, piece, rows, columns), TaskRef(edge)
            pieces.append(piece)
        tasks[key] = Task(key, _joined, len(across), *pieces)
    return tasks


def _parts(index: int, count: int, margin: tuple[int, int]) -> list[tuple[int, slice]]:
    """List the blocks along one axis that a widened block draws on, and what it takes of each."""
    before, after = margin
    return [
        *[(index - 1, slice(-before, None))] * bool(before and index > 0),
        (index, slice(None)),
        *[(index + 1, slice(after))] * bool(after and index < count - 1),
    ]


def _cut(block: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
    return block[..., rows, columns].copy()


def _joined(width: int, *pieces: np.ndarray) -> np.ndarray:
    return np.block([list(pieces[i : i + width]) for i in range(0, len(pieces), width)])
