"""Which columns of vectors or a table hold the answer, and what they say."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.dates import starts_with_year
from fracdask.cube.fractions import sums_to_one
from fracdask.cube.legend import Classes
from fracdask.cube.samples import OUTLINE, class_names
from fracdask.errors import InputError, listing, notify
from fracdask.io.tables.open_samples import Columns, open_samples
from fracdask.io.tables.table_reader import PROVENANCE_COLUMN, column_key, find_column
from fracdask.io.vectors import has_geometry, split_layer
from fracdask.options import listed

COVER = "fracdask cover"  # the column of a source whose cover was given with it
_CLASS_COLUMNS = ("label", "class", "cover", "class name", "classname", "landcover", "land cover")
_MOST_EVIDENT_CLASSES = 30
_TIME_COLUMNS = (
    ("time", "time end"),
    ("time",),
    ("year",),
    ("date",),
    ("from", "to"),
    ("start date", "end date"),
    ("start", "end"),
)


def table_name(table: pd.DataFrame) -> str:
    """Name a table or vectors in a message."""
    return str(table.attrs.get("source", "The table"))


def _attributes(table: pd.DataFrame) -> list[str]:
    return [column for column in table.columns if table[column].dtype.name != "geometry"]


def _candidates(table: pd.DataFrame) -> list[str]:
    """List the columns that may be the answer. A stratum is a map's own class, never reference."""
    other = {"stratum", "weight", "group", "x", "y", column_key(PROVENANCE_COLUMN)}
    other.update(name for names in _TIME_COLUMNS for name in names)
    return [column for column in _attributes(table) if column_key(column) not in other]


def _is_text(values: pd.Series) -> bool:
    """Tell whether a column can only be classes."""
    kind = pd.api.types.infer_dtype(values, skipna=True)
    return kind in ("string", "boolean", "categorical", "mixed-integer")


def _is_share(values: pd.Series) -> bool:
    numbers = values.dtype.kind in "iuf" and values.notna().any()
    return bool(numbers and values.dropna().between(-1e-6, 1 + 1e-6).all())


def _class_column(table: pd.DataFrame, sole_text: bool = True) -> str | None:
    """Find the column that is called like a class, or else the only one of text."""
    columns = _candidates(table)
    found = [column for column in columns if column_key(column) in _CLASS_COLUMNS]
    if not found and sole_text:
        found = [column for column in columns if _is_text(table[column])]
        if found and table[found[0]].nunique() > _MOST_EVIDENT_CLASSES:  # names or identifiers
            return None
    if len(found) != 1:
        return None
    if found != ["cover"] or "stratum" not in table:  # the column that `draw` asks for is no guess
        notify(
            f"{table_name(table)}: the reference is the column '{found[0]}'. Choose with field=."
        )
    return found[0]


def _which_field(table: pd.DataFrame) -> InputError:
    hint = table.attrs.get("sheet_hint", "")
    return InputError(
        f"{table_name(table)} has the columns {listing(_attributes(table)) or '(none)'}. "
        f"Name the one that holds the reference with field= (--field).{hint}"
    )


def covers_of(
    table: pd.DataFrame, field: str | None, classes: Classes, footprints: bool = False
) -> np.ndarray:
    """Return each row's cover, None where it has none.

    Without ``field``, a file of ``footprints`` or one with no columns is one cover, named after it.
    """
    if COVER in table:
        return table[COVER].to_numpy(object)
    source = table_name(table)
    field = field or _class_column(table, sole_text=not footprints)
    if field is None:
        if not Path(source).suffix or (_attributes(table) and not footprints):
            raise _which_field(table)
        cover = split_layer(source)[1] or Path(source).stem
        notify(f"{source} is all one cover, '{cover}'. Name another with NAME=FILE or field=.")
        return np.full(len(table), cover, object)
    values = table[find_column(table, field, source)]
    if values.dtype.kind == "f" and (values.dropna() % 1 != 0).any():
        raise InputError(
            f"{source}: '{field}' holds numbers that are no class codes. Name a column of "
            "classes, or take it as fraction= or quantity= (--fraction, --quantity) in sample."
        )
    names = class_names(values)
    if classes is None:
        return names
    legend = dict(zip(class_names(list(classes)), class_names(list(classes.values())), strict=True))
    padded = (name for name in set(names) - {*legend, None} if name.isdecimal())
    legend |= {name: legend[str(int(name))] for name in padded if str(int(name)) in legend}
    if unlisted := sorted(set(names) - {*legend, None}):
        raise InputError(
            f"{source}: '{field}' holds {listing(unlisted)}, which classes= (--classes) does not "
            "list. Name each there, or remove those rows."
        )
    return np.array([legend.get(name) for name in names], object)


