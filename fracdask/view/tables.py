"""Tables for people: headings in words with units, and a key of one line for each measure."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from fracdask.accuracy.comparison import Comparison
from fracdask.accuracy.result import Accuracy
from fracdask.display import Displayed, Parts, wrapped
from fracdask.io.tables.area_tables import NO_SKILL_BASIS
from fracdask.view.units import MISSING, AreaUnit, date_text, figure, interval_name, percent

_MOST_ROWS = 300


@dataclass(frozen=True, eq=False, repr=False)
class Table(Displayed):
    """Cells of text, whose index names the rows, with a caption and the meaning of headings."""

    cells: pd.DataFrame
    caption: str = ""
    keys: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, table: pd.DataFrame, caption: str = "") -> "Table":
        """Round the figures of any table, and keep its headings."""
        shown, caption = _first_rows(table, caption)
        numbered = shown.index.dtype.kind in "iu" and not any(shown.index.names)
        cells = shown.map(_cell)
        return cls(cells.set_index(cells.columns[0]) if numbered and cells.size else cells, caption)

    def _parts(self) -> Parts:
        cells = self.cells.rename_axis([None] * self.cells.index.nlevels)
        return [wrapped(self.caption) or None, cells, self.keys or None]


def _cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return figure(float(value))
    return MISSING if value is None or value is pd.NA else str(value).removesuffix(" 00:00:00")


def _first_rows(table: pd.DataFrame, caption: str) -> tuple[pd.DataFrame, str]:
    if len(table) > _MOST_ROWS:
        caption = f"{caption} These are the first {_MOST_ROWS} of {len(table):,} rows.".strip()
    shown = table.head(_MOST_ROWS)
    shown.attrs = {}
    return shown, caption


class _Measure(NamedTuple):
    heading: str
    spell: Callable[[float], str] | None  # None is for errors, which have the answer's unit
    key: str


def _decimals(count: int, factor: float = 1) -> Callable[[float], str]:
    return lambda value: f"{factor * value:z,.{count}f}" if np.isfinite(value) else MISSING


def _p(value: float) -> str:
    return "under 0.001" if value < 0.001 else _decimals(3)(value)


one_decimal = _decimals(1)
_TWO, _COUNT, _HUNDREDTHS = _decimals(2), _decimals(0), _decimals(1, 100)
_BY_AREA = "The same, with each object counted by its area."
_MEASURES = {
    "mae": _Measure("Mean error", None, "How far off a sample is on average (MAE)."),
    "mae_by_area": _Measure("Mean error by area", None, "Each object counts by its area."),
    "rmse": _Measure("RMS error", None, "Like the mean error, but large errors count more."),
    "bias": _Measure("Bias", None, "Above 0, the map shows too much on average."),
    "r2": _Measure("R²", _TWO, "1 is perfect, and 0 is no better than the samples' mean."),
    "slope": _Measure("Slope", _TWO, "Under 1, high values are mapped too low and low too high."),
    "overall": _Measure("Right (%)", _HUNDREDTHS, "The samples that got the right class."),
    "overall_by_area": _Measure(
        "Right by area (%)", _HUNDREDTHS, "Each object counts by its area."
    ),
    "users": _Measure("User's accuracy (%)", _HUNDREDTHS, "Of what is mapped so, how much is."),
    "users_by_area": _Measure("User's by area (%)", _HUNDREDTHS, _BY_AREA),
    "producers": _Measure(
        "Producer's accuracy (%)", _HUNDREDTHS, "Of what is so, how much is found."
    ),
    "producers_by_area": _Measure("Producer's by area (%)", _HUNDREDTHS, _BY_AREA),
    "f1": _Measure("F1 score", _TWO, "Both accuracies in one figure, from 0 to 1."),
    "kappa": _Measure("Kappa", _TWO, "Agreement beyond chance: 0 is none, and 1 is perfect."),
    "auc": _Measure("AUC", _TWO, "How well scores rank the classes: 0.5 is chance, 1 perfect."),
    "vote_z": _Measure(
        "Lead of the last (z)", one_decimal, "Above 1.96, the last row is surely better."
    ),
    "mae_difference": _Measure("Difference in error", None, "The first's less the second's."),
    "z": _Measure("Lead (z)", one_decimal, "Above 1.96, the first is surely the better."),
    "p": _Measure("p", _p, "How often chance alone would give as much."),
    "folds_first": _Measure("Folds won", _COUNT, "Where the first has the lower error."),
    "folds_second": _Measure("Folds lost", _COUNT, "Where the second has."),
    "objects": _Measure("Objects", _COUNT, "Labelled objects that the model had not seen."),
    "errors": _Measure("Wrong", _COUNT, "Those that got a wrong class."),
    "rate": _Measure("Wrong (%)", _HUNDREDTHS, "Their share."),
    "n": _Measure("Samples", _COUNT, "How many the row rests on."),
}
_POINTS = "Percentage points of a pixel: 40% mapped for a true 45% is 5 points."


def _with_interval(
    values: pd.Series, spell: Callable[[float], str], *limits: pd.Series
) -> list[str]:
    return [
        spell(value) + (f" ({spell(low)} to {spell(high)})" if np.isfinite(low + high) else "")
        for value, low, high in zip(values, *limits, strict=True)
    ]


def _headed(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.rename_axis([str(name or "").capitalize() for name in cells.index.names])


def scores(table: pd.DataFrame, accuracy: Accuracy, caption: str = "") -> Table:
    """Word the scores in a table, which are of the same kind of answer as ``accuracy``."""
    if table.index.nlevels > 1 and "n" in table:  # a breakdown has many classes with no sample
        table = table[(table["n"] > 0) | table.get("users", pd.Series(np.nan, table.index)).notna()]
    table, caption = _first_rows(table, caption)
    in_points, cells, keys = accuracy.of_fractions, pd.DataFrame(index=table.index), {}
    for column, (heading, spell, key) in _MEASURES.items():
        if column not in table:
            continue
        if spell is None and in_points:
            heading, keys["Points"] = f"{heading} (points)", _POINTS
        spell = spell or (_HUNDREDTHS if in_points else _own_unit)
        if column == "mae" and "mae_lower" in table:
            cells[heading] = _with_interval(table[column], spell, table.mae_lower, table.mae_upper)
            key = f"{key[:-1]}, with its 95% interval."
        else:
            cells[heading] = table[column].astype(np.float64).map(spell)
        keys[heading.split(" (")[0]] = key
    return Table(_headed(cells), caption, keys)


def _own_unit(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 0.01 else figure(value)


def accuracy_tables(accuracy: Accuracy) -> Iterator[Table]:
    """Word the scores of each cover, any error matrix, and the scores on other kinds of folds."""
    yield (main := scores(accuracy.metrics, accuracy, f"{accuracy.title}."))
    if accuracy.matrix is not None:
        cells = accuracy.matrix.counts.map(_COUNT).rename_axis(index="Mapped as", columns=None)
        yield Table(cells, "The samples of each mapped class, by their true class.")
    if accuracy.optimism is not None:
        caption = "Random folds put neighbours on both sides, and so flatter the model."
        other = scores(accuracy.optimism, accuracy, caption)
        yield replace(other, keys={k: v for k, v in other.keys.items() if k not in main.keys})


def comparison_table(comparison: Comparison, caption: str = "") -> Table:
    """Word the scores of each candidate."""
    summaries = {name: result.summary for name, result in comparison.results.items()}
    return scores(pd.DataFrame(summaries).T, next(iter(comparison.results.values())), caption)


_BASES = {
    "corrected": "Corrected by a probability sample.",
    "calibrated": "Calibrated by places that were labelled in two years.",
    "mapped": "As mapped: with the map's bias, and with no interval.",
    NO_SKILL_BASIS: "As mapped, by a model that is no better than the samples' mean.",
    "given": "Through the given areas.",
}
_ROW_NAMES = ("zone", "time", "cover", "from", "to")


def bases(table: pd.DataFrame) -> pd.Series:
    """Return what each row's figure rests on."""
    if "basis" in table:
        return table["basis"]
    sampled = table.get("lower", pd.Series(np.nan, table.index)).notna()
    return sampled.map({True: "corrected", False: "mapped"})


