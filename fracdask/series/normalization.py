"""Bringing a scene or a year to the radiometry of another."""

import math

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands, match_bands
from fracdask.cube.crs import Raster
from fracdask.cube.dates import When, dates_of
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.images import as_image, screened
from fracdask.cube.probe import select_bands
from fracdask.engine.compute import compute
from fracdask.engine.shortcuts import recall, remember
from fracdask.engine.windows import Window, window_shape
from fracdask.errors import InputError, listing, notify
from fracdask.options import checked
from fracdask.raster.stacking import stack
from fracdask.series.clouded import over_clear_dates
from fracdask.series.stable_ground import Gains, stable_gains
from fracdask.series.years import YearStart, has_several_dates_a_year

_SIDE = 512
_MOST_PIXELS, _MOST_VALUES = 25_000, 2**26  # of the sample, and of all its dates and bands
_REFERENCE = "the reference"


@checked
def normalize(
    image: Raster, like: Raster | When | None = None, *, start: When | None = None
) -> xr.DataArray:
    """Bring a scene, or each year of a series, to another's radiometry.

    Each band gets a gain and an offset, from ground that did not change. They are fitted at once,
    on up to nine windows of 512 pixels a side, and applied lazily. Where no stable ground is found
    or the gains are implausible, none is applied, and a notice says so.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        A scene, or dated scenes.
    like : xarray.DataArray, xarray.Dataset or year, optional
        A scene of the same ground, to which each date is brought. Or other dated scenes, or a year
        of the series, to which each year is brought, month against month. By default it is the
        year with the most clear ground. Scenes of one year are brought to one of their dates.
    start : str or int, optional
        The first day of a year, as in `by_year`.

    Returns
    -------
    xarray.DataArray
        ``image * gain + offset``, with those two as coordinates on ``([time,] band)``.

    Notes
    -----
    A drought looks like a drift, so bare ground (NDVI under 0.3) has the last word. Without any,
    only one gain for all bands, with haze, is taken for drift. A gain beyond 1.5 either way is
    implausible.
    """
    return normalized(as_image(image), like, YearStart.parse(start))[0]


def normalized(
    image: xr.DataArray, like: Raster | When | None, first_day: YearStart
) -> tuple[xr.DataArray, pd.DataFrame]:
    """Do `normalize`, and also list the gains, with the pixels and the basis that they rest on."""
    source = source_of(image)
    other = _beside(image, as_image(like)) if isinstance(like, Raster) else None
    if other is None and "time" not in image.dims:
        raise InputError(f"{source} has no dates. Give a scene to match with like=.")
    series = [image] if other is None else [image, other]
    by_year = other is None and np.ptp(first_day.years_of(dates_of(image))) > 0
    monthly = all(has_several_dates_a_year(each, first_day) for each in series)
    monthly = monthly and (by_year or other is not None)
    labels, members = _units(image, first_day, by_year or monthly)
    steps = sum(each.sizes.get("time", 1) for each in series[1:]) + len(labels)
    windows = _windows(image, (12 * len(labels) if monthly else steps) * image.sizes["band"])
    views = _views(image, windows, first_day, monthly)
    if other is not None:
        reference, target = None, _median(_views(other, windows, first_day, monthly))
    else:
        assert not isinstance(like, Raster)
        reference = _reference(views, labels, like, source)
        target = views[reference]
    red, nir = _red_and_nir(Bands.of(image))
    found = []
    for number, view in enumerate(views):
        unshared = 0 * (view + target)  # months that one side lacks would pass for drift
        found.append(
            Gains.none(view.shape[1], _REFERENCE)
            if number == reference
            else stable_gains(_median(view + unshared), _median(target + unshared), red, nir)
        )
    _tell_unadjusted(labels, found, source)
    return _applied(image, [found[i] for i in members]), _table(labels, found, Bands.of(image))


def _red_and_nir(bands: Bands) -> tuple[int | None, int | None]:
    """Find the bands that tell vegetation from bare ground, also among medians over time."""
    plain = bands.renamed(name.removesuffix("_median") for name in bands.names).recognised()
    return plain.find("red"), plain.find("nir")


def _beside(image: xr.DataArray, like: xr.DataArray) -> xr.DataArray:
    """Give ``like`` the image's bands and grid."""
    owner, source = source_of(image), source_of(like, "like=")
    like = select_bands(like, match_bands(Bands.of(like), Bands.of(image), source, owner))
    return like if Grid.of(like).matches(Grid.of(image)) else stack(like, like=image)


def _units(image: xr.DataArray, first_day: YearStart, by_year: bool) -> tuple[list, np.ndarray]:
    """Name the years or dates that each get their own gains, and tell which each date is in."""
    if "time" not in image.dims:
        return [""], np.zeros(1, int)
    dates = dates_of(image)
    names = first_day.years_of(dates) if by_year else dates.astype(str)
    members, labels = pd.factorize(names)
    return labels.tolist(), members


