"""Finding the spectra in a table, however it is laid out."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.cube.bands import Bands, band_key, guessed_nanometres, numbered_names
from fracdask.cube.sensors import COLOURS
from fracdask.errors import InputError, listing
from fracdask.io.formats import VECTOR_FORMATS, format_of
from fracdask.io.paths import PathLike
from fracdask.io.tables.numbers import Cells
from fracdask.io.tables.table_reader import column_key, number_column, read_table

SPECTRA_NAMES = "spectra names"  # as ENVI calls them
_NAME_COLUMNS = (SPECTRA_NAMES, "spectrum", "spectra", "spectrum name", "name", "names")
_UNIT = r"[\s_]*[(\[]?(?:nm|[uµμ]m|(?:nano|micro)met(?:er|re)s?|microns?)?[)\]]?"
# Factors that bring the rarer units of ENVI headers to micrometres or nanometres.
_MILLIMETRES = dict.fromkeys(("millimeter", "millimetre", "mm"), 1e3)
_UNITS = {**_MILLIMETRES, "centimeter": 1e4, "cm": 1e4, "angstrom": 0.1}
_NUMBERED = re.compile(
    rf"(?:x|r|wl|wvl|nm|refl?|reflectance)?[\s_]*(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?){_UNIT}"
)
_AXIS = re.compile(rf"(?:(?:wave ?lengths?|wl|wvl|wave|lambda|λ){_UNIT}|nm|[uµμ]m|bands?)")
_COORDINATES = ("x", "y", "lon", "lat", "longitude", "latitude")
_IDENTIFIERS = ("code", "id", "fid", "index", "column 1")
_FACTS = (*_NAME_COLUMNS, *_COORDINATES, *_IDENTIFIERS, "cover", "class", "label")
_SPOILT_BAND = re.compile(r"column \d+|nan|n/a|-?inf(inity)?|#.*|.*\d{3}.*")


class Spectra(NamedTuple):
    """What a library's file holds: (spectrum, band) values, and a row of fields a spectrum."""

    values: np.ndarray
    bands: Bands
    fields: pd.DataFrame
    scale: float = 1.0
    good: np.ndarray | None = None  # the bands that are not flagged bad


def name_column(table: pd.DataFrame) -> Any:
    """Find the column that names the spectra, or None."""
    keys = {column_key(column): column for column in table.columns}
    return next((keys[key] for key in _NAME_COLUMNS if key in keys), None)


def numbered_bands(count: int, wavelength: Any, fwhm: Any = None, unit: str | None = "") -> Bands:
    """Describe bands without names; values that only count them are no wavelengths."""
    names, unit = numbered_names(range(1, count + 1)), (unit or "").casefold()
    if wavelength is None or unit.startswith(("index", "band")):
        return Bands.named(names)
    wavelength = np.asarray(wavelength, np.float64)
    if wavelength[0] in (0, 1) and (np.diff(wavelength) == 1).all():
        return Bands.named(names)
    if unit.startswith("wavenumber"):
        converted = 1e7 / wavelength
    else:  # the values tell micrometres from nanometres more surely than a label does
        converted = guessed_nanometres(wavelength * _UNITS.get(unit.removesuffix("s"), 1))
    fwhm = None if fwhm is None else np.round(fwhm * converted / wavelength, 6)
    return Bands.named(names, wavelength=converted, fwhm=fwhm)


def read_library_table(
    source: PathLike | pd.DataFrame, name: str, decimal: str | None, encoding: str
) -> Spectra:
    """Read spectra in rows, in columns, one value a row, or as profiles."""
    if isinstance(source, pd.DataFrame):
        index = source.index
        plain = index.name is None and index.dtype.kind in "iu" and index.min() < 300
        table = read_table(source if plain else source.reset_index())
    elif format_of(source) in VECTOR_FORMATS:
        table = _attributes(Path(source).expanduser())
    else:
        table = read_table(source, decimal=decimal, encoding=encoding)
    table = pd.DataFrame(table).drop(columns="geometry", errors="ignore")
    if table.empty:
        raise InputError(f"{name} holds no spectra.")
    for column, values in table.items():
        if values.dtype.kind == "O" and (profiles := [_profile(cell) for cell in values])[0]:
            return _from_profiles(profiles, table.drop(columns=column), name)
    table = _with_first_row(table, name)
    axis = _axis(table)
    if axis is None:
        return _from_rows(table, name)
    if table.iloc[:, axis].duplicated().mean() >= 0.4:
        return _from_cells(table, axis, name)
    return _from_columns(table, axis, name)


