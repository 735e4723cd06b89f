"""From fine reference to the cover fractions of a grid."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.colours import own_colours
from fracdask.cube.crs import CrsLike, Raster
from fracdask.cube.grid import Grid, require_comparable, source_of, with_yx
from fracdask.cube.legend import Classes, legend_of
from fracdask.cube.maps import (
    ANSWER_DIMS,
    COVERAGE,
    answer_of,
    as_map,
    footprint_sign,
    fraction_layer,
    make_map,
)
from fracdask.cube.provenance import Provenance
from fracdask.engine.chunks import as_dask, plan_chunks, split_for
from fracdask.engine.pixels import Layer
from fracdask.engine.shortcuts import remember
from fracdask.engine.windows import is_empty
from fracdask.errors import InputError, listing
from fracdask.io.tables.open_samples import Columns
from fracdask.io.vectors import VectorSource, open_area, open_vectors
from fracdask.options import among, checked
from fracdask.raster.class_mosaics import mosaic
from fracdask.raster.polygons import Polygons
from fracdask.reference.burning import burnt_areas, placed_on
from fracdask.reference.cell_sums import shared_window
from fracdask.reference.columns import COVER
from fracdask.reference.cover_groups import Groups, merged
from fracdask.reference.polygon_shares import polygon_fractions
from fracdask.reference.raster_shares import SLIVER, class_shares, mean_values
from fracdask.reference.seams import added, footprint, mosaics_of, summed_areas
from fracdask.reference.sources import Reference, ReferenceOptions, open_sources

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


@checked
def aggregate(
    reference: Reference,
    *,
    like: Raster | None = None,
    factor: int | None = None,
    field: str | None = None,
    classes: Classes = None,
    merge: Groups | None = None,
    min_coverage: float = 1.0,
    background: str | None = None,
    within: VectorSource | None = None,
    width: float | str | None = None,
    precedence: Sequence[str] | None = None,
    group: str | None = None,
    fraction: Columns = None,
    nodata: float | Sequence[float] | None = None,
    crs: CrsLike = None,
) -> xr.Dataset:
    """Turn a class map or polygons into cover fractions on a grid, lazily and by exact areas.

    Parameters
    ----------
    reference : class map, map or vectors
        A class map as from `open_classes`, a list of its tiles, or a map of fractions or
        quantities to average, on any grid. Or polygons and lines: a GeoDataFrame or path, a list
        of them, or a mapping from a cover to its footprints. Given with a class map, they are
        burnt into it.
    like : xarray.DataArray or xarray.Dataset, optional
        A raster whose grid the result takes.
    factor : int, optional
        In place of ``like``: the side of a cell in pixels of a raster.
    field : str, optional
        The column of vectors that holds the cover, as text or a code.
    classes : mapping, optional
        The cover of each code, or of each value of ``field``.
    merge : mapping, optional
        Coarser covers, as in `group_covers`.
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
    fraction : str or sequence of str, optional
        Takes the bands of a raster as the fractions of these covers.
    nodata, crs : optional
        Of the reference, as in `open_classes`.

    Returns
    -------
    xarray.Dataset
        ``coverage``, the labelled share of each cell, and ``fraction``, the shares of that part.
        Vectors add ``group``, the polygon that a cell lies in, or -1.

    Notes
    -----
    Nothing is resampled: in the tests, shares are within 0.00002 of shapely's intersections, and
    within 0.003 for cells of several degrees. Polygons may be multipart, holed, self-crossing (by
    the even-odd rule) or smaller than a pixel. Overlaps of one cover count once, and widened lines
    have square ends. Burnt polygons keep their exact area, and replace the pixels of the class map
    that lie mostly under them; a ``background`` then fills only its no data.

    Several class maps are joined, and may differ in alignment, CRS and legend. A cell on their seam
    is right to one row of their pixels, and no ``background`` fills the gaps between them.
    """
    if (like is None) == (factor is None):
        raise InputError("Give one of like= (--like) and factor= (--factor).")
    options = among(ReferenceOptions, locals())
    sources = open_sources(reference, replace(options, min_coverage=0))
    options.require_applicable(sources)
    return merged([_aggregated(sources, like, factor, options)], merge)[0]


def _aggregated(
    sources: list[Any], like: Raster | None, factor: int | None, options: ReferenceOptions
) -> xr.Dataset:
    rasters = [source for source in sources if isinstance(source, xr.Dataset)]
    frames = [open_vectors(source) for source in sources if not isinstance(source, xr.Dataset)]
    if not rasters:
        if like is None:
            raise InputError("Vectors have no pixels to merge. Give like= (--like), not factor=.")
        return aggregate_vectors(frames, like, options)
    if frames:
        if any("label" not in raster or "time" in raster.dims for raster in rasters):
            raise InputError("Polygons are burnt only into class maps of one time. Give one kind.")
        tiles = [raster["label"] for raster in rasters]
        if like is None:
            grid = _target(as_map(mosaic(tiles)), None, factor)
            empty = da.empty(grid.shape, chunks=_output_chunks(grid, None, len(frames) + 8))
            like = xr.DataArray(empty, grid.coords(), ("y", "x"), attrs={"source": "the grid"})
        frames = [with_covers(frame, options) for frame in frames]
        return aggregate_burnt(tiles, frames, like, options)
    if len(rasters) > 1 and any("label" not in raster for raster in rasters):
        raise InputError("Only class maps are joined here. Open fractions with fd.open_fractions.")
    if like is not None and len(rasters) > 1 and not any("time" in r.dims for r in rasters):
        return aggregate_tiles([tile["label"] for tile in rasters], like, options)
    whole = rasters[0] if len(rasters) == 1 else as_map(mosaic([tile["label"] for tile in rasters]))
    return aggregate_map(whole, like, options, factor)


def aggregate_vectors(
    frames: Sequence[GeoDataFrame], like: Raster, options: ReferenceOptions
) -> xr.Dataset:
    """Do the work of `aggregate` for opened polygons and lines."""
    grid, chunks = Grid.of(like), functools.partial(_output_chunks, Grid.of(like), like)
    result = polygon_fractions(frames, grid, _name(like), chunks, options)
    remember(result.variables["fraction"], "coverage", result["coverage"].data)
    sign = _lone_cover(source_of(result), result, options)
    return Provenance(undeclared_background=options.background is None, footprints=sign).attach(
        result
    )


def _inherited(*maps: Raster) -> Provenance:
    return replace(Provenance.of(maps[0]), colours=own_colours(*maps))


def aggregate_map(
    reference: xr.Dataset, like: Raster | None, options: ReferenceOptions, factor: int | None = None
) -> xr.Dataset:
    """Do the work of `aggregate` for a normalised map."""
    grid, source = _target(reference, like, factor), source_of(reference)
    if "label" in reference and reference.sizes.get("time") == 1:
        reference = reference.isel(time=0)
    if "time" in reference[answer_of(reference)].dims:
        steps = (reference.isel(time=step) for step in range(reference.sizes["time"]))
        parts = [aggregate_map(step, like, options, factor) for step in steps]
        return xr.concat(
            parts, reference["time"], data_vars="all", coords="minimal", compat="override"
        )
    inside = None
    if options.within is not None:
        inside = Polygons.on(grid, open_area(options.within, grid, source))
    record = _inherited(reference)
    if "label" in reference:
        result = _class_fractions(reference["label"], grid, like, options, inside)
        record = replace(record, threshold=None, footprints=_lone_cover(source, result, options))
    else:
        result = _averaged(reference, grid, like, options.min_coverage, inside)
    if "time" in reference.coords and not reference["time"].ndim:
        result = result.assign_coords(time=reference["time"].variable)
    return record.attach(result.assign_attrs(source=source))


def aggregate_tiles(
    tiles: Sequence[xr.DataArray], like: Raster, options: ReferenceOptions
) -> xr.Dataset:
    """Do the work of `aggregate` for undated class maps on any grids; the first labelled wins."""
    grid, maps = Grid.of(like), mosaics_of(tiles)
    for class_map in maps:
        require_comparable(Grid.of(class_map), grid, source_of(class_map), _name(like))
    maps = [one for one in maps if not is_empty(shared_window(Grid.of(one), grid))] or maps[:1]
    if len(maps) == 1:
        return aggregate_map(as_map(maps[0]), like, options)

    def partly(class_map: xr.DataArray) -> xr.Dataset:
        plain = replace(options, min_coverage=0, background=None)
        return aggregate_map(as_map(class_map), like, plain)

    areas = summed_areas(maps, partly)
    if (background := options.background_cover) is not None:
        ground = summed_areas([footprint(one) for one in maps], partly).sum("cover").clip(max=1)
        rest = (ground - areas.sum("cover")).clip(min=0)
        areas = added(areas, rest.expand_dims(cover=[background]))
    result = _as_fractions(areas, grid, options.min_coverage, listing(map(source_of, maps)))
    undeclared = options.background is None
    record = replace(_inherited(*maps), threshold=None, undeclared_background=undeclared)
    return record.attach(result)


def aggregate_burnt(
    tiles: Sequence[xr.DataArray],
    frames: Sequence[GeoDataFrame],
    like: Raster,
    options: ReferenceOptions,
) -> xr.Dataset:
    """Do the work of `aggregate` for class maps, under features that `with_covers` has named."""
    partly, maps = replace(options, min_coverage=0), mosaics_of(tiles)
    above = aggregate_vectors(frames, like, replace(partly, background=None, classes=None))
    polygons = [placed_on(class_map, frames, options.width) for class_map in maps]
    areas = burnt_areas(maps, polygons, above, lambda some: aggregate_tiles(some, like, partly))
    source = listing([*map(source_of, maps), source_of(above)])
    result = _as_fractions(areas, Grid.of(like), options.min_coverage, source)
    if options.group is None:  # as for polygons alone, only a pixel that one fills belongs to it
        above["group"] = above["group"].where(above["coverage"].variable > 1 - SLIVER, -1)
    sign = _lone_cover(source, result, options)
    record = replace(_inherited(*maps), threshold=None, footprints=sign)
    return record.attach(result.assign(group=above["group"].variable))


def with_covers(frame: GeoDataFrame, options: ReferenceOptions) -> GeoDataFrame:
    """Name each feature's cover."""
    return frame.assign(**{COVER: options.covers_of(frame)})


