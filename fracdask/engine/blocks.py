"""The loops over whole chunks: with a margin, and reducing."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from fracdask.engine.compute import compute
from fracdask.engine.windows import Window, windows

_FAN_IN = 8


def map_windows(
    data: da.Array, function: Callable[..., np.ndarray], margin: int, **options: object
) -> da.Array:
    """Map ``function(block, **options)`` over (..., y, x) blocks with a ``margin`` of neighbours.

    The function keeps a block's shape and type. There is no margin beyond the array's edges.
    """
    meta = np.empty((0,) * data.ndim, data.dtype)
    return data.map_overlap(function, _margins(data, margin), "none", meta=meta, **options)


def bands_from_windows(
    data: da.Array, function: Callable[..., np.ndarray], margin: int, bands: int, **options: object
) -> da.Array:
    """Like `map_windows`, where ``function(block, inside, **options)`` makes other ``bands``.

    It gets all bands of (..., band, y, x), and answers only for the window ``inside`` the margin.
    """
    margins = _margins(data, margin)
    wide = da.overlap.overlap(data.rechunk({data.ndim - 3: -1}), margins, "none")
    sides = tuple(
        tuple(size - reach * ((i > 0) + (i < len(sizes) - 1)) for i, size in enumerate(sizes))
        for sizes, reach in zip(wide.chunks[-2:], margins[-2:], strict=True)
    )
    return wide.map_blocks(
        _of_inside,
        chunks=(*wide.chunks[:-3], (bands,), *sides),
        meta=np.empty((0,) * data.ndim, data.dtype),
        step=functools.partial(function, **options),
        margins=margins[-2:],
        counts=wide.numblocks[-2:],
    )


def _margins(data: da.Array, margin: int) -> tuple[int, ...]:
    return (0,) * (data.ndim - 2) + tuple(min(margin, side) for side in data.shape[-2:])


def _of_inside(
    block: np.ndarray, step: Callable[..., Any], margins: tuple, counts: tuple, block_id: tuple = ()
) -> np.ndarray:
    axes = zip(block_id[-2:], counts, block.shape[-2:], margins, strict=True)
    inside = (slice(m * (i > 0), size - m * (i < count - 1)) for i, count, size, m in axes)
    return step(block, tuple(inside))


def reduce_blocks(
    step: Callable[..., Any],
    arrays: Sequence[da.Array],
    *arguments: object,
    label: str | None,
    merge: Callable[[list[Any]], Any] | None = None,
    where: Callable[[Window], object] | None = None,
    margin: bool = False,
) -> Any:
    """Compute ``step(*blocks, window, *arguments)`` for each chunk of some (..., y, x) arrays.

    Parameters
    ----------
    step : callable
        Gets one block of each array. Those after the first are cut along y and x as it is.
    arrays : sequence of dask.array.Array
        On one grid.
    *arguments
        They enter the graph once.
    label : str or None
        Heads the progress bar.
    merge : callable, optional
        Makes one result of a list of them. It is applied in a fixed tree, so that few are held.
    where : callable, optional
        Tells from a chunk's window whether it is needed.
    margin : bool, default False
        The first block also holds the row below its window and the column to its right.

    Returns
    -------
    object
        The list of results in reading order, or their merger; None if no chunk is needed for that.
    """
    first, chunks = arrays[0], arrays[0].chunks[-2:]
    if margin:
        first = da.overlap.overlap(first, {first.ndim - 2: (0, 1), first.ndim - 1: (0, 1)}, "none")
    # Optimising several arrays, each alone, would repeat the tasks that they have in common.
    blocks = first.to_delayed(optimize_graph=len(arrays) == 1)
    aligned = (array.rechunk((*array.shape[:-2], *chunks)) for array in arrays[1:])
    others = [a.to_delayed(optimize_graph=False).reshape(blocks.shape[-2:]) for a in aligned]
    shared = dask.delayed((step, arguments), traverse=False)
    parts = [
        dask.delayed(_step)(shared, window, block, *(other[index] for other in others))
        for index, window in windows(chunks)
        if where is None or where(window)
        for block in blocks[..., *index].ravel()
    ]
    if merge is None:
        return list(compute(*parts, label=label))
    while len(parts) > 1:
        groups = (parts[i : i + _FAN_IN] for i in range(0, len(parts), _FAN_IN))
        parts = [dask.delayed(merge)(group) for group in groups]
    return compute(*parts, label=label)[0] if parts else None


def _step(shared: tuple, window: Window, *blocks: np.ndarray) -> Any:
    step, arguments = shared
    return step(*blocks, window, *arguments)


def compute_blocks(
    step: Callable[..., Any], data: da.Array, chosen: Mapping[Any, tuple], label: str | None = None
) -> tuple[Any, ...]:
    """Compute ``step(block, *arguments)`` of some chunks; ``chosen`` has the arguments by index."""
    blocks = data.to_delayed()
    tasks = (dask.delayed(step)(blocks[index], *arguments) for index, arguments in chosen.items())
    return compute(*tasks, label=label)
