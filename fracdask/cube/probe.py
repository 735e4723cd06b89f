"""A small look at an image's values, for its scale and its empty bands."""

import functools
from collections.abc import Sequence

import dask
import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.grid import source_of
from fracdask.cube.selections import keep_selection
from fracdask.engine.blocks import compute_blocks
from fracdask.engine.compute import compute, worker_count
from fracdask.engine.shortcuts import PROBES, Kind, coarse_level, inherit_lineage, recall, remember
from fracdask.engine.windows import Window
from fracdask.errors import InputError, listing, notify

_SIDE = 32
_PLACES = ((0.5, 0.5), (0.25, 0.25), (0.25, 0.75), (0.75, 0.25), (0.75, 0.75))
_MOST_DATES = 8


def probe_windows(shape: tuple[int, ...]) -> list[Window]:
    """List the fixed windows that stand for a scene."""
    rows, columns = shape[-2:]
    if rows * columns <= len(_PLACES) * _SIDE**2:
        return [(slice(0, rows), slice(0, columns))]

    def around(share: float, size: int) -> slice:
        start = int(share * size) // _SIDE * _SIDE  # so that it straddles no file block
        return slice(start, min(start + _SIDE, size))

    return [(around(down, rows), around(across, columns)) for down, across in _PLACES]


def probe_dates(count: int) -> slice:
    """Choose the dates that stand for a series."""
    return slice(0, count, -(-count // _MOST_DATES))


def columns_of(block: np.ndarray) -> np.ndarray:
    """Lay a (..., band, y, x) block out as (band, pixel), without a copy where that can be."""
    return np.moveaxis(block, -3, 0).reshape(block.shape[-3], -1)


def as_columns(blocks: list[np.ndarray] | tuple[np.ndarray, ...]) -> np.ndarray:
    """Lay (..., band, y, x) blocks side by side as (band, pixel)."""
    return np.hstack([columns_of(block) for block in blocks])


def probe(image: xr.DataArray, rough: bool = False) -> np.ndarray:
    """Read (band, pixel) values from the fixed windows of a normalised image.

    Where they only serve a check, ``rough`` accepts values like them that are cheaper to get.
    """
    kind: Kind = "glimpse" if rough and recall(image, "glimpse") is not None else "probe"
    if (pixels := recall(image, kind)) is None:
        data = image.data
        if data.ndim == 4:
            data = data[probe_dates(len(data))]
        pixels = as_columns(compute(*(data[..., *window] for window in probe_windows(data.shape))))
    if dask.is_dask_collection(pixels):
        (pixels,) = compute(pixels)
    remember(image, kind, pixels)
    return pixels


def probe_every_date(series: xr.DataArray, bands: Sequence[int | None]) -> np.ndarray:
    """Read (date, band, pixel) values of some bands from the fixed windows of a series."""
    windows = compute(*(series.data[..., *w][:, bands] for w in probe_windows(series.shape)))
    return np.concatenate([window.reshape(*window.shape[:2], -1) for window in windows], axis=-1)


def _some_data(block: np.ndarray) -> np.ndarray:
    """Pick a few of a block's (band, pixel) values, with some of every band that has any."""
    pixels = columns_of(block)
    found = (np.flatnonzero(np.isfinite(band)) for band in pixels)
    chosen = [columns[:: 1 + columns.size // 256] for columns in found]
    return pixels[:, np.unique(np.concatenate(chosen))]


def probe_every_band(image: xr.DataArray, rough: bool = False) -> np.ndarray:
    """Probe, then read on until each band has shown data or is confirmed empty."""
    pixels = probe(image, rough)
    if np.isfinite(pixels).any(axis=1).all():
        return pixels
    blocks, done, batch = list(np.ndindex(image.data.numblocks)), 0, worker_count()
    while done < len(blocks) and not np.isfinite(pixels).any(axis=1).all():
        chosen = dict.fromkeys(blocks[done : done + batch], ())
        pixels = np.hstack([pixels, *compute_blocks(_some_data, image.data, chosen)])
        done, batch = done + batch, 2 * batch
    return pixels


def drop_empty_bands(image: xr.DataArray) -> xr.DataArray:
    """Leave out, and name, the bands of a normalised image that hold no data anywhere."""
    if np.isfinite(probe(image, rough=True)).any(axis=1).all():
        return image
    pixels = probe_every_band(image)
    filled = np.isfinite(pixels).any(axis=1)
    if not filled.any():
        raise InputError(
            f"{source_of(image)} holds no valid pixel. Check its no-data value (nodata=, --nodata)."
        )
    if not filled.all():
        notify(
            f"{source_of(image)}: left out bands that are empty throughout: "
            f"{listing(image['band'].values[~filled])}."
        )
        image = select_bands(image, np.flatnonzero(filled).tolist())
    remember(image, "probe", pixels[filled])
    return image


def select_bands(image: xr.DataArray, positions: Sequence[int]) -> xr.DataArray:
    """Select bands of a normalised image, keeping its shortcuts."""
    positions = list(positions)
    if positions == list(range(image.sizes["band"])):
        return image
    chosen = image.isel(band=positions)
    chosen.encoding = {}
    for kind in PROBES:
        if (pixels := recall(image, kind)) is not None:
            remember(chosen, kind, pixels[positions])
    inherit_lineage(chosen, image, positions)
    keep_selection(chosen, image)
    remember(chosen, "levels", functools.partial(_level_of_bands, image, positions))
    return chosen


def _level_of_bands(image: xr.DataArray, positions: list[int], step: int) -> da.Array | None:
    coarse = coarse_level(image, step)
    return None if coarse is None else coarse[..., positions, :, :]
