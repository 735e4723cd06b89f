"""Trends of dated maps and of tables of areas."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.dates import as_dates
from fracdask.cube.grid import source_of
from fracdask.cube.provenance import Provenance
from fracdask.engine.pixels import Layer, map_pixels
from fracdask.errors import InputError, listing, notify, require_choice
from fracdask.io.tables.area_tables import NO_SKILL_BASIS, read_areas
from fracdask.options import checked
from fracdask.series.as_bands import Layers, as_rows
from fracdask.series.discoveries import SIGNIFICANT, discoveries
from fracdask.series.lines import LINES, RESULTS, Years, tested_lines
from fracdask.series.point_series import also_at_points
from fracdask.series.response import Response
from fracdask.series.years import decimal_years

MOST_THEIL_SEN_YEARS = 2000
_MEANINGS = {
    "slope": "{}change a year",
    "intercept": "the line at the first date",
    "lower": "{}change a year, lower 95% limit",
    "upper": "{}change a year, upper 95% limit",
    "p": "p-value of the {}trend",
}
_NO_SKILL = "no trend, as the model has no skill on places that it was not trained on."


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
        notify(f"{listing(np.array(names)[blind])}: {_NO_SKILL}")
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


_DRAWS = 2000


def area_trends(table: pd.DataFrame, method: str) -> pd.DataFrame:
    """Fit a line to the areas of each cover and zone; see `fracdask.trend`."""
    table = read_areas(table)
    keys = [key for key in ("zone", "cover") if key in table.columns]
    draws = _replicates(table, keys)
    table = table.reset_index(drop=True).assign(time=as_dates(table["time"], "the table"))
    if table.duplicated([*keys, "time"]).any():
        raise InputError("The table has several rows for one cover and time. Keep one of each.")
    groups = table.sort_values("time", kind="stable").groupby(keys or (lambda _: 0), sort=False)
    rows = [
        {**part[keys].iloc[0], **_line(part, draws, method, Response.of_rows(part))}
        for _, part in groups
    ]
    result = pd.DataFrame(rows)
    if result.empty or result["slope"].isna().all():
        raise InputError(
            "A trend needs areas of 3 dates, on some ground that is mapped on all of them. Leave "
            "out dates with no data, or compare two dates with fd.change."
        )
    mapped, covers = (
        result["basis"] == "mapped",
        result.get("cover", pd.Series("the table", result.index)),
    )
    unskilled = [NO_SKILL_BASIS in part.get("basis", pd.Series()).tolist() for _, part in groups]
    if (blind := mapped & np.array(unskilled)).any():
        result.loc[blind, list(RESULTS)] = np.nan
        notify(f"{listing(covers[blind].unique())}: {_NO_SKILL}")
    if (mapped & ~blind).any():
        notify(
            f"The trend of {listing(covers[mapped & ~blind].unique())} is as mapped: likely too "
            "flat, as models shrink toward the mean, so it has no interval or p. Those need a "
            "probability sample, or a map of fractions that clearly follows the change of training "
            "places labelled in two years."
        )
    result.attrs = {"level": 0.95}
    return result


def _replicates(table: pd.DataFrame, keys: list[str]) -> np.ndarray | None:
    """Find the bootstrap draws that `area` left with the table, as (row, draw)."""
    if not (known := table.attrs.get("replicates")) or not set(keys) <= set(known):
        return None

    def index(columns: Any) -> pd.MultiIndex:
        names = [np.asarray(columns[key]).astype(str) for key in keys]
        return pd.MultiIndex.from_arrays([as_dates(columns["time"], "the table"), *names])

    if not (drawn := index(known)).is_unique or (rows := drawn.get_indexer(index(table))).min() < 0:
        return None
    return np.array(known["km2"], np.float64)[rows]


def _line(
    part: pd.DataFrame, draws: np.ndarray | None, method: str, response: Response | None
) -> dict[str, Any]:
    dates = pd.DatetimeIndex(part["time"])
    years = Years.of(decimal_years(dates))
    # Ground that is missing in some years would pass for change, so it is left out of all.
    common = part.get("common_km2", part["km2"]).to_numpy(np.float64, copy=True)
    margin = (part["upper"] - part["lower"]).to_numpy(np.float64) / 2 if "upper" in part else np.nan
    sampled = np.isfinite(margin + common)
    if corrected := sampled.sum() >= 3:
        correction = (part["km2"] - part.get("uncorrected_km2", common)).to_numpy(np.float64)
        common = np.where(sampled, common + correction, np.nan)
    elif "common_km2" not in part and "missing_km2" in part:
        _require_same_ground(part)
    if "common_km2" in part and not common.any() and part["km2"].any():
        common[:] = np.nan
    count, variance = int(np.isfinite(common).sum()), 0.0
    basis = "corrected" if corrected else "mapped" if "mapped_km2" in part else "given"
    if count < 3:
        return {**dict.fromkeys(RESULTS, np.nan), "n": count, "basis": basis}
    if corrected:
        resampled = common[:, None] + np.nan_to_num(_sampling_errors(part, draws, margin))
        variance = float(LINES[method](years.pooled(resampled), years.times)[0].var(ddof=1))
    elif response:
        basis, method = "calibrated", "least_squares"  # the line that the response is of
        common += [response.unlearned[str(year)] for year in dates.year]
    results = tested_lines(years.pooled(common[:, None]), years.times, method, variance)
    line = dict(zip(RESULTS, results[:, 0], strict=True))
    if corrected:
        margins = 1.96 * np.array([-1, 1]) * variance**0.5
        line["sampling_lower"], line["sampling_upper"] = line["slope"] + margins
    elif response:
        own_margin, freedom = (line["upper"] - line["lower"]) / 2, max(len(years.times) - 2, 1)
        rate = response.calibrate(line["slope"], own_margin, freedom)
        # The line turns about its middle, where the map's level is least in doubt.
        line["intercept"] += (line["slope"] - rate["slope"]) * years.times.mean()
        line |= rate
    if basis == "mapped" or not years.testable:
        line |= dict.fromkeys(RESULTS[2:], np.nan)
    if not years.testable:
        notify("The table spans under three years, too few to test a trend against the seasons.")
    return {**line, "n": count, "basis": basis}


def _sampling_errors(part: pd.DataFrame, draws: np.ndarray | None, margin: Any) -> np.ndarray:
    """Return (row, draw) errors of corrected areas, as other samples would have made them."""
    if draws is not None:
        return draws[part.index] - part["km2"].to_numpy()[:, None]
    notify("The table has lost its bootstrap draws, so its years count as independent.")
    error = np.asarray(part.get("standard_error", margin / 1.96))
    return np.random.default_rng(0).normal(size=(len(part), _DRAWS)) * error[:, None]


def _require_same_ground(part: pd.DataFrame) -> None:
    if np.ptp(part["missing_km2"]) > 1e-6 * part["km2"].max():
        raise InputError(
            "The missing ground differs between the table's dates, and would pass for change. "
            "Keep the column common_km2 of fd.area."
        )
