"""Multiple endmember spectral mixture analysis (MESMA)."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.grid import source_of
from fracdask.cube.legend import Legend
from fracdask.cube.libraries import covers_of
from fracdask.cube.maps import FALLBACK, fraction_layer
from fracdask.cube.probe import probe
from fracdask.cube.provenance import Provenance
from fracdask.engine.compute import worker_count
from fracdask.engine.pixels import Layer, map_pixels
from fracdask.errors import InputError, notify
from fracdask.kernels.unmixing import constrained_fits, mixture_models
from fracdask.options import checked
from fracdask.unmixing.linear import RMSE, SHADE, residual_layer, share_of_lit
from fracdask.unmixing.matching import match_library, require_reflectance_library

ABSENT, _NO_DATA = -1, -2  # codes of the layer ``endmember``
_TRIALS_A_SECOND = 2e9  # of a model on a pixel, on one core
_LONG_SECONDS = 600
_LIT_RANGE = (0.01, 10.0)  # bounds the lit part of a fallback where the limits of shade are lifted


class _BoundedFit(NamedTuple):
    """Least squares with no negative fraction, and their sum between ``least`` and ``most``.

    That is fully constrained unmixing with each spectrum twice, once at each of those brightnesses.
    """

    problem: constrained_fits.Problem
    least: float
    most: float

    @classmethod
    def of(cls, spectra: np.ndarray, rows: np.ndarray, limits: mixture_models.Limits) -> Self:
        least, most = np.clip([1 - limits.max_shade, 1 - limits.min_shade], *_LIT_RANGE).tolist()
        both, outputs = np.vstack([least * spectra, most * spectra]), [rows, rows + rows.max() + 1]
        return cls(constrained_fits.prepare(both, np.hstack(outputs), True, True), least, most)

    def solve(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (row, pixel) fractions, and the RMSE."""
        shares, rmse = constrained_fits.solve(np.ascontiguousarray(pixels), self.problem)
        dim, bright = np.split(shares, 2)
        return self.least * dim + self.most * bright, rmse


class _Selection(NamedTuple):
    search: mixture_models.Search
    order: np.ndarray  # the library's position of each spectrum of the search
    membership: np.ndarray
    spectra: np.ndarray | None  # there when residuals are wanted
    fallback: _BoundedFit  # by spectrum when residuals are wanted, and else by cover


@checked
def mesma(
    image: xr.DataArray | xr.Dataset,
    library: xr.DataArray | xr.Dataset,
    *,
    levels: int | Iterable[int] = (2, 3),
    min_fraction: float = -0.05,
    max_fraction: float = 1.05,
    min_shade: float = 0.0,
    max_shade: float = 0.8,
    max_rmse: float = 0.025,
    min_gain: float = 0.007,
    residuals: bool = False,
) -> xr.Dataset:
    """Choose for each pixel the best mixture of shade and one spectrum each of a few covers.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        In 0–1 reflectance.
    library : xarray.DataArray
        In 0–1 reflectance. It is resampled to the image's bands.
    levels : sequence of {2, 3, 4}, default (2, 3)
        The sizes of model to try, shade included: level 2 is one cover.
    min_fraction, max_fraction, min_shade, max_shade, max_rmse : float
        The limits of a valid model. An infinite value lifts a limit.
    min_gain : float, default 0.007
        By how much a level's best RMSE must be under that of every simpler level, to win.
    residuals : bool, default False
        Add ``residual``: each band less the fitted mixture.

    Returns
    -------
    xarray.Dataset
        A lazy map: ``fraction`` of the lit part, ``shade`` and ``rmse``; and ``endmember``, for
        each cover the position in the library of the spectrum chosen, or -1. Its attribute
        ``class_names`` names them. Where no model is valid, ``fallback`` is 1 and ``endmember``
        -1: the pixel has the best mixture of all spectra with no negative fraction, and shade
        within its limits.
    """
    given = (min_fraction, max_fraction, min_shade, max_shade, max_rmse, min_gain)
    limits = mixture_models.Limits(*map(float, given))
    if (
        not (min_fraction < max_fraction and min_shade <= max_shade and max_rmse > 0)
        or min_gain < 0
    ):
        raise InputError(
            f"No model can meet {limits}. Each minimum must be under its maximum, max_rmse above "
            "zero, and min_gain not negative."
        )
    image, library = match_library(image, library)
    require_reflectance_library(library, "MESMA", image)
    covers, membership = covers_of(library)
    sizes = _sizes(levels, library)
    models = sum(count_models(np.bincount(membership), size) for size in sizes)
    _announce_long_work(models, image)

    order = np.argsort(membership, kind="stable")
    spectra = library.values[order]
    search = mixture_models.prepare(spectra, membership[order], sizes, limits)
    fallback = _BoundedFit.of(
        spectra, np.arange(len(order)) if residuals else membership[order], limits
    )
    job = _Selection(search, order, membership[order], spectra if residuals else None, fallback)
    _announce_unmodelled(image, job, models)
    names = {ABSENT: "none", **dict(enumerate(library["spectrum"].values.tolist()))}
    attrs = {"long_name": "spectrum chosen", **Legend(names, (_NO_DATA,)).attrs()}
    layers = [fraction_layer(covers), SHADE, RMSE, Layer("endmember", "cover", covers, "i2", attrs)]
    layers.append(FALLBACK.layer("fallback"))
    if residuals:
        layers.append(residual_layer(image))
    result = map_pixels(image, _mesma, job, layers).assign_attrs(models=models)
    result = Provenance.of(library).of_training().attach(result)
    return result.assign_coords(Bands.of(image).coords()) if residuals else result


