"""Opening spectral libraries."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands, numbered_names, to_nanometres
from fracdask.cube.libraries import make_library
from fracdask.errors import InputError, require_choice
from fracdask.io.raster import PathLike

_ENVI_TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4"}


def open_library(
    source: PathLike, *, field: str | None = None, scale: float | None = None
) -> xr.DataArray:
    """Open a spectral library.

    Parameters
    ----------
    source : path
        An ENVI library, or a CSV with one row a spectrum and one column a band.
    field : str, optional
        The column that names the cover. By default each spectrum is its own cover.
    scale : float, optional
        Multiplies the stored values, in place of the file's own factor.

    Returns
    -------
    xarray.DataArray
        On (spectrum, band), with the coordinate ``cover``.
    """
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{source} does not exist. Check the path.")
    spectra, bands, fields, own_scale = (_csv if path.suffix.lower() == ".csv" else _envi)(path)
    field = field or ("cover" if "cover" in fields else fields.columns[0])
    require_choice(f"column of {source}:", field, list(fields))
    names = fields.iloc[:, 0].tolist()
    spectra = spectra * (own_scale if scale is None else scale)
    return make_library(spectra, bands, fields[field].tolist(), names, source=str(source))


def _csv(path: Path) -> tuple[np.ndarray, Bands, pd.DataFrame, float]:
    table = pd.read_csv(path)
    values = table.select_dtypes("number")
    wavelengths = pd.to_numeric(values.columns, errors="coerce")
    bands = Bands.named(values.columns, wavelength=to_nanometres(wavelengths))
    return values.to_numpy(np.float64), bands, table.drop(columns=values.columns), 1.0


def _envi(path: Path) -> tuple[np.ndarray, Bands, pd.DataFrame, float]:
    text = path.with_suffix(".hdr").read_text(encoding="utf-8", errors="replace")
    header = {
        key.strip().casefold(): [item.strip() for item in value.strip("{}").split(",")]
        for key, value in re.findall(r"^([^=\n]+)=\s*(\{[^}]*\}|.*)", text, re.MULTILINE)
    }
    count, length = int(header["lines"][0]), int(header["samples"][0])
    dtype = "<>"[int(header["byte order"][0])] + _ENVI_TYPES[int(header["data type"][0])]
    spectra = np.fromfile(path.with_suffix(".sli"), dtype, offset=int(header["header offset"][0]))
    wavelength = to_nanometres(header["wavelength"], header.get("wavelength units", [""])[0])
    bands = Bands.named(numbered_names(range(1, length + 1)), wavelength=wavelength)
    fields = pd.DataFrame({k: v for k, v in header.items() if k.endswith("spectra names")})
    if path.with_suffix(".csv").is_file():
        fields = fields.merge(pd.read_csv(path.with_suffix(".csv")), how="left")
    divisor = float(header.get("reflectance scale factor", [1])[0])
    return spectra.reshape(count, length), bands, fields, 1 / divisor
