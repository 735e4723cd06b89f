"""Drawing pixels to label: the size of a stratified random sample, and its places."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import pandas as pd

from fracdask.accuracy.change_maps import change_strata, two_steps
from fracdask.accuracy.map_values import MapValues
from fracdask.accuracy.mapped_areas import PixelAreas
from fracdask.accuracy.sampling_design import strata_of, stratum_code
from fracdask.accuracy.training_design import training_pixels
from fracdask.cube.crs import Raster
from fracdask.cube.dates import When, dates_of
from fracdask.cube.grid import Grid
from fracdask.engine.blocks import compute_blocks, reduce_blocks
from fracdask.engine.windows import Window, spans, windows
from fracdask.errors import InputError, OptionError, listing, notify, require_choice
from fracdask.io.paths import PathLike
from fracdask.kernels.raster.strata import count_rows, find_in_rows
from fracdask.options import checked, listed
from fracdask.reference.point_grids import point_grid

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

MOST_DRAWN = 1_000_000
_ENOUGH_FOR_A_CLASS = 50


@checked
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
        names, strata = _last_strata(MapValues.of(map))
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


@checked
def draw(
    map: Raster | PathLike,
    n: int,
    *,
    purpose: str = "assess",
    change: Sequence[When] | None = None,
    points: int | None = None,
    allocation: str | Mapping[str, int] = "balanced",
    seed: int = 0,
) -> GeoDataFrame:
    """Draw pixels to label: a stratified random sample for `area` or `assess`, or some to train on.

    Parameters
    ----------
    map : xarray.Dataset, class map or path
        The strata are its classes, the largest of its fractions, or the quarters of a lone
        fraction. Of a dated map the last step counts.
    n : int
        The number of pixels.
    purpose : {"assess", "train"}
        "train" also takes an image. It spreads the pixels over the image's kinds of spectra, or
        over the map's values, and over the ground; it passes over those that trained the
        map. They are no probability sample, and have no ``stratum`` or ``weight``.
    change : (start, end), optional
        Two years or dates of the map, for `area_change`. The strata are then its from-to pairs; or
        each fraction's gain and loss of 0.1 or more, a doubtful band from 0.05, and the rest.
    points : int, optional
        Give a grid of so many by so many points in each pixel, with an empty ``cover`` to fill in.
        As samples, the labelled points of a pixel become its fractions.
    allocation : {"balanced", "proportional", "equal"} or mapping of str to int
        How they are shared out. ``"balanced"`` is in proportion to area, but gives a rare stratum
        50 where ``n`` allows. Every stratum gets at least two.
    seed : int, default 0
        Decides the draw. Chunks do not.

    Returns
    -------
    geopandas.GeoDataFrame
        Pixel centres in random order, with ``x``, ``y``, ``stratum`` and ``weight``: the km² that
        each stands for. With ``change``, each pixel has two rows, one for each ``time``.
        ``stratum`` is a code, which does not tell a labeller what the map shows.

    Notes
    -----
    With ``points``, a GeoPackage also gets the layer "pixel_outlines". The points of one
    ``pixel_key`` and date become one sample. A pixel with no label is left out. One that is partly
    labelled is an error, as a blank may mean another cover or an unclear one.
    """
    import geopandas as gpd

    if not isinstance(n, int | np.integer) or not 0 < n <= MOST_DRAWN:
        raise InputError(f"n is a number of pixels from 1 to {MOST_DRAWN:,}, not {n}.")
    if points is not None and not (
        isinstance(points, int | np.integer) and 0 < points <= math.isqrt(MOST_DRAWN // n)
    ):
        raise InputError(
            f"points is the number along a pixel's side, such as 5, and gives {MOST_DRAWN:,} in "
            f"all at most; not {points} for {n} pixels."
        )
    require_choice("purpose", purpose, ("assess", "train"))
    if purpose == "assess":
        table, grid = _stratified(map, n, change, allocation, seed)
    elif change is None and allocation == "balanced":
        table, grid = training_pixels(map, n, seed)
    else:
        raise OptionError("change= and allocation= are for strata, which purpose='train' lacks.")
    if points is not None:
        return point_grid(table, grid, points)
    return gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(table.x, table.y), crs=grid.crs)


def _stratified(
    map: Raster | PathLike, n: int, change: Sequence[When] | None, allocation: Any, seed: int
) -> tuple[pd.DataFrame, Grid]:
    answer, random = MapValues.of(map), np.random.default_rng(seed)
    if change is not None and len(listed(change)) != 2:
        raise InputError(f"change is a start and an end, as in (2015, 2020), not {change}.")
    steps = None if change is None else two_steps(answer, *change)
    names, strata = _last_strata(answer if steps is None else change_strata(answer, steps))
    counts = _counts(strata, len(names))
    sizes = counts.sum(axis=(1, 2))
    if n > sizes.sum():
        raise InputError(f"{answer.source} has only {sizes.sum()} valid pixels to draw {n} from.")
    quota = _allocate(pd.Series(sizes, names), n, allocation)
    ranks = [
        random.choice(size, count, replace=False) for size, count in zip(sizes, quota, strict=True)
    ]
    stratum = np.repeat(np.arange(len(names)), quota)
    rows, columns = _locate(
        strata, counts, np.concatenate(ranks) + (sizes.cumsum() - sizes)[stratum]
    )
    grid, areas = answer.grid, PixelAreas.of(answer.grid)
    table = pd.DataFrame({"x": grid.x[columns], "y": grid.y[rows]})
    table["stratum"] = np.array([stratum_code(name) for name in names], object)[stratum]
    table["weight"] = areas.at(rows, columns) * sizes[stratum] / quota[stratum]
    table = table.iloc[random.permutation(n)].reset_index(drop=True)
    if steps is not None:
        dates = pd.DataFrame({"time": dates_of(answer.map)[steps].strftime("%Y-%m-%d")})
        table = table.merge(dates, how="cross")
    return table, grid


def _last_strata(answer: MapValues) -> tuple[list[str], da.Array]:
    """Return the strata's names, and (y, x) positions in them; no data is one past the last."""
    strata = strata_of(answer)
    return strata.names, strata.data[-1, 0]


