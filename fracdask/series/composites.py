"""Regular composites and statistics from irregular scenes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fracdask.cube.bands import Bands
from fracdask.cube.dates import When, dates_of
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image
from fracdask.cube.selections import selection_of
from fracdask.engine.windows import Cells
from fracdask.errors import InputError, listing, unknown
from fracdask.options import checked
from fracdask.series.as_bands import (
    Rows,
    as_rows,
    derived_image,
    map_to_cubes,
    weights_of,
)
from fracdask.series.file_summaries import FileSummaries
from fracdask.series.point_series import also_at_points
from fracdask.series.summaries import METHODS, Derived, Summary, percentile_of
from fracdask.series.years import YearStart

Months = int | str | Sequence[int]

_MONTH_SPAN = re.compile(r"0?([1-9]|1[0-2])(?:[-/]0?([1-9]|1[0-2]))?")
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_ALIASES = {"MS": "month", "1MS": "month", "QS": "quarter", "YS": "year", "1YS": "year"}


@dataclass(frozen=True)
class _Compositing:
    rows: Rows
    members: list[np.ndarray]  # the dates of each period
    summary: Summary


@checked
@also_at_points
def composite(
    series: xr.DataArray | xr.Dataset,
    period: str | int = "year",
    method: str | Sequence[str] = "median",
    *,
    months: Months | None = None,
    start: When | None = None,
    weights: Any = None,
    by: str | int | None = None,
) -> xr.DataArray:
    """Summarise the scenes of each period, lazily.

    Parameters
    ----------
    series : xarray.DataArray or xarray.Dataset
        A cube with dates.
    period : {"year", "quarter", "month", "all"} or int
        Or a number of days, as 16 or "16D"; those periods begin afresh each year, as MODIS's do.
        "all" gives an image without time.
    method : str or sequence of str, default "median"
        "median", "mean", "std", "iqr", "minimum", "maximum", a percentile such as "p10", or
        "count", each band by itself. Or all bands of one scene: the "greenest", by NDVI, or the
        "medoid", whose spectrum has the least summed distance to the others.
    months : int, str or sequence of int, optional
        Use only the scenes of these months, as ``[6, 7, 8]``, ``"6-8"`` or ``"11-2"``.
    start : str or int, optional
        The first day of a year, as in `by_year`.
    weights : array-like, optional
        As in `smooth`, but they only screen: an observation with no weight is left out.
    by : str or int, optional
        For "greenest", the band to maximise in place of NDVI.

    Returns
    -------
    xarray.DataArray
        An image whose ``time`` is the first day of each period, NaN where a period has no
        observation. One method keeps the bands; a list gives bands such as ``B04_p10``.

    Notes
    -----
    A series as `open_image` gave it, or a choice of its dates and bands, is read straight from its
    files. A task takes one period and about 1024² pixels, and holds all dates of one band in their
    stored type: 2 MiB a date for Sentinel-2. An index holds the bands that it needs, and the medoid
    all. Beyond 1 GiB, or a third of a thread's share of memory, it takes its rows in pieces and
    decodes its blocks for each. Files of several bands, and scenes that overlap or need resampling,
    wait in memory up to 128 MiB a task, and then in a temporary file under ``TMPDIR``. Blocks of
    remote Cloud Optimized GeoTIFFs arrive by up to 16 requests at a time.
    """
    series = as_image(series)
    return over_time(series, period, method, months=months, start=start, weights=weights, by=by)


def over_time(
    series: xr.DataArray,
    period: str | int,
    method: str | Sequence[str],
    *,
    months: Months | None = None,
    start: When | None = None,
    weights: Any = None,
    by: str | int | None = None,
    derived: Sequence[Derived] = (),
    count: bool = False,
    gain: ArrayLike = 1.0,
    offset: ArrayLike = 0.0,
) -> xr.DataArray:
    """Make the `composite` of a normalised series, and of bands that follow from it on each date.

    A series as it was opened, or a choice of its dates and bands, is read fastest. So say here what
    is to be done to each date, and leave the series itself as it is.

    Parameters
    ----------
    derived : sequence of Derived
        Further bands, whose statistics come after those of the series' own.
    count : bool, default False
        End with one band, "count": the fewest clear dates that any band has.
    gain, offset : array-like
        They broadcast to (time, band), and each value first becomes ``value * gain + offset``.
    """
    methods = (method,) if isinstance(method, str) else tuple(method)
    for name in methods if methods or count else [""]:
        if name not in METHODS and percentile_of(name) is None:
            raise unknown("composite method", name, [*METHODS, "p10", "p90"])
    period = _ALIASES.get(str(period), period)
    firsts, members = _periods(series, period, YearStart.parse(start), months)
    shape = series.shape[:2]
    terms = np.array([np.broadcast_to(term, shape) for term in (gain, offset)], np.float32)
    summary = Summary(
        methods,
        tuple(range(shape[1])),
        tuple(derived),
        count,
        tuple(_ranking_bands(series, by)) if "greenest" in methods else (),
        terms if (terms[0] != 1).any() or terms[1].any() else None,
    )
    described = _described(Bands.of(series), summary, bare=isinstance(method, str))
    times = None if period == "all" else xr.Variable("time", firsts.values, {"period": str(period)})
    if weights is None and (selection := selection_of(series)) is not None:
        files = FileSummaries.of(selection, members, summary, dated=times is not None)
        return files.with_shortcuts(derived_image(series, files.lazy(), described, times))
    image, rows = as_rows(series, weights_of(series, weights))
    job = _Compositing(rows, members, summary)
    shape = len(members), len(summary.counts)
    (data,) = map_to_cubes(image, _composite, job, shape, strided=True)
    return derived_image(series, data[0] if times is None else data, described, times)


def _periods(
    series: xr.DataArray, period: Any, start: YearStart, months: Months | None
) -> tuple[pd.DatetimeIndex, list[np.ndarray]]:
    """Give the first day of each period from the first scene's to the last's, and its dates."""
    dates = dates_of(series)
    if not (used := np.flatnonzero(dates.month.isin(months_of(months)))).size:
        raise InputError(
            f"{source_of(series)} has no scene in the months {listing(months_of(months), 12)}, "
            f"only in {listing(np.unique(dates.month), 12)}. Choose others with months= (--months)."
        )
    firsts = _first_days(dates, period, start)
    places = firsts.searchsorted(dates[used], side="right") - 1
    span = range(places.min(), places.max() + 1)
    return firsts[span], [used[places == place] for place in span]


def _described(bands: Bands, summary: Summary, bare: bool) -> Bands:
    """Name the planes of a summary. If it is ``bare``, its one method adds nothing to the names."""
    made = Bands.named(
        [source.name for source in summary.derived],
        resolution=[np.fmax.reduce(bands.resolution[list(s.bands)]) for s in summary.derived],
    )
    sources = Bands.joined([bands, made])
    coarsest = np.fmax.reduce(sources.resolution)
    if not bare:
        sources = Bands.named(
            [f"{name}_{method}" for name in sources.names for method in summary.methods],
            resolution=np.repeat(sources.resolution, len(summary.methods)),
        )
    return Bands.joined([sources, Bands.named(["count"] * summary.count, resolution=coarsest)])


def months_of(months: Months | None) -> list[int]:
    """List the months from 1 to 12 that some numbers, or a text such as "11-2,6", name."""
    if months is None:
        return list(range(1, 13))
    parts = months.split(",") if isinstance(months, str) else np.ravel(np.array(months, object))
    chosen: set[int] = set()
    for part in parts if len(parts) else [""]:
        if not (match := _MONTH_SPAN.fullmatch(str(part).strip())):
            raise InputError(
                f"months= (--months) takes numbers from 1 to 12, or spans such as '6-8', not "
                f"{months!r}."
            )
        first, last = int(match[1]), int(match[2] or match[1])
        chosen.update((first + i - 1) % 12 + 1 for i in range((last - first) % 12 + 1))
    return sorted(chosen)


def _first_days(dates: pd.DatetimeIndex, period: Any, start: YearStart) -> pd.DatetimeIndex:
    years = start.years_of(dates)
    new_years = start.first_days(range(years.min(), years.max() + 1))
    if period == "all":
        return new_years[:1]
    if period in _MONTHS:
        offsets = [pd.DateOffset(months=months) for months in range(0, 12, _MONTHS[period])]
    elif (days := re.fullmatch(r"(\d+)[Dd]?", str(period))) and 1 <= int(days[1]) <= 365:
        offsets = [pd.DateOffset(days=day) for day in range(0, 365, int(days[1]))]
    else:
        raise unknown("period", period, [*_MONTHS, "all", "a number of days up to 365, as 16"])
    return pd.DatetimeIndex([day + offset for day in new_years for offset in offsets]).as_unit("ns")


def _ranking_bands(series: xr.DataArray, by: str | int | None) -> list[int]:
    bands, source = Bands.of(series), source_of(series)
    if by is not None:
        return bands.select([by], source)
    if len(bands) == 1:
        return [0]
    for names in (["NDVI"], ["nir", "red"], ["EVI"]):
        if all(bands.find(name) is not None for name in names):
            return bands.select(names, source)
    raise InputError(
        f"The greenest scene is found by NDVI, and {source} has no known red and near-infrared "
        f"bands among {listing(bands.names)}. Name the band to maximise with by=."
    )


@dataclass
class _Pixels:
    """Some dates of (row, pixel), as the stack of a window that is one pixel wide."""

    pixels: np.ndarray
    rows: Rows
    dates: np.ndarray
    shape: tuple[int, int]

    def load(self, bands: Sequence[int]) -> Cells:
        return Cells(0, 0, 1, self.shape)

    def read(self, band: int, cells: Cells, out: np.ndarray) -> None:
        pixels = self.pixels[:, cells.top : cells.top + cells.shape[0]]
        self.rows.copy_observed(pixels, self.dates, band, out[..., 0])

    def release(self, band: int) -> None:
        pass


def _composite(pixels: np.ndarray, job: _Compositing) -> list[np.ndarray]:
    stacks = (_Pixels(pixels, job.rows, dates, (pixels.shape[1], 1)) for dates in job.members)
    return [np.stack([job.summary(stack) for stack in stacks])]
