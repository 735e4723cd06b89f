"""Cross-validation."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.accuracy.result import Accuracy
from fracdask.cube.maps import answer_of
from fracdask.cube.provenance import Provenance
from fracdask.cube.samples import leak_distance
from fracdask.errors import InputError, notify
from fracdask.feature_steps.alignment import Displacement
from fracdask.models import tuning
from fracdask.models.learners.fitting import LearnerLike, choose_learner
from fracdask.models.predictors import AGREEMENT
from fracdask.models.training import fit_model, model_name, prepare
from fracdask.options import refuse_near_misses
from fracdask.scoring.cross_validation import each_fold, pooled, settings_of
from fracdask.scoring.folds import Fold, repeated_folds, resolve_kind
from fracdask.scoring.locations import Locations
from fracdask.scoring.survey import require_weights

_POSITION = "_position"


def validate(
    samples: xr.Dataset,
    learner: LearnerLike | None = None,
    *,
    folds: str | Iterable[Fold] = "spatial",
    k: int = 5,
    repeats: int = 1,
    tune: int = 0,
    seed: int = 0,
    buffer: float | None = None,
    optimism: bool = False,
    displacement: Displacement | None = None,
    **params: Any,
) -> Accuracy:
    """Estimate a learner's error on places that it was not trained on.

    Parameters
    ----------
    samples : xarray.Dataset
        As from `sample`. Figures follow the ``weight`` of a probability sample.
    learner : str or scikit-learn estimator, optional
        As in `train`, and with its default.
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
    displacement : Displacement, optional
        What `align` found for the samples' image. It is measured again on each training set, and
        that fold's features are taken so.
    **params
        The learner's parameters, and `train`'s ``select``, ``mixtures`` and ``regions``. Like
        tuning, selection and mixing are repeated inside each fold.

    Returns
    -------
    Accuracy
        Metrics over the pooled held-out predictions.

    Notes
    -----
    Given folds that put a place, a group or close neighbours on both sides are labelled "leaky
    (optimistic)". Folds run as dask tasks, on threads or on a cluster. Tuning minimises the MAE of
    fractions, the MSE of quantities or the error rate of labels, which for two classes is averaged
    with 1 − AUC.
    """
    if not isinstance(tune, int | np.integer) or tune < 0:
        raise InputError(f"tune is the number of settings to try, not {tune}.")
    refuse_near_misses(params, validate)
    learner, params = choose_learner(learner, answer_of(samples), params, tune)
    samples, params, kind, splits = plan_folds(samples, params, folds, k, repeats, seed, buffer)
    if displacement is None and "displacement" in (Provenance.of(samples).recipe or ()):
        notify(
            "The image was aligned on all these samples, which flatters a little. Pass "
            "displacement= to measure it inside the folds."
        )
    result = score(samples, kind, splits, learner, seed, tune, params, displacement)

    def also(other: str) -> Accuracy:
        splits = repeated_folds(samples, other, k, seed, repeats)
        return score(samples, other, splits, learner, seed, tune, params, displacement)

    designed = kind == "spatial" and "weight" in samples.coords
    if designed:
        result = replace(result, by_place=also("place"))
    if (optimism or designed) and kind != "random":
        result = replace(result, random=also("random"))
    return result


def plan_folds(
    samples: xr.Dataset,
    params: dict[str, Any],
    folds: str | Iterable[Fold],
    k: int,
    repeats: int,
    seed: int,
    buffer: float | None,
) -> tuple[xr.Dataset, dict[str, Any], str, list[list[Fold]]]:
    """Return the usable samples and parameters, the kind of folds, and the folds of each repeat."""
    if isinstance(folds, str):
        samples, params = prepare(samples, params)
        splits = repeated_folds(samples, folds, k, seed, repeats, buffer)
        kind = resolve_kind(samples, folds)
        unplaced = resolve_kind(samples, "spatial") == "random"
        return samples, params, "random" if kind == "holdout" and unplaced else kind, splits
    if repeats != 1 or buffer is not None:
        raise InputError("With given folds, pass repeats= and buffer= to fd.folds instead.")
    answer_of(samples)
    count = samples.sizes.get("sample", 0)
    numbered = samples.assign_coords({_POSITION: ("sample", np.arange(count))})
    samples, params = prepare(numbered, params)
    renumbered = np.full(count, -1)
    renumbered[samples[_POSITION].values] = np.arange(samples.sizes["sample"])
    samples, splits = samples.drop_vars(_POSITION), _given(folds, renumbered)
    places, distance = Locations.of(samples), leak_distance(samples)
    if any(places.apart(a, b, distance).size < a.size for split in splits for a, b in split):
        notify("The given folds have a place, polygon or native pixel on both sides: optimistic.")
        return samples, params, "leaky", splits
    return samples, params, "given", splits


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
    samples: xr.Dataset,
    kind: str,
    splits: list[list[Fold]],
    learner: LearnerLike,
    seed: int,
    tune: int,
    params: dict[str, Any],
    displacement: Displacement | None = None,
) -> Accuracy:
    """Fit a learner afresh in each fold, and pool each repeat's predictions."""
    if "weight" in samples.coords:
        require_weights(samples["weight"].values)
    fit = functools.partial(_fit_predict, learner=learner, seed=seed, tune=tune, params=params)
    flat = [fold for split in splits for fold in split]
    results = each_fold(*_aligned(samples, flat, displacement), fit, label="Validating")
    remaining = iter(results)
    runs = [_predictions(samples, split, [next(remaining) for _ in split]) for split in splits]
    tuned = pd.DataFrame([result.tuned for result in results]).rename_axis("fold")
    settings = settings_of(samples, learner, params, tune)
    return Accuracy(
        runs, kind, model_name(learner, params), tuned=tuned if tune else None, settings=settings
    )


