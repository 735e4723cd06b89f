"""Mapping a model over an image."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import dask.array as da
import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from fracdask.cube.bands import Bands, match_bands, numbered_names
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.images import as_image, make_image, screened
from fracdask.cube.probe import drop_empty_bands, probe, probe_every_band, select_bands
from fracdask.cube.scale import require_same_scale
from fracdask.engine.pixels import map_pixels
from fracdask.errors import InputError, listing
from fracdask.feature_steps.recipes import by_recipe, source_bands
from fracdask.models.library_ensemble import LibraryEnsemble
from fracdask.models.model import Model
from fracdask.models.output_layers import Applicability, IntervalLevel, Request, predict_layers
from fracdask.models.predictors import Foreign
from fracdask.models.transfer import transferred
from fracdask.options import checked

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


@checked
def predict(
    image: xr.DataArray | xr.Dataset,
    model: Model | BaseEstimator,
    *,
    interval: IntervalLevel = None,
    applicability: Applicability = False,
    layers: str | Sequence[str] = (),
) -> xr.Dataset:
    """Map a model over an image, lazily.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        Its bands are matched to the model's by wavelength or name. Each date is mapped alone.
        The `features` that the model was trained on are derived from it. A few bands may be
        missing or shifted; a notice says what was done.
    model : Model or fitted scikit-learn estimator
        An estimator gives exactly what its ``predict`` would: ``quantity`` or ``label``.
    interval : float or "auto", optional
        A level such as 0.9. Adds ``lower`` and ``upper``, which hold that share of true values.
        "auto" is 0.9 if the model is calibrated for that, and else a notice of why it is not.
    applicability : bool or "auto", default False
        Add ``applicable``: 1 where a pixel resembles the training samples, 0 where it does not,
        and so the model's accuracy and intervals do not hold for it. "auto" adds it if the model
        can give it.
    layers : str or sequence of str, optional
        Further output layers, by the names that they are registered under.

    Returns
    -------
    xarray.Dataset
        The model's answer, with no data where a pixel lacks a band or lies in none of the model's
        regions. Labels come with each class's ``probability``, and a vote's ``agreement``.

    Notes
    -----
    Where bands differ from the model's, a library's model is trained again on the shared ones.
    Other models resample a finer image, or estimate missing and shifted bands from 1,000 samples
    that they keep. That is refused if over a quarter are missing or the predictions move much, and
    intervals are withheld if they move noticeably.

    A few windows of the image are compared with the training data. It is refused at ten times their
    scale or more, at a tenth or less, or with Sentinel-2's 0.1 or Landsat's 0.2 added to every
    band. An explicit ``scale=`` of `open_image` lifts that up to 25-fold, and ``offset=`` lifts it
    for offsets. The checks need three bands, and on unlike ground an offset cannot be told from
    thin cloud.

    Intervals of fractions take the errors of samples with a similar prediction. Where a cover may
    be present (0.05 or more), they widen to hold the errors of the samples that have it. A rare
    cover that the model cannot see keeps narrow ones, and a notice gives the share of its
    occurrences that they hold. Those of quantities depend on the prediction, and grow with a
    pixel's distance from the training samples.

    For applicability, bands are standardised, and weighted by how far shuffling them moves the
    predictions. A pixel is applicable if it is as near to a training sample as the samples are to
    those of other folds, outliers aside. The model keeps at most 1,500 samples for this, and
    reduces more than 32 bands to 31 principal axes and the distance from them.
    """
    image = as_image(image)
    model = model if isinstance(model, Model) else _wrap(model, image)
    image, model = transferred(image, model)
    lean = dataclasses.replace(model, locations=None, provenance={}, examples=None)
    request = Request.of(lean, interval, applicability, layers)
    described = request.layers
    image = _fitted_to(image, model)
    if "time" in image.dims:  # a map keeps no weights for the statistics over time that follow
        image = screened(image)
    if model.regions is not None:
        image = _with_regions(image, model)
    token = tokenize(model.token, request.interval, request.paths)
    result = map_pixels(image, predict_layers, request, described, token=token)
    result = result.assign_attrs(learner=model.learner, model=model.token)
    return result if model.bare else model.training_record.of_training().attach(result)


def _wrap(estimator: BaseEstimator, image: xr.DataArray) -> Model:
    """Make a model of an estimator that was fitted elsewhere, checked on some of the image."""
    if not hasattr(estimator, "n_features_in_") or not hasattr(estimator, "predict"):
        raise InputError(
            f"{estimator!r} is neither a fracdask model nor a fitted scikit-learn estimator. "
            "Use fd.train or fd.open_model."
        )
    from fracdask.models.conversion import to_predictor

    numbers = numbered_names(range(1, estimator.n_features_in_ + 1))
    bands = Bands.named(getattr(estimator, "feature_names_in_", numbers))
    pixels = probe(image, rough=True)
    rows = pixels[match_bands(Bands.of(image), bands, source_of(image), "the model")].T
    rows = rows[np.isfinite(rows).all(axis=1)]
    rows = rows if len(rows) else np.ones((1, len(bands)), np.float32)
    learner, classifies = type(estimator).__name__, hasattr(estimator, "classes_")
    if classifies and Foreign(estimator).raw_prediction(rows[:1].T).ndim > 1:
        raise InputError(f"This {learner} gives several labels a pixel. Fit one for each.")
    predictor = to_predictor(estimator, rows)
    if classifies:
        return Model(learner, "label", list(map(str, estimator.classes_)), bands, predictor)
    names = [f"target_{i + 1}" for i in range(len(predictor(rows[:0].T)))]
    return Model(learner, "quantity", names, bands, predictor)


def _fitted_to(image: xr.DataArray, model: Model) -> xr.DataArray:
    """Put the bands in the model's order, and refuse an image that it would map wrongly."""
    first = model.bands if model.recipe is None else source_bands(model.recipe)
    if Bands.of(image).anonymous and image.sizes["band"] > len(first):
        # Sampling leaves out the bands that are empty, and the others keep their numbers.
        filled = np.isfinite(probe_every_band(image, rough=True)).any(axis=1)
        if tuple(image["band"].values[filled]) == first.names:
            image = drop_empty_bands(image)
    if model.recipe is not None:
        image = by_recipe(image, model.recipe, model.bands)
    order = match_bands(Bands.of(image), model.bands, source_of(image), "the model")
    image = select_bands(image, order)
    pixels = probe_every_band(image, rough=True)
    if (empty := ~np.isfinite(pixels).any(axis=1)).any() and not empty.all():
        raise InputError(
            f"{source_of(image)} holds no data in {listing(image['band'].values[empty])}, which "
            "the model needs. Train a model without those bands."
        )
    if ensemble := model.predictor.find(LibraryEnsemble):
        ensemble.require_scale_of(image)
    elif model.magnitudes is not None:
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
