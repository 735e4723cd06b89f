"""Intervals of error figures, where neighbouring samples share their errors."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csc_array

from fracdask.cube.samples import has_coordinates, has_groups
from fracdask.scoring.locations import Locations
from fracdask.scoring.metrics import ratio
from fracdask.scoring.survey import student_quantile

_STRIPS = 6


def clusters_of(samples: xr.Dataset) -> np.ndarray:
    """Number the sets of samples that count as independent of each other.

    They are the draws of a probability sample. Other samples may lie side by side, so their places
    and groups are gathered into 6 × 6 blocks that hold about as many each.
    """
    if "weight" in samples.coords or not has_coordinates(samples):
        return Locations.of(samples).unit
    x, y = samples["x"].values, samples["y"].values
    unit = np.arange(x.size)
    if has_groups(samples):
        unit = Locations.of(samples).unit
        x, y = (np.bincount(unit, axis) / np.bincount(unit) for axis in (x, y))
    if x.size <= _STRIPS**2:
        return pd.factorize(x + 1j * y)[0][unit]
    strip, block = _strips(x), np.empty(x.size, np.uint8)
    for number in pd.unique(strip):
        members = np.flatnonzero(strip == number)
        block[members] = number * _STRIPS + _strips(y[members])
    return pd.factorize(block)[0][unit]


def _strips(positions: np.ndarray) -> np.ndarray:
    strip, ranks = np.zeros(positions.size, np.uint8), np.arange(1, _STRIPS) * (positions.size - 1)
    for limit in np.sort(positions)[ranks // _STRIPS]:
        strip += positions > limit
    return strip


def error_intervals(
    errors: np.ndarray, cluster: np.ndarray, weights: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return 95% limits of the MAE, RMSE and bias of (sample, name) errors.

    The jackknife leaves out one cluster at a time. Sizes of errors are skewed, so theirs is on
    the log scale. One cluster alone gives NaN.
    """
    weights = np.ones(len(errors)) if weights is None else weights
    members = csc_array((weights, cluster, np.arange(cluster.size + 1))).tocsr()
    mass = np.bincount(cluster, weights)
    count = mass.size
    limits: dict[str, np.ndarray] = {}
    quantile = student_quantile(0.95, count - 1)
    terms: dict[str, Any] = {"mae": np.abs, "rmse": np.square, "bias": np.asarray}
    for name, term in terms.items():
        sums = np.array([members @ term(column) for column in errors.T])
        mean = sums.sum(axis=1) / mass.sum()
        others = ratio(sums.sum(axis=1, keepdims=True) - sums, mass.sum() - mass)
        if name == "bias":
            margin = quantile * np.sqrt((count - 1) * others.var(axis=1))
            lower, upper = mean - margin, mean + margin
        else:
            logs = np.log(np.where(others > 0, others, np.nan))
            factor = np.exp(np.minimum(quantile * np.sqrt((count - 1) * logs.var(axis=1)), 50))
            lower, upper = np.array([mean / factor, mean * factor]) ** (
                0.5 if name == "rmse" else 1
            )
        limits |= {f"{name}_lower": lower, f"{name}_upper": upper}
    return limits


def design_effect(influence: np.ndarray, groups: Any, weights: np.ndarray | None) -> float:
    """Return how many times the variance of a mean is that of independent, equal samples.

    It is at least 1, and allows for few groups, so that 1.96 standard errors are still a 5% test.
    """
    cluster = pd.factorize(np.asarray(groups))[0]
    count = cluster.max() + 1
    weights = np.ones(cluster.size) if weights is None else weights
    independent = np.average(influence**2, weights=weights) / cluster.size
    if not independent > 1e-24 or (count == cluster.size and np.ptp(weights) == 0):
        return 1.0
    others = ratio(
        np.bincount(cluster, weights * influence), weights.sum() - np.bincount(cluster, weights)
    )
    clustered = (count - 1) * others.var() * (student_quantile(0.95, count - 1) / 1.96) ** 2
    return float(np.maximum(clustered / independent, 1))