class _Column(NamedTuple):
    heading: str
    key: str
    signed: bool = False


def _of_areas(
    table: pd.DataFrame, unit: AreaUnit, caption: str, columns: dict[str, _Column], per: str = ""
) -> Table:
    """Word the ``columns`` that a table has; its interval belongs to the first."""
    interval, kinds = interval_name(table), bases(table).unique()
    if len(kinds) == 1:
        caption = f"{caption} {_BASES.get(kinds[0], '')}".strip()
    if set(kinds) <= {"mapped", NO_SKILL_BASIS}:
        table = table.drop(columns="uncorrected_km2", errors="ignore")
    table, caption = _first_rows(table, caption)
    cells = table.filter(_ROW_NAMES)
    keys: dict[str, str] = {}
    names = list(cells.columns)
    if "time" in cells:
        cells = cells.assign(time=date_text(cells["time"]))
    for column, (heading, key, signed) in columns.items():
        if column not in table or (keys and table[column].isna().all()):
            continue
        if column in ("percent", "p"):
            spell = _p if column == "p" else lambda value: percent(value / 100).replace("%", "")
            cells[heading] = table[column].map(spell)
        else:
            limits = table.reindex(columns=["lower", "upper"]) * (np.nan if keys else 1)
            cells[f"{heading} ({unit.name}{per})"] = _with_interval(
                table[column], partial(unit.figure, signed=signed), limits.lower, limits.upper
            )
            if limits.notna().any(axis=None):
                key = f"{key} Its {interval} is in brackets."
        keys[heading.split(" (")[0]] = key
    if len(kinds) > 1:
        cells["Basis"] = bases(table)
        keys |= {kind: _BASES[kind] for kind in kinds if kind in _BASES}
    return Table(_headed(cells.set_index(names) if names else cells), caption, keys)


