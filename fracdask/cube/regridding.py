"""The one resampler: values from one grid onto another, by block or lazily."""

import itertools
import math
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef
from dask.tokenize import tokenize

from fracdask.cube.chunks import Window, chunk_bytes, plan_chunks, spans, windows
from fracdask.cube.grid import Grid
from fracdask.cube.overlay import Overlay
from fracdask.cube.windowing import window_shape
from fracdask.kernels.resampling import resample_aligned, resample_warped


def resample(
    block: np.ndarray, held: Window, overlay: Overlay, window: Window, nearest: bool
) -> np.ndarray:
    """Resample the source's float32 (..., y, x) pixels ``held`` onto a window of the target.

    Unless ``nearest``, values are averaged by area going down and interpolated going up.
    """
    top, left = held[0].start, held[1].start
    if nearest:
        ys, xs = overlay.centres(window)
        rows, in_rows = _under(ys, held[0])
        columns, in_columns = _under(xs, held[1])
        if overlay.aligned:
            out = block.take(columns, axis=-1).take(rows, axis=-2)
            in_rows = in_rows[:, None]
        else:
            flat = block.reshape(*block.shape[:-2], -1)
            out = flat.take(rows * block.shape[-1] + columns, axis=-1)
        if not (in_rows.all() and in_columns.all()):
            np.copyto(out, np.nan, where=~(in_rows & in_columns))
        return out
    out = np.empty((*block.shape[:-2], *window_shape(window)), np.float32)
    source = np.require(block, np.float32, ["C", "W"]).reshape(-1, *block.shape[-2:])
    planes = out.reshape(-1, *out.shape[-2:])
    if overlay.aligned:
        (ys, xs), (height, width) = overlay.centres(window), overlay.steps
        taps = (*_taps(ys, height, held[0]), *_taps(xs, width, held[1]))
        resample_aligned(source, *taps, max(height, width) >= 1.5, planes)
    else:
        resample_warped(source, top, left, *overlay.centres(window, ring=1), planes)
    return out


def _under(places: np.ndarray, span: slice) -> tuple[np.ndarray, np.ndarray]:
    """Index the pixels under some places within a span, and tell which places are inside it."""
    index = np.floor(places + 1e-6) - span.start  # a place on an edge falls the same way each time
    inside = (index >= 0) & (index < span.stop - span.start)
    return np.where(inside, index, 0).astype(np.int64), inside


def _taps(centres: np.ndarray, step: float, span: slice) -> tuple[np.ndarray, np.ndarray]:
    """Give the (target, tap) indices and weights of boxes along one axis, the central tap first."""
    size, centres = max(step, 1.0), centres[:, None]
    low, high, count = centres - size / 2, centres + size / 2, math.ceil(size - 1e-9) + 1
    first = np.floor(low)
    edges = first + (np.floor(centres + 1e-6) - first + np.arange(count)) % count
    weights = (np.minimum(high, edges + 1) - np.maximum(low, edges)).clip(0) / size
    index, inside = _under(edges, span)
    return index, weights * inside


def regrid(
    data: da.Array,
    source: Grid,
    target: Grid,
    nearest: bool = False,
    chunk: tuple[int, int] | None = None,
) -> da.Array:
    """Put float32 (..., y, x) data on another grid, lazily; ground that it lacks is NaN.

    ``chunk`` gives the rows and columns of the result's chunks.
    """
    if source.matches(target):
        return data.rechunk(dict(zip((-2, -1), chunk, strict=True))) if chunk else data
    overlay = Overlay(source, target)
    nearest = nearest or target.shares_pixels(source)
    depth = 4 * int(math.prod(data.chunksize[:-2]))
    chunk = chunk or plan_chunks(target.shape, depth)
    chunks = da.core.normalize_chunks(chunk, target.shape)
    pieces = _pieces(chunks, overlay.steps, data.chunksize[-2:], depth)
    name = f"regrid-{tokenize(data.name, source, target, nearest, pieces)}"
    edges = [np.cumsum([0, *sizes]) for sizes in data.chunks[-2:]]
    graph: dict[Any, Task] = {}
    for index, window in windows(pieces):
        held = overlay.source_window(window, smooth=not nearest)
        cuts = [_cuts(*axis) for axis in zip(edges, held, strict=True)] if held else []
        for leading in np.ndindex(data.numblocks[:-2]):
            key = (name, *leading, *index)
            if held is None:
                shape = [sizes[i] for sizes, i in zip(data.chunks, leading, strict=False)]
                graph[key] = Task(key, np.full, (*shape, *window_shape(window)), np.nan, "f4")
                continue
            blocks = List(*(TaskRef((data.name, *leading, i, j)) for i in cuts[0] for j in cuts[1]))
            graph[key] = Task(key, _regrid_blocks, blocks, cuts, held, overlay, window, nearest)
    layers = HighLevelGraph.from_collections(name, graph, [data])  # type: ignore[list-item]
    result = da.Array(layers, name, (*data.chunks[:-2], *pieces), dtype=np.float32)
    return result.rechunk((*data.chunks[:-2], *chunks))


def _pieces(
    chunks: Any, steps: tuple[float, float], source_chunk: Any, depth: int
) -> tuple[tuple[int, ...], ...]:
    """Split target chunks until each needs about one chunk's worth of a finer source."""
    reach = [max(sizes) * step for sizes, step in zip(chunks, steps, strict=True)]
    budget = chunk_bytes(depth * math.prod(reach)) / depth
    if math.prod(reach) <= 2 * max(budget, math.prod(source_chunk)):
        return tuple(chunks)
    rows = min(reach[0], source_chunk[0])
    sides = (rows / steps[0], max(budget / rows, source_chunk[1]) / steps[1])
    return tuple(
        tuple(
            itertools.chain(*(da.core.normalize_chunks(max(1, int(side)), (n,))[0] for n in sizes))
        )
        for sizes, side in zip(chunks, sides, strict=True)
    )


def _cuts(edges: np.ndarray, span: slice) -> dict[int, slice]:
    """Give the part of each chunk, along one axis, that lies in a span."""
    first, last = np.searchsorted(edges, [span.start, span.stop - 1], side="right") - 1
    return {
        i: slice(int(max(span.start - edges[i], 0)), int(min(span.stop, edges[i + 1]) - edges[i]))
        for i in range(first, last + 1)
    }


def _regrid_blocks(
    blocks: list[np.ndarray],
    cuts: list[dict[int, slice]],
    held: Window,
    overlay: Overlay,
    window: Window,
    nearest: bool,
) -> np.ndarray:
    joined = np.empty((*blocks[0].shape[:-2], *window_shape(held)), np.float32)
    places = itertools.product(*(spans([c.stop - c.start for c in axis.values()]) for axis in cuts))
    parts = itertools.product(cuts[0].values(), cuts[1].values())
    for block, part, (rows, columns) in zip(blocks, parts, places, strict=True):
        joined[..., rows, columns] = block[..., *part]
    return resample(joined, held, overlay, window, nearest)
