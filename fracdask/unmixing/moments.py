"""The mean and covariance of an image's bands, and of its noise, in one pass."""

from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.chunks import Window, windows
from fracdask.cube.execution import merged, serial_blas
from fracdask.cube.grid import source_of
from fracdask.cube.probe import as_columns
from fracdask.cube.windowing import window_shape
from fracdask.errors import InputError

_STEP = 8192  # pixels held as float64 at once


class Moments(NamedTuple):
    """A count of pixels, their mean, and the sum of their centred outer products."""

    pixels: int
    mean: np.ndarray
    scatter: np.ndarray

    @property
    def covariance(self) -> np.ndarray:
        """The sample covariance."""
        return self.scatter / (self.pixels - 1)


def reduce_chunks(
    image: xr.DataArray,
    step: Callable[..., Any],
    merge: Callable[..., Any],
    *arguments: Any,
    label: str,
    margin: bool = False,
) -> Any:
    """Compute ``step(block, window, *arguments)`` of every chunk, and ``merge`` them in a tree.

    With ``margin``, a block also holds the row below its window and the column to its right.
    """
    data = image.data
    if margin:
        data = da.overlap.overlap_internal(data, {data.ndim - 2: (0, 1), data.ndim - 1: (0, 1)})
    blocks = data.to_delayed()
    parts = [
        dask.delayed(step, pure=True)(block, window, *arguments)
        for index, window in windows(image.data.chunks)
        for block in blocks[..., *index].ravel()
    ]
    return merged(parts, lambda group: merge(*group), label)


def band_moments(image: xr.DataArray, noise: bool = False) -> list[Moments]:
    """Summarise the complete pixels of a normalised image; dates are pooled.

    With ``noise``, also the differences between neighbours, across and down.
    """
    found = reduce_chunks(image, _of_block, _merge_each, noise, label="Covariance", margin=noise)
    if min(own.pixels for own in found) < 2:
        raise InputError(
            f"{source_of(image)} has too few{' neighbouring' * noise} pixels with a value in "
            "every band. Choose bands that share pixels, with bands= (--bands)."
        )
    return found


def _of_block(block: np.ndarray, window: Window, noise: bool) -> list[Moments]:
    rows, columns = window_shape(window)
    with serial_blas():
        found = [_of_pixels(block[..., :rows, :columns])]
        if noise:
            across = _of_pixels(np.diff(block[..., :rows, :], axis=-1))
            found.append(_merge(across, _of_pixels(np.diff(block[..., :columns], axis=-2))))
    return found


def _of_pixels(block: np.ndarray) -> Moments:
    bands = block.shape[-3]
    total = Moments(0, np.zeros(bands), np.zeros((bands, bands)))
    pixels = as_columns([block]) if block.size else np.empty((bands, 0))
    for start in range(0, pixels.shape[1], _STEP):
        part = pixels[:, start : start + _STEP]
        complete = np.isfinite(part).all(axis=0)
        part = (part if complete.all() else part[:, complete]).astype(np.float64)
        if part.size:
            mean = part.mean(axis=1)
            part -= mean[:, None]
            total = _merge(total, Moments(part.shape[1], mean, part @ part.T))
    return total


def _merge(*parts: Moments) -> Moments:
    counts, means = np.array([p.pixels for p in parts]), np.array([p.mean for p in parts])
    mean = counts @ means / max(counts.sum(), 1)
    between = (counts[:, None] * (means - mean)).T @ (means - mean)
    return Moments(int(counts.sum()), mean, sum((part.scatter for part in parts), between))


def _merge_each(*parts: list[Moments]) -> list[Moments]:
    return [_merge(*same) for same in zip(*parts, strict=True)]
