"""Samples: features and one answer for each of many places."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.crs import CrsLike, as_crs, crs_coordinate, crs_of, leak_buffer
from fracdask.cube.dates import years_of
from fracdask.cube.fractions import as_shares
from fracdask.cube.grid import source_of
from fracdask.cube.maps import ANSWER_DIMS, answer_of, with_answer_dimension
from fracdask.cube.provenance import Provenance, TrainingLocations
from fracdask.errors import InputError, listing, notify

SAMPLE_COORDS = ("x", "y", "time", "time_end", "group", "stratum", "weight")
MOST_SAMPLE_VALUES = 2**30  # samples × features: 4 GiB
OUTLINE = "outline"  # the coordinate with the polygon of each plot, as WKT


def make_samples(
    features: np.ndarray | None,
    bands: Bands | None,
    answer: str,
    values: np.ndarray,
    names: Sequence[str] = (),
    *,
    crs: CrsLike = None,
    **coords: Any,
) -> xr.Dataset:
    """Label arrays as samples.

    ``features`` is (sample, band), or None for reference that has not met an image yet.
    ``values`` is (sample, name) for a fraction or a quantity, and (sample,) class names for a
    label. ``coords`` are any of x, y, time, group, stratum and weight; None is left out.
    """
    dim = ANSWER_DIMS[answer]
    variables: dict[str, Any] = {answer: (("sample", dim), values) if dim else per_sample(values)}
    labels: dict[str, Any] = {k: per_sample(v) for k, v in coords.items() if v is not None}
    if dim:
        labels[dim] = [str(name) for name in names]
    if features is not None and bands is not None:
        variables["features"] = (("sample", "band"), features)
        labels.update(bands.coords())
    if crs is not None:
        labels["spatial_ref"] = crs_coordinate(as_crs(crs))
    return Provenance().attach(xr.Dataset(variables, labels))


def per_sample(values: Any) -> xr.Variable:
    """Put values on the dimension ``sample``, without xarray's search of each name for a date."""
    names = isinstance(values, np.ndarray) and values.size and isinstance(values[0], str)
    return xr.Variable("sample", values, fastpath=bool(names))


def class_names(values: Any) -> np.ndarray:
    """Spell labels or groups as text, with None for gaps.

    A whole number is called by its integer, also when stored as a float. Spellings that differ
    only in letter case are named, not merged: some legends mean them as different classes.
    """

    def spell(value: Any) -> str | None:
        if isinstance(value, float | np.floating) and value % 1 == 0:
            return str(int(value))
        return " ".join(str(value).split()) or None

    if isinstance(values, pd.Series) and (pair := values.attrs.get("alike", {}).get(values.name)):
        raise InputError(
            f"The column '{values.name}' holds {listing(pair)}, which are one number but may be "
            "different classes. Spell them alike, or put a letter before each."
        )
    codes, distinct = pd.factorize(pd.Series(values))
    names = [spell(value) for value in distinct.tolist()]
    spellings = pd.Series(sorted({name for name in names if name}), dtype=str)
    if (alike := spellings.str.casefold().duplicated(keep=False)).any():
        notify(
            f"These differ only in letter case, and are kept apart: {listing(spellings[alike])}."
        )
    return np.array([*names, None], object)[codes]


def require_holdable(count: int, features: int, source: str) -> None:
    """Refuse more samples than are held in memory at once."""
    if count * features > MOST_SAMPLE_VALUES:
        raise InputError(
            f"{source}: {count:,} samples of {features:,} features are more than the "
            f"{MOST_SAMPLE_VALUES:,} values that fracdask holds at once. Take fewer, as with n= "
            "in fd.sample."
        )


def _normalised(samples: xr.Dataset, answer: str, source: str) -> xr.Dataset:
    """Bring loaded samples that were built or cut by hand to the data model."""
    samples = with_answer_dimension(samples, answer).transpose("sample", ...)
    for name in SAMPLE_COORDS:
        if name in samples.variables and samples[name].dims in ((), ("sample",)):
            each = samples[name].variable.set_dims({"sample": samples.sizes["sample"]})
            samples = samples.assign_coords({name: each})
    values = samples[answer].values
    if answer == "fraction":
        values = as_shares(values, source)
    elif answer == "label":
        is_text = pd.api.types.infer_dtype(values) == "string"
        values = np.where(values == "", None, values) if is_text else class_names(values)  # type: ignore[call-overload]
    return samples.assign({answer: samples[answer].copy(data=values)})


