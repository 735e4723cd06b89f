"""Drawing labelled cells of a lazy raster at random, whatever its chunks."""

import functools
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np

from fracdask.cube.chunks import windows
from fracdask.cube.execution import merged


class Drawn(NamedTuple):
    """Some of ``total`` cells, in the order of their lots: flat indices, and (cell, ...) values."""

    total: int
    cells: np.ndarray
    values: list[np.ndarray]


def draw_cells(layers: list[da.Array], nodata: tuple[int, ...], n: int, seed: int) -> Drawn:
    """Draw ``n`` of the cells where the first of some ([layer,] y, x) arrays has data.

    Floats have none where any layer is NaN, and integers where they are in ``nodata``.
    """
    chunks, width = layers[0].chunks[-2:], layers[0].shape[-1]
    aligned = [layer.rechunk((*layer.shape[:-2], *chunks)) for layer in layers]
    shared = len(layers) > 1  # optimising each array alone would repeat their common tasks
    blocks = [a.to_delayed(optimize_graph=not shared).reshape(a.numblocks[-2:]) for a in aligned]
    tasks = [
        dask.delayed(_labelled)(
            [own[index] for own in blocks],
            nodata,
            rows.start * width + columns.start,
            width,
            n,
            seed,
        )
        for index, (rows, columns) in windows(chunks)
    ]
    return merged(tasks, functools.partial(_merge, n=n, seed=seed), "Reading reference")


def _labelled(
    blocks: list[np.ndarray], nodata: tuple[int, ...], corner: int, width: int, n: int, seed: int
) -> Drawn:
    first = blocks[0]
    rows, columns = np.nonzero(
        np.isfinite(first[0]) if first.ndim == 3 else ~np.isin(first, nodata)
    )
    if first.ndim == 3:
        whole = np.isfinite(first[1:, rows, columns]).all(axis=0)
        rows, columns = rows[whole], columns[whole]
    cells = corner + rows * width + columns
    kept = first_by_lot(cells, n, seed)
    return Drawn(cells.size, cells[kept], [b[..., rows[kept], columns[kept]].T for b in blocks])


def _merge(parts: list[Drawn], n: int, seed: int) -> Drawn:
    totals, cells, values = zip(*parts, strict=True)
    joined = np.concatenate(cells)
    kept = first_by_lot(joined, n, seed)
    layers = [np.concatenate(layer)[kept] for layer in zip(*values, strict=True)]
    return Drawn(sum(totals), joined[kept], layers)


def first_by_lot(numbers: np.ndarray, n: int, seed: int) -> np.ndarray:
    """Choose ``n`` positions among distinct numbers, by lots that only they and the seed decide."""
    lots = numbers.astype(np.uint64)
    for odd in np.random.default_rng(seed).integers(2**63, size=3, dtype=np.uint64) * 2 + 1:
        lots = (lots + odd) * odd
        lots ^= lots >> np.uint64(29)
    kept = np.argpartition(lots, n)[:n] if lots.size > n else np.arange(lots.size)
    return kept[np.argsort(lots[kept])]
