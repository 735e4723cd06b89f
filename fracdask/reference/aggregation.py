"""From a fine class map to the cover fractions of a coarser grid."""

from collections import defaultdict
from typing import NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from dask.tokenize import tokenize

from fracdask.cube.chunks import Window, plan_chunks, spans, windows
from fracdask.cube.class_maps import as_class_map, distinct_codes
from fracdask.cube.grid import Grid, Raster, require_comparable, source_of, with_yx
from fracdask.cube.legend import Legend
from fracdask.cube.maps import Layer, fraction_layer, make_map
from fracdask.errors import InputError
from fracdask.kernels.counting import count_codes

COVERAGE = Layer("coverage", attrs={"long_name": "labelled share of the cell", "units": "1"})


class _Run(NamedTuple):
    """The cells of one axis that a chunk of the class map touches."""

    cells: slice
    edges: np.ndarray  # in the chunk's pixels, ascending
    reverse: bool  # the cells run against the pixels


def aggregate(
    reference: xr.DataArray,
    *,
    like: Raster | None = None,
    factor: int | None = None,
    min_coverage: float = 1.0,
) -> xr.Dataset:
    """Turn a class map into cover fractions on a coarser grid, lazily and in one pass.

    Parameters
    ----------
    reference : xarray.DataArray
        A class map, as from `open_classes`.
    like : xarray.DataArray or xarray.Dataset, optional
        A raster whose grid the result takes.
    factor : int, optional
        In place of ``like``: the side of a cell in pixels of the class map.
    min_coverage : float, default 1.0
        Cells with a smaller labelled share are NaN. Ground beyond the map is unlabelled.

    Returns
    -------
    xarray.Dataset
        ``coverage``, the labelled share of each cell, and ``fraction``, the shares of that part.
    """
    if (like is None) == (factor is None):
        raise InputError("Give one of like= (--like) and factor= (--factor).")
    if not 0 <= min_coverage <= 1:
        raise InputError(f"min_coverage is a share from 0 to 1, not {min_coverage}.")
    class_map = as_class_map(reference)
    legend, fine, source = Legend.of(class_map), Grid.of(class_map), source_of(class_map)
    assert legend is not None
    if like is not None:
        grid = Grid.of(like)
        require_comparable(fine, grid, source, source_of(like))
    elif factor is not None and factor >= 1 and factor == int(factor):
        grid = fine.coarsened(int(factor))
    else:
        raise InputError(f"factor is a whole number of pixels, not {factor}.")
    nesting = grid.nesting(fine)
    if like is not None and not grid.overlaps(fine):
        raise InputError(
            f"{source} and {source_of(like)} do not overlap: their bounds are {fine.bounds} "
            f"and {grid.bounds}. Check that they show one place, and the CRS of each."
        )
    if nesting is None:
        raise InputError(f"The pixels of {source} do not nest in the target grid.")
    chunks = _output_chunks(grid, like, len(legend.covers))
    both = _shares(class_map.data, legend, source, nesting, grid, chunks, min_coverage)
    layers = [fraction_layer(legend.covers), COVERAGE]
    return make_map(grid, layers, [both[:-1], both[-1]], source=source)


def _output_chunks(grid: Grid, like: Raster | None, covers: int) -> tuple[tuple[int, ...], ...]:
    known = with_yx(like).chunksizes if isinstance(like, Raster) else {}
    if "y" in known:
        return known["y"], known["x"]
    return da.core.normalize_chunks(plan_chunks(grid.shape, 8 * (covers + 1)), grid.shape)


def _runs(sizes: tuple[int, ...], nesting: tuple[int, int], count: int) -> list[_Run | None]:
    first, step = nesting
    edges = np.sort(first + step * np.arange(count + 1))
    runs: list[_Run | None] = []
    for span in spans(sizes):
        low = max(int(np.searchsorted(edges, span.start, "right")) - 1, 0)
        high = min(int(np.searchsorted(edges, span.stop, "left")), count)
        cells = slice(low, high) if step > 0 else slice(count - high, count - low)
        own = edges[low : high + 1].clip(span.start, span.stop) - span.start
        runs.append(_Run(cells, own, step < 0) if low < high else None)
    return runs


