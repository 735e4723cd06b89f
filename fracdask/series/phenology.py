"""Phenology: what each year of a series was like."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.dates import When, dates_of
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image, screened
from fracdask.errors import InputError, require_choice
from fracdask.kernels.series.season_metrics import (
    METRICS,
    STATISTICS,
    year_seasons,
    year_statistics,
)
from fracdask.options import checked
from fracdask.series.as_bands import as_rows, derived_bands, derived_image, map_to_cubes
from fracdask.series.point_series import also_at_points
from fracdask.series.years import Calendar, days_since, first_day_of, usual_step


@checked
@also_at_points
def phenology(
    series: xr.DataArray | xr.Dataset,
    *,
    start: When | None = None,
    metrics: Sequence[str] = METRICS,
    threshold: float = 0.5,
    incomplete: str = "drop",
) -> xr.DataArray:
    """Describe each year of a smoothed series and its main season, lazily.

    Parameters
    ----------
    series : xarray.DataArray or xarray.Dataset
        A cube with dates, from `smooth`.
    start, incomplete : optional
        As in `by_year`.
    metrics : sequence of str, optional
        Any of ``minimum``, ``maximum``, ``mean``, ``std`` and ``amplitude`` of the year's values;
        ``start``, ``peak`` and ``end`` of its highest season, with 1 for the year's first day;
        the season's ``length`` in days; and the ``integral`` under it, in values × days. A season
        is followed into the years beside it, so a date may be negative or past 365. It is NaN
        where there is no season, or where the series stops short of it.
    threshold : float, default 0.5
        A season starts and ends at this share of the way from the trough on that side to its peak.

    Returns
    -------
    xarray.DataArray
        An image with a time step a year and a band a metric; with several bands, ``EVI_peak``.

    Notes
    -----
    A pixel that usually peaks in a year's last 16 days counts those seasons to the next year.
    """
    metrics = [metrics] if isinstance(metrics, str) else list(metrics)
    for metric in metrics or [""]:
        require_choice("phenology metric", metric, METRICS)
    if not 0 < threshold < 1:
        raise InputError(f"threshold={threshold} must lie between 0 and 1.")
    series = as_image(series)
    dates, first_day = dates_of(series), first_day_of(series, start)
    order = np.unique(dates, return_index=True)[1]
    days = days_since(dates[order], dates.min())
    if len(days) < 4 or usual_step(days) > 100:
        raise InputError(
            f"{source_of(series)} has under four dates a year. Phenology needs the series itself, "
            "as fd.smooth gives it, not the result of fd.by_year."
        )
    calendar = Calendar.of(dates, first_day)
    kept = calendar.kept(incomplete, source_of(series))
    years = calendar.years[kept]
    origins = days_since(first_day.first_days(years), dates.min())
    edges = [first_day.first_days(years), first_day.first_days(years + 1)]
    # As in `by_year`, a composite that a leap day moves to the eve of a year belongs to it.
    edges[0] = pd.DatetimeIndex(np.minimum(edges[0], calendar.dates[kept, 0]))
    following = calendar.dates[np.minimum(np.flatnonzero(kept) + 1, len(kept) - 1), 0]
    edges[1] = edges[1].where(following != edges[1] - pd.Timedelta(days=1), following)
    members = np.column_stack([dates[order].searchsorted(edge) for edge in edges])
    image, rows = as_rows(screened(series))
    chosen = [METRICS.index(metric) for metric in metrics]
    plan = rows.values[order], members, chosen, (days, origins, float(threshold))
    bands = derived_bands(series, metrics, bare=True)
    (data,) = map_to_cubes(image, _phenology, plan, (len(years), len(bands)))
    return derived_image(series, data, bands, first_day.axis(years))


def _phenology(
    pixels: np.ndarray, plan: tuple[np.ndarray, np.ndarray, list[int], tuple]
) -> list[np.ndarray]:
    rows, members, chosen, timing = plan
    depth = STATISTICS if max(chosen) < STATISTICS else len(METRICS)
    result = np.empty((rows.shape[1], len(members), depth, pixels.shape[1]), np.float32)
    for dated, years in zip(np.ascontiguousarray(rows.T), result, strict=True):
        for (first, stop), year in zip(members, years, strict=True):
            year_statistics(pixels, dated[first:stop], year)
        if depth > STATISTICS:
            year_seasons(pixels, dated, *timing, years)
    return [(result if chosen == list(range(depth)) else result[:, :, chosen]).swapaxes(0, 1)]
