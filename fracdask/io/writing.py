"""Writing any result to the format that its path names."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from fracdask.cube.grid import with_yx
from fracdask.errors import InputError, require_choice
from fracdask.io.geotiff import write_geotiff
from fracdask.io.netcdf import write_netcdf
from fracdask.io.outputs import staged_output
from fracdask.io.raster import PathLike
from fracdask.io.store import write_store
from fracdask.io.table_writing import TABLE_SUFFIXES, write_table


def write(
    data: Any,
    path: PathLike,
    *,
    overwrite: bool = False,
    layers: Sequence[str] | None = None,
    **store_options: Any,
) -> None:
    """Compute a result and write it, whole or not at all.

    Parameters
    ----------
    data : xarray.Dataset, xarray.DataArray or pandas.DataFrame
        A map, an image, samples, a library or a table.
    path : path
        Its ending chooses the format: ``.zarr`` (also on ``s3://``), ``.tif`` (a Cloud Optimized
        GeoTIFF), ``.nc``, ``.csv``, ``.parquet`` or ``.gpkg``. A raster becomes a table with one
        row a valid pixel.
    overwrite : bool, default False
        Replace an earlier result, once the new one is complete.
    layers : sequence of str, optional
        The variables to write. By default all, but for a GeoTIFF only the answer.
    **store_options
        For Zarr, ``compact=True`` keeps fractions as scaled integers and ``overviews=True`` adds
        coarser copies for viewing.
    """
    target, layers = Path(path), [layers] if isinstance(layers, str) else layers
    suffix = target.suffix.lower()
    require_choice("kind of output", suffix, (".zarr", ".tif", ".tiff", ".nc", *TABLE_SUFFIXES))
    if suffix != ".zarr" and (store_options or "://" in str(path)):
        what = f"the option {next(iter(store_options))}" if store_options else "remote storage"
        raise InputError(f"{path}: only a .zarr store takes {what}.")
    if suffix != ".zarr" or not isinstance(data, xr.DataArray):
        data = _as_dataset(data, layers, suffix)
    if suffix == ".zarr":
        write_store(data, path, overwrite=overwrite, **store_options)
    elif suffix.startswith(".tif"):
        _write_with_side_file(data, target, layers, overwrite)
    else:
        with staged_output(path, overwrite) as scratch:
            (write_netcdf if suffix == ".nc" else write_table)(data, scratch)


def _as_dataset(data: Any, layers: Sequence[str] | None, suffix: str) -> Any:
    if isinstance(data, pd.Series | pd.DataFrame):
        table = data.to_frame() if isinstance(data, pd.Series) else data
        return table if suffix in TABLE_SUFFIXES else table.to_xarray()
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=data.name or "image")
    if not isinstance(data, xr.Dataset):
        raise InputError(f"fd.write takes xarray objects and tables, not {type(data).__name__}.")
    for name in layers or ():
        require_choice("layer", name, list(data.data_vars))
    if "spatial_ref" in data.data_vars:  # as plain xarray opens it
        data = data.set_coords("spatial_ref")
    if suffix not in (".zarr", ".nc"):
        with contextlib.suppress(InputError):  # it is no raster
            data = with_yx(data)
    return data[list(layers)] if layers else data


def _write_with_side_file(
    data: xr.Dataset, path: Path, layers: Sequence[str] | None, overwrite: bool
) -> None:
    side = path.expanduser().with_name(f"{path.name}.aux.xml")
    with staged_output(path, overwrite) as scratch:
        write_geotiff(data, scratch, layers)
        if (built := scratch.with_name(side.name)).exists():
            built.replace(side)
        else:
            side.unlink(missing_ok=True)  # it would lend the old file's names and CRS to this one
