"""Simulating another sensor's bands from an image or a library, by their responses."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands, to_nanometres
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image, map_bands
from fracdask.cube.libraries import (
    BROAD_BANDS,
    as_library,
    band_labels,
    complete_bands,
    with_spectra,
)
from fracdask.cube.probe import drop_empty_bands
from fracdask.cube.sensors import SENSORS
from fracdask.errors import InputError, listing, notify, unknown
from fracdask.io.tables.table_reader import read_table
from fracdask.options import checked

_LEAST_COVERED = 0.5  # of a band's response
_FILTER_WIDTH = 14.0  # nm; wider bands come from filters with flat tops, narrower from gratings
_STEPS = np.linspace(-0.5, 0.5, 402)[1:-1]


@dataclass(frozen=True)
class Response:
    """A band's relative sensitivity at evenly spaced wavelengths."""

    wavelength: np.ndarray
    sensitivity: np.ndarray

    @classmethod
    def approximate(cls, centre: float, fwhm: float) -> "Response":
        """Model a band by its centre and width; with no width, it reads one wavelength."""
        if not fwhm > 0:
            return cls(np.array([centre]), np.ones(1))
        if fwhm >= _FILTER_WIDTH:
            return cls(centre + fwhm * _STEPS, np.ones(_STEPS.size))
        return cls(centre + 3 * fwhm * _STEPS, 0.5 ** (6 * _STEPS) ** 2)

    @classmethod
    def tabulated(cls, wavelength: np.ndarray, sensitivity: np.ndarray) -> "Response":
        """Interpolate a response that is given at ascending wavelengths."""
        sensing = np.flatnonzero(sensitivity > 0)
        low, high = wavelength[np.clip([sensing[0] - 1, sensing[-1] + 1], 0, wavelength.size - 1)]
        even = np.linspace(low, high, 2001)
        return cls(even, np.interp(even, wavelength, np.maximum(sensitivity, 0)))

    @property
    def centre(self) -> float:
        """The mean wavelength."""
        return float(np.average(self.wavelength, weights=self.sensitivity))

    @property
    def fwhm(self) -> float:
        """The full width at half the peak."""
        return float(np.ptp(self.wavelength[self.sensitivity >= self.sensitivity.max() / 2]))


class Sampling:
    """Where some bands measure a spectrum, and where they say nothing of it."""

    def __init__(self, bands: Bands) -> None:
        known = np.flatnonzero(np.isfinite(bands.wavelength))
        self.size = len(bands)
        self.order = known[np.argsort(bands.wavelength[known], kind="stable")]
        self.centre, self.fwhm = bands.wavelength[self.order], bands.fwhm[self.order]
        steps = np.diff(self.centre)
        usual = float(np.median(steps)) if steps.size else np.inf
        even = steps.size > 8 and np.mean(np.abs(steps - usual) <= 0.05 * usual) > 0.7
        longest = max(25.0, min(3 * usual, 60.0), 1.05 * usual * even)
        self.bridged = np.append(
            steps <= np.fmax(longest, (self.fwhm[1:] + self.fwhm[:-1]) / 2), False
        )
        guessed = np.minimum(0.025 * self.centre, usual / 2)
        self.half_width = np.where(self.fwhm > 0, self.fwhm / 2, guessed)

    def same_band(self, centre: float, fwhm: float) -> int | None:
        """Find the band that already is the one described, up to rounding or a twin satellite."""
        distance = np.abs(self.centre - centre)
        nearest = int(distance.argmin())
        if distance[nearest] > np.fmax(1e-3, 0.1 * fwhm):
            return None
        if self.fwhm[nearest] > 0:
            finer = self.fwhm[nearest] < 0.8 * fwhm
        else:
            finer = np.sum(distance <= fwhm / 2) > 3
        return None if finer else int(self.order[nearest])

    def weights(self, response: Response) -> np.ndarray:
        """Weigh the bands to give ``response``; all zero if they miss its centre or its half."""
        at = np.append(response.wavelength, response.centre)
        below = np.clip(np.searchsorted(self.centre, at, "right") - 1, 0, None)
        above = np.minimum(below + 1, self.centre.size - 1)
        past, ahead = at - self.centre[below], self.centre[above] - at
        between = self.bridged[below] & (past >= 0)
        near_below = np.abs(past) <= self.half_width[below]
        near_above = np.abs(ahead) <= self.half_width[above]
        upper = np.where(between, past / np.maximum(past + ahead, 1e-9), near_above & ~near_below)
        covered = between | near_below | near_above
        sensitivity = np.append(response.sensitivity, 0.0) * covered
        if not covered[-1] or sensitivity.sum() < _LEAST_COVERED * response.sensitivity.sum():
            return np.zeros(self.size)
        weights = np.bincount(self.order[below], sensitivity * (1 - upper), self.size)
        weights += np.bincount(self.order[above], sensitivity * upper, self.size)
        return weights / weights.sum()


