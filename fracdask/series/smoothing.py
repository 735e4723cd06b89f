"""Filling the gaps of a series and taking out its noise."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from dask.tokenize import normalize_token

from fracdask.cube.bands import Bands
from fracdask.cube.dates import as_dates, dates_of
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image
from fracdask.errors import InputError, require_choice
from fracdask.kernels.series import double_logistic, local_fits, season_fits, whittaker
from fracdask.kernels.series.penalty_choice import choose_penalties
from fracdask.kernels.series.tiles import blank_unobserved, confine, gather, scatter, screen
from fracdask.kernels.simd.lanes import WIDTH
from fracdask.options import checked, without_none
from fracdask.series.as_bands import Rows, as_rows, derived_image, map_to_cubes, weights_of
from fracdask.series.point_series import also_at_points
from fracdask.series.years import YEAR, days_since, usual_step

_SLAB_VALUES = 2**16  # so that a slab's arrays stay in the cache from one kernel to the next
_FARTHEST_FILL = 366.0  # days from an observation, past which a value would be invention
_INSTANT = 0.01  # days: scenes with one time stamp are set this far apart


_MODIS_STEP = 16
# The order of the differences and the penalty on them, for a step of 16 days.
_CANDIDATES = ((2, 1.0), (2, 0.05), (2, 10.0), (2, 300.0), (1, 0.7), (1, 5.0))
_GUIDE_SMOOTHING = 1.0
_SHORTEST_SEASON = {None: 100, 2: 100, 1: 240}


@dataclass(frozen=True)
class Tiles:
    """Screened (tile, date, lane) values and weights, and each pixel's plausible limits."""

    values: np.ndarray
    weights: np.ndarray
    limits: np.ndarray

    def blank(self) -> np.ndarray:
        """Allocate an array for a result."""
        return np.empty_like(self.values)

    def favouring_above(self, fits: np.ndarray) -> "Tiles":
        """Lower the weight of the observations under the fits."""
        lowered = self.weights * np.float32(double_logistic.UNDER_WEIGHT)
        return Tiles(self.values, np.where(self.values < fits, lowered, self.weights), self.limits)


def penalty_bands(positions: np.ndarray, order: int) -> np.ndarray:
    """Return the (date, 3) bands of DᵀD for differences by date, which are plain ones at step 1.

    Each difference counts by the time that it spans, as in the integral of a squared derivative.
    """
    steps, bands = np.diff(positions), np.zeros((len(positions), 3))
    if order == 1:
        spans, terms = steps, [-1 / steps, 1 / steps]
    else:
        spans = (steps[:-1] + steps[1:]) / 2
        before, after = 1 / (steps[:-1] * spans), 1 / (steps[1:] * spans)
        terms = [before, -before - after, after]
    for a, term in enumerate(terms):
        for offset, other in enumerate(terms[a:]):
            bands[a : a + len(spans), offset] += spans * term * other
    return bands


def random_walk(positions: np.ndarray, order: int, penalty: float) -> np.ndarray:
    """Return the (date, 3) steps, and variances of level and slope, that equal a penalty."""
    steps, walk = np.diff(positions), np.zeros((len(positions), 3), np.float32)
    spans = steps if order == 1 else (steps[:-1] + steps[1:]) / 2
    walk[:-1, 0], walk[: len(spans), order] = steps, spans / penalty
    return walk


def _per_step(smoothing: float, order: int, step: float) -> float:
    """Convert a penalty for 16-day steps, so that denser series keep its time scale."""
    return smoothing * max(_MODIS_STEP / step, 1) ** (2 * order - 1)


class Smoother:
    """Linear interpolation, and what the other smoothers share."""

    relative_weights = True
    flags_fallback = False

    def __init__(self, days: np.ndarray, step: float, envelope: int = 0) -> None:
        self.days, self.step, self.envelope = days, step, envelope

    def __dask_tokenize__(self) -> Any:
        return type(self).__name__, normalize_token(vars(self))

    def __call__(self, tiles: Tiles) -> list[np.ndarray]:
        """Return the fits, and where the smoother has one, the fallback flag."""
        fits = self.fit(tiles)
        for _ in range(self.envelope):
            tiles = tiles.favouring_above(fits)
            fits = self.fit(tiles)
        return [fits]

    def fit(self, tiles: Tiles) -> np.ndarray:
        """Fit once."""
        local_fits.interpolate(tiles.values, tiles.weights, self.days, fits := tiles.blank())
        return fits


