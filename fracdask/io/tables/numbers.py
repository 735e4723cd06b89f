"""Numbers as people type them: decimal commas, grouped thousands, percent signs."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.errors import InputError

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-", "–", "—")
MISSING = [*_MISSING, *map(str.upper, _MISSING), "NaN"]
_DISTINCT_MEASUREMENTS = 100
_FIRST_LOOK = 8  # rows, in which most columns of text show that they are no numbers
_PLAIN = re.compile(r"-?\d+(\.(?!\d{3}$)\d+)?")  # most cells, and quick to tell
CODE = r"0\d|\d{16}"  # how a whole number begins that is no quantity
_SPACED = re.compile(r"[-+]?\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d*)?", re.ASCII)
_POINT = re.compile(r"[-+]?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+|(?=\.\d))(?:\.\d*)?(?:[eE][-+]?\d+)?")
_COMMA = re.compile(r"[-+]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+|(?=,\d))(?:,\d*)?(?:[eE][-+]?\d+)?")


def _readings(text: str) -> tuple[float, float]:
    """Read a cell with a decimal point and with a decimal comma; NaN where it is no number."""
    if plain := _PLAIN.fullmatch(text):
        return float(text), np.nan if plain[1] else float(text)
    digits = unicodedata.normalize("NFKC", text).removesuffix("%").strip().replace("−", "-")
    if _SPACED.fullmatch(digits):
        digits = re.sub("[ '’]", "", digits)
    return (
        float(digits.replace(",", "")) if _POINT.fullmatch(digits) else np.nan,
        float(digits.replace(".", "").replace(",", ".")) if _COMMA.fullmatch(digits) else np.nan,
    )


class Cells:
    """Cells of text, with the ways in which each reads as a number."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.texts = texts = np.asarray(texts, object)
        self.missing = np.array([text.lower() in _MISSING for text in texts], bool)
        self.in_percent = np.array([text.endswith("%") for text in texts], bool)
        readings = np.fromiter(map(_readings, texts), (np.float64, 2), len(texts))
        self.readings = readings.T / np.where(self.in_percent, 100, 1)
        self.is_number = ~np.isnan(self.readings).all(axis=0)
        self.numeric = self.is_number | self.missing

    def are_codes(self, cells: np.ndarray) -> bool:
        """Tell whole numbers that a float would merge, as 01 and 001, or long identifiers."""
        texts = self.texts[cells][~self.missing[cells]]
        return all(map(str.isdecimal, texts)) and any(map(re.compile(CODE).match, texts))


def _spellings(columns: dict[Any, pd.Series]) -> tuple[Cells, dict[Any, np.ndarray]]:
    """Read each spelling in some columns once; also give each cell's position among them."""
    flat, spellings = pd.factorize(pd.concat([pd.Series(dtype=str), *columns.values()]))
    codes = flat.reshape(len(columns), -1) if columns else []
    return Cells(spellings), dict(zip(columns, codes, strict=True))


def marks_in(readings: np.ndarray) -> set[str]:
    """Find the decimal marks that some cell can only be read with."""
    point, comma = ~np.isnan(readings)
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def as_numbers(
    column: pd.Series, readings: np.ndarray, marks: set[str], point_is_usual: bool, source: str
) -> np.ndarray:
    """Choose among a column's readings. One known mark settles cells such as 1,234."""
    point, comma = readings[0], readings[1]
    ambiguous = abs(point - comma) > 0
    if point_is_usual and "," not in marks:
        ambiguous &= abs(point) > abs(comma)
    if len(marks) != 1 and ambiguous.any():
        row = ambiguous.argmax()
        raise InputError(
            f"{source}, row {column.index[row]}: '{column.iloc[row]}' in the column "
            f"'{column.name}' may have a decimal mark or a thousands separator. Say which mark the "
            "file uses with decimal='.' or decimal=',', or save it without thousands separators."
        )
    preferred, other = (comma, point) if marks == {","} else (point, comma)
    return np.where(np.isnan(preferred), other, preferred)


class DecimalMarks(NamedTuple):
    """The mark that was ``given``, whether a point is usual in the format, and those ``seen``."""

    given: str | None
    point_is_usual: bool
    seen: frozenset[str] = frozenset()