def choose_answer(
    table: pd.DataFrame,
    *,
    field: Columns = None,
    label: str | None = None,
    fraction: Columns = None,
    quantity: Columns = None,
    classes: Classes = None,
) -> tuple[str, list[str]]:
    """Return the kind of answer and its columns: text is a label, 0–1 a fraction, else ask."""
    if COVER in table:
        return "label", [COVER]
    source = table_name(table)
    asked = {"field": field, "label": label, "fraction": fraction, "quantity": quantity}
    given = [kind for kind, names in asked.items() if names is not None]
    if len(given) > 1:
        raise InputError(f"Give only one of {listing(f'{kind}=' for kind in given)}.")
    names = listed(asked[given[0]]) if given else _evident_columns(table)
    columns = [find_column(table, name, source) for name in names]
    if columns and table[columns].isna().all(axis=None):
        raise InputError(
            f"{source}: no row has a value in {listing(columns)}. Fill them in, or name another "
            "column with field= (--field)."
        )
    if given and given[0] != "field":
        return given[0], columns
    if len(columns) == 1 and (classes is not None or _is_text(table[columns[0]])):
        return "label", columns
    if all(_is_share(table[column]) for column in columns):
        return "fraction", columns
    raise InputError(
        f"{source}: {listing(columns)} is neither text nor in 0–1, so it may be class codes, "
        "percent or another quantity. Say which with label= (--label), fraction= (--fraction) "
        "or quantity= (--quantity) in place of field=."
    )


def _evident_columns(table: pd.DataFrame) -> list[str]:
    shares = [column for column in _candidates(table) if _is_share(table[column])]
    if len(shares) > 1 and sums_to_one(table[shares].sum(axis=1)).mean() > 0.5:
        notify(f"{table_name(table)}: the reference is the fractions {listing(shares)}.")
        return shares
    if (column := _class_column(table)) is None:
        raise _which_field(table)
    return [column]


def time_columns(table: pd.DataFrame, time: Any, dated: bool) -> list[str]:
    """Return the columns that ``time`` names, or for a ``dated`` image those called like a time."""
    keys = set(map(column_key, table.columns))
    if time is None:
        return next((list(names) for names in _TIME_COLUMNS if dated and keys >= set(names)), [])
    names = listed(time)
    is_date = starts_with_year(names[0]) and column_key(names[0]) not in keys
    return [] if is_date else names


def rows_as_samples(
    table: pd.DataFrame,
    answer: str,
    columns: list[str],
    *,
    classes: Classes = None,
    time: Sequence[str] = (),
    group: str | None = None,
    **place: Any,
) -> xr.Dataset:
    """Return one sample without features for each row. Vectors are left for the caller to place."""
    source, plain = table_name(table), pd.DataFrame(table[_attributes(table)])
    if answer == "label":
        plain[columns[0]] = covers_of(table, columns[0], classes)
    if has_geometry(table):
        used = {*map(column_key, (*columns, *time, group, PROVENANCE_COLUMN)), "stratum", "weight"}
        used.add(OUTLINE)
        plain = plain[[column for column in plain if column_key(column) in used]]
    named: dict[str, Any] = {answer: columns[0] if answer == "label" else columns}
    plain.attrs = {**table.attrs, "source": source}
    return open_samples(plain, **named, features=[], time=time, group=group, **place)
