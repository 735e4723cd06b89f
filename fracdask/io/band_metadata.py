"""What a raster file says about its bands."""

import re

import numpy as np
import rasterio

from fracdask.cube.bands import Bands, numbered_names, to_nanometres
from fracdask.cube.decoding import HUGE, BandCoding


def _numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?", text)]


def _per_band(dataset: rasterio.DatasetReader, key: str) -> np.ndarray:
    """Read a number for each band from its tags or the ENVI header; NaN where there is none."""
    listed = _numbers(dataset.tags(ns="ENVI").get(key, ""))
    if len(listed) == dataset.count:
        return np.array(listed)
    texts = (dataset.tags(index).get(key, "") for index in dataset.indexes)
    return np.array([(*_numbers(text), np.nan)[0] for text in texts])


def bands_of(dataset: rasterio.DatasetReader) -> Bands:
    """Read names and wavelengths; bands without distinct names are numbered."""
    # GDAL appends the wavelength to the names in an ENVI header.
    names = [
        re.sub(r"\s*\([\d.]+ ?\w*\)$", "", text or "").strip("'\" ")
        for text in dataset.descriptions
    ]
    numbered = numbered_names(dataset.indexes)
    names = [name or number for name, number in zip(names, numbered, strict=True)]
    stored = _per_band(dataset, "wavelength")
    unit = dataset.tags(1).get("wavelength_units") or dataset.tags().get("wavelength_units")
    wavelength = to_nanometres(stored, unit)
    return Bands.named(
        names if len(set(names)) == len(names) else numbered,
        wavelength=wavelength,
        fwhm=np.round(_per_band(dataset, "fwhm") * wavelength / stored, 6),
    )


def bad_bands(dataset: rasterio.DatasetReader) -> np.ndarray:
    """Flag the bands that a bad-band list marks."""
    return _per_band(dataset, "bbl") == 0


def codings_of(dataset: rasterio.DatasetReader) -> list[BandCoding]:
    """Read each band's no-data value, scale, offset and valid range."""
    header = dataset.tags(ns="ENVI")
    divisor = (*_numbers(header.get("reflectance_scale_factor", "")), 1.0)[0] or 1.0
    codings = []
    for position, nodata in enumerate(dataset.nodatavals):
        tags = {**dataset.tags(), **dataset.tags(position + 1)}
        limits = _numbers(tags.get("valid_range", ""))
        scale = dataset.scales[position]
        codings.append(
            BandCoding(
                None if nodata is None else () if np.isnan(nodata) else (nodata,),
                scale if scale != 1 else 1 / divisor,
                dataset.offsets[position],
                (limits[0], limits[1]) if len(limits) == 2 else (-HUGE, HUGE),
            )
        )
    return codings
