"""The spectra, size and shape of objects, as samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.crs import Raster, crs_coordinate, to_metres
from fracdask.cube.grid import Grid, from_pixels, source_of, to_pixels
from fracdask.cube.legend import Classes
from fracdask.cube.longitudes import turn_of
from fracdask.cube.provenance import Provenance
from fracdask.errors import InputError, listing, notify, require_choice
from fracdask.io.tables.open_samples import Columns
from fracdask.io.vectors import open_vectors
from fracdask.kernels.objects.run_statistics import MAXIMUM, MEAN, MINIMUM, SQUARES, WEIGHT
from fracdask.objects.measures import Measures, measure_polygons, measure_segments
from fracdask.objects.segment_ids import are_segment_ids, as_segments, segment_ids, single_date
from fracdask.options import checked, listed
from fracdask.raster.stacking import stack
from fracdask.reference.columns import choose_answer, rows_as_samples
from fracdask.reference.geometries import as_areas, place

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

STATISTICS = ("mean", "std", "min", "max")


@checked
def object_features(
    segments: Any,
    image: Raster,
    *more: Raster,
    statistics: str | Sequence[str] = STATISTICS,
    shape: bool = True,
    field: Columns = None,
    label: str | None = None,
    fraction: Columns = None,
    quantity: Columns = None,
    classes: Classes = None,
    group: str | None = None,
) -> xr.Dataset:
    """Describe each segment or polygon by the pixels in it, and by its shape.

    Parameters
    ----------
    segments : xarray.DataArray, GeoDataFrame or path
        Ids as from `segment` or the file they were written to, or polygons.
        Polygons may overlap, and a pixel counts by its share.
    image, *more : xarray.DataArray or xarray.Dataset
        Any layers of one date: spectra, heights, fractions. Those on another grid are brought to
        that of the segments (for polygons, of ``image``) as by `stack`.
    statistics : sequence of {"mean", "std", "min", "max"}
        Each is taken of each band, over the pixels that have it, and named as in ``red_mean``.
        The standard deviation divides by their number, so it is 0 for one pixel.
    shape : bool, default True
        Add ``area`` (m²), ``perimeter`` (m), ``compactness`` (1 for a circle) and ``elongation``.
    field, label, fraction, quantity, classes, group : optional
        For polygons, the columns that hold their answer, as in `sample`. Segments get theirs
        from `label_objects`.

    Returns
    -------
    xarray.Dataset
        Samples, one an object in the order of their ids, with the coordinates ``segment`` (the
        id, or a polygon's row from 0), ``pixels``, and the centroid's ``x`` and ``y``.

    Notes
    -----
    A segment's perimeter follows its pixels' sides, and without a CRS lengths are in the grid's
    units. ``compactness`` is 4π · area / perimeter², and ``elongation`` is the ratio of the axes of
    the ellipse with the same second moments. The table is held in memory, so for many bands and
    millions of objects choose fewer ``statistics``.
    """
    statistics = list(dict.fromkeys(listed(statistics)))
    for name in statistics:
        require_choice("statistic", name, STATISTICS)
    if not statistics and not shape:
        raise InputError("No features were asked for. Name some statistics, or pass shape=True.")
    columns: dict[str, Any] = {
        "field": field,
        "label": label,
        "fraction": fraction,
        "quantity": quantity,
    }
    answered = any(value is not None for value in (*columns.values(), classes, group))
    layers = [single_date(layer) for layer in (image, *more)]
    if are_segment_ids(segments):
        if answered:
            raise InputError("Segments have no columns. Give them labels with fd.label_objects.")
        ids, grid = segment_ids(segments := as_segments(segments))
        image = _stacked(layers, (image, *more), grid)
        objects = _as_samples(measure_segments(ids, image.data), image, statistics, shape)
        return Provenance(segmentation=Provenance.of(segments).segmentation).attach(objects)
    frame = as_areas(open_vectors(segments), None)
    rows = xr.Dataset()
    if answered:
        answer, names = choose_answer(frame, **columns, classes=classes)
        rows = rows_as_samples(frame, answer, names, classes=classes, group=group)
    image = _stacked(layers, (image, *more), Grid.of(layers[0]))
    polygons = place([frame], Grid.of(image), source_of(image, "the image"))
    measures = measure_polygons(polygons, len(frame), image.data)
    objects = _as_samples(measures, image, statistics, shape, frame)
    return Provenance(segmentation="polygons").attach(
        objects.assign(rows.data_vars).assign_attrs(rows.attrs)
    )


def _stacked(layers: list[xr.DataArray], given: Sequence[Raster], grid: Grid) -> xr.DataArray:
    if len(layers) == 1 and Grid.of(layers[0]).matches(grid):
        return layers[0]
    return single_date(stack(*given, like=grid))


def _statistic(name: str, moments: np.ndarray) -> np.ndarray:
    weight = np.where(moments[..., WEIGHT], moments[..., WEIGHT], np.nan)
    if name == "std":
        return np.sqrt(moments[..., SQUARES].clip(0) / weight)
    column = {"mean": MEAN, "min": MINIMUM, "max": MAXIMUM}[name]
    return np.where(np.isnan(weight), np.nan, moments[..., column])


def _as_samples(
    measures: Measures,
    image: xr.DataArray,
    statistics: list[str],
    shape: bool,
    frame: GeoDataFrame | None = None,
) -> xr.Dataset:
    grid, bands = Grid.of(image), Bands.of(image)
    filled, source = measures.values[..., WEIGHT].any(axis=1), source_of(image)
    if not filled.any():
        raise InputError(f"{source} has no data in any object. Check that the two overlap.")
    if not filled.all():
        empty = listing(np.compress(~filled, bands.names))
        notify(f"{source}: left out bands that are empty in every object: {empty}.")
    bands = bands.take(np.flatnonzero(filled))
    parts = [_statistic(name, measures.values)[filled].astype(np.float32) for name in statistics]
    names = [f"{band}_{name}" for name in statistics for band in bands.names]
    resolution = np.tile(np.fmax(bands.resolution, grid.resolution), len(statistics))
    if shape:
        parts.append(shape_features(measures, grid, frame).astype(np.float32))
        names += SHAPE_FEATURES
        resolution = np.append(resolution, [grid.resolution] * len(SHAPE_FEATURES))
    x, y = centres(measures, grid)
    facts = {
        "segment": measures.ids,
        "pixels": measures.places[0, :, WEIGHT].copy(),
        "x": x,
        "y": y,
    }
    coords: dict[str, Any] = {name: ("sample", values) for name, values in facts.items()}
    coords.update(Bands.named(names, resolution=resolution).coords())
    if grid.crs is not None:
        coords["spatial_ref"] = crs_coordinate(grid.crs)
    features = np.ascontiguousarray(np.concatenate(parts).T)
    return xr.Dataset({"features": (("sample", "band"), features)}, coords)


SHAPE_FEATURES = ("area", "perimeter", "compactness", "elongation")


def centres(measures: Measures, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the x and y of each object's centroid."""
    rows, columns = np.where(measures.places[:2, :, WEIGHT], measures.places[:2, :, MEAN], np.nan)
    return from_pixels(grid, columns + 0.5, rows + 0.5)


def shape_features(measures: Measures, grid: Grid, polygons: Any = None) -> np.ndarray:
    """Return the (feature, object) `SHAPE_FEATURES` of segments, or of polygons."""
    x, y = centres(measures, grid)
    middle, t = to_metres(x, y, grid.crs), grid.transform
    width, height = (
        np.linalg.norm(to_metres(x + dx, y + dy, grid.crs) - middle, axis=-1)
        for dx, dy in ((t.a, 0), (0, t.e))
    )
    if polygons is None:
        pixels = measures.places[0, :, WEIGHT]
        perimeter = measures.sides[0] * width + measures.sides[1] * height
    else:
        pixels, perimeter = _outlined(polygons, grid, width, height)
    area = pixels * width * height
    with np.errstate(invalid="ignore", divide="ignore"):
        compactness = 4 * np.pi * area / perimeter**2
        return np.array([area, perimeter, compactness, _elongation(measures, width, height)])


def _outlined(
    polygons: Any, grid: Grid, width: np.ndarray, height: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the area of polygons in pixels, and their perimeter in metres."""
    valid = shapely.make_valid(np.asarray(polygons.geometry.values))
    points, owners = shapely.get_coordinates(valid, return_index=True)
    placed = np.column_stack(to_pixels(grid, points[:, 0], points[:, 1], polygons.crs))
    if around := turn_of(grid.crs) / abs(grid.transform.a):  # a polygon over a seam stays whole
        firsts = placed[np.searchsorted(owners, owners), 0]
        placed[:, 0] -= around * np.round((placed[:, 0] - firsts) / around)
    pixels = shapely.area(shapely.set_coordinates(valid.copy(), placed))
    metres = placed * np.nan_to_num(np.column_stack([width, height]))[owners]
    return pixels, shapely.length(shapely.set_coordinates(valid, metres))


def _elongation(measures: Measures, width: np.ndarray, height: np.ndarray) -> np.ndarray:
    """Divide the long axis of the ellipse with an object's second moments by its short one."""
    down, across, summed = measures.places[..., SQUARES] / measures.places[..., WEIGHT]
    skew = (summed - down - across) / 2 * width * height
    down, across = (down + 1 / 12) * height**2, (across + 1 / 12) * width**2  # a pixel's own
    mean, spread = (down + across) / 2, np.hypot((down - across) / 2, skew)
    return np.sqrt((mean + spread) / (mean - spread))
