"""Applying a model to an image that has other bands than it was trained on."""

from __future__ import annotations

import dataclasses

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands, find_bands
from fracdask.cube.grid import source_of
from fracdask.cube.images import map_bands
from fracdask.cube.libraries import BROAD_BANDS, band_labels
from fracdask.cube.probe import probe, probe_every_band, select_bands
from fracdask.cube.scale import magnitudes, require_same_scale
from fracdask.cube.sensors import COLOURS
from fracdask.errors import InputError, listing, notify
from fracdask.feature_steps.recipes import source_bands
from fracdask.models.library_ensemble import KeptLibrary, LibraryEnsemble
from fracdask.models.model import Model
from fracdask.models.predictors import Linear, Standardise
from fracdask.unmixing.matching import match_library
from fracdask.unmixing.spectral_resampling import band_weights, is_far_finer, resample_image

_SHIFTED = 0.5  # nm; a spectrometer's band that is farther off is resampled
_MOST_MISSING = 1 / 4  # of the bands
_NOISE = 0.01  # of a band's deviation, which an estimate must not rest on
# How far estimated bands move the predictions, against how far those vary.
_MOST_MOVED, _UNNOTICED = 0.25, 0.1
_NO_INTERVALS = "they do not hold with other bands. Train on this image's bands"


def transferred(image: xr.DataArray, model: Model) -> tuple[xr.DataArray, Model]:
    """Fit a normalised image and a model to each other, and say how.

    Both come back unchanged if they fit already, or if they cannot be made to.
    """
    have, need = Bands.of(image), model.bands
    if model.recipe is not None and not set(need.names) <= set(have.names):
        need = source_bands(model.recipe)
    if model.examples is None or not set(need.names) <= set(model.bands.names):
        return image, model
    ensemble = model.predictor.find(LibraryEnsemble)
    library = ensemble.library if ensemble and need is model.bands else None
    if library and library.settings is None:
        library = None
    try:
        found = find_bands(have, need, source_of(image), "the model")
    except InputError:
        return _by_library(image, model, library) if library else (image, model)
    usable = _with_data(image, found)
    exact = _exact(have, need, found, usable)
    finer = is_far_finer(have, need) and (need.fwhm > 2 * _usual_width(have)).any()
    if not usable.any() or ((exact >= 0).all() and not finer):
        return image, model
    if library:
        return _by_library(image, model, library)
    if finer:
        return _resampled(select_bands(image, np.flatnonzero(usable).tolist()), need), model
    known_have, known_need = have.recognised(), need.recognised()
    if pairs := _of_one_colour(known_have, known_need, exact, usable):
        return transferred(*_standing_in(image, model, known_have, known_need, pairs))
    # With no wavelengths a band may be only misnamed; nor can the examples show what becomes of
    # an index of estimated bands.
    if np.isnan(known_need.wavelength).all() or "indices" in (model.recipe or ()):
        return image, model
    return _estimated(image, model, need, _seen_through(have, need, exact) * usable[:, None])


def _with_data(image: xr.DataArray, found: list[int | None]) -> np.ndarray:
    """Flag the image's bands that hold data; it is searched only for those that are needed."""
    usable = np.isfinite(probe(image, rough=True)).any(axis=1)
    if needed := sorted({position for position in found if position is not None}):
        pixels = probe_every_band(select_bands(image, needed), rough=True)
        usable[needed] = np.isfinite(pixels).any(axis=1)
    return usable


def _exact(have: Bands, need: Bands, found: list[int | None], usable: np.ndarray) -> np.ndarray:
    """Return the position of each needed band that the image has as it is, and else -1."""
    exact = np.array([-1 if position is None else position for position in found])
    exact[~usable[exact]] = -1
    if min(len(have), len(need)) > 2 * BROAD_BANDS:
        exact[np.abs(have.wavelength[exact] - need.wavelength) > _SHIFTED] = -1
    return exact


def _usual_width(bands: Bands) -> float:
    steps = np.diff(np.sort(bands.wavelength[np.isfinite(bands.wavelength)]))
    return float(np.median(steps)) if steps.size else np.nan


def _by_library(image: xr.DataArray, model: Model, kept: KeptLibrary) -> tuple[xr.DataArray, Model]:
    """Match the model's library to the image, and train again if that gives other bands."""
    from fracdask.models.library_training import fit_library

    assert kept.settings is not None
    library = model.training_record.attach(kept.opened())
    image, matched = match_library(image, library)
    bands = Bands.of(matched)
    if bands.names == model.bands.names and np.array_equal(
        bands.wavelength, model.bands.wavelength, equal_nan=True
    ):
        return image, model
    notify(
        f"{source_of(image)} has other bands than the model, which was trained again from its "
        f"library on the {len(bands)} that they share."
    )
    return image, fit_library(library, matched, **kept.settings, recipe=model.recipe)


def _resampled(image: xr.DataArray, need: Bands) -> xr.DataArray:
    weights = band_weights(Bands.of(image), need)
    if not weights.any(axis=1).all():
        return image
    notify(f"Resampled {source_of(image)} to the {len(need)} bands of the model.")
    return resample_image(image, weights, need, "the model")


def _of_one_colour(
    have: Bands, need: Bands, exact: np.ndarray, usable: np.ndarray
) -> dict[int, int]:
    """Pair each broad band that is lacking with a spare one of its colour that overlaps it.

    The near infrared of Landsat 5, for example, spans that of Landsat 8.
    """
    pairs: dict[int, int] = {}
    for colour in COLOURS if len(need) <= BROAD_BANDS else ():
        lacking, spare = need.find(colour), have.find(colour)
        if lacking is None or spare is None or exact[lacking] >= 0:
            continue
        if spare in exact or spare in pairs.values() or not usable[spare]:
            continue
        distance = abs(have.wavelength[spare] - need.wavelength[lacking])
        if 0 < distance <= np.fmax(have.fwhm[spare], need.fwhm[lacking]) / 2:
            pairs[lacking] = spare
    return pairs