def footprints_error(sign: str) -> InputError:
    """Build the question to ask before training on reference that looks like footprints."""
    return InputError(
        f"{sign}, so it looks like footprints, and a model would map its covers "
        "everywhere. If the ground between is another cover, name it with background= "
        "(--background other), and the surveyed area with within= (--within). If that ground is "
        "unknown, pass background='unlabelled' (--background unlabelled)."
    )


def usable_samples(samples: xr.Dataset) -> xr.Dataset:
    """Load samples, leaving out and counting those with a missing value."""
    answer, source = answer_of(samples), source_of(samples, "The samples")
    if "features" not in samples or "sample" not in samples.dims:
        raise InputError(f"{source} have no features. Take them from an image with fd.sample.")
    if sign := Provenance.of(samples).footprints:
        raise footprints_error(sign)
    require_holdable(samples.sizes["sample"], samples.sizes["band"], source)
    samples = _normalised(samples.compute(), answer, source)
    values = samples[answer]
    present = np.isfinite(values.values) if values.dtype.kind == "f" else values.notnull().values
    usable = np.isfinite(samples["features"].values).all(axis=1)
    usable &= present if present.ndim == 1 else present.all(axis=1)
    for coord in {"x", "y", "group"} & set(samples.coords):
        usable &= samples[coord].notnull().values
    if not usable.any():
        raise InputError(f"{source}: none of the {usable.size} is free of missing values.")
    if not usable.all():
        notify(f"Left out {np.sum(~usable)} of {usable.size} samples with missing values.")
        samples = samples.isel(sample=usable)
    return samples


def has_coordinates(samples: xr.Dataset) -> bool:
    """Tell whether samples say where they are."""
    return _has_some(samples, "x") and _has_some(samples, "y")


def _has_some(samples: xr.Dataset, coord: str) -> bool:
    return coord in samples.coords and not np.all(pd.isna(samples.variables[coord].values))


def has_design(samples: xr.Dataset) -> bool:
    """Tell whether samples say that they are a probability sample."""
    return "weight" in samples.coords or "stratum" in samples.coords


def has_groups(samples: xr.Dataset) -> bool:
    """Tell whether any samples say which others they belong with."""
    return _has_some(samples, "group")


def sample_years(samples: xr.Dataset) -> np.ndarray:
    """Return each sample's year, NaN where unknown."""
    times = samples["time"].values if "time" in samples.coords else np.nan
    return years_of(np.broadcast_to(times, samples.sizes["sample"]))


def leak_distance(samples: xr.Dataset) -> float:
    """Return the metres within which two samples may share a native pixel; 0 where unknown."""
    if "band" not in samples.dims:
        return 0.0
    pixel = float(np.nanmax(Bands.of(samples).resolution, initial=0))
    x, y = (samples[axis].values if has_coordinates(samples) else np.empty(0) for axis in "xy")
    return leak_buffer(pixel, x, y, crs_of(samples))


def training_locations(
    samples: xr.Dataset,
    names: Sequence[str] = ("",),
    out_of_fold: np.ndarray | None = None,
    fitted: np.ndarray | None = None,
) -> TrainingLocations | None:
    """Record samples that have coordinates, or the locations of the spectra that they mix.

    ``out_of_fold`` and ``fitted`` are (sample, name) values of the folds' models and of the final
    one; for labels they are the scores of the classes.
    """
    if not has_coordinates(samples):
        return Provenance.of(samples).training
    answer, crs = answer_of(samples), crs_of(samples)
    unknown = np.full((samples.sizes["sample"], len(names)), np.nan)
    return TrainingLocations(
        samples["x"].values.astype(np.float64),
        samples["y"].values.astype(np.float64),
        sample_years(samples).astype(np.float32),
        crs.to_wkt() if crs else "",
        leak_distance(samples),
        answer,
        [str(name) for name in names],
        (unknown if out_of_fold is None else out_of_fold).astype(np.float32),
        as_mapped(unknown if fitted is None else fitted, answer),
    )


def as_mapped(values: np.ndarray, answer: str) -> np.ndarray:
    """Return a model's (sample, name) values as its map shows them: a label is 1 in its class."""
    if answer == "label":
        winners = np.eye(values.shape[1])[np.nan_to_num(values, nan=-np.inf).argmax(axis=1)]
        values = np.where(np.isnan(values).all(axis=1, keepdims=True), np.nan, winners)
    return values.astype(np.float32)
