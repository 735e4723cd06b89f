"""Samples: features and one answer for each of many places."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.grid import as_crs, crs_coordinate, source_of
from fracdask.cube.maps import ANSWER_DIMS, answer_of
from fracdask.errors import InputError, listing, notify

SAMPLE_COORDS = ("x", "y", "time", "time_end", "group", "stratum", "weight")
MOST_SAMPLE_VALUES = 2**30  # samples × features: 4 GiB


def make_samples(
    features: np.ndarray | None,
    bands: Bands | None,
    answer: str,
    values: np.ndarray,
    names: Sequence[str] = (),
    *,
    crs: Any = None,
    **coords: Any,
) -> xr.Dataset:
    """Label arrays as samples.

    ``features`` is (sample, band), or None for reference that has not met an image yet.
    ``values`` is (sample, name) for a fraction or a quantity, and (sample,) class names for a
    label. ``coords`` are any of x, y, time, group, stratum and weight; None is left out.
    """
    dim = ANSWER_DIMS[answer]
    variables: dict[str, Any] = {answer: (("sample", dim) if dim else ("sample",), values)}
    labels: dict[str, Any] = {k: ("sample", v) for k, v in coords.items() if v is not None}
    if dim:
        labels[dim] = [str(name) for name in names]
    if features is not None and bands is not None:
        variables["features"] = (("sample", "band"), features)
        labels.update(bands.coords())
    if crs is not None:
        labels["spatial_ref"] = crs_coordinate(as_crs(crs))
    return xr.Dataset(variables, labels)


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
    names = [spell(value) for value in distinct]
    spellings = pd.Series(sorted({name for name in names if name}), dtype=str)
    if (alike := spellings.str.casefold().duplicated(keep=False)).any():
        notify(
            f"These differ only in letter case, and are kept apart: {listing(spellings[alike])}."
        )
    return np.array([*names, None], object)[codes]


def as_shares(values: np.ndarray, source: str) -> np.ndarray:
    """Bring (sample, cover) fractions in 0–1 or in percent to 0–1."""
    finite = values[np.isfinite(values)]
    if finite.size and not -0.02 <= finite.min() <= finite.max() <= 102:
        raise InputError(
            f"{source} has fractions from {finite.min():g} to {finite.max():g}, which is neither "
            "0–1 nor percent. Correct them, or open them as a quantity."
        )
    if not (large := finite > 1.02).any():
        return values.clip(0, 1)
    if ((finite > 0) & (finite < 1)).sum() > large.sum():
        raise InputError(
            f"{source} has fractions that are mostly 0–1, but also {finite[large][0]:g}. "
            "Write them all as 0–1 or all in percent."
        )
    if values.shape[1] > 1 and _mixes_units(values[np.isfinite(values).all(axis=1)]):
        raise InputError(
            f"{source} has fractions in percent, but some rows or covers add up only as 0–1. "
            "Write them all as 0–1 or all in percent."
        )
    return (values / 100).clip(0, 1)


def _mixes_units(percent: np.ndarray) -> bool:
    """Tell whether some rows, or some columns, make a whole only when they are read as 0–1."""
    totals = percent.sum(axis=1)
    whole = np.isclose(totals, 100, atol=2)
    if 2 * whole.sum() > whole.size:
        return bool(np.isclose(totals, 1, atol=0.02).any())
    raised = percent * np.where((percent <= 1.02).all(axis=0), 100, 1)
    return bool(2 * np.isclose(raised.sum(axis=1), 100, atol=2).sum() > whole.size)


def require_holdable(count: int, features: int, source: str) -> None:
    """Refuse more samples than are held in memory at once."""
    if count * features > MOST_SAMPLE_VALUES:
        raise InputError(
            f"{source}: {count:,} samples of {features:,} features are more than the "
            f"{MOST_SAMPLE_VALUES:,} values that fracdask holds at once. Take fewer, as with n= "
            "in fd.sample."
        )


def with_answer_dimension(data: xr.Dataset, answer: str) -> xr.Dataset:
    """Give a lone fraction or quantity, as ``.sel`` leaves it, its dimension back."""
    if (dim := ANSWER_DIMS[answer]) is None or dim in data[answer].dims:
        return data
    name = str(data[dim].item()) if dim in data.coords else answer
    layer = data[answer].drop_vars(dim, errors="ignore").expand_dims({dim: [name]})
    return data.drop_vars([answer, dim], errors="ignore").assign({answer: layer})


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


def usable_samples(samples: xr.Dataset) -> xr.Dataset:
    """Load samples, leaving out and counting those with a missing value."""
    answer, source = answer_of(samples), source_of(samples, "The samples")
    if "features" not in samples or "sample" not in samples.dims:
        raise InputError(f"{source} have no features. Take them from an image with fd.sample.")
    if reason := samples.attrs.get("unfit_for_training"):
        raise InputError(reason)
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
