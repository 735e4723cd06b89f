"""Reading tables as people save them."""

import csv
import io
import re
import zipfile
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fracdask.errors import InputError, listing, notify, unknown
from fracdask.io.numbers import Cells, with_numbers
from fracdask.io.raster import PathLike
from fracdask.io.vectors import PARQUET_SUFFIXES, open_vectors

_EXCEL_SUFFIXES = (".xlsx", ".xlsm")
PLAIN_SUFFIXES = (".csv", ".tsv", ".txt", *_EXCEL_SUFFIXES, *PARQUET_SUFFIXES)
VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".fgb")
_DELIMITERS = "\t;|, "
_TOP_ROWS = 40
_UNIT = r"|\(.*\)|\[.*\]|%|-|°|deg(rees?)?|[cknµ]?m[2²]?|ha|t/ha|[Uu]nits?"
_DEFUSED = r"^'([=+\-@])"  # text that was kept from becoming a formula
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


def read_table(
    source: PathLike | pd.DataFrame,
    *,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    sheet: str | int = 0,
) -> pd.DataFrame:
    """Read CSV, Excel, Parquet or a vector file, with stripped names and real numbers.

    A vector file gives a GeoDataFrame. For CSV and Excel the index is the row in the file.
    """
    if isinstance(source, pd.DataFrame):
        return source.rename(columns=_tidy)
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{source} does not exist. Check the path.")
    suffix = path.suffix.lower()
    if suffix in VECTOR_SUFFIXES:
        return open_vectors(path).rename(columns=_tidy)
    try:
        if suffix in PARQUET_SUFFIXES:
            return _read_parquet(path).rename(columns=_tidy)
        if suffix in _EXCEL_SUFFIXES:
            cells = pd.read_excel(path, sheet, header=None, dtype=object, keep_default_na=False)
            point_is_usual = True
        else:
            text = path.read_text(encoding)
            delimiter = _delimiter(text)
            cells = pd.DataFrame(list(zip_longest(*_rows(text, delimiter)))).T
            point_is_usual = delimiter != ";"
    except UnicodeError:
        raise InputError(
            f"{source} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx, or pass encoding=."
        ) from None
    except (OSError, ValueError, LookupError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"{source} cannot be read as a table: {error}") from None
    return with_numbers(_body(cells, str(source)), str(source), decimal, point_is_usual)


def _tidy(name: object) -> str:
    return " ".join(str(name).split())


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    if b"geo" in (pyarrow.parquet.read_schema(path).metadata or {}):
        import geopandas

        return geopandas.read_parquet(path)
    return pd.read_parquet(path)


def _rows(text: str, delimiter: str, strict: bool = True) -> list[list[str]]:
    stream = io.StringIO(re.sub(r'" +(?=[,;\t|]|$)', '"', text, flags=re.MULTILINE))
    return list(csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=strict))


def _delimiter(text: str) -> str:
    """Choose what splits most rows alike; commas lose ties, as they may be decimal marks."""
    top = "\n".join(line for line in text[:1_000_000].splitlines()[:200] if line.strip())

    def agreement(delimiter: str) -> int:
        widths = Counter(len(row) for row in _rows(top, delimiter, strict=False) if len(row) > 1)
        return max(widths.values(), default=0)

    best = max(_DELIMITERS[:-1], key=agreement)
    if agreement(best) * 2 <= top.count("\n") and agreement(" ") > max(1, top.count("\n")):
        return " "
    return best


def _body(cells: pd.DataFrame, source: str) -> pd.DataFrame:
    """Find the header, and keep the rows of data under it."""
    cells = cells.fillna("").astype(str).apply(lambda column: column.str.strip())
    cells = cells.apply(lambda column: column.str.replace(_DEFUSED, r"\1", regex=True))
    cells.index += 1
    cells = cells.loc[(cells != "").any(axis=1), (cells != "").any(axis=0)]
    if len(cells) < 2:
        raise InputError(f"{source} holds no rows of data.")
    header = cells.loc[_header_row(cells)]
    body = cells.loc[header.name + 1 :]
    body = body[(body != header).any(axis=1) & ~body.iloc[:, 0].str.startswith("```")]
    if len(body) and body.iloc[0].str.fullmatch(_UNIT).all():
        body = body.iloc[1:]
    last_named = np.flatnonzero(header != "")[-1]
    if (spilled := (body.iloc[:, last_named + 1 :] != "").any(axis=1)).any():
        raise InputError(
            f"{source}, row {spilled.idxmax()}: there are more cells than the header in row "
            f"{header.name} has names. Name every column, and quote cells that hold the separator."
        )
    while len(body) and _is_footer(body.iloc[-1].tolist(), body.iloc[0].tolist()):
        notify(f"{source}: left out row {body.index[-1]}, a total or a note under the table.")
        body = body.iloc[:-1]
    if body.empty:
        raise InputError(f"{source} holds no rows of data under its header.")
    names = [_tidy(name) or f"column {i + 1}" for i, name in enumerate(header)]
    return body.set_axis(names, axis=1).iloc[:, : last_named + 1]


def _header_row(cells: pd.DataFrame) -> int:
    """Pick the first row that is as full as the data, preferring one without numbers."""
    top = cells.iloc[:_TOP_ROWS]
    filled = (top != "").to_numpy(copy=True)
    filled[:, 0] |= filled[:, 1:].all(axis=1)  # R and pandas leave their index column unnamed
    usual = np.median((cells.iloc[-_TOP_ROWS:] != "").sum(axis=1))
    flat = Cells(pd.Series(top.to_numpy().ravel(), dtype=str))
    valued = (flat.is_number | (flat.missing & (flat.texts != ""))).to_numpy().reshape(top.shape)
    comment = top.iloc[:, 0].str.match("#.").to_numpy()
    score = 4 * np.minimum(filled.sum(axis=1), usual) + 2 * ~valued.any(axis=1) + ~comment
    return int(top.index[score.argmax()])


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
        raise unknown(f"column of {source}:", name, table.columns)
    if len(found) > 1:
        raise InputError(f"{source} has several columns called {listing(found)}. Rename them.")
    return found[0]


def number_column(table: pd.DataFrame, column: Any, source: object = "the table") -> np.ndarray:
    """Read a column as float64, naming the first cell that is no number."""
    values = table[column]
    if not pd.api.types.is_numeric_dtype(values):
        cells = Cells(values.astype(object).fillna("").astype(str).str.strip())
        if not cells.numeric:
            row = int(np.argmin(cells.is_number | cells.missing))
            raise InputError(
                f"{source}, row {table.index[row]}: '{values.iloc[row]}' in the column '{column}' "
                "is not a number. Correct it or leave the cell empty."
            )
        values = cells.numbers(cells.marks, True, str(source))
    return values.to_numpy(np.float64, na_value=np.nan)