def _aligned(
    samples: xr.Dataset, folds: list[Fold], displacement: Displacement | None
) -> tuple[xr.Dataset, list[Fold]]:
    """Join the versions of the samples that the folds' own displacements give."""
    if displacement is None:
        return samples, folds
    versions, chosen = displacement.in_folds(samples, [train for train, _ in folds])
    count = samples.sizes["sample"]
    joined = samples.isel(sample=np.tile(np.arange(count), len(versions)))
    joined["features"].values = np.vstack([version["features"].values for version in versions])
    starts = count * np.array(chosen)
    return joined, [(a + start, b + start) for (a, b), start in zip(folds, starts, strict=True)]


class _Tested(NamedTuple):
    """What one fold's model made of its test samples."""

    values: pd.DataFrame
    agreement: np.ndarray | None
    tuned: dict[str, Any]


def _fit_predict(
    train: xr.Dataset,
    test: xr.Dataset,
    learner: LearnerLike,
    seed: int,
    tune: int,
    params: dict[str, Any],
) -> _Tested:
    tuned = tuning.random_search(train, learner, tune, seed, params) if tune else {}
    model = fit_model(train, learner, seed, params | tuned)
    values = model.apply_to(test)
    return _Tested(pd.DataFrame(values, columns=model.names), model.agreement(values.T), tuned)


def _predictions(samples: xr.Dataset, split: list[Fold], results: list[_Tested]) -> xr.Dataset:
    observed = samples[answer := answer_of(samples)]
    if answer == "label":
        observed = observed.astype(str)
    names = np.unique(observed) if answer == "label" else observed[observed.dims[1]].values
    parts = [fold.values.reindex(columns=names.astype(str), fill_value=0.0) for fold in results]
    values, fold_of = pooled(len(observed), split, [part.to_numpy() for part in parts])
    run = xr.Dataset({"observed": observed, "fold": ("sample", fold_of)})
    if answer == "label":
        run["predicted"] = ("sample", names[values.argmax(axis=1)])
        run["probability"] = xr.DataArray(values, {"class": names}, ("sample", "class"))
    else:
        run["predicted"] = (observed.dims, values)
    if votes := [fold.agreement[:, None] for fold in results if fold.agreement is not None]:
        codes = np.nan_to_num(pooled(len(observed), split, votes)[0][:, 0]).astype(np.int64)
        run["agreement"] = ("sample", np.array(["", *AGREEMENT.covers])[codes])
    return run.isel(sample=fold_of >= 0)