def measurement_columns(
    top: pd.DataFrame, marks: DecimalMarks, *, whole: bool
) -> tuple[DecimalMarks, str, set[int]]:
    """Find, in a table's first rows, the columns of plain numbers that a parser can read itself.

    Returns the marks with those seen there, the mark to read by, and the columns. Columns of few
    values may be classes, whose spelling matters. They count only if these rows are the ``whole``
    table, and show that their numbers lose nothing.
    """
    texts = top.to_numpy(object).T
    flat, spellings = pd.factorize(texts.ravel())
    cells = Cells(spellings)
    codes = dict(zip(top, map(np.unique, flat.reshape(texts.shape)), strict=True))
    varied = {i for i, c in codes.items() if c.size > _DISTINCT_MEASUREMENTS}
    codes = {i: c for i, c in codes.items() if c.size and (whole or i in varied)}
    numeric = (c for c in codes.values() if cells.numeric[c].all())
    seen = frozenset().union(*(marks_in(cells.readings[:, c]) for c in numeric))
    settled = {marks.given} if marks.given else seen
    # While it is unsettled, the parser gets a mark that no cell has; such columns stay text.
    mark = next(iter(settled)) if len(settled) == 1 else "^"
    plain = rf"[-+]?\d*(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?" if len(settled) == 1 else r"[-+]?\d*"
    readable = np.fromiter(map(re.compile(plain).fullmatch, cells.texts), bool) | cells.missing
    values = cells.readings[int(mark == ",")]
    measured = {
        i
        for i, c in codes.items()
        if readable[c].all()
        and not cells.are_codes(c)
        and (i in varied or (not cells.missing[c].any() and np.unique(values[c]).size == c.size))
    }
    return marks._replace(seen=seen), mark, measured


def with_numbers(table: pd.DataFrame, source: str, marks: DecimalMarks) -> pd.DataFrame:
    """Convert the columns of stripped text that hold numbers; in the rest, blanks are missing."""
    columns = [column for _, column in table.items()]
    texts = {i: column for i, column in enumerate(columns) if column.dtype.kind not in "iuf"}
    cells, codes = _spellings({i: column.iloc[:_FIRST_LOOK] for i, column in texts.items()})
    cells, codes = _spellings({i: texts[i] for i, c in codes.items() if cells.numeric[c].all()})
    found = {i: marks_in(cells.readings[:, c]) for i, c in codes.items() if cells.numeric[c].all()}
    everywhere, alike = set(marks.seen).union(*found.values()), {}
    for i, column in enumerate(columns):
        if i in texts and i not in found:
            blank = column.isin(("", "NA", "#N/A"))
            columns[i] = column.astype(str).mask(blank) if blank.any() else column.astype(str)
            continue
        if i in found and cells.are_codes(pd.unique(codes[i])):
            columns[i] = column.astype(str).mask(cells.missing[codes[i]])
            continue
        if i in found:
            settled = {marks.given} if marks.given else found[i] or everywhere
            readings = cells.readings[:, codes[i]]
            values = as_numbers(column, readings, settled, marks.point_is_usual, source)
            if pair := _alike_as_numbers(column, codes[i], values):
                alike[column.name] = pair
        else:
            values = column.to_numpy(np.float64)
        whole = _are_integers(values[:_FIRST_LOOK]) and _are_integers(values)
        columns[i] = pd.Series(
            values.astype(np.int64) if whole else values, table.index, name=column.name
        )
    result = pd.concat(columns, axis=1)
    result.attrs["alike"] = alike
    result.attrs["percent_signs"] = [
        columns[i].name for i in found if cells.in_percent[codes[i]].any()
    ]
    result.attrs["percent_units"] = table.attrs.get("percent_units", [])
    return result


def _are_integers(values: np.ndarray) -> bool:
    return bool((abs(values) < 2**53).all() and (values == np.floor(values)).all())


def _alike_as_numbers(column: pd.Series, spellings: np.ndarray, values: np.ndarray) -> list[str]:
    """Find spellings of one number, such as 1.1 and 1.10, that as labels would be two classes."""
    rows = pd.Series(spellings).drop_duplicates().index.to_numpy()
    numbers, counts = np.unique(values[rows], return_counts=True)
    repeated = numbers[(counts > 1) & (numbers > np.floor(numbers))]
    return column.iloc[rows[values[rows] == repeated[0]]].tolist() if repeated.size else []
