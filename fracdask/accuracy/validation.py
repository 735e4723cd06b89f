"""Cross-validation."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.accuracy.result import Accuracy
from fracdask.cube.maps import answer_of
from fracdask.cube.samples import usable_samples
from fracdask.errors import InputError, notify
from fracdask.models.training import fit_model
from fracdask.scoring.cross_validation import each_fold, pooled
from fracdask.scoring.folds import Fold, repeated_folds, resolve_kind
from fracdask.scoring.places import Places, has_coordinates, leak_distance

_POSITION = "_position"


def validate(
    samples: xr.Dataset,
    learner: Any = "forest",
    *,
    folds: str | Iterable[Fold] = "spatial",
    k: int = 5,
    repeats: int = 1,
    tune: int = 0,
    seed: int = 0,
    buffer: float | None = None,
    optimism: bool = False,
    **params: Any,
) -> Accuracy:
    """Estimate a learner's error on places that it was not trained on.

    Parameters
    ----------
    samples : xarray.Dataset
        As from `sample`. Figures follow the ``weight`` of a probability sample.
    learner : str or scikit-learn estimator
        As in `train`.
    folds : str or list of (train, test) indices, default "spatial"
        A kind of `folds`, or the folds themselves.
    k : int, default 5
        The number of folds.
    repeats : int, default 1
        The number of different splits to average over.
    tune : int, default 0
        The number of random settings to try, on five inner folds of each training set.
    seed : int, default 0
        Seeds the folds and the learner.
    buffer : float, optional
        As in `folds`.
    optimism : bool, default False
        Also score random folds, to show how much they flatter. This is always done for a
        probability sample, along with folds by place, since spatial folds are pessimistic there.
    **params
        The learner's parameters.

    Returns
    -------
    Accuracy
        Metrics over the pooled held-out predictions.
    """
    if not isinstance(tune, int | np.integer) or tune < 0:
        raise InputError(f"tune is the number of settings to try, not {tune}.")
    samples, kind, splits = plan_folds(samples, folds, k, repeats, seed, buffer)
    result = score(samples, kind, splits, learner, seed, tune, params)

    def also(other: str) -> Accuracy:
        splits = repeated_folds(samples, other, k, seed, repeats)
        return score(samples, other, splits, learner, seed, tune, params)

    designed = kind == "spatial" and "weight" in samples.coords
    if designed:
        result = replace(result, by_place=also("place"))
    if (optimism or designed) and kind != "random":
        result = replace(result, random=also("random"))
    return result


def plan_folds(
    samples: xr.Dataset, folds: str | Iterable[Fold], k: int, repeats: int, seed: int,
    buffer: float | None = None,
) -> tuple[xr.Dataset, str, list[list[Fold]]]:  # fmt: skip
    """Give the usable samples, the name of their folds, and the folds of each repeat."""
    if isinstance(folds, str):
        samples = usable_samples(samples)
        splits = repeated_folds(samples, folds, k, seed, repeats, buffer)
        kind = resolve_kind(samples, folds)
        unplaced = not has_coordinates(samples) and "group" not in samples.coords
        return samples, "random" if kind == "holdout" and unplaced else kind, splits
    if repeats != 1 or buffer is not None:
        raise InputError("With given folds, pass repeats= and buffer= to fd.folds instead.")
    answer_of(samples)
    count = samples.sizes.get("sample", 0)
    samples = usable_samples(samples.assign_coords({_POSITION: ("sample", np.arange(count))}))
    renumbered = np.full(count, -1)
    renumbered[samples[_POSITION].values] = np.arange(samples.sizes["sample"])
    samples, splits = samples.drop_vars(_POSITION), _given(folds, renumbered)
    places, distance = Places.of(samples), leak_distance(samples)
    if any(places.apart(train, test, distance).size < train.size for train, test in splits[0]):
        notify("The given folds have a place, polygon or native pixel on both sides: optimistic.")
        return samples, "leaky given", splits
    return samples, "given", splits


def _given(folds: Iterable[Fold], renumbered: np.ndarray) -> list[list[Fold]]:
    """Check folds, drop unusable samples, and start a new repeat where a test sample recurs."""
    try:
        pairs = [(renumbered[np.asarray(a)], renumbered[np.asarray(b)]) for a, b in folds]
    except (IndexError, TypeError, ValueError):
        raise InputError(
            f"folds is a kind, or (train, test) indices into the {renumbered.size} samples."
        ) from None
    splits: list[list[Fold]] = [[]]
    tested = np.zeros(renumbered.size, bool)
    for train, test in pairs:
        train, test = train[train >= 0], test[test >= 0]
        if not train.size or np.isin(test, train).any():
            raise InputError("Each fold needs training samples, and none of them in its test set.")
        if tested[test].any():
            splits.append([])
            tested[:] = False
        if test.size:
            splits[-1].append((train, test))
            tested[test] = True
    if not splits[0]:
        raise InputError("The given folds test no usable sample.")
    return splits


def score(
    samples: xr.Dataset, kind: str, splits: list[list[Fold]], learner: Any, seed: int, tune: int,
    params: dict[str, Any],
) -> Accuracy:  # fmt: skip
    """Fit a learner afresh in each fold, and pool each repeat's predictions."""
    return Trial(learner, seed, tune, params).score(samples, kind, splits)


