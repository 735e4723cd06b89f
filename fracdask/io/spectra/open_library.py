"""Opening spectral libraries."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import guessed_nanometres
from fracdask.cube.libraries import band_labels, make_library, without_fills
from fracdask.cube.samples import class_names
from fracdask.errors import InputError, listing, notify, unknown
from fracdask.io.formats import suffixes_of
from fracdask.io.paths import PathLike, describe_source, expand, files_under, unrolled
from fracdask.io.spectra.envi import envi_files, read_envi_library
from fracdask.io.spectra.instruments import read_instrument_file
from fracdask.io.spectra.joining import in_order, joined
from fracdask.io.spectra.spectral_tables import Spectra, name_column, read_library_table
from fracdask.io.tables.table_reader import PROVENANCE_COLUMN, column_key, table_provenance
from fracdask.options import checked

_SINGLE_SPECTRA = (*suffixes_of("spectrum"), ".spectrum.txt")
_COVER_COLUMNS = ("cover", "class", "label", "land_cover", "landcover", "category", "material")


@checked
def open_library(
    source: PathLike | Sequence[PathLike] | pd.DataFrame,
    *,
    field: str | None = None,
    scale: float | None = None,
    wavelengths: Sequence[float] | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> xr.DataArray:
    """Open a spectral library.

    Parameters
    ----------
    source : path, glob, list of paths or pandas.DataFrame
        An ENVI library, with classes in its header or in a CSV of the same name; a GeoPackage of
        EnMAP-Box profiles; or a CSV, Excel or Parquet table with a spectrum in each row, in each
        column, or with one value a row. Or ``.asd``, ``.sed``, ``.sig``, ECOSTRESS and ENVI ASCII
        files, also as a folder of them.
    field : str, optional
        The column that names the cover. By default it is one called cover, class or the like, or
        else the first that groups spectra. With none, each spectrum is its own cover.
    scale : float, optional
        Multiplies the stored values, in place of the file's own factor.
    wavelengths : sequence of float, optional
        The centre of each band, in place of the file's own.
    decimal, encoding : str, optional
        A table's decimal mark, where it is ambiguous, and the encoding of its text.

    Returns
    -------
    xarray.DataArray
        On (spectrum, band), with the coordinate ``cover`` and one for each other column.

    Notes
    -----
    Headings of bands may be 450, 0.45, "450 nm", "X450" or "B02", and wavelengths that are all
    under 100 are micrometres. With a spectrum in each column, a column "wavelength" is needed and a
    row "class" may follow the names. With one value a row, the columns are "name", "wavelength" and
    "reflectance". ENVI's classes may be header lists that end in "spectra names", and its scale,
    no-data value, ``fwhm`` and ``bbl`` apply.

    Several files are interpolated to the wavelengths of the one with most bands, and those in
    several folders get the column "folder". Values at one wavelength are averaged, with no
    correction at the joins of detectors. Radiance and transmittance are refused.
    """
    if isinstance(source, pd.DataFrame):
        name, stored = "the table", _from_table(source, "the table", decimal, encoding)
    else:
        source = unrolled(source)
        name, paths = describe_source(source), _files(source)
        parts = [_read(path, decimal, encoding) for path in paths]
        stored = parts[0] if len(parts) == 1 else joined(parts, paths)
    scale = stored.scale if scale is None else scale
    if not 0 < scale < np.inf:
        raise InputError(f"The scale of {name} is {scale}. Give a factor above zero with scale=.")
    values, bands = stored.values, stored.bands
    if wavelengths is not None:
        if len(wavelengths) != len(bands):
            raise InputError(f"{name} has {len(bands)} bands, but {len(wavelengths)} wavelengths=.")
        bands = dataclasses.replace(bands, wavelength=guessed_nanometres(wavelengths))
    if stored.good is not None and not stored.good.all():
        notify(
            f"{name}: bands flagged bad are left out: {listing(band_labels(bands)[~stored.good])}."
        )
        values, bands = values[:, stored.good], bands.take(np.flatnonzero(stored.good))
    record = table_provenance(stored.fields, name)
    stored = stored._replace(fields=stored.fields.drop(columns=PROVENANCE_COLUMN, errors="ignore"))
    names, covers, fields = _describe(stored, field, name)
    library = make_library(
        values * scale, bands.recognised(), covers, names, fields, source=name, scale=scale
    )
    return library if record is None else record.attach(library)


def _files(source: PathLike | Sequence[PathLike]) -> list[Path]:
    """List the files that are named, and the single spectra in the folders that are."""
    paths = []
    for path in (Path(text).expanduser() for text in expand(source)):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        found = [path] if path.is_file() else map(Path, files_under(str(path)))
        paths += [f for f in found if f == path or f.name.lower().endswith(_SINGLE_SPECTRA)]
    if not paths:
        raise InputError(
            f"{describe_source(source)} holds no spectra ({listing(_SINGLE_SPECTRA)}). Name the "
            "library's file, or a pattern such as '*.txt'."
        )
    return paths


def _read(path: Path, decimal: str | None, encoding: str) -> Spectra:
    if (stored := read_instrument_file(path, encoding)) is not None:
        return in_order(_without_fills(stored), str(path))
    if files := envi_files(path, encoding):
        return _without_fills(read_envi_library(*files, encoding))
    return _from_table(path, str(path), decimal, encoding)


def _from_table(
    source: Path | pd.DataFrame, name: str, decimal: str | None, encoding: str
) -> Spectra:
    stored = _without_fills(read_library_table(source, name, decimal, encoding))
    return stored if pd.Index(stored.bands.wavelength).is_unique else in_order(stored, name)


def _without_fills(stored: Spectra) -> Spectra:
    return stored._replace(values=without_fills(stored.values))


def _field_key(column: object) -> str:
    """Reduce spellings such as 'Level_2' and ENVI's 'level 2 class spectra names' to one."""
    key = re.sub(r"(?<=\S)( class)?( spectra)?( names?)?$", "", column_key(column))
    return key.replace(" ", "_")