class SavitzkyGolay(Smoother):
    """A weighted polynomial around each date."""

    def __init__(
        self,
        days: np.ndarray,
        step: float,
        envelope: int = 0,
        window: int | None = None,
        order: int = 2,
    ) -> None:
        super().__init__(days, step, envelope)
        if window is None:
            window = min(max(2 * round(48 / step), 4, order + order % 2) + 1, len(days))
        elif window not in range(3, len(days) + 1, 2):
            raise InputError(f"window={window} must be an odd number from 3 to {len(days)} dates.")
        if order not in range(int(min(window, 7))):
            raise InputError(f"order={order} must be from 0 to {min(window, 7) - 1}.")
        self.window, self.order = int(window), int(order)

    def fit(self, tiles: Tiles) -> np.ndarray:
        filled, fits = super().fit(tiles), tiles.blank()
        local_fits.savitzky_golay(filled, tiles.weights, self.days, self.window, self.order, fits)
        return fits


class Whittaker(Smoother):
    """Penalised least squares: plain with a given ``smoothing``, else tuned for each pixel."""

    def __init__(
        self, days: np.ndarray, step: float, envelope: int = 0, smoothing: float | None = None
    ) -> None:
        super().__init__(days, step, envelope)
        if smoothing is not None and not 0 < smoothing <= 1e10:
            raise InputError(f"smoothing={smoothing} must be above 0 and at most 1e10.")
        self.relative_weights = self.tuned = smoothing is None
        choices = [(order, _per_step(amount, order, step)) for order, amount in _CANDIDATES]
        if smoothing is not None:
            choices = [(2, smoothing)]
        self.bands = np.array([penalty_bands(days / step, order) for order in (1, 2)])
        self.walks = np.array([random_walk(days / step, *choice) for choice in choices])
        self.penalties = np.array([(k, 0.0) if order == 1 else (0.0, k) for order, k in choices])

    def fit(self, tiles: Tiles) -> np.ndarray:
        values, weights, fits = tiles.values, tiles.weights, tiles.blank()
        penalties = np.empty((len(fits), 2, WIDTH))
        if not self.tuned:
            penalties[:] = self.penalties[0, :, None]
            whittaker.whittaker(values, weights, self.bands, penalties, fits)
            return fits
        seasons, moved, scales = np.zeros((3, *fits.shape), np.float32)
        if self.days[-1] - self.days[0] + self.step >= 2 * YEAR - 5:
            whittaker.mean_season(super().fit(tiles), weights, self.days, seasons)
            season_fits.fit_season(values, weights, seasons, self.days, moved, scales)
        # The moved season was fitted to the observations, and so would flatter the choice.
        shares = np.empty((len(fits), WIDTH), np.float32)
        choose_penalties(values, weights, seasons, self.walks, self.penalties, penalties, shares)
        whittaker.whittaker_around(
            values, weights, moved, scales, shares, self.bands, penalties, fits
        )
        return fits


class DoubleLogistic(Whittaker):
    """A curve for each season. Whittaker's smoother finds the seasons, and is the fallback."""

    flags_fallback = True

    def __init__(
        self, days: np.ndarray, step: float, envelope: int = 1, seasons: int | None = None
    ) -> None:
        super().__init__(days, step, envelope, _per_step(_GUIDE_SMOOTHING, 2, step))
        if seasons not in _SHORTEST_SEASON:
            raise InputError(f"seasons={seasons} must be 1 or 2, the most that a year has.")
        self.relative_weights, self.shortest = True, float(_SHORTEST_SEASON[seasons])

    def __call__(self, tiles: Tiles) -> list[np.ndarray]:
        (guides,), fits, fallback = super().__call__(tiles), tiles.blank(), tiles.blank()
        seasons = double_logistic.find_seasons(guides, tiles.limits, self.days, self.shortest)
        double_logistic.fit_seasons(
            tiles.values,
            tiles.weights,
            guides,
            tiles.limits,
            self.days,
            seasons,
            max(1, round(_MODIS_STEP / self.step)),
            self.envelope,
            fits,
            fallback,
        )
        return [fits, fallback]


