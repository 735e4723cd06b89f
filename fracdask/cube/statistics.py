"""Statistics of each band."""

import dask
import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.chunks import windows
from fracdask.cube.execution import compute
from fracdask.cube.images import as_image
from fracdask.cube.probe import as_columns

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
    data, blocks = image.data, image.data.to_delayed()
    stride = int(np.ceil(np.sqrt(data.size / _QUARTILE_VALUES)))
    tasks = [
        dask.delayed(_summarise)(block, -rows.start % stride, -columns.start % stride, stride)
        for index, (rows, columns) in windows(data.chunks)
        for block in blocks[..., *index].ravel()
    ]
    moments, lattices = zip(*compute(*tasks, label="Describing"), strict=True)
    counts, means, squares, lows, highs = np.stack(moments, axis=1)
    count = counts.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = (counts * means).sum(axis=0) / count
        variance = (squares + counts * (means - mean) ** 2).sum(axis=0) / (count - 1)
    quartiles = pd.DataFrame(np.hstack(lattices).T).quantile([0.25, 0.5, 0.75]).to_numpy()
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


def _summarise(block: np.ndarray, top: int, left: int, stride: int) -> tuple[np.ndarray, ...]:
    moments = []
    for band in as_columns([block]):
        values = band[np.isfinite(band)].astype(np.float64)
        if values.size:
            squares = values.var() * values.size
            moments.append((values.size, values.mean(), squares, values.min(), values.max()))
        else:
            moments.append((0, 0, 0, np.nan, np.nan))
    return np.array(moments).T, as_columns([block[..., top::stride, left::stride]])
