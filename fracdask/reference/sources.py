"""One way in for reference of any kind: files or objects in, samples out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from fracdask.cube.class_maps import as_class_map
from fracdask.cube.grid import Grid, Raster, source_of
from fracdask.cube.images import as_image
from fracdask.cube.maps import answer_of
from fracdask.cube.placing import reproject
from fracdask.cube.probe import drop_empty_bands
from fracdask.errors import InputError, listing, notify, require_choice
from fracdask.io.reference_files import is_raster, open_reference
from fracdask.io.tables import find_column
from fracdask.io.vectors import open_vectors
from fracdask.reference import fields
from fracdask.reference.aggregation import aggregate, as_reference_map
from fracdask.reference.fields import COVER, Classes, Columns, listed, name_of
from fracdask.reference.footprints import UNLABELLED
from fracdask.reference.outlines import (
    POINTS,
    as_areas,
    dimensions,
    named_sources,
    open_named,
    require_placeable,
    split_dissolved,
)
from fracdask.reference.pairing import as_fractions, joined
from fracdask.reference.sampling import sample
from fracdask.reference.timing import as_time, steps_of


def reference_samples(image: Raster, reference: Any, **options: Any) -> xr.Dataset:
    """Open reference of any kind, bring it to the image's pixels, and sample the image there.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        The features.
    reference : path, object, or several
        Class maps, fraction rasters, polygons, lines, points, tables or samples. A mapping, or a
        text such as ``"roof=buildings.gpkg"``, gives the one cover of a source.
    answer : {"fraction", "label"}, optional
        What classes become. By default areas give fractions, and points labels.
    time : optional
        As in `sample`, or one year or date for each source.
    nodata, crs : optional
        Of the reference, as in `open_classes`.
    x, y : str, optional
        The columns of a table that hold the place.
    field, label, fraction, quantity, classes, group, width, n, seed : optional
        As in `sample`. For a raster, ``fraction`` or ``quantity`` names its bands.
    background, within, precedence, min_coverage : optional
        As in `aggregate`.

    Returns
    -------
    xarray.Dataset
        Samples.
    """
    job = _Job(drop_empty_bands(as_image(image)), **options)
    require_choice("answer", job.answer, ("fraction", "label", None))
    sources = named_sources(reference)
    parts, areas, lone_covers = [], defaultdict(list), defaultdict(list)
    for (cover, source), time in zip(sources, _times(job.time, len(sources)), strict=True):
        opened = job.open(cover, source)
        if isinstance(opened, xr.Dataset) and opened.sizes.get("cover") == 1 and "x" in opened.dims:
            lone_covers[time].append(opened)
        elif job.has_classed_areas(opened):
            for own_time, frame in job.by_time(opened, time):
                areas[own_time].append(frame)
        else:
            parts.append(job.sample_one(opened, time))
    parts += [job.sample_one(one, t) for t, maps in lone_covers.items() for one in _merged(maps)]
    parts += [job.sample_areas(frames, time) for time, frames in areas.items()]
    answers = {job.answer, *map(answer_of, parts)}
    if "fraction" in answers and job.answer != "label":
        parts = [as_fractions(part) if "label" in part else part for part in parts]
    elif job.answer == "label":
        parts = [_as_labels(part) if "fraction" in part else part for part in parts]
    samples = joined(parts, job.n, job.seed)
    if samples.sizes.get("cover", 1) > 1 and all(part.sizes["cover"] == 1 for part in parts):
        samples.attrs.pop("unfit_for_training", None)
    return samples


def open_for_aggregate(files: Sequence[str], crs: Any = None, **reading: Any) -> Any:
    """Open one raster, or any number of vector files, for `aggregate`."""
    sources = named_sources(files)
    if not any(is_raster(path) for _, path in sources):
        return [open_named(cover, path, crs) for cover, path in sources]
    if len(sources) > 1:
        raise InputError("A raster is aggregated alone. Join tiles first, as with gdalbuildvrt.")
    cover, path = sources[0]
    reading = {"fraction": listed(cover), **reading}
    return open_reference(path, crs=crs, min_coverage=0, **reading)


def _times(time: Any, count: int) -> list[Any]:
    """Give each source its ``time``: a list of years or dates has one for each."""
    times = listed(time)
    if len(times) < 2 or not all(str(own)[:4].isdecimal() for own in times):
        return [tuple(times) if len(times) > 1 else next(iter(times), None)] * count
    if len(times) != count:
        raise InputError(f"There are {len(times)} times for {count} sources. Give one for each.")
    return times


def _merged(maps: list[xr.Dataset]) -> list[xr.Dataset]:
    """Make one map of fraction rasters that each hold another cover of the same pixels."""
    covers = [own["cover"].item() for own in maps]
    same = all(Grid.of(own).matches(Grid.of(maps[0])) for own in maps)
    if len(maps) == 1 or len(set(covers)) < len(covers) or not same:
        return maps
    layer = xr.concat([own["fraction"] for own in maps], "cover", join="override")
    return [layer.to_dataset().assign_attrs(source=listing(map(source_of, maps)))]


def _as_labels(samples: xr.Dataset) -> xr.Dataset:
    """Label samples with their largest cover; what the covers leave over is "other"."""
    shares = samples["fraction"].transpose("sample", "cover").values
    names = np.array([*samples["cover"].values, "other"], object)
    largest = np.column_stack([shares, 1 - shares.sum(axis=1)]).argmax(axis=1)
    return samples.drop_dims("cover").assign(label=("sample", names[largest]))


@dataclass(frozen=True)
class _Job:
    """An image, and the options of `reference_samples`."""

    image: xr.DataArray
    answer: str | None = None
    field: Columns = None
    label: str | None = None
    fraction: Columns = None
    quantity: Columns = None
    classes: Classes = None
    nodata: Any = None
    crs: Any = None
    x: str | None = None
    y: str | None = None
    time: Any = None
    group: str | None = None
    background: str | None = None
    within: Any = None
    width: float | str | None = None
    precedence: Sequence[str] | None = None
    min_coverage: float = 1.0
    n: int = 100_000
    seed: int = 0

    def _some(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    @property
    def _columns(self) -> dict[str, Any]:
        return self._some("field", "label", "fraction", "quantity", "classes")

    def open(self, cover: str | None, source: Any) -> Any:
        """Give a map, samples, vectors or a table."""
        if isinstance(source, str | Path):
            source = open_reference(
                source, fraction=listed(cover or self.fraction), quantity=listed(self.quantity),
                **self._some("classes", "nodata", "crs", "min_coverage"),
            )  # fmt: skip
        elif isinstance(source, xr.DataArray) and self.nodata is not None:
            source = as_class_map(source, classes=self.classes, nodata=self.nodata)
        if is_raster(source):
            untimed = "sample" not in source.dims and source.sizes.get("time", 1) == 1
            return as_reference_map(source, self.classes) if untimed else source
        if type(source) is not pd.DataFrame:
            source = open_vectors(source, crs=self.crs)
        return source if cover is None else source.assign(**{COVER: cover})

    def has_classed_areas(self, source: Any) -> bool:
        """Tell whether a source is polygons or lines of covers, with no values of their own."""
        if is_raster(source) or not hasattr(source, "geometry") or dimensions(source) == {POINTS}:
            return False
        if COVER in source or self.classes is not None:
            return True
        if self.fraction or self.quantity or len(listed(self.field)) > 1:
            return False
        columns = [
            source[find_column(source, name, name_of(source))] for name in listed(self.field)
        ]
        return all(own.dtype.kind != "f" or (own.dropna() % 1 == 0).all() for own in columns)

    def by_time(self, frame: Any, time: Any) -> list[tuple[Any, Any]]:
        """Name each feature's cover, and split the features by the time step that they show."""
        field = next(iter(listed(self.label or self.field)), None)
        footprints = self.background not in (None, *UNLABELLED)
        frame = frame.assign(**{COVER: fields.covers_of(frame, field, self.classes, footprints)})
        columns = fields.time_columns(frame, time, "time" in self.image.dims)
        if not columns:
            return [(None if time is None else as_time(time), frame)]
        rows = fields.rows_as_samples(frame, "label", [COVER], time=columns)
        if "time" not in self.image.dims:
            return [(None, frame)]
        steps = steps_of(rows["time"].values, self.image, rows.coords.get("time_end"))
        if (steps < 0).all():
            raise InputError(f"{name_of(frame)} and the image share no time. Check their dates.")
        if late := np.sum(steps < 0):
            notify(f"Left out {late} features of {name_of(frame)} outside the image's time.")
        times = self.image["time"].values
        return [(times[step], frame[steps == step]) for step in np.unique(steps[steps >= 0])]

    def sample_areas(self, frames: list[Any], time: Any) -> xr.Dataset:
        """Sample polygons and lines of covers, which may overlap one another."""
        options = self._some("n", "seed")
        filled = self.background not in (None, *UNLABELLED)
        if self.answer == "label" and not filled and self.precedence is None:
            samples = sample(
                self.image, self._as_one(frames), label=COVER, time=time,
                group=self.group, background=self.background, **options,
            )  # fmt: skip
            return self._inside(samples)
        within = self._surveyed(frames) if filled and self.within is None else self.within
        fractions = aggregate(
            frames, like=self.image, within=within,
            **self._some("classes", "background", "width", "precedence", "group", "min_coverage"),
        )  # fmt: skip
        return sample(self.image, fractions, time=time, **options)

    def _as_one(self, frames: list[Any]) -> Any:
        parts = []
        for frame in frames:
            require_placeable(frame, Grid.of(self.image), source_of(self.image))
            frame, _ = split_dissolved(as_areas(frame, self.width), frame[COVER].to_numpy())
            parts.append(frame.to_crs(frames[0].crs) if frame.crs else frame)
        whole = pd.concat(parts, ignore_index=True)
        whole.attrs["source"] = listing(map(name_of, frames))
        return whole

    def _surveyed(self, frames: list[Any]) -> Any:
        """Keep the background to where footprints are, if that is a small part of the image."""
        grid, corners = Grid.of(self.image), []
        for frame in frames:
            points = shapely.get_coordinates(as_areas(frame, self.width).envelope.values)
            corners.append(np.column_stack(reproject(*points.T, frame.crs, grid.crs)))
        points = np.vstack(corners)
        hull = shapely.convex_hull(shapely.linestrings(points[np.isfinite(points).all(axis=1)]))
        scene = shapely.box(*grid.bounds)
        if not 0 < hull.intersection(scene).area < scene.area / 2:
            return None
        notify(
            f"The features span under half of the image, so '{self.background}' fills only their "
            "convex hull. Give the surveyed area with within= (--within)."
        )
        return open_vectors(hull, crs=grid.crs)

    def sample_one(self, source: Any, time: Any) -> xr.Dataset:
        """Sample a map, samples, a table, or vectors with values of their own."""
        options = self._some("n", "seed")
        if isinstance(source, xr.Dataset) and "label" in source and "sample" not in source.dims:
            return self._sample_class_map(source, time)
        if is_raster(source):
            return self._inside(sample(self.image, source, time=time, group=self.group, **options))
        if hasattr(source, "geometry"):
            options |= self._columns | self._some("group", "width")
            return self._inside(sample(self.image, source, time=time, **options))
        answer, columns = fields.choose_answer(source, **self._columns)
        dated = fields.time_columns(source, time, "time" in self.image.dims)
        rows = fields.rows_as_samples(
            source, answer, columns, time=dated, **self._some("classes", "group", "x", "y", "crs")
        )
        return self._inside(sample(self.image, rows, time=None if dated else time, **options))

    def _sample_class_map(self, class_map: xr.Dataset, time: Any) -> xr.Dataset:
        if "time" in class_map.dims:
            steps = range(class_map.sizes["time"])
            parts = [self._sample_class_map(class_map.isel(time=step), None) for step in steps]
            return joined(parts, self.n, self.seed)
        options = self._some("background", "within", "min_coverage")
        fractions = aggregate(class_map, like=self.image, **options)
        return sample(self.image, fractions, time=time, **self._some("n", "seed"))

    def _inside(self, samples: xr.Dataset) -> xr.Dataset:
        if self.within is None:
            return samples
        limits, grid = open_vectors(self.within), Grid.of(self.image)
        require_placeable(limits, grid, source_of(self.image))
        places = reproject(samples["x"].values, samples["y"].values, grid.crs, limits.crs)
        hits = limits.make_valid().sindex.query(shapely.points(*places), predicate="intersects")
        if not hits.size:
            raise InputError(f"No sample of {source_of(samples)} lies within {name_of(limits)}.")
        return samples.isel(sample=np.unique(hits[0]))
