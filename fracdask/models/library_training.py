"""Training a model on a spectral library alone, from synthetic mixtures of its spectra."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

import fracdask
from fracdask.cube.bands import Bands
from fracdask.cube.crs import Raster
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image
from fracdask.cube.libraries import as_library, complete_bands, covers_of
from fracdask.cube.provenance import Provenance
from fracdask.cube.scale import magnitudes
from fracdask.engine.compute import serial_blas
from fracdask.errors import InputError
from fracdask.models.learners import fitting
from fracdask.models.learners.fitting import LearnerLike
from fracdask.models.library_ensemble import KeptLibrary, LibraryEnsemble, SoftLogarithm
from fracdask.models.model import Model
from fracdask.models.predictors import Chain, Linear, Predictor
from fracdask.models.pure_pixels import SLIGHT_VARIATION
from fracdask.models.training import OutOfFold, calibrated
from fracdask.models.training_set import TrainingSet
from fracdask.options import keywords_of
from fracdask.unmixing.dark_covers import dark_covers, with_dark_bodies
from fracdask.unmixing.matching import match_library
from fracdask.unmixing.synthesis import synthesize

_MIXTURES = 8000
_BLEND = 1 / 3
_MOST_AXES = 20
_KNEE = 0.1  # of a band's mean in the library
_RATIO_NAME = re.compile(r"([GM]?ND[A-Z]{2}|NBR)", re.IGNORECASE)
_TRUSTING = {"shade": 0, "tilt": 0, "noise": 0.015}


def train_on_library(
    library: Raster,
    like: Raster | None,
    learner: LearnerLike | None,
    seed: int,
    params: Mapping[str, Any],
) -> Model:
    """Train for the bands of ``like``, or else for the library's own.

    ``params`` holds ``blend``, the options of `synthesize`, and the learner's parameters.
    """
    recipe, library = Provenance.of(library).recipe, as_library(library)
    if like is None:
        matched = library.isel(band=complete_bands(library))
    else:
        recipe = Provenance.of(like := as_image(like)).recipe or recipe
        matched = match_library(like, library)[1]
    return fit_library(library, matched, learner, seed, params, recipe)


def fit_library(
    library: xr.DataArray,
    matched: xr.DataArray,
    learner: LearnerLike | None,
    seed: int,
    params: Mapping[str, Any],
    recipe: dict[str, Any] | None = None,
) -> Model:
    """Train on a library that is ``matched`` to an image, and keep it on its own bands."""
    covers, membership = covers_of(matched)
    if len(covers) < 2:
        raise InputError(
            f"{source_of(library)} has only the cover {covers[0]}, so there is nothing to "
            "mix. Add the scene's other covers, or choose another field= (--field)."
        )
    spectral, own = _are_spectra(matched, recipe), dict(params)
    if not 0 <= (blend := own.pop("blend", _BLEND if spectral else 0)) <= 1:
        raise InputError(f"blend={blend} is a weight, from 0 (regression) to 1 (unmixing).")
    mixing = {"n": _MIXTURES} | {key: own.pop(key) for key in keywords_of(synthesize) if key in own}
    dark = dark_covers(matched) & spectral

    def mixtures(variation: Mapping[str, Any], seed: int) -> TrainingSet:
        samples = _mixed(matched, {**variation, **mixing, "seed": seed})
        return TrainingSet.of(with_dark_bodies(samples, matched, dark, seed))

    # One half allows for shade and another calibration, and the other trusts the library.
    varied, typical = mixtures(SLIGHT_VARIATION, seed), np.abs(matched.values).mean(axis=0)
    steps = _onto_span(matched.values) if spectral else []
    logarithm = SoftLogarithm(_KNEE * np.where(typical > 0, typical, 1))
    regressors = _regressors(varied, [*steps, logarithm], learner, seed, own)
    other = mixtures(_TRUSTING if spectral else SLIGHT_VARIATION, seed + 1)
    regressors += _regressors(other, steps, learner, seed + 1, own)

    plain = {key: _plain(value) for key, value in params.items()}
    named = learner is None or isinstance(learner, str)
    settings = {"learner": learner, "seed": int(seed), "params": plain} if named else None
    kept = KeptLibrary(
        library.values, Bands.of(library), library["cover"].values.tolist(), settings
    )
    lit = np.flatnonzero(~dark)
    ensemble = LibraryEnsemble(regressors, matched.values, membership, lit, float(blend), kept)
    name = (
        fitting.learner_name(_LEARNER if learner is None else learner) + " on mixtures of a library"
    )
    model = Model(
        name, "fraction", covers, Bands.of(matched), ensemble, magnitudes(matched.values.T)
    )
    with serial_blas():
        model = calibrated(model, varied, OutOfFold.without_values(varied.samples), seed)
    provenance = {
        "spectra": len(library),
        "source": source_of(library, "memory"),
        "parameters": plain,
        "seed": int(seed),
        "fracdask": fracdask.__version__,
    }
    if (record := Provenance.of(library)).withheld:
        provenance["withheld"] = record.training_id
    return dataclasses.replace(model, provenance=provenance, recipe=recipe)


def _mixed(library: xr.DataArray, options: dict[str, Any]) -> xr.Dataset:
    """Mix a library. In a normalised difference, each part counts by its brightness too."""
    ratios = np.array([bool(_RATIO_NAME.match(name)) for name in Bands.of(library).names])
    if ratios.all() or not ratios.any():
        return synthesize(library, **options)

    def brightness(values: np.ndarray) -> np.ndarray:
        return np.where(ratios, np.abs(values[:, ~ratios]).mean(axis=1, keepdims=True), 1)

    samples = synthesize(library.copy(data=library.values * brightness(library.values)), **options)
    samples["features"].values /= brightness(samples["features"].values)
    return samples


def _plain(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else value


def _are_spectra(library: xr.DataArray, recipe: dict[str, Any] | None) -> bool:
    """Tell reflectances, which shade darkens and which mix linearly, from other features."""
    if np.isfinite(Bands.of(library).wavelength).all():
        return True
    typical = np.abs(library.values).mean(axis=0)
    one_unit = typical.max() < 200 * np.quantile(typical, 0.1, method="lower")
    return bool(recipe is None and one_unit and library.values.min() > -np.median(typical) / 4)


def _onto_span(spectra: np.ndarray) -> list[Predictor]:
    """Drop what no mixture of (spectrum, band) holds, which a regressor would misread."""
    axes = np.linalg.svd(spectra, full_matrices=False)[2][:_MOST_AXES].astype(np.float32)
    if len(axes) == axes.shape[1]:
        return []
    return [Linear(weights, np.zeros(len(weights), np.float32)) for weights in (axes, axes.T)]


_LEARNER = "kernel_ridge"


def _regressors(
    task: TrainingSet,
    steps: list[Predictor],
    learner: LearnerLike | None,
    seed: int,
    params: dict[str, Any],
) -> list[Predictor]:
    """Fit mixtures as they are after some steps."""
    features = task.samples["features"].copy(data=Chain(steps)(task.features.T).T)
    task = task.on(task.samples.assign(features=features))
    if learner is None:
        params = {"gamma": 1 / features.sizes["band"], "alpha": 0.05} | params
        learner = _LEARNER
    return [Chain([*steps, fitting.fit(learner, task, seed, params)])]