def _shares(
    codes: da.Array, legend: Legend, source: str, nesting: tuple, grid: Grid, chunks: tuple,
    min_coverage: float,
) -> da.Array:  # fmt: skip
    """Count each chunk of the class map once, then add up the counts that each cell got."""
    token = tokenize(codes.name, legend, grid, chunks, min_coverage)
    counted, name = f"count-{token}", f"aggregate-{token}"
    runs = [_runs(codes.chunks[axis], nesting[axis], grid.shape[axis]) for axis in (0, 1)]
    starts = [np.cumsum((0, *sizes)) for sizes in chunks]

    def touched(axis: int, run: _Run) -> range:
        low, high = np.searchsorted(starts[axis], (run.cells.start, run.cells.stop - 1), "right")
        return range(low - 1, high)

    graph: dict = {}
    parts = defaultdict(list)
    for i, j in np.ndindex(codes.numblocks):
        if (rows := runs[0][i]) and (columns := runs[1][j]):
            key: tuple = (counted, i, j)
            block = TaskRef((codes.name, i, j))
            graph[key] = Task(key, _count, block, DataNode(None, (rows, columns)), legend, source)
            for row in touched(0, rows):
                for column in touched(1, columns):
                    parts[row, column].append(TaskRef(key))
    layers, cell = len(legend.covers) + 1, abs(nesting[0][1] * nesting[1][1])
    for index, window in windows(chunks):
        key = (name, 0, *index)
        graph[key] = Task(key, _finish, window, layers, cell, min_coverage, *parts[index])
    tasks = HighLevelGraph.from_collections(name, graph, dependencies=[codes])  # type: ignore[list-item]
    return da.Array(tasks, name, ((layers,), *chunks), dtype=np.float32)


def _count(
    block: np.ndarray, runs: tuple[_Run, _Run], legend: Legend, source: str
) -> tuple[Window, np.ndarray] | None:
    rows, columns = runs
    covers, limits = legend.covers, np.iinfo(block.dtype)
    layer_of = dict.fromkeys(legend.nodata, -1) | {
        code: covers.index(name) for code, name in legend.names.items()
    }
    codes = [code for code in layer_of if limits.min <= code <= limits.max]
    counts = np.zeros((len(covers), rows.edges.size - 1, columns.edges.size - 1), np.uint32)
    strangers = count_codes(
        np.ascontiguousarray(block), rows.edges, columns.edges, np.array(codes, block.dtype),
        np.array([layer_of[code] for code in codes], np.int64), counts,
    )  # fmt: skip
    if strangers:
        legend.require_known(distinct_codes(block), source)
    if not counts.any():
        return None
    flips = (slice(None, None, -1 if run.reverse else 1) for run in runs)
    return (rows.cells, columns.cells), counts[:, *flips]


def _finish(
    window: Window, layers: int, cell: float, min_coverage: float,
    *parts: tuple[Window, np.ndarray] | None,
) -> np.ndarray:  # fmt: skip
    out = np.zeros((layers, *(span.stop - span.start for span in window)), np.float32)
    for cells, counts in filter(None, parts):
        shared = [
            (max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(window, cells, strict=True)
        ]
        here, there = (
            [slice(lo - s.start, hi - s.start) for (lo, hi), s in zip(shared, origin, strict=True)]
            for origin in (window, cells)
        )
        out[:-1, *here] += counts[:, *there]
    labelled = out[:-1].sum(axis=0)
    out[-1] = labelled / np.float32(cell)
    enough = (labelled > 0) & (labelled >= np.float32(min_coverage * cell))
    out[:-1] /= np.where(enough, labelled, np.float32(np.nan))
    return out
