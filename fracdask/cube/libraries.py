"""Spectral libraries: spectra on (spectrum, band), each with its cover."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.grid import source_of
from fracdask.errors import InputError


def make_library(
    spectra: np.ndarray, bands: Bands, covers: Sequence[str], names: Sequence[str], **attrs: Any
) -> xr.DataArray:
    """Label (spectrum, band) values as a library."""
    coords = {**bands.coords(), "spectrum": list(names), "cover": ("spectrum", list(covers))}
    return xr.DataArray(np.asarray(spectra, np.float64), coords, ("spectrum", "band"), attrs=attrs)


def as_library(library: xr.DataArray) -> xr.DataArray:
    """Normalise a library made anywhere; without ``cover``, each spectrum is a cover."""
    if not isinstance(library, xr.DataArray) or library.ndim != 2 or "band" not in library.dims:
        raise InputError(
            "A library is a DataArray on (spectrum, band). Open a file with fd.open_library."
        )
    library = library.transpose(..., "band")
    names = [str(name) for name in library[library.dims[0]].values]
    covers = (
        [str(cover) for cover in library["cover"].values] if "cover" in library.coords else names
    )
    bands = Bands.of(library).recognised()
    return make_library(
        library.values, bands, covers, names, source=source_of(library, "the library")
    )
