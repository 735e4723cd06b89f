"""What a raster file says about its bands."""

import re

import numpy as np
import rasterio

from fracdask.cube.bands import Bands, numbered_names, to_nanometres
from fracdask.cube.decoding import COMMON_FILLS, HUGE, BandCoding
from fracdask.io.file_names import date_in

_DATE_TAGS = (
    "acquisitiondatetime", "acquisition_time", "acquisition_date", "date_acquired", "sensing_time",
    "rangebeginningdate", "datetime", "date", "time",
)  # fmt: skip


def _numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?", text)]


def _per_band(dataset: rasterio.DatasetReader, key: str, domain: str | None = None) -> np.ndarray:
    """Read a number for each band from its tags or the ENVI header; NaN where there is none."""
    listed = _numbers(dataset.tags(ns="ENVI").get(key, ""))
    if len(listed) == dataset.count:
        return np.array(listed)
    texts = (_folded(dataset.tags(index, ns=domain)).get(key, "") for index in dataset.indexes)
    return np.array([(*_numbers(text), np.nan)[0] for text in texts])


def _folded(*tags: dict[str, str]) -> dict[str, str]:
    return {key.lower(): value for own in tags for key, value in own.items()}


def bands_of(dataset: rasterio.DatasetReader) -> Bands:
    """Read names and wavelengths; bands without distinct names are numbered."""
    # GDAL appends the wavelength to the names in an ENVI header.
    names = [
        re.sub(r"\s*\([\d.]+ ?\w*\)$", "", text or "").strip("'\" ")
        for text in dataset.descriptions
    ]
    numbered = numbered_names(dataset.indexes)
    names = [name or number for name, number in zip(names, numbered, strict=True)]
    stored, widths = _per_band(dataset, "wavelength"), _per_band(dataset, "fwhm")
    unit = _folded(dataset.tags(), dataset.tags(1)).get("wavelength_units")
    if np.isnan(stored).all():  # GDAL's own place for them
        stored = _per_band(dataset, "central_wavelength_um", "IMAGERY")
        widths, unit = _per_band(dataset, "fwhm_um", "IMAGERY"), "um"
    stored[stored <= 0] = np.nan
    wavelength = to_nanometres(stored, unit)
    return Bands.named(
        names if len(set(names)) == len(names) else numbered,
        wavelength=wavelength,
        fwhm=np.round(widths * wavelength / stored, 6),
        resolution=_per_band(dataset, "native_resolution"),
    )


def bad_bands(dataset: rasterio.DatasetReader) -> np.ndarray:
    """Flag the bands that a bad-band list marks."""
    return _per_band(dataset, "bbl") == 0


def codings_of(dataset: rasterio.DatasetReader) -> list[BandCoding]:
    """Read each band's no-data value, scale, offset and valid range."""
    header = dataset.tags(ns="ENVI")
    divisor = (*_numbers(header.get("reflectance_scale_factor", "")), 1.0)[0] or 1.0
    shared, scales, offsets = dataset.tags(), dataset.scales, dataset.offsets
    modis = re.search(
        r"M[OY]D13[QAC]\d", dataset.name.rpartition("/")[2] + shared.get("SHORTNAME", "")
    )
    codings = []
    for position, nodata in enumerate(dataset.nodatavals):
        tags = _folded(shared, dataset.tags(position + 1))
        limits = _numbers(tags.get("valid_range", "")) or [
            (*_numbers(tags.get(key, "")), default)[0]
            for key, default in (("valid_min", -HUGE), ("valid_max", HUGE))
        ]
        fills: tuple[float, ...] | None
        fills = None if nodata is None else () if np.isnan(nodata) else (nodata,)
        scale = scales[position] if scales[position] not in (0, 1) else 1 / divisor
        if modis:  # its scale of 10,000 is a divisor, and its fill often goes undeclared
            scale = 1 / scale if scale > 1 else scale
            fills = tuple(dict.fromkeys((-3000, *(COMMON_FILLS if fills is None else fills))))
        valid = (limits[0], limits[1]) if len(limits) == 2 else (-HUGE, HUGE)
        codings.append(BandCoding(fills, scale, offsets[position], valid))
    return codings


def date_of(dataset: rasterio.DatasetReader) -> np.datetime64 | None:
    """Read the day of observation. TIFFTAG_DATETIME is not it: that is when the file was made."""
    tags = _folded(*(dataset.tags(ns=domain) for domain in (None, "ENVI", "IMAGERY")))
    dates = (date_in(tags[key]) for key in _DATE_TAGS if key in tags)
    return next((date for date in dates if date is not None), None)