def _counts(strata: da.Array, count: int) -> np.ndarray:
    """Count pixels by (stratum, row, column of chunks), whose order is that of the whole map."""
    parts = reduce_blocks(_count_rows, [strata], count, label="Counting")
    counts = np.zeros((count, strata.shape[0], strata.numblocks[1]), np.int64)
    for (index, window), part in zip(windows(strata.chunks), parts, strict=True):
        counts[:, window[0], index[1]] = part.T
    return counts


def _count_rows(block: np.ndarray, _: Window, count: int) -> np.ndarray:
    counts = np.zeros((len(block), count + 1), np.int32)
    count_rows(np.ascontiguousarray(block), counts)
    return counts[:, :count]


def _locate(strata: da.Array, counts: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, ...]:
    """Find the pixels of these ranks in the order of `_counts`, reading only their chunks."""
    ends = counts.cumsum()
    run = np.searchsorted(ends, ranks, "right")
    stratum, rows, across = np.unravel_index(run, counts.shape)
    offsets = ranks - ends[run] + counts.ravel()[run]
    tops, lefts = (np.array([span.start for span in spans(sizes)]) for sizes in strata.chunks)
    down = np.searchsorted(tops, rows, "right") - 1
    wanted = np.column_stack([rows - tops[down], stratum, offsets])
    groups = pd.Series(rows).groupby([down, across]).indices
    chosen = {index: (wanted[members],) for index, members in groups.items()}
    columns = lefts[across]
    offsets = compute_blocks(_columns, strata, chosen, "Drawing")
    for members, found in zip(groups.values(), offsets, strict=True):
        columns[members] += found
    return rows, columns


def _columns(block: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    order, columns = np.lexsort(wanted.T[::-1]), np.empty(len(wanted), np.int64)
    columns[order] = find_in_rows(np.ascontiguousarray(block), wanted[order])
    return columns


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
        notify(f"These strata are so small that all their pixels are drawn: {listing(whole)}.")
    return quota
