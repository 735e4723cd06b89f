"""Smoothing a map of pixels over square windows."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.class_maps import cover_positions
from fracdask.cube.crs import Raster
from fracdask.cube.grid import source_of, with_yx
from fracdask.cube.images import unpacked
from fracdask.cube.legend import Legend, legend_of
from fracdask.cube.maps import answer_in, answer_of, as_map, with_segments_of
from fracdask.engine.blocks import map_windows
from fracdask.engine.chunks import as_dask
from fracdask.errors import InputError
from fracdask.kernels.raster.majorities import window_majorities
from fracdask.kernels.raster.window_means import window_means
from fracdask.options import checked

MOST_FILTER_SIZE = 255


@checked
def majority_filter(map: Raster, size: int = 3) -> Raster:
    """Give each pixel the commonest class around it, lazily.

    Parameters
    ----------
    map : xarray.Dataset or xarray.DataArray
        A map with ``label``, or a class map.
    size : int, default 3
        The side of the window in pixels; an odd number.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The classes alone, since layers that qualified them no longer do. A pixel keeps its class
        in a tie that it is part of. No data stays no data, and has no vote.
    """
    normal = as_map(map)
    if (answer := answer_of(normal)) != "label":
        raise InputError(f"{source_of(normal)} holds a {answer}. Use fd.mean_filter.")
    layer = normal["label"]
    filtered = over_windows(layer.data, _majority, size, legend=legend_of(layer))
    return _like(map, normal, layer.copy(data=filtered))


@checked
def mean_filter(map: Raster, size: int = 3) -> Raster:
    """Give each pixel the mean of those around it, lazily.

    Parameters
    ----------
    map : xarray.Dataset or xarray.DataArray
        A map with ``fraction`` or ``quantity``, or any layer of numbers.
    size : int, default 3
        The side of the window in pixels; an odd number.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The answer alone. No data stays no data and is left out of the mean, so fractions that
        summed to one still do.
    """
    if isinstance(map, xr.DataArray) and answer_in(map) is None:
        layer = with_yx(map).transpose(..., "y", "x")
        layer = unpacked(layer.copy(deep=False, data=as_dask(layer.data)))
        normal = xr.Dataset()
    elif (answer := answer_of(normal := as_map(map, "quantity"))) == "label":
        raise InputError(f"{source_of(normal)} holds a label: classes. Use fd.majority_filter.")
    else:
        layer = normal[answer]
    filtered = over_windows(layer.data.astype(np.float32), window_mean, size)
    return _like(map, normal, layer.copy(data=filtered).assign_attrs(_FillValue=np.nan))


def _like(given: Raster, normal: xr.Dataset, layer: xr.DataArray) -> Raster:
    """Return a filtered layer in the form that the map was given in."""
    layer = layer.copy(deep=False)
    layer.encoding = {}
    if isinstance(given, xr.Dataset):
        return with_segments_of(normal, layer.to_dataset()).assign_attrs(given.attrs)
    added = [dim for dim in ("cover", "target") if dim in layer.dims and dim not in given.dims]
    return layer.squeeze(added).rename(given.name)


def over_windows(data: da.Array, function: Callable, size: int, **options: Any) -> da.Array:
    """Map ``function(block, size, **options)``, which looks at squares of ``size`` pixels."""
    if not isinstance(size, int | np.integer) or size % 2 == 0 or not 0 < size <= MOST_FILTER_SIZE:
        raise InputError(f"size is {size}. Give an odd number of pixels up to {MOST_FILTER_SIZE}.")
    return map_windows(data, function, size // 2, size=size, **options)


def window_mean(block: np.ndarray, size: int) -> np.ndarray:
    """Average the valid values in the square around each pixel; no data stays no data."""
    out = np.empty(block.shape, block.dtype)
    for plane in np.ndindex(block.shape[:-2]):
        window_means(block[plane], size // 2, out[plane])
    return out


def _majority(block: np.ndarray, size: int, legend: Legend) -> np.ndarray:
    result, first_codes = block.copy(), {name: c for c, name in reversed([*legend.names.items()])}
    # A code that the block's type cannot hold is not in the block, so it never wins.
    codes = np.array([first_codes[cover] for cover in legend.covers]).astype(block.dtype)
    for plane in np.ndindex(block.shape[:-2]):
        covers = cover_positions(block[plane], legend, "The class map")
        window_majorities(covers, size // 2, codes, result[plane])
    return result
