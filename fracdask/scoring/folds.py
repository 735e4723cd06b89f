"""Splitting samples for validation, so that nothing leaks from training to testing."""

import numpy as np
import xarray as xr
from scipy.spatial import KDTree
from sklearn.cluster import KMeans

from fracdask.cube.bands import Bands
from fracdask.cube.grid import crs_of
from fracdask.cube.ground import to_metres
from fracdask.errors import InputError, require_choice

Fold = tuple[np.ndarray, np.ndarray]


def resolve_kind(samples: xr.Dataset, kind: str) -> str:
    """Tell which folds ``kind`` comes to: samples with no coordinates get random ones."""
    require_choice("kind of folds", kind, ("spatial", "random"))
    return kind if "x" in samples.coords and "y" in samples.coords else "random"


def folds(samples: xr.Dataset, kind: str = "spatial", *, k: int = 5, seed: int = 0) -> list[Fold]:
    """Split samples into folds.

    Parameters
    ----------
    samples : xarray.Dataset
        As from `sample`.
    kind : {"spatial", "random"}
        Spatial folds are k-means clusters of the places; training samples within two of the
        coarsest native pixels of a test sample are dropped. Random folds are optimistic.
    k : int, default 5
        The number of folds.
    seed : int, default 0
        Seeds the split.

    Returns
    -------
    list of (ndarray, ndarray)
        Training and test indices, fit for scikit-learn's ``cv=``.
    """
    count = samples.sizes["sample"]
    if resolve_kind(samples, kind) == "random":
        _require_enough(count, "samples", k)
        fold_of = np.random.default_rng(seed).permutation(count) % k
        return [(np.flatnonzero(fold_of != i), np.flatnonzero(fold_of == i)) for i in range(k)]
    points = to_metres(samples["x"].values, samples["y"].values, crs_of(samples))
    places, place_of = np.unique(points, axis=0, return_inverse=True)
    _require_enough(len(places), "places", k)
    fold_of = KMeans(k, n_init=3, random_state=seed).fit_predict(places)[place_of]
    buffer = 2.01 * np.nanmax(Bands.of(samples).resolution, initial=0)
    result = []
    for i in range(k):
        train, test = np.flatnonzero(fold_of != i), np.flatnonzero(fold_of == i)
        distance, _ = KDTree(points[test]).query(points[train], distance_upper_bound=buffer)
        if not (train := train[np.isinf(distance)]).size:
            raise InputError(
                f"Too few samples: all {count} lie within {buffer:.0f} m of one fold, which leaves "
                "none to train on. Add reference from other places."
            )
        result.append((train, test))
    return result


def _require_enough(count: int, what: str, k: int) -> None:
    if k < 2:
        raise InputError(f"k is the number of folds, at least 2, not {k}.")
    if count < k:
        remedy = f"use k={count} at most" if count > 1 else "validation is not possible"
        raise InputError(
            f"Too few samples: {count} {what} for {k} folds. Add reference, or {remedy}."
        )
