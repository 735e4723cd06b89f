"""Spectra as instruments and public libraries save them: ASD, .sed, .sig, ECOSTRESS, ENVI ASCII."""

import re
import struct
from pathlib import Path

import numpy as np
import pandas as pd

from fracdask.errors import InputError, listing
from fracdask.io.spectra.spectral_tables import SPECTRA_NAMES, Spectra, numbered_bands

_NUMBERS = re.compile(r"\s*[-+]?\.?\d[\d.,eE+-]*(\s+([-+]?\.?\d[\d.,eE+-]*|-?nan|-?inf))+\s*", re.I)
# The columns of a Spectral Evolution file that hold reflectance, with the factor to 0–1.
_SED_REFLECTANCE = {"Reflect. %": 0.01, "Reflect. [1.0]": 1.0, "Tgt./Ref. %": 0.01}
_ECOSTRESS_FACTS = ("type", "class", "subclass", "genus", "species")
_ASD_HEADER = 484
_ASD_FORMATS = {0: "<f4", 2: "<f8"}
_ASD_RAW, _ASD_REFLECTANCE = 0, 1


def read_instrument_file(path: Path, encoding: str) -> Spectra | None:
    """Read a file in one of these formats; give None for any other, such as a table."""
    suffix = path.suffix.lower()
    if suffix == ".asd":
        return _asd(path)
    if suffix not in (".sed", ".sig", ".txt"):
        return None
    try:
        text = path.read_text(encoding)
    except (UnicodeError, LookupError):
        raise InputError(f"{path} is not {encoding} text. Pass its encoding=.") from None
    if suffix != ".txt":
        return (_sed if suffix == ".sed" else _sig)(text, path)
    if text.lstrip().startswith("ENVI ASCII Plot File"):
        return _envi_plot(text, path)
    return _ecostress(text, path) if re.search(r"(?mi)^Y Units\s*:", text) else None


def _split(text: str, path: Path) -> tuple[list[str], np.ndarray]:
    """Return the lines of a header, and the (column, row) numbers under it."""
    lines = [line for line in text.splitlines() if line.strip()]
    first = next((i for i, line in enumerate(lines) if _NUMBERS.fullmatch(line)), None)
    if first is None:
        raise InputError(f"{path} holds no rows of wavelengths and values. Export it again.")
    rows = [line.replace(",", ".").split() for line in lines[first:]]
    for line, row in zip(lines[first:], rows, strict=True):
        if len(row) != len(rows[0]) or not _NUMBERS.fullmatch(line):
            raise InputError(
                f"{path}: '{line.strip()}' is not a row of {len(rows[0])} numbers. The file may be "
                "cut short; copy it again."
            )
    try:
        return lines[:first], np.array(rows, np.float64).T
    except ValueError as error:
        raise InputError(f"{path} cannot be read: {error}. Export it again.") from None


def _facts(header: list[str]) -> dict[str, str]:
    pairs = (line.partition(":") for line in header)
    return {key.strip().casefold(): value.strip() for key, _, value in pairs}


def _require_all(count: str, columns: np.ndarray, path: Path) -> None:
    if count.isdecimal() and columns.shape[1] < int(count):
        raise InputError(
            f"{path} has {columns.shape[1]} of the {count} values that its header promises. It is "
            "cut short; copy it again."
        )


def _not_reflectance(path: Path, holds: str) -> InputError:
    return InputError(
        f"{path} holds no reflectance, but {holds}. Export reflectance from the program that "
        "made it."
    )


def _one(
    wavelength: np.ndarray,
    values: np.ndarray,
    scale: float,
    name: str,
    unit: str = "",
    **facts: str,
) -> Spectra:
    bands = numbered_bands(len(wavelength), wavelength, unit=unit)
    return Spectra(values[None], bands, pd.DataFrame([{SPECTRA_NAMES: name, **facts}]), scale)


def _sed(text: str, path: Path) -> Spectra:
    header, columns = _split(text, path)
    headings = [heading.strip() for heading in (*header[-1:], "")[0].strip().split("\t")]
    found = [heading for heading in _SED_REFLECTANCE if heading in headings]
    if not found or "Wvl" not in headings or len(headings) != len(columns):
        raise _not_reflectance(path, f"the columns {listing(headings)}")
    _require_all(_facts(header).get("channels", ""), columns, path)
    wavelength, values = columns[[headings.index("Wvl"), headings.index(found[0])]]
    return _one(wavelength, values, _SED_REFLECTANCE[found[0]], path.stem)


def _sig(text: str, path: Path) -> Spectra:
    """Read the columns wavelength, reference, target and percent reflectance of Spectra Vista."""
    _, columns = _split(text, path)
    if len(columns) != 4:
        raise _not_reflectance(path, f"{len(columns)} columns in place of four")
    return _one(columns[0], columns[3], 0.01, path.stem)


def _ecostress(text: str, path: Path) -> Spectra:
    # A description may run over several lines, and hold numbers.
    end = re.search(r"(?mi)^Y Units\s*:.*", text)
    assert end is not None
    rest, columns = _split(text[end.end() :], path)
    facts = _facts([*text[: end.end()].splitlines(), *rest])
    if "reflect" not in (unit := facts["y units"].casefold()):
        raise _not_reflectance(path, unit)
    _require_all(facts.get("number of x values", ""), columns, path)
    scale = 0.01 if re.search("percent|%", unit) else 1.0
    kept = {key: facts[key] for key in _ECOSTRESS_FACTS if facts.get(key)}
    name, axis = facts.get("name") or path.stem, facts.get("x units", "")
    return _one(columns[0], columns[1], scale, name, axis, **kept)


def _envi_plot(text: str, path: Path) -> Spectra:
    header, columns = _split(text, path)
    # After a name, ENVI keeps the style and the colour of its line.
    labels = re.findall(r"(?m)^\s*Column \d+:\s*(.*?)\s*(?:(?:~~|##).*)?$", "\n".join(header))
    if len(labels) != len(columns):
        raise InputError(
            f"{path} names {len(labels)} columns and holds {len(columns)}. Export it again."
        )
    bands = numbered_bands(columns.shape[1], columns[0], unit=labels[0])
    return Spectra(columns[1:], bands, pd.DataFrame({SPECTRA_NAMES: labels[1:]}))


def _asd(path: Path) -> Spectra:
    """Divide an ASD file's target by its white reference; the first version holds the ratio."""
    content = path.read_bytes()
    if not re.match(rb"ASD|as[2-8]", content):
        raise InputError(f"{path} is no ASD file of versions 1 to 8. Export it as text.")
    try:
        kind, first, step, form, count = struct.unpack_from("<B4xffB4xH", content, 186)
        values = np.frombuffer(content, _ASD_FORMATS[form], count, _ASD_HEADER)
        reference = None
        if not content.startswith(b"ASD"):
            end = _ASD_HEADER + values.nbytes
            taken, description = struct.unpack_from("<h16xH", content, end)
            white = np.frombuffer(content, values.dtype, count, end + 20 + description)
            reference = white if taken else None
    except (KeyError, ValueError, struct.error):
        raise InputError(f"{path} is cut short or damaged. Copy it again.") from None
    if reference is not None and kind in (_ASD_RAW, _ASD_REFLECTANCE):
        values = values / np.where(reference > 0, reference, np.nan)
    elif kind != _ASD_REFLECTANCE or not content.startswith(b"ASD"):
        raise _not_reflectance(path, "radiance, or counts without a white reference")
    return _one(first + step * np.arange(count), values.astype(np.float64), 1.0, path.stem)
