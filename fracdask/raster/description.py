"""Statistics of each band."""

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.images import as_image
from fracdask.engine.blocks import reduce_blocks
from fracdask.engine.windows import Window
from fracdask.kernels.raster.moments import finite_moments

_QUARTILE_VALUES = 32_000_000


def describe(image: xr.DataArray | xr.Dataset) -> pd.DataFrame:
    """Summarise each band in one pass.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        Dates, if any, are pooled.

    Returns
    -------
    pandas.DataFrame
        By band: ``count``, ``missing``, ``mean``, ``std``, ``min``, ``q1``, ``median``, ``q3``
        and ``max``. All are exact, except that above 32 million values the quartiles come from
        a regular lattice of pixels.
    """
    image = as_image(image)
    data = image.data
    stride = int(np.ceil(np.sqrt(data.size / _QUARTILE_VALUES)))
    parts = reduce_blocks(_summarise, [data], stride, label="Describing")
    moments, lattices = zip(*parts, strict=True)
    counts, means, squares, lows, highs = np.stack(moments, axis=1)
    count = counts.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = (counts * means).sum(axis=0) / count
        variance = (squares + counts * (means - mean) ** 2).sum(axis=0) / (count - 1)
    quartiles = np.transpose([_quartiles(band) for band in zip(*lattices, strict=True)])
    columns = {
        "count": count.astype(np.int64),
        "missing": data.size // len(count) - count.astype(np.int64),
        "mean": mean,
        "std": np.sqrt(variance),
        "min": np.fmin.reduce(lows),
        **dict(zip(("q1", "median", "q3"), quartiles, strict=True)),
        "max": np.fmax.reduce(highs),
    }
    return pd.DataFrame(columns, index=pd.Index(image["band"].values, name="band"))


def _summarise(block: np.ndarray, window: Window, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the (moment, band) of a block, and its part of the lattice with bands first."""
    top, left = (-span.start % stride for span in window)
    bands = np.moveaxis(block, -3, 0)
    lattice = bands if stride == 1 else bands[..., top::stride, left::stride].copy()
    return np.transpose([_moments(band.ravel()) for band in bands]), lattice


def _moments(values: np.ndarray) -> tuple[float, ...]:
    count, mean, squares = finite_moments(values)
    if count == 0:
        return 0, 0, 0, np.nan, np.nan
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if np.isinf([low, high]).any():
        return _moments(values[np.isfinite(values)])
    return count, mean, squares, low, high


def _quartiles(parts: tuple[np.ndarray, ...]) -> np.ndarray:
    values = np.concatenate([part.ravel() for part in parts])
    values.sort()  # several times faster than NumPy's selection of three ranks
    lowest, infinite = np.finfo(np.float32).min, np.float32(np.inf)
    values = values[values.searchsorted(lowest) : values.searchsorted(infinite)]
    if not values.size:
        return np.full(3, np.nan)
    share, below = np.modf(np.array([0.25, 0.5, 0.75]) * (values.size - 1))
    low, high = (values.take(below.astype(int) + step, mode="clip") for step in (0, 1))
    return low * (1 - share) + high * share
