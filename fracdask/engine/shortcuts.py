"""Cheap ways to facts about a lazy raster, which hold until its data change.

They travel in the layer's ``encoding``, with the dask name of the data that they describe:

- ``probe``: a few of an image's pixels.
- ``glimpse``: values like the probe's, for checks, which take fewer blocks of a series' files.
- ``levels``: a function from a step, a power of two, to the lazy data at one pixel in that many,
  or to None where there is no cheap way. A file reads its overviews, and a per-pixel method runs
  on a coarse copy of its image.
- ``bands``: a function from the positions of bands to ``levels`` that read no others.
- ``lineage``: the scenes of a mosaic that each chunk rests on. A dask name changes with any input
  file, so a store needs this to keep its other chunks when one tile is fetched again.
- ``coverage``: the lazy share of each pixel that the polygons behind some fractions cover.
- ``recipe``: how `features` derived an image.
- ``gains``: the series that `normalize` was given, with its (time, band) gains and offsets.
- ``selection``: the dates and bands of its files that a series holds.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import dask.array as da
import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from fracdask.engine.windows import Window

Kind = Literal[
    "probe", "glimpse", "levels", "bands", "lineage", "coverage", "recipe", "gains", "selection"
]
PROBES: tuple[Kind, ...] = ("probe", "glimpse")
# A token, and the first and last row and column of the chunks that a scene touches.
Piece = tuple[str, int, int, int, int]


@dataclass(frozen=True)
class _Shortcut:
    name: str
    value: Any

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # xarray copies encodings deeply, and this one may hold a model


def remember(layer: xr.DataArray | xr.Variable, kind: Kind, value: object) -> None:
    """Keep a picklable shortcut with a lazy layer; None keeps nothing."""
    if value is not None:
        layer.encoding[kind] = _Shortcut(layer.data.name, value)


def recall(layer: xr.DataArray | xr.Variable, kind: Kind) -> Any:
    """Return a layer's shortcut, or None if it has none or its data have changed."""
    shortcut = layer.encoding.get(kind)
    if isinstance(shortcut, _Shortcut) and layer.chunks and shortcut.name == layer.data.name:
        return shortcut.value
    return None


def last_known(layer: xr.DataArray, kind: Kind) -> Any:
    """Return a shortcut even if the data have changed, for a caller who finds out how they have."""
    shortcut = layer.encoding.get(kind)
    return shortcut.value if isinstance(shortcut, _Shortcut) else None


def shortcuts_of(layer: xr.DataArray | xr.Dataset) -> dict[str, object]:
    """Return the part of an encoding that may go to another layer of the same data."""
    return {kind: layer.encoding[kind] for kind in get_args(Kind) if kind in layer.encoding}


def coarse_level(layer: xr.DataArray, step: int) -> da.Array | None:
    """Return a layer's cheap copy of ``ceil(n / step)`` rows and columns, if there is one."""
    level = recall(layer, "levels")
    return None if level is None else level(step)


@dataclass(frozen=True)
class Lineage:
    """Arrays of one ``recipe`` differ only in the chunks where their ``pieces`` do."""

    recipe: str
    pieces: frozenset[Piece] = frozenset()

    @classmethod
    def of_scenes(cls, data: da.Array, frame: object, scenes: Iterable[tuple[str, Window]]) -> Self:
        """Describe a (..., y, x) array that is read from scenes, each an identity and a window.

        ``frame`` identifies all else, such as the grid and the order of the scenes.
        """
        pieces = _pieces(data, ((tokenize(identity), window) for identity, window in scenes))
        return cls(tokenize(frame, data.chunks), pieces)


def _pieces(data: da.Array, places: Iterable[tuple[str, Window]]) -> frozenset[Piece]:
    row_ends, column_ends = (np.cumsum(sizes) for sizes in data.chunks[-2:])
    pieces = set()
    for token, (rows, columns) in places:
        top, bottom = row_ends.searchsorted([rows.start, rows.stop - 1], "right").tolist()
        left, right = column_ends.searchsorted([columns.start, columns.stop - 1], "right").tolist()
        pieces.add((token, top, bottom, left, right))
    return frozenset(pieces)


def inherit_lineage(layer: xr.DataArray | xr.Variable, origin: xr.DataArray, *step: object) -> None:
    """Record that each pixel of ``layer`` follows from ``origin``'s chunk there, by ``step``."""
    if (lineage := recall(origin, "lineage")) is None:
        return
    pieces = lineage.pieces
    if layer.data.chunks[-2:] != origin.data.chunks[-2:]:
        rows, columns = (np.cumsum([0, *sizes]) for sizes in origin.data.chunks[-2:])
        places = (
            (token, (slice(rows[top], rows[bottom + 1]), slice(columns[left], columns[right + 1])))
            for token, top, bottom, left, right in pieces
        )
        pieces = _pieces(layer.data, places)
    remember(layer, "lineage", Lineage(tokenize(lineage.recipe, step), pieces))
