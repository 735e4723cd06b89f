"""The shares that polygons have in the pixels of a grid, chunk by chunk."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import dask.array as da
import numpy as np
import pandas as pd
import shapely
import xarray as xr
from dask.tokenize import tokenize

from fracdask.cube.class_maps import MOST_CLASSES
from fracdask.cube.grid import Grid
from fracdask.cube.legend import Classes
from fracdask.cube.maps import COVERAGE, fraction_layer, make_map
from fracdask.engine.graphs import Chunks, from_windows, one_output
from fracdask.engine.pixels import Layer
from fracdask.engine.windows import Window, whole_window, window_shape
from fracdask.errors import InputError, listing, notify, require_choice
from fracdask.io.tables.table_reader import find_column
from fracdask.io.vectors import open_area, open_vectors
from fracdask.options import listed
from fracdask.raster.polygons import Polygons
from fracdask.reference.columns import table_name
from fracdask.reference.geometries import as_areas, place, split_dissolved
from fracdask.reference.raster_shares import SLIVER, normalised
from fracdask.reference.sources import ReferenceOptions

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


GROUP = Layer("group", dtype=np.int32, attrs={"long_name": "polygon", "_FillValue": -1})
Finish = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def paint_lazily(
    polygons: Polygons, layers: np.ndarray, depth: int, chunks: tuple, finish: Finish | None = None
) -> tuple[da.Array, da.Array]:
    """Return (layer, y, x) shares and the (y, x) polygon at each centre, through ``finish``."""
    token = tokenize(
        polygons.points, polygons.rings, polygons.features, layers, depth, chunks, finish
    )
    paint = functools.partial(_paint, polygons, layers, depth, finish)
    painted = from_windows(paint, chunks, object, f"paint-{token}")
    shares = one_output(painted, 0, "shares", np.float32, (depth,))
    return shares, one_output(painted, 1, "owners", np.int32)


def _paint(
    polygons: Polygons, layers: np.ndarray, depth: int, finish: Finish | None, window: Window
) -> tuple[np.ndarray, np.ndarray]:
    shares = np.zeros((depth, *window_shape(window)), np.float32)
    owners = polygons.paint(window, layers, shares)
    return (shares, owners) if finish is None else finish(shares, owners)


def polygon_fractions(
    frames: Sequence[GeoDataFrame],
    grid: Grid,
    owner: str,
    chunks: Callable[[int], Chunks],
    options: ReferenceOptions,
) -> xr.Dataset:
    """Build the map that `aggregate` gives for vectors; ``chunks`` takes the number of layers."""
    background, classes, group = options.background_cover, options.classes, options.group
    within = None if options.within is None else open_area(options.within, grid, owner)
    source, areas, labels, groups = listing(map(table_name, frames)), [], [], []
    for frame in frames:
        row_covers = options.covers_of(frame)
        frame, rows = split_dissolved(as_areas(frame, options.width), row_covers)
        areas.append(frame)
        labels.append(row_covers[rows])
        if group is not None:
            groups.append(frame[find_column(frame, group, table_name(frame))])
    codes, found = pd.factorize(np.concatenate(labels))
    if not found.size:
        raise InputError(
            f"No feature of {source} has a cover. Fill in the column, or name another."
        )
    if found.size > MOST_CLASSES:
        raise InputError(
            f"{source} has {found.size} covers; fracdask takes up to {MOST_CLASSES}. Check that "
            "field= (--field) names a column of classes."
        )
    if unnamed := np.sum(codes < 0):
        notify(f"{source}: {unnamed} features have no cover, and stay unlabelled.")
    covers = _ordered(found.tolist(), classes, background)
    if background is not None and within is None:
        within = open_vectors(shapely.box(*grid.bounds), crs=grid.crs)
    polygons = place(areas, grid, owner, within).stacked(
        _ranks(found, listed(options.precedence))[codes]
    )
    present = polygons.features[polygons.touching(whole_window(grid.shape))]
    if beyond := codes.size - np.unique(present[present >= 0]).size:
        notify(f"Left out {beyond} of {codes.size} polygons of {source}, which are not on {owner}.")
    outside = -1 if background is None else covers.index(background)
    layer_of = np.array([*map(covers.index, found), -1])[codes]
    layers = np.append(layer_of, outside)[polygons.features]
    ids = pd.factorize(pd.concat(groups))[0] if groups else np.arange(codes.size)
    ids = np.append(np.append(ids, -1)[polygons.features], -1).astype(np.int32)
    finish = functools.partial(_fractions_and_groups, ids, bool(groups), options.min_coverage)
    both, owners = paint_lazily(polygons, layers, len(covers) + 1, chunks(len(covers)), finish)
    layout = [fraction_layer(covers), COVERAGE, GROUP]
    return make_map(grid, layout, [both[:-1], both[-1], owners], source=source)


def _ordered(found: list[str], classes: Classes, background: str | None) -> list[str]:
    by_number = all(name.removeprefix("-").isdecimal() for name in found)
    named = [str(name).strip() for name in (classes or {}).values()]
    last = [] if background is None else [background]
    return list(dict.fromkeys([*named, *sorted(found, key=int if by_number else str), *last]))


def _ranks(found: np.ndarray, precedence: Sequence[str] | None) -> np.ndarray:
    """Rank each cover, and last the features without one; a higher rank lies on top."""
    order = list(precedence or ())[::-1]
    for cover in order:
        require_choice("cover in precedence=:", cover, found.tolist())
    return np.array([*(order.index(name) + 1 if name in order else 0 for name in found), -1])


def _fractions_and_groups(
    ids: np.ndarray, given: bool, min_coverage: float, shares: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Unless groups are ``given``, a pixel that mixes covers belongs to no one polygon."""
    fractions = normalised(shares, min_coverage - SLIVER)
    groups = ids[owners]
    if not given:
        groups[~(fractions[:-1].max(axis=0) > 1 - SLIVER)] = -1
    return fractions, groups
