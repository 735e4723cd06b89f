"""The largest lasting step of each pixel of a dated map or image."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from fracdask.cube.crs import Raster
from fracdask.cube.grid import source_of
from fracdask.cube.provenance import Provenance
from fracdask.engine.pixels import Layer, map_pixels
from fracdask.errors import notify
from fracdask.kernels.series.steps import largest_steps
from fracdask.options import checked
from fracdask.series.as_bands import Layers, as_rows
from fracdask.series.discoveries import SIGNIFICANT
from fracdask.series.lines import slope_tests
from fracdask.series.point_series import also_at_points
from fracdask.series.years import decimal_years

_RATE = 0.05
_HARMONICS = 3
_BLOCKS_A_YEAR, _USUAL_BLOCKS = 2, 12
_SEARCH_COST = 1.5  # beyond the dates tried: a step that is fitted hides some persistence
_LASTING = 0.5  # years, where each has several dates
_SEASONAL_SPAN = 1.75  # years, under which a step is not told from a season


@dataclass(frozen=True)
class _Search:
    rows: np.ndarray
    dates: np.ndarray
    years: np.ndarray
    seasons: np.ndarray
    lasting: float
    tested: bool


@checked
@also_at_points
def breaks(data: Raster) -> xr.Dataset:
    """Find the date and size of each pixel's largest lasting step, lazily.

    Several dates a year are fitted with their seasons, and both levels must last half a year. With
    one date a year, a step into the last year is dated, but not significant. The test allows for
    errors that persist, and for the search among dates. A steady trend also shows as a step.

    Parameters
    ----------
    data : xarray.Dataset or xarray.DataArray
        A dated map of fractions or quantities, or dated scenes, such as those of an `index`.

    Returns
    -------
    xarray.Dataset
        For each cover, target or band: ``date``, the first at the new level, and the same as a
        decimal ``year``; ``size``, the new level less the old; ``p``; and ``significant``, which
        is a test at 5% for each pixel. A level series has no date.

    Notes
    -----
    Spikes are left out of the fit, so a gap that soon greens again is rarely significant.
    """
    layers = Layers.of(data)
    series, source = layers.series, source_of(layers.series)
    dates = layers.dates_for("a break")
    order = np.argsort(dates, kind="stable")
    years = decimal_years(dates)[order]
    span, dense = np.ptp(years), np.median(np.diff(np.unique(years))) <= 0.7
    seasonal, tested = dense and span >= _SEASONAL_SPAN, True
    if dense and not seasonal:
        notify(f"{source} spans under two years, too few to test a step against the seasons.")
        tested = False
    elif Provenance.of(data).never_shrinks:
        notify(f"never_shrink turned the noise of {source} into steps, so they have no test.")
        tested = False
    angles = 2 * np.pi * years * np.arange(1, 1 + _HARMONICS * seasonal)[:, None]
    waves = (wave for angle in angles for wave in (np.cos(angle), np.sin(angle)))
    image, rows = as_rows(series)
    search = _Search(
        rows.values[order],
        dates.values[order],
        years,
        np.array([np.ones(len(years)), *waves]),
        min(_LASTING, span / 4) if dense else 0.0,
        tested,
    )
    results = [
        Layer("date", dtype="M8[ns]", attrs={"long_name": "first date at the new level"}),
        Layer("year", attrs={"long_name": "first date at the new level, in years"}),
        Layer("size", attrs={"long_name": "new level less the old"}),
        Layer("p", attrs={"long_name": "p-value of the step"}),
        SIGNIFICANT.layer("significant"),
    ]
    results = [replace(layer, dim=layers.dim, labels=layers.labels) for layer in results]
    return map_pixels(image, _breaks, search, results, partial=True)


def _breaks(pixels: np.ndarray, search: _Search) -> list[np.ndarray]:
    bands, count = search.rows.shape[1], pixels.shape[1]
    # Blocks are long, so that what is left of the errors' persistence is one correlation.
    span = np.ptp(search.years)
    blocks = round(max(min(_BLOCKS_A_YEAR * span, _USUAL_BLOCKS), span + 1, 3))
    blocks = min(blocks, len(search.years)) if search.lasting else len(search.years)
    steps, p = np.full((bands, 3, count), np.nan), np.full((bands, count), np.nan)
    for band, rows in enumerate(search.rows.T):
        levels = np.full((2 * blocks, count), np.nan, np.float32)
        largest_steps(
            pixels[rows], search.years, search.seasons, search.lasting, steps[band], levels
        )
        if search.tested:
            lines = np.array([steps[band, 1], np.zeros(count), np.full(count, np.inf)])
            p[band] = slope_tests(levels, np.repeat([0.0, 1.0], blocks), lines)[2]
    place, size, tried = steps.swapaxes(0, 1)
    p = np.minimum(p * tried * _SEARCH_COST + (tried == 0), 1)
    found, at = np.abs(size) > 0, np.nan_to_num(place).astype(int)
    return [
        np.where(found, search.dates[at], np.datetime64("NaT")),
        np.where(found, search.years[at], np.nan),
        size,
        p,
        np.where(np.isnan(p), SIGNIFICANT.nodata[0], p < _RATE),
    ]
