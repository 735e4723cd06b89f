"""The shares that polygons have in the pixels of a grid, chunk by chunk."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import shapely
import xarray as xr
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from dask.tokenize import tokenize

from fracdask.cube.chunks import Window, windows
from fracdask.cube.class_maps import MOST_CLASSES
from fracdask.cube.grid import Grid
from fracdask.cube.maps import COVERAGE, Layer, fraction_layer, make_map
from fracdask.cube.polygons import Polygons
from fracdask.cube.windowing import whole_window, window_shape
from fracdask.errors import InputError, listing, notify, require_choice
from fracdask.io.tables import find_column
from fracdask.io.vectors import open_vectors
from fracdask.reference.fields import Classes, covers_of, name_of
from fracdask.reference.outlines import as_areas, place, split_dissolved
from fracdask.reference.raster_shares import SLIVER, normalised

GROUP = Layer("group", dtype=np.int32, attrs={"long_name": "polygon", "_FillValue": -1})
Finish = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def paint_lazily(
    polygons: Polygons, layers: np.ndarray, depth: int, chunks: tuple, finish: Finish | None = None
) -> tuple[da.Array, da.Array]:
    """Give (layer, y, x) shares and the (y, x) polygon at each centre, through ``finish``."""
    token = tokenize(
        polygons.points, polygons.rings, polygons.features, layers, depth, chunks, finish
    )
    shared, painted, shares, owners = (
        f"{n}-{token}" for n in ("polygons", "paint", "shares", "owners")
    )
    graph: dict = {shared: DataNode(shared, (polygons, layers, finish))}
    for index, window in windows(chunks):
        key: tuple = (painted, *index)
        graph[key] = Task(key, _paint, TaskRef(shared), window, depth)
        for position, part in enumerate(((shares, 0, *index), (owners, *index))):
            graph[part] = Task(part, operator.getitem, TaskRef(key), position)

    def array(name: str, sizes: tuple, dtype: Any) -> da.Array:
        own = {key: task for key, task in graph.items() if key[0] == name}
        common = {key: task for key, task in graph.items() if key[0] not in (shares, owners)}
        tasks = HighLevelGraph({painted: common, name: own}, {painted: set(), name: {painted}})
        return da.Array(tasks, name, sizes, dtype=dtype)

    return array(shares, ((depth,), *chunks), np.float32), array(owners, chunks, np.int32)


def _paint(shared: tuple, window: Window, depth: int) -> tuple[np.ndarray, np.ndarray]:
    polygons, layers, finish = shared
    shares = np.zeros((depth, *window_shape(window)), np.float32)
    owners = polygons.paint(window, layers, shares)
    return (shares, owners) if finish is None else finish(shares, owners)


def polygon_fractions(
    frames: Sequence[Any], grid: Grid, owner: str, chunks: Callable[[int], tuple], *,
    field: str | None, classes: Classes, background: str | None, within: Any,
    width: float | str | None, precedence: Sequence[str] | None, group: str | None,
    min_coverage: float,
) -> xr.Dataset:  # fmt: skip
    """Build the map that `aggregate` gives for vectors; ``chunks`` takes the number of layers."""
    source, areas, labels, groups = listing(map(name_of, frames)), [], [], []
    for frame in frames:
        own = covers_of(frame, field, classes, footprints=background is not None)
        frame, rows = split_dissolved(as_areas(frame, width), own)
        areas.append(frame)
        labels.append(own[rows])
        if group is not None:
            groups.append(frame[find_column(frame, group, name_of(frame))])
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
    polygons = place(areas, grid, owner, within).stacked(_ranks(found, precedence)[codes])
    present = polygons.features[polygons.touching(whole_window(grid.shape))]
    if beyond := codes.size - np.unique(present[present >= 0]).size:
        notify(f"Left out {beyond} of {codes.size} polygons of {source}, which are not on {owner}.")
    outside = -1 if background is None else covers.index(background)
    layer_of = np.array([*map(covers.index, found), -1])[codes]
    layers = np.append(layer_of, outside)[polygons.features]
    ids = pd.factorize(pd.concat(groups))[0] if groups else np.arange(codes.size)
    ids = np.append(np.append(ids, -1)[polygons.features], -1).astype(np.int32)
    finish = functools.partial(_fractions_and_groups, ids, bool(groups), min_coverage)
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
