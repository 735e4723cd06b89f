"""Simulating another sensor's bands from an image or a library."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands, to_nanometres
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.images import as_image, make_image
from fracdask.cube.libraries import as_library, band_labels, complete_bands, with_spectra
from fracdask.cube.mapper import PixelFunction, map_pixels
from fracdask.cube.maps import Layer
from fracdask.cube.probe import drop_empty_bands
from fracdask.cube.sensors import SENSORS
from fracdask.errors import InputError, listing, notify, unknown
from fracdask.io.tables import read_table
from fracdask.unmixing.responses import Response, Sampling, band_weights, without_bands

_SENSORS = {
    **SENSORS,
    # Its 60 m bands measure the atmosphere, and products open without them.
    "sentinel-2": {name: b for name, b in SENSORS["sentinel-2"].items() if b.resolution < 60},
    "landsat": SENSORS["landsat-8"],
}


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
            f"one column a band, above zero somewhere. This one has {listing(table.columns)}."
        )
    wavelength = to_nanometres(table.index)
    responses = [Response.tabulated(wavelength, own) for own in table.to_numpy(np.float64).T]
    centres, widths = np.round([(own.centre, own.fwhm) for own in responses], 1).T
    return Bands.named(table.columns, wavelength=centres, fwhm=widths), responses


def _covered_rows(weights: np.ndarray, data: xr.DataArray, target: Bands, name: str) -> np.ndarray:
    covered = weights.any(axis=1)
    if not covered.any():
        own, other = (
            f"{np.nanmin(bands.wavelength):g}–{np.nanmax(bands.wavelength):g} nm"
            for bands in (Bands.of(data), target)
        )
        raise InputError(
            f"There is no spectral overlap between {source_of(data)} ({own}) and {name} "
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
    from scipy.sparse import csr_array

    rows = _covered_rows(weights, image, target, name)
    weights, target = weights[rows], target.take(rows)
    coarsest = np.fmax.reduce(np.where(weights > 0, Bands.of(image).resolution, np.nan), axis=1)
    bands = Bands(target.names, target.wavelength, target.fwhm, coarsest)
    result = map_bands(image, _resample, csr_array(weights, dtype=np.float32), bands, partial=True)
    return result.assign_attrs(scale=image.attrs.get("scale", 1.0))


def map_bands(
    image: xr.DataArray, function: PixelFunction, payload: Any, bands: Bands, partial: bool = False
) -> xr.DataArray:
    """Map a function that gives other ``bands`` over a normalised image, as `map_pixels` does."""
    layers = [Layer("image", "band", bands.names)]
    data = map_pixels(image, function, payload, layers, partial=partial)["image"].data
    result = make_image(data, Grid.of(image), bands, source=source_of(image))
    return result.assign_coords(time=image["time"].variable) if "time" in image.coords else result


def _resample(pixels: np.ndarray, weights: Any) -> list[np.ndarray]:
    # Sparse weights let a missing value reach only the bands that are made from it.
    return [weights @ pixels]
