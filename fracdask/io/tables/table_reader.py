"""Reading tables as people save them."""

import csv
import io
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from fracdask.cube.provenance import PROVENANCE_TAG, Provenance
from fracdask.errors import InputError, listing, notify, require_choice, unknown
from fracdask.io.formats import VECTOR_FORMATS, format_of
from fracdask.io.paths import PathLike, locate, read_bytes
from fracdask.io.tables.numbers import (
    CODE,
    MISSING,
    Cells,
    DecimalMarks,
    as_numbers,
    marks_in,
    measurement_columns,
    with_numbers,
)
from fracdask.io.vectors import open_vectors

PROVENANCE_COLUMN = PROVENANCE_TAG

_UTF_8 = "utf-8-sig"
_LAYOUT_ROWS = 200  # the first rows, from which the layout of a text file is settled
_DELIMITERS = "\t;|, "
_LAYOUT_CHARACTERS = 4_000_000
_TOP_ROWS = 40
_UNIT = r"|\(.*\)|\[.*\]|%|-|°|deg(rees?)?|[cknµ]?m[2²]?|ha|t/ha|[Uu]nits?"
_DEFUSED = ("'=", "'+", "'-", "'@")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


def read_table(
    source: PathLike | pd.DataFrame,
    *,
    decimal: str | None = None,
    encoding: str = _UTF_8,
    sheet: str | int | None = None,
) -> pd.DataFrame:
    """Read CSV, Excel, Parquet or a vector file, with stripped names and real numbers.

    A vector file gives a GeoDataFrame. For CSV and Excel the index is the row in the file.
    """
    if isinstance(source, pd.DataFrame):
        return source.rename(columns=_tidy)
    path, kind, hint = locate(source), format_of(source), ""
    if kind in VECTOR_FORMATS:
        return open_vectors(path).rename(columns=_tidy)
    if Path(path).is_dir():
        raise InputError(f"{source} is a folder. Name the table in it.")
    content, source = read_bytes(path), str(source)
    try:
        if kind == "parquet":
            return _read_parquet(io.BytesIO(content)).rename(columns=_tidy)
        if kind == "excel":
            cells, hint = _read_sheet(content, sheet, source)
            header = _header(cells, source)
            body, marks = cells.loc[header.name + 1 :], DecimalMarks(decimal, point_is_usual=True)
        else:
            header, body, marks = _read_text(content, encoding, decimal, source)
    except UnicodeError:
        raise InputError(
            f"{source} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx, or pass encoding=."
        ) from None
    except InputError:
        raise
    except (OSError, ValueError, LookupError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"{source} cannot be read as a table: {str(error).strip()}") from None
    table = with_numbers(_data_rows(header, body, source), source, marks)
    table.attrs["sheet_hint"] = hint
    return table


def _read_sheet(content: bytes, sheet: str | int | None, source: str) -> tuple[pd.DataFrame, str]:
    """Read a sheet, by default the first with rows and columns. Also say what others there are."""
    with pd.ExcelFile(io.BytesIO(content), engine="openpyxl") as book:

        def cells_of(name: str | int) -> pd.DataFrame:
            cells = pd.read_excel(book, name, header=None, dtype=object, keep_default_na=False)
            return _as_cells(cells.to_numpy(object, na_value=""))

        names = book.sheet_names
        if isinstance(sheet, str):
            require_choice(f"sheet of {source}:", sheet, names)
        if sheet is not None or len(names) == 1:
            return cells_of(sheet or 0), ""
        for name in names:
            if (((cells := cells_of(name)) != "").sum(axis=1) > 1).sum() > 1:
                break
        else:
            name, cells = names[0], cells_of(0)
    hint = f" This is the sheet '{name}' of {listing(names)}; choose another with sheet=."
    notify(f"{source} has several sheets.{hint}")
    return cells, hint


def _tidy(name: object) -> str:
    return " ".join(str(name).split())


def _read_parquet(path: io.BytesIO) -> pd.DataFrame:
    import pyarrow.parquet

    if b"geo" in (pyarrow.parquet.read_schema(path).metadata or {}):
        import geopandas

        return geopandas.read_parquet(path)
    return pd.read_parquet(path)


