"""What a result says, in plain sentences: how much, how it changed, how sure, and where not."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fracdask.accuracy.result import Accuracy
from fracdask.display import Displayed, Parts, wrapped
from fracdask.errors import plural
from fracdask.view.tables import (
    Table,
    accuracy_tables,
    area_table,
    bases,
    change_table,
    period_text,
    threshold_table,
    trend_table,
)
from fracdask.view.units import AreaUnit, date_text, figure, interval_name, percent

THRESHOLD = "% or more"  # ends the name of ground that reaches some share of a cover

_MOST_COVERS = 6
_MOST_SENTENCES = 3


@dataclass(frozen=True, eq=False, repr=False)
class Findings(Displayed):
    """The figures that a summary speaks of. It leaves out what is None."""

    areas: pd.DataFrame | None = None
    change: pd.DataFrame | None = None
    trends: pd.DataFrame | None = None
    accuracy: Accuracy | None = None
    not_applicable: float | None = None
    caveat: str = ""

    def paragraphs(self) -> dict[str, str]:
        """Return the text under each heading that has any."""
        areas, change, trends = map(_of_covers, (self.areas, self.change, self.trends))
        unit = AreaUnit.of(change if areas is None else areas)
        sentences = {
            "How much": [] if areas is None else _amounts(areas, unit),
            "Change": [*_changes(change, unit), *_trends(trends, unit)],
            "How sure": [*_errors(self.accuracy), *_bases(areas, change), self.caveat],
            "Where not to trust it": self._doubts(areas, unit),
        }
        texts = {heading: " ".join(filter(None, said)) for heading, said in sentences.items()}
        return {heading: text for heading, text in texts.items() if text}

    def _doubts(self, areas: pd.DataFrame | None, unit: AreaUnit) -> Iterator[str]:
        if self.not_applicable == 0:
            yield "Every mapped pixel is like some that the model learned from."
        elif self.not_applicable is not None:
            yield (
                f"Of the mapped pixels, {percent(self.not_applicable)} are unlike those that the "
                "model learned from, and may be far off."
            )
        if areas is not None and "missing_km2" in areas:
            yield from _gaps(_latest(areas), unit)
        if self.accuracy is not None:
            yield from filter(_is_of_covers, self.accuracy.notes)

    def area_tables(self) -> Iterator[Table]:
        """Yield the tables of change, trends and areas."""
        if self.change is not None:
            yield change_table(self.change)
        if self.trends is not None:
            yield trend_table(self.trends, AreaUnit.of(self.areas))
        if self.areas is not None and not self.areas.empty:
            reaching = is_of_threshold(self.areas)
            yield area_table(self.areas[~reaching])
            if reaching.any():
                yield threshold_table(self.areas[reaching])

    def _parts(self) -> Parts:
        yield from (wrapped(text) + "\n" for text in self.paragraphs().values())
        # Where there are trends, they stand for the long table of each year's areas.
        yield from itertools.islice(self.area_tables(), None if self.trends is None else 2)
        if self.accuracy is not None:
            yield from accuracy_tables(self.accuracy)


def is_of_threshold(table: pd.DataFrame) -> pd.Series:
    """Flag the rows that are of the ground which reaches a threshold, and not of a cover."""
    return table["cover"].astype(str).str.endswith(THRESHOLD)


def _of_covers(table: pd.DataFrame | None) -> pd.DataFrame | None:
    if table is None or table.empty:
        return None
    return table[~is_of_threshold(table)] if "cover" in table else table


def _series_of(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def _latest(areas: pd.DataFrame) -> pd.DataFrame:
    return areas[areas["time"] == areas["time"].max()] if "time" in areas else areas


def _limits(row: pd.Series, table: pd.DataFrame, unit: AreaUnit, *, signed: bool = False) -> str:
    if not np.isfinite(row.get("lower", np.nan)):
        return ""
    low, high = (unit.figure(row[side], signed=signed) for side in ("lower", "upper"))
    return f"{interval_name(table)} {low} to {high}"


def _aside(*remarks: str) -> str:
    return f" ({text})" if (text := "; ".join(filter(None, remarks))) else ""


def _amounts(areas: pd.DataFrame, unit: AreaUnit) -> Iterator[str]:
    rows = _latest(areas)
    when = f"In {date_text(areas['time'])[rows.index].iloc[0]}, the" if "time" in areas else "The"
    if "mapped_km2" not in rows or not (rows := rows[rows["mapped_km2"] > 0]).size:
        return
    rows = rows.assign(share=rows["km2"] / rows["mapped_km2"])
    covers = rows.groupby("cover", sort=False)["km2"].sum().nlargest(_MOST_COVERS).index
    if "zone" in rows and (count := rows["zone"].nunique()) > 1:  # they may overlap, so no sums
        yield f"{when} map covers {count:,} zones."
        for cover in covers:
            part = rows[rows["cover"] == cover].set_index("zone")["share"]
            low, high = percent(part.min()), percent(part.max())
            span = f"runs from {low} ({part.idxmin()}) to {high} ({part.idxmax()})"
            yield f"The share of {cover} {f'is {low} in each' if low == high else span}."
        return
    where = f" of {rows['zone'].iloc[0]}" if "zone" in rows else ""
    yield f"{when} map covers {unit.text(rows['mapped_km2'].iloc[0])}{where}."
    shares = [
        f"{percent(row['share'])} is {cover}"
        + _aside(unit.text(row["km2"]), _limits(row, areas, unit))
        for cover, row in rows.set_index("cover").loc[covers].iterrows()
    ]
    yield f"Of that, {_series_of(shares)}."
    if rest := len(rows) - len(covers):
        yield f"The table has {rest} smaller {plural('cover', rest)} too."


def _gaps(rows: pd.DataFrame, unit: AreaUnit) -> Iterator[str]:
    missing = rows["missing_km2"]
    if not missing.max() > 0:
        return
    if "zone" in rows:
        share = (missing / (missing + rows["mapped_km2"])).set_axis(rows["zone"])
        yield (
            f"Up to {percent(share.max())} of a zone ({share.idxmax()}) has no data, and counts "
            "in no area."
        )
    else:
        yield (
            f"Another {unit.text(missing.iloc[0])} have no data or lie outside the region, and "
            "count in no area."
        )


def _largest(table: pd.DataFrame, column: str) -> Iterator[tuple[str, pd.Series]]:
    """Yield the rows that are farthest from 0, each with the words for its zone."""
    sizes = table[column].abs().reset_index(drop=True)
    for position in sizes[sizes > 0].nlargest(_MOST_SENTENCES).index:
        row = table.iloc[position]
        yield f" in {row['zone']}" if "zone" in row else "", row


def _doubt(row: pd.Series) -> str:
    if row.get("basis") == "mapped":
        return "as mapped"
    return "it may be none" if row.get("lower", np.nan) < 0 < row.get("upper", np.nan) else ""


def _changes(change: pd.DataFrame | None, unit: AreaUnit) -> Iterator[str]:
    if change is None:
        return
    if "net_km2" in change:
        said = [
            f"{row['cover']} {'grew' if row['net_km2'] > 0 else 'shrank'} by "
            f"{unit.text(abs(row['net_km2']))}{where}"
            + _aside(_limits(row, change, unit, signed=True), _doubt(row))
            for where, row in _largest(change, "net_km2")
        ]
    else:
        said = [
            f"{unit.text(row['km2'])} went from {row['from']} to {row['to']}{where}"
            + _aside(_limits(row, change, unit), _doubt(row))
            for where, row in _largest(change[change["from"] != change["to"]], "km2")
        ]
    yield f"{period_text(change).capitalize()}, {_series_of(said or ['no change is mapped'])}."


def _trends(trends: pd.DataFrame | None, unit: AreaUnit) -> Iterator[str]:
    if trends is None:
        return
    said = [
        f"{unit.text(row['slope'], signed=True)} a year for {row.get('cover', 'the area')}{where}"
        + _aside(_limits(row, trends, unit, signed=True), _doubt(row))
        for where, row in _largest(trends, "slope")
    ]
    if said:
        yield f"Over all years, the trend is {_series_of(said)}."


def _errors(accuracy: Accuracy | None) -> Iterator[str]:
    if accuracy is None:
        return
    count, metrics = accuracy.predictions.sizes["sample"], accuracy.metrics
    samples = f"At {count:,} samples that the model had not seen"
    if accuracy.predicted_reference or accuracy.folds is None:
        samples = f"Against the reference at {count:,} samples"
    if accuracy.matrix is not None:
        yield f"{samples}, {percent(accuracy.matrix.overall)} got the right class."
        if len(users := metrics["users"].dropna()) > 1 and users.min() < 1:
            yield (
                f"The least reliable class is {users.idxmin()}: {percent(users.min())} of what is "
                "mapped as that is right."
            )
    elif not accuracy.of_fractions:
        errors = (f"{figure(error)} for {name}" for name, error in metrics["mae"].items())
        yield f"{samples}, the mean error is {_series_of(errors)}."
    elif len(points := 100 * metrics["mae"].dropna()):
        spread = ""
        if len(points) > 1 and np.ptp(points) >= 0.1:
            spread = (
                f", from {points.min():.1f} for {points.idxmin()} to {points.max():.1f} for "
                f"{points.idxmax()}"
            )
        error = f"{points.mean():.1f} percentage points"
        yield f"{samples}, a pixel's share of a cover is off by {error} on average{spread}."
    if accuracy.folds in ("random", "leaky"):
        yield "That is optimistic, since neighbours of those samples trained the model."
    yield from itertools.filterfalse(_is_of_covers, accuracy.notes)


def _is_of_covers(note: str) -> bool:
    """Tell a note on covers with no skill or no samples from one on the accuracy as a whole."""
    return note.startswith("No ")


def _bases(areas: pd.DataFrame | None, change: pd.DataFrame | None) -> Iterator[str]:
    if areas is not None:
        corrected = bases(areas) == "corrected"
        if corrected.all():
            yield "The areas are corrected by a probability sample."
        elif corrected.any():
            yield "Areas with an interval are corrected by a sample. The rest are as mapped."
        else:
            yield "The areas are as mapped, with the map's bias."
            yield "An interval for them needs a probability sample."
    if change is not None and (bases(change) == "calibrated").any():
        yield (
            "The change is calibrated by places that were labelled in two years, so it is not the "
            "difference of the yearly areas."
        )
    if change is not None and (bases(change) == "mapped").any():
        error = "too small" if "net_km2" in change else "too large, as errors pass for change"
        yield f"A change as mapped has no interval, and is often {error}."