def _as_fractions(areas: xr.DataArray, grid: Grid, min_coverage: float, source: str) -> xr.Dataset:
    """Make a map of each cover's share of the whole of each cell."""
    values = areas.transpose("cover", "y", "x").data.astype(np.float32).rechunk({0: -1})
    total = values.sum(axis=0)
    enough = (total > 0) & (total >= min_coverage - SLIVER)
    arrays = [values / da.where(enough, total, np.float32(np.nan)), da.minimum(total, 1)]
    layers = [fraction_layer(areas["cover"].values.tolist()), COVERAGE]
    return make_map(grid, layers, arrays, source=source)


def _lone_cover(source: str, fractions: xr.Dataset, options: ReferenceOptions) -> str | None:
    """Judge the covers now: one that is selected from several later is no sign of footprints."""
    covers = fractions["cover"].values.tolist()
    return footprint_sign(source, covers, None) if options.background is None else None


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
    """Follow the chunks of ``like`` as far as the layers allow, or else plan some."""
    known = with_yx(like).chunksizes if isinstance(like, Raster) else {}
    if "y" in known:
        return split_for((known["y"], known["x"]), 4 * (layers + 1))
    return da.core.normalize_chunks(plan_chunks(grid.shape, 8 * (layers + 1)), grid.shape)


