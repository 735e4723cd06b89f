"""The one reader of years and dates: as values, as typed in tables, and within names."""

import datetime
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fracdask.cube.grid import source_of
from fracdask.errors import InputError

When: TypeAlias = int | str | datetime.date | np.datetime64

_NUMERIC_FORMS = ("%d-%m-%Y", "%m-%d-%Y", "%Y-%m-%d")
_FORMS = (*_NUMERIC_FORMS, "%d-%b-%Y", "%b-%d,-%Y", "%d-%B-%Y", "%B-%d,-%Y", "%b-%Y", "%B-%Y")
_ZONE = r"(?<=\d:\d\d)((?::\d\d)?(?:\.\d+)?) ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$"
_YEAR = r"(?P<year>19[7-9]\d|20\d\d)"


_MONTH, _DAY = r"(?P<month>0[1-9]|1[0-2])", r"(?P<day>0[1-9]|[12]\d|3[01])"


_DAY_OF_YEAR = r"(?P<count>[0-3]\d\d)"


# The first to match wins. Product names give the date of observation before that of processing.
_DAYS = (
    rf"(?:\bA|_A|doy|^L[TECO]\d{{7}}){_YEAR}{_DAY_OF_YEAR}(?!\d)",
    rf"(?<!\d){_YEAR}(?P<mark>[-_./]?){_MONTH}(?P=mark){_DAY}(?:\d{{6}})?(?!\d)",
    rf"(?<![\dA-Z]){_YEAR}[-_]?{_DAY_OF_YEAR}(?!\d)",
)


PERIODS = (rf"(?<!\d){_YEAR}[-_.]?{_MONTH}(?!\d)", rf"(?<!\d){_YEAR}(?!\d|_?nm)")


def date_in(text: str, patterns: Sequence[str] = _DAYS) -> np.datetime64 | None:
    """Find the first date in a text."""
    for pattern in patterns:
        if match := re.search(pattern, text):
            found = {"month": "01", "day": "01", "count": "1", **match.groupdict()}
            try:
                day = np.datetime64(f"{found['year']}-{found['month']}-{found['day']}")
            except ValueError:  # digits that only look like a date
                continue
            if 1 <= int(found["count"]) <= 366:
                return (day + np.timedelta64(int(found["count"]) - 1, "D")).astype("M8[ns]")
    return None


def as_times(values: ArrayLike, what: str) -> np.ndarray:
    """Read years as numbers, or dates as datetime64; gaps stay gaps.

    A date keeps its day and hour as written, whatever its time zone. Text may have the day or the
    month first, if only one order fits it all. ``what`` names the values in an error.
    """
    series = pd.Series(values if np.ndim(values) else [values]).reset_index(drop=True)
    if series.dtype.kind == "M":
        return series.dt.tz_localize(None).to_numpy("datetime64[ns]")
    if series.dtype == object and len(series) and hasattr(series[0], "calendar"):
        series = _on_real_days(series)
    positions, distinct = pd.factorize(series.astype("string"), use_na_sentinel=False)
    return _read_times(_texts(pd.Series(distinct)), what)[positions]


def _read_times(texts: pd.Series, what: str) -> np.ndarray:
    if (known := texts.dropna()).str.fullmatch(r"[12]\d{3}").all():
        years = texts.to_numpy(float, na_value=np.nan)
        return years if texts.hasnans else years.astype(np.int64)
    if known.str.fullmatch(r"A?\d{7}").all():
        readings = [_parsed(texts.str.removeprefix("A"), "%Y%j")]
    else:
        readings = [_parsed(texts, "ISO8601")]
    if readings[0] is None:
        dashed = texts.str.replace(r"[./ -]+", "-", regex=True)
        readings = [_parsed(dashed, form) for form in _FORMS]
    valid = [dates for dates in readings if dates is not None]
    if not valid:
        odd = next((t for t in known[:1000] if not date_in(t)), known.iloc[0])
        raise InputError(
            f"{what} holds '{odd}', which is neither a year nor a date. Write years, or dates as "
            "YYYY-MM-DD."
        )
    if any(not np.array_equal(dates, valid[0], equal_nan=True) for dates in valid):
        raise InputError(
            f"{what} ('{known.iloc[0]}', ...) may have the day or the month first. Write dates as "
            "YYYY-MM-DD."
        )
    return valid[0]


def _on_real_days(dates: pd.Series) -> pd.Series:
    """Keep the dates of a CF calendar as written, or with a 30 February spread each year's days."""
    if dates[0].calendar != "360_day" or not any(d.month == 2 and d.day > 28 for d in dates):
        return dates
    return dates.map(
        lambda date: (
            datetime.datetime(date.year, 1, 1, date.hour, date.minute, date.second)
            + datetime.timedelta(days=round((date.dayofyr - 1) * 364 / 359))
        )
    )


def _texts(values: pd.Series) -> pd.Series:
    texts = values.astype("string").str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    if not texts.str.contains(r":\d\d.*[-+ZC]").any():  # much quicker than the search for a zone
        return texts
    return texts.str.replace(re.compile(_ZONE), r"\1", regex=True)


def _parsed(texts: pd.Series, form: str) -> np.ndarray | None:
    try:
        return pd.to_datetime(texts, format=form).dt.as_unit("ns").to_numpy()
    except ValueError:
        return None


def holds_iso_dates(values: pd.Series) -> bool:
    """Tell whether a column has only years, ISO dates and gaps."""
    return _parsed(_texts(values.drop_duplicates()), "ISO8601") is not None


def starts_with_year(value: object) -> bool:
    """Tell a year or a date from the name of a column."""
    return str(value).strip()[:4].isdecimal()


def as_time(value: When) -> Any:
    """Read the option ``time``: one year as an integer, or one date as a datetime64."""
    (time,) = as_times(str(value), "time= (--time)")
    return time if isinstance(time, np.datetime64) else int(time)


def year_starts(times: np.ndarray) -> pd.DatetimeIndex:
    """Turn what `as_times` returns into dates: a year becomes its first day."""
    if times.dtype.kind in "iuf":
        known = np.isfinite(times)
        years = (np.where(known, times, 1970).astype(np.int64) - 1970).astype("datetime64[Y]")
        times = np.where(known, years, np.datetime64("NaT", "Y")).astype("datetime64[s]")
    return pd.DatetimeIndex(times)


def as_dates(times: ArrayLike, source: str) -> pd.DatetimeIndex:
    """Read dates, or whole years as their first days; none may be missing."""
    dates = year_starts(as_times(times, f"The time of {source}"))
    if dates.hasnans or not dates.year.isin(range(1700, 2250)).all():
        raise InputError(
            f"Some times of {source} are missing or are no years. Give dates with times= (--times)."
        )
    return dates.as_unit("ns")


def dates_of(data: xr.DataArray | xr.Dataset) -> pd.DatetimeIndex:
    """Return the dates of a series or of a dated map, in its own order."""
    source = source_of(data)
    if "time" not in data.dims or "time" not in data.coords:
        raise InputError(
            f"{source} has no dates. Open files with a date in their names, or give one date a "
            "file or band with times= (--times)."
        )
    return as_dates(data["time"].values, source)


def years_of(times: np.ndarray) -> np.ndarray:
    """Return the year of each year, date or period (by its start), NaN where there is none."""
    index = pd.Index(times)
    if isinstance(index, pd.IntervalIndex):
        index = index.left
    if not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        if pd.api.types.is_numeric_dtype(index):
            return index.to_numpy(np.float64)
        return index.astype(str).str.extract(r"(\d{4})")[0].to_numpy(np.float64)
    return index.year.to_numpy(np.float64)
