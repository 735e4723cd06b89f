"""Choosing each pixel's penalty by leave-one-out error, on (tile, date, lane) arrays.

Whittaker's fit is the smoothed state of a level and a slope that walk at random, with variances
that are the inverse penalties. In that form (Durbin and Koopman 2012, chapter 4) variances only
add, so float32 is enough at any penalty and across any gap.
"""

import numpy as np

from fracdask.kernels.jit import kernel
from fracdask.kernels.simd.arithmetic import clip, where
from fracdask.kernels.simd.lanes import WIDTH, filled, load, store

_UNKNOWN = 1e7  # the variance of the first level and slope, where an observation's is 1


@kernel
def _filter(
    values: np.ndarray, weights: np.ndarray, seasons: np.ndarray, walk: np.ndarray, kept: np.ndarray
) -> None:
    """Run Kalman's filter over the values and their season.

    ``kept`` gets five rows a date: the precision of the forecast, the gains of the level and the
    slope, and each series' forecast error times that precision.
    """
    level = slope = season_level = season_slope = covariance = filled(kept, 0)
    level_variance = filled(kept, _UNKNOWN)
    slope_variance = filled(kept, _UNKNOWN if walk[:, 2].any() else 0)
    determinant = level_variance * slope_variance
    for date in range(len(values)):
        step, level_noise, slope_noise = walk[date, 0], walk[date, 1], walk[date, 2]
        weight = load(weights, date)
        shrink = 1 / (1 + weight * level_variance)
        precision = weight * shrink
        ahead = level_variance + step * covariance
        level_gain, slope_gain = ahead * precision, covariance * precision
        slope_variance += weight * determinant
        covariance += step * slope_variance
        level_variance = (ahead + step * covariance) * shrink + level_noise
        covariance *= shrink
        slope_variance = slope_variance * shrink + slope_noise
        determinant = determinant * shrink + slope_noise * level_variance
        miss, season_miss = load(values, date) - level, load(seasons, date) - season_level
        level = (level + step * slope) + level_gain * miss
        season_level = (season_level + step * season_slope) + level_gain * season_miss
        slope += slope_gain * miss
        season_slope += slope_gain * season_miss
        store(kept, 5 * date, precision)
        store(kept, 5 * date + 1, level_gain)
        store(kept, 5 * date + 2, slope_gain)
        store(kept, 5 * date + 3, miss * precision)
        store(kept, 5 * date + 4, season_miss * precision)


@kernel
def _left_out_errors(
    weights: np.ndarray, walk: np.ndarray, kept: np.ndarray, sums: np.ndarray
) -> None:
    """Sum the weighted products of the two series' leave-one-out errors, from the last date back.

    ``sums`` gets those of the values with themselves, with the season, and of the season.
    """
    pull = tilt = season_pull = season_tilt = filled(kept, 0)
    of_level = of_both = of_slope = filled(kept, 0)  # what later dates tell of the state
    plain = mixed = seasonal = filled(kept, 0)
    for date in range(len(weights) - 1, -1, -1):
        step, precision = walk[date, 0], load(kept, 5 * date)
        level_gain, slope_gain = load(kept, 5 * date + 1), load(kept, 5 * date + 2)
        on_level = of_level * level_gain + of_both * slope_gain
        on_slope = of_both * level_gain + of_slope * slope_gain
        information = precision + level_gain * on_level + slope_gain * on_slope
        level_left, slope_left = of_level - on_level, of_both - on_slope
        of_slope += step * (of_both + (of_both + step * of_level))
        of_both = slope_left + step * level_left
        of_level = precision + (1 - level_gain) * level_left - slope_gain * slope_left
        miss = load(kept, 5 * date + 3) - slope_gain * tilt - level_gain * pull
        tilt += step * pull
        pull += miss
        season_miss = load(kept, 5 * date + 4) - slope_gain * season_tilt - level_gain * season_pull
        season_tilt += step * season_pull
        season_pull += season_miss
        counts = load(weights, date) / (information * information + 1e-30)
        plain += counts * miss * miss
        mixed += counts * miss * season_miss
        seasonal += counts * season_miss * season_miss
    store(sums, 0, plain)
    store(sums, 1, mixed)
    store(sums, 2, seasonal)


@kernel
def choose_penalties(
    values: np.ndarray,
    weights: np.ndarray,
    seasons: np.ndarray,
    walks: np.ndarray,
    penalties: np.ndarray,
    chosen: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Find the penalties, and the share of its season, that best predict each pixel's values.

    Each candidate has its (date, 3) ``walks``: the step to the next date, and the variances that
    the level and the slope gain by then. ``chosen`` is (tile, 2, lane), and gets the candidate's
    ``penalties`` on first and second differences.
    """
    kept, sums = np.empty((values.shape[1], 5, WIDTH), np.float32), np.empty((3, WIDTH), np.float32)
    for tile in range(len(values)):
        least, best_share = filled(kept, np.inf), filled(kept, 0)
        first, second = filled(kept, penalties[0, 0]), filled(kept, penalties[0, 1])
        for choice in range(len(walks)):
            _filter(values[tile], weights[tile], seasons[tile], walks[choice], kept)
            _left_out_errors(weights[tile], walks[choice], kept, sums)
            plain, mixed, seasonal = load(sums, 0), load(sums, 1), load(sums, 2)
            share = where(seasonal > 0, clip(mixed / seasonal, 0.0, 1.0), 0)
            error = plain - share * (2 * mixed - share * seasonal)
            better = error < least
            least, best_share = where(better, error, least), where(better, share, best_share)
            first = where(better, penalties[choice, 0], first)
            second = where(better, penalties[choice, 1], second)
        store(chosen, 2 * tile, first)
        store(chosen, 2 * tile + 1, second)
        store(shares, tile, best_share)