SMOOTHERS: dict[str, type[Smoother]] = {
    "whittaker": Whittaker,
    "double_logistic": DoubleLogistic,
    "savgol": SavitzkyGolay,
    "linear": Smoother,
}


@dataclass(frozen=True)
class _Smoothing:
    smoother: Smoother
    rows: Rows  # in order of time; -1 for a date that is only asked for
    wanted: np.ndarray
    least: int
    limits: tuple[float, float] | None


@checked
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
        The default smooths around the pixel's mean season, which each year may move and scale. It
        chooses how much by leave-one-out cross-validation, for each pixel.
    weights : array-like, optional
        How much each observation counts; 0 or NaN leaves it out. They broadcast against the
        series. By default a product's reliability, the coordinate ``weight``. Integers other than
        0 and 1 look like quality codes, and are refused.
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

    Notes
    -----
    "whittaker" takes the pixel's mean season from its other years. Each year may move it by up to
    24 days and scale it down to nothing, and the penalty is one of six. "double_logistic" cuts the
    series at its troughs, so seasons may cross New Year, and blends the curves where they meet; a
    season with under seven observations, of over 550 days, or badly fitted falls back. "savgol"
    first fills gaps linearly, at a weight of 0.05. "linear" holds the first and last values. A pass
    of ``envelope`` multiplies the weight of values under the curve by 0.3.
    """
    require_choice("smoothing method", method, SMOOTHERS)
    series = as_image(series)
    dates = dates_of(series)
    if dates.nunique() < 3:
        raise InputError(f"{source_of(series)} has {dates.nunique()} dates; smoothing needs 3.")
    if limits is not None and not (len(limits) == 2 and limits[0] < limits[1]):
        raise InputError(f"limits={limits} must be (low, high).")
    asked = dates if times is None else as_dates(times, "the result")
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
    image, rows = as_rows(series, _no_codes(weights_of(series, weights), weights))
    absent = np.full((len(axis) - len(dates), series.sizes["band"]), -1)
    rows = Rows(*(np.vstack([part, absent])[by_time] for part in (rows.values, rows.weights)))
    job = _Smoothing(smoother, rows, wanted, max(int(min_observations), 2), limits)
    dtypes = (np.float32, np.bool_) if smoother.flags_fallback else (np.float32,)
    fits, *flags = map_to_cubes(image, _smooth, job, (len(asked), series.sizes["band"]), dtypes)
    labels = series["time"].variable if times is None else asked.values
    result = derived_image(series, fits, Bands.of(series), labels)
    return result.assign_coords(fallback=(result.dims, flags[0])) if flags else result


def _no_codes(broadcast: Any, given: Any) -> Any:
    """Refuse integer weights beyond 0 and 1, as their chunks are read."""
    layers = given.data_vars.values() if isinstance(given, xr.Dataset) else [given]
    kinds = (
        x.dtype.kind if hasattr(x, "dtype") else np.asarray(x).dtype.kind
        for x in layers
        if np.ndim(x)
    )
    if not any(kind in "iu" for kind in kinds):
        return broadcast
    return broadcast.map_blocks(_require_mask, meta=np.empty((0,) * 4, broadcast.dtype))


def _require_mask(weights: np.ndarray) -> np.ndarray:
    if (weights > 1).any():
        raise InputError(
            f"The weights are integers up to {np.nanmax(weights):g}, like quality codes, in which "
            "0 is often the best. Turn codes into weights from 0 to 1, or pass counts as floats."
        )
    return weights


def _smoother(method: str, days: np.ndarray, step: float, options: dict[str, Any]) -> Smoother:
    given = without_none(options)
    for name in given:
        if name not in inspect.signature(SMOOTHERS[method]).parameters:
            raise InputError(f"The method '{method}' has no option {name}. Leave it out.")
    if given.get("envelope", 0) not in range(6):
        raise InputError(f"envelope={given['envelope']} must be a number of passes from 0 to 5.")
    return SMOOTHERS[method](days, step, **given)


def _smooth(pixels: np.ndarray, job: _Smoothing) -> list[np.ndarray]:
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
            blank_unobserved(answers[0], weights, job.smoother.days, _FARTHEST_FILL)
            for answer, result in zip(answers, results, strict=True):
                scatter(answer, job.wanted, first, result[band])
    return [result.swapaxes(0, 1) for result in results]
