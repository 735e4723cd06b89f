"""From fine reference to the cover fractions of a grid."""

import functools
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.chunks import as_dask, plan_chunks
from fracdask.cube.class_maps import as_class_map
from fracdask.cube.class_mosaics import mosaic
from fracdask.cube.grid import Grid, Raster, require_comparable, source_of, with_yx
from fracdask.cube.images import unpacked
from fracdask.cube.legend import legend_of
from fracdask.cube.maps import ANSWER_DIMS, COVERAGE, Layer, fraction_layer, make_map
from fracdask.cube.polygons import Polygons
from fracdask.cube.samples import with_answer_dimension
from fracdask.cube.windowing import is_empty
from fracdask.errors import InputError
from fracdask.io.reference_files import is_raster, open_reference
from fracdask.reference.cells import shared_window
from fracdask.reference.fields import Classes, listed
from fracdask.reference.footprints import UNDECLARED, UNLABELLED
from fracdask.reference.limits import open_limits
from fracdask.reference.outlines import named_sources, open_named
from fracdask.reference.polygon_shares import polygon_fractions
from fracdask.reference.raster_shares import class_shares, mean_values


def aggregate(
    reference: Any,
    *,
    like: Raster | None = None,
    factor: int | None = None,
    field: str | None = None,
    classes: Classes = None,
    min_coverage: float = 1.0,
    background: str | None = None,
    within: Any = None,
    width: float | str | None = None,
    precedence: Sequence[str] | None = None,
    group: str | None = None,
) -> xr.Dataset:
    """Turn a class map or polygons into cover fractions on a grid, lazily and by exact areas.

    Parameters
    ----------
    reference : class map, map or vectors
        A class map as from `open_classes`, a list of its tiles, or a map of fractions or
        quantities to average, on any grid. Or polygons and lines: a GeoDataFrame or path, a list
        of them, or a mapping from a cover to its footprints.
    like : xarray.DataArray or xarray.Dataset, optional
        A raster whose grid the result takes.
    factor : int, optional
        In place of ``like``: the side of a cell in pixels of a raster.
    field : str, optional
        The column of vectors that holds the cover, as text or a code.
    classes : mapping, optional
        The cover of each code, or of each value of ``field``.
    min_coverage : float, default 1.0
        Cells with a smaller labelled share are NaN.
    background : str, optional
        The cover of the ground between polygons, or of a class map's no data. By default that is
        unlabelled; ``"unlabelled"`` confirms it for polygons that look like footprints.
    within : vectors, optional
        Polygons outside which all ground is unlabelled.
    width : float or str, optional
        The width of lines in metres, or the column that holds it.
    precedence : sequence of str, optional
        Covers that win where polygons overlap, strongest first. Otherwise the later feature wins.
    group : str, optional
        The column of vectors that joins polygons into groups. By default each is its own.

    Returns
    -------
    xarray.Dataset
        ``coverage``, the labelled share of each cell, and ``fraction``, the shares of that part.
        Vectors add ``group``, the polygon that a cell lies in, or -1.
    """
    if (like is None) == (factor is None):
        raise InputError("Give one of like= (--like) and factor= (--factor).")
    if not 0 <= min_coverage <= 1:
        raise InputError(f"min_coverage is a share from 0 to 1, not {min_coverage}.")
    cover = None if background in (None, *UNLABELLED) else str(background).strip()
    sources = listed(reference)
    if sources and all(isinstance(one, str | Path | Raster) and is_raster(one) for one in sources):
        reference = _one_raster(sources, classes)
    if not isinstance(reference, Raster):
        if like is None:
            raise InputError("Vectors have no pixels to merge. Give like= (--like), not factor=.")
        frames, grid = [open_named(*pair) for pair in named_sources(reference)], Grid.of(like)
        result = polygon_fractions(
            frames, grid, _name(like), functools.partial(_output_chunks, grid, like), field=field,
            classes=classes, background=cover, within=open_limits(within, grid, _name(like)),
            width=width, precedence=listed(precedence), group=group, min_coverage=min_coverage,
        )  # fmt: skip
        return result.assign_attrs(UNDECLARED if background is None else {})
    reference = as_reference_map(reference, classes)
    grid = _target(reference, like, factor)
    limits = open_limits(within, grid, source_of(reference, "the reference"))
    inside = None if limits is None else Polygons.on(grid, limits)
    if "label" in reference:
        result = _class_fractions(reference["label"], grid, like, cover, min_coverage, inside)
        result = result.assign_attrs(UNDECLARED if background is None else {})
    else:
        result = _averaged(reference, grid, like, min_coverage, inside)
    if "time" in reference.coords and not reference["time"].ndim:
        result = result.assign_coords(time=reference["time"].variable)
    return result.assign_attrs(source=source_of(reference, "The reference"))


