"""Trends of each pixel of a dated map or image."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.grid import source_of
from fracdask.cube.provenance import Provenance
from fracdask.engine.pixels import Layer, map_pixels
from fracdask.errors import InputError, listing, notify, require_choice
from fracdask.options import checked
from fracdask.series.area_trends import NO_SKILL, area_trends
from fracdask.series.as_bands import Layers, as_rows
from fracdask.series.discoveries import SIGNIFICANT, discoveries
from fracdask.series.lines import LINES, RESULTS, Years, tested_lines
from fracdask.series.point_series import also_at_points
from fracdask.series.years import decimal_years

MOST_THEIL_SEN_YEARS = 2000
_MEANINGS = {
    "slope": "{}change a year",
    "intercept": "the line at the first date",
    "lower": "{}change a year, lower 95% limit",
    "upper": "{}change a year, upper 95% limit",
    "p": "p-value of the {}trend",
}


@checked
@also_at_points
def trend(data: Any, method: str = "least_squares", *, min_dates: int | None = None) -> Any:
    """Fit a line through time to each pixel of a map, or to each cover of a table of areas.

    Parameters
    ----------
    data : xarray.Dataset, xarray.DataArray or pandas.DataFrame
        A dated map or image; the result of `area` on a dated map; or any table with ``km2`` and
        ``time`` or ``year``.
    method : {"least_squares", "theil_sen"}
        Theil–Sen resists odd years. The tests of both allow for errors that persist from year to
        year. Several dates a year are first reduced to yearly levels, free of the seasons.
    min_dates : int, optional
        A pixel with fewer valid dates is NaN. By default a map needs all, and an image three.

    Returns
    -------
    xarray.Dataset or pandas.DataFrame
        ``slope`` a year with its 95% interval (``lower``, ``upper``) and ``p``, and ``intercept``,
        the line at the first date. A map's are lazy layers that describe the map, not the ground;
        ``significant`` marks trends of which 5% are expected to be false. A table's are in km²,
        with a ``basis``: "corrected" by a probability sample; "calibrated" by training places that
        were labelled in two years; "mapped", which is too flat and has no interval; or "given",
        for a table from elsewhere.

    Notes
    -----
    Generalised least squares is fitted for correlations of 0 to 0.8 from year to year, and the five
    fits are mixed by their likelihood. For Theil–Sen, outlying residuals are first cut back. With
    under three years there is a slope but no test. ``significant`` follows Benjamini and Hochberg
    for each cover, so any part of it needs the whole map, and a large map is read twice.

    Trends of areas use the pixels that are valid in every year. A "corrected" interval holds the
    sample's error and the swings between years; ``sampling_lower`` and ``sampling_upper`` hold the
    first alone. For a "calibrated" one, the map's out-of-fold rate at the training places is
    regressed on their true rate, and that response is undone for the area. It rests on the model
    and not on a design, and needs a response that is surely over 0.2.
    """
    require_choice("trend method", method, LINES)
    if isinstance(data, pd.DataFrame):
        return area_trends(data, method)
    layers = Layers.of(data)
    series, source = layers.series, source_of(layers.series)
    dates = layers.dates_for("a trend")
    order = np.argsort(dates, kind="stable")
    years = Years.of(decimal_years(dates)[order])
    if method == "theil_sen" and len(years.times) > MOST_THEIL_SEN_YEARS:
        raise InputError(
            f"{source} has {len(years.times)} years, and Theil–Sen takes {MOST_THEIL_SEN_YEARS}. "
            "Select fewer, or use least squares."
        )
    if min_dates is None:
        min_dates = len(dates) if layers.answer else 3
    image, rows = as_rows(series)
    withheld = _withheld(Provenance.of(data), layers.labels, years, source)
    plan = rows.values[order], years, method, max(min_dates, 3), withheld
    whose = "mapped " if layers.answer else ""
    results = [
        Layer(name, layers.dim, layers.labels, attrs={"long_name": _MEANINGS[name].format(whose)})
        for name in RESULTS
    ]
    lines = map_pixels(image, _trend, plan, results, partial=True)
    attrs = {**SIGNIFICANT.attrs(), "grid_mapping": "spatial_ref"}
    lines["significant"] = xr.Variable(lines["p"].dims, discoveries(lines["p"].data), attrs)
    return lines.assign_attrs(method=method)


def _withheld(record: Provenance, names: list[str], years: Years, source: str) -> np.ndarray:
    """Mark the (result, name) that the data cannot support, and say why."""
    withheld = np.zeros((len(RESULTS), len(names)), bool)
    if record.never_shrinks:
        withheld[2:] = True
        notify(
            f"never_shrink turned the noise of {source} into growth, so its trends have no test. "
            "Test the map before that step."
        )
    elif not years.testable:
        withheld[2:] = True
        notify(f"{source} spans under three years, too few to test a trend against the seasons.")
    blind = np.isin(names, record.training.unskilled if record.training else [])
    if blind.any():
        withheld[:, blind] = True
        notify(f"{listing(np.array(names)[blind])}: {NO_SKILL}")
    return withheld


def _trend(
    pixels: np.ndarray, plan: tuple[np.ndarray, Years, str, int, np.ndarray]
) -> list[np.ndarray]:
    rows, years, method, least, withheld = plan
    out = np.empty((len(RESULTS), rows.shape[1], pixels.shape[1]), np.float32)
    for band, band_rows in enumerate(rows.T):
        values = pixels[band_rows]
        results = tested_lines(years.pooled(values), years.times, method)
        out[:, band] = np.where(np.isfinite(values).sum(axis=0) >= least, results, np.nan)
    out[withheld] = np.nan
    return list(out)
