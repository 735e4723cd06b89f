"""The change of a map between two dates."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.class_maps import cover_positions
from fracdask.cube.dates import When, as_dates, dates_of
from fracdask.cube.grid import source_of, with_yx
from fracdask.cube.legend import Legend
from fracdask.cube.provenance import Provenance
from fracdask.engine.pixels import Layer, map_pixels
from fracdask.errors import InputError, listing, notify
from fracdask.options import checked
from fracdask.series.as_bands import Layers, as_rows
from fracdask.series.discoveries import SIGNIFICANT
from fracdask.series.point_series import also_at_points
from fracdask.series.response import noise_of_change

_CHANGED = Legend({0: "unchanged", 1: "changed"}, (255,))


@checked
@also_at_points
def change(
    map: xr.Dataset | xr.DataArray, start: When | None = None, end: When | None = None
) -> xr.Dataset:
    """Compare two time steps of a map, lazily.

    Parameters
    ----------
    map : xarray.Dataset or xarray.DataArray
        A dated map or image.
    start, end : int, str or date, optional
        A year, or the date of a step. By default the first and the last.

    Returns
    -------
    xarray.Dataset
        ``change``, the end less the start, for each cover, target or band. For labels,
        ``before``, ``after`` and ``changed``. A pixel that lacks either step is no data. Where
        the map's model was trained on places that were labelled alike in two years, ``significant``
        marks a change that only 5% of those show.

    Notes
    -----
    ``significant`` rests on out-of-fold predictions, and needs 19 such places.
    """
    dates = dates_of(with_yx(map))
    steps = steps_between(dates, start, end, source_of(map))
    layers = Layers.of(map.isel(time=steps))  # so that no other date is decoded
    image, _ = as_rows(layers.series)
    if (legend := layers.legend) is None:
        results = [Layer("change", layers.dim, layers.labels)]
        years = dates[steps[0]].year, dates[steps[1]].year
        if (limits := _limits(Provenance.of(map), layers, years)) is not None:
            results.append(
                replace(SIGNIFICANT.layer("significant"), dim=layers.dim, labels=layers.labels)
            )
        result = map_pixels(image, _difference, limits, results, partial=True, strided=True)
    else:
        legend = legend if legend.nodata else Legend(legend.names, (min(*legend.names, 0) - 1,))
        results = [legend.layer("before"), legend.layer("after"), _CHANGED.layer("changed")]
        result = map_pixels(image, _transition, legend, results)
    first, last = (f"{dates[step]:%Y-%m-%d}" for step in steps)
    return result.assign_attrs(start=first, end=last)


def steps_between(
    dates: pd.DatetimeIndex, start: When | None, end: When | None, source: str
) -> list[int]:
    """Find the steps of two years or dates; by default the first and the last."""
    ends = (start, dates.argmin()), (end, dates.argmax())
    return [_step(dates, when, int(default), source) for when, default in ends]


def _limits(record: Provenance, layers: Layers, years: tuple[int, int]) -> np.ndarray | None:
    """Return the least significant change of each cover or target, and say where it is unknown."""
    if record.training_id is None:
        return None
    training, limits = record.training, np.full(len(layers.labels), np.nan)
    if record.never_shrinks:
        notify("never_shrink turned noise into growth, so no change is marked significant.")
        return None
    if training is not None and training.answer == layers.answer:
        limits = noise_of_change(training, layers.labels, years)
    if (unknown := np.isnan(limits)).any():
        notify(
            f"The change of {listing(np.array(layers.labels)[unknown])} has no test. That needs "
            "the map's record of 19 training places that were labelled alike in two years."
        )
    return None if unknown.all() else limits


def _step(dates: pd.DatetimeIndex, when: Any, default: int, source: str) -> int:
    if when is None:
        return default
    if str(when).isdecimal():
        found = np.flatnonzero(dates.year == int(when))
    else:
        found = np.flatnonzero(dates.normalize() == as_dates(when, "the change")[0].normalize())
    if len(found) != 1:
        raise InputError(
            f"{source} has {len(found)} time steps at {when}. Choose one of: "
            f"{listing(dates.strftime('%Y-%m-%d'), 30)}."
        )
    return int(found[0])


def _difference(pixels: np.ndarray, limits: np.ndarray | None) -> list[np.ndarray]:
    before, after = np.split(pixels, 2)
    step = after - before
    if limits is None:
        return [step]
    excess = np.abs(step) - limits[:, None]
    return [step, np.where(np.isnan(excess), SIGNIFICANT.nodata[0], excess > 0)]


def _transition(codes: np.ndarray, legend: Legend) -> list[np.ndarray]:
    """Compare covers, not codes: several codes may share a cover."""
    before, after = cover_positions(codes.astype(np.int64), legend, "The class map")
    return [codes[0], codes[1], before != after]
