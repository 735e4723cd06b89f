"""Handing whole series to the per-pixel mapper, with time in the place of the bands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.crs import Raster
from fracdask.cube.dates import dates_of
from fracdask.cube.grid import Grid, source_of, with_yx
from fracdask.cube.images import as_image, make_image, screened, unpacked
from fracdask.cube.legend import Legend, legend_of
from fracdask.cube.maps import ANSWER_DIMS, answer_in, as_map
from fracdask.engine.chunks import CHUNK_BYTES, as_dask, plan_chunks
from fracdask.engine.pixels import Layer, PixelFunction, map_pixels
from fracdask.errors import InputError

_DIMS = ("time", "band", "y", "x")
_LARGEST_CHUNK = 4 * CHUNK_BYTES


@dataclass(frozen=True)
class Rows:
    """Where a function finds each (date, band) of a series, and its weight, in (row, pixel).

    A weight's row is -1 where there are no weights.
    """

    values: np.ndarray
    weights: np.ndarray

    def copy_observed(
        self, pixels: np.ndarray, dates: np.ndarray, band: int, out: np.ndarray
    ) -> None:
        """Fill (date, pixel) with one band, and with NaN for what has no weight."""
        for layer, row in zip(out, self.values[dates, band], strict=True):
            layer[:] = pixels[row]  # indexing all rows at once would copy them twice
        if self.weights[0, 0] >= 0:
            out[~(pixels[self.weights[dates, band]] > 0)] = np.nan


def weights_of(series: xr.DataArray, weights: Any) -> da.Array | None:
    """Broadcast weights to (time, 1 or band, y, x); by default they are the product's own."""
    if weights is None and (weights := series.coords.get("weight")) is None:
        return None
    try:
        if isinstance(weights, xr.Dataset):
            layers = [unpacked(layer) for layer in weights.data_vars.values() if layer.ndim]
            names = [layer.name for layer in layers]
            weights = xr.concat(layers, "band").assign_coords(band=names)
        elif isinstance(weights, np.ma.MaskedArray):
            weights = weights.filled(0)
        labelled = isinstance(weights, xr.DataArray)
        data = _labelled(series, unpacked(weights)) if labelled else weights
        data = data if isinstance(data, da.Array) else np.asarray(data, np.float32)
        if data.ndim == 1 and len(data) == len(series):
            data = data[:, None, None, None]
        elif data.ndim == 3 and len(data) == len(series):
            data = data[:, None]
        data = data[(None,) * (4 - data.ndim)]
        shape = (len(series), data.shape[1], *series.shape[2:])
        if np.broadcast_shapes(data.shape, series.shape) != series.shape:
            raise ValueError(f"their shape is {data.shape}")
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"The weights do not fit {source_of(series)}, which is {dict(series.sizes)}: {error}. "
            "Give weights on the same dates and pixels."
        ) from None
    if isinstance(data, np.ndarray):
        return as_dask(np.broadcast_to(data, shape))
    wanted = zip(series.chunks or (), data.chunks, data.shape, shape, strict=True)
    chunks = tuple(given if has == needs else theirs for theirs, given, has, needs in wanted)
    return da.broadcast_to(data.astype(np.float32), shape, chunks)


def _labelled(series: xr.DataArray, weights: xr.DataArray) -> Any:
    """Line labelled weights up with a series by date and place, and give their array."""
    if weights.ndim > 1 and set(weights.dims) - {"time", "band"}:
        weights = with_yx(weights)
    for dim in weights.dims:
        if dim not in _DIMS:
            raise ValueError(f"they have a dimension '{dim}'")
        if dim not in weights.indexes or weights.indexes[dim].equals(series.indexes[dim]):
            continue
        if dim in ("y", "x"):
            tolerance = Grid.of(series).transform.a / 100
            weights = weights.sel(
                {dim: series[dim].values}, method="nearest", tolerance=abs(tolerance)
            )
        elif dim == "time" or set(series[dim].values) <= set(weights[dim].values):
            weights = weights.sel({dim: series[dim].values})
    return weights.variable.set_dims(_DIMS).data


