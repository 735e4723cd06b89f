"""Sizing and drawing a stratified random sample to label."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from fracdask.accuracy.maps import Answer
from fracdask.accuracy.weighting import strata_of
from fracdask.cube.chunks import spans, windows
from fracdask.cube.execution import compute
from fracdask.cube.grid import Raster
from fracdask.cube.ground import PixelAreas
from fracdask.errors import InputError, listing, notify, require_choice
from fracdask.io.raster import PathLike

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

MOST_DRAWN = 1_000_000
_ENOUGH_FOR_A_CLASS = 50


def sample_size(
    map: Raster | PathLike | Mapping[str, float],
    users: float | Mapping[str, float] = 0.8,
    *,
    standard_error: float = 0.01,
) -> int:
    """Size a stratified random sample, as Olofsson et al. (2014) do.

    Parameters
    ----------
    map : xarray.Dataset, class map, path or mapping of str to float
        The map to `draw` from, or the mapped area of each class.
    users : float or mapping of str to float, default 0.8
        The user's accuracy that is expected, of all classes or of each.
    standard_error : float, default 0.01
        The standard error wanted of overall accuracy.

    Returns
    -------
    int
    """
    if isinstance(map, Raster | str | os.PathLike):
        names, strata = _strata(Answer.of(map))
        sizes = pd.Series(_counts(strata, len(names)).sum(axis=(1, 2)), names)
    else:
        sizes = pd.Series(map, dtype=np.float64)
    if not ((sizes >= 0).all() and 0 < sizes.sum() < np.inf and standard_error > 0):
        raise InputError("The mapped areas and standard_error must be positive numbers.")
    sizes = sizes[sizes > 0]
    expected = pd.Series(users, sizes.index, dtype=np.float64)
    if wrong := list(sizes.index[~expected.between(0, 1)]):
        raise InputError(f"users needs an accuracy from 0 to 1 for {listing(wrong)}.")
    spread = np.average(np.sqrt(expected * (1 - expected)), weights=sizes)
    return math.ceil(round((spread / standard_error) ** 2, 6))


def draw(
    map: Raster | PathLike,
    n: int,
    *,
    allocation: str | Mapping[str, int] = "balanced",
    seed: int = 0,
) -> GeoDataFrame:
    """Draw a stratified random sample of pixels, to be labelled and passed to `area` or `assess`.

    Parameters
    ----------
    map : xarray.Dataset, class map or path
        The strata are its classes, the largest of its fractions, or the quarters of a lone
        fraction. Of a dated map the last step counts.
    n : int
        The number of pixels.
    allocation : {"balanced", "proportional", "equal"} or mapping of str to int
        How they are shared out. ``"balanced"`` is in proportion to area, but gives a rare stratum
        50 where ``n`` allows. Every stratum gets at least two.
    seed : int, default 0
        Decides the draw. Chunks do not.

    Returns
    -------
    geopandas.GeoDataFrame
        Pixel centres in random order, with ``x``, ``y``, ``stratum`` and ``weight``: the km² that
        each stands for.
    """
    import geopandas as gpd

    if not isinstance(n, int | np.integer) or not 0 < n <= MOST_DRAWN:
        raise InputError(f"n is a number of pixels from 1 to {MOST_DRAWN:,}, not {n}.")
    answer, random = Answer.of(map), np.random.default_rng(seed)
    names, strata = _strata(answer)
    counts = _counts(strata, len(names))
    sizes = counts.sum(axis=(1, 2))
    if n > sizes.sum():
        raise InputError(f"{answer.source} has only {sizes.sum()} valid pixels to draw {n} from.")
    quota = _allocate(pd.Series(sizes, names), n, allocation)
    ranks = [
        random.choice(size, own, replace=False) for size, own in zip(sizes, quota, strict=True)
    ]
    stratum = np.repeat(np.arange(len(names)), quota)
    rows, columns = _locate(
        strata, counts, np.concatenate(ranks) + (sizes.cumsum() - sizes)[stratum]
    )
    grid, areas = answer.grid, PixelAreas.of(answer.grid)
    table = pd.DataFrame({"x": grid.x[columns], "y": grid.y[rows]})
    table["stratum"] = np.array(names, object)[stratum]
    table["weight"] = _pixel_km2(areas, rows, columns) * sizes[stratum] / quota[stratum]
    table = table.iloc[random.permutation(n)].reset_index(drop=True)
    return gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(table.x, table.y), crs=grid.crs)


def _strata(answer: Answer) -> tuple[list[str], da.Array]:
    """Give the strata's names, and (y, x) positions in them; no data is one past the last."""
    strata = strata_of(answer)
    return strata.names, strata.data[-1, 0]


