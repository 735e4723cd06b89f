"""The one router from any reference to samples of an image."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from fracdask.cube.colours import own_colours
from fracdask.cube.crs import Raster, reproject
from fracdask.cube.dates import When, as_time, starts_with_year
from fracdask.cube.grid import Grid, require_comparable, source_of
from fracdask.cube.images import as_image, blank_like
from fracdask.cube.longitudes import nearest_to, shifts_of
from fracdask.cube.maps import answer_of, as_map
from fracdask.cube.probe import drop_empty_bands
from fracdask.cube.provenance import Provenance, amended
from fracdask.cube.time_steps import steps_of
from fracdask.errors import InputError, listing, notify
from fracdask.io.tables.table_reader import find_column
from fracdask.io.vectors import open_area, open_vectors
from fracdask.options import listed, with_options_of
from fracdask.raster.masking import blank_outside, polygon_cover
from fracdask.reference.aggregation import (
    aggregate_burnt,
    aggregate_map,
    aggregate_tiles,
    aggregate_vectors,
    with_covers,
)
from fracdask.reference.burning import placed_on
from fracdask.reference.columns import (
    COVER,
    choose_answer,
    rows_as_samples,
    table_name,
    time_columns,
)
from fracdask.reference.cover_groups import merged
from fracdask.reference.geometries import as_areas, require_placeable, split_dissolved
from fracdask.reference.joining import as_fractions, as_labels, joined
from fracdask.reference.map_samples import sample_map, steps_in_use
from fracdask.reference.plot_samples import are_plots, as_plots
from fracdask.reference.point_grids import pooled_by_pixel, with_pixel_keys
from fracdask.reference.point_samples import at_points, sample_points
from fracdask.reference.polygon_samples import sample_polygons
from fracdask.reference.seams import adjoins, mosaics_of
from fracdask.reference.sources import Reference, ReferenceOptions, kind_of, open_sources

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_MOST_COARSER = 1.5  # a fraction of a larger pixel says little about the smaller ones in it


@with_options_of(ReferenceOptions)
def reference_samples(image: Raster, reference: Reference, **options: Any) -> xr.Dataset:
    """Open reference of any kind, bring it to the image's pixels, and sample the image there.

    Only the chunks that hold reference are read. An option that applies to none of the sources is
    an error.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        The features, with or without time.
    reference : path, object, or several
        Class maps, fraction rasters, polygons, lines, points, tables or samples. A mapping, or a
        text such as ``"roof=buildings.gpkg"``, gives the one cover of a source. Polygons of covers
        are burnt into a class map.
    answer : {"fraction", "label"}, optional
        What classes become. By default areas give fractions, and points labels.
    field : str or sequence of str, optional
        The columns of vectors or a table that hold the answer: text is a label, and 0–1 a fraction.
    label, fraction, quantity : str or sequence of str, optional
        In place of ``field``, for columns that could be read otherwise. Fractions may be percent.
        For a raster, ``fraction`` or ``quantity`` chooses among its bands, or names them all.
    classes, nodata, crs : optional
        Of the reference, as in `open_classes`.
    merge : mapping, optional
        Coarser covers, as in `group_covers`. Labels are the largest of those.
    x, y : str, optional
        The columns of a table that hold the location.
    time : year, date, str or sequence, optional
        When the reference holds: one time for all, one for each source, a column, or the columns
        of a period's start and end. Each sample takes the features of its own time step.
        "all" is for ground that never changed, and gives a sample in every step.
    group : str, optional
        The column whose equal values stay in one fold. By default each polygon is a group.
    background, within, width, precedence, min_coverage : optional
        As in `aggregate`. ``within`` applies to every kind of reference.
    n : int, default 100,000
        The most samples to keep; more are thinned at random.
    seed : int, default 0
        Decides which are kept. Chunks do not.

    Returns
    -------
    xarray.Dataset
        ``features`` and the reference's answer, with ``x`` and ``y`` in the image's CRS.

    Notes
    -----
    A raster is fractions if it has several bands, a scale, or only values in 0–1 that are not all
    whole; one band of percent needs ``fraction``. Fractions of pixels over 1.5 times the image's
    are refused: bring the image to their grid with `stack`. Class maps whose pixel sizes differ
    more than twofold are sampled apart.

    The cover of vectors is in the column called class, label, cover or landcover, or else in the
    only column of text if that has at most 30 values. With none, a file of footprints is one cover,
    named after the file. A ``background`` fills only the features' convex hull if that is under
    half the image. Where each class is one feature, each part is a group, and a pixel that mixes
    covers is its own. Where several sources label one pixel, the later one counts. A plot is left
    out if over a tenth of it has no data.

    With no ``field``, the answer of a table is in the columns in 0–1 that sum to one, or else in
    its class column. The time is by default the map's, or in the columns time, year, date, from and
    to, or start_date and end_date. A year takes the step that starts in it. A date takes the year
    or composite that holds it, or the nearest single scene within the usual gap. A period takes the
    step that it overlaps most. A year or period that spans several steps is an error: use `by_year`
    or `composite` first.
    """
    return at_reference(drop_empty_bands(as_image(image)), reference, ReferenceOptions(**options))


def at_reference(
    image: xr.DataArray, reference: Reference, options: ReferenceOptions
) -> xr.Dataset:
    """Do the work of `reference_samples` for a normalised image, with every band that it has."""
    return _Router(image, options, labels=options.answer == "label").sample(reference)


@with_options_of(ReferenceOptions, without=["answer"])
def sample(image: Raster, reference: Reference, **options: Any) -> xr.Dataset:
    """Take the image's values where there is reference, and keep the reference's kind of answer.

    It is `reference_samples`, but a class map or polygons of classes give labels, not fractions.
    Such a polygon gives the pixels whose centres it holds, or else the one that it lies in. One
    with measured fractions or quantities is one sample, with the image's mean over its area.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        The features, with or without time.
    reference : map, class map, vectors, table or samples
        Open, or as a path.
    **options
        Those of `reference_samples`, such as ``field``, ``time``, ``group`` and ``n``.

    Returns
    -------
    xarray.Dataset
        ``features`` and the reference's answer, with ``x`` and ``y`` in the image's CRS.
    """
    image = drop_empty_bands(as_image(image))
    return _Router(image, ReferenceOptions(**options), labels=True).sample(reference)


def holds_always(time: Any) -> bool:
    """Tell whether the reference's ``time`` is "all"."""
    return [str(when).casefold() for when in listed(time)] == ["all"]