def as_rows(series: xr.DataArray, weights: da.Array | None = None) -> tuple[xr.DataArray, Rows]:
    """Lay a normalised series and its weights out as the bands of one undated image."""
    data = series.data
    dates, bands = data.shape[:2]
    spatial = data.chunks[2:]
    side = (max(spatial[0]), max(spatial[1]))
    if side[0] * side[1] * dates * bands * 4 > _LARGEST_CHUNK:
        spatial = tuple(map(_split, spatial, plan_chunks(side, dates * bands * 4, (1, side[1]))))
    parts = [data] if weights is None else [data, weights]
    flat = [part.rechunk((-1, -1, *spatial)).reshape(-1, *data.shape[2:]) for part in parts]
    stacked = da.concatenate(flat)
    values = np.arange(dates * bands).reshape(dates, bands)
    weight_rows = np.array(-1)
    if weights is not None:
        weight_rows = np.arange(values.size, len(stacked)).reshape(dates, -1)
    image = xr.DataArray(stacked, Grid.of(series).coords(), _DIMS[1:])
    return image, Rows(values, np.broadcast_to(weight_rows, values.shape).copy())


def _split(sizes: Sequence[int], most: int) -> tuple[int, ...]:
    """Cut chunks within their own edges, so that each new one needs only one old one a date."""
    return tuple(min(most, size - start) for size in sizes for start in range(0, size, most))


def map_to_cubes(
    image: xr.DataArray,
    function: PixelFunction,
    payload: Any,
    shape: Sequence[int],
    dtypes: Sequence[Any] = (np.float32,),
    strided: bool = False,
) -> list[da.Array]:
    """Map a function over `as_rows`; each of its results is (date, band, pixel) of ``shape``."""
    labels = range(shape[0] * shape[1])
    layers = [Layer(f"cube{k}", "row", labels, dtype) for k, dtype in enumerate(dtypes)]
    result = map_pixels(image, function, payload, layers, partial=True, strided=strided)
    return [result[layer.name].data.reshape(*shape, *image.shape[1:]) for layer in layers]


def derived_image(series: xr.DataArray, data: da.Array, bands: Bands, times: Any) -> xr.DataArray:
    """Label data that were computed from a series as an image on its grid."""
    attrs = {key: series.attrs[key] for key in ("source", "scale", "stated") if key in series.attrs}
    return make_image(data, Grid.of(series), bands, times, **attrs)


def derived_bands(series: xr.DataArray, suffixes: Sequence[str], bare: bool = False) -> Bands:
    """Name a band for each band and suffix; with ``bare``, a lone band's name is left out."""
    bands = Bands.of(series)
    names = [f"{name}_{suffix}" for name in bands.names for suffix in suffixes]
    return Bands.named(
        suffixes if bare and len(bands) == 1 else names,
        resolution=np.repeat(bands.resolution, len(suffixes)),
    )


@dataclass(frozen=True)
class Layers:
    """The answer of a map, or the bands of an image, as a normalised series."""

    series: xr.DataArray
    answer: str | None
    dim: str
    labels: list[Any]
    legend: Legend | None = None

    @classmethod
    def of(cls, data: Raster) -> Self:
        """Take a map, its answer alone, or any other cube."""
        data = with_yx(data)
        if (answer := answer_in(data)) is None:
            series = screened(as_image(data))
            return cls(series, None, "band", series["band"].values.tolist())
        normal = as_map(data)
        layer, dim = normal[answer], ANSWER_DIMS[answer]
        if dim is None:
            legend = legend_of(layer)
            return cls(as_image(layer), answer, "band", [], legend)
        series = as_image(layer).assign_attrs(source=source_of(normal))
        return cls(series, answer, dim, layer[dim].values.tolist())

    def dates_for(self, what: str) -> pd.DatetimeIndex:
        """Return the dates, and refuse classes or too few dates for a trend or a break."""
        source = source_of(self.series)
        if self.answer == "label":
            raise InputError(
                f"{source} holds classes, which have no slope or step. Use fd.change or fd.area."
            )
        if (count := (dates := dates_of(self.series)).nunique()) < 3:
            raise InputError(f"{source} has {count} dates; {what} needs 3. Use fd.change.")
        return dates
