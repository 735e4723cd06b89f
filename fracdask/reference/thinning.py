"""Drawing labelled cells of a lazy raster at random, whatever its chunks.

Each cell's number is hashed with the seed into a lot, and the smallest lots win. So the choice does
not depend on the cells' order, or on how they were split into chunks.
"""

import functools
import math
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from fracdask.engine.blocks import reduce_blocks
from fracdask.kernels.raster.lots import lots_up_to

_LARGEST_LOT = 2**64 - 1


class Drawn(NamedTuple):
    """Some of ``total`` cells: their flat indices, and ([layer,] cell) values."""

    total: int
    cells: np.ndarray
    values: list[np.ndarray]

    def at(self, positions: np.ndarray | None) -> "Drawn":
        """Keep the cells at some positions, or all."""
        if positions is None:
            return self
        values = [layer.take(positions, axis=-1) for layer in self.values]
        return Drawn(self.total, self.cells.take(positions), values)


def draw_cells(layers: list[da.Array], nodata: tuple[int, ...], n: int, seed: int) -> Drawn:
    """Draw ``n`` cells, in reading order, where the first of some ([layer,] y, x) arrays has data.

    Floats have none where any layer is NaN, and integers where they are in ``nodata``.
    """
    first = layers[0].rechunk(dict.fromkeys(range(layers[0].ndim - 2), -1))
    step = functools.partial(_labelled, nodata=nodata, width=first.shape[-1], n=n, seed=seed)
    merge = functools.partial(_merge, n=n, seed=seed)
    drawn = reduce_blocks(step, [first, *layers[1:]], merge=merge, label="Reading reference")
    if drawn.cells.size > n:
        drawn = drawn.at(thinned(drawn.cells, n, seed))
    return drawn.at(np.argsort(drawn.cells, kind="stable")) if first.numblocks[-1] > 1 else drawn


def _labelled(*given: Any, nodata: tuple[int, ...], width: int, n: int, seed: int) -> Drawn:
    *blocks, (rows, columns) = given
    first = blocks[0]
    valid = np.isfinite(first).all(axis=0) if first.ndim == 3 else np.ones(first.shape, bool)
    for code in nodata:
        valid &= first != code
    cells = np.add.outer(width * np.r_[rows], np.r_[columns]).ravel()
    values = [block.reshape(*block.shape[:-2], -1) for block in blocks]
    drawn = Drawn(int(np.count_nonzero(valid)), cells, values)
    kept = _contenders(cells, drawn.total, n, seed)
    if not valid.all():
        kept = np.flatnonzero(valid) if kept is None else kept[valid.ravel()[kept]]
    return drawn.at(kept)


def _merge(parts: list[Drawn], n: int, seed: int) -> Drawn:
    total = sum(part.total for part in parts)
    parts = [part.at(_contenders(part.cells, total, n, seed)) for part in parts]
    _, cells, values = zip(*parts, strict=True)
    layers = [np.concatenate(layer, axis=-1) for layer in zip(*values, strict=True)]
    return Drawn(total, np.concatenate(cells), layers)


def _contenders(cells: np.ndarray, total: int, n: int, seed: int) -> np.ndarray | None:
    """Find the cells whose lots may be among the ``n`` smallest of ``total``; None for all."""
    enough = n + 8 * math.isqrt(n) + 50  # lots are uniform, so this is eight standard deviations
    return None if total <= enough else _lots(cells, seed, _LARGEST_LOT * enough // total)[0]


def _lots(numbers: np.ndarray, seed: int, limit: int = _LARGEST_LOT) -> tuple[np.ndarray, ...]:
    """Return the positions of the numbers whose lots are up to ``limit``, and those lots."""
    odds = np.random.default_rng(seed).integers(2**63, size=3, dtype=np.uint64) * 2 + 1
    positions, lots = np.empty(numbers.size, np.int64), np.empty(numbers.size, np.uint64)
    numbers = np.require(numbers, np.int64, ("C", "W"))
    count = lots_up_to(numbers, odds, np.uint64(limit), positions, lots)
    return positions[:count], lots[:count]


def thinned(numbers: np.ndarray, n: int, seed: int) -> np.ndarray:
    """Return the positions of ``n`` of some distinct numbers, chosen at random, in their order."""
    if numbers.size <= n:
        return np.arange(numbers.size)
    lots = _lots(numbers, seed)[1]
    return np.flatnonzero(lots <= np.partition(lots, n - 1)[n - 1])[:n]


def random_subset(numbers: np.ndarray, n: int, seed: int) -> np.ndarray:
    """Return the positions that are `thinned`, in the order drawn."""
    kept = thinned(numbers, n, seed)
    return kept[np.argsort(_lots(numbers[kept], seed)[1])]
