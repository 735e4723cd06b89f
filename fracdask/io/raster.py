"""Lazy windows of one file that GDAL reads."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import rasterio
from dask.blockwise import blockwise
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArraySliceDep
from dask.tokenize import tokenize
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from fracdask.cube.chunks import Window
from fracdask.cube.grid import Grid, as_crs, require_unrotated
from fracdask.errors import InputError

PathLike = str | os.PathLike[str]

# Otherwise GDAL leaves a file of its own beside each gzipped input.
_GDAL_OPTIONS = {"CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO"}


@contextlib.contextmanager
def opened(path: str) -> Iterator[rasterio.DatasetReader]:
    """Open a raster; any failure to read it becomes an `InputError`.

    Each task opens the file anew, which needs no lock and frees GDAL's cache with each chunk.
    """
    try:
        with rasterio.Env(**_GDAL_OPTIONS), rasterio.open(path) as dataset:
            yield dataset
    except RasterioError as error:
        if ":" not in path and not path.startswith("/vsi") and not Path(path).exists():
            raise InputError(f"{path} does not exist. Check the path.") from None
        raise InputError(
            f"{path} cannot be read: {error.__cause__ or error} "
            "It may be truncated, damaged or not a raster; fetch or export it again."
        ) from None


@contextlib.contextmanager
def inspected(path: str) -> Iterator[rasterio.DatasetReader]:
    """Open a raster for its metadata, after checking that it is whole."""
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):  # noqa: SIM117
        with opened(path) as dataset:
            if dataset.count == 0:
                raise InputError(f"{path} holds no raster bands of its own.")
            _require_whole(dataset)
            yield dataset


def _require_whole(dataset: rasterio.DatasetReader) -> None:
    """Refuse a truncated ENVI file, whose missing part GDAL would read as zeros."""
    if dataset.driver != "ENVI" or not (file := Path(dataset.files[0])).is_file():
        return
    header = dataset.tags(ns="ENVI")
    expected = int(header.get("header_offset", 0)) + (
        dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
    )
    whole = file.stat().st_size >= expected
    if header.get("file_compression") == "1":  # gzip ends with the size of its content
        with file.open("rb") as stream:
            stream.seek(-4, os.SEEK_END)
            whole = int.from_bytes(stream.read(), "little") == expected % 2**32
    if not whole:
        raise InputError(
            f"{file} is truncated: its header promises {expected:,} bytes. Fetch it again."
        )


def locate(source: PathLike) -> str:
    """Make a local path absolute, so that it holds on workers and after a change of folder."""
    path = Path(source).expanduser()
    return str(path.absolute()) if path.exists() else os.fspath(source)


def grid_of(dataset: rasterio.DatasetReader, crs: Any = None) -> Grid:
    """Read a file's grid; ``crs`` stands in where it has none."""
    require_unrotated(dataset.transform, dataset.name)
    return Grid(dataset.shape, dataset.transform, as_crs(dataset.crs or crs))


def fingerprint(dataset: rasterio.DatasetReader) -> tuple[Any, ...]:
    """Identify a raster's present content by the size and time of each of its files."""
    stats = [Path(file).stat() for file in dataset.files if Path(file).exists()]
    return dataset.name, [(stat.st_size, stat.st_mtime_ns) for stat in stats]


def read_window(dataset: rasterio.DatasetReader, indexes: Any, window: Window) -> np.ndarray:
    """Read bands as they are stored."""
    return dataset.read(indexes, window=tuple((span.start, span.stop) for span in window))


def lazy_windows(
    read: Callable[[Window], np.ndarray],
    shape: tuple[int, ...],
    chunk: tuple[int, int],
    dtype: Any,
    identity: Any,
) -> da.Array:
    """Build a (..., y, x) dask array whose chunks come from ``read(window)``.

    ``identity`` must differ whenever the values could, since it names the array.
    """
    chunks = da.core.normalize_chunks((*shape[:-2], *chunk), shape)
    index = tuple(range(len(shape)))
    name = f"read-{tokenize(identity, chunks)}"
    task = functools.partial(_read_slices, read)
    layer = blockwise(task, name, index, ArraySliceDep(chunks), index, numblocks={})
    return da.Array(HighLevelGraph.from_collections(name, layer), name, chunks, dtype=dtype)


def _read_slices(read: Callable[[Window], np.ndarray], slices: tuple[slice, ...]) -> np.ndarray:
    return read((slices[-2], slices[-1]))
