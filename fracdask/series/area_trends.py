"""Trends of tables of areas."""

from typing import Any

import numpy as np
import pandas as pd

from fracdask.cube.dates import as_dates
from fracdask.errors import InputError, listing, notify
from fracdask.io.tables.area_tables import NO_SKILL_BASIS, read_areas
from fracdask.series.lines import LINES, RESULTS, Years, tested_lines
from fracdask.series.response import Response
from fracdask.series.years import decimal_years

NO_SKILL = "no trend, as the model has no skill on places that it was not trained on."
_DRAWS = 2000
_Columns = dict[Any, np.ndarray]


def area_trends(table: pd.DataFrame, method: str) -> pd.DataFrame:
    """Fit a line to the areas of each cover and zone; see `fracdask.trend`."""
    table = read_areas(table)
    keys = [key for key in ("zone", "cover") if key in table.columns]
    draws = _replicates(table, keys)
    table = table.reset_index(drop=True)
    if table.duplicated([*keys, "time"]).any():
        raise InputError("The table has several rows for one cover and time. Keep one of each.")
    table = table.sort_values("time", kind="stable")
    groups = sorted(table.groupby(keys or np.zeros(len(table))).indices.values(), key=min)
    # Thousands of small tables would be slow, so each cover's rows are plain arrays.
    dates = pd.DatetimeIndex(table["time"])
    columns = {name: column.to_numpy() for name, column in table.items()}
    columns |= {"row": table.index.values, "year": dates.year.values, "time": decimal_years(dates)}
    lines = [_line({k: v[rows] for k, v in columns.items()}, draws, method) for rows in groups]
    named = table[keys].iloc[[rows[0] for rows in groups]].reset_index(drop=True)
    result = named.join(pd.DataFrame(lines))
    if result.empty or result["slope"].isna().all():
        raise InputError(
            "A trend needs areas of 3 dates, on some ground that is mapped on all of them. Leave "
            "out dates with no data, or compare two dates with fd.change."
        )
    mapped, covers = (
        result["basis"] == "mapped",
        result.get("cover", pd.Series("the table", result.index)),
    )
    unskilled = table.get("basis", pd.Series("", table.index)).isin([NO_SKILL_BASIS]).to_numpy()
    if (blind := mapped & np.array([unskilled[rows].any() for rows in groups])).any():
        result.loc[blind, list(RESULTS)] = np.nan
        notify(f"{listing(covers[blind].unique())}: {NO_SKILL}")
    if (mapped & ~blind).any():
        notify(
            f"The trend of {listing(covers[mapped & ~blind].unique())} is as mapped: likely too "
            "flat, as models shrink toward the mean, so it has no interval or p. Those need a "
            "probability sample, or a map of fractions that clearly follows the change of training "
            "places labelled in two years."
        )
    result.attrs = {"level": 0.95}
    return result


def _replicates(table: pd.DataFrame, keys: list[str]) -> np.ndarray | None:
    """Find the bootstrap draws that `area` left with the table, as (row, draw)."""
    if not (known := table.attrs.get("replicates")) or not set(keys) <= set(known):
        return None

    def index(columns: Any) -> pd.MultiIndex:
        names = [np.asarray(columns[key]).astype(str) for key in keys]
        return pd.MultiIndex.from_arrays([as_dates(columns["time"], "the table"), *names])

    if not (drawn := index(known)).is_unique or (rows := drawn.get_indexer(index(table))).min() < 0:
        return None
    return np.array(known["km2"], np.float64)[rows]


def _line(part: _Columns, draws: np.ndarray | None, method: str) -> dict[str, Any]:
    """Fit one cover's rows, whose ``time`` is in decimal years."""
    years, response = Years.of(part["time"]), Response.of_rows(part)
    # Ground that is missing in some years would pass for change, so it is left out of all.
    common = part.get("common_km2", part["km2"]).copy()
    margin = (part["upper"] - part["lower"]) / 2 if "upper" in part else np.nan
    sampled = np.isfinite(margin + common)
    if corrected := sampled.sum() >= 3:
        correction = part["km2"] - part.get("uncorrected_km2", common)
        common = np.where(sampled, common + correction, np.nan)
    elif "common_km2" not in part and "missing_km2" in part:
        _require_same_ground(part)
    if "common_km2" in part and not common.any() and np.nan_to_num(part["km2"]).any():
        common[:] = np.nan
    count, variance = int(np.isfinite(common).sum()), 0.0
    basis = "corrected" if corrected else "mapped" if "mapped_km2" in part else "given"
    if count < 3:
        return {**dict.fromkeys(RESULTS, np.nan), "n": count, "basis": basis}
    if corrected:
        resampled = common[:, None] + np.nan_to_num(_sampling_errors(part, draws, margin))
        variance = float(LINES[method](years.pooled(resampled), years.times)[0].var(ddof=1))
    elif response:
        basis, method = "calibrated", "least_squares"  # the line that the response is of
        common += [response.unlearned[str(year)] for year in part["year"]]
    results = tested_lines(years.pooled(common[:, None]), years.times, method, variance)
    line = dict(zip(RESULTS, results[:, 0], strict=True))
    if corrected:
        margins = 1.96 * np.array([-1, 1]) * variance**0.5
        line["sampling_lower"], line["sampling_upper"] = line["slope"] + margins
    elif response:
        own_margin, freedom = (line["upper"] - line["lower"]) / 2, max(len(years.times) - 2, 1)
        rate = response.calibrate(line["slope"], own_margin, freedom)
        # The line turns about its middle, where the map's level is least in doubt.
        line["intercept"] += (line["slope"] - rate["slope"]) * years.times.mean()
        line |= rate
    if basis == "mapped" or not years.testable:
        line |= dict.fromkeys(RESULTS[2:], np.nan)
    if not years.testable:
        notify("The table spans under three years, too few to test a trend against the seasons.")
    return {**line, "n": count, "basis": basis}


def _sampling_errors(part: _Columns, draws: np.ndarray | None, margin: Any) -> np.ndarray:
    """Return (row, draw) errors of corrected areas, as other samples would have made them."""
    if draws is not None:
        return draws[part["row"]] - part["km2"][:, None]
    notify("The table has lost its bootstrap draws, so its years count as independent.")
    error = part.get("standard_error", margin / 1.96)
    return np.random.default_rng(0).normal(size=(len(error), _DRAWS)) * error[:, None]


def _require_same_ground(part: _Columns) -> None:
    if np.ptp(part["missing_km2"]) > 1e-6 * np.fmax.reduce(part["km2"]):
        raise InputError(
            "The missing ground differs between the table's dates, and would pass for change. "
            "Keep the column common_km2 of fd.area."
        )
