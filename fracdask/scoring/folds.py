"""Splitting samples for validation, so that nothing leaks from training to testing."""

import contextlib
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.errors import InputError, listing, notify, require_choice
from fracdask.scoring.places import has_coordinates, has_groups
from fracdask.scoring.splitter import Fold, Splitter

KINDS = ("spatial", "blocks", "group", "place", "buffered", "year", "holdout", "random")


def folds(
    samples: xr.Dataset,
    kind: str = "spatial",
    *,
    k: int = 5,
    seed: int = 0,
    repeats: int = 1,
    buffer: float | None = None,
    size: float | None = None,
    test_share: float = 0.3,
) -> list[Fold]:
    """Split samples into folds.

    In every kind but ``"random"``, a place or a group is never on both sides, whatever its
    dates, and training samples within two of the coarsest native pixels of a test sample are
    dropped.

    Parameters
    ----------
    samples : xarray.Dataset
        As from `sample`.
    kind : str, default "spatial"
        ``"spatial"``: k-means clusters of the places or groups; several smaller ones to a fold
        where one would hold over 80% of a class. Samples with no coordinates get ``"group"``
        folds, or else random ones.
        ``"blocks"``: squares, dealt to the folds at random.
        ``"group"``, ``"place"``: whole polygons or places, dealt so that classes are balanced.
        ``"buffered"``: each place or group alone, for up to 1,000 of them.
        ``"year"``: each year alone; where places repeat, in ``k`` parts with unseen places.
        ``"holdout"``: one split, stratified by class.
        ``"random"``: single samples, which is optimistic.
    k : int, default 5
        The number of folds.
    seed : int, default 0
        Seeds the split.
    repeats : int, default 1
        The number of splits, with consecutive seeds, whose folds follow one another.
    buffer : float, optional
        Metres to keep between training and test samples, if more than two native pixels.
    size : float, optional
        The side of a block in metres; by default a sixth to a third of the samples' extent.
    test_share : float, default 0.3
        The share of each class that ``"holdout"`` tests on.

    Returns
    -------
    list of (ndarray, ndarray)
        Training and test indices, fit for scikit-learn's ``cv=``.
    """
    splits = repeated_folds(samples, kind, k, seed, repeats, buffer, size, test_share)
    return [fold for split in splits for fold in split]


def repeated_folds(
    samples: xr.Dataset, kind: str, k: int, seed: int, repeats: int = 1,
    buffer: float | None = None, size: float | None = None, test_share: float = 0.3,
) -> list[list[Fold]]:  # fmt: skip
    """Give the `folds` of each repeat, and tell the user what weakens them."""
    resolved = resolve_kind(samples, kind)
    for name, value, least in (("k", k, 2), ("repeats", repeats, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"{name} is a whole number, at least {least}, not {value}.")
    if not 0 < test_share < 1:
        raise InputError(f"test_share lies between 0 and 1, not at {test_share}.")
    for name, metres in (("buffer", buffer), ("size", size)):
        if metres is not None and not 0 < metres < np.inf:
            raise InputError(f"{name} is a positive distance in metres, not {metres}.")
    if buffer is not None and (resolved == "random" or not has_coordinates(samples)):
        raise InputError("buffer= needs samples with coordinates, and folds that are not random.")
    if resolved == "random" != kind:
        notify("The samples have no coordinates or groups, so folds are random and optimistic.")
    splitter = Splitter.of(samples, resolved, k, buffer, size, test_share)
    splits = [splitter.split(seed + repeat) for repeat in range(repeats)]
    if "label" in samples and resolved != "random":
        _name_scarce_classes(samples["label"].values, splitter, splits[0])
    return splits


def inner_folds(samples: xr.Dataset, k: int = 5, seed: int = 0) -> list[Fold]:
    """Give spatial folds for tuning or calibration: as many as the places allow, maybe none."""
    splitter = Splitter.of(samples, resolve_kind(samples, "spatial"), k)
    for fewer in range(min(k, splitter.places.count), 1, -1):
        with contextlib.suppress(InputError):
            return replace(splitter, k=fewer).split(seed)
    return []


def resolve_kind(samples: xr.Dataset, kind: str) -> str:
    """Tell which folds ``kind`` comes to, given what the samples know of their places."""
    require_choice("kind of folds", kind, KINDS)
    if not isinstance(samples, xr.Dataset) or "sample" not in samples.dims:
        raise InputError("Folds are made of samples, as from fd.sample or fd.open_samples.")
    located = has_coordinates(samples)
    grouped = has_groups(samples)
    if kind == "spatial" and not located:
        return "group" if grouped else "random"
    needs = {
        "x= and y=": kind in ("blocks", "place", "buffered") and not located,
        "group=": kind == "group" and not grouped,
        "time=": kind == "year" and "time" not in samples.coords,
    }
    for option, lacking in needs.items():
        if lacking:
            raise InputError(
                f"Folds of the kind '{kind}' need samples that were made with {option}."
            )
    return kind


def _name_scarce_classes(labels: np.ndarray, splitter: Splitter, split: list[Fold]) -> None:
    places, k = splitter.places, splitter.k
    codes, names = pd.factorize(labels, sort=True)
    units = pd.Series(places.unit).groupby(codes).nunique().drop(-1, errors="ignore")
    if scarce := [f"{names[code]} ({n})" for code, n in units.items() if n < k]:
        noun = "polygons or groups" if places.noun == "groups" else places.noun
        notify(f"Fewer {noun} than the {k} folds, so a doubtful accuracy: {listing(scarce)}.")
    unseen = {code for train, test in split for code in np.setdiff1d(codes[test], codes[train])}
    if unseen := unseen - {-1}:
        notify(
            f"A fold tests {listing(names[sorted(unseen)])} with none of it left to train on; "
            "those samples count as errors. Add reference from other places."
        )