def _read_text(
    content: bytes, encoding: str, decimal: str | None, source: str
) -> tuple[pd.Series, pd.DataFrame, DecimalMarks]:
    """Settle the layout from the first rows, then parse the rest.

    Returns the header, the rows under it by their number in the file, and the decimal marks.
    """
    text = io.TextIOWrapper(io.BytesIO(content), encoding)
    delimiter, rows = _first_rows(text)
    whole = len(rows) < _LAYOUT_ROWS and len(content) < _LAYOUT_CHARACTERS and not text.read(1)
    text.seek(0)
    width = max(map(len, rows), default=0)
    top = _as_cells([row + [""] * (width - len(row)) for row in rows])
    header = _header(top, source)
    marks = DecimalMarks(decimal, point_is_usual=delimiter != ";")
    marks, mark, measured = measurement_columns(top.loc[header.name + 1 :], marks, whole=whole)
    counts = {i for i in measured if not whole and _are_whole(top.loc[header.name + 1 :, i])}
    if counts and _has_codes(content, encoding, delimiter):
        measured -= counts  # a later row may show that they are identifiers
    layout = _Layout(delimiter, mark, int(header.name), width, measured, b'"' in content)
    body = layout.regular_rows(content) if encoding == _UTF_8 else None
    body = layout.any_rows(text) if body is None else body
    body.index += header.name + 1
    for column, kind in body.dtypes.items():
        if kind.kind not in "iuf":
            texts = body[column].str.strip()
            body[column] = texts.map(_text) if texts.str.startswith("'").any() else texts
    return header.reindex(body.columns, fill_value=""), body, marks


def _are_whole(cells: pd.Series) -> bool:
    return all(cell.isdecimal() or cell in MISSING for cell in cells)


def _has_codes(content: bytes, encoding: str, delimiter: str) -> bool:
    """Tell whether any cell is a whole number that a float would spoil, such as 007."""
    import pyarrow.compute

    edge = rf"[{delimiter}\r\n]"
    cell = rf'{edge}[" ]*(?:{CODE})\d*[" ]*(?:{edge}|$)'
    plain = content if encoding == _UTF_8 else content.decode(encoding).encode()
    buffers = [None, pyarrow.py_buffer(np.array([0, len(plain)], "i8")), pyarrow.py_buffer(plain)]
    whole = pyarrow.Array.from_buffers(pyarrow.large_binary(), 1, buffers)  # with no copy
    return pyarrow.compute.match_substring_regex(whole, cell)[0].as_py()


class _Layout(NamedTuple):
    """How to parse the rows after the first ``skipped``; columns not ``measured`` are text."""

    delimiter: str
    decimal: str
    skipped: int
    width: int
    measured: set[int]
    quoted: bool

    def regular_rows(self, content: bytes) -> pd.DataFrame | None:
        """Parse UTF-8 with Arrow, which is quicker; None unless each line is a plain, full row."""
        import pyarrow.csv

        unclear_quotes = self.quoted and (b' "' in content or content.count(b'"') % 2)
        if self.delimiter == " " or unclear_quotes:
            return None
        kinds = {str(i): "float64" if i in self.measured else "string" for i in range(self.width)}
        try:
            table = pyarrow.csv.read_csv(
                pyarrow.py_buffer(content),
                pyarrow.csv.ReadOptions(
                    use_threads=False, column_names=list(kinds), skip_rows_after_names=self.skipped
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=self.quoted,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=kinds, null_values=MISSING, decimal_point=self.decimal
                ),
            )
        except pyarrow.ArrowInvalid:
            return None
        if self.skipped + len(table) != content.count(b"\n") + (not content.endswith(b"\n")):
            return None
        return table.to_pandas(use_threads=False).set_axis(range(self.width), axis=1)

    def any_rows(self, text: TextIO) -> pd.DataFrame:
        """Parse with pandas, which also takes short rows, and text among measurements."""
        body = pd.read_csv(
            text,
            sep=self.delimiter,
            skiprows=self.skipped,
            names=range(self.width + 1),  # one more shows a row that is too long
            index_col=False,
            dtype=dict.fromkeys(set(range(self.width)) - self.measured, str),
            na_values={**dict.fromkeys(self.measured, MISSING), self.width: [""]},
            keep_default_na=False,
            decimal=self.decimal,
            skipinitialspace=self.quoted or self.delimiter == " ",  # slow, and cells are stripped
            skip_blank_lines=False,
            low_memory=False,
        )
        texts = [column for column, kind in body.dtypes.items() if kind.kind not in "iuf"]
        body[texts] = body[texts].fillna("").astype(str)
        return body