def band_weights(source: Bands, target: Bands) -> np.ndarray:
    """Return the (target, source) weights between bands known by centre and width.

    The row of a band that ``source`` does not cover is zero.
    """
    sampling = Sampling(source)
    weights = np.zeros((len(target), len(source)))
    known = np.flatnonzero(np.isfinite(target.wavelength))
    same = {row: sampling.same_band(target.wavelength[row], target.fwhm[row]) for row in known}
    # Where the source is a selection of the target's bands, the others were never measured.
    selection = len(set(same.values()) - {None}) == sampling.order.size
    for row, column in same.items():
        if column is not None:
            weights[row, column] = 1.0
        elif not selection:
            response = Response.approximate(target.wavelength[row], target.fwhm[row])
            weights[row] = sampling.weights(response)
    return weights


def is_far_finer(bands: Bands, other: Bands) -> bool:
    """Tell whether some bands are a spectrometer's, and the ``other`` a few broad ones."""
    return len(other) <= BROAD_BANDS and len(bands) > 2 * BROAD_BANDS


def without_bands(weights: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Keep the ``usable`` columns of weights; rows that rest mostly on others become zero."""
    weights = weights[:, usable]
    total = weights.sum(axis=1, keepdims=True)
    return np.divide(weights, total, out=np.zeros_like(weights), where=total > _LEAST_COVERED)


_SENSORS = {
    **SENSORS,
    # Its 60 m bands measure the atmosphere, and products open without them.
    "sentinel-2": {name: b for name, b in SENSORS["sentinel-2"].items() if b.resolution < 60},
    "landsat": SENSORS["landsat-8"],
}


@checked
def resample_spectra(data: xr.DataArray | xr.Dataset, to: Any = "sentinel-2") -> xr.DataArray:
    """Give an image or a library the bands of another sensor.

    Bands that lie outside the data's wavelengths, or in a gap, are left out and named.

    Parameters
    ----------
    data : xarray.DataArray or xarray.Dataset
        An image or a library, with wavelengths. An image stays lazy.
    to : str, xarray.DataArray, pandas.DataFrame or path, default "sentinel-2"
        A sensor's name ("sentinel-2", "landsat", "landsat-5", "modis", "quickbird"), or another
        image or library: their bands are approximated by centre and width. Or response functions:
        a table with a wavelength a row (the first column, or the index) and a column a band.

    Returns
    -------
    xarray.DataArray
        An image or a library, like ``data``.

    Notes
    -----
    A response is flat between its edges from a width of 14 nm, and Gaussian when narrower. A band
    needs data at its centre and over half its response.
    """
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise InputError(f"Expected an image or a library, not {type(data).__name__}.")
    data = as_library(data) if _is_library(data) else drop_empty_bands(as_image(data))
    source = Bands.of(data)
    require_wavelengths(source, source_of(data))
    name = to if isinstance(to, str | Path) else "the other bands"
    if isinstance(to, pd.DataFrame) or (isinstance(to, str | Path) and Path(to).suffix):
        target, responses = _tabulated(to)
        sampling = Sampling(source)
        weights = np.array([sampling.weights(response) for response in responses])
    else:
        target = _described(to)
        weights = band_weights(source, target)
        if isinstance(to, str):
            notify(
                f"The bands of {to} are approximated by their centres and widths. For its exact "
                "response functions, pass them as a table."
            )
    if _is_library(data):
        return resample_library(data, weights, target, str(name))
    return resample_image(data, weights, target, str(name))


def _is_library(data: xr.DataArray | xr.Dataset) -> bool:
    return "sample" in data.dims or (
        isinstance(data, xr.DataArray) and data.ndim == 2 and "band" in data.dims
    )


def require_wavelengths(bands: Bands, source: str) -> None:
    """Refuse bands that have no wavelengths."""
    if not np.isfinite(bands.wavelength).any():
        raise InputError(
            f"{source} has no wavelengths, which resampling needs. Give them with wavelengths= "
            "(--wavelengths) when opening it."
        )


def _described(to: Any) -> Bands:
    if isinstance(to, xr.DataArray | xr.Dataset):
        bands = Bands.of(as_library(to) if _is_library(to) else as_image(to))
        require_wavelengths(bands, source_of(to, "The target"))
        return bands
    if (table := _SENSORS.get(str(to).casefold())) is None:
        raise unknown("sensor", to, _SENSORS)
    wavelength, fwhm = np.array([(band.wavelength, band.fwhm) for band in table.values()]).T
    return Bands.named(table, wavelength=wavelength, fwhm=fwhm)


def _holds_wavelengths(index: pd.Index) -> bool:
    return index.dtype.kind == "f" or (index.dtype.kind in "iu" and index.min() >= 300)


def _tabulated(source: pd.DataFrame | str | Path) -> tuple[Bands, list[Response]]:
    if isinstance(source, pd.DataFrame) and _holds_wavelengths(source.index):
        source = source.reset_index()
    table = read_table(source)
    table = table.set_index(table.columns[0]).sort_index().fillna(0)
    numeric = all(dtype.kind in "fiu" for dtype in (table.index.dtype, *table.dtypes))
    if not numeric or len(table) < 2 or table.empty or not (table.max() > 0).all():
        raise InputError(
            "Response functions are a table of numbers: wavelengths in the first column, then "
            f"one column per band, above zero somewhere. This one has {listing(table.columns)}."
        )
    wavelength = to_nanometres(table.index)
    responses = [Response.tabulated(wavelength, column) for column in table.to_numpy(np.float64).T]
    centres, widths = np.round([(response.centre, response.fwhm) for response in responses], 1).T
    return Bands.named(table.columns, wavelength=centres, fwhm=widths), responses


def _covered_rows(weights: np.ndarray, data: xr.DataArray, target: Bands, name: str) -> np.ndarray:
    covered = weights.any(axis=1)
    if not covered.any():
        ours, other = (
            f"{np.nanmin(bands.wavelength):g}–{np.nanmax(bands.wavelength):g} nm"
            for bands in (Bands.of(data), target)
        )
        raise InputError(
            f"There is no spectral overlap between {source_of(data)} ({ours}) and {name} "
            f"({other}). Check the wavelengths and their unit, and correct them with "
            "wavelengths= (--wavelengths)."
        )
    if not covered.all():
        notify(
            f"Left out bands of {name} that {source_of(data)} does not cover: "
            f"{listing(band_labels(target)[~covered])}."
        )
    return np.flatnonzero(covered)


def resample_library(
    library: xr.DataArray, weights: np.ndarray, target: Bands, name: str
) -> xr.DataArray:
    """Apply (target, band) weights to a library; ``name`` is the target's, for messages."""
    usable = complete_bands(library)
    weights = without_bands(weights, usable)
    rows = _covered_rows(weights, library, target, name)
    return with_spectra(library, library.values[:, usable] @ weights[rows].T, target.take(rows))


def resample_image(
    image: xr.DataArray, weights: np.ndarray, target: Bands, name: str
) -> xr.DataArray:
    """Apply (target, band) weights to a normalised image, lazily."""
    rows = _covered_rows(weights, image, target, name)
    weights, target = weights[rows], target.take(rows)
    coarsest = np.fmax.reduce(np.where(weights > 0, Bands.of(image).resolution, np.nan), axis=1)
    bands = Bands(target.names, target.wavelength, target.fwhm, coarsest)
    result = map_bands(
        image, _resample, weights.astype(np.float32), bands, partial=True, strided=True
    )
    return result.assign_attrs(scale=image.attrs.get("scale", 1.0))


def _resample(pixels: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    result = np.empty((len(weights), pixels.shape[1]), np.float32)
    for row, out in zip(weights, result, strict=True):
        # One band at a time, a missing value reaches only the bands that are made from it.
        used = np.flatnonzero(row)
        span = slice(used[0], used[-1] + 1)
        np.matmul(row[used], pixels[span if row[span].all() else used], out=out)
    return [result]
