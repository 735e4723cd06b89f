"""Opening a table of samples."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands, to_nanometres
from fracdask.cube.crs import CrsLike
from fracdask.cube.dates import as_times, holds_iso_dates
from fracdask.cube.decoding import NEGATIVE_FILLS
from fracdask.cube.fractions import SUM_TOLERANCE, as_shares, sums_to_one
from fracdask.cube.provenance import Provenance
from fracdask.cube.samples import OUTLINE, class_names, make_samples
from fracdask.errors import InputError, listing, notify
from fracdask.io.imagery.cube_scenes import is_cube
from fracdask.io.paths import PathLike, shown
from fracdask.io.tables.numbers import Cells
from fracdask.io.tables.table_reader import (
    column_key,
    find_column,
    headed_percent,
    number_column,
    read_table,
    table_provenance,
)
from fracdask.io.vectors import has_geometry
from fracdask.options import checked

Columns = str | Sequence[str] | None

_PLACES = (
    ("x", "y"),
    ("easting", "northing"),
    ("longitude", "latitude"),
    ("lon", "lat"),
    ("long", "lat"),
    ("lng", "lat"),
)
_ROWS_TO_JUDGE, _CELLS_TO_JUDGE = 1000, 200
_NOT_FEATURES = re.compile(
    r"(.* )?f?id|objectid|index|sample|coverage|time|time end|group|column \d+|unnamed: \d+"
)


@checked
def open_samples(
    table: PathLike | pd.DataFrame,
    *,
    fraction: Columns = None,
    quantity: Columns = None,
    label: str | None = None,
    features: Columns = None,
    x: str | None = None,
    y: str | None = None,
    crs: CrsLike = None,
    time: Columns = None,
    group: str | None = None,
    stratum: str | None = None,
    weight: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    sheet: str | int | None = None,
) -> xr.Dataset:
    """Open a table with one row per sample.

    Options name columns, in any letter case.

    Parameters
    ----------
    table : path or pandas.DataFrame
        CSV, Excel, Parquet, or a vector file of points.
    fraction, quantity : str or sequence of str, optional
        The answer, as cover fractions (0–1 or percent) or as other numbers.
    label : str, optional
        The answer, as a class. Give one of the three.
    features : sequence of str, optional
        By default every other column of numbers, aside from identifiers and the other covers of a
        pixel. With none, take features from an image with `sample`.
    x, y : str, optional
        The place. By default the geometry, or columns called x and y, easting and northing, or
        longitude and latitude.
    crs : optional
        Of x and y. Columns called longitude and latitude are in EPSG:4326.
    time : str or (str, str), optional
        A year or date, or the start and end of a period. By default ``time`` and ``time_end``.
    group : str, optional
        Samples of one group stay in one fold. By default the column ``group``.
    stratum, weight : str, optional
        The design of a probability sample. Columns of these two names are found together.
    decimal : {".", ","}, optional
        The decimal mark, where a file leaves it open.
    encoding : str, optional
        Of text that is not UTF-8.
    sheet : str or int, optional
        The sheet of a workbook; by default the first that holds a table.

    Returns
    -------
    xarray.Dataset
        Samples: ``features`` and the answer.

    Notes
    -----
    Text is split by tabs, semicolons, bars, commas or spaces. The header is the first full row, and
    rows of titles, units and totals are left out. "45%" is 0.45 and "01" is a label; "NA", "n/a",
    "-" and −9999 are missing. Fractions are percent if any exceeds 1.025. Dates stay as written.
    """
    asked = {"fraction": fraction, "quantity": quantity, "label": label}
    if len(answers := [answer for answer, given in asked.items() if given is not None]) != 1:
        raise InputError("Name the answer's columns with one of fraction=, quantity= and label=.")
    if not isinstance(table, pd.DataFrame) and is_cube(str(table)):
        raise InputError(f"{table} is no table. Open it with fd.open_store or xarray.")
    rows = _Rows(read_table(table, decimal=decimal, encoding=encoding, sheet=sheet), table)
    names = _listed(asked[answers[0]])
    spelled_out = [f"{answers[0]} {name}" for name in names]  # as written where a name is taken
    columns = rows.take(
        [s if s in rows.table else n for s, n in zip(spelled_out, names, strict=True)]
    )
    if label is not None:
        values = class_names(rows.table[columns[0]])
    else:
        values = rows.numbers(columns)
        values = values if fraction is None else rows.shares(values, columns)
    coords, crs = rows.places(x, y, rows.own_crs() if crs is None else crs)
    if features is None or len(features):  # a table to train on, as `write` makes of samples
        time = rows.own_time() if time is None else time
        group = rows.own_group() if group is None else group
    coords.update(rows.times(time))
    if stratum is None and weight is None and rows.has("stratum", "weight"):
        stratum, weight = "stratum", "weight"
    for coord, name in (("group", group), ("stratum", stratum)):
        if name is not None:
            coords[coord] = class_names(rows.table[rows.take(name)[0]])
    if weight is not None:
        coords["weight"] = rows.numbers(rows.take(weight))[:, 0]
    if OUTLINE in rows.table and rows.table[OUTLINE].astype(str).str.contains("POLYGON").all():
        coords[OUTLINE] = rows.table[rows.take(OUTLINE)[0]].to_numpy(object)
    resolution = rows.constant("native resolution")
    if features is None and fraction is not None:
        rows.take(rows.other_covers(columns))
    columns = rows.other_numbers() if features is None else rows.take(features)
    measured = rows.numbers(columns) if columns else None
    samples = make_samples(
        measured, _bands(columns, resolution), answers[0], values, names, crs=crs, **coords
    )
    record = table_provenance(rows.table, rows.source) or Provenance()
    return record.attach(samples.assign_attrs(source=rows.source))


def _listed(names: Columns) -> list[str]:
    given = [names] if isinstance(names, str) else [] if names is None else names
    return [str(name).strip() for name in given]


def _bands(columns: list[str], resolution: float | None) -> Bands:
    numbers = pd.to_numeric(pd.Series(columns, dtype=object), errors="coerce").to_numpy(float)
    spectral = np.isfinite(numbers).all() and ((numbers > 300) | (numbers % 1 > 0)).any()
    return Bands.named(
        columns, wavelength=to_nanometres(numbers) if spectral else None, resolution=resolution
    ).recognised()


class _Rows:
    """A table, and which of its columns have been given a part."""

    def __init__(self, table: pd.DataFrame, origin: object) -> None:
        self.table = table
        is_file = not isinstance(origin, pd.DataFrame)
        self.source = shown(str(origin if is_file else table.attrs.get("source", "the table")))
        self.taken: set[str] = set()

    def has(self, *names: str) -> bool:
        return set(names) <= set(map(column_key, self.table.columns))

    def take(self, names: Columns) -> list[str]:
        columns = [find_column(self.table, name, self.source) for name in _listed(names)]
        self.taken.update(columns)
        return columns

    def constant(self, name: str) -> Any:
        """Read a column, if there is one, that repeats one fact about all rows."""
        values = self.table[self.take(name)[0]].dropna().unique() if self.has(name) else [None]
        if len(values) != 1:
            raise InputError(f"{self.source}: the column '{name}' must hold one value throughout.")
        return values[0]

    def own_crs(self) -> Any:
        return self.constant("crs") or self.table.attrs.get("crs")

    def own_time(self) -> list[str]:
        """Name the columns ``time`` and ``time_end``, where they hold years or ISO dates."""
        names = [name for name in ("time", "time_end") if name in self.table.columns]
        dated = all(holds_iso_dates(self.table[name]) for name in names)
        return names if dated and "time" in names else []

    def own_group(self) -> str | None:
        """Name the column ``group``, unless it has another part or has gaps."""
        if "group" not in self.table or "group" in self.taken or self.table["group"].hasnans:
            return None
        notify(f"{self.source}: samples of one 'group' stay in one fold. Choose with group=.")
        return "group"

    def other_covers(self, covers: list[str]) -> list[str]:
        """Find the neighbouring columns that fill the rest of each pixel: they are no features."""
        table = self.table.iloc[:_ROWS_TO_JUDGE].select_dtypes("number")
        if not set(covers) <= set(table.columns) or not table.columns.is_unique:
            return []
        places = [table.columns.get_loc(cover) for cover in covers]
        sums = np.cumsum(np.pad(table.to_numpy(float, na_value=0), ((0, 0), (1, 0))), axis=1)
        for first in range(min(places), -1, -1):
            totals = sums[:, max(places) + 1 :] - sums[:, [first]]
            for unit in (1, 100):
                if (whole := sums_to_one(totals / unit).mean(axis=0) > 0.9).any():
                    best = np.where(whole, abs(totals / unit - 1).mean(axis=0), np.inf).argmin()
                    return list(table.columns[first : max(places) + 1 + best])
        return []

    def numbers(self, columns: list[str]) -> np.ndarray:
        values = np.array([number_column(self.table, c, self.source) for c in columns])
        if (values <= max(NEGATIVE_FILLS)).any():
            values[np.isin(values, NEGATIVE_FILLS)] = np.nan
        return np.ascontiguousarray(values.T)

    def shares(self, values: np.ndarray, columns: list[str]) -> np.ndarray:
        """Bring fractions to 0–1. Under a heading in percent, small numbers leave the unit open."""
        shares = as_shares(values, self.source)
        headed = [i for i, column in enumerate(columns) if headed_percent(self.table, column)]
        if not headed:
            return shares
        known = np.nan_to_num(values)
        whole = len(columns) > 1 and sums_to_one(known.sum(axis=1)).mean() > 0.5
        if known[:, headed].any() and known.max() <= 1 + SUM_TOLERANCE and not whole:
            raise InputError(
                f"{self.source}: '{columns[headed[0]]}' is headed as percent, but none of its "
                "values is above 1. If they are percent, write them as 0.5%; if they are 0–1, "
                "take the percent out of the heading."
            )
        return shares

    def other_numbers(self) -> list[str]:
        """List the unused columns that are mostly numbers, so that a typo drops no band."""

        def mostly_numbers(column: pd.Series) -> bool:
            if pd.api.types.is_numeric_dtype(column):
                return column.dtype != bool and column.notna().any()
            filled = np.flatnonzero(column.notna())
            texts = column.iloc[filled[:: 1 + filled.size // _CELLS_TO_JUDGE]].astype(str)
            return 2 * Cells(texts).is_number.sum() > len(texts)

        skipped = (*self.taken, "geometry")
        unused = [
            c for c in self.table if c not in skipped and not _NOT_FEATURES.fullmatch(column_key(c))
        ]
        columns = [c for c in self.take(unused) if mostly_numbers(self.table[c])]
        if columns:
            notify(f"{self.source}: the features are {listing(columns)}. Choose with features=.")
        return columns

    def places(self, x: str | None, y: str | None, crs: CrsLike) -> tuple[dict[str, Any], Any]:
        if (x is None) != (y is None):
            raise InputError("Give both x= and y=, or neither.")
        pairs = [pair for pair in _PLACES if self.has(*pair)]
        self.take([name for pair in pairs for name in pair])
        if x is None and has_geometry(self.table):
            points = self.table.geometry.representative_point()
            return {"x": points.x.to_numpy(), "y": points.y.to_numpy()}, self.table.crs or crs
        if x is None and not pairs:
            return {}, None
        columns = self.take(pairs[0] if x is None or y is None else (x, y))
        east, north = (number_column(self.table, column, self.source) for column in columns)
        if crs is None and column_key(columns[1]).startswith("lat"):
            if (np.abs(north) > 90).any() or (np.abs(east) > 360).any():
                raise InputError(f"{self.source}: {listing(columns)} are not degrees. Pass crs=.")
            crs = "EPSG:4326"
        return {"x": east, "y": north}, crs

    def times(self, names: Columns) -> dict[str, np.ndarray]:
        columns = self.take(names)
        if len(columns) > 2:
            raise InputError("time= names one column, or the start and the end of a period.")
        dates = (as_times(self.table[c], f"{self.source}: the column '{c}'") for c in columns)
        return dict(zip(("time", "time_end"), dates, strict=False))
