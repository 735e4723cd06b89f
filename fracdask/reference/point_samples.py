"""Giving features to samples that have only a location."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.crs import crs_coordinate, crs_of, reproject
from fracdask.cube.dates import When, as_time
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.maps import answer_of
from fracdask.cube.provenance import Provenance, amended
from fracdask.cube.samples import OUTLINE, require_holdable
from fracdask.cube.time_steps import steps_of
from fracdask.errors import InputError, listing, notify, tally
from fracdask.io.vectors import open_area
from fracdask.io.zones import PolygonZones
from fracdask.raster.pixel_values import pixels_of, values_at
from fracdask.raster.polygons import single_parts
from fracdask.reference.columns import table_name
from fracdask.reference.plot_samples import outlines_on, plot_bands, plot_means
from fracdask.reference.sources import ReferenceOptions
from fracdask.reference.thinning import random_subset, thinned

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

# Gives the number of candidates, as many of them as are asked for, and the number of each by which
# they were drawn at random.
Candidates = Callable[[int], tuple[int, xr.Dataset, np.ndarray]]


def with_features(
    image: xr.DataArray,
    candidates: Candidates,
    source: str,
    time: Any,
    options: ReferenceOptions,
    *,
    of_pixels: bool,
) -> xr.Dataset:
    """Take features for up to ``n`` candidates, in their order; count those that have none."""
    grid, n = Grid.of(image), options.n
    wanted = n
    what = "labelled pixels" if of_pixels else "points"
    while True:  # reference on no data uses up places, so draw more until n are left
        total, samples, numbers = candidates(wanted)
        drawn = samples.sizes["sample"]
        if time is not None:
            samples = samples.drop_vars("time_end", errors="ignore")
            samples = samples.assign_coords(time=("sample", np.full(drawn, as_time(time))))
        rows, columns = pixels_of(samples, grid)
        steps = _steps(samples, image, source)
        require_holdable(min(drawn, n), image.sizes["band"], source)
        outlines = outlines_on(samples, grid) if OUTLINE in samples.coords else None
        if outlines is None:
            features = values_at(image.data, rows, columns, steps)
        else:
            what, features = "plots", plot_means(image, outlines, steps)
        valid = np.flatnonzero(np.isfinite(features).all(axis=1))
        if valid.size >= n or drawn >= total:
            break
        wanted = math.ceil(wanted * min(1.05 * (n + 3 * math.sqrt(n)) / (valid.size + 1), 10))
    outside = rows < 0
    untimely = ~outside & (False if steps is None else steps < 0)
    lost = {"outside the image": outside.sum(), "outside its time": untimely.sum()}
    unexplained = drawn - valid.size - sum(lost.values())
    lost["on no data, such as cloud or ground outside the region"] = unexplained
    causes = tally(lost)
    if not valid.size:
        raise InputError(
            f"None of the {total} {what} of {source} lies on valid data of "
            f"{source_of(image, 'the image')} ({causes}). Check that the two overlap, and the CRS "
            "of each (crs=, --reference-crs)."
        )
    if causes:
        notify(f"Left out {drawn - valid.size} of {drawn} {what} of {source}: {causes}.")
    if "label" in samples and valid.size < drawn:
        labels = samples["label"].values
        if absent := sorted(
            set(pd.unique(np.delete(labels, valid))) - set(pd.unique(labels[valid]))
        ):
            notify(f"{source} has no samples left of {listing(absent)}.")
    kept = (
        slice(None) if valid.size == drawn <= n else valid[thinned(numbers[valid], n, options.seed)]
    )
    samples = samples.drop_dims("band", errors="ignore").isel(sample=kept)
    x, y = reproject(samples["x"].values, samples["y"].values, crs_of(samples), grid.crs)
    samples = samples.drop_vars("spatial_ref", errors="ignore")
    samples = samples.assign(features=(("sample", "band"), features[kept]))
    bands = Bands.of(image)  # folds must keep apart what shares a pixel, native or resampled
    bands = replace(bands, resolution=np.fmax(bands.resolution, grid.resolution))
    coords = {**bands.coords(), "x": ("sample", x), "y": ("sample", y)}
    if outlines is not None:
        outlines = outlines.iloc[kept]
        coords |= plot_bands(bands, outlines, grid).coords()
        coords[OUTLINE] = ("sample", shapely.to_wkt(np.asarray(outlines.values), -1))
    if grid.crs is not None:
        coords["spatial_ref"] = crs_coordinate(grid.crs)
    samples = amended(samples.assign_coords(coords), recipe=Provenance.of(image).recipe)
    samples = amended(samples, labelled_pixels=total) if of_pixels else samples
    return samples.assign_attrs(source=source)


def _steps(samples: xr.Dataset, image: xr.DataArray, source: str) -> np.ndarray | None:
    if "time" not in image.dims:
        return None
    if "time" in samples.coords:
        return steps_of(samples["time"].values, image, samples.coords.get("time_end"))
    if image.sizes["time"] == 1:
        return np.zeros(samples.sizes["sample"], int)
    raise InputError(
        f"{source_of(image)} has {image.sizes['time']} time steps, but {source} has no time. "
        "Give its year or date, or the column that holds it, with time= (--time)."
    )


def answered(samples: xr.Dataset, what: str) -> np.ndarray:
    """Tell which samples have an answer, and count the others."""
    values = samples[answer_of(samples)].transpose("sample", ...).values
    known = ~pd.isna(values).any(axis=1) if values.ndim == 2 else pd.Series(values).fillna("") != ""
    known, source = np.asarray(known), source_of(samples, "The samples")
    if not known.any():
        raise InputError(f"None of the {what} of {source} has a value. Name another column.")
    if not known.all():
        notify(f"Left out {np.sum(~known)} of {known.size} {what} of {source} without a value.")
    return known


def responses(samples: xr.Dataset) -> xr.Dataset:
    """Keep the points that have an answer; in a probability sample they stand for the others."""
    places = "sampled places" if "stratum" in samples.coords else "points"  # a grid counts once
    known = answered(samples, "plots" if OUTLINE in samples.coords else places)
    if "weight" in samples.coords and not known.all():
        weights = pd.DataFrame({"all": samples["weight"], "known": samples["weight"] * known})
        strata = samples["stratum"].values if "stratum" in samples.coords else np.zeros(known.size)
        totals = weights.groupby(strata).transform("sum")
        raised = weights["all"] * totals["all"] / totals["known"]
        samples = samples.assign_coords(weight=("sample", raised.to_numpy()))
        if lost := sorted(map(str, set(strata) - set(strata[known]))):
            samples = amended(samples, lost_strata=tuple(lost))
    return samples.isel(sample=known)


def at_points(rows: xr.Dataset, frame: GeoDataFrame) -> xr.Dataset:
    """Give the sample of each row the place of each of its points."""
    points, index = single_parts(frame.geometry.values)
    if nowhere := len(frame) - np.unique(index).size:
        notify(f"Left out {nowhere} rows of {table_name(frame)} without geometry.")
    x, y = shapely.get_coordinates(points).T
    samples = rows.isel(sample=index).assign_coords(x=("sample", x), y=("sample", y))
    return samples.assign_coords({"spatial_ref": crs_coordinate(frame.crs)} if frame.crs else {})


def sample_points(
    image: xr.DataArray, samples: xr.Dataset, time: When | None, options: ReferenceOptions
) -> xr.Dataset:
    """Give features to samples with locations, and keep ``n`` at most."""
    source, grid = source_of(samples, "The samples"), Grid.of(image)
    group, n, seed = options.group, options.n, options.seed
    if "x" not in samples.coords or "y" not in samples.coords:
        raise InputError(f"{source} has no places. Name their columns with x= and y= (--xy).")
    if crs_of(samples) is None and grid.crs is not None:
        notify(f"{source} has no CRS; it is taken to be the image's. If not, pass crs=.")
    elif crs_of(samples) is not None and grid.crs is None:
        raise InputError(f"{source_of(image)} has no CRS to place {source} by. Pass crs= (--crs).")
    for coord, name in (("time", time), ("group", group)):
        if isinstance(name, str) and name in samples.variables:
            samples = samples.assign_coords({coord: samples[name].variable})
            time = None if coord == "time" else time
        elif coord == "group" and name is not None and "group" not in samples.coords:
            raise InputError(f"{source} has no '{name}'. Give group= to fd.open_samples.")
    if options.within is not None:
        area = open_area(options.within, grid, source_of(image))
        inside = PolygonZones.whole(area).members(samples, grid.crs)[0]
        if not inside.size:
            raise InputError(f"No sample of {source} lies within {table_name(area)}.")
        samples = samples.isel(sample=inside)
    samples = responses(samples)
    total = samples.sizes["sample"]

    def candidates(wanted: int) -> tuple[int, xr.Dataset, np.ndarray]:
        rows = np.arange(total)
        rows = rows if total <= n else random_subset(rows, wanted, seed)
        return total, samples.isel(sample=rows), rows

    return with_features(image, candidates, source, time, options, of_pixels=False)
