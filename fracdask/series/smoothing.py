"""Filling the gaps of a series and taking out its noise."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image
from fracdask.errors import InputError, require_choice
from fracdask.kernels.lanes import WIDTH
from fracdask.kernels.tiles import blank_unobserved, confine, gather, scatter, screen
from fracdask.series.dates import YEAR, as_dates, dates_of, days_since, usual_step
from fracdask.series.mapping import Rows, as_rows, derived_image, map_to_cubes, weights_of
from fracdask.series.points import also_at_points
from fracdask.series.smoothers import SMOOTHERS, Smoother, Tiles

_SLAB_VALUES = 2**16  # so that a slab's arrays stay in the cache from one kernel to the next
_REACH = 366.0  # days from an observation, past which a value would be invention
_INSTANT = 0.01  # days: scenes with one time stamp are set this far apart


@dataclass(frozen=True)
class _Job:
    smoother: Smoother
    rows: Rows  # in order of time; -1 for a date that is only asked for
    wanted: np.ndarray
    least: int
    limits: tuple[float, float] | None


@also_at_points
def smooth(
    series: xr.DataArray | xr.Dataset,
    method: str = "whittaker",
    *,
    weights: Any = None,
    times: Any = None,
    smoothing: float | None = None,
    window: int | None = None,
    order: int | None = None,
    seasons: int | None = None,
    envelope: int | None = None,
    min_observations: int | None = None,
    limits: tuple[float, float] | None = None,
) -> xr.DataArray:
    """Smooth each band of each pixel by date and fill its gaps, lazily.

    A date with no observation within a year on either side stays NaN.

    Parameters
    ----------
    series : xarray.DataArray or xarray.Dataset
        A cube with dates, which may be uneven, repeated or out of order. One pixel's series, or
        those of a dimension of points, come back on those places.
    method : {"whittaker", "double_logistic", "savgol", "linear"}
        The default smooths around the pixel's mean season, and chooses how much by
        leave-one-out cross-validation, for each pixel.
    weights : array-like, optional
        How much each observation counts; 0 or NaN leaves it out. They broadcast against the
        series. By default a product's reliability, the coordinate ``weight``.
    times : sequence of dates, optional
        The dates of the result, by default those of the series.
    smoothing : float, optional
        For "whittaker": the plain smoother with this penalty on second differences, at the
        series' median step.
    window, order : int, optional
        For "savgol": an odd number of dates, by default about 110 days, and the degree, 2.
    seasons : {1, 2}, optional
        For "double_logistic": the most seasons in a year, by default 2.
    envelope : int, optional
        Further passes that lower the weight of observations under the curve, for indices that
        cloud only lowers. By default 1 for "double_logistic", else 0.
    min_observations : int, optional
        A pixel with fewer is NaN. By default three a year or a quarter of the dates, whichever
        is less, and at least three.
    limits : (float, float), optional
        The plausible range. By default the pixel's observed range and a quarter of it on either
        side, but not past -1, 0, 1 or 10,000 where no observation is.

    Returns
    -------
    xarray.DataArray
        An image (time, band, y, x). With "double_logistic", the coordinate ``fallback`` is True
        in seasons that could not be fitted, which hold a Whittaker curve.
    """
    require_choice("smoothing method", method, SMOOTHERS)
    series = as_image(series)
    dates = dates_of(series)
    if dates.nunique() < 3:
        raise InputError(f"{source_of(series)} has {dates.nunique()} dates; smoothing needs 3.")
    if limits is not None and not (len(limits) == 2 and limits[0] < limits[1]):
        raise InputError(f"limits={limits} must be (low, high).")
    asked = dates if times is None else as_dates(times, "times=")
    axis = dates.append(asked.difference(dates))
    by_time = np.argsort(axis, kind="stable")
    days = days_since(axis[by_time], axis.min())
    nudges = _INSTANT * np.arange(len(days))
    days = np.maximum.accumulate(days - nudges) + nudges
    wanted = np.argsort(by_time) if times is None else axis[by_time].searchsorted(asked)

    options = {"smoothing": smoothing, "window": window, "order": order, "seasons": seasons}
    step = usual_step(days_since(dates, axis.min()))
    smoother = _smoother(method, days, step, {**options, "envelope": envelope})
    if min_observations is None:
        min_observations = max(3, min(round(3 * days[-1] / YEAR), len(dates) // 4))
    image, rows = as_rows(series, weights_of(series, weights))
    absent = np.full((len(axis) - len(dates), series.sizes["band"]), -1)
    rows = Rows(*(np.vstack([part, absent])[by_time] for part in (rows.values, rows.weights)))
    job = _Job(smoother, rows, wanted, max(int(min_observations), 2), limits)
    fits, *flags = map_to_cubes(
        image, _smooth, job, (len(asked), series.sizes["band"]),
        (np.float32, np.bool_)[: 1 + smoother.flags_fallback],
    )  # fmt: skip
    labels = series["time"].variable if times is None else asked.values
    result = derived_image(series, fits, Bands.of(series), labels)
    return result.assign_coords(fallback=(result.dims, flags[0])) if flags else result


def _smoother(method: str, days: np.ndarray, step: float, options: dict[str, Any]) -> Smoother:
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if name not in inspect.signature(SMOOTHERS[method]).parameters:
            raise InputError(f"The method '{method}' has no option {name}. Leave it out.")
    if given.get("envelope", 0) not in range(6):
        raise InputError(f"envelope={given['envelope']} must be a number of passes from 0 to 5.")
    return SMOOTHERS[method](days, step, **given)


def _smooth(pixels: np.ndarray, job: _Job) -> list[np.ndarray]:
    (dates, bands), count = job.rows.values.shape, pixels.shape[1]
    slab = max(4, _SLAB_VALUES // dates // WIDTH) * WIDTH
    shape = (1 + job.smoother.flags_fallback, bands, len(job.wanted), count)
    results = [np.empty(shape[1:], np.float32) for _ in range(shape[0])]
    for band in range(bands):
        value_rows, weight_rows = job.rows.values[:, band].copy(), job.rows.weights[:, band].copy()
        for first in range(0, count, slab):
            size = -(-min(slab, count - first) // WIDTH)
            values, weights = np.empty((2, size, dates, WIDTH), np.float32)
            limits = np.empty((size, 2, WIDTH), np.float32)
            gather(pixels, value_rows, first, np.nan, values)
            gather(pixels, weight_rows, first, 1.0, weights)
            screen(values, weights, job.least, job.smoother.relative_weights, limits)
            answers = job.smoother(Tiles(values, weights, limits))
            if job.limits is not None:
                limits = limits * 0 + np.array(job.limits, np.float32)[:, None]
            confine(answers[0], limits)
            blank_unobserved(answers[0], weights, job.smoother.days, _REACH)
            for answer, result in zip(answers, results, strict=True):
                scatter(answer, job.wanted, first, result[band])
    return [result.swapaxes(0, 1) for result in results]