def _class_fractions(
    class_map: xr.DataArray,
    grid: Grid,
    like: Raster | None,
    options: ReferenceOptions,
    within: Polygons | None,
) -> xr.Dataset:
    legend, background = legend_of(class_map), options.background_cover
    covers = list(dict.fromkeys([*legend.covers, *([background] if background else [])]))
    chunks = _output_chunks(grid, like, len(covers))
    both = class_shares(class_map, covers, background, grid, chunks, options.min_coverage, within)
    return make_map(grid, [fraction_layer(covers), COVERAGE], [both[:-1], both[-1]])


def _averaged(
    reference: xr.Dataset,
    grid: Grid,
    like: Raster | None,
    min_coverage: float,
    within: Polygons | None,
) -> xr.Dataset:
    answer = "fraction" if "fraction" in reference else "quantity"
    layer = reference[answer]
    values = layer.data
    coverage = da.ones(values.shape[1:], dtype=np.float32, chunks=values.chunks[1:])
    if "coverage" in reference:
        coverage = as_dask(reference["coverage"].transpose("y", "x").data)
    chunks = _output_chunks(grid, like, len(layer))
    both = mean_values(values, coverage, Grid.of(reference), grid, chunks, min_coverage, within)
    names = layer[layer.dims[0]].values.tolist()
    averaged = Layer(answer, ANSWER_DIMS[answer], names, attrs=layer.attrs)
    return make_map(grid, [averaged, COVERAGE], [both[:-1], both[-1]])
