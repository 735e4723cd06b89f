"""Training a model."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.metadata
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

import fracdask
from fracdask.cube.bands import Bands
from fracdask.cube.class_maps import MOST_CLASSES
from fracdask.cube.grid import source_of
from fracdask.cube.maps import answer_of
from fracdask.cube.provenance import Provenance
from fracdask.cube.samples import usable_samples
from fracdask.cube.scale import magnitudes
from fracdask.engine.compute import serial_blas
from fracdask.errors import InputError, listing, notify
from fracdask.feature_steps.recipes import without_context
from fracdask.io.zones import ZoneSource
from fracdask.models.calibration import OutOfFold, calibrated, calibration_folds
from fracdask.models.learners import fitting
from fracdask.models.learners.fitting import NOT_PARAMETERS, LearnerLike, choose_learner
from fracdask.models.library_training import train_on_library
from fracdask.models.model import Model
from fracdask.models.predictors import Chain, Predictor, Take
from fracdask.models.pure_pixels import CAVEAT, mixed, only_pure
from fracdask.models.regions import ByRegion, Regions, as_regions
from fracdask.models.training_set import TrainingSet
from fracdask.models.tuning import random_search
from fracdask.options import refuse_near_misses
from fracdask.scoring.cross_validation import out_of_fold, settings_of
from fracdask.scoring.folds import inner_folds

_FOLD_SAMPLES = 10_000  # trained on in a calibration fold, so that the folds cost little


def train(
    samples: xr.Dataset | xr.DataArray,
    learner: LearnerLike | None = None,
    *,
    like: xr.DataArray | xr.Dataset | None = None,
    regions: ZoneSource | None = None,
    region_field: str | None = None,
    tune: int = 0,
    select: bool = False,
    mixtures: bool = True,
    validated: Any = True,
    seed: int = 0,
    **params: Any,
) -> Model:
    """Train a model of fractions, quantities or labels.

    Parameters
    ----------
    samples : xarray.Dataset or xarray.DataArray
        As from `sample`. Or a library: ``params`` then also takes the options of
        `unmix_synthetic`, and the model's maps have a ``spread``.
    learner : str, scikit-learn estimator or `vote`, optional
        "forest", "binned_forest", "linear", "ridge", "pls", "boosting", "svm", "kernel_ridge",
        "knn", "mlp", "auto" or "vote". An estimator is cloned, never changed. By default "auto"
        for fractions, "binned_forest" for labels, and "forest" for quantities or with ``tune`` or
        ``params``.
    like : xarray.DataArray or xarray.Dataset, optional
        The image whose bands a library is trained for. Pure samples then count as a library.
    regions : class map, polygons or path, optional
        Fit one model per region. The model keeps the regions, and maps nothing outside them.
    region_field : str, optional
        The column that names the region of each polygon.
    tune : int, default 0
        The number of random settings to try, on five spatial folds.
    select : bool, default False
        Use only the bands that `select_features` keeps.
    mixtures : bool, default True
        Where every sample is purely one of several covers, learn from synthetic mixtures of them.
    validated : bool or Accuracy, default True
        Intervals, and the assessment of maps at the training places, need out-of-fold predictions.
        Pass what `validate` returned for the same samples, learner and settings to reuse its
        predictions, or False to go without. A probability sample gets ten folds of places.
    seed : int, default 0
        Seeds the learner and the folds.
    **params
        The learner's parameters, by scikit-learn's names.

    Returns
    -------
    Model

    Notes
    -----
    The learners' defaults are these:

    - "forest" has 100 trees of at most 25,000 samples, with a third of the bands a split and leaves
      of 5, or for labels the square root and 1.
    - "binned_forest" is the same on 256 quantile bins a band. It takes ``n_estimators``,
      ``max_features``, ``min_samples_leaf``, ``max_depth`` and ``max_samples``.
    - "boosting" has, for each cover, 100 trees of 8 to 31 leaves.
    - "kernel_ridge" has ``alpha=0.01`` and a ``gamma`` of 0.3 / bands. It is exact up to
      ``n_components=768`` samples, and beyond that fits all samples on so many centres.
    - "svm" has ``C=10``, a ``gamma`` of 0.3 / bands or for labels 1 / bands, and
      ``max_samples=5000``. It also takes ``kernel="linear"``, and both take ``kernel="poly"``.
    - "knn" has ``n_neighbors=5``, ``weights="distance"`` and ``max_samples=20000``.
    - "mlp" has 32 hidden units, or 64 and 32 from 2,000 samples.
    - "ridge" chooses ``alpha`` by leave-one-out, and "pls" has up to 10 components.
    - "linear" is least squares, or for labels scikit-learn's default logistic regression.

    Features and quantities are standardised for all but the trees and least squares, so that a
    parameter means the same in any unit. A cover that no sample holds is mapped as 0. The
    probabilities of "ridge", "pls" and "kernel_ridge" are regressed class indicators, and are not
    calibrated. A region with under 20 samples is named, and gets a model of all samples. The folds
    for ``validated`` learn from at most 10,000 samples, and those for ``tune`` take at most 5,000.

    These scikit-learn estimators run on fracdask's code and can be saved: trees, forests, gradient
    boosting, the common linear models, PLS, SVR, SVC, KernelRidge and MLP, also behind a
    StandardScaler or in a MultiOutputRegressor or a grid search. Each is first compared with its
    own `predict` on some 32 rows, and one that differs runs on that. A kernel machine works in
    float32, unless a trial shows an error above 0.00005 of its output's range, or 0.001 for
    "kernel_ridge".
    """
    refuse_near_misses(params, train)
    if like is not None or isinstance(samples, xr.DataArray):
        if regions is not None or region_field or tune or select or not mixtures:
            raise InputError("regions=, tune=, select= and mixtures= are not for a library.")
        return train_on_library(samples, like, learner, seed, params)
    learner, params = choose_learner(learner, answer_of(samples), params, tune)
    options = dict(zip(NOT_PARAMETERS, (regions, region_field, select, mixtures), strict=True))
    samples, params = prepare(samples, params | options)
    name = model_name(learner, params)
    task = TrainingSet.of(samples)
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
    if Provenance.of(samples).synthetic or validated is False:
        held_out = OutOfFold.without_values(samples)
    elif validated is not True:
        held_out = OutOfFold.reused(
            validated, task, name, settings_of(samples, learner, params, tune)
        )
    model, chosen = fit_tuned(samples)
    kind = calibration_folds(samples)
    if held_out is None and (
        splits := inner_folds(samples, 10 if kind == "place" else 5, seed, kind)
    ):
        with contextlib.suppress(InputError):  # all samples may be just enough for the learner
            held_out = OutOfFold(*out_of_fold(samples, splits, fit_predict), kind)
    held_out = held_out or OutOfFold.without_values(samples)
    if name == "auto" and not select and model.regions is None:
        model, task = _without_unused_context(model, task)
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
    if params.get("mixtures"):
        provenance["mixtures"] = True
    if (record := Provenance.of(task.samples)).withheld and model.locations is None:
        provenance["withheld"] = record.training_id
    if record.segmentation not in (None, "polygons"):
        provenance["objects"] = True
    if record.colours:
        provenance["colours"] = record.colours
    if not isinstance(learner, str):
        provenance["estimator"] = repr(learner)
    return dataclasses.replace(model, provenance=provenance, recipe=record.recipe)


def _without_unused_context(model: Model, task: TrainingSet) -> tuple[Model, TrainingSet]:
    """Spare the model's maps the neighbourhood features that "auto" has passed over."""
    match model.predictor:
        case Chain([Take(), predictor]):
            task = task.on(without_context(task.samples))
            bands, sizes = Bands.of(task.samples), magnitudes(task.features.T)
            model = dataclasses.replace(model, predictor=predictor, bands=bands, magnitudes=sizes)
    return model, task


