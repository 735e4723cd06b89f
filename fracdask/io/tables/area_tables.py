"""Tables of areas by time, as `area` gives them or as people keep them."""

import re

import pandas as pd

from fracdask.cube.dates import as_dates
from fracdask.cube.samples import class_names
from fracdask.errors import InputError, listing
from fracdask.io.paths import PathLike
from fracdask.io.tables.table_reader import column_key, number_column, read_table

NO_SKILL_BASIS = "mapped with no skill"

_TIMES = ("time", "year", "date")
_KEYS = ("zone", "cover")
_NUMBERS = re.compile(r"(\w+_)?km2|lower|upper|response_\w+")


def read_areas(table: PathLike | pd.DataFrame) -> pd.DataFrame:
    """Read a table of areas with its headings as `area` spells them.

    ``time`` holds dates, ``km2`` and its kin numbers, and ``zone`` and ``cover`` trimmed names.
    Other columns and the table's ``attrs`` are kept.
    """
    source = "the table" if isinstance(table, pd.DataFrame) else str(table)
    rows = read_table(table)
    headings = [_heading(column) for column in rows.columns]
    time = next((name for name in _TIMES if name in headings), None)
    if time is None or "km2" not in headings:
        raise InputError(
            "A table of areas needs the columns time and km2, as fd.area gives for a dated map, or "
            f"year and km2; {source} has {listing(rows.columns)}."
        )
    headings = ["time" if name == time else name for name in headings]
    known = [n for n in headings if n in ("time", *_KEYS) or _NUMBERS.fullmatch(n)]
    if repeated := {name for name in known if known.count(name) > 1}:
        raise InputError(f"Several columns of {source} are called {listing(repeated)}. Keep one.")
    pairs = zip(headings, rows.columns, strict=True)
    rows = rows.set_axis([new if new in known else old for new, old in pairs], axis=1)
    columns = {
        name: number_column(rows, name, source) for name in filter(_NUMBERS.fullmatch, known)
    }
    for key in set(_KEYS) & set(known):
        if not pd.api.types.is_numeric_dtype(rows[key]):
            columns[key] = class_names(rows[key])
        if pd.isna(columns.get(key, rows[key])).any():
            raise InputError(
                f"Some rows of {source} have no {key}. Fill in every cell; NA counts as empty."
            )
    return rows.assign(time=as_dates(rows["time"], source), **columns)


def _heading(column: object) -> str:
    """Reduce 'Area (km²)' to km2, and 'Common km2' to common_km2."""
    key = re.sub(r"[()\[\]^]", "", column_key(column).replace("²", "2"))
    return re.sub(r"^area (in )?(?=km2)", "", key).replace(" ", "_")
