"""Mapping a model over an image."""

import dataclasses
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands, match_bands, numbered_names
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.images import as_image, make_image
from fracdask.cube.legend import Legend
from fracdask.cube.mapper import map_pixels
from fracdask.cube.maps import ANSWER_DIMS, Layer, fraction_layer
from fracdask.cube.probe import probe_every_band
from fracdask.cube.pyramid import select_bands
from fracdask.cube.scale import require_same_scale
from fracdask.errors import InputError, listing
from fracdask.models.ballots import AGREEMENT
from fracdask.models.model import Model

APPLICABLE = Legend({0: "not applicable", 1: "applicable"}, (255,))


class _Job(NamedTuple):
    model: Model
    interval: float | None
    applicability: bool


def predict(
    image: xr.DataArray | xr.Dataset,
    model: Model | Any,
    *,
    interval: float | None = None,
    applicability: bool = False,
) -> xr.Dataset:
    """Map a model over an image, lazily.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        Its bands are matched to the model's by wavelength or name. Each date is mapped alone.
    model : Model or fitted scikit-learn estimator
        An estimator gives exactly what its ``predict`` would: ``quantity`` or ``label``.
    interval : float, optional
        A level such as 0.9. Adds ``lower`` and ``upper``, which hold that share of true values.
    applicability : bool, default False
        Add ``applicable``: 1 where a pixel resembles the training samples, 0 where it does not,
        and so the model's accuracy and intervals do not speak for it.

    Returns
    -------
    xarray.Dataset
        The model's answer, with no data where a pixel lacks a band or lies in none of the model's
        regions. Labels come with each class's ``probability``, and a vote's ``agreement``.
    """
    model = model if isinstance(model, Model) else _wrap(model)
    model.require_qualifiers(interval, applicability)
    image = _fitted_to(as_image(image), model)
    if model.regions is not None:
        image = _with_regions(image, model)
    lean = dataclasses.replace(model, places=None, provenance={})
    job = _Job(lean, interval, bool(applicability))
    token = f"{model.token}-{interval}-{job.applicability}"
    result = map_pixels(image, _predict, job, _layers(job), token=token)
    result[model.answer].attrs.update(model.places.attrs() if model.places else {})
    return result.assign_attrs(learner=model.learner, model=model.token)


def _wrap(estimator: Any) -> Model:
    if not hasattr(estimator, "n_features_in_") or not hasattr(estimator, "predict"):
        raise InputError(
            f"{estimator!r} is neither a fracdask model nor a fitted scikit-learn estimator. "
            "Use fd.train or fd.open_model."
        )
    from fracdask.models.conversion import to_predictor

    numbers = numbered_names(range(1, estimator.n_features_in_ + 1))
    bands = Bands.named(getattr(estimator, "feature_names_in_", numbers))
    learner = type(estimator).__name__
    if hasattr(estimator, "classes_"):
        if np.ndim(estimator.predict(_one_row(estimator))) > 1:
            raise InputError(f"This {learner} gives several labels a pixel. Fit one for each.")
        names = [str(name) for name in estimator.classes_]
        return Model(learner, "label", names, bands, to_predictor(estimator))
    predictor = to_predictor(estimator)
    outputs = len(predictor(np.empty((len(bands), 0), np.float32)))
    return Model(learner, "quantity", [f"target_{i + 1}" for i in range(outputs)], bands, predictor)


def _one_row(estimator: Any) -> Any:
    row = np.ones((1, estimator.n_features_in_))
    names = getattr(estimator, "feature_names_in_", None)
    return row if names is None else pd.DataFrame(row, columns=names)


def _fitted_to(image: xr.DataArray, model: Model) -> xr.DataArray:
    """Put the bands in the model's order, and refuse an image that it would map wrongly."""
    order = match_bands(Bands.of(image), model.bands, source_of(image), "the model")
    image = select_bands(image, order)
    pixels = probe_every_band(image)
    if (empty := ~np.isfinite(pixels).any(axis=1)).any() and not empty.all():
        raise InputError(
            f"{source_of(image)} holds no data in {listing(image['band'].values[empty])}, which "
            "the model needs. Train a model without those bands."
        )
    if model.magnitudes is not None:
        require_same_scale(image, pixels, model.magnitudes, "the model's training data")
    return image


def _with_regions(image: xr.DataArray, model: Model) -> xr.DataArray:
    """Add each pixel's region as a last band."""
    assert model.regions is not None
    grid, data = Grid.of(image), image.data
    if model.regions.crs and grid.crs is None:
        raise InputError(
            f"{source_of(image)} has no CRS, so the model's regions cannot be placed on it. "
            "Pass crs= (--crs) when opening it."
        )
    numbers = model.regions.on(grid, data.chunks[-2:], model.token)
    chunks = (*data.chunks[:-3], (1,), *data.chunks[-2:])
    band = da.broadcast_to(numbers, tuple(map(sum, chunks)), chunks)
    bands = Bands.named([*model.bands.names, "region"])
    joined = da.concatenate([data, band], axis=-3)
    result = make_image(joined, grid, bands)
    return result.assign_coords(time=image["time"].variable) if "time" in image.coords else result


def _layers(job: _Job) -> list[Layer]:
    model, dim = job.model, ANSWER_DIMS[job.model.answer]
    if dim is None:
        layers = [Legend.for_classes(model.names).layer()]
        layers += [Layer("probability", "cover", model.names)] * (not model.bare)
        layers += [AGREEMENT.layer("agreement")] * (model.vote is not None)
    elif model.answer == "fraction":
        layers = [fraction_layer(model.names)]
    else:
        layers = [Layer("quantity", dim, model.names)]
    if job.interval is not None:
        level = {"level": float(job.interval)}
        layers += [Layer(name, dim, model.names, attrs=level) for name in ("lower", "upper")]
    return layers + [APPLICABLE.layer("applicable")] * job.applicability


def _predict(pixels: np.ndarray, job: _Job) -> list[np.ndarray]:
    model = job.model
    values = model.predictor(pixels)
    answers = [values]
    if model.answer == "label":
        codes = np.array(list(Legend.for_classes(model.names).names))
        answers = [codes[values.argmax(axis=0)]] + [values] * (not model.bare)
        answers += [vote.agreement(values)] if (vote := model.vote) else []
    return answers + model.qualifiers(pixels, values, job.interval, job.applicability)
