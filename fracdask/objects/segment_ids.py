"""The two rasters that objects are made from: an image of one date, and segment ids."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from dask.array.core import normalize_chunks

from fracdask.cube.cf_values import declared_nodata
from fracdask.cube.grid import Grid, source_of, with_yx
from fracdask.cube.images import as_image
from fracdask.cube.provenance import Provenance
from fracdask.engine.chunks import as_dask
from fracdask.engine.compute import compute
from fracdask.engine.windows import Window, windows
from fracdask.errors import InputError
from fracdask.io.imagery.open_image import open_image
from fracdask.io.stores.store_reader import is_store, open_store
from fracdask.io.vectors import is_raster
from fracdask.raster.pixel_values import values_at

NO_SEGMENT = np.iinfo(np.int64).min


def single_date(image: Any) -> xr.DataArray:
    """Normalise an image to (band, y, x), refusing a series."""
    image = as_image(image)
    if image.ndim == 4 and image.sizes["time"] > 1:
        raise InputError(
            f"{source_of(image)} has {image.sizes['time']} dates, and objects are made from one. "
            "Select a date, or reduce them with fd.composite or fd.by_year."
        )
    return image.isel(time=0) if image.ndim == 4 else image


def typical_window(image: xr.DataArray, side: int) -> np.ndarray:
    """Read the square nearest the centre that is mostly data and not uniform, or else the best."""
    shape = image.shape[1:]
    squares = [
        [slice(max(0, min(s.start, n - side)), s.stop) for s, n in zip(window, shape, strict=True)]
        for _, window in windows(normalize_chunks(side, shape))
    ]

    def off_centre(square: Window | list[slice]) -> float:
        return np.hypot(*(s.start + s.stop - n for s, n in zip(square, shape, strict=True)))

    best, most = np.empty(0), (False, -1.0)
    for square in sorted(squares, key=off_centre):
        (values,) = compute(image.data[:, *square])
        complete = np.isfinite(values).all(axis=0)
        pixels = values[:, complete]
        merit = (bool((pixels != pixels[:, :1]).any()), complete.mean())
        if merit > most:
            best, most = values, merit
        if merit >= (True, 0.5):
            break
    return best


def make_segments(ids: Any, grid: Grid, **attrs: Any) -> xr.DataArray:
    """Label (y, x) ids, of which 0 is no data, as segments."""
    attrs = {**attrs, "long_name": "segment", "_FillValue": 0, "grid_mapping": "spatial_ref"}
    return xr.DataArray(ids, grid.coords(), ("y", "x"), "segment", attrs)


def are_segment_ids(segments: Any) -> bool:
    """Tell segments from polygons."""
    if isinstance(segments, np.ndarray):
        raise InputError("Segments need coordinates. Use image[0].copy(data=ids).drop_attrs().")
    return is_raster(segments)


def as_segments(segments: Any) -> xr.DataArray:
    """Return the one (y, x) layer of segments that were made anywhere, open or in a file."""
    if isinstance(segments, str | Path):
        segments = open_store(segments) if is_store(segments) else open_image(segments)
    segments = with_yx(segments)
    source = source_of(segments, "The segments")
    if isinstance(segments, xr.Dataset) and "segment" in segments.data_vars:
        segments = segments["segment"]
    if isinstance(segments, xr.Dataset) or segments.size != np.prod(Grid.of(segments).shape):
        raise InputError(f"{source}: expected one layer of ids, as fd.segment gives.")
    layer = segments.squeeze([d for d in segments.dims if d not in ("y", "x")])
    return layer.transpose("y", "x").assign_attrs(source=source)


def segment_ids(segments: Any) -> tuple[Any, Grid]:
    """Return lazy int64 (y, x) ids from segments made anywhere, with `NO_SEGMENT` for no data.

    Where no value is declared to be no data, 0 is a segment like any other.
    """
    layer = as_segments(segments)
    ids = as_dask(layer.data).map_blocks(
        _whole_ids, declared_nodata(layer), source_of(layer), meta=np.empty((0, 0), np.int64)
    )
    return ids, Grid.of(layer)


def require_same_segmentation(segments: xr.DataArray, values: Any) -> None:
    """Refuse the values of other objects, whose ids could be among these by chance."""
    first, other = (Provenance.of(data).segmentation for data in (segments, values))
    if first and other and first != other:
        raise InputError(
            f"{source_of(segments, 'The segments')}: the objects are of another segmentation, so "
            "their ids mean other ground. Pass the segments that fd.object_features was given."
        )


def ids_at(segments: xr.DataArray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Read the ids at some pixels; `NO_SEGMENT` where a row is -1, or there is no segment."""
    found = values_at(segment_ids(segments)[0][None], rows, columns, fill=np.int64(NO_SEGMENT))
    return found[:, 0]


def _whole_ids(block: np.ndarray, nodata: tuple[float, ...], source: str) -> np.ndarray:
    missing = block != block
    for value in nodata:
        missing |= block == value
    with np.errstate(invalid="ignore"):
        ids = block.astype(np.int64)
    if block.dtype.kind == "f":
        exact = 2 ** (np.finfo(block.dtype).nmant + 1)
        if (((ids != block) | (np.abs(block) >= exact)) & ~missing).any():
            raise InputError(
                f"{source}: the values are fractions, or too large for {block.dtype} to tell "
                "apart, so they are no ids. Keep segments as integers: in a store, opened with "
                "fd.open_store."
            )
    ids[missing] = NO_SEGMENT
    return ids


def find_runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat first index and the length of each run of equal values along a row."""
    begins = np.ones(values.shape, bool)
    np.not_equal(values[:, 1:], values[:, :-1], out=begins[:, 1:])
    starts = np.flatnonzero(begins)
    return starts, np.diff(starts, append=values.size)
