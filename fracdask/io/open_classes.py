"""Opening class maps, with the legends that come with them."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import rasterio
import rasterio.shutil
import xarray as xr
from rasterio.enums import ColorInterp, MaskFlags

from fracdask.cube.class_maps import as_class_map, distinct_codes
from fracdask.cube.crs import CrsLike
from fracdask.cube.dates import as_dates
from fracdask.cube.decoding import NETCDF_FILLS
from fracdask.cube.grid import Grid, with_yx
from fracdask.cube.legend import Classes, Legend, legend_of
from fracdask.cube.probe import probe_windows
from fracdask.engine.chunks import ChunkSpec, plan_chunks
from fracdask.engine.shortcuts import remember
from fracdask.engine.windows import Window
from fracdask.errors import InputError
from fracdask.io import gdal
from fracdask.io.formats import format_of
from fracdask.io.geotiff import with_file_provenance
from fracdask.io.imagery.cube_scenes import is_cube, lazy_cube, split_variable
from fracdask.io.imagery.gdal_scenes import dated_bands
from fracdask.io.legends import LegendError, find_legend
from fracdask.io.paths import locate, rasters_in, shown
from fracdask.io.uniform_blocks import read_sparing
from fracdask.options import checked
from fracdask.raster.class_mosaics import mosaic


@checked
def open_classes(
    source: Any,
    *,
    classes: Classes = None,
    nodata: float | Iterable[float] | None = None,
    crs: CrsLike = None,
    chunks: ChunkSpec = None,
    encoding: str | None = None,
) -> xr.DataArray:
    """Open a map of class codes lazily.

    Parameters
    ----------
    source : path, glob or list of paths
        A raster of one band that GDAL reads, NetCDF or Zarr. Several are tiles that share their
        pixels' edges, of which the first labelled pixel wins. ``"file.nc:lccs_class"`` names
        a variable.
    classes : mapping, optional
        The cover of each code; several codes may share one, and None is no data. By default the
        legend is the file's attribute table, category names, CF flags, ``.qml``, or a ``.csv`` of
        the same name. With none, the file is scanned and the codes are the names. Names in place
        of codes rename the file's own classes.
    nodata : float or sequence of float, optional
        Codes that mean unlabelled, besides the file's no-data value. Where the file has a legend
        that does not list 0, so does 0.
    crs : optional
        The CRS of a file that has none.
    chunks : int or (int, int), optional
        Rows and columns of a chunk. By default they follow the file's blocks.
    encoding : str, optional
        Of a legend that is not UTF-8 and does not say what it is.

    Returns
    -------
    xarray.DataArray
        Integer codes on (y, x), with ``time`` first if the file has dates. The attributes
        ``flag_values`` and ``class_names`` hold the
        legend, and ``_FillValue`` the no-data code.

    Raises
    ------
    InputError
        For a code that is neither in the legend nor no data, here or when it is first read.

    Notes
    -----
    The legend is the first of these that the file has: an attribute table, also as ``.vat.dbf``;
    category names or ENVI's class names; CF flags; the palette or exact colour ramp of a ``.qml``;
    or a ``.csv``. An attribute table's codes are its column "Value", or its one column of distinct
    whole numbers, or its ranges, or else its row numbers. Names such as "NoData" and "Unclassified"
    are unlabelled. With no legend and no no-data value, the common fill values of `open_image` are
    no data, with a notice. In a NetCDF file of several layers, the map is the one with a legend.
    """
    if not (files := rasters_in(source)):
        raise InputError("There is nothing to open: the list of files is empty.")
    tiles = [
        _open_cube(file, classes, nodata, crs, chunks)
        if is_cube(file)
        else _open_raster(file, classes, nodata, crs, chunks, encoding)
        for file in files
    ]
    return with_file_provenance(mosaic(tiles), files)


def _open_cube(
    source: str, classes: Any, nodata: Any, crs: CrsLike, chunks: ChunkSpec
) -> xr.DataArray:
    cube = with_yx(lazy_cube(source, crs)).assign_attrs(source=shown(source))
    for layer in (
        cube.data_vars.values() if format_of(split_variable(source)[0]) == "netcdf" else ()
    ):
        named = classes is not None or "flag_meanings" in layer.attrs
        if named and layer.dtype.name in NETCDF_FILLS:  # where nothing was written
            layer.attrs.setdefault("_FillValue", NETCDF_FILLS[layer.dtype.name])
    dated = cube.sizes.get("time", 1) > 1
    layer = as_class_map(cube, classes=classes, nodata=nodata, ambiguous_zero=True, dated=dated)
    if chunks is not None:
        sides = plan_chunks(Grid.of(layer).shape, 1, chunks=chunks)
        layer = layer.copy(data=layer.data.rechunk(dict(zip((-2, -1), sides, strict=True))))
    return layer


def _open_raster(
    source: str, classes: Any, nodata: Any, crs: CrsLike, chunks: ChunkSpec, encoding: str | None
) -> xr.DataArray:
    path = locate(source)
    with gdal.inspected(path) as dataset:
        times, names = dated_bands(dataset) or ([], [])
        is_series = len(set(names)) == 1
        if dataset.count > 1 and dataset.colorinterp[1:] != (ColorInterp.alpha,) and not is_series:
            raise InputError(f"{source} has {dataset.count} bands; a class map has one, of codes.")
        grid, dtype = gdal.grid_of(dataset, crs), np.dtype(dataset.dtypes[0])
        hidden = None  # the code for pixels behind the file's mask
        if MaskFlags.per_dataset in dataset.mask_flag_enums[0]:
            dtype = np.promote_types(dtype, np.int16 if dtype.itemsize == 1 else np.int32)
            hidden = dtype.type(np.nan if dtype.kind == "f" else np.iinfo(dtype).min)
        level = functools.partial(
            _level, path, hidden, grid, dataset.block_shapes[0], dtype, gdal.fingerprint(dataset)
        )
        try:
            legend = find_legend(dataset, encoding)
        except LegendError:
            if classes is None:
                raise
            legend = Legend({})
        attrs = legend.attrs() if legend.names else {}
        attrs.update(source=shown(source), nodata=[dataset.nodata, hidden])
        seen = [_masked(dataset, hidden, 1, window) for window in probe_windows(grid.shape)]
    if len(times) > 1:
        data = da.stack([level(1, chunks, band) for band in range(1, len(times) + 1)])
        coords = {**grid.coords(), "time": as_dates(times, source)}
        layer = xr.DataArray(data, coords, ("time", "y", "x"), attrs=attrs)
    else:
        layer = xr.DataArray(level(1, chunks), grid.coords(), ("y", "x"), attrs=attrs)
        remember(layer, "levels", level)
    layer = as_class_map(layer, classes=classes, nodata=nodata, ambiguous_zero=True, dated=True)
    layer.attrs |= replace(legend_of(layer), colours=legend.colours).attrs()
    if dtype.kind != "f":
        legend_of(layer).require_known(
            np.concatenate([distinct_codes(part) for part in seen]), source
        )
    return layer


def _level(
    path: str,
    hidden: np.generic | None,
    grid: Grid,
    block: tuple[int, int],
    dtype: np.dtype,
    stamp: Any,
    step: int,
    chunks: ChunkSpec = None,
    band: int = 1,
) -> da.Array:
    """Read one pixel in ``step``, lazily."""
    shape, block = grid.coarsened(step).shape, (-(-block[0] // step), -(-block[1] // step))
    sides = plan_chunks(shape, 2 * dtype.itemsize, block, chunks)
    read = functools.partial(_read, path, band, hidden, step)
    return gdal.lazy_blocks(
        read, da.core.normalize_chunks(sides, shape), dtype, (stamp, step, band)
    )


def _read(path: str, band: int, hidden: np.generic | None, step: int, window: Window) -> np.ndarray:
    with gdal.opened(path) as dataset:
        gdal.require_whole(dataset)
        if hidden is None and step == band == 1:
            return read_sparing(dataset, window)
        return _masked(dataset, hidden, step, window, band)


def _masked(
    dataset: rasterio.DatasetReader,
    hidden: np.generic | None,
    step: int,
    window: Window,
    band: int = 1,
) -> np.ndarray:
    codes = gdal.read_window(dataset, band, window, step)
    if hidden is None:
        return codes
    return np.where(gdal.read_window(dataset, 1, window, step, masks=True) == 0, hidden, codes)
