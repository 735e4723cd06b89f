"""What a model learns of its own errors: its intervals, its domain and its training places."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fracdask.cube.provenance import Provenance
from fracdask.cube.samples import has_coordinates, has_design, training_locations
from fracdask.errors import InputError
from fracdask.models.applicability import Domain, sensitivity
from fracdask.models.fraction_intervals import FractionIntervals
from fracdask.models.intervals import Intervals
from fracdask.models.least_squares import with_true_errors
from fracdask.models.model import Model
from fracdask.models.predictors import Predictor
from fracdask.models.pure_pixels import only_pure
from fracdask.models.regions import ByRegion
from fracdask.models.table_rows import pixels_of_table
from fracdask.models.training_set import TrainingSet, thin
from fracdask.scoring.folds import resolve_kind

_EXAMPLES = 1000  # kept, to estimate the bands that an image lacks
_ONLY_PURE = "it was trained on pure pixels only. Train on mixed ones too"


def calibration_folds(samples: xr.Dataset) -> str:
    """Choose the folds whose errors are like the map's.

    A probability sample lies all over the map, so the model never has to reach another region.
    """
    designed = has_coordinates(samples) and has_design(samples)
    return "place" if designed else resolve_kind(samples, "spatial")


class OutOfFold(NamedTuple):
    """Out-of-fold (sample, name) values, each sample's fold, and the kind of folds."""

    values: np.ndarray | None
    fold_of: np.ndarray
    kind: str

    @classmethod
    def without_values(cls, samples: xr.Dataset) -> OutOfFold:
        """Return only folds, for applicability: five strips from west to east."""
        count = samples.sizes["sample"]
        if not has_coordinates(samples):
            return cls(None, np.arange(count) % 5, "none")
        x = samples["x"].values
        return cls(None, np.searchsorted(np.quantile(x, [0.2, 0.4, 0.6, 0.8]), x), "none")

    @classmethod
    def reused(
        cls, accuracy: Any, task: TrainingSet, learner: str, settings: dict[str, Any]
    ) -> OutOfFold | None:
        """Take validation's predictions; None if its folds flatter, or it had other settings."""
        if getattr(accuracy, "folds", None) is None:
            raise InputError("validated= takes True, False or what fd.validate returned.")
        if accuracy.folds not in (resolve_kind(task.samples, "spatial"), "blocks"):
            return None
        run = accuracy.predictions
        observed, trained = run["observed"].values, task.samples[task.answer].values
        if accuracy.learner != learner or not np.array_equal(
            observed, trained.astype(observed.dtype)
        ):
            raise InputError(
                "validated= is the accuracy of other samples or of another learner. "
                "Pass fd.validate the same as fd.train, or leave validated= out."
            )
        if accuracy.settings != settings or calibration_folds(task.samples) == "place":
            return None
        values = run["probability" if task.answer == "label" else "predicted"].values
        return cls(values, run["fold"].values, accuracy.folds)


def calibrated(model: Model, task: TrainingSet, held_out: OutOfFold, seed: int) -> Model:
    """Add intervals, applicability and the training places to a model of ``task``."""
    pixels = pixels_of_table(task.samples, model.bands, model.regions)
    shares = task.answer != "quantity"
    importance = sensitivity(model.predictor, pixels, len(model.bands), seed, same_units=shares)
    domain, dissimilarity = _domain(model, task, importance, held_out.fold_of, seed)
    fitted = None if held_out.values is None else model.predictor(pixels).T
    locations = training_locations(task.samples, task.names, held_out.values, fitted)
    if locations is not None:
        observed = None if task.answer == "label" else task.targets.astype(np.float32)
        locations = dataclasses.replace(locations, observed=observed, folds=held_out.kind)
    return dataclasses.replace(
        model,
        predictor=with_true_errors(model.predictor, task),
        importance=importance,
        domain=domain,
        intervals=_intervals(task, held_out, dissimilarity),
        locations=locations,
        examples=pixels[:, thin(task.targets, _EXAMPLES, seed)].astype(np.float32),
    )


def _domain(
    model: Model, task: TrainingSet, importance: np.ndarray, fold_of: np.ndarray, seed: int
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


def _intervals(
    task: TrainingSet, held_out: OutOfFold, dissimilarity: np.ndarray
) -> Intervals | FractionIntervals | str:
    """Calibrate intervals, or give the reason that there are none."""
    if task.answer == "label":
        return "it predicts labels. See their probability instead"
    if Provenance.of(task.samples).synthetic:
        return "its errors on synthetic mixtures say nothing of real pixels. Train on reference"
    if only_pure(task.samples):
        return _ONLY_PURE
    values, fold_of, _ = held_out
    if values is None:
        return "it was not cross-validated. Train on more places, and without validated=False"
    if task.answer == "fraction":
        return FractionIntervals.fit(task.targets, values) or _ONLY_PURE
    return Intervals.fit(task.targets, values, dissimilarity, fold_of)
