"""The time axis of a series, and years that start on any day."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.grid import source_of
from fracdask.errors import InputError

YEAR = 365.25
_COMMON_YEAR = 2001


def as_dates(times: Any, source: str) -> pd.DatetimeIndex:
    """Read dates, or whole years as their first days."""
    values = np.atleast_1d(np.asarray(times))
    if values.dtype.kind in "iuf":
        if not ((values == np.round(values)) & (values > 1700) & (values < 2250)).all():
            raise InputError(
                f"The times of {source} are numbers ({values[0]}, ...), neither dates nor years. "
                "Give dates with times= (--times)."
            )
        values = values.astype(int).astype(str)
    try:
        dates = pd.DatetimeIndex(values).tz_localize(None).as_unit("ns")
    except (TypeError, ValueError) as error:
        raise InputError(f"The times of {source} are no dates: {error}") from None
    if dates.hasnans:
        raise InputError(f"Some times of {source} are missing. Give dates with times= (--times).")
    return dates


def dates_of(data: xr.DataArray | xr.Dataset) -> pd.DatetimeIndex:
    """Give the dates of a series or of a dated map, in its own order."""
    source = source_of(data)
    if "time" not in data.dims or "time" not in data.coords:
        raise InputError(
            f"{source} has no dates. Open files with a date in their names, or give one date a "
            "file or band with times= (--times)."
        )
    return as_dates(data["time"].values, source)


def days_since(dates: pd.DatetimeIndex, origin: pd.Timestamp) -> np.ndarray:
    """Count the days from ``origin`` to each date."""
    return np.array((dates - origin) / pd.Timedelta(days=1), np.float64)


def decimal_years(dates: pd.DatetimeIndex) -> np.ndarray:
    """Express dates in years, such that the same day of two years is a whole number apart."""
    within = (dates.day - 1 + np.array((dates - dates.normalize()) / pd.Timedelta(days=1))) / 31
    return np.array(dates.year + (dates.month - 1 + within) / 12, np.float64)


def usual_step(days: np.ndarray) -> float:
    """Give the median number of days between acquisitions; scenes of one day are one."""
    steps = np.diff(np.sort(days))
    distinct = steps[steps >= 0.5]
    return float(np.median(distinct)) if distinct.size else 1.0


@dataclass(frozen=True)
class YearStart:
    """The day on which years begin. A year is called by the calendar year that it begins in."""

    month: int = 1
    day: int = 1

    @classmethod
    def parse(cls, start: Any) -> "YearStart":
        """Read "MM-DD", a month's number or name, or a date whose year is ignored."""
        if isinstance(start, YearStart):
            return start
        text = str(1 if start is None else start).strip()
        try:
            if numbers := re.fullmatch(r"(\d{1,2})(?:-(\d{1,2}))?", text):
                date = pd.Timestamp(_COMMON_YEAR, int(numbers[1]), int(numbers[2] or 1))
            elif text.isalpha():
                date = pd.to_datetime(f"{text[:3]} {_COMMON_YEAR}", format="%b %Y")
            else:
                date = pd.to_datetime(text, format="ISO8601").replace(year=_COMMON_YEAR)
        except ValueError:
            raise InputError(
                f"start={start!r} is no day of every year. Give a month and a day, as in '09-01'."
            ) from None
        return cls(date.month, date.day)

    @classmethod
    def at(cls, date: pd.Timestamp) -> "YearStart":
        """Begin on a date's day, which for a leap day is the day before."""
        return cls(date.month, min(date.day, 28) if date.month == 2 else date.day)

    @property
    def day_of_year(self) -> int:
        """Its number in a year of 365 days."""
        return pd.Timestamp(_COMMON_YEAR, self.month, self.day).day_of_year

    def first_days(self, years: Any) -> pd.DatetimeIndex:
        """Give the date on which each year begins."""
        days = [pd.Timestamp(year, self.month, self.day) for year in years]
        return pd.DatetimeIndex(days).as_unit("ns")

    def years_of(self, dates: pd.DatetimeIndex) -> np.ndarray:
        """Tell which year each date belongs to."""
        early = dates.month * 100 + dates.day < self.month * 100 + self.day
        return np.array(dates.year - early)

    def axis(self, years: Any) -> xr.Variable:
        """Build the ``time`` coordinate of a yearly cube."""
        return xr.Variable("time", self.first_days(years).values, {"period": "year"})
