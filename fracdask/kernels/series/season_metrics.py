"""Statistics of each year of a series, and the dates of its main season."""

import numpy as np

from fracdask.kernels.jit import kernel

METRICS = (
    "minimum",
    "maximum",
    "mean",
    "std",
    "amplitude",
    "start",
    "peak",
    "end",
    "length",
    "integral",
)
STATISTICS = 5  # the first metrics, which need no season
_NO_SEASON = (np.nan, np.nan, np.nan, np.nan, np.nan)
_TILE = 512  # pixels whose year stays in the cache
_LINE = 16  # pixels in a cache line
_YEAR = 365.25
_REACH = 270  # days on either side of a peak in which its troughs lie
_EARLY = 16  # days: a season that usually peaks this near the year's end is the next year's


@kernel
def year_statistics(series: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Fill the first (metric, pixel) from a year's ``rows`` of (row, pixel), skipping NaN.

    A pixel with under half of its values is NaN.
    """
    count, mean, squares = np.empty(_TILE), np.empty(_TILE), np.empty(_TILE)
    for start in range(0, series.shape[1], _TILE):
        low, high = out[0, start : start + _TILE], out[1, start : start + _TILE]
        for i in range(low.size):
            low[i], high[i], count[i], mean[i], squares[i] = np.inf, -np.inf, 0, 0, 0
        for row in rows:
            values = series[row, start:]
            for i in range(low.size):
                value, least, most = values[i], low[i], high[i]
                finite = abs(value) < np.float32(np.inf)
                low[i] = value if finite & (value < least) else least
                high[i] = value if finite & (value > most) else most
            for i in range(low.size):
                finite = abs(values[i]) < np.float32(np.inf)
                count[i] += 1.0 if finite else 0.0
                mean[i] += np.float64(values[i]) if finite else 0.0
        for i in range(low.size):
            mean[i] /= count[i]
        for row in rows:
            values = series[row, start:]
            for i in range(low.size):
                deviation = values[i] - mean[i]
                squares[i] += deviation * deviation if abs(deviation) < np.inf else 0.0
        for i in range(low.size):
            if 2 * count[i] < max(rows.size, 1):
                low[i] = high[i] = mean[i] = squares[i] = np.nan
            out[2, start + i], out[3, start + i] = mean[i], np.sqrt(squares[i] / count[i])
            out[4, start + i] = high[i] - low[i]


@kernel
def _trough(days: np.ndarray, values: np.ndarray, peak: int, way: int) -> int:
    lowest, least, date = peak, values[peak], peak + way
    while 0 <= date < len(days) and abs(days[np.uint64(date)] - days[peak]) <= _REACH:
        value = values[np.uint64(date)]
        lowest, least = date if value < least else lowest, min(least, value)
        date += way
    return lowest


@kernel
def _limb(
    days: np.ndarray, values: np.ndarray, peak: int, trough: int, other: int, threshold: float
) -> tuple[float, float]:
    """Walk from a peak down to the threshold; give that day, and the area under the way there."""
    depth, way = values[peak] - values[trough], 1 if trough > peak else -1
    cut_off = trough in (0, len(days) - 1) and depth < 0.75 * (values[peak] - values[other])
    if depth <= 0 or cut_off:
        return np.nan, np.nan
    level, date, area = values[trough] + threshold * depth, peak, 0.0
    while values[date + way] > level:
        area += abs(days[date + way] - days[date]) * (values[date] + values[date + way]) / 2
        date += way
    part = (days[date + way] - days[date]) * (values[date] - level)
    part /= values[date] - values[date + way]
    return days[date] + part, area + abs(part) * (values[date] + level) / 2


@kernel
def _season(
    days: np.ndarray, values: np.ndarray, first: int, stop: int, origin: float, threshold: float
) -> tuple[float, float, float, float, float]:
    """Describe the highest peak among the dates from ``first`` up to ``stop``."""
    peak, highest, last = -1, -np.inf, len(days) - 1
    for date in range(first, stop):
        value = values[date]
        rose = (date == 0) | (value > values[max(date - 1, 0)])
        higher = rose & (value >= values[min(date + 1, last)]) & (value > highest)
        peak, highest = date if higher else peak, value if higher else highest
    if peak <= 0 or peak == last:  # the true peak may lie outside the series
        return _NO_SEASON
    rising = (values[peak] - values[peak - 1]) / (days[peak] - days[peak - 1])
    falling = (values[peak + 1] - values[peak]) / (days[peak + 1] - days[peak])
    # The top of the parabola through three dates is where the slope between them is zero.
    top = (days[peak - 1] + days[peak]) / 2
    top += (days[peak + 1] - days[peak - 1]) / 2 * rising / (rising - falling)
    earlier, later = _trough(days, values, peak, -1), _trough(days, values, peak, 1)
    start, before = _limb(days, values, peak, earlier, later, threshold)
    end, after = _limb(days, values, peak, later, earlier, threshold)
    return start - origin + 1, top - origin + 1, end - origin + 1, end - start, before + after


@kernel
def year_seasons(
    series: np.ndarray,
    rows: np.ndarray,
    days: np.ndarray,
    origins: np.ndarray,
    threshold: float,
    out: np.ndarray,
) -> None:
    """Fill in the seasons of (year, metric, pixel) that have `year_statistics`, skipping NaN.

    The ``days`` are those of some ``rows`` of (row, pixel), and years begin on ``origins``.
    """
    dates = len(days)
    known, values = np.empty(dates), np.empty(dates)
    tile = np.empty((_LINE, dates), np.float32)
    angles = 2 * np.pi * (days - origins[0]) / _YEAR
    cosines, sines = np.cos(angles), np.sin(angles)
    for pixel in range(series.shape[1]):
        if pixel % _LINE == 0:
            for date in range(dates):
                for i in range(min(_LINE, series.shape[1] - pixel)):
                    tile[i, date] = series[rows[date], pixel + i]
        count = first = stop = 0
        total = along = across = all_along = all_across = 0.0
        for date in range(dates):
            value = tile[pixel % _LINE, date]
            if np.isfinite(value):
                known[count], values[count], count = days[date], value, count + 1
                total += value
                along, across = along + value * cosines[date], across + value * sines[date]
                all_along, all_across = all_along + cosines[date], all_across + sines[date]
        mean = total / count
        # The yearly harmonic says where this pixel's seasons lie, so that none is cut in two.
        phase = np.arctan2(across - mean * all_across, along - mean * all_along) / (2 * np.pi)
        usual = (phase * _YEAR + _EARLY) % _YEAR - _EARLY
        for year, origin in enumerate(origins):
            while first < count and known[first] < origin + usual - _YEAR / 2:
                first += 1
            while stop < count and known[stop] < origin + usual + _YEAR / 2:
                stop += 1
            season = _NO_SEASON
            if not np.isnan(out[year, 0, pixel]):
                season = _season(known[:count], values[:count], first, stop, origin, threshold)
            for metric, found in enumerate(season):
                out[year, STATISTICS + metric, pixel] = found
