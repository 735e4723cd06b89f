"""Textures of an image's brightness, from grey-level co-occurrence matrices."""

import numpy as np
import xarray as xr

from fracdask.cube.probe import probe_every_band
from fracdask.kernels.raster.cooccurrence import LEVELS, TEXTURES, cooccurrence_textures


def grey_range(image: xr.DataArray) -> list[float]:
    """Choose the brightnesses that the grey levels span, from the probe of a normalised image."""
    grey = probe_every_band(image).mean(axis=0)
    grey = grey[np.isfinite(grey)]
    low, high = np.percentile(grey, [0.5, 99.5]) if grey.size else (0, 0)
    low, high = min(low, 0), 1.5 * max(high, 0)  # room for darker and brighter ground elsewhere
    return [float(low), float(high if high > low else low + 1)]


def glcm_textures(brightness: np.ndarray, size: int, low: float, high: float) -> np.ndarray:
    """Turn (y, x) brightness into the bands of `TEXTURES`, with greys from ``low`` to ``high``."""
    out = np.empty((len(TEXTURES), *brightness.shape), np.float32)
    scaled = (brightness - low) * (LEVELS / (high - low))
    levels = np.nan_to_num(scaled.clip(0, LEVELS - 1), nan=-1).astype(np.int8, order="C")
    cooccurrence_textures(levels, size // 2, out)
    return out
