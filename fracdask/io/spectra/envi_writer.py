"""Writing a library as ENVI does, with its classes in a CSV where the EnMAP-Box has them."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.libraries import as_library, fields_of
from fracdask.errors import InputError
from fracdask.io.spectra.envi import WRITTEN_HERE, side_table
from fracdask.io.spectra.spectral_tables import SPECTRA_NAMES
from fracdask.io.tables.table_writer import with_record, write_table


def library_files(path: Path) -> list[str]:
    """Name the files of a library, and refuse to take the name of another's header or table."""
    header, table = (path.expanduser().with_suffix(end) for end in (".hdr", ".csv"))
    for file in (header, table):
        if file.exists() and (
            not file.with_name(path.name).exists()
            or (file == table and side_table(file, "utf-8-sig") is None)
        ):
            raise InputError(
                f"{path.name} needs the name {file} for a part of itself, and another file has "
                "that name. Choose another path."
            )
    return [path.name, header.name, table.name]


def write_envi_library(data: Any, path: Path) -> None:
    """Write a library, or samples that make one."""
    if not isinstance(data, xr.Dataset) or {"spectrum", "sample"}.isdisjoint(data.dims):
        raise InputError(f"{path.name}: only a library, or samples of pure covers, can be a .sli.")
    library = as_library(data if "sample" in data.dims else next(iter(data.values())))
    bands, names = Bands.of(library), library["spectrum"].values
    header: dict[str, Any] = {
        "description": [WRITTEN_HERE],
        "samples": len(bands),
        "lines": len(library),
        "bands": 1,
        "header offset": 0,
        "file type": "ENVI Spectral Library",
        "data type": 5,
        "interleave": "bsq",
        "byte order": 0,
        "band names": bands.names,
        SPECTRA_NAMES: names,
    }
    if np.isfinite(bands.wavelength).any():
        header |= {"wavelength units": "Nanometers", "wavelength": bands.wavelength}
    if np.isfinite(bands.fwhm).any():
        header["fwhm"] = bands.fwhm
    lines = (f"{key} = {_spelled(value)}\n" for key, value in header.items())
    path.with_suffix(".hdr").write_text("".join(["ENVI\n", *lines]), encoding="utf-8")
    path.write_bytes(library.values.astype("<f8").tobytes())
    classes = {SPECTRA_NAMES: names, "cover": library["cover"].values, **fields_of(library)}
    write_table(with_record(pd.DataFrame(classes), data), path.with_suffix(".csv"))


def _spelled(value: Any) -> str:
    """Spell a value of a header, whose lists have no way to quote a comma or a brace."""
    if isinstance(value, int | str):
        return str(value)
    items = (" ".join(re.sub(r"[,{}]", ";", str(item)).split()) for item in value)
    return "{" + ", ".join(items) + "}"
