"""The loop over pixels: chunks, the no-data mask and the layers of the result."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from fracdask.engine.chunks import split_for
from fracdask.engine.compute import serial_blas
from fracdask.engine.graphs import one_output, shared
from fracdask.engine.shortcuts import coarse_level, inherit_lineage, remember
from fracdask.kernels.raster.nodata import mark_complete


@dataclass(frozen=True)
class Layer:
    """One variable of a map: (y, x), or (``dim``, y, x) with ``labels`` along ``dim``.

    Integer layers need their no-data code as ``_FillValue`` in ``attrs``.
    """

    name: str
    dim: str | None = None
    labels: Sequence[Any] = ()
    dtype: Any = np.float32
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def depth(self) -> tuple[int, ...]:
        """The shape ahead of (y, x)."""
        return (len(self.labels),) if self.dim else ()

    @property
    def bytes_per_pixel(self) -> int:
        """Its size at one pixel and date."""
        return math.prod(self.depth) * np.dtype(self.dtype).itemsize

    @property
    def fill(self) -> Any:
        """The value of a pixel with no data."""
        return self.attrs.get("_FillValue", np.nan)


def label_layers(
    layers: Sequence[Layer], arrays: Sequence[Any], coords: Mapping[str, Any], *, dated: bool
) -> xr.Dataset:
    """Label arrays as the layers of a map. If it is ``dated``, each array has time first."""
    coords, variables = dict(coords), {}
    for layer, array in zip(layers, arrays, strict=True):
        dims = [dim for dim in ("time" if dated else None, layer.dim, "y", "x") if dim]
        variables[layer.name] = (dims, array, {**layer.attrs, "grid_mapping": "spatial_ref"})
        if layer.dim:
            coords[layer.dim] = list(layer.labels)
    return xr.Dataset(variables, coords)


PixelFunction = Callable[[np.ndarray, Any], Sequence[np.ndarray]]


def map_pixels(
    image: xr.DataArray,
    function: PixelFunction,
    payload: Any,
    layers: Sequence[Layer],
    *,
    token: str | None = None,
    partial: bool = False,
    strided: bool = False,
) -> xr.Dataset:
    """Map a per-pixel function lazily over a normalised image, one date at a time.

    Parameters
    ----------
    image : xarray.DataArray
        From `fracdask.cube.images.as_image`.
    function : callable
        A module-level ``function(pixels, payload)``. It gets contiguous float32 (band, pixel),
        which it must not change, and returns for each layer (label, pixel) or (pixel,). It never
        sees a pixel that lacks a band; those are no data in every layer.
    payload : object
        What the function needs, such as a model. It enters the graph once.
    layers : sequence of Layer
        The variables of the result. All come from one task a chunk.
    token : str, optional
        Identifies the payload, where hashing it would be slow.
    partial : bool, default False
        Pass every pixel, NaN and all, for methods that deal with gaps themselves.
    strided : bool, default False
        The function also takes bands that lie apart in memory, as NumPy does, which saves a copy.

    Returns
    -------
    xarray.Dataset
        A lazy map on the image's grid. Its chunks are smaller where the layers are far larger.
    """
    token = token or tokenize(payload)
    mapping = _Mapping(function, payload, token, tuple(layers), partial, strided)
    kept = ("y", "x", "spatial_ref", "time")
    coords = {name: image[name].variable for name in kept if name in image.coords}
    result = label_layers(layers, mapping.arrays(image.data), coords, dated=image.ndim == 4)
    for position, layer in enumerate(layers):
        variable = result.variables[layer.name]
        remember(variable, "levels", functools.partial(mapping.level, image, position))
        inherit_lineage(variable, image, function, token, partial, layer.name)
    return result


@dataclass(frozen=True, eq=False)
class _Mapping:
    function: PixelFunction
    payload: Any
    token: str
    layers: tuple[Layer, ...]
    partial: bool
    strided: bool

    def arrays(self, data: da.Array) -> list[da.Array]:
        label = self.function.__name__.strip("_")
        data = data.rechunk({data.ndim - 3: -1})
        dates = math.prod(data.chunksize[:-3])
        sides = split_for(
            data.chunks[-2:],
            dates * sum(layer.bytes_per_pixel for layer in self.layers),
            dates * data.shape[-3] * data.itemsize,
        )
        data = data.rechunk((*data.chunks[:-2], *sides), method="tasks")
        outputs = tuple(
            (layer.depth, np.dtype(layer.dtype).str, layer.fill) for layer in self.layers
        )
        time = "t" if data.ndim == 4 else ""
        results = da.blockwise(
            _map_chunk,
            time + "yx",
            data,
            time + "byx",
            shared(f"{label}-payload-{self.token}", self.payload),
            None,
            function=self.function,
            outputs=outputs,
            partial=self.partial,
            strided=self.strided,
            name=f"{label}-{tokenize(data.name, self.function, self.token, outputs, self.partial)}",
            meta=np.empty((0,) * (data.ndim - 1), object),
        )
        return [
            one_output(results, position, layer.name, layer.dtype, layer.depth)
            for position, layer in enumerate(self.layers)
        ]

    def level(self, image: xr.DataArray, position: int, step: int) -> da.Array | None:
        coarse = coarse_level(image, step)
        return None if coarse is None else self.arrays(coarse)[position]


def _map_chunk(blocks: list[np.ndarray], payload: Any, **job: Any) -> list[np.ndarray]:
    (block,) = blocks  # dask's own joining of the band axis would copy it
    return _map_block(block, payload, **job)


def _map_block(
    block: np.ndarray,
    payload: Any,
    function: PixelFunction,
    outputs: tuple,
    partial: bool,
    strided: bool,
) -> list[np.ndarray]:
    if block.ndim == 4:
        dates = [_map_block(date, payload, function, outputs, partial, strided) for date in block]
        return [np.stack(layer) for layer in zip(*dates, strict=True)]
    pixels = (block if strided else np.ascontiguousarray(block)).reshape(len(block), -1)
    results = apply_to_complete(pixels, function, payload, outputs, partial)
    return [result.reshape(*result.shape[:-1], *block.shape[1:]) for result in results]


def apply_to_complete(
    pixels: np.ndarray, function: PixelFunction, payload: Any, outputs: tuple, partial: bool = False
) -> list[np.ndarray]:
    """Apply ``function`` to the columns of (band, pixel) that have every band, and fill the rest.

    ``outputs`` holds the (depth, dtype, fill) of each result.
    """
    size = pixels.shape[1]
    complete = np.empty(size, np.bool_)
    count = size if partial else mark_complete(pixels, complete)
    if count == 0:
        return [np.full((*depth, size), fill, dtype) for depth, dtype, fill in outputs]
    with serial_blas():
        answers = function(pixels if count == size else pixels.compress(complete, axis=1), payload)
    results = []
    for answer, (depth, dtype, fill) in zip(answers, outputs, strict=True):
        if count == size:
            result = np.asarray(answer, dtype).reshape(*depth, size)
        else:
            result = np.full((*depth, size), fill, dtype)
            for row, values in zip(
                result.reshape(-1, size), answer.reshape(-1, count), strict=True
            ):
                row[complete] = values
        results.append(result)
    return results
