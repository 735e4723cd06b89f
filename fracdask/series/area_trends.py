"""Trends of tables of areas."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fracdask.errors import InputError, listing, notify
from fracdask.series.dates import as_dates, decimal_years
from fracdask.series.lines import LINES, RESULTS

_DRAWS = 2000


def area_trends(table: pd.DataFrame, method: str) -> pd.DataFrame:
    """Fit a line to the areas of each cover and zone; see `fracdask.trend`."""
    if "time" not in table.columns:
        table = table.rename(columns={"year": "time"})
    if not {"time", "km2"} <= set(table.columns):
        raise InputError(
            f"A trend needs the columns time and km2, as fd.area gives for a dated map, or year "
            f"and km2. This table has {listing(table.columns)}."
        )
    keys = [key for key in ("zone", "cover") if key in table.columns]
    draws = _replicates(table, keys)
    table = table.reset_index(drop=True).assign(time=as_dates(table["time"], "the table"))
    if table.duplicated([*keys, "time"]).any():
        raise InputError("The table has several rows for one cover and time. Keep one of each.")
    groups = table.sort_values("time", kind="stable").groupby(keys or (lambda _: 0), sort=False)
    rows = [{**part[keys].iloc[0], **_line(part, draws, method)} for _, part in groups]
    result = pd.DataFrame(rows)
    if result.empty or result["slope"].isna().all():
        raise InputError(
            "A trend needs areas of 3 dates, on some ground that is mapped on all of them. Leave "
            "out dates with no data, or compare two dates with fd.change."
        )
    if len(flat := result[result["basis"] == "mapped"]):
        names = listing(flat["cover"].unique()) if "cover" in flat else "the table"
        notify(
            f"The trend of {names} is as mapped, with no probability sample to correct it: likely "
            "too flat, as models shrink toward the mean, and its interval omits the map's errors."
        )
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


def _line(part: pd.DataFrame, draws: np.ndarray | None, method: str) -> dict[str, Any]:
    years = decimal_years(pd.DatetimeIndex(part["time"]))
    years -= years[0]
    # Ground that is missing in some years would pass for change, so it is left out of all.
    common = part.get("common_km2", part["km2"]).to_numpy(np.float64, copy=True)
    margin = (part["upper"] - part["lower"]).to_numpy(np.float64) / 2 if "upper" in part else np.nan
    sampled = np.isfinite(margin + common)
    if corrected := sampled.sum() >= 3:
        correction = (part["km2"] - part.get("uncorrected_km2", common)).to_numpy(np.float64)
        common = np.where(sampled, common + correction, np.nan)
    elif "common_km2" not in part and "missing_km2" in part:
        _require_same_ground(part)
    if "common_km2" in part and not common.any() and part["km2"].any():
        common[:] = np.nan
    count = int(np.isfinite(common).sum())
    line = dict.fromkeys(RESULTS, np.nan)
    if count >= 3:
        line = dict(zip(RESULTS, LINES[method](common[:, None], years)[0][:, 0], strict=True))
    if corrected:
        if draws is None:
            notify("The table has lost its bootstrap draws, so its years count as independent.")
            noise = np.random.default_rng(0).normal(size=(len(part), _DRAWS))
            errors = noise * np.asarray(margin)[:, None] / 1.96
        else:
            errors = draws[part.index] - part["km2"].to_numpy()[:, None]
        slopes = LINES[method](common[:, None] + np.nan_to_num(errors), years)[0][0]
        slope, error = line["slope"], slopes.std(ddof=1)
        p = 2 * special.ndtr(-abs(slope) / error) if error else float(slope == 0)
        line |= {"lower": slope - 1.96 * error, "upper": slope + 1.96 * error, "p": p}
    return {**line, "n": count, "basis": "corrected" if corrected else "mapped"}


def _require_same_ground(part: pd.DataFrame) -> None:
    if np.ptp(part["missing_km2"]) > 1e-6 * part["km2"].max():
        raise InputError(
            "The missing ground differs between the table's dates, and would pass for change. "
            "Keep the column common_km2 of fd.area."
        )
