"""Finding the wholly clouded scenes of a series that has no cloud mask."""

import warnings

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.dates import dates_of
from fracdask.cube.grid import source_of
from fracdask.cube.probe import probe_windows
from fracdask.engine.compute import compute
from fracdask.errors import listing, notify

_RISE = 0.15  # of the ground's near infrared, so about 0.04 in reflectance, in any unit
_MOST_REDDENING = 1.5  # bared or dried ground gains far more red than blue, and cloud is white
_WHOLLY = 0.9


def without_clouded(series: xr.DataArray) -> xr.DataArray:
    """Leave out, and name, the scenes of a normalised series that are cloud throughout.

    A pixel is cloud where its blue lies well above that of its clearer dates (Hagolle et al. 2010).
    Only the probe's windows are read, and none of a series that has a quality layer.
    """
    bands = Bands.of(series)
    blue = bands.find("green") if bands.find("blue") is None else bands.find("blue")
    colours = [blue, bands.find("red"), bands.find("nir")]
    if "weight" in series.coords or None in colours or len(series) < 2:
        return series
    windows = compute(*(series.data[..., *w][:, colours] for w in probe_windows(series.shape)))
    pixels = np.concatenate([window.reshape(*window.shape[:2], -1) for window in windows], axis=-1)
    if not (clouded := _clouded(pixels)).any():
        return series
    notify(
        f"Left out the scenes of {source_of(series)} that are wholly under cloud or snow: "
        f"{listing(dates_of(series)[clouded].strftime('%Y-%m-%d'), 100)}."
    )
    return series.isel(time=np.flatnonzero(~clouded))


def _clouded(pixels: np.ndarray) -> np.ndarray:
    """Judge each date of (date, colour, pixel) values of blue, red and near infrared."""
    seen = np.isfinite(pixels).all(axis=1)
    # A pixel's clear date is that of its lower fifth in blue, which passes over a shadow.
    order = np.argsort(np.where(seen, pixels[:, 0], np.inf), axis=0, kind="stable")
    clearest = np.take_along_axis(order, (seen.sum(axis=0) - 1).clip(0)[None] // 5, axis=0)
    clear = np.take_along_axis(pixels, clearest[:, None], axis=0)[0]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # no pixel has data
        least = _RISE * np.nanpercentile(clear[2], 75)
    blue, red = pixels[:, 0] - clear[0], pixels[:, 1] - clear[1]
    cloud = (blue > least) & (red < _MOST_REDDENING * blue)
    return cloud.sum(axis=1) > _WHOLLY * seen.sum(axis=1)
