"""Opening class maps."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import rasterio
import xarray as xr
from rasterio.enums import ColorInterp, MaskFlags

from fracdask.cube.chunks import ChunkSpec, Window, plan_chunks
from fracdask.cube.class_maps import as_class_map, distinct_codes
from fracdask.cube.class_mosaics import mosaic
from fracdask.cube.grid import Grid, as_crs, with_yx
from fracdask.cube.legend import Legend, legend_of
from fracdask.cube.probe import probe_windows
from fracdask.cube.pyramid import offer_levels
from fracdask.errors import InputError
from fracdask.io import raster
from fracdask.io.cube_scenes import is_cube, lazy_cube
from fracdask.io.geotiff import with_kept_attrs
from fracdask.io.legends import find_legend
from fracdask.io.sources import rasters_in
from fracdask.io.uniform_blocks import read_sparing


def open_classes(
    source: Any,
    *,
    classes: Mapping[int, str] | None = None,
    nodata: float | Iterable[float] | None = None,
    crs: Any = None,
    chunks: ChunkSpec = None,
) -> xr.DataArray:
    """Open a map of class codes lazily.

    Parameters
    ----------
    source : path, glob or list of paths
        A raster of one band that GDAL reads, NetCDF or Zarr. Several are tiles that share their
        pixels' edges, of which the first labelled pixel wins.
    classes : mapping of int to str, optional
        The cover of each code; several codes may share one, and None is no data. By default the
        legend is the file's attribute table, category names or ``.qml``. With none, the file is
        scanned and the codes are the names.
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
    if not (files := rasters_in(source)):
        raise InputError("There is nothing to open: the list of files is empty.")
    tiles = [
        (_open_cube if is_cube(file) else _open_raster)(file, classes, nodata, crs, chunks)
        for file in files
    ]
    return with_kept_attrs(mosaic(tiles), files)


def _open_cube(source: str, classes: Any, nodata: Any, crs: Any, chunks: ChunkSpec) -> xr.DataArray:
    cube = with_yx(lazy_cube(source))
    if crs is not None and (grid := Grid.of(cube)).crs is None:
        cube = cube.assign_coords(replace(grid, crs=as_crs(crs)).coords())
    cube = cube.assign_attrs(source=source)
    layer = as_class_map(cube, classes=classes, nodata=nodata, doubt_zero=True)
    if chunks is not None:
        sides = plan_chunks(Grid.of(layer).shape, 1, chunks=chunks)
        layer = layer.copy(data=layer.data.rechunk(sides))
    return layer


def _open_raster(
    source: str, classes: Any, nodata: Any, crs: Any, chunks: ChunkSpec
) -> xr.DataArray:
    path = raster.locate(source)
    with raster.inspected(path) as dataset:
        if dataset.count > 1 and dataset.colorinterp[1:] != (ColorInterp.alpha,):
            raise InputError(f"{source} has {dataset.count} bands; a class map has one, of codes.")
        grid, dtype = raster.grid_of(dataset, crs), np.dtype(dataset.dtypes[0])
        hidden = None  # the code for pixels behind the file's mask
        if MaskFlags.per_dataset in dataset.mask_flag_enums[0]:
            dtype = np.promote_types(dtype, np.int16 if dtype.itemsize == 1 else np.int32)
            hidden = dtype.type(np.nan if dtype.kind == "f" else np.iinfo(dtype).min)
        level = functools.partial(
            _level, path, hidden, grid, dataset.block_shapes[0], dtype, raster.fingerprint(dataset)
        )
        names, unlabelled = find_legend(dataset)
        attrs = Legend(names, tuple(unlabelled)).attrs() if names else {}
        attrs.update(source=source, nodata=[dataset.nodata, hidden])
        seen = [_masked(dataset, hidden, 1, window) for window in probe_windows(grid.shape)]
    layer = xr.DataArray(level(1, chunks), grid.coords(), ("y", "x"), attrs=attrs)
    offer_levels(layer, level)
    layer = as_class_map(layer, classes=classes, nodata=nodata, doubt_zero=True)
    if dtype.kind != "f":
        legend_of(layer).require_known(
            np.concatenate([distinct_codes(part) for part in seen]), source
        )
    return layer


def _level(
    path: str, hidden: np.generic | None, grid: Grid, block: tuple[int, int], dtype: np.dtype,
    stamp: Any, step: int, chunks: ChunkSpec = None,
) -> da.Array:  # fmt: skip
    """Read one pixel in ``step``, lazily."""
    shape, block = grid.coarsened(step).shape, (-(-block[0] // step), -(-block[1] // step))
    sides = plan_chunks(shape, 2 * dtype.itemsize, block, chunks)
    read = functools.partial(_read, path, hidden, step)
    return raster.lazy_blocks(read, da.core.normalize_chunks(sides, shape), dtype, (stamp, step))


def _read(path: str, hidden: np.generic | None, step: int, window: Window) -> np.ndarray:
    with raster.opened(path) as dataset:
        raster.require_whole(dataset)
        if hidden is None and step == 1:
            return read_sparing(dataset, window)
        return _masked(dataset, hidden, step, window)


def _masked(
    dataset: rasterio.DatasetReader, hidden: np.generic | None, step: int, window: Window
) -> np.ndarray:
    codes = raster.read_window(dataset, 1, window, step)
    if hidden is None:
        return codes
    return np.where(raster.read_window(dataset, 1, window, step, masks=True) == 0, hidden, codes)
