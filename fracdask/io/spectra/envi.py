"""Reading ENVI spectral libraries."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from fracdask.errors import InputError, listing
from fracdask.io.formats import TABLE_FORMATS, VECTOR_FORMATS, suffixes_of
from fracdask.io.spectra.spectral_tables import (
    SPECTRA_NAMES,
    Spectra,
    name_column,
    names_bands,
    numbered_bands,
)
from fracdask.io.tables.table_reader import column_key, read_table

_TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_DATA_SUFFIXES = (*suffixes_of("library"), ".dat", "")
WRITTEN_HERE = "Written by fracdask"


def _beside(path: Path, *suffixes: str) -> Path | None:
    """Find the file that has one of ``suffixes`` in place of the path's own, or after it."""
    endings = (case for suffix in suffixes for case in (suffix, suffix.upper()))
    paths = (Path(f"{base}{end}") for end in endings for base in (path.with_suffix(""), path))
    return next((other for other in paths if other != path and other.is_file()), None)


def envi_files(path: Path, encoding: str) -> tuple[Path, Path] | None:
    """Find a library's header and values from any of its files; None for a table of spectra."""
    suffix = path.suffix.lower()
    header = path if suffix == ".hdr" else _beside(path, ".hdr")
    data = _beside(path, *_DATA_SUFFIXES) if suffix in (".hdr", ".csv", ".json") else path
    if suffix == ".csv" and header and data and side_table(path, encoding) is not None:
        return header, data
    if suffix in (tables := suffixes_of(*TABLE_FORMATS, *VECTOR_FORMATS)):
        return None
    if header is None or data is None:
        raise InputError(
            f"{path} has no {'.sli' if header else '.hdr'} file beside it. A library is an ENVI "
            f".sli with its .hdr, or a table ({listing(tables)})."
        )
    return header, data


def side_table(path: Path, encoding: str) -> pd.DataFrame | None:
    """Read a table of classes; None where the file is a second copy of the spectra."""
    table = read_table(path, encoding=encoding)
    return None if names_bands(table) else table


def read_envi_library(header_path: Path, data_path: Path, encoding: str) -> Spectra:
    """Read the values, the bands, and the classes in the header and in a side table."""
    try:
        text = re.sub(r"(?m)^\s*;.*$", "", header_path.read_text(encoding))
    except UnicodeError:
        raise InputError(f"{header_path} is not UTF-8 text. Pass its encoding=.") from None
    header = {
        column_key(key): [" ".join(item.split()) for item in value.strip().strip("{}").split(",")]
        for key, value in re.findall(r"(?m)^([^=\n]+)=[ \t]*(\s*\{[^}]*\}|.*)", text)
    }
    try:
        if int(header.get("bands", ["1"])[0]) != 1:
            raise InputError(
                f"{data_path} is an image, not a spectral library. Make a library of it with "
                "fd.endmembers."
            )
        values = _values(header, data_path)
        lists = {
            key: np.array([item for item in header[key] if item], np.float64)
            for key in ("wavelength", "fwhm", "bbl")
            if key in header
        }
        divisor = float(header.get("reflectance scale factor", ["1"])[0]) or 1.0
    except InputError:
        raise
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{header_path} is not the header of an ENVI spectral library: {error} is missing or "
            "wrong. Export the library again."
        ) from None
    lengths = {str(key): (len(items), values.shape[1]) for key, items in lists.items()}
    lengths |= {
        key: (len(items), len(values))
        for key, items in header.items()
        if key.endswith(SPECTRA_NAMES)
    }
    for key, (found, needed) in lengths.items():
        if found != needed:
            raise InputError(
                f"{header_path} lists {found} values of '{key}' where there should be {needed}. "
                "Correct the header; names must not hold commas."
            )
    unit = header.get("wavelength units", [""])[0]
    bands = numbered_bands(values.shape[1], lists.get("wavelength"), lists.get("fwhm"), unit)
    if header.get("description") == [WRITTEN_HERE] and len(header["band names"]) == len(bands):
        bands = bands.renamed(header["band names"])  # other programs put anything there
    columns = {key: items for key, items in header.items() if key.endswith(SPECTRA_NAMES)}
    fields = pd.DataFrame(columns, index=range(len(values)))
    if (side := _beside(data_path, ".csv")) and (table := side_table(side, encoding)) is not None:
        fields = _joined(fields, table, side)
    return Spectra(
        values, bands, fields, 1 / divisor, lists["bbl"] != 0 if "bbl" in lists else None
    )


def _values(header: dict[str, list[str]], path: Path) -> np.ndarray:
    count, length = int(header["lines"][0]), int(header["samples"][0])
    offset, order = (int(header.get(key, ["0"])[0]) for key in ("header offset", "byte order"))
    dtype = np.dtype((">" if order else "<") + _TYPES[int(header["data type"][0])])
    needed = offset + count * length * dtype.itemsize
    if path.stat().st_size != needed:
        raise InputError(
            f"{path} has {path.stat().st_size:,} bytes, but its header describes {needed:,}. It is "
            "cut short, or the header is another library's. Copy both again."
        )
    stored = np.fromfile(path, dtype, offset=offset).reshape(count, length)
    ignored = float(header.get("data ignore value", ["nan"])[0])
    return np.where(stored == ignored, np.nan, stored.astype(np.float64))


def _joined(fields: pd.DataFrame, table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Add a side table's columns by the spectra's names, or by row where names cannot tell."""
    key = name_column(table)
    if key is not None and SPECTRA_NAMES in fields:
        # ENVI has no way to write a comma in a name, so writers put something else there.
        wanted, listed_names = (
            [re.sub(r"[\s,;{}_-]+", " ", str(name)).casefold() for name in names]
            for names in (fields[SPECTRA_NAMES], table[key])
        )
        if wanted != listed_names:
            if unclear := [name for name in wanted if listed_names.count(name) != 1]:
                raise InputError(
                    f"{path} must have one row for each spectrum of the library beside it, but "
                    f"has none or several for {listing(unclear)}. Correct its column '{key}'."
                )
            table = table.iloc[[listed_names.index(name) for name in wanted]]
        spelled, table = table[key].astype(str).to_numpy(), table.drop(columns=key)
        quoted = [bool(re.search("[,{}]", name)) for name in spelled]
        fields = fields.assign(**{SPECTRA_NAMES: fields[SPECTRA_NAMES].mask(quoted, spelled)})
    if len(table) != len(fields):
        raise InputError(
            f"{path} has {len(table)} rows for the {len(fields)} spectra of the library beside it. "
            f"Give it a column '{SPECTRA_NAMES}', or one row per spectrum."
        )
    return pd.concat([fields, table.reset_index(drop=True)], axis=1)