def _counts(strata: da.Array, count: int) -> np.ndarray:
    """Count pixels by (stratum, row, column of chunks), whose order is that of the whole map."""
    blocks, chunks = strata.to_delayed(), list(windows(strata.chunks))
    tasks = [dask.delayed(_count_rows)(blocks[index], count) for index, _ in chunks]
    counts = np.zeros((count, strata.shape[0], strata.numblocks[1]), np.int64)
    for (index, window), part in zip(chunks, compute(*tasks, label="Counting"), strict=True):
        counts[:, window[0], index[1]] = part.T
    return counts


def _count_rows(block: np.ndarray, count: int) -> np.ndarray:
    return np.array([np.bincount(row, minlength=count)[:count] for row in block], np.int32)


def _locate(strata: da.Array, counts: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, ...]:
    """Find the pixels of these ranks in the order of `_counts`, reading only their chunks."""
    ends = counts.cumsum()
    run = np.searchsorted(ends, ranks, "right")
    stratum, rows, across = np.unravel_index(run, counts.shape)
    offsets = ranks - ends[run] + counts.ravel()[run]
    tops, lefts = (np.array([span.start for span in spans(sizes)]) for sizes in strata.chunks)
    down, blocks = np.searchsorted(tops, rows, "right") - 1, strata.to_delayed()
    wanted = np.column_stack([rows - tops[down], stratum, offsets])
    groups = pd.Series(rows).groupby([down, across]).indices
    tasks = [dask.delayed(_columns)(blocks[index], wanted[own]) for index, own in groups.items()]
    columns = lefts[across]
    for own, found in zip(groups.values(), compute(*tasks, label="Drawing"), strict=True):
        columns[own] += found
    return rows, columns


def _columns(block: np.ndarray, wanted: np.ndarray) -> list[int]:
    return [np.flatnonzero(block[row] == stratum)[offset] for row, stratum, offset in wanted]


def _pixel_km2(areas: PixelAreas, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    from scipy.ndimage import map_coordinates

    lattice = [
        np.interp(own, at, np.arange(at.size))
        for own, at in ((rows, areas.rows), (columns, areas.columns))
    ]
    return map_coordinates(areas.km2, lattice, order=1, mode="nearest")


def _allocate(sizes: pd.Series, n: int, allocation: Any) -> np.ndarray:
    available, present = sizes.to_numpy(), int((sizes > 0).sum())
    least = np.minimum(available, 2)
    if isinstance(allocation, Mapping):
        for name in allocation:
            require_choice("stratum", name, list(sizes.index))
        quota = np.array([allocation.get(name, 0) for name in sizes.index], np.int64)
        if quota.sum() != n or (quota < least).any() or (quota > available).any():
            raise InputError(
                f"allocation must add up to n={n}, and give each stratum from two to all of its "
                f"pixels: {listing(f'{name} {size}' for name, size in sizes.items())}."
            )
        return quota
    require_choice("allocation", allocation, ("balanced", "proportional", "equal"))
    if n < least.sum():
        raise InputError(f"{present} strata need n={least.sum()} or more, for two in each.")
    if allocation == "balanced":
        least = np.minimum(available, max(2, min(_ENOUGH_FOR_A_CLASS, n // (2 * present))))
    shares = np.sign(available) if allocation == "equal" else available
    low, high = 0.0, float(n)
    for _ in range(100):  # find the rate at which the bounded shares add up to n
        middle = (low + high) / 2
        enough = np.clip(middle * shares, least, available).sum() >= n
        low, high = (low, middle) if enough else (middle, high)
    exact = np.clip(high * shares, least, available)
    quota = np.floor(exact).astype(np.int64)
    quota[np.argsort(quota - exact, kind="stable")[: n - quota.sum()]] += 1
    if whole := list(sizes.index[(quota == available) & (available > 0)]):
        notify(f"Every pixel of {listing(whole)} is drawn.")
    return quota