def model_name(learner: LearnerLike, params: Mapping[str, Any]) -> str:
    """Name a learner, and say so if it learns from mixtures."""
    name = fitting.learner_name(learner)
    return f"{name} on synthetic mixtures" if params.get("mixtures") else name


def _plain(value: Any) -> Any:
    return value if isinstance(value, str | int | float | np.number | None) else repr(value)


def prepare(samples: xr.Dataset, params: dict[str, Any]) -> tuple[xr.Dataset, dict[str, Any]]:
    """Return the usable samples that lie in a region, and ``params`` with all options settled."""
    samples, params = usable_samples(samples), dict(params)
    if params.pop("mixtures", True) and only_pure(samples):
        notify(CAVEAT)
        params["mixtures"] = True
        samples = without_context(samples)  # mixtures have no surroundings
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


def _review(task: TrainingSet, learner: LearnerLike, params: dict[str, Any]) -> None:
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
    if (most := fitting.sample_limit(learner, params)) and len(task) > most:
        notify(
            f"'{learner}' learns from {most:,} of {len(task):,} samples; max_samples= sets that."
        )
    if regions := params.get("regions"):
        owners = regions.groups(task.samples)[1]
        if few := [
            name for name, separate in zip(regions.names, owners, strict=True) if not separate
        ]:
            notify(
                f"Too few samples lie in {listing(few)}, so the model of all samples maps there."
            )


def fit_model(
    samples: xr.Dataset, learner: LearnerLike, seed: int, params: dict[str, Any]
) -> Model:
    """Fit samples from `prepare`, with no checks and no notices; this is what folds repeat."""
    task, params = TrainingSet.of(samples), dict(params)
    regions: Regions | None = params.pop("regions", None)
    selecting, mixing = params.pop("select", False), params.pop("mixtures", False)

    def fit_bands(part: TrainingSet) -> Predictor:
        return fitting.fit(learner, mixed(part, seed) if mixing else part, seed, params)

    def fit(part: TrainingSet) -> Predictor:
        if not selecting or not np.ptp(part.targets, axis=0).any():
            return fit_bands(part)
        from fracdask.models.selection import select

        kept = part.samples.get_index("band").astype(str).get_indexer(select(part, seed, {}).bands)
        fewer = part.on(part.samples.isel(band=kept))
        return Chain([Take(kept), fit_bands(fewer)])

    if regions is None:
        predictor = fit(task)
    else:
        groups, _, member_of = regions.groups(samples)
        predictor = ByRegion([fit(task.take(group)) for group in groups], member_of)
    name, bands = model_name(learner, {"mixtures": mixing}), Bands.of(samples)
    return Model(
        name, task.answer, task.names, bands, predictor, magnitudes(task.features.T), regions
    )
