"""Giving a model what it knows of its own errors: intervals, applicability and training places."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fracdask.errors import InputError
from fracdask.models.applicability import Domain, sensitivity
from fracdask.models.intervals import Intervals
from fracdask.models.model import Model
from fracdask.models.predictors import Predictor
from fracdask.models.regions import ByRegion
from fracdask.models.tables import pixels_of_table
from fracdask.models.task import Task
from fracdask.scoring.folds import resolve_kind
from fracdask.scoring.places import has_coordinates
from fracdask.scoring.training_places import TrainingPlaces


class HeldOut(NamedTuple):
    """Out-of-fold (sample, name) values, each sample's fold, and the kind of folds."""

    values: np.ndarray | None
    fold_of: np.ndarray
    kind: str

    @classmethod
    def without_values(cls, samples: xr.Dataset) -> HeldOut:
        """Give only folds, for applicability: five strips from west to east, which cost nothing."""
        count = samples.sizes["sample"]
        if not has_coordinates(samples):
            return cls(None, np.arange(count) % 5, "none")
        x = samples["x"].values
        return cls(None, np.searchsorted(np.quantile(x, [0.2, 0.4, 0.6, 0.8]), x), "none")

    @classmethod
    def reused(
        cls, accuracy: Any, task: Task, learner: str, settings: dict[str, Any]
    ) -> HeldOut | None:
        """Take validation's predictions; None if its folds flatter, or it had other settings."""
        if getattr(accuracy, "folds", None) is None:
            raise InputError("validated= takes True, False or what fd.validate returned.")
        if accuracy.folds not in (resolve_kind(task.samples, "spatial"), "blocks"):
            return None
        run = accuracy.predictions
        observed, own = run["observed"].values, task.samples[task.answer].values
        if accuracy.learner != learner or not np.array_equal(observed, own.astype(observed.dtype)):
            raise InputError(
                "validated= is the accuracy of other samples or of another learner. "
                "Pass fd.validate the same as fd.train, or leave validated= out."
            )
        if accuracy.settings != settings:
            return None
        values = run["probability" if task.answer == "label" else "predicted"].values
        return cls(values, run["fold"].values, accuracy.folds)


def calibrated(model: Model, task: Task, held_out: HeldOut, seed: int) -> Model:
    """Add intervals, applicability and the training places to a model of ``task``."""
    pixels = pixels_of_table(task.samples, model.bands, model.regions)
    shares = task.answer != "quantity"
    importance = sensitivity(model.predictor, pixels, len(model.bands), seed, same_units=shares)
    domain, dissimilarity = _domain(model, task, importance, held_out.fold_of, seed)
    fitted = None if held_out.values is None else model.predictor(pixels).T
    return dataclasses.replace(
        model,
        importance=importance,
        domain=domain,
        intervals=_intervals(task, held_out, dissimilarity),
        places=TrainingPlaces.of_samples(task.samples, held_out.values, task.names, fitted),
    )


def _domain(
    model: Model, task: Task, importance: np.ndarray, fold_of: np.ndarray, seed: int
) -> tuple[Predictor, np.ndarray]:
    if model.regions is None:
        return Domain.fit(task.features, importance, fold_of, seed)
    groups, _, member_of = model.regions.groups(task.samples)
    domains: list[Predictor] = []
    dissimilarity = np.empty(len(task))
    for group in reversed(groups):  # the group of all samples comes last, and must not prevail
        domain, dissimilarity[group] = Domain.fit(
            task.features[group], importance, fold_of[group], seed
        )
        domains.insert(0, domain)
    return ByRegion(domains, member_of), dissimilarity


def _intervals(task: Task, held_out: HeldOut, dissimilarity: np.ndarray) -> Intervals | str:
    """Calibrate intervals, or give the reason that there are none."""
    if task.answer == "label":
        return "it predicts labels. See their probability instead"
    if task.samples.attrs.get("synthetic"):
        return "its errors on synthetic mixtures say nothing of real pixels. Train on reference"
    values, fold_of, _ = held_out
    if values is None:
        return "it was not cross-validated. Train on more places, and without validated=False"
    fitted = Intervals.fit(task.targets, values, dissimilarity, fold_of, task.answer == "fraction")
    return fitted or "it was trained on pure pixels only. Train on mixed ones too"
