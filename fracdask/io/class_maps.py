"""Opening class maps."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import rasterio
import xarray as xr
from rasterio.enums import ColorInterp, MaskFlags

from fracdask.cube.chunks import ChunkSpec, Window, plan_chunks
from fracdask.cube.class_maps import as_class_map, distinct_codes
from fracdask.cube.legend import Legend
from fracdask.cube.probe import probe_windows
from fracdask.errors import InputError
from fracdask.io import raster
from fracdask.io.legends import find_legend
from fracdask.io.uniform_blocks import read_sparing


def open_classes(
    source: raster.PathLike,
    *,
    classes: Mapping[int, str] | None = None,
    nodata: float | Iterable[float] | None = None,
    crs: Any = None,
    chunks: ChunkSpec = None,
) -> xr.DataArray:
    """Open a map of class codes lazily.

    Parameters
    ----------
    source : path
        A raster of one band that GDAL reads.
    classes : mapping of int to str, optional
        The cover of each code; several codes may share one. By default the legend is the file's
        attribute table, category names or ``.qml``. With none, the file is scanned and the codes
        are the names.
    nodata : float or sequence of float, optional
        Codes that mean unlabelled, besides the file's no-data value. Where the file has a legend
        that does not list 0, so does 0.
    crs : optional
        The CRS of a file that has none.
    chunks : int or (int, int), optional
        Rows and columns of a chunk. By default they follow the file's blocks.

    Returns
    -------
    xarray.DataArray
        Integer codes on (y, x). The attributes ``flag_values`` and ``class_names`` hold the
        legend, and ``_FillValue`` the no-data code.

    Raises
    ------
    InputError
        For a code that is neither in the legend nor no data, here or when it is first read.
    """
    path = raster.locate(source)
    with raster.inspected(path) as dataset:
        if dataset.count > 1 and dataset.colorinterp[1:] != (ColorInterp.alpha,):
            raise InputError(f"{source} has {dataset.count} bands; a class map has one, of codes.")
        grid, dtype = raster.grid_of(dataset, crs), np.dtype(dataset.dtypes[0])
        hidden = None  # the code for pixels behind the file's mask
        if MaskFlags.per_dataset in dataset.mask_flag_enums[0]:
            dtype = np.promote_types(dtype, np.int16 if dtype.itemsize == 1 else np.int32)
            hidden = dtype.type(np.nan if dtype.kind == "f" else np.iinfo(dtype).min)
        data = raster.lazy_windows(
            functools.partial(_read, path, hidden),
            grid.shape,
            plan_chunks(grid.shape, 2 * dtype.itemsize, dataset.block_shapes[0], chunks),
            dtype,
            raster.fingerprint(dataset),
        )
        names, unlabelled = find_legend(dataset)
        attrs = Legend(names, tuple(unlabelled)).attrs() if names else {}
        attrs.update(source=str(source), nodata=[dataset.nodata, hidden])
        seen = [_masked(dataset, hidden, window) for window in probe_windows(grid.shape)]
    layer = xr.DataArray(data, grid.coords(), ("y", "x"), attrs=attrs)
    layer = as_class_map(layer, classes=classes, nodata=nodata)
    if dtype.kind != "f" and (legend := Legend.of(layer)):
        legend.require_known(np.concatenate([distinct_codes(part) for part in seen]), str(source))
    return layer


def _read(path: str, hidden: np.generic | None, window: Window) -> np.ndarray:
    with raster.opened(path) as dataset:
        return read_sparing(dataset, window) if hidden is None else _masked(dataset, hidden, window)


def _masked(
    dataset: rasterio.DatasetReader, hidden: np.generic | None, window: Window
) -> np.ndarray:
    codes = raster.read_window(dataset, 1, window)
    if hidden is None:
        return codes
    spans = tuple((span.start, span.stop) for span in window)
    return np.where(dataset.read_masks(1, window=spans) == 0, hidden, codes)
