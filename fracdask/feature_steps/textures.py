"""Textures of an image's brightness, from grey-level co-occurrence matrices."""

from collections.abc import Sequence

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.probe import probe_every_band
from fracdask.kernels.raster.cooccurrence import LEVELS, TEXTURES, cooccurrence_textures
from fracdask.raster.filters import over_windows


def grey_range(image: xr.DataArray) -> list[float]:
    """Choose the brightnesses that the grey levels span, from the probe of a normalised image."""
    grey = probe_every_band(image).mean(axis=0)
    grey = grey[np.isfinite(grey)]
    low, high = np.percentile(grey, [0.5, 99.5]) if grey.size else (0, 0)
    low, high = min(low, 0), 1.5 * max(high, 0)  # room for darker and brighter ground elsewhere
    return [float(low), float(high if high > low else low + 1)]


def glcm_textures(brightness: da.Array, size: int, greys: Sequence[float]) -> da.Array:
    """Turn (..., 1, y, x) brightness into the bands of `TEXTURES`."""
    chunks = (*brightness.chunks[:-3], (len(TEXTURES),), *brightness.chunks[-2:])
    room = da.broadcast_to(brightness, tuple(map(sum, chunks)), chunks)
    return over_windows(room, _textures, size, low=greys[0], high=greys[1])


def _textures(block: np.ndarray, size: int, low: float, high: float) -> np.ndarray:
    out = np.empty(block.shape, np.float32)
    for date in np.ndindex(block.shape[:-3]):
        scaled = (block[date][0] - low) * (LEVELS / (high - low))
        levels = np.nan_to_num(scaled.clip(0, LEVELS - 1), nan=-1).astype(np.int8, order="C")
        cooccurrence_textures(levels, size // 2, out[date])
    return out