@dataclass(frozen=True)
class Trial:
    """A learner and its settings, to be fitted afresh in each fold."""

    learner: Any
    seed: int
    tune: int
    params: dict[str, Any]

    def score(self, samples: xr.Dataset, kind: str, splits: list[list[Fold]]) -> Accuracy:
        """Fit the folds of all repeats together, and pool each repeat's predictions."""
        flat = [fold for split in splits for fold in split]
        results = each_fold(samples, flat, self._fit_predict, label="Validating")
        tables, runs = (table for table, _ in results), []
        for split in splits:
            runs.append(_predictions(samples, split, [next(tables) for _ in split]))
        tuned = pd.DataFrame([chosen for _, chosen in results]).rename_axis("fold")
        return Accuracy(runs, kind, tuned=tuned if self.tune else None)

    def _fit_predict(self, train: xr.Dataset, test: xr.Dataset) -> tuple[pd.DataFrame, dict]:
        chosen = {}
        if self.tune:
            from fracdask.models.tuning import random_search

            chosen = random_search(train, self.learner, self.tune, self.seed, self.params)
        model = fit_model(train, self.learner, self.seed, self.params | chosen)
        values = model.apply(np.ascontiguousarray(test["features"].values.T))
        return pd.DataFrame(values.T, columns=model.names), chosen


def _predictions(samples: xr.Dataset, split: list[Fold], tables: list[pd.DataFrame]) -> xr.Dataset:
    observed = samples[answer_of(samples)]
    if observed.ndim == 2:
        values, fold_of = pooled(len(observed), split, [table.to_numpy() for table in tables])
        layers = {"predicted": observed.copy(data=values)}
    else:
        observed = observed.astype(str)
        classes = np.unique(observed.values)
        # A class that a fold never saw ranks below all that it did.
        parts = [
            t.reindex(columns=classes, fill_value=min(t.min(axis=None), 1) - 1) for t in tables
        ]
        values, fold_of = pooled(len(observed), split, [part.to_numpy() for part in parts])
        if min(table.min(axis=None) for table in tables) >= 0:
            values = values.clip(0)
        layers = {
            "predicted": observed.copy(data=classes[values.argmax(axis=1)]),
            "probability": xr.DataArray(values, {"class": classes}, ("sample", "class")),
        }
    run = xr.Dataset({"observed": observed, **layers, "fold": ("sample", fold_of)})
    return run.isel(sample=fold_of >= 0)