def _sizes(levels: int | Iterable[int], library: xr.DataArray) -> list[int]:
    """Return the number of covers in each level's models, leaving out levels that have none."""
    levels = sorted(set(levels if isinstance(levels, Iterable) else [levels]))
    if not levels or not set(levels) <= {2, 3, 4}:
        raise InputError(f"levels={levels} must be some of 2, 3 and 4: shade and 1 to 3 covers.")
    covers, bands = len(covers_of(library)[0]), library.sizes["band"]
    sizes = [int(level) - 1 for level in levels if level - 1 <= min(covers, bands - 1)]
    cause = f"{source_of(library)} has {covers} covers in {bands} bands, too few for"
    if not sizes:
        raise InputError(f"{cause} models of level {levels[0]}. Choose lower levels.")
    if len(sizes) < len(levels):
        notify(f"{cause} models above level {sizes[-1] + 1}; those are left out.")
    return sizes


def count_models(spectra_per_cover: np.ndarray, size: int) -> int:
    """Count the ways to take one spectrum each of ``size`` covers."""
    ways = [1] + [0] * size
    for count in spectra_per_cover.tolist():
        for taken in range(size, 0, -1):
            ways[taken] += ways[taken - 1] * count
    return ways[size]


def _announce_long_work(models: int, image: xr.DataArray) -> None:
    pixels, workers = image.size // image.sizes["band"], worker_count()
    seconds = models * pixels / _TRIALS_A_SECOND / workers
    if seconds > _LONG_SECONDS:
        time = f"{seconds / 3600:,.1f} hours" if seconds > 3600 else f"{seconds / 60:.0f} minutes"
        notify(
            f"MESMA will try {models:,} models on each of {pixels:,} pixels, which takes roughly "
            f"{time} on {workers} cores. For fewer models, prune the library (fd.prune, --prune), "
            "group its covers (fd.group_covers) or choose lower levels (levels=, --levels)."
        )


def _announce_unmodelled(image: xr.DataArray, job: _Selection, models: int) -> None:
    pixels = probe(image)
    pixels = pixels[:, np.isfinite(pixels).all(axis=0)]
    affordable = min(1024, int(_TRIALS_A_SECOND / 4 / models))
    if not pixels.size or affordable < 32:
        return
    rmse = _choose(np.ascontiguousarray(pixels[:, :: -(-pixels.shape[1] // affordable)]), job)[2]
    if share := np.isnan(rmse).mean():
        notify(
            f"{source_of(image)}: {share:.1%} of {rmse.size} pixels tried have no valid MESMA "
            "model. They get the best bounded mixture, and are flagged in 'fallback'. For fewer, "
            "add spectra or levels, or loosen the limits."
        )


def _choose(pixels: np.ndarray, job: _Selection) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shape = (mixture_models.SLOTS, pixels.shape[1])
    results = np.empty(shape, np.int64), np.empty(shape, np.float32), np.empty(shape[1], np.float32)
    mixture_models.choose(pixels, job.search, *results)
    return results


def _mesma(pixels: np.ndarray, job: _Selection) -> list[np.ndarray]:
    chosen, weights, rmse = _choose(pixels, job)
    shape = (job.membership[-1] + 1, pixels.shape[1])
    fractions, endmembers = np.zeros(shape, np.float32), np.full(shape, ABSENT, np.int16)
    for spectra, shares in zip(chosen, weights, strict=True):
        (used,) = np.nonzero(spectra >= 0)
        place = job.membership[spectra[used]], used
        fractions[place], endmembers[place] = np.maximum(shares[used], 0), job.order[spectra[used]]
    lit, invalid = weights.sum(axis=0), np.isnan(rmse)
    bounded, rmse[invalid] = job.fallback.solve(pixels[:, invalid])
    lit[invalid], residuals = bounded.sum(axis=0), []
    if job.spectra is not None:
        columns = job.spectra.T.astype(np.float32)
        parts = (columns[:, s] * w for s, w in zip(chosen, weights, strict=True))
        fitted = sum(parts, np.zeros_like(pixels))
        fitted[:, invalid] = columns @ bounded
        residuals = [pixels - fitted]
        bounded = np.add.reduceat(bounded, np.unique(job.membership, return_index=True)[1])
    fractions[:, invalid] = bounded
    return [share_of_lit(fractions)[0], 1 - lit, rmse, endmembers, invalid, *residuals]
