"""Measuring a dated map's response to true change, at the places that trained it."""

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.accuracy.leakage import TrainingGround
from fracdask.accuracy.map_values import MapValues
from fracdask.accuracy.mapped_areas import PixelAreas
from fracdask.cube.dates import dates_of
from fracdask.io.zones import Zones
from fracdask.raster.pixel_values import values_at
from fracdask.scoring.clusters import clusters_of
from fracdask.series.response import Response, revisits

_FEWEST_PLACES = 20


def responses(
    answer: MapValues, zones: Zones | None, ground_km2: np.ndarray, steps: list[int] | None = None
) -> dict[tuple[int, str], Response]:
    """Regress the map's rate at training places on their true one, by zone and cover.

    The map's rate is that of a line through all its years, or through two ``steps``, just as the
    area's is: what is odd about any year then cancels. ``ground_km2`` is each zone's area.
    """
    training, years = answer.provenance.training, dates_of(answer.map).year
    if training is None or training.observed is None or answer.provenance.of_objects:
        return {}
    if not years.is_unique or not set(answer.names) <= set(training.names):
        return {}
    step, fitted = years.get_indexer(pd.Index(training.year)), steps or list(range(len(years)))
    times = years.to_numpy(np.float64)[fitted]
    usable = np.isin(step, fitted)
    if revisits(training, np.flatnonzero(usable)).shape[1] < _FEWEST_PLACES:
        return {}
    ground, grid = TrainingGround.of(answer), answer.grid
    if ground is None or not ground.as_predicted:
        return {}
    pixels, pixel_of = np.unique(ground.units, return_inverse=True)
    rows, columns = np.divmod(pixels, grid.shape[1])
    histories = values_at(answer.data.reshape(-1, *grid.shape), rows, columns)
    histories = histories.reshape(pixels.size, len(years), -1)
    shown = pd.DataFrame(histories[pixel_of, step], columns=answer.names).where(
        pd.Series(step >= 0), axis=0
    )
    held_out, source = ground.without_leakage(shown, ground.units, training.year, None, step)
    usable &= (source >= 0) & np.isfinite(histories[:, fitted]).all(axis=(1, 2))[pixel_of]
    histories[pixel_of[usable], step[usable]] = held_out[usable]
    centred = times - times.mean()
    rates = np.einsum("ptc,t->pc", histories[:, fitted], centred / (centred @ centred))[pixel_of]
    places = xr.Dataset(coords={"x": ("sample", grid.x[columns]), "y": ("sample", grid.y[rows])})
    places = places.isel(sample=pixel_of).assign_coords(
        spatial_ref=answer.map["spatial_ref"].variable
    )
    members = zones.members(places) if zones else [np.arange(usable.size)]
    unlearned = (held_out - shown).mul(PixelAreas.of(grid).at(rows, columns)[pixel_of], axis=0)
    found = {}
    for zone, size in enumerate(ground_km2):
        here = members[zone][usable[members[zone]]]
        if here.size < 2 * _FEWEST_PLACES:
            continue
        ends = revisits(training, here)
        # Labels that span under half of the period do not speak for it.
        first, last = ends[:, 2 * np.diff(training.year[ends], axis=0)[0] >= np.ptp(times)]
        if first.size < _FEWEST_PLACES:
            continue
        cluster = clusters_of(places.isel(sample=first))
        span, units = training.year[last] - training.year[first], np.array([size, 1])
        by_year = (
            unlearned.iloc[here].groupby(training.year[here]).sum().reindex(times, fill_value=0)
        )
        by_year.index = by_year.index.astype(int).astype(str)
        for name, rate in zip(answer.names, rates[first].T, strict=True):
            true = training.observed[:, training.names.index(name)]
            terms = np.column_stack([span, true[last] - true[first]]).astype(np.float64)
            if fit := _jackknifed(terms, rate * span, cluster):
                drift, gain = (fit[0] * units).tolist()
                covariance, freedom = (fit[1] * np.outer(units, units)).tolist(), int(cluster.max())
                found[zone, name] = Response(
                    drift, gain, covariance, freedom, by_year[name].to_dict()
                )
    return found


def _jackknifed(
    terms: np.ndarray, values: np.ndarray, cluster: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return least-squares coefficients and their covariance; None if one cluster decides them."""
    count = cluster.max() + 1
    fits = [np.linalg.lstsq(terms[cluster != k], values[cluster != k]) for k in range(-1, count)]
    if min(fit[2] for fit in fits) < terms.shape[1]:
        return None
    whole, *others = (fit[0] for fit in fits)
    return whole, (count - 1) * np.cov(others, rowvar=False, ddof=0)