def _first_rows(text: TextIO) -> tuple[str, list[list[str]]]:
    """Split by what splits most rows alike; commas lose ties, as they may be decimal marks."""

    def split(delimiter: str) -> list[list[str]]:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return list(itertools.islice(rows, _LAYOUT_ROWS))

    def agreement(delimiter: str) -> int:
        filled = (row for row in tried[delimiter] if len(row) > 1)
        return max(Counter(map(len, filled)).values(), default=0)

    # A row of the table may span several lines.
    lines = list(itertools.islice(text, 10 * _LAYOUT_ROWS))
    lines = lines[: 1 + np.searchsorted(np.cumsum([*map(len, lines)]), _LAYOUT_CHARACTERS)]
    tried = {delimiter: split(delimiter) for delimiter in _DELIMITERS}
    best = max(_DELIMITERS[:-1], key=agreement)
    breaks = sum(any(cell.strip() for cell in row) for row in tried[best]) - 1
    if agreement(best) * 2 <= breaks and agreement(" ") > max(1, breaks):
        best = " "
    return best, tried[best]


def _text(cell: object) -> str:
    """Strip a cell, and take off an apostrophe that kept it from becoming a formula."""
    text = str(cell).strip()
    return text[1:] if text.startswith(_DEFUSED) else text


def _as_cells(rows: Iterable[Iterable[object]]) -> pd.DataFrame:
    """Tabulate rows as text, by their number in the file; empty ones are left out."""
    cells = np.array([[_text(cell) for cell in row] for row in rows], object, ndmin=2)
    filled = np.flatnonzero((cells != "").any(axis=1))
    return pd.DataFrame(cells[filled], filled + 1, dtype=object)


def _filled(cells: pd.DataFrame) -> np.ndarray:
    """Tell for each (column, row) whether it holds anything."""
    columns = (column for _, column in cells.items())
    filled = [pd.notna(c.values) if c.dtype.kind in "iuf" else c.values != "" for c in columns]
    return np.array(filled, bool).reshape(cells.shape[::-1])


def _data_rows(header: pd.Series, body: pd.DataFrame, source: str) -> pd.DataFrame:
    """Name the columns, and keep the rows that hold data."""
    filled = _filled(body)
    used, kept = (header != "") | filled.any(axis=1), filled.any(axis=0)
    header, body = header[used], body.loc[:, used]

    def texts(position: int) -> list[str]:
        return ["" if pd.isna(cell) else str(cell) for cell in body.iloc[position]]

    if body.dtypes.iloc[0].kind not in "iuf":
        kept &= ~body.iloc[:, 0].str.startswith("```").to_numpy(bool)
        alike = np.flatnonzero(body.iloc[:, 0] == header.iloc[0])  # maybe the header again
        if alike.size:
            kept[alike] &= (body.iloc[alike].to_numpy(object) != header.to_numpy()).any(axis=1)
    body = body if kept.all() else body[kept]
    units = [""] * len(header)
    if len(body) and all(re.fullmatch(_UNIT, cell) for cell in texts(0)):
        units, body = texts(0), body.iloc[1:]
    last_named = np.flatnonzero(header != "")[-1]
    if (spilled := body.index[_filled(body.iloc[:, last_named + 1 :]).any(axis=0)]).size:
        raise InputError(
            f"{source}, row {spilled[0]}: there are more cells than the header in row "
            f"{header.name} has names. Name every column, and quote cells that hold the separator."
        )
    while len(body) and _is_footer(texts(-1), texts(0)):
        notify(f"{source}: left out row {body.index[-1]}, a total or a note under the table.")
        body = body.iloc[:-1]
    if body.empty:
        raise InputError(f"{source} holds no rows of data under its header.")
    names = [_tidy(name) or f"column {i + 1}" for i, name in enumerate(header)]
    body = body.set_axis(names, axis=1).iloc[:, : last_named + 1]
    body.attrs["percent_units"] = [n for n, unit in zip(names, units, strict=True) if "%" in unit]
    return body