def _standing_in(
    image: xr.DataArray, model: Model, have: Bands, need: Bands, pairs: dict[int, int]
) -> tuple[xr.DataArray, Model]:
    """Give the image's spare bands the wavelengths of those that they stand in for."""
    lacking, spare = list(pairs), list(pairs.values())
    notify(
        f"{source_of(image)}: {listing(band_labels(have)[spare])} stands in for the model's "
        f"{listing(band_labels(need)[lacking])}."
    )
    wavelength = have.wavelength.copy()
    wavelength[spare] = need.wavelength[lacking]
    image = image.assign_coords(dataclasses.replace(have, wavelength=wavelength).coords())
    return image, dataclasses.replace(model, intervals=_NO_INTERVALS)


def _seen_through(have: Bands, need: Bands, exact: np.ndarray) -> np.ndarray:
    """Return the (have, need) weights that give the image's bands from the model's."""
    weights = np.zeros((len(have), len(need)))
    if len(need) > BROAD_BANDS and np.isfinite(need.wavelength).any():
        # A band about as wide as the model's is only shifted, and must not be blurred again.
        width = np.where(have.fwhm > 2 * _usual_width(need), have.fwhm, np.nan)
        weights = band_weights(need, dataclasses.replace(have, fwhm=width))
    weights[exact[exact >= 0]] = np.eye(len(need))[exact >= 0]
    return weights


def _estimator(weights: np.ndarray, examples: np.ndarray) -> Linear:
    """Fit the way back to (band, sample) examples from what ``weights`` make of them, by ridge."""
    seen, centre = weights @ examples, examples.mean(axis=1, dtype=np.float64)
    scaler = Standardise.fit(seen.T)
    scaled = scaler(seen)
    gram = scaled @ scaled.T + _NOISE**2 * scaled.shape[1] * np.eye(len(scaled))
    back = np.linalg.solve(gram, scaled @ (examples.T - centre)).T / scaler.spread
    same = np.isclose(weights, 1).T
    back[same.any(axis=1)] = same[same.any(axis=1)]
    return Linear(back, centre - back @ scaler.centre)


def _estimated(
    image: xr.DataArray, model: Model, need: Bands, weights: np.ndarray
) -> tuple[xr.DataArray, Model]:
    """Estimate the bands that an image lacks or has shifted, as they relate in the examples."""
    assert model.examples is not None
    used = np.flatnonzero(weights.any(axis=1))
    weights, source = weights[used], source_of(image)
    exact, missing = np.isclose(weights, 1).any(axis=0), ~weights.any(axis=0)
    if min(len(used), int(np.sum(~missing))) < (1 - _MOST_MISSING) * len(need):
        return image, model
    examples = model.examples[[model.bands.names.index(name) for name in need.names]]
    moved, share = _effect(model, need, weights)
    labels, causes = band_labels(need), []
    if missing.any():
        causes.append(
            f"lacks {missing.sum()} of the {len(need)} bands of the model: "
            f"{listing(labels[missing])}"
        )
    if shifted := np.sum(~missing & ~exact):
        causes.append(f"has {shifted} bands of the model at other wavelengths")
    cause = f"{source} {'; and '.join(causes) or 'has other bands than the model'}"
    if not share <= _MOST_MOVED:
        raise InputError(
            f"{cause}. The others cannot stand in for them. Train a model on this image's bands; "
            "or if they are the model's, say so with names= or wavelengths= (--names, "
            "--wavelengths)."
        )
    image = select_bands(image, used.tolist())
    pixels = probe_every_band(image, rough=True)
    require_same_scale(image, pixels, magnitudes(weights @ examples), "the model's training data")
    notify(
        f"{cause}. They were estimated from the image's bands, as they relate in the training "
        f"samples; there, that moves the predictions by {moved:.2g} on average."
    )
    if share > _UNNOTICED:
        model = dataclasses.replace(model, intervals=_NO_INTERVALS)
    result = map_bands(image, _apply, _estimator(weights, examples), need)
    return result.assign_attrs(scale=image.attrs.get("scale", 1), stated="scale offset"), model


def _effect(model: Model, need: Bands, weights: np.ndarray) -> tuple[float, float]:
    """Measure how far estimates from half of the examples move the predictions for the others.

    Returns the mean absolute change, and its share of the predictions' mean absolute deviation.
    """
    assert model.examples is not None
    names, examples = model.bands.names, model.examples
    rows = [names.index(name) for name in need.names]
    estimate, changed = _estimator(weights, examples[rows, ::2]), examples[:, 1::2].copy()
    steps = (model.recipe or {}).get("neighbourhood", ())
    for suffix in ["", *(f"_{step}" for step in steps if step.startswith("mean"))]:
        if {name + suffix for name in need.names} <= set(names):
            rows = [names.index(name + suffix) for name in need.names]
            changed[rows] = estimate(weights @ changed[rows])
    usual = model.predictor(np.ascontiguousarray(examples[:, 1::2]))
    moved = np.abs(model.predictor(changed) - usual).mean(axis=1)
    deviation = np.abs(usual - usual.mean(axis=1, keepdims=True)).mean(axis=1)
    if model.answer != "quantity":  # shares have one unit, and a rare cover need not decide
        deviation = deviation.mean()
    return float(moved.mean()), float(np.mean(moved / np.maximum(deviation, 1e-30)))


def _apply(pixels: np.ndarray, estimate: Linear) -> list[np.ndarray]:
    return [estimate(pixels)]
