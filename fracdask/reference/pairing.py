"""Giving features to samples that have only a place."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.grid import Grid, crs_coordinate, crs_of, source_of
from fracdask.cube.maps import answer_of
from fracdask.cube.placing import reproject
from fracdask.cube.samples import require_holdable
from fracdask.errors import InputError, listing, notify
from fracdask.reference.picking import pixels_of, values_at
from fracdask.reference.timing import as_time, steps_of

# Gives the number of candidates and as many of them as are asked for, drawn at random.
Candidates = Callable[[int], tuple[int, xr.Dataset]]


def with_features(
    image: xr.DataArray, candidates: Candidates, source: str, time: Any, n: int, what: str
) -> xr.Dataset:
    """Take features for up to ``n`` candidates, in their order; count those that have none."""
    grid, wanted = Grid.of(image), n
    while True:  # reference on no data uses up places, so draw more until n are left
        total, samples = candidates(wanted)
        drawn = samples.sizes["sample"]
        if time is not None:
            samples = samples.drop_vars("time_end", errors="ignore")
            samples = samples.assign_coords(time=("sample", np.full(drawn, as_time(time))))
        rows, columns = pixels_of(samples, grid)
        steps = _steps(samples, image, source)
        require_holdable(min(drawn, n), image.sizes["band"], source)
        features = values_at(image.data, rows, columns, steps)
        valid = np.flatnonzero(np.isfinite(features).all(axis=1))
        if valid.size >= n or drawn >= total:
            break
        wanted *= 2 + n // (valid.size + n // 8 + 1)
    outside = rows < 0
    untimely = ~outside & (False if steps is None else steps < 0)
    lost = {"outside the image": outside.sum(), "outside its time": untimely.sum()}
    lost["on no data"] = drawn - valid.size - sum(lost.values())
    causes = listing(f"{count} {cause}" for cause, count in lost.items() if count)
    if not valid.size:
        raise InputError(
            f"None of the {total} {what} of {source} lies on valid data of "
            f"{source_of(image, 'the image')} ({causes}). Check that the two overlap, and the CRS "
            "of each (crs=, --reference-crs)."
        )
    if causes:
        notify(f"Left out {drawn - valid.size} of {drawn} {what} of {source}: {causes}.")
    if "label" in samples:
        labels = samples["label"].values
        if absent := sorted(set(labels) - set(labels[valid])):
            notify(f"{source} has no samples left of {listing(absent)}.")
    samples = samples.drop_dims("band", errors="ignore").isel(sample=valid[:n])
    x, y = reproject(samples["x"].values, samples["y"].values, crs_of(samples), grid.crs)
    samples = samples.drop_vars("spatial_ref", errors="ignore")
    samples = samples.assign(features=(("sample", "band"), features[valid[:n]]))
    bands = Bands.of(image)  # folds must keep apart what shares a pixel, native or resampled
    bands = replace(bands, resolution=np.fmax(bands.resolution, grid.resolution))
    coords = {**bands.coords(), "x": ("sample", x), "y": ("sample", y)}
    if grid.crs is not None:
        coords["spatial_ref"] = crs_coordinate(grid.crs)
    counted = {} if what == "points" else {"labelled_pixels": total}
    return samples.assign_coords(coords).assign_attrs(counted, source=source)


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
    known = answered(samples, "points")
    if "weight" in samples.coords and not known.all():
        weights = pd.DataFrame({"all": samples["weight"], "known": samples["weight"] * known})
        strata = samples["stratum"].values if "stratum" in samples.coords else np.zeros(known.size)
        totals = weights.groupby(strata).transform("sum")
        raised = weights["all"] * totals["all"] / totals["known"]
        samples = samples.assign_coords(weight=("sample", raised.to_numpy()))
        if lost := sorted(map(str, set(strata) - set(strata[known]))):
            samples = samples.assign_attrs(lost_strata=lost)
    return samples.isel(sample=known)
