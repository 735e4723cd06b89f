"""Finding the wholly clouded scenes of a series that has no cloud mask."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.dates import When, dates_of
from fracdask.cube.grid import source_of
from fracdask.cube.probe import probe_every_date
from fracdask.engine.shortcuts import recall
from fracdask.errors import listing, notify
from fracdask.series.composites import Months, months_of, over_time
from fracdask.series.whole_years import in_whole_years
from fracdask.series.years import YearStart

_RISE = 0.15  # of the ground's near infrared, so about 0.04 in reflectance, in any unit
_MOST_REDDENING = 1.5  # bared or dried ground gains far more red than blue, and cloud is white
_WHOLLY = 0.9


def clear_dates(series: xr.DataArray) -> np.ndarray:
    """Flag the scenes of a normalised series that are not cloud throughout, and name the others.

    A pixel is cloud where its blue lies well above that of its clearer dates (Hagolle et al. 2010).
    Only the probe's windows are read, and none of a series that has a quality layer.
    """
    bands = Bands.of(series)
    blue = bands.find("green") if bands.find("blue") is None else bands.find("blue")
    colours = [blue, bands.find("red"), bands.find("nir")]
    if "weight" in series.coords or None in colours or len(series) < 2:
        return np.ones(len(series), bool)
    if (clouded := _clouded(probe_every_date(series, colours))).any():
        notify(
            f"Left out the scenes of {source_of(series)} that are wholly under cloud or snow: "
            f"{listing(dates_of(series)[clouded].strftime('%Y-%m-%d'), 100)}."
        )
    return ~clouded


def over_clear_dates(
    series: xr.DataArray,
    period: str | int,
    method: str | Sequence[str],
    *,
    start: When | YearStart | None = None,
    months: Months | None = None,
    **options: Any,
) -> xr.DataArray:
    """Do `over_time` on the `clear_dates`; of years, keep the whole ones that have any.

    The gains of `normalize` are passed on as terms, so that the files are still read directly.
    """
    gain, offset = np.ones(()), np.zeros(())
    if gains := recall(series, "gains"):
        raw, gain, offset = gains
        series = series.copy(data=raw.data)  # its dates and names may have been changed since
        series.encoding = dict(raw.encoding)
    dates, first_day, used = dates_of(series), YearStart.parse(start), clear_dates(series)
    in_season = dates.month.isin(months_of(months))
    if period == "year":
        used &= in_whole_years(series, first_day, in_season, used)
    gain, offset = (np.broadcast_to(term, series.shape[:2])[used] for term in (gain, offset))
    chosen = series if used.all() else series.isel(time=np.flatnonzero(used))
    options |= {"start": str(first_day), "months": months, "gain": gain, "offset": offset}
    result = over_time(chosen, period, method, **options)
    if period != "year":
        return result
    seen = np.isin(dates_of(result).year, first_day.years_of(dates[used & in_season]))
    return result if seen.all() else result.isel(time=seen)


def _clouded(pixels: np.ndarray) -> np.ndarray:
    """Judge each date of (date, colour, pixel) values of blue, red and near infrared."""
    seen = np.isfinite(pixels).all(axis=1)
    # A pixel's clear date is that of its lower fifth in blue, which passes over a shadow.
    order = np.argsort(np.where(seen, pixels[:, 0], np.inf), axis=0, kind="stable")
    clearest = np.take_along_axis(order, (seen.sum(axis=0) - 1).clip(0)[None] // 5, axis=0)
    clear = np.take_along_axis(pixels, clearest[:, None], axis=0)[0]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # no pixel has data
        least = _RISE * np.nanpercentile(clear[2], 75)
    blue, red, nir = (pixels - clear).swapaxes(0, 1)
    white, count = red < _MOST_REDDENING * blue, seen.sum(axis=1)
    cloud = white & (blue > least)
    # Cloud is uneven, so a veil counts where most is cloud. Leaf fall would dim the infrared.
    veil = white & (blue > least / 2) & (nir > -least)
    return ((cloud | veil).sum(axis=1) > _WHOLLY * count) & (2 * cloud.sum(axis=1) > count)
