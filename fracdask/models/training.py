"""Training a model on samples."""

import contextlib
import dataclasses
import importlib.metadata
from typing import Any

import numpy as np
import xarray as xr

import fracdask
from fracdask.cube.bands import Bands
from fracdask.cube.class_maps import MOST_CLASSES
from fracdask.cube.execution import serial_blas
from fracdask.cube.grid import source_of
from fracdask.cube.samples import usable_samples
from fracdask.cube.scale import magnitudes
from fracdask.errors import InputError, listing, notify
from fracdask.models import learners
from fracdask.models.calibration import HeldOut, calibrated
from fracdask.models.model import Model
from fracdask.models.predictors import Chain, Predictor, Take
from fracdask.models.regions import ByRegion, Regions, as_regions
from fracdask.models.task import Task
from fracdask.models.tuning import random_search
from fracdask.scoring.cross_validation import out_of_fold, settings_of
from fracdask.scoring.folds import inner_folds, resolve_kind

_FOLD_SAMPLES = 10_000  # trained on in a calibration fold, so that the folds cost little


def train(
    samples: xr.Dataset,
    learner: Any = "forest",
    *,
    regions: Any = None,
    region_field: str | None = None,
    tune: int = 0,
    select: bool = False,
    validated: Any = True,
    seed: int = 0,
    **params: Any,
) -> Model:
    """Train a model of fractions, quantities or labels.

    Parameters
    ----------
    samples : xarray.Dataset
        As from `sample`.
    learner : str, scikit-learn estimator or `vote`, default "forest"
        "forest", "binned_forest", "linear", "ridge", "pls", "boosting", "svm", "kernel_ridge",
        "knn", "mlp", "auto" or "vote". An estimator is cloned, never changed.
    regions : class map, polygons or path, optional
        Fit one model a region. The model keeps the regions, and maps nothing outside them.
    region_field : str, optional
        The column that names the region of each polygon.
    tune : int, default 0
        The number of random settings to try, on five spatial folds.
    select : bool, default False
        Use only the bands that `select_features` keeps.
    validated : bool or Accuracy, default True
        Intervals, and the assessment of maps at the training places, need out-of-fold predictions.
        Pass what `validate` returned for the same samples, learner and settings to reuse its
        predictions, or False to go without.
    seed : int, default 0
        Seeds the learner and the folds.
    **params
        The learner's parameters, by scikit-learn's names.

    Returns
    -------
    Model
    """
    name = learners.learner_name(learner)
    options = {"regions": regions, "region_field": region_field, "select": select}
    samples, params = prepare(samples, params | options)
    task = Task.of(samples)
    _review(task, learner, params)

    def fit_tuned(part: xr.Dataset) -> tuple[Model, dict[str, Any]]:
        chosen = params | random_search(part, learner, tune, seed, params) if tune else params
        return fit_model(part, learner, seed, chosen), chosen

    def fit_predict(training: xr.Dataset, test: xr.Dataset) -> np.ndarray:
        model, _ = fit_tuned(task.on(training).thinned(_FOLD_SAMPLES, seed).samples)
        values = np.zeros((test.sizes["sample"], len(task.names)))
        values[:, [task.names.index(name) for name in model.names]] = model.apply_to(test)
        return values

    held_out = None
    if samples.attrs.get("synthetic") or validated is False:
        held_out = HeldOut.without_values(samples)
    elif validated is not True:
        held_out = HeldOut.reused(
            validated, task, name, settings_of(samples, learner, params, tune)
        )
    model, chosen = fit_tuned(samples)
    if held_out is None and (splits := inner_folds(samples, 5, seed)):
        kind = resolve_kind(samples, "spatial")
        with contextlib.suppress(InputError):  # all samples may be just enough for the learner
            held_out = HeldOut(*out_of_fold(samples, splits, fit_predict), kind)
    held_out = held_out or HeldOut.without_values(samples)
    with serial_blas():
        model = calibrated(model, task, held_out, seed)
    provenance = {
        "samples": len(task),
        "source": source_of(samples, "memory"),
        "parameters": {k: _plain(v) for k, v in chosen.items() if k not in options},
        "seed": int(seed),
        "folds": held_out.kind,
        "fracdask": fracdask.__version__,
        "scikit-learn": importlib.metadata.version("scikit-learn"),
    }
    if not isinstance(learner, str):
        provenance["estimator"] = repr(learner)
    return dataclasses.replace(model, provenance=provenance)


