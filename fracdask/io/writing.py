"""Writing any result to the format that its path names."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.cf_values import without_stale_coding
from fracdask.cube.crs import Raster
from fracdask.cube.grid import with_yx
from fracdask.cube.maps import ANSWER_DIMS, footprints_in
from fracdask.cube.provenance import Provenance
from fracdask.errors import InputError, OptionError, require_choice
from fracdask.io.fingerprints import Inputs
from fracdask.io.formats import WRITTEN, WRITTEN_TABLES, format_of
from fracdask.io.geotiff_writer import write_geotiff
from fracdask.io.netcdf_writer import write_netcdf
from fracdask.io.paths import PathLike, without_folders
from fracdask.io.spectra.envi_writer import library_files, write_envi_library
from fracdask.io.staging import final_path
from fracdask.io.stores.backends import is_url
from fracdask.io.stores.store_reader import open_store
from fracdask.io.stores.store_writer import write_store
from fracdask.io.tables.table_writer import write_table
from fracdask.io.uploads import staged_anywhere
from fracdask.options import checked


@checked
def write(
    data: Any,
    path: PathLike,
    *,
    overwrite: bool = False,
    layers: Sequence[str] | None = None,
    compact: bool = False,
    overviews: bool = False,
    percent: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    training_locations: bool = False,
) -> None:
    """Compute a result and write it, whole or not at all.

    Parameters
    ----------
    data : xarray.Dataset, xarray.DataArray or pandas.DataFrame
        A map, an image, samples, a library or a table.
    path : path
        Its ending chooses the format: ``.zarr``, ``.tif`` (a Cloud Optimized GeoTIFF), ``.nc``,
        ``.csv``, ``.xlsx``, ``.parquet``, ``.gpkg`` or ``.sli``. A raster becomes a table with one
        row a valid pixel. It may start with ``s3://``, ``gs://`` or ``az://``.
    overwrite : bool, default False
        Replace an earlier result, once the new one is complete. An input of ``data`` is never
        replaced, nor is a GeoPackage that has other layers.
    layers : sequence of str, optional
        The variables to write. By default all, but for a GeoTIFF only the answer.
    compact, overviews : bool, default False
        For Zarr: keep fractions as scaled integers, and add coarser copies for viewing.
    percent : bool, default False
        For a GeoTIFF: keep shares as whole percent, in bytes.
    storage_options : mapping, optional
        Keywords of obstore's ``S3Store``, ``GCSStore`` or ``AzureStore``, in place of variables in
        the environment.
    training_locations : bool, default False
        Put the coordinates of the training samples into a GeoTIFF, a NetCDF file or the table of a
        library. By default only a store has them, since field plots are often confidential.

    Notes
    -----
    In a table, text never becomes a formula; in CSV an apostrophe guards it. A cover that is called
    like another column becomes "fraction x", or in a GeoPackage "tree 2". Samples keep their CRS,
    resolution and provenance. In a GeoPackage, the distinct shapes of a further geometry column
    become a layer of its name. Overviews halve the raster down to 512 pixels a side; they average
    valid values, and take the first of four codes or dates. With ``percent``, intervals are rounded
    outwards, and the raw solution of an unmixing gets int16.

    A store is built in the hidden folder ``.NAME.fracdask-partial`` and renamed, under a lock that
    needs ``flock``. A replacement in a bucket is built there too and copied by the server, under a
    lease that lapses 20 s after a kill. If that last step or an upload is cut short, repeat the
    call. After a power cut, an empty chunk is computed again and a torn one fails its checksum.

    A repeated write keeps its finished chunks unless an input, the model, an option, the chunks or
    the version of fracdask changed, or the input is an array in memory. A file has changed when its
    path, size or modification time has, or on a server its ETag; so do its side files and the local
    sources of a VRT. Where a model, an unmixing or a composite is mapped straight over a mosaic,
    only the chunks under changed scenes are mapped again. A function of your own in ``map_blocks``
    counts as dask's token for it does, so editing an imported module goes unnoticed. On a server,
    the tiles behind a VRT, the chunks of others' Zarr data and files that only GDAL has the
    credentials for are not watched.

    The scheduler gets 2,000 chunks at a time, or 100 for each thread if that is more. Reading,
    mapping and writing a chunk are one task, and a model travels to each worker once.
    """
    target, layers = Path(path), [layers] if isinstance(layers, str) else layers
    require_choice("kind of output", suffix := target.suffix.lower(), WRITTEN)
    if percent and format_of(path) != "geotiff":
        raise InputError(f"{path}: only a .tif takes the option percent. A store takes compact.")
    data = without_stale_coding(data)
    if suffix == ".zarr":
        data = data if isinstance(data, xr.DataArray) else _as_dataset(data, layers, suffix)
        write_store(
            data,
            path,
            overwrite=overwrite,
            compact=compact,
            overviews=overviews,
            storage_options=storage_options,
        )
        return
    if compact or overviews:
        option = "compact" if compact else "overviews"
        raise InputError(f"{path}: only a .zarr store takes the option {option}.")
    if storage_options and not is_url(path):
        raise InputError(f"{path} is on disk, and storage_options are for a bucket.")
    record = Provenance.find(data)
    if record is not None and isinstance(data, Raster) and {"y", "x"} <= set(data.dims):
        record = replace(record, footprints=footprints_in(data))  # an export may lack `coverage`
    data = _as_dataset(data, layers, suffix)
    if isinstance(data, xr.Dataset) and format_of(path) == "geotiff":
        # Bands do not tell fractions from quantities, so the record does.
        answer = next((name for name in ANSWER_DIMS if name in (layers or data.data_vars)), None)
        record = record and replace(record, answer=answer)
    if record is not None:
        record = _for_export(record, data, suffix, training_locations)
        data = record.attach(data, with_locations=True)
    inputs, data = Inputs(data), _without_folders(data)
    inputs.require_spared(str(path) if is_url(path) else final_path(target))
    folder = str(path).rpartition("/")[0] if is_url(path) else target.parent
    names = library_files(target) if suffix == ".sli" else [target.name]
    with staged_anywhere(folder, names, overwrite, storage_options=storage_options) as out:
        scratch = out / target.name
        if format_of(path) == "geotiff":
            write_geotiff(data, scratch, layers, percent)
        else:
            writers = {".nc": write_netcdf, ".sli": write_envi_library}
            writers.get(suffix, write_table)(data, scratch)
        inputs.require_unchanged()


def _for_export(record: Provenance, data: Any, suffix: str, publish: bool) -> Provenance:
    """Withhold the training locations, unless asked, or unless the rows show them anyway."""
    rows = isinstance(data, xr.Dataset) and not {"sample", "spectrum"}.isdisjoint(data.dims)
    if publish and record.withheld:
        raise InputError("These data lack their training locations. Export them from their store.")
    if publish and suffix in WRITTEN_TABLES and not rows:
        raise OptionError("A table of pixels cannot hold training_locations. Write .tif or .nc.")
    if rows and record.training is not None and "x" in data.coords:
        trained = record.training.x + 1j * record.training.y
        publish = publish or bool(np.isin(trained, data["x"].values + 1j * data["y"].values).all())
    footprints = record.footprints and without_folders(record.footprints)
    return replace(record, training=record.training if publish else None, footprints=footprints)


def _without_folders(data: Any) -> Any:
    """Name the inputs without their place on this machine, as an export is passed on."""

    def bare(value: Any) -> Any:
        if isinstance(value, list):
            return [bare(item) for item in value]
        return without_folders(value) if isinstance(value, str) else value

    data = data.copy(deep=False)
    for holder in (data, *(data.variables.values() if isinstance(data, xr.Dataset) else ())):
        named = holder.attrs.keys() & {"source", "applied"}
        holder.attrs = holder.attrs | {key: bare(holder.attrs[key]) for key in named}
    return data


def _as_dataset(data: Any, layers: Sequence[str] | None, suffix: str) -> Any:
    if isinstance(data, pd.Series | pd.DataFrame):
        table = data.to_frame() if isinstance(data, pd.Series) else data
        return table if suffix in WRITTEN_TABLES else table.to_xarray()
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


def stored(result: Any, path: Path, **writing: Any) -> Any:
    """Write a lazy result and open it again, so that later steps do not recompute it."""
    write(result, path, **writing)
    return open_store(path)