def _describe(
    stored: Spectra, field: str | None, source: str
) -> tuple[np.ndarray | None, np.ndarray, dict[str, np.ndarray]]:
    """Find the spectra's names, their covers, and their other facts."""
    table = stored.fields.dropna(axis=1, how="all")
    table = table.loc[:, ~table.columns.duplicated()]
    named = name_column(table)
    others = [column for column in table.columns if column != named]
    column = _default_field(table[others], source) if field is None else _find(table, field, source)
    if (column := column or named) is None:
        texts = [name for name in others if not pd.api.types.is_numeric_dtype(table[name])]
        if not texts:
            raise InputError(
                f"{source} does not name its spectra or their covers. Add a column called cover, "
                "or name one with field= (--field)."
            )
        column = named = texts[0]
    if (unnamed := table[column].isna() | (table[column] == "")).any():
        raise InputError(
            f"{source}: the column '{column}' is empty for spectrum "
            f"{listing(np.flatnonzero(unnamed) + 1)}. Give each a cover, or remove them."
        )
    fields = {
        _field_key(key): values.to_numpy() if values.dtype.kind in "biuf" else _texts(values)
        for key, values in table[others].items()
        if _field_key(key) not in ("cover", "spectrum", "band", "wavelength", "fwhm", "resolution")
    }
    return None if named is None else _texts(table[named]), class_names(table[column]), fields


def _texts(values: pd.Series) -> np.ndarray:
    return values.astype(object).fillna("").to_numpy(str)


def _find(table: pd.DataFrame, field: str, source: str) -> str:
    for key in (column_key, _field_key):
        if found := [column for column in table.columns if key(column) == key(field)]:
            return found[0]
    raise unknown(f"column of {source}:", field, table.columns)


def _default_field(table: pd.DataFrame, source: str) -> str | None:
    for wanted in _COVER_COLUMNS:
        if found := [column for column in table.columns if _field_key(column) == wanted]:
            return found[0]
    texts = table.select_dtypes(exclude=["number", "datetime"])
    grouping = [column for column, values in texts.items() if 1 < values.nunique() < len(values)]
    if grouping:
        notify(
            f"{source}: covers are taken from '{grouping[0]}'. To choose among its columns "
            f"({listing(table.columns)}), use field= (--field)."
        )
    return grouping[0] if grouping else None