_AS_MAPPED = "What the map itself shows, before the correction."


def area_table(areas: pd.DataFrame) -> Table:
    """Word the result of `area`."""
    ground = "the zone's mapped ground" if "zone" in areas else "the mapped ground"
    columns = {
        "km2": _Column("Area", "The ground that the cover fills."),
        "percent": _Column("Share (%)", f"That area as a share of {ground}."),
        "uncorrected_km2": _Column("As mapped", _AS_MAPPED),
    }
    return _of_areas(areas, AreaUnit.of(areas), "The area of each cover.", columns)


def threshold_table(areas: pd.DataFrame) -> Table:
    """Word the areas that classifiers find to reach some shares of a cover, a column each."""
    unit, rows = AreaUnit.of(areas), [name for name in ("zone", "time") if name in areas]
    areas = areas.assign(time=date_text(areas["time"]))
    table = areas.pivot(index=rows, columns="cover", values="km2")[areas["cover"].unique()]
    caption = f"The area that classifiers find to reach each threshold, in {unit.name}, as mapped."
    table, caption = _first_rows(table, caption)
    return Table(_headed(table.map(unit.figure).rename_axis(columns=None)), caption)


def change_table(change: pd.DataFrame) -> Table:
    """Word the result of `area_change`."""
    net = "net_km2" in change
    columns = {
        "net_km2": _Column("Net change", "What was gained, less what was lost.", signed=True),
        "km2": _Column("Area", "The ground that went from the one class to the other."),
        "gain_km2": _Column("Gained", "The sum over pixels where the cover rose, noise included."),
        "loss_km2": _Column("Lost", "The same where it fell."),
        "uncorrected_km2": _Column("As mapped", _AS_MAPPED, signed=net),
    }
    unit = AreaUnit.of(change)
    if not net:  # most pairs of classes never follow each other
        change = change[change.filter(["km2", "upper"]).max(axis=1) > 0]
    return _of_areas(change, unit, f"The change {period_text(change)}.", columns)


def period_text(change: pd.DataFrame) -> str:
    """Say between which dates a table of change holds."""
    if (period := change.attrs.get("period")) is None:
        return "between the two dates"
    return "from {} to {}".format(*date_text(pd.to_datetime(pd.Series(period))))


def trend_table(trends: pd.DataFrame, unit: AreaUnit) -> Table:
    """Word the `trend` of areas."""
    columns = {
        "slope": _Column("Trend", "The slope of a line through the years.", signed=True),
        "p": _Column("p", "How often chance alone would give so steep a line."),
    }
    return _of_areas(trends, unit, "The trend of each cover's area.", columns, " a year")
