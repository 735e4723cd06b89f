"""The ground area of each cover."""

import dask
import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.chunks import Window, as_dask, windows
from fracdask.cube.execution import compute
from fracdask.cube.grid import Grid, source_of, with_yx
from fracdask.cube.ground import PixelAreas
from fracdask.errors import InputError


def area(map: xr.Dataset) -> pd.DataFrame:
    """Sum fractions times each pixel's area on the ellipsoid.

    Parameters
    ----------
    map : xarray.Dataset
        A map of fractions, in any CRS.

    Returns
    -------
    pandas.DataFrame
        For each ``cover`` its ``km2``, beside the ``mapped_km2`` and ``missing_km2`` of the map.
    """
    fraction, grid = with_yx(map)["fraction"].transpose("cover", "y", "x"), Grid.of(map)
    if grid.crs is None:
        raise InputError(f"{source_of(map, 'The map')} has no CRS, so its area is unknown.")
    if fraction.attrs.get("constraint", "full") != "full":
        raise InputError("These are raw unmixing weights, not shares. Unmix with normalize=True.")
    data = as_dask(fraction.data).rechunk({0: -1})
    blocks, areas = data.to_delayed()[0], dask.delayed(PixelAreas.of(grid), traverse=False)
    tasks = [dask.delayed(_sum)(blocks[i], areas, window) for i, window in windows(data.chunks)]
    *km2, mapped, missing = np.sum(compute(*tasks, label="Summing areas"), axis=0)
    covers = fraction["cover"].values
    return pd.DataFrame({"cover": covers, "km2": km2, "mapped_km2": mapped, "missing_km2": missing})


def _sum(block: np.ndarray, areas: PixelAreas, window: Window) -> np.ndarray:
    km2, valid = areas.within(window), np.isfinite(block).all(axis=0)
    covers = [np.sum(layer * km2, where=valid) for layer in block]
    return np.array([*covers, km2.sum(where=valid), km2.sum(where=~valid)])