def _with_first_row(table: pd.DataFrame, source: str) -> pd.DataFrame:
    """Put back a first row of values that, in a file without headings, was taken for them."""
    texts = table.columns.astype(str).str.replace(",", ".")
    first = pd.to_numeric(texts, errors="coerce").to_numpy(np.float64)
    if len(table) < 2 or np.isnan(first).any() or not all(d.kind in "iuf" for d in table.dtypes):
        return table
    values = np.vstack([first, table.to_numpy(np.float64)])
    steps = np.diff(values[:, 0])
    if not ((steps >= 0).all() or (steps <= 0).all()):
        return table
    stem, count = Path(source).stem, len(first) - 1
    names = [stem] if count == 1 else [f"{stem} {i + 1}" for i in range(count)]
    return pd.DataFrame(values, columns=["wavelength", *names])


def _attributes(path: Path) -> pd.DataFrame:
    import pyogrio

    try:
        layers = [layer for layer, _ in pyogrio.list_layers(path) if layer != "layer_styles"]
        if len(layers) != 1:
            raise InputError(
                f"{path} has the layers {listing(layers)}. Read the library's with "
                "geopandas.read_file and pass that."
            )
        return read_table(pyogrio.read_dataframe(path, layer=layers[0], read_geometry=False))
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def _profile(cell: Any) -> dict[str, Any] | None:
    """Decode an EnMAP-Box profile: JSON with ``y``, and maybe ``x``, ``xUnit``, ``bbl``."""
    try:
        profile = json.loads(cell) if isinstance(cell, str | bytes) else cell
    except ValueError:
        return None
    return profile if isinstance(profile, dict) and "y" in profile else None


def _from_profiles(profiles: list[Any], fields: pd.DataFrame, source: str) -> Spectra:
    layouts = [profile and (len(profile["y"]), list(profile.get("x", ()))) for profile in profiles]
    if odd := [row + 1 for row, layout in enumerate(layouts) if layout != layouts[0]]:
        raise InputError(
            f"{source}: the profile is empty, or on other bands than the first, in row "
            f"{listing(odd)}. Remove those rows, or save each sensor's profiles apart."
        )
    values = np.array([profile["y"] for profile in profiles], np.float64)
    good = np.array([profile.get("bbl", np.ones(values.shape[1])) for profile in profiles]) != 0
    bands = numbered_bands(values.shape[1], profiles[0].get("x"), unit=profiles[0].get("xUnit"))
    return Spectra(np.where(good, values, np.nan), bands, fields, good=good.any(axis=0))


def _wavelength(label: object) -> float:
    match = _NUMBERED.fullmatch(re.sub(r"(?<=\d)[\s'](?=\d{3})", "", column_key(label)))
    return float(match[1].replace(",", ".")) if match else np.nan


def _is_band(label: object) -> bool:
    key = band_key(label)
    named = key in COLOURS or bool(re.fullmatch(r"(b|band|channel)\d+a?", key))
    return named or not np.isnan(_wavelength(label))


def _bands(labels: list[Any], source: str, fwhm: np.ndarray | None = None) -> Bands:
    wavelength = np.array([_wavelength(label) for label in labels])
    if (wavelength >= 100).any():  # 1,610 is the same band, read as micrometres or as grouped
        grouped = [bool(re.search(r"(?<!\d)\d[.,]\d{3}(?![\deE])", str(text))) for text in labels]
        wavelength = np.where(grouped, np.round(wavelength * 1000), wavelength)
    if np.isnan(wavelength).any():
        if (keys := pd.Index(labels)).has_duplicates:
            raise InputError(
                f"{source} has the band {listing(keys[keys.duplicated()])} twice. Keep one."
            )
        return Bands.named(labels)
    bands = numbered_bands(len(labels), wavelength, fwhm)
    if (odd := (bands.wavelength < 200) | (bands.wavelength > 50_000)).any():
        raise InputError(
            f"{source}: {listing(np.array(labels)[odd])} cannot be wavelengths. Give every band "
            "one, all in nanometres or all in micrometres."
        )
    return bands


def _axis(table: pd.DataFrame) -> int | None:
    """Find the column that lists the bands, in a table that has them in rows."""
    for place, column in enumerate(table.columns):
        if _AXIS.fullmatch(column_key(column)):
            return place
    first = table.iloc[:, 0]
    if sum(map(_is_band, table.columns[1:])) > 1 or 2 * first.map(_is_band).sum() <= len(first):
        return None
    wavelength = first.map(_wavelength).dropna()
    measured = (wavelength >= 300).all() or (
        wavelength.between(0.3, 15).all() and (wavelength % 1).any()
    )
    return 0 if measured and wavelength.is_monotonic_increasing else None


def names_bands(table: pd.DataFrame) -> bool:
    """Tell whether a table has bands, as a table of classes has not."""
    return _axis(table) is not None or any(map(_is_band, table.columns))


def _numbers(table: pd.DataFrame, places: list[int], source: str) -> np.ndarray:
    """Read columns by position, as their names may repeat; gives (column, row)."""
    if all(kind.kind in "iuf" for kind in table.dtypes.iloc[places]):
        return table.iloc[:, places].to_numpy(np.float64, na_value=np.nan).T
    return np.array([number_column(table.iloc[:, [i]], table.columns[i], source) for i in places])