def _plain(value: Any) -> Any:
    return value if isinstance(value, str | int | float | np.number | None) else repr(value)


def prepare(samples: xr.Dataset, params: dict[str, Any]) -> tuple[xr.Dataset, dict[str, Any]]:
    """Give the usable samples that lie in a region, and ``params`` with the regions read."""
    samples, params = usable_samples(samples), dict(params)
    source, field = params.pop("regions", None), params.pop("region_field", None)
    if source is None:
        if field is not None:
            raise InputError("region_field= (--region-field) needs regions= (--regions).")
        return samples, params
    regions = as_regions(source, field)
    inside = np.isfinite(regions.of_samples(samples))
    if not inside.any():
        raise InputError("No sample lies in any of the regions. Check their extent and their CRS.")
    if not inside.all():
        notify(f"Left out {np.sum(~inside)} samples that lie in no region.")
    return samples.isel(sample=inside), params | {"regions": regions}


def _review(task: Task, learner: Any, params: dict[str, Any]) -> None:
    """Refuse samples that nothing can be learned from, and name what will not be learned."""
    if len(task) < 2:
        raise InputError(
            "Too few samples: a model needs at least 2, and there is 1. Add reference."
        )
    if task.answer == "label" and not 1 < len(task.names) <= MOST_CLASSES:
        raise InputError(
            f"A classifier needs 2 to {MOST_CLASSES} classes, and the samples have "
            f"{len(task.names)}: {listing(task.names)}. Check the column or the class map."
        )
    if not np.ptp(task.features, axis=0).any():
        raise InputError("Every band is the same in all samples. Check the image and its no data.")
    for name, values in zip(task.names, task.targets.T, strict=True):
        if task.answer == "fraction" and not values.any():
            notify(f"No sample holds any {name}; it is mapped as 0.")
        elif np.ptp(values) == 0:
            notify(f"{name} is {values[0]:g} in every sample, and is mapped so everywhere.")
    if (most := learners.sample_limit(learner, params)) and len(task) > most:
        notify(
            f"'{learner}' learns from {most:,} of {len(task):,} samples; max_samples= sets that."
        )
    if regions := params.get("regions"):
        owners = regions.groups(task.samples)[1]
        if few := [name for name, own in zip(regions.names, owners, strict=True) if not own]:
            notify(
                f"Too few samples lie in {listing(few)}, so the model of all samples maps there."
            )


def fit_model(samples: xr.Dataset, learner: Any, seed: int, params: dict[str, Any]) -> Model:
    """Fit samples from `prepare`, with no checks and no notices; this is what folds repeat."""
    task, params = Task.of(samples), dict(params)
    regions: Regions | None = params.pop("regions", None)
    selecting = params.pop("select", False)

    def fit(part: Task) -> Predictor:
        if not selecting or not np.ptp(part.targets, axis=0).any():
            return learners.fit(learner, part, seed, params)
        from fracdask.models.selection import select

        kept = part.samples.get_index("band").astype(str).get_indexer(select(part, seed, {}).bands)
        fewer = part.on(part.samples.isel(band=kept))
        return Chain([Take(kept), learners.fit(learner, fewer, seed, params)])

    if regions is None:
        predictor = fit(task)
    else:
        groups, _, member_of = regions.groups(samples)
        predictor = ByRegion([fit(task.take(group)) for group in groups], member_of)
    name, bands = learners.learner_name(learner), Bands.of(samples)
    return Model(
        name, task.answer, task.names, bands, predictor, magnitudes(task.features.T), regions
    )
