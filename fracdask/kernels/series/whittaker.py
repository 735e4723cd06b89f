"""Whittaker's smoother on (tile, date, lane) arrays.

``bands`` is (2, date, 3): for first and for second differences, the diagonal and the two upper
diagonals of DᵀD. ``penalties`` is (tile, 2, lane): what each pixel multiplies them by.
"""

import numpy as np

from fracdask.kernels.jit import kernel
from fracdask.kernels.simd.arithmetic import where
from fracdask.kernels.simd.lanes import WIDTH, filled, load, store

_YEAR = 365.25
_MEMORY = 0.9  # what a year counts in the mean season, against the next nearer one
_FILLED_WEIGHT = 0.05


@kernel
def _factorise(
    weights: np.ndarray, bands: np.ndarray, penalties: np.ndarray, factors: np.ndarray
) -> None:
    """Write weights + penalty as LDLᵀ: (date, 3, lane) holds 1 / D and the columns of L."""
    first, second = load(penalties, 0), load(penalties, 1)
    near = far = farther = near_scaled = far_band = farther_band = filled(factors, 0)
    for date in range(len(weights)):
        diagonal = first * bands[0, date, 0] + second * bands[1, date, 0]
        pivot = (diagonal - farther * farther_band) + load(weights, date)
        inverse = 1 / (pivot - near * near_scaled)
        near_scaled = (first * bands[0, date, 1] + second * bands[1, date, 1]) - near * far_band
        farther, farther_band, far_band = far, far_band, second * bands[1, date, 2]
        near, far = near_scaled * inverse, far_band * inverse
        store(factors, 3 * date, inverse)
        store(factors, 3 * date + 1, near)
        store(factors, 3 * date + 2, far)


@kernel
def _substitute(
    values: np.ndarray, weights: np.ndarray, factors: np.ndarray, fit: np.ndarray
) -> None:
    following = after = filled(fit, 0)
    for date in range(len(values)):
        current = following + load(weights, date) * (filled(fit, 0) + load(values, date))
        following = after - load(factors, 3 * date + 1) * current
        after = 0 - load(factors, 3 * date + 2) * current
        store(fit, date, current * load(factors, 3 * date))
    following = after = filled(fit, 0)
    for date in range(len(values) - 1, -1, -1):
        current = load(fit, date) - load(factors, 3 * date + 2) * after
        following, after = current - load(factors, 3 * date + 1) * following, following
        store(fit, date, following)


@kernel
def whittaker(
    values: np.ndarray,
    weights: np.ndarray,
    bands: np.ndarray,
    penalties: np.ndarray,
    fits: np.ndarray,
) -> None:
    """Smooth each series."""
    dates = values.shape[1]
    factors, fit = np.empty((dates, 3, WIDTH)), np.empty((dates, WIDTH))
    for tile in range(len(values)):
        _factorise(weights[tile], bands, penalties[tile], factors)
        _substitute(values[tile], weights[tile], factors, fit)
        for date in range(dates):
            store(fits, tile * dates + date, load(fit, date))


@kernel
def whittaker_around(
    values: np.ndarray,
    weights: np.ndarray,
    seasons: np.ndarray,
    scales: np.ndarray,
    shares: np.ndarray,
    bands: np.ndarray,
    penalties: np.ndarray,
    fits: np.ndarray,
) -> None:
    """Smooth each series, and add back the detail that smoothing takes from its season.

    The detail counts by the (tile, lane) ``shares`` and by each date's ``scales``.
    """
    dates = values.shape[1]
    factors = np.empty((dates, 3, WIDTH))
    fit, season_fit = np.empty((dates, WIDTH)), np.empty((dates, WIDTH))
    for tile in range(len(values)):
        _factorise(weights[tile], bands, penalties[tile], factors)
        _substitute(values[tile], weights[tile], factors, fit)
        _substitute(seasons[tile], weights[tile], factors, season_fit)
        for date in range(dates):
            row = tile * dates + date
            detail = load(scales, row) * (load(seasons, row) - load(season_fit, date))
            store(fits, row, load(fit, date) + load(shares, tile) * detail)


@kernel
def mean_season(
    complete: np.ndarray, weights: np.ndarray, days: np.ndarray, seasons: np.ndarray
) -> None:
    """Average each gap-filled series over the same day of the other years, the nearer the more.

    A date's own year is left out, so that the season is no echo of the observations around it.
    """
    dates = len(days)
    carried = np.empty((dates, 2, WIDTH), np.float32)
    totals = np.empty((dates, 2, WIDTH), np.float32)
    places = np.empty((2, dates))
    for date in range(dates):
        for side in range(2):
            day = days[date] + (2 * side - 1) * _YEAR
            before = min(max(np.searchsorted(days, day) - 1, 0), dates - 2)
            share = (day - days[before]) / (days[before + 1] - days[before])
            inside = days[0] - 2 <= day <= days[-1] + 2 and not before <= date <= before + 1
            places[side, date] = before + min(max(share, 0.0), 1 - 1e-9) if inside else -1
    for tile in range(len(complete)):
        for side in range(2):
            for step in range(dates):
                date = dates - 1 - step if side else step
                place, row = places[side, date], tile * dates + date
                weight = load(weights, row) + _FILLED_WEIGHT
                for part in range(2):
                    others = filled(carried, 0)
                    if place >= 0:
                        before = int(place)
                        left = load(carried, 2 * before + part)
                        right = load(carried, 2 * before + 2 + part)
                        others = _MEMORY * (left + (place - before) * (right - left))
                    this_year = weight if part else weight * load(complete, row)
                    store(carried, 2 * date + part, others + this_year)
                    earlier = load(totals, 2 * date + part) if side else filled(totals, 0)
                    store(totals, 2 * date + part, earlier + others)
        for date in range(dates):
            row, weight = tile * dates + date, load(totals, 2 * date + 1)
            mean = load(totals, 2 * date) / weight
            store(seasons, row, where(weight > 0, mean, load(complete, row)))
