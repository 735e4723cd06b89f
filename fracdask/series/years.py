"""Years that start on any day, and cutting a series into them."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.dates import When, dates_of
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image, screened
from fracdask.errors import InputError, listing, notify, require_choice
from fracdask.options import checked
from fracdask.series.as_bands import Rows, as_rows, derived_bands, derived_image, map_to_cubes
from fracdask.series.point_series import also_at_points

YEAR = 365.25
_COMMON_YEAR = 2001


def days_since(dates: pd.DatetimeIndex, origin: pd.Timestamp) -> np.ndarray:
    """Count the days from ``origin`` to each date."""
    return np.array((dates - origin) / pd.Timedelta(days=1), np.float64)


def decimal_years(dates: pd.DatetimeIndex) -> np.ndarray:
    """Express dates in years, such that the same day of two years is a whole number apart."""
    within = (dates.day - 1 + np.array((dates - dates.normalize()) / pd.Timedelta(days=1))) / 31
    return np.array(dates.year + (dates.month - 1 + within) / 12, np.float64)


def usual_step(days: np.ndarray) -> float:
    """Return the median number of days between acquisitions; scenes of one day are one."""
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

    def __str__(self) -> str:
        return f"{self.month:02}-{self.day:02}"

    @property
    def day_of_year(self) -> int:
        """Its number in a year of 365 days."""
        return pd.Timestamp(_COMMON_YEAR, self.month, self.day).day_of_year

    def first_days(self, years: Any) -> pd.DatetimeIndex:
        """Return the date on which each year begins."""
        days = [pd.Timestamp(year, self.month, self.day) for year in years]
        return pd.DatetimeIndex(days).as_unit("ns")

    def years_of(self, dates: pd.DatetimeIndex) -> np.ndarray:
        """Tell which year each date belongs to."""
        early = dates.month * 100 + dates.day < self.month * 100 + self.day
        return np.array(dates.year - early)

    def axis(self, years: Any) -> xr.Variable:
        """Build the ``time`` coordinate of a yearly cube."""
        return xr.Variable("time", self.first_days(years).values, {"period": "year"})


def has_several_dates_a_year(image: xr.DataArray, first_day: YearStart | None = None) -> bool:
    """Tell dated scenes from one image, and from one image a year."""
    if image.sizes.get("time", 1) == 1:
        return False
    years = (first_day or YearStart()).years_of(dates_of(image))
    return np.unique(years).size < years.size


def is_regular(dates: pd.DatetimeIndex) -> bool:
    """Tell even steps, or composites of fixed days, from scenes as the weather allowed them."""
    days = dates.normalize().unique().sort_values()
    even = np.unique(np.diff(days)).size == 1
    return bool(even or days.day.nunique() <= 3 or (days.day_of_year % 8).nunique() == 1)


_MODIS_DAYS = np.arange(1, 366, 16)
_LONGEST_BRIDGE = 200  # days between two dates that a value is still interpolated over


@dataclass(frozen=True)
class Calendar:
    """The same places in each of some years: (year, place) dates, and which a series reaches."""

    years: np.ndarray
    days_of_year: np.ndarray
    dates: np.ndarray
    reached: np.ndarray

    @classmethod
    def of(cls, dates: pd.DatetimeIndex, start: YearStart, steps: int | None = None) -> "Calendar":
        """Lay out every year that the dates touch."""
        if steps is not None and steps not in range(1, 366):
            raise InputError(f"steps={steps} must be a number of values a year from 1 to 365.")
        places, by_month = _places(dates, start, steps)
        early = places < start.day_of_year
        order = np.argsort(early, kind="stable")
        places, early = places[order], early[order]
        years = np.arange(dates.min().year - 1, dates.max().year + 1)
        calendar_years = (years[:, None] + early - 1970).astype("datetime64[Y]")
        days = calendar_years.astype("datetime64[D]")
        targets = days + (places - 1)
        if by_month:
            leap = (calendar_years + 1).astype("datetime64[D]") - days == np.timedelta64(366, "D")
            targets = targets + (leap & (places > 59))
        reached = _neighbours(dates, targets.ravel())[0].reshape(targets.shape) >= 0
        touched = reached.any(axis=1)
        return cls(years[touched], places, targets[touched].astype("M8[ns]"), reached[touched])

    def kept(self, incomplete: str, source: str) -> np.ndarray:
        """Choose the years to keep, and report those that the series does not span."""
        require_choice("treatment of incomplete years", incomplete, ("drop", "keep"))
        whole, size = self.reached.all(axis=1), self.reached.shape[1]
        counts = zip(self.years[~whole], self.reached.sum(axis=1)[~whole], strict=True)
        described = listing(f"{year} ({count} of {size} values)" for year, count in counts)
        if incomplete == "drop" and not whole.any():
            first = pd.Timestamp(self.dates[self.reached].min()) if self.reached.any() else None
            example = f", as in start='{first:%m-%d}'" if first else ", with start="
            raise InputError(
                f"{source} spans no whole year: {described}. Let years begin where the series "
                f"does{example} (--start), or pass incomplete='keep'."
            )
        if described:
            fate = "Left out" if incomplete == "drop" else "Kept"
            notify(f"{fate} incomplete years of {source}: {described}.")
        return np.logical_or(whole, incomplete == "keep")


def first_day_of(series: xr.DataArray, start: Any, least: float = 1) -> YearStart:
    """Read ``start``. Years are by default the calendar's, unless the series spans none of those.

    To span a year is to reach ``least`` of its dates.
    """
    if start is not None:
        return YearStart.parse(start)
    dates = dates_of(series)
    for first_day in (YearStart(), YearStart.at(dates.min())):
        if (Calendar.of(dates, first_day).reached.mean(axis=1) >= least).any():
            if first_day != YearStart():
                notify(
                    f"{source_of(series)} spans no calendar year, so its year begins with it, on "
                    f"{dates.min():%Y-%m-%d}. Choose another day with start= (--start)."
                )
            return first_day
    return YearStart()


def _places(
    dates: pd.DatetimeIndex, start: YearStart, steps: int | None
) -> tuple[np.ndarray, bool]:
    """Return a year's days, and whether they are dates of the month, which leap years shift."""
    if steps is not None and steps != len(_MODIS_DAYS):
        offsets = ((np.arange(steps) + 0.5) * 365 / steps).astype(int)
        return np.sort((start.day_of_year - 1 + offsets) % 365 + 1), False
    days = dates.normalize().unique()
    in_common_year = np.array(days.day_of_year - (days.is_leap_year & (days.day_of_year > 59)))
    span = (days.max() - days.min()).days / YEAR
    for by_month, numbers in ((False, np.array(days.day_of_year)), (True, in_common_year)):
        places, counts = np.unique(numbers, return_counts=True)
        gaps, over_new_year = np.diff(places), places[0] + 365 - places[-1]
        even = gaps.size and max(gaps.max(), over_new_year) <= 1.4 * gaps.min()
        if steps is None and even and 4 <= len(places) <= 365 and np.median(counts) >= span / 2:
            return places, by_month
    return _MODIS_DAYS, False