def _windows(image: xr.DataArray, depth: int) -> list[Window]:
    """Choose thinned windows that stand for an image, whose pixels will hold ``depth`` values."""
    rows, columns = image.shape[-2:]
    windows = [(slice(0, rows), slice(0, columns))]
    if rows * columns > 4 * _SIDE**2:
        count = int(np.clip(rows * columns // (8 * _SIDE**2), 3, 9))
        # A golden-ratio lattice spreads any count evenly. Each window lies in one file block.
        places = (np.arange(count)[:, None] * [1 / count, 0.618] + [0.5 / count, 0.19]) % 1
        cells = (places * np.maximum([rows / _SIDE, columns / _SIDE], 1).round()).astype(int)
        windows = [
            (slice(top, min(top + _SIDE, rows)), slice(left, min(left + _SIDE, columns)))
            for top, left in (_SIDE * np.unique(cells, axis=0)).tolist()
        ]
    pixels = sum(math.prod(window_shape(window)) for window in windows)
    step = math.ceil(math.sqrt(pixels / min(_MOST_PIXELS, _MOST_VALUES / depth)))
    return [(slice(y.start, y.stop, step), slice(x.start, x.stop, step)) for y, x in windows]


def _views(
    image: xr.DataArray, windows: list[Window], first_day: YearStart, monthly: bool
) -> np.ndarray:
    """Read the windows as (year, month, band, pixel) medians, or else as (date, 1, band, pixel)."""
    if not monthly:
        return _read(screened(image), windows)[:, None]
    medians = over_clear_dates(image, "month", "median", start=first_day)
    labels, firsts = pd.Index(_units(image, first_day, True)[0]), dates_of(medians)
    kept = (rows := labels.get_indexer(first_day.years_of(firsts))) >= 0
    values = _read(medians, windows)
    views = np.full((len(labels), 12, *values.shape[1:]), np.nan, np.float32)
    views[rows[kept], firsts.month[kept] - 1] = values[kept]
    return views


def _read(image: xr.DataArray, windows: list[Window]) -> np.ndarray:
    """Compute some windows as one (time, band, pixel) array."""
    blocks = compute(*(image.data[..., *window] for window in windows), label="Normalising")
    flat = [block.reshape(-1, block.shape[-3], math.prod(block.shape[-2:])) for block in blocks]
    return np.concatenate(flat, axis=-1)


def _median(values: np.ndarray) -> np.ndarray:
    """Take the median along the first axis, past gaps, many times faster than ``np.nanmedian``."""
    ordered, count = np.sort(values, axis=0), np.isfinite(values).sum(axis=0, keepdims=True)
    low, high = (np.take_along_axis(ordered, i, 0)[0] for i in ((count - 1) // 2, count // 2))
    return (low + high) / 2


def _reference(views: np.ndarray, labels: list, like: When | None, source: str) -> int:
    """Find the year or the date that ``like`` names, or else the one with most clear ground."""
    if like is None:
        return int(np.isfinite(views).sum(axis=(1, 2, 3)).argmax())
    digits = 4 if isinstance(labels[0], int) else 10
    names = [str(label)[:digits] for label in labels]
    if str(like)[:digits] not in names:
        raise InputError(f"{source} has no scene of {like}. Choose one of {listing(names)}.")
    return names.index(str(like)[:digits])


def _tell_unadjusted(labels: list, found: list[Gains], source: str) -> None:
    reasons: dict[str, list] = {}
    for label, gains in zip(labels, found, strict=True):
        if not gains.pixels and gains.basis != _REFERENCE:
            reasons.setdefault(gains.basis, []).append(label)
    for reason, when in reasons.items():
        dated = f" in {listing(when)}" if any(when) else ""
        notify(f"No gains are applied to {source}{dated}: {reason}.")


def _applied(image: xr.DataArray, by_date: list[Gains]) -> xr.DataArray:
    gain, offset = (
        np.array([getattr(gains, term) for gains in by_date], "f4").reshape(image.shape[:-2])
        for term in ("gain", "offset")
    )
    result = image
    if any(gains.pixels for gains in by_date):
        result = image.copy(data=image.data * gain[..., None, None] + offset[..., None, None])
        remember(result, "gains", (image, gain, offset))
        remember(result, "recipe", recall(image, "recipe"))
    return result.assign_coords(gain=(image.dims[:-2], gain), offset=(image.dims[:-2], offset))


def _table(labels: list, found: list[Gains], bands: Bands) -> pd.DataFrame:
    rows = (
        pd.DataFrame({"time": label, "band": bands.names, **vars(gains)})
        for label, gains in zip(labels, found, strict=True)
    )
    return pd.concat(rows, ignore_index=True)
