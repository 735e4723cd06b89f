"""Smoothing a map of pixels over square windows."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.chunks import as_dask
from fracdask.cube.class_maps import as_class_map
from fracdask.cube.grid import Raster, source_of, with_yx
from fracdask.cube.legend import Legend, declared_nodata, legend_of
from fracdask.cube.maps import answer_of
from fracdask.errors import InputError

MOST_FILTER_SIZE = 255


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
    layer = _answer(map, ("label",), "mean_filter")
    dates = [layer.isel(time=t) for t in range(layer.sizes["time"])] if "time" in layer.dims else []
    codes = [as_class_map(own) for own in dates or [layer]]
    legends = [legend_of(own) for own in codes]
    legend = Legend({c: n for own in legends for c, n in own.names.items()}, legends[0].nodata)
    data = da.stack([own.data for own in codes]) if dates else codes[0].data
    filtered = _over_windows(data, _majority, size, legend=legend)
    result = xr.DataArray(filtered, codes[0].coords, ("time", "y", "x")[-data.ndim :], layer.name)
    result = result.assign_attrs({**layer.attrs, **codes[0].attrs, **legend.attrs()})
    return _like(
        map, result.assign_coords({"time": layer["time"]} if "time" in layer.coords else {})
    )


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
    layer = _answer(map, ("fraction", "quantity"), "majority_filter")
    if Legend.of(layer):
        raise InputError(f"{source_of(map, 'The map')} holds classes. Use fd.majority_filter.")
    layer = layer.transpose(..., "y", "x")
    data = as_dask(layer.data)
    for value in declared_nodata(layer):
        data = data if np.isnan(value) else da.where(data == value, np.nan, data)
    filtered = _over_windows(data.astype(np.float32), _mean, size)
    return _like(map, layer.copy(data=filtered).assign_attrs(_FillValue=np.nan).drop_encoding())


def _answer(map: Raster, answers: tuple[str, ...], other: str) -> xr.DataArray:
    map = with_yx(map)
    if isinstance(map, xr.DataArray):
        return map
    if (answer := answer_of(map)) not in answers:
        raise InputError(f"{source_of(map, 'The map')} holds a {answer}. Use fd.{other}.")
    mappings = [name for name in map.data_vars if name == "spatial_ref"]
    return map.set_coords(mappings)[answer]


def _like(map: Raster, layer: xr.DataArray) -> Raster:
    if isinstance(map, xr.DataArray):
        return layer
    # `assess` finds the objects that were trained on by their ids.
    ids = {name: map[name].variable for name in map.data_vars if name == "segment"}
    return layer.to_dataset().assign(ids).assign_attrs(map.attrs)


def _over_windows(data: da.Array, function: Callable, size: int, **options: Any) -> da.Array:
    if not isinstance(size, int | np.integer) or size % 2 == 0 or not 0 < size <= MOST_FILTER_SIZE:
        raise InputError(f"size is {size}. Give an odd number of pixels up to {MOST_FILTER_SIZE}.")
    depth = (0,) * (data.ndim - 2) + tuple(min(size // 2, side) for side in data.shape[-2:])
    return data.map_overlap(function, depth, "none", meta=data._meta, size=size, **options)


def _window_sums(values: np.ndarray, size: int, dtype: Any) -> np.ndarray:
    from scipy.ndimage import correlate1d

    for axis in (-1, -2):
        values = correlate1d(values, np.ones(size), axis, dtype, "constant")
    return values


def _mean(block: np.ndarray, size: int) -> np.ndarray:
    valid = np.isfinite(block)
    totals = _window_sums(np.where(valid, block, 0), size, np.float64)
    counts = _window_sums(valid.view(np.uint8), size, np.uint16)
    return np.divide(totals, counts, out=np.full_like(block, np.nan), where=valid)


def _majority(block: np.ndarray, size: int, legend: Legend) -> np.ndarray:
    result, most = block.copy(), np.zeros(block.shape, np.int32)
    present = set(np.unique(block).tolist())
    legend.require_known(present, "The class map")
    valid = ~np.isin(block, legend.nodata)
    for cover in legend.covers:
        codes = [code for code, name in legend.names.items() if name == cover]
        if present.isdisjoint(codes):
            continue
        own = np.isin(block, codes)
        votes = 2 * _window_sums(own.view(np.uint8), size, np.int32) + own  # a tie's half vote
        wins = valid & (votes > most)
        result[wins], most[wins] = np.where(own[wins], block[wins], codes[0]), votes[wins]
    return result