@dataclass(frozen=True)
class _Router:
    """Takes each kind of source to samples of an image. Classes become ``labels`` or fractions."""

    image: xr.DataArray
    options: ReferenceOptions
    labels: bool
    burnt: set[Any] = field(default_factory=set)  # the times whose polygons are in a class map

    def sample(self, reference: Reference) -> xr.Dataset:
        if holds_always(self.options.time):
            return self._in_every_step(reference)
        options, sources = self.options, open_sources(reference, self.options)
        options.require_applicable(sources)
        # Tiles, rasters of one cover each, and polygons of covers are sampled with their like.
        apart: list[tuple[Any, Any]] = []
        lone_covers, areas = defaultdict(list), defaultdict(list)
        for source, time in zip(sources, _times(options.time, len(sources)), strict=True):
            if kind_of(source) == "a map" and source.sizes.get("cover") == 1:
                lone_covers[time].append(source)
            elif kind_of(source) == "a class map" and "time" not in source.coords:
                tile = source["label"]
                mosaics = (t for t, when in apart if isinstance(t, list) and when == time)
                if tiles := next((t for t in mosaics if adjoins(tile, t)), None):
                    tiles.append(tile)
                else:
                    apart.append(([tile], time))
            elif self._holds_covers(source, alone=len(sources) == 1):
                for step_time, frame in self._by_time(source, time):
                    areas[step_time].append(frame)
            else:
                apart.append((source, time))
        apart += [(one, time) for time, maps in lone_covers.items() for one in _as_one_map(maps)]
        parts = [self._sample_one(source, time, areas) for source, time in apart]
        parts += [self._sample_covers(f, t) for t, f in areas.items() if t not in self.burnt]
        of_classes = [isinstance(s, list) or kind_of(s) == "a class map" for s, _ in apart]
        of_classes += [True] * (len(parts) - len(apart))
        parts = [
            as_labels(part) if self.labels and classes and "fraction" in part else part
            for part, classes in zip(merged(parts, options.merge), of_classes, strict=True)
        ]
        if options.answer == "label":
            parts = [as_labels(part) if "fraction" in part else part for part in parts]
        elif "fraction" in {options.answer, *map(answer_of, parts)}:
            parts = [as_fractions(part) if "label" in part else part for part in parts]
        return amended(joined(parts, options.n, options.seed), colours=own_colours(*sources))

    def _in_every_step(self, reference: Reference) -> xr.Dataset:
        image, options = self.image, replace(self.options, time=None)
        if "time" not in image.dims:
            return replace(self, options=options).sample(reference)
        # Thinning the places, not the samples, keeps each place in all of the steps.
        once = replace(options, n=max(options.n // len(image), 1))
        places = _Router(blank_like(image[0]), once, self.labels).sample(reference)
        places = places.drop_dims("band").drop_vars(["time", "time_end"], errors="ignore")
        count = places.sizes["sample"]
        places = places.isel(sample=np.tile(np.arange(count), len(image)))
        places = places.assign_coords(time=("sample", image["time"].values.repeat(count)))
        return sample_points(image, places, None, ReferenceOptions(**options.only("n", "seed")))

    def _sample_one(self, source: Any, time: Any, areas: Mapping[Any, list]) -> xr.Dataset:
        if isinstance(source, list):  # tiles are joined, or the pixels on their seams would be lost
            if len(maps := mosaics_of(source[::-1])) > 1:
                fractions = self._with_areas(maps, time, areas)
                if fractions is None:
                    fractions = aggregate_tiles(maps, self.image, self.options)
                return sample_map(self.image, fractions, time, self.options)
            source = as_map(maps[0])
        if kind_of(source) == "samples":
            return sample_points(self.image, source, time, self.options)
        if isinstance(source, xr.Dataset):
            return self._sample_map(source, time, areas)
        return self._sample_rows(source, time, self.options)

    def _sample_map(
        self, reference: xr.Dataset, time: Any, areas: Mapping[Any, list]
    ) -> xr.Dataset:
        image, options = self.image, self.options
        if reference.sizes.get("time", 1) > 1:
            steps = steps_in_use(image, reference, time)
            parts = [self._sample_map(reference.isel(time=step), None, areas) for step in steps]
            if any("fraction" in part for part in parts):  # polygons were burnt into some steps
                parts = [as_fractions(part) if "label" in part else part for part in parts]
            return joined(parts, options.n, options.seed)
        reference = reference.isel(time=0, missing_dims="ignore")
        if time is None and "time" in reference.coords:
            time = reference["time"].values
        cells, grid, name = Grid.of(reference), Grid.of(image), source_of(image)
        require_comparable(cells, grid, source_of(reference), name)
        if "label" in reference:
            plain = options.background_cover is None and options.within is None
            if (burnt := self._with_areas([reference["label"]], time, areas)) is not None:
                return sample_map(image, burnt, time, options)
            if not (self.labels and plain and cells.shares_pixels(grid)):
                reference = aggregate_map(reference, image, options)
            return sample_map(image, reference, time, options)
        if not cells.shares_pixels(grid):
            _require_fine_enough(reference, image)
            reference = aggregate_map(reference, image, replace(options, within=None))
        if options.within is not None:
            cells, chunks = Grid.of(reference), reference[answer_of(reference)].data.chunks[-2:]
            inside = polygon_cover(open_area(options.within, cells, name), cells, chunks, name)
            reference = blank_outside(reference, inside)
        return sample_map(image, reference, time, options)

    def _with_areas(
        self, class_maps: list[xr.DataArray], time: Any, areas: Mapping[Any, list]
    ) -> xr.Dataset | None:
        """Aggregate class maps with the polygons of their time step burnt in, if any lie there."""
        times = [when for when in areas if self._step(when) == self._step(time)]
        frames = [frame for when in times for frame in areas[when]]
        if not frames:
            return None
        for frame in frames:
            require_placeable(frame, Grid.of(self.image), source_of(self.image))
        if not any(placed_on(one, frames, self.options.width).features.size for one in class_maps):
            return None
        self.burnt.update(times)
        return aggregate_burnt(class_maps, frames, self.image, self.options)

    def _step(self, time: When | None) -> int | None:
        if self.image.sizes.get("time", 1) == 1:
            return 0
        return None if time is None else int(steps_of([as_time(time)], self.image)[0])

    def _sample_rows(self, table: Any, time: Any, options: ReferenceOptions) -> xr.Dataset:
        """Sample a table, points, or polygons and lines that each have an answer of their own."""
        image, kind = self.image, kind_of(table)
        naming = options.only("field", "label", "fraction", "quantity", "classes")
        answer, columns = choose_answer(table, **naming)
        dated = time_columns(table, time, "time" in image.dims)
        reading = options.only(
            "classes", "group", *(("x", "y", "crs") if kind == "a table" else ())
        )
        rows = rows_as_samples(table, answer, columns, time=dated, **reading)
        time, options = None if dated else time, replace(options, group=None)
        if kind == "a table":
            return sample_points(
                image, pooled_by_pixel(with_pixel_keys(rows, table)), time, options
            )
        require_placeable(table, Grid.of(image), source_of(image, "the image"))
        if kind == "points":
            points = at_points(with_pixel_keys(rows, table), table)
            return sample_points(image, pooled_by_pixel(points), time, options)
        frame = as_areas(table, options.width)
        if options.background_cover is None and are_plots(rows):
            return sample_points(image, as_plots(rows, frame), time, options)
        return sample_polygons(image, frame, rows, time, options)

    def _holds_covers(self, source: Any, *, alone: bool) -> bool:
        """Tell whether a source is polygons or lines of covers, with no values of their own."""
        options = self.options
        if kind_of(source) != "polygons or lines":
            return False
        if COVER in source or options.classes is not None:
            return True
        if options.fraction or options.quantity or len(listed(options.field)) > 1:
            return False
        if alone and self.labels and options.answer is None and not self._needs_fractions:
            return False  # for `sample`, a column of 0 and 1 is a fraction
        columns = (
            source[find_column(source, name, table_name(source))] for name in listed(options.field)
        )
        return all(
            column.dtype.kind != "f" or (column.dropna() % 1 == 0).all() for column in columns
        )

    @property
    def _needs_fractions(self) -> bool:
        return self.options.background_cover is not None or self.options.precedence is not None

    def _by_time(self, frame: GeoDataFrame, time: Any) -> list[tuple[Any, Any]]:
        """Name each feature's cover, and split the features by the time step that they show."""
        options = self.options
        column = options.class_column
        unnamed = column is not None and not (options.label or options.classes or COVER in frame)
        if unnamed and frame[find_column(frame, column, table_name(frame))].dtype.kind in "iuf":
            notify(
                f"{table_name(frame)}: '{column}' is taken as class codes. If it is percent cover "
                "or a quantity, name it with fraction= or quantity= (--fraction, --quantity)."
            )
        frame = with_covers(frame, options)
        columns = time_columns(frame, time, "time" in self.image.dims)
        if not columns:
            return [(None if time is None else as_time(time), frame)]
        rows = rows_as_samples(frame, "label", [COVER], time=columns)
        if "time" not in self.image.dims:
            return [(None, frame)]
        steps = steps_of(rows["time"].values, self.image, rows.coords.get("time_end"))
        if (steps < 0).all():
            raise InputError(f"{table_name(frame)} and the image share no time. Check their dates.")
        if late := np.sum(steps < 0):
            notify(f"Left out {late} features of {table_name(frame)} outside the image's time.")
        times = self.image["time"].values
        return [(times[step], frame[steps == step]) for step in np.unique(steps[steps >= 0])]

    def _sample_covers(self, frames: list[GeoDataFrame], time: When | None) -> xr.Dataset:
        """Sample polygons and lines of covers, which may overlap one another."""
        options = self.options
        if self.labels and not self._needs_fractions:
            return self._sample_rows(self._as_one(frames), time, options)
        if options.background_cover is not None and options.within is None:
            options = replace(options, within=self._surveyed(frames))
        return sample_map(self.image, aggregate_vectors(frames, self.image, options), time, options)

    def _as_one(self, frames: list[GeoDataFrame]) -> Any:
        parts = []
        for frame in frames:
            require_placeable(frame, Grid.of(self.image), source_of(self.image))
            frame, _ = split_dissolved(as_areas(frame, self.options.width), frame[COVER].to_numpy())
            frame = frame.to_crs(frames[0].crs) if frame.crs else frame
            parts.append(frame.rename(columns={frame.active_geometry_name: "geometry"}))
        whole = pd.concat(parts, ignore_index=True).set_geometry("geometry")
        whole.attrs["source"] = listing(map(table_name, frames))
        return whole

    def _surveyed(self, frames: list[GeoDataFrame]) -> Any:
        """Keep the background to where footprints are, if that is a small part of the image."""
        grid, corners = Grid.of(self.image), []
        for frame in frames:
            x, y = shapely.get_coordinates(as_areas(frame, self.options.width).envelope.values).T
            corners.append(np.column_stack(reproject(x, y, frame.crs, grid.crs)))
        points = np.vstack(corners)
        points = points[np.isfinite(points).all(axis=1)]
        points[:, 0] = nearest_to(points[:, 0], points[:1, 0], grid.crs)
        hull = shapely.convex_hull(shapely.linestrings(points))
        (left, bottom, right, top), shifts = grid.bounds, shifts_of(grid.crs)
        scenes = shapely.box(left + shifts, bottom, right + shifts, top)
        if not 0 < shapely.area(shapely.intersection(hull, scenes)).sum() < scenes[0].area / 2:
            return None
        notify(
            f"The features span under half of the image, so '{self.options.background}' fills "
            "only their convex hull. Give the surveyed area with within= (--within)."
        )
        return open_vectors(hull, crs=grid.crs)


def _require_fine_enough(reference: xr.Dataset, image: xr.DataArray) -> None:
    grids = Grid.of(reference), Grid.of(image)
    cell, pixel = (abs(grid.resolution if grid.crs else grid.transform.a) for grid in grids)
    if cell > _MOST_COARSER * pixel:
        raise InputError(
            f"{source_of(reference)} has larger pixels than {source_of(image)}, so its values do "
            "not hold for the image's. Bring the image to its grid with "
            "fd.stack(image, like=reference), or aggregate finer reference with like=image."
        )


def _times(time: Any, count: int) -> list[Any]:
    """Give each source its ``time``: a list of years or dates has one for each."""
    times = listed(time)
    if len(times) < 2 or not all(map(starts_with_year, times)):
        return [tuple(times) if len(times) > 1 else next(iter(times), None)] * count
    if len(times) != count:
        raise InputError(f"There are {len(times)} times for {count} sources. Give one for each.")
    return times


def _as_one_map(maps: list[xr.Dataset]) -> list[xr.Dataset]:
    """Make one map of fraction rasters that each hold another cover of the same pixels."""
    covers = [layer["cover"].item() for layer in maps]
    same = all(Grid.of(layer).matches(Grid.of(maps[0])) for layer in maps)
    if len(maps) == 1 or len(set(covers)) < len(covers) or not same:
        return maps
    layer = xr.concat([layer["fraction"] for layer in maps], "cover", join="override")
    whole = layer.to_dataset().assign_attrs(source=listing(map(source_of, maps)))
    return [Provenance().attach(whole)]