def _header(cells: pd.DataFrame, source: str) -> Any:
    """Pick the first row that is as full as the data, preferring one without numbers."""
    if len(cells) < 2:
        raise InputError(f"{source} holds no rows of data.")
    texts = cells.to_numpy(object)
    texts = texts[:, (texts != "").any(axis=0)]
    top = texts[:_TOP_ROWS]
    filled = top != ""
    filled[:, 0] |= filled[:, 1:].all(axis=1)  # R and pandas leave their index column unnamed
    usual = np.median((texts[-_TOP_ROWS:] != "").sum(axis=1))
    flat = Cells(top.ravel())
    valued = (flat.is_number | (flat.missing & (flat.texts != ""))).reshape(top.shape)
    comment = np.array([bool(re.match("#.", cell)) for cell in top[:, 0]])
    score = 4 * np.minimum(filled.sum(axis=1), usual) + 2 * ~valued.any(axis=1) + ~comment
    return cells.iloc[score.argmax()]


def _is_footer(row: list[str], first: list[str]) -> bool:
    texts = [cell for cell in row if cell]
    lone_text = len(texts) == 1 and texts[0] == row[0] and bool(re.search(r"[^\W\d]{3}", row[0]))
    return bool(_SUMMARY.fullmatch(texts[0])) or (lone_text and all(first) and len(row) > 1)


def column_key(name: object) -> str:
    """Reduce a column's name to what its spellings share."""
    return re.sub(r"[\s_]+", " ", str(name)).strip().casefold()


def find_column(table: pd.DataFrame, name: object, source: object = "the table") -> Any:
    """Find a column, whatever its letter case and stray spaces."""
    found = [c for c in table.columns if c == name] or [
        c for c in table.columns if column_key(c) == column_key(name)
    ]
    if not found:
        error = unknown(f"column of {source}:", name, table.columns)
        raise InputError(f"{error}{table.attrs.get('sheet_hint', '')}")
    if len(found) > 1:
        raise InputError(f"{source} has several columns called {listing(found)}. Rename them.")
    return found[0]


def number_column(table: pd.DataFrame, column: Any, source: object = "the table") -> np.ndarray:
    """Read a column as float64, naming the first cell that is no number."""
    values = table[column]
    if pd.api.types.is_numeric_dtype(values):
        return values.to_numpy(np.float64, na_value=np.nan)
    cells = Cells(values.astype(object).fillna("").astype(str).str.strip())
    if not cells.numeric.all():
        row = int(cells.numeric.argmin())
        raise InputError(
            f"{source}, row {table.index[row]}: '{values.iloc[row]}' in the column '{column}' "
            "is not a number. Correct it or leave the cell empty."
        )
    return as_numbers(values, cells.readings, marks_in(cells.readings), True, str(source))


def headed_percent(table: pd.DataFrame, column: Any) -> bool:
    """Tell a column of bare numbers whose heading or unit says that they are percent."""
    values = table[column]
    signed = column in table.attrs.get("percent_signs", ()) or (
        not pd.api.types.is_numeric_dtype(values) and values.astype(str).str.contains("%").any()
    )
    headed = re.search(r"%|\b(per ?cent(age)?|pct)\b", column_key(column))
    return not signed and bool(headed or column in table.attrs.get("percent_units", ()))


def table_provenance(table: pd.DataFrame, source: str) -> Provenance | None:
    """Read the record that `write` left in a column of a table, if there is one."""
    texts = table[PROVENANCE_COLUMN].dropna().unique() if PROVENANCE_COLUMN in table else []
    records = [Provenance.from_json(text, source) for text in texts if text]
    # Of tables that were joined, one that cannot be trained on decides.
    return next((record for record in records if record.footprints), next(iter(records), None))
