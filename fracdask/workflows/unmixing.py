"""Fractions from a library alone, by regression on its mixtures averaged with unmixing."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fracdask.cube.libraries import covers_of
from fracdask.cube.mapper import map_pixels
from fracdask.cube.maps import fraction_layer
from fracdask.errors import InputError
from fracdask.kernels import least_squares
from fracdask.models.model import Model
from fracdask.models.training import train
from fracdask.unmixing.linear import RMSE, share_of_lit, with_shade
from fracdask.unmixing.matching import match_library
from fracdask.unmixing.synthesis import synthesize

_DARK = 1 / 3  # of the median cover's brightness
_FLOOR = 0.05  # of the library's brightness; it leaves water darker than land


class _Ensemble(NamedTuple):
    model: Model
    floor: float
    problem: least_squares.Problem
    dark: np.ndarray
    blend: float


def unmix_synthetic(
    image: xr.DataArray | xr.Dataset,
    library: xr.DataArray | xr.Dataset,
    *,
    learner: Any = None,
    blend: float = 0.5,
    n: int = 8000,
    seed: int = 0,
    **mixing: Any,
) -> xr.Dataset:
    """Train a regressor on mixtures of a library, and map its average with unmixing, lazily.

    The regressor sees each spectrum divided by its brightness. The unmixing is that of `unmix`,
    with shade. It cannot tell shade from a dark cover such as water, so those covers take
    their fractions from the regressor alone.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        On the same scale as the library.
    library : xarray.DataArray
        It is resampled to the image's bands.
    learner : str or scikit-learn estimator, optional
        As in `train`; by default kernel ridge.
    blend : float, default 0.5
        The weight of unmixing in the average.
    n, seed, **mixing
        As in `synthesize`.

    Returns
    -------
    xarray.Dataset
        ``fraction``, and the ``rmse`` of the unmixing, which is high where the library lacks a
        pixel's materials.
    """
    if not 0 <= blend <= 1:
        raise InputError(f"blend={blend} is a weight, from 0 (regression) to 1 (unmixing).")
    image, library = match_library(image, library)
    covers, membership = covers_of(library)
    if len(covers) < 2:
        raise InputError(
            f"{library.attrs['source']} has only the cover {covers[0]}, so there is nothing to "
            "mix. Add the scene's other covers, or choose another field= (--field)."
        )
    brightness = np.abs(library.values).mean(axis=1)
    floor = _FLOOR * float(brightness.mean())
    mixtures = synthesize(library, n=n, seed=seed, **mixing)
    shapes = _shapes(mixtures["features"].values.T, floor).T
    mixtures["features"] = mixtures["features"].copy(data=shapes)
    params = {"gamma": 1 / library.sizes["band"], "alpha": 0.05} if learner is None else {}
    model = train(mixtures, "kernel_ridge" if learner is None else learner, seed=seed, **params)

    of_cover = np.bincount(membership, brightness) / np.bincount(membership)
    problem = least_squares.prepare(*with_shade(library.values, membership), True, True)
    ensemble = _Ensemble(model, floor, problem, of_cover < _DARK * np.median(of_cover), blend)
    return map_pixels(image, _unmix_synthetic, ensemble, [fraction_layer(covers), RMSE])


def _shapes(pixels: np.ndarray, floor: float) -> np.ndarray:
    # Summing band by band rounds alike whatever the number of pixels.
    total = sum(np.abs(band) for band in pixels)
    return pixels / (total / len(pixels) + floor)


def _unmix_synthetic(pixels: np.ndarray, ensemble: _Ensemble) -> list[np.ndarray]:
    regressed, dark = ensemble.model.predictor(_shapes(pixels, ensemble.floor)), ensemble.dark
    unmixed, rmse = least_squares.solve(pixels, ensemble.problem)
    lit = regressed[~dark]
    shared = share_of_lit(unmixed[:-1][~dark])[0] * lit.sum(axis=0)
    regressed[~dark] = np.where(np.isnan(shared), lit, lit + ensemble.blend * (shared - lit))
    return [np.clip(regressed, 0, 1), rmse]
