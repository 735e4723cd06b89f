"""Trends and changes of dated maps."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.grid import source_of
from fracdask.cube.legend import Legend
from fracdask.cube.mapper import map_pixels
from fracdask.cube.maps import Layer
from fracdask.errors import InputError, listing, require_choice
from fracdask.series.area_trends import area_trends
from fracdask.series.dates import as_dates, dates_of, decimal_years
from fracdask.series.lines import LINES, RESULTS
from fracdask.series.mapping import Rows, as_rows
from fracdask.series.maps import Layers
from fracdask.series.points import also_at_points

MOST_THEIL_SEN_DATES = 2000
_MEANINGS = {
    "slope": "change a year",
    "intercept": "the line at the first date",
    "lower": "change a year, lower 95% limit",
    "upper": "change a year, upper 95% limit",
    "p": "p-value of the trend",
}
_CHANGED = Legend({0: "unchanged", 1: "changed"}, (255,))


@also_at_points
def trend(data: Any, method: str = "least_squares", *, min_dates: int | None = None) -> Any:
    """Fit a line through time to each pixel of a map, or to each cover of a table of areas.

    Parameters
    ----------
    data : xarray.Dataset, xarray.DataArray or pandas.DataFrame
        A dated map or image; the result of `area` on a dated map; or any table with ``km2`` and
        ``time`` or ``year``.
    method : {"least_squares", "theil_sen"}
        Theil–Sen resists odd years. Its ``p`` is Mann–Kendall's; that of least squares Student's.
        Both take the years to be independent.
    min_dates : int, optional
        A pixel with fewer valid dates is NaN. By default a map needs all, and an image three.

    Returns
    -------
    xarray.Dataset or pandas.DataFrame
        ``slope`` a year with its 95% interval (``lower``, ``upper``) and ``p``, and ``intercept``,
        the line at the first date. A map's are lazy layers. A table's are in km², with ``basis``:
        "corrected" where a probability sample corrected the areas, and the interval is that of
        the sample; else "mapped", which is too flat, as models shrink toward the mean.
    """
    require_choice("trend method", method, LINES)
    if isinstance(data, pd.DataFrame):
        return area_trends(data, method)
    layers = Layers.of(data)
    series, source = layers.series, source_of(layers.series)
    if layers.answer == "label":
        raise InputError(f"{source} holds classes, which have no slope. Use fd.change or fd.area.")
    dates = dates_of(series)
    if dates.nunique() < 3:
        raise InputError(f"{source} has {dates.nunique()} dates; a trend needs 3. Use fd.change.")
    if method == "theil_sen" and len(dates) > MOST_THEIL_SEN_DATES:
        raise InputError(
            f"{source} has {len(dates)} dates, and Theil–Sen takes {MOST_THEIL_SEN_DATES}. "
            "Reduce them with fd.composite."
        )
    if min_dates is None:
        min_dates = len(dates) if layers.answer else 3
    order, years = np.argsort(dates, kind="stable"), decimal_years(dates)
    image, rows = as_rows(series)
    plan = rows.values[order], years[order] - years.min(), method, max(min_dates, 3)
    results = [
        Layer(name, layers.dim, layers.labels, attrs={"long_name": _MEANINGS[name]})
        for name in RESULTS
    ]
    return map_pixels(image, _trend, plan, results, partial=True).assign_attrs(method=method)


def _trend(pixels: np.ndarray, plan: tuple[np.ndarray, np.ndarray, str, int]) -> list[np.ndarray]:
    rows, years, method, least = plan
    out = np.empty((len(RESULTS), rows.shape[1], pixels.shape[1]), np.float32)
    for band, own in enumerate(rows.T):
        results, count = LINES[method](pixels[own], years)
        out[:, band] = np.where(count >= least, results, np.nan)
    return list(out)


@also_at_points
def change(map: xr.Dataset | xr.DataArray, start: Any = None, end: Any = None) -> xr.Dataset:
    """Compare two time steps of a map, lazily.

    Parameters
    ----------
    map : xarray.Dataset or xarray.DataArray
        A dated map or image.
    start, end : int, str or date, optional
        A year, or the date of a step. By default the first and the last.

    Returns
    -------
    xarray.Dataset
        ``change``, the end less the start, for each cover, target or band. For labels,
        ``before``, ``after`` and ``changed``. A pixel that lacks either step is no data.
    """
    layers = Layers.of(map)
    dates = dates_of(layers.series)
    steps = [
        _step(dates, when, int(default), source_of(layers.series))
        for when, default in ((start, dates.argmin()), (end, dates.argmax()))
    ]
    image, rows = as_rows(layers.series.isel(time=steps))
    if layers.answer != "label":
        results = [Layer("change", layers.dim, layers.labels)]
        result = map_pixels(image, _difference, rows, results, partial=True)
    elif legend := Legend.of(map["label"] if isinstance(map, xr.Dataset) else map):
        legend = legend if legend.nodata else Legend(legend.names, (min(*legend.names, 0) - 1,))
        results = [legend.layer("before"), legend.layer("after"), _CHANGED.layer("changed")]
        result = map_pixels(image, _transition, None, results)
    else:
        raise InputError(f"{source_of(layers.series)} has no legend. Open it with fd.open_store.")
    first, last = (f"{dates[step]:%Y-%m-%d}" for step in steps)
    return result.assign_attrs(start=first, end=last)


def _step(dates: pd.DatetimeIndex, when: Any, default: int, source: str) -> int:
    if when is None:
        return default
    if str(when).isdecimal():
        found = np.flatnonzero(dates.year == int(when))
    else:
        found = np.flatnonzero(dates.normalize() == as_dates(when, "the change")[0].normalize())
    if len(found) != 1:
        raise InputError(
            f"{source} has {len(found)} time steps at {when}. Choose one of: "
            f"{listing(dates.strftime('%Y-%m-%d'), 30)}."
        )
    return int(found[0])


def _difference(pixels: np.ndarray, rows: Rows) -> list[np.ndarray]:
    return [pixels[rows.values[1]] - pixels[rows.values[0]]]


def _transition(pixels: np.ndarray, _: None) -> list[np.ndarray]:
    return [pixels[0], pixels[1], pixels[0] != pixels[1]]