def _from_rows(table: pd.DataFrame, source: str) -> Spectra:
    places = [i for i, column in enumerate(table.columns) if _is_band(column)]
    numeric = [i for i, dtype in enumerate(table.dtypes) if dtype.kind in "iuf"]
    if not places:  # bands with names of the user's own
        places = [i for i in numeric if column_key(table.columns[i]) not in _FACTS]
    elif np.isnan(_wavelength(table.columns[places[0]])):  # and such bands among the known ones
        places = sorted({*places, *(i for i in numeric if places[0] < i < places[-1])})
    else:
        beside = (i for i in numeric if places[0] - 1 <= i <= places[-1] + 1 and i not in places)
        for label in table.columns[list(beside)]:
            if _SPOILT_BAND.fullmatch(key := column_key(label)) and key not in _FACTS:
                raise InputError(f"{source}: the column '{label}' has no wavelength. Correct it.")
    if not places:
        raise InputError(
            f"{source} has no spectra in its columns ({listing(table.columns)}). Name a column "
            "after each wavelength or band, or list those in a column called wavelength."
        )
    fields = table.iloc[:, [i for i in range(table.shape[1]) if i not in places]]
    bands = _bands(list(table.columns[places]), source)
    return Spectra(_numbers(table, places, source).T, bands, fields)


def _from_columns(table: pd.DataFrame, axis: int, source: str) -> Spectra:
    labels, keys = table.iloc[:, axis], [column_key(column) for column in table.columns]
    facts = re.compile(rf"(fwhm|bbl|column 1|index){_UNIT}|{_AXIS.pattern}")
    places = [i for i, key in enumerate(keys) if i != axis and not facts.fullmatch(key)]
    axes = [i for i, key in enumerate(keys) if _AXIS.fullmatch(key) and not key.startswith("band")]
    labels = table.iloc[:, axes[0]] if axes else labels
    # Rows such as "class, tree, tree, roof" hold facts of the spectra.
    texts = table.iloc[:, places].astype(object).fillna("").astype(str)
    cells = Cells(texts.to_numpy().ravel())
    numbers, blank = (flags.reshape(texts.shape) for flags in (cells.is_number, cells.missing))
    measured = numbers.any(axis=0) | blank.all(axis=0)  # other columns are remarks
    places, texts = np.array(places, int)[measured].tolist(), texts.loc[:, measured]
    known = labels.map(_is_band).to_numpy(bool)
    worded = ~(numbers | blank)[:, measured].all(axis=1)
    described = ~known & (worded | labels.map(column_key).isin(_FACTS).to_numpy())
    fields = texts[described].set_axis(labels[described].fillna("cover")).T
    fields = fields.assign(**{SPECTRA_NAMES: table.columns[places]})
    body = table[~described]
    if not places or body.empty:
        raise InputError(f"{source} needs a row for each band, and a column for each spectrum.")
    odd = ~described & (~known if 2 * known.sum() > len(body) else labels.isna().to_numpy())
    if odd.any():
        raise InputError(
            f"{source}, row {table.index[odd][0]}: '{labels[odd].iloc[0]}' in the column "
            f"'{labels.name}' is no wavelength or band. Correct it, or remove the row."
        )
    widths = [i for i, key in enumerate(keys) if key.startswith("fwhm")]
    fwhm = _numbers(body, widths, source)[0] if widths else None
    good = _numbers(body, [keys.index("bbl")], source)[0] != 0 if "bbl" in keys else None
    bands = _bands(labels[~described].tolist(), source, fwhm)
    return Spectra(_numbers(body, places, source), bands, fields.reset_index(drop=True), good=good)


def _from_cells(table: pd.DataFrame, axis: int, source: str) -> Spectra:
    others = table.drop(columns=table.columns[axis])
    called = [column for column in others if re.match("refl|value", column_key(column))]
    measured = (
        called or list(others.select_dtypes("floating")) or list(others.select_dtypes("number"))
    )
    keys = others.drop(columns=measured[-1:])
    spectrum = (
        keys.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()
        if keys.size
        else None
    )
    band, labels = pd.factorize(table.iloc[:, axis])
    if (
        len(measured) != 1
        or spectrum is None
        or band.min() < 0
        or pd.MultiIndex.from_arrays([spectrum, band]).has_duplicates
    ):
        raise InputError(
            f"{source} repeats its bands, so each row should hold one value of one spectrum. Give "
            "it a column called reflectance, and one called name that tells the spectra apart."
        )
    values = np.full((spectrum.max() + 1, len(labels)), np.nan)
    values[spectrum, band] = number_column(table, measured[0], source)
    return Spectra(values, _bands(list(labels), source), keys.drop_duplicates())
