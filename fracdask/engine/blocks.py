"""The loops over whole chunks: with a margin, and reducing."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from fracdask.engine.compute import compute
from fracdask.engine.margins import wide_enough, with_margins
from fracdask.engine.windows import Window, windows

_FAN_IN = 8


def map_windows(
    data: da.Array, function: Callable[..., np.ndarray], margin: int, **options: object
) -> da.Array:
    """Map ``function(block, **options)`` over (..., y, x) blocks with a ``margin`` of neighbours.

    The function keeps a block's shape and type. There is no margin beyond the array's edges.
    """
    step = functools.partial(_trimmed, function=functools.partial(function, **options))
    return _over_margins(data, step, margin, data.chunks[:-2])


def bands_from_windows(
    data: da.Array, function: Callable[..., np.ndarray], margin: int, bands: int, **options: object
) -> da.Array:
    """Like `map_windows`, where ``function(block, inside, **options)`` makes other ``bands``.

    It gets all bands of (..., band, y, x), and answers only for the window ``inside`` the margin.
    """
    data, step = data.rechunk({data.ndim - 3: -1}), functools.partial(function, **options)
    return _over_margins(data, step, margin, (*data.chunks[:-3], (bands,)))


def _over_margins(data: da.Array, step: Callable[..., Any], margin: int, depth: tuple) -> da.Array:
    data = wide_enough(data, margin)
    return with_margins(data, ((margin, margin),) * 2).map_blocks(
        functools.partial(_of_inside, step, margin, data.chunks[-2:]),
        chunks=(*depth, *data.chunks[-2:]),
        meta=np.empty((0,) * data.ndim, data.dtype),
    )


def _of_inside(
    step: Callable[..., Any], margin: int, chunks: tuple, block: np.ndarray, block_id: tuple = ()
) -> np.ndarray:
    spans = ((margin * (i > 0), sizes[i]) for i, sizes in zip(block_id[-2:], chunks, strict=True))
    return step(block, tuple(slice(start, start + size) for start, size in spans))


def _trimmed(block: np.ndarray, inside: Window, function: Callable[..., Any]) -> np.ndarray:
    return function(block)[..., *inside]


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
        first = with_margins(first, ((0, 1), (0, 1)))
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
