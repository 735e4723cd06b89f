"""Spectral libraries: spectra on (spectrum, band), each with its cover."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.decoding import HUGE, NEGATIVE_FILLS
from fracdask.cube.grid import source_of
from fracdask.cube.provenance import Provenance, with_provenance_of
from fracdask.cube.samples import class_names, training_locations, usable_samples
from fracdask.errors import InputError, listing, notify

PURE = 0.99  # the least fraction of one cover that makes a sample pure
BROAD_BANDS = 20  # the most that a sensor has which is no spectrometer


def make_library(
    spectra: np.ndarray,
    bands: Bands,
    covers: Sequence[str] | np.ndarray,
    names: Sequence[str] | np.ndarray | None = None,
    fields: Mapping[str, Any] | None = None,
    **attrs: Any,
) -> xr.DataArray:
    """Label (spectrum, band) values as a library.

    Without ``names``, each cover's spectra are numbered. ``fields`` are further facts of each
    spectrum, such as coarser classes or places.
    """
    covers = [str(cover) for cover in covers]
    if names is None:
        counts = dict.fromkeys(covers, 0)
        names = []
        for cover in covers:
            counts[cover] += 1
            names.append(f"{cover} {counts[cover]}")
    coords = {name: ("spectrum", np.asarray(values)) for name, values in (fields or {}).items()}
    labels = {"spectrum": [str(name) for name in names], "cover": ("spectrum", covers)}
    values = np.asarray(spectra, np.float64)
    return xr.DataArray(
        values, {**coords, **bands.coords(), **labels}, ("spectrum", "band"), attrs=attrs
    )


def with_spectra(library: xr.DataArray, spectra: np.ndarray, bands: Bands) -> xr.DataArray:
    """Give a library's spectra other values, on other bands."""
    covers, names = library["cover"].values, library["spectrum"].values
    changed = make_library(spectra, bands, covers, names, fields_of(library), **library.attrs)
    return with_provenance_of(library, changed)


def fields_of(library: xr.DataArray) -> dict[str, np.ndarray]:
    """Collect the facts of each spectrum, other than its name and cover."""
    along = library.dims[:1]
    return {
        str(name): coordinate.values
        for name, coordinate in library.coords.items()
        if coordinate.dims == along and name not in (*along, "cover")
    }


def covers_of(library: xr.DataArray) -> tuple[list[str], np.ndarray]:
    """List a library's covers in order of appearance, and each spectrum's place in that list."""
    covers = library["cover"].values.tolist()
    places = {cover: place for place, cover in enumerate(dict.fromkeys(covers))}
    return list(places), np.array([places[cover] for cover in covers], np.int64)


def as_library(library: xr.DataArray | xr.Dataset) -> xr.DataArray:
    """Normalise a library made anywhere; without ``cover``, each spectrum is a cover.

    Samples make a library too: those with a label, or those that are purely one cover.
    """
    if isinstance(library, xr.Dataset) and "sample" in library.dims:
        return _from_samples(library)
    if not isinstance(library, xr.DataArray) or library.ndim != 2 or "band" not in library.dims:
        raise InputError(
            "A library is a DataArray on (spectrum, band). Open a file with fd.open_library."
        )
    library = library.transpose(..., "band")
    source = source_of(library, "the library")
    if library.size == 0:
        raise InputError(f"There are no spectra in {source}. Check the selection.")
    names = library[library.dims[0]].values
    covers = (
        np.broadcast_to(library["cover"].values, len(names)) if "cover" in library.coords else names
    )
    if (unnamed := np.equal(covers := class_names(covers), np.array(None))).any():
        raise InputError(
            f"{source} gives no cover for {listing(names[unnamed])}. Give each one, or remove them."
        )
    spectra, attrs = without_fills(library.values), {**library.attrs, "source": source}
    normal = make_library(spectra, _bands(library), covers, names, fields_of(library), **attrs)
    return with_provenance_of(library, normal)


def without_fills(spectra: np.ndarray) -> np.ndarray:
    """Put NaN for codes of no data, such as -9999 and the -1.23e34 of USGS libraries."""
    fills = np.isin(spectra, NEGATIVE_FILLS)
    return np.where(fills | (np.abs(spectra) > HUGE), np.nan, spectra)


def zeroed_bands(spectra: np.ndarray) -> np.ndarray:
    """Flag the bands of a spectrometer that are blanked with 0 in every (spectrum, band) row."""
    zeroed = ((spectra == 0).sum(axis=0) > 1) & ~np.nan_to_num(spectra).any(axis=0)
    return zeroed & (zeroed.size > BROAD_BANDS) & (2 * zeroed.sum() < zeroed.size)


def _bands(library: xr.DataArray) -> Bands:
    bands = Bands.of(library)
    if "wavelength" not in library.coords and library["band"].dtype.kind == "f":
        bands = replace(bands, wavelength=library["band"].values.astype(np.float64))
    return bands.in_nanometres().recognised()


def _from_samples(samples: xr.Dataset) -> xr.DataArray:
    samples = usable_samples(samples)
    if "label" in samples:
        covers = samples["label"].values
    elif "fraction" in samples:
        pure = samples["fraction"].values.max(axis=1) >= PURE
        if not pure.any():
            raise InputError(
                f"None of the {pure.size} samples is purely one cover, so they make no library. "
                "Train on them as they are, with fd.train."
            )
        if not pure.all():
            notify(
                f"Left {np.sum(~pure)} of {pure.size} samples out of the library: they are mixed."
            )
        samples = samples.isel(sample=pure)
        places = samples["fraction"].values.argmax(axis=1)
        samples = samples.isel(sample=np.argsort(places, kind="stable"))
        covers = samples["cover"].values[np.sort(places)]
    else:
        raise InputError("A library needs samples with a label or a fraction, not a quantity.")
    fields = {name: samples[name].values for name in ("x", "y", "group") if name in samples.coords}
    spectra, bands = samples["features"].values, Bands.of(samples)
    library = make_library(spectra, bands, covers, None, fields, source="the samples")
    training = training_locations(samples)
    return library if training is None else Provenance(training).attach(library)


def complete_bands(library: xr.DataArray) -> np.ndarray:
    """Flag the bands that every spectrum has a value in, and name the others.

    Spectra that would cost the rest over half their bands are refused.
    """
    present = np.isfinite(library.values) & ~zeroed_bands(library.values)
    source = source_of(library)
    filled, complete = present.any(axis=0), present.all(axis=0)
    if 2 * complete.sum() <= filled.sum():
        gaps = (~present[:, filled]).sum(axis=1)
        worst = library["spectrum"].values[gaps >= gaps.max() / 2]
        raise InputError(
            f"{source}: only {complete.sum()} of {complete.size} bands have a value in every "
            f"spectrum. Fill or remove the spectra with most gaps (NaN): {listing(worst)}."
        )
    labels = band_labels(Bands.of(library))
    if not filled.all():
        notify(f"{source}: left out bands that are empty throughout: {listing(labels[~filled])}.")
    if (partial := filled & ~complete).any():
        lacking = library["spectrum"].values[~present[:, partial].all(axis=1)]
        notify(
            f"{source}: left out bands that have no value (NaN) in {listing(lacking)}: "
            f"{listing(labels[partial])}."
        )
    return complete


def band_labels(bands: Bands) -> np.ndarray:
    """Name bands for a message, with their wavelengths where the names do not tell."""
    return np.array(
        [
            name if np.isnan(centre) or f"{centre:g}" in name else f"{name} ({centre:g} nm)"
            for name, centre in zip(bands.names, bands.wavelength, strict=True)
        ]
    )
