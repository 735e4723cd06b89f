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
from fracdask.errors import InputError, OptionError, listing
from fracdask.models.calibration import OutOfFold, calibrated
from fracdask.models.learners import fitting
from fracdask.models.learners.fitting import LearnerLike
from fracdask.models.learners.networks import NetworkTrainer
from fracdask.models.library_ensemble import KeptLibrary, LibraryEnsemble, SoftLogarithm
from fracdask.models.model import Model
from fracdask.models.predictors import Chain, Linear, Predictor, Standardise
from fracdask.models.pure_pixels import SLIGHT_VARIATION
from fracdask.models.training_set import TrainingSet
from fracdask.options import keywords_of
from fracdask.unmixing.dark_covers import dark_covers, with_dark_bodies
from fracdask.unmixing.matching import match_library
from fracdask.unmixing.synthesis import synthesize

_MIXING = {"n": 8000, "brightness": 0.1}
_BLEND = 1 / 3
_MOST_AXES = 20
_DETAILS = (8.0, 8.0)  # of a member's two networks; the mixtures bring their own noise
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
    mixing = _MIXING | {key: own.pop(key) for key in keywords_of(synthesize) if key in own}
    if own and learner is None:
        raise OptionError(
            f"A library's default model takes no {listing(own)}. Name the learner that does, or "
            f"choose among blend, {listing(keywords_of(synthesize), 20)}."
        )
    dark = dark_covers(matched) & spectral
    # Training magnifies rounding, so a library must give the same bits on any scale.
    unit = np.abs(matched.values).max()
    unitless = matched.copy(data=(matched.values / unit).astype(np.float32).astype(np.float64))
    # One half allows for shade and another calibration, and the other trusts the library.
    variations = SLIGHT_VARIATION, _TRUSTING if spectral else SLIGHT_VARIATION
    halves = [
        _mixtures(unitless, dark, {**variation, **mixing, "seed": seed + number})
        for number, variation in enumerate(variations)
    ]
    typical = np.abs(unitless.values).mean(axis=0)
    steps = _onto_span(unitless.values) if spectral else []
    steps.append(SoftLogarithm(_KNEE * np.where(typical > 0, typical, 1)))
    # Once centred, the values are not taken for reflectance and logged again by a learner.
    steps.append(Standardise.fit(Chain(steps)(halves[0]["features"].values.T).T))
    with serial_blas():
        regressors = [
            regressor
            for number, half in enumerate(halves)
            for regressor in _regressors(half, Chain(steps), learner, 4 * seed + 2 * number, own)
        ]

    plain = {key: _plain(value) for key, value in params.items()}
    named = learner is None or isinstance(learner, str)
    settings = {"learner": learner, "seed": int(seed), "params": plain} if named else None
    kept = KeptLibrary(
        library.values, Bands.of(library), library["cover"].values.tolist(), settings
    )
    lit, units = np.flatnonzero(~dark), np.full(len(typical), unit)
    preparation = Chain([Standardise(0 * units, units), *steps])
    ensemble = LibraryEnsemble(
        preparation, regressors, matched.values, membership, lit, float(blend), kept
    )
    name = "networks" if learner is None else fitting.learner_name(learner)
    name += " on mixtures of a library"
    model = Model(
        name, "fraction", covers, Bands.of(matched), ensemble, magnitudes(matched.values.T)
    )
    varied = halves[0].assign(features=halves[0]["features"] * np.float32(unit))
    with serial_blas():
        model = calibrated(model, TrainingSet.of(varied), OutOfFold.without_values(varied), seed)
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


def _mixtures(library: xr.DataArray, dark: np.ndarray, options: dict[str, Any]) -> xr.Dataset:
    return with_dark_bodies(_mixed(library, options), library, dark, options["seed"])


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


def _regressors(
    mixtures: xr.Dataset,
    preparation: Predictor,
    learner: LearnerLike | None,
    seed: int,
    params: dict[str, Any],
) -> list[Predictor]:
    """Fit the learner to prepared mixtures; by default, two members of small networks."""
    features = mixtures["features"].copy(data=preparation(mixtures["features"].values.T).T)
    task = TrainingSet.of(mixtures.assign(features=features))
    if learner is not None:
        return [fitting.fit(learner, task, seed, params)]
    trainer = NetworkTrainer.of(task, {})
    return [trainer.fit(_DETAILS, seed + number) for number in range(2)]
