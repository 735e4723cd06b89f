"""Mapping a model over an image."""

from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands, match_bands, numbered_names
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image
from fracdask.cube.legend import Legend
from fracdask.cube.mapper import map_pixels
from fracdask.cube.maps import Layer, fraction_layer
from fracdask.cube.probe import probe, probe_every_band, remember_probe
from fracdask.cube.scale import require_same_scale
from fracdask.errors import InputError, listing
from fracdask.models.model import Model


def predict(image: xr.DataArray | xr.Dataset, model: Model | Any) -> xr.Dataset:
    """Map a model over an image, lazily.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        Its bands are matched to the model's by wavelength or name. Each date is mapped alone.
    model : Model or fitted scikit-learn estimator
        An estimator gives exactly what its ``predict`` would: ``quantity`` or ``label``.

    Returns
    -------
    xarray.Dataset
        The model's answer, with no data where a pixel lacks a band.
    """
    model = model if isinstance(model, Model) else _wrap(model)
    image = as_image(image)
    order = match_bands(Bands.of(image), model.bands, source_of(image), "the model")
    if order != list(range(image.sizes["band"])):
        probed, image = probe(image), image.isel(band=order)
        remember_probe(image, probed[order])
    pixels = probe_every_band(image)
    if (empty := ~np.isfinite(pixels).any(axis=1)).any() and not empty.all():
        raise InputError(
            f"{source_of(image)} holds no data in {listing(image['band'].values[empty])}, which "
            "the model needs. Train a model without those bands."
        )
    if model.magnitudes is not None:
        require_same_scale(image, pixels, model.magnitudes, "the model's training data")
    return map_pixels(image, _predict, model, [_answer_layer(model)])


def _wrap(estimator: Any) -> Model:
    from fracdask.models.conversion import to_predictor

    if not hasattr(estimator, "n_features_in_"):
        raise InputError(
            f"{estimator!r} is neither a fracdask model nor a fitted scikit-learn estimator. "
            "Use fd.train or fd.open_model."
        )
    numbers = numbered_names(range(1, estimator.n_features_in_ + 1))
    bands = Bands.named(getattr(estimator, "feature_names_in_", numbers))
    predictor, learner = to_predictor(estimator), type(estimator).__name__
    if hasattr(estimator, "classes_"):
        return Model(learner, "label", [str(c) for c in estimator.classes_], bands, predictor)
    outputs = len(predictor(np.ones((len(bands), 1), np.float32)))
    return Model(learner, "quantity", [f"target_{i + 1}" for i in range(outputs)], bands, predictor)


def _answer_layer(model: Model) -> Layer:
    if model.answer == "fraction":
        return fraction_layer(model.names)
    if model.answer == "quantity":
        return Layer("quantity", "target", model.names)
    return Legend.for_classes(model.names).layer()


def _predict(pixels: np.ndarray, model: Model) -> list[np.ndarray]:
    values = model.apply(pixels)
    if model.answer == "label":
        return [np.array(list(Legend.for_classes(model.names).names))[values.argmax(axis=0)]]
    return [values]
