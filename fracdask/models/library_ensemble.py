"""The predictor of a model that was trained on a spectral library alone."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.libraries import make_library, with_spectra
from fracdask.kernels.unmixing import constrained_fits
from fracdask.models.predictors import Predictor, in_slabs
from fracdask.unmixing.matching import require_one_scale


@dataclass(frozen=True, eq=False)
class KeptLibrary:
    """A library on its own bands, and the settings to train on it again; None if no file can."""

    spectra: np.ndarray
    bands: Bands
    covers: list[str]
    settings: dict[str, Any] | None

    def opened(self) -> xr.DataArray:
        """Label the spectra as a library."""
        return make_library(self.spectra, self.bands, self.covers, source="the model's library")


@dataclass(frozen=True, eq=False)
class SoftLogarithm(Predictor):
    """A logarithm that is straight below each band's ``knee``, and so takes zero and less."""

    knee: np.ndarray

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return np.arcsinh(pixels / self.knee.astype(np.float32)[:, None])


@dataclass(frozen=True, eq=False)
class LibraryEnsemble(Predictor):
    """The mean of regressors on mixtures, blended with non-negative unmixing.

    The regressors see pixels after ``preparation``. ``spectra`` are on the model's bands, and
    ``membership`` gives the cover of each. Unmixing takes dark covers for shade, so it shares out
    only what the regressors give the ``lit`` ones.
    """

    preparation: Predictor
    regressors: list[Predictor]
    spectra: np.ndarray
    membership: np.ndarray
    lit: np.ndarray
    blend: float
    library: KeptLibrary

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self.with_spread(pixels)[0]

    def with_spread(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Return the (cover, pixel) weighted mean of the members, and their standard deviation."""
        return np.split(in_slabs(self._mean_and_spread, pixels, 16384), 2)

    def require_scale_of(self, image: xr.DataArray) -> None:
        """Refuse an image of the model's bands that is on another scale than the library."""
        library = self.library.opened()
        require_one_scale(image, with_spectra(library, self.spectra, Bands.of(image)))

    @functools.cached_property
    def _problem(self) -> constrained_fits.Problem:
        used = np.isin(self.membership, self.lit)
        endmembers = self.spectra[used], self.membership[used]
        return constrained_fits.prepare(*endmembers, nonnegative=True, sum_to_one=False)

    def _mean_and_spread(self, pixels: np.ndarray) -> np.ndarray:
        prepared = self.preparation(pixels)
        members = np.array([regressor(prepared) for regressor in self.regressors], np.float32)
        regressed, variance = members.mean(axis=0), members.var(axis=0)
        step = np.zeros_like(regressed)
        if self.blend and pixels.size:
            step[self.lit] = self._unmixed(pixels, regressed[self.lit]) - regressed[self.lit]
        spread = np.sqrt((1 - self.blend) * (variance + self.blend * step**2))
        return np.vstack([np.clip(regressed + self.blend * step, 0, 1), spread])

    def _unmixed(self, pixels: np.ndarray, regressed: np.ndarray) -> np.ndarray:
        pixels = np.ascontiguousarray(pixels, np.float32)
        shares = constrained_fits.solve(pixels, self._problem)[0][self.lit]
        total = shares.sum(axis=0)  # zero where a pixel is like no spectrum
        return np.divide(shares * regressed.sum(axis=0), total, regressed.copy(), where=total > 0)
