"""Finding the years that a series' ends cut short, whose statistics would pass for change."""

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.dates import dates_of
from fracdask.cube.grid import source_of
from fracdask.errors import listing, notify
from fracdask.series.years import YEAR, YearStart, days_since, usual_step

LEAST_SPANNED = 0.75  # of a year, for it to count as a whole one


def in_whole_years(
    series: xr.DataArray, start: YearStart, in_season: np.ndarray, clear: np.ndarray
) -> np.ndarray:
    """Flag the dates of the years that span the others' seasons; all dates if no year does.

    Only the years that have a date which is both ``in_season`` and ``clear`` are judged.
    """
    dates = dates_of(series)
    years = np.unique(start.years_of(dates[in_season & clear]))
    partial = [y for y in years if _seasons_spanned(dates, in_season, start, y) < LEAST_SPANNED]
    any_whole = len(partial) < len(years)
    if partial:
        fate = "Left out" if any_whole else "Statistics cannot be compared between"
        notify(f"{fate} the years that {source_of(series)} spans only in part: {listing(partial)}.")
    return ~np.isin(start.years_of(dates), partial if any_whole else [])


def _seasons_spanned(
    dates: pd.DatetimeIndex, in_season: np.ndarray, start: YearStart, year: int
) -> float:
    """Return the share of other years' scenes that, moved to a year, lie within the series."""
    years, days = start.years_of(dates), days_since(dates, dates.min())
    moved, step = (days + (year - years) * YEAR)[in_season & (years != year)], usual_step(days)
    within = (moved >= -2 * step) & (moved <= days.max() + 2 * step)
    return float(within.mean()) if within.size else 1.0