def _one_raster(sources: list[Any], classes: Classes) -> Raster:
    """Open a raster of any kind, or join the tiles of a class map."""
    rasters = [
        one if isinstance(one, Raster) else open_reference(one, classes=classes, min_coverage=0)
        for one in sources
    ]
    if len(rasters) == 1:
        return rasters[0]
    maps = [as_reference_map(tile, classes) for tile in rasters]
    if any("label" not in own for own in maps):
        raise InputError("Only class maps are joined here. Open fractions with fd.open_fractions.")
    return mosaic([own["label"] for own in maps])


def as_reference_map(reference: Raster, classes: Classes = None) -> xr.Dataset:
    """Normalise a raster of reference to a map; one without fractions or quantities is classes."""
    reference = with_yx(reference)
    if isinstance(reference, xr.DataArray):
        for answer in ("fraction", "quantity"):
            if ANSWER_DIMS[answer] in reference.dims or reference.name == answer:
                reference = reference.to_dataset(name=answer, promote_attrs=True)
                break
    for answer in ("fraction", "quantity"):
        if isinstance(reference, xr.Dataset) and answer in reference:
            reference = reference.assign({answer: unpacked(reference[answer])})
            return with_answer_dimension(reference, answer)
    class_map = as_class_map(reference, classes=classes, doubt_zero=True)
    result = xr.Dataset({"label": class_map}, attrs={"source": source_of(class_map)})
    if "time" in reference.coords and reference["time"].size == 1:
        result = result.assign_coords(time=reference["time"].variable.squeeze())
    return result


def _name(like: Raster | Grid | None) -> str:
    return source_of(like, "the image") if isinstance(like, Raster) else "the grid"


def _target(reference: xr.Dataset, like: Raster | None, factor: int | None) -> Grid:
    fine, source = Grid.of(reference), source_of(reference, "The reference")
    if like is None:
        if not isinstance(factor, Real) or factor < 1 or factor != int(factor):
            raise InputError(f"factor is a whole number of pixels, not {factor}.")
        return fine.coarsened(int(factor))
    grid = Grid.of(like)
    require_comparable(fine, grid, source, _name(like))
    if is_empty(shared_window(fine, grid)):
        raise InputError(
            f"{source} and {_name(like)} do not overlap: their bounds are {fine.bounds} "
            f"and {grid.bounds}. Check that they show one place, and the CRS of each."
        )
    return grid


def _output_chunks(grid: Grid, like: Raster | None, layers: int) -> tuple[tuple[int, ...], ...]:
    """Follow the chunks of ``like``, or else plan some."""
    known = with_yx(like).chunksizes if isinstance(like, Raster) else {}
    if "y" in known:
        return known["y"], known["x"]
    return da.core.normalize_chunks(plan_chunks(grid.shape, 8 * (layers + 1)), grid.shape)


def _class_fractions(
    class_map: xr.DataArray, grid: Grid, like: Raster | None, background: str | None,
    min_coverage: float, within: Polygons | None,
) -> xr.Dataset:  # fmt: skip
    legend = legend_of(class_map)
    covers = list(dict.fromkeys([*legend.covers, *([background] if background else [])]))
    chunks = _output_chunks(grid, like, len(covers))
    both = class_shares(class_map, covers, background, grid, chunks, min_coverage, within)
    return make_map(grid, [fraction_layer(covers), COVERAGE], [both[:-1], both[-1]])


def _averaged(
    reference: xr.Dataset, grid: Grid, like: Raster | None, min_coverage: float,
    within: Polygons | None,
) -> xr.Dataset:  # fmt: skip
    if "time" in reference.dims:
        steps = [reference.isel(time=step) for step in range(reference.sizes["time"])]
        means = [_averaged(step, grid, like, min_coverage, within) for step in steps]
        return xr.concat(
            means, reference["time"], data_vars="all", coords="minimal", compat="override"
        )
    answer = "fraction" if "fraction" in reference else "quantity"
    layer = reference[answer].transpose(ANSWER_DIMS[answer], "y", "x")
    values = as_dask(layer.data)
    coverage = da.ones(values.shape[1:], dtype=np.float32, chunks=values.chunks[1:])
    if "coverage" in reference:
        coverage = as_dask(reference["coverage"].transpose("y", "x").data)
    chunks = _output_chunks(grid, like, len(layer))
    both = mean_values(values, coverage, Grid.of(reference), grid, chunks, min_coverage, within)
    names = layer[layer.dims[0]].values.tolist()
    own = Layer(answer, ANSWER_DIMS[answer], names, attrs=layer.attrs)
    return make_map(grid, [own, COVERAGE], [both[:-1], both[-1]])
