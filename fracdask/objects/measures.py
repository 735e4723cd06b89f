"""Measuring objects chunk by chunk, and merging the parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd

from fracdask.engine.blocks import reduce_blocks
from fracdask.engine.windows import Window
from fracdask.kernels.objects.run_statistics import (
    count_sides,
    measure_places,
    measure_runs,
    no_moments,
    pool_moments,
)
from fracdask.objects.segment_ids import NO_SEGMENT, find_runs
from fracdask.raster.polygons import Polygons

_LEAST_SHARE = 1e-4  # of a pixel; less is the rounding of an edge that only touches it


class _Runs(NamedTuple):
    """Pixels that follow on in a row, with their object's position and the share that it has."""

    owners: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Measures:
    """What is known of some objects, in the order of their ``ids``.

    Attributes
    ----------
    values : ndarray
        The (band, object, statistic) moments of the image.
    places : ndarray
        The moments of the pixels' row, column, and the sum of the two.
    sides : ndarray
        (2, object): the pixel sides on a segment's outline that run along x, and along y.
    """

    ids: np.ndarray
    values: np.ndarray
    places: np.ndarray
    sides: np.ndarray

    @classmethod
    def merged(cls, parts: Sequence[Measures], ids: np.ndarray) -> Measures:
        """Merge the measures of chunks, for the sorted ``ids`` of all objects."""
        values, places = no_moments(len(parts[0].values), ids.size), no_moments(3, ids.size)
        sides = np.zeros((2, ids.size))
        for part in parts:
            at = np.searchsorted(ids, part.ids)
            pool_moments(part.values, at, values)
            pool_moments(part.places, at, places)
            sides[:, at] += part.sides
        return cls(ids, values, places, sides)


def measure_segments(ids: da.Array, data: da.Array) -> Measures:
    """Measure (band, y, x) data in each segment of (y, x) ids."""
    measured = reduce_blocks(_measure_with_rims, [data, ids], label="Measuring objects")
    parts, rims = zip(*measured, strict=True)
    whole = Measures.merged(parts, np.unique(np.concatenate([part.ids for part in parts])))
    # Where a segment goes on in the next chunk, both counted the cut as its outline.
    rims_at = dict(zip(np.ndindex(data.numblocks[1:]), rims, strict=True))
    for (i, j), rim in rims_at.items():
        for axis, following in enumerate(((i + 1, j), (i, j + 1))):
            if following in rims_at:
                last, first = rim[axis][1], rims_at[following][axis][0]
                cut = last[(last == first) & (last != NO_SEGMENT)]
                np.subtract.at(whole.sides[axis], np.searchsorted(whole.ids, cut), 2)
    return whole


def _measure_with_rims(block: np.ndarray, ids: np.ndarray, window: Window) -> tuple:
    return measure_block(ids, block, window), (ids[[0, -1]], ids[:, [0, -1]].T)


def measure_polygons(polygons: Polygons, count: int, data: da.Array) -> Measures:
    """Measure (band, y, x) data in ``count`` geometries, weighing pixels by their share."""
    parts = reduce_blocks(
        _measure_shares, [data], polygons, where=polygons.touch, label="Measuring objects"
    )
    return Measures.merged(parts, np.arange(count))


def measure_block(ids: np.ndarray, block: np.ndarray, window: Window) -> Measures:
    """Measure the segments of one window, as if they ended at its edge."""
    ids = np.require(ids, requirements=("C", "W"))
    starts, lengths = find_runs(ids)
    owners = ids.ravel()[starts]
    if not (owned := owners != NO_SEGMENT).all():
        owners, starts, lengths = owners[owned], starts[owned], lengths[owned]
    owners, found = pd.factorize(owners)
    measures = _measure(found, _Runs(owners, starts, lengths, np.ones(owners.size)), block, window)
    count_sides(ids, owners, starts, lengths, measures.sides)
    return measures


def _measure_shares(block: np.ndarray, window: Window, polygons: Polygons) -> Measures:
    none = np.empty(0, np.int64)
    runs = [_Runs(none, none, none, np.empty(0))]
    for position, (down, across), shares in polygons.each(window):
        starts, lengths = find_runs(shares)
        rows, columns = np.divmod(starts, shares.shape[1])
        inside = (share := shares[rows, columns]) > _LEAST_SHARE
        starts = ((rows + down.start) * block.shape[2] + columns + across.start)[inside]
        runs.append(_Runs(np.full(starts.size, position), starts, lengths[inside], share[inside]))
    positions, *others = map(np.concatenate, zip(*runs, strict=True))
    owners, found = pd.factorize(positions)
    return _measure(found, _Runs(owners, *others), block, window)


def _measure(ids: np.ndarray, runs: _Runs, block: np.ndarray, window: Window) -> Measures:
    values, places = np.empty((len(block), ids.size, 5)), no_moments(3, ids.size)
    measure_runs(np.require(block, requirements=("C", "W")).reshape(len(block), -1), *runs, values)
    measure_places(block.shape[2], (int(window[0].start), int(window[1].start)), *runs, places)
    return Measures(ids, values, places, np.zeros((2, ids.size)))