def _neighbours(dates: pd.DatetimeIndex, targets: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the dates before and after each target (-1 out of reach), and the latter's share."""
    order = np.argsort(dates, kind="stable")
    days = days_since(dates[order].normalize(), dates.min().normalize())
    wanted = days_since(pd.DatetimeIndex(targets), dates.min().normalize())
    after = np.minimum(np.searchsorted(days, wanted), len(days) - 1)
    before = np.where(days[after] <= wanted, after, np.maximum(after - 1, 0))
    gap = days[after] - days[before]
    slack = usual_step(days) * 0.75
    reached = (wanted >= days[0] - slack) & (wanted <= days[-1] + slack) & (gap <= _LONGEST_BRIDGE)
    share = (wanted - days[before]) / np.where(gap > 0, gap, np.inf)
    return np.where(reached, order[before], -1), order[after], share.astype(np.float32)


@checked
@also_at_points
def by_year(
    series: xr.DataArray | xr.Dataset,
    *,
    start: When | None = None,
    steps: int | None = None,
    incomplete: str = "drop",
) -> xr.DataArray:
    """Turn a series into one time step per year, whose bands are the year's values, lazily.

    Parameters
    ----------
    series : xarray.DataArray or xarray.Dataset
        A cube with dates, usually from `smooth`: gaps stay gaps, and so does what has no weight.
    start : str or int, optional
        The first day of each year, as "09-01" or a month. By default 1 January, or the series'
        first day if it spans a year but no calendar year.
    steps : int, optional
        Values a year. A series that repeats its dates each year keeps its own by default. Any
        other is interpolated by date to the 23 days of MODIS composites.
    incomplete : {"drop", "keep"}
        What to do with a year that the series does not span. Either way it is reported; a year
        that is kept has NaN where the series does not reach.

    Returns
    -------
    xarray.DataArray
        An image whose ``time`` is the first day of each year, with bands such as ``EVI_doy017``.
    """
    series = as_image(series)
    dates, first_day = dates_of(series), first_day_of(series, start)
    calendar = Calendar.of(dates, first_day, steps)
    kept = calendar.kept(incomplete, source_of(series))
    bands = derived_bands(series, [f"doy{day:03d}" for day in calendar.days_of_year])
    image, rows = as_rows(screened(series))
    targets = calendar.dates[kept]
    neighbours = [part.reshape(targets.shape) for part in _neighbours(dates, targets.ravel())]
    shape = (len(targets), len(bands))
    (data,) = map_to_cubes(image, _by_year, (rows, *neighbours), shape, strided=True)
    return derived_image(series, data, bands, first_day.axis(calendar.years[kept]))


def _by_year(
    pixels: np.ndarray, plan: tuple[Rows, np.ndarray, np.ndarray, np.ndarray]
) -> list[np.ndarray]:
    rows, before, after, share = plan
    order, between = rows.values[before].swapaxes(1, 2), np.argwhere((share > 0) | (before < 0))
    if not between.size and (np.diff(order.ravel()) == 1).all():  # the series is in order already
        return [pixels[order.min() : order.max() + 1]]
    result = pixels[order]
    for year, place in between:
        values = result[year, :, place]
        if before[year, place] < 0:
            values[:] = np.nan
        else:
            values += share[year, place] * (pixels[rows.values[after[year, place]]] - values)
    return [result]
