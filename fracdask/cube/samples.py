"""Samples: features and one answer for each of many places."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.grid import as_crs, crs_coordinate, source_of
from fracdask.cube.maps import ANSWER_DIMS, answer_of
from fracdask.errors import InputError, notify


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


def usable_samples(samples: xr.Dataset) -> xr.Dataset:
    """Load samples, leaving out and counting those that lack a feature or their answer."""
    answer, source = answer_of(samples), source_of(samples, "The samples")
    if "features" not in samples or "sample" not in samples.dims:
        raise InputError(f"{source} have no features. Take them from an image with fd.sample.")
    samples = samples.transpose("sample", ...).compute()
    values = samples[answer]
    present = np.isfinite(values.values) if values.dtype.kind == "f" else values.notnull().values
    usable = np.isfinite(samples["features"].values).all(axis=1)
    usable &= present if present.ndim == 1 else present.all(axis=1)
    if not usable.any():
        raise InputError(f"{source}: none of the {usable.size} has all features and a {answer}.")
    if not usable.all():
        notify(f"Left out {np.sum(~usable)} of {usable.size} samples with missing values.")
        samples = samples.isel(sample=usable)
    return samples
