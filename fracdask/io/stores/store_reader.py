"""Opening a store, after checking that it is whole."""

import functools
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.provenance import Provenance
from fracdask.engine.shortcuts import remember
from fracdask.errors import InputError, listing, notify
from fracdask.io.paths import PathLike
from fracdask.io.remote import CLOUDS
from fracdask.io.stores.arrays import StoredArray, damaged_error, read_training
from fracdask.io.stores.backends import Folder, Place, is_url, place_of
from fracdask.io.stores.geozarr import without_geozarr
from fracdask.io.stores.layout import STAMP, UNNAMED
from fracdask.io.stores.overviews import group_of
from fracdask.io.stores.packing import unpack
from fracdask.io.stores.record import RECORD, ROOT, Record
from fracdask.options import checked


@checked
def open_store(
    path: PathLike, *, overview: int = 1, storage_options: Mapping[str, Any] | None = None
) -> Any:
    """Open a store that `write` made, lazily and as it was written.

    Unlike ``xarray.open_zarr``, it keeps class codes integers, and it refuses a store that is
    unfinished or lacks a chunk where Zarr would fill in no data.

    Parameters
    ----------
    path : path
        Local, or ``s3://bucket/name.zarr``, or the same with ``gs://`` or ``az://``.
    overview : int, default 1
        Open the copy that is reduced this many times: 2, 4, 8...
    storage_options : mapping, optional
        Keywords of obstore's ``S3Store``, ``GCSStore`` or ``AzureStore``, in place of variables in
        the environment.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        A Dataset for a map or samples; a DataArray for an image, a class map or a library.
    """
    return read_store(place_of(path, storage_options), overview)


def is_store(path: PathLike) -> bool:
    """Tell whether ``path`` is for `open_store`: fracdask wrote it, or has begun to."""
    if is_url(path) and not (str(path).partition(":")[0] in CLOUDS and ".zarr" in str(path)):
        return False
    place = place_of(path)
    return place.get(RECORD) is not None or (
        str(place).endswith(".zarr") and not place.get(ROOT) and bool(place.partial().sizes())
    )


def finished_record(place: Place, sizes: Mapping[str, int]) -> Record:
    """Read the record of a finished store, or say what is there instead."""
    record = Record.read(place)
    if record is not None and ROOT in sizes:
        return record
    if record is not None or (not sizes and place.partial().sizes()):
        raise InputError(
            f"{place} is unfinished: it is being written, or its writer was interrupted. "
            "Repeat the call that wrote it, which resumes."
        )
    if RECORD in sizes:
        raise damaged_error(place, f"{RECORD} cannot be read")
    if not sizes and not (isinstance(place, Folder) and place.path.exists()):
        raise InputError(f"{place} does not exist. Check the path.")
    raise InputError(
        f"{place} is not a store that fracdask wrote. Open other Zarr data with xarray.open_zarr; "
        "every function takes what that returns."
    )


def whole_arrays(place: Place, record: Record, sizes: Mapping[str, int]) -> dict[str, StoredArray]:
    """Describe a store's own arrays, and refuse it unless each has all its chunks."""
    groups = [group_of(factor) for factor in record.overviews]
    try:
        nodes = json.loads(place.get(ROOT) or b"")["consolidated_metadata"]["metadata"]
        paths = [group + name for group in groups for name in record.variables]
        paths = [*record.variables, *(path for path in paths if path in nodes)]
        arrays = {path: StoredArray.of(path, nodes[path]) for path in paths}
    except (ValueError, KeyError, TypeError):
        raise damaged_error(place, f"its {ROOT} does not describe its arrays") from None
    keys = [array.key(index) for array in arrays.values() for index in array.indexes()]
    keys += [f"{path}/{ROOT}" for path in arrays]
    if missing := [key for key in keys if not sizes.get(key)]:
        raise damaged_error(place, f"it lacks {listing(missing, 3)}")
    return arrays


def _check_metadata(place: Place, names: Iterable[str]) -> None:
    """Refuse a store whose arrays other programs, which read each array's own file, cannot open."""
    for name in names:
        try:
            json.loads(place.get(f"{name}/{ROOT}") or b"")
        except ValueError:
            raise damaged_error(place, f"{name}/{ROOT} cannot be read") from None


def read_store(place: Place, overview: int) -> xr.Dataset | xr.DataArray:
    """Return what was written, with its large variables lazy."""
    sizes = place.sizes()
    record = finished_record(place, sizes)
    arrays = whole_arrays(place, record, sizes)
    _check_metadata(place, record.variables)
    if overview not in (1, *record.overviews):
        held = f"has the overviews {listing(record.overviews)}" if record.overviews else "has none"
        raise InputError(f"Asked for overview {overview}, but {place} {held}. See overviews=True.")
    group = group_of(overview)
    stored = {name: arrays[group + name] for name in record.variables if group + name in arrays}
    if foreign_entries := record.foreign_entries(sizes):
        notify(f"{place}: left out {listing(foreign_entries)}, which fracdask did not write.")
    raw = _undecoded(place, group.rstrip("/"), stored.keys() - record.chunked)
    variables = {}
    for name, array in stored.items():
        variable = raw.variables[name]
        if name in record.chunked:
            data = _lazy_layer(place, record, name, array)
            if variable.dtype == bool:  # which some versions of xarray store as integers
                data = data.astype(bool)
            variable = xr.Variable(variable.dims, data, variable.attrs)
        variables[name] = _as_written(name, variable, record)
    attrs = {key: value for key, value in without_geozarr(raw.attrs).items() if key not in STAMP}
    dataset = xr.decode_cf(
        xr.Dataset(variables, attrs=attrs),
        mask_and_scale=False,
        decode_timedelta=xr.coders.CFTimedeltaCoder(decode_via_units=False),
    )
    for name in stored:
        layer = dataset.variables[name]
        if name not in record.chunked:
            layer.load()
        elif layer.dtype.kind not in "mM":
            levels = {f // overview: arrays.get(group_of(f) + name) for f in record.overviews}
            remember(layer, "levels", functools.partial(_level, place, record, name, levels))
    if "spatial_ref" in dataset.variables:  # as `crs_coordinate` does
        dataset.variables["spatial_ref"].encoding["attrs"] = dataset["spatial_ref"].attrs
    if (provenance := Provenance.find(dataset)) is not None:
        training = read_training(place) if record.training else provenance.training
        dataset = replace(provenance, training=training).attach(dataset)
    result: Any = dataset
    if record.array is not None:
        result = dataset[record.array or UNNAMED]
        result.name = record.array or None
        remember(result, "recipe", provenance.recipe if provenance and result.chunks else None)
    result.encoding["source"] = str(place)
    return result


def _lazy_layer(place: Place, record: Record, name: str, array: StoredArray) -> da.Array:
    data = array.lazy(place, record)
    return unpack(data) if name in record.packed else data


def _level(
    place: Place, record: Record, name: str, levels: dict[int, StoredArray | None], step: int
) -> da.Array | None:
    """Return a layer at one pixel in ``step``, from the nearest overview."""
    factor = max((factor for factor in levels if 1 < factor <= step), default=None)
    if factor is None or (array := levels[factor]) is None:
        return None
    return _lazy_layer(place, record, name, array)[..., :: step // factor, :: step // factor]


def _undecoded(place: Place, group: str, small: Iterable[str]) -> xr.Dataset:
    """Let xarray read the metadata and the small arrays."""
    with place.for_zarr(read_only=True) as root:
        try:
            store: Any = root
            raw = xr.open_zarr(
                store, group or None, chunks=None, consolidated=True, decode_cf=False
            )
            for name in small:
                raw.variables[name].load()
        except (RuntimeError, ValueError, KeyError, TypeError) as error:
            cause = f"its metadata or coordinates do not decode ({error})"
            raise damaged_error(place, cause) from None
    return raw


def _as_written(name: str, variable: xr.Variable, record: Record) -> xr.Variable:
    if variable.dtype.kind in "OT":
        variable = xr.Variable(
            variable.dims, variable.values.astype(object).astype(str), variable.attrs
        )
    variable = variable.drop_encoding()
    variable.attrs = without_geozarr(variable.attrs)
    if name in record.packed:
        del variable.attrs["scale_factor"]
        variable.attrs["_FillValue"] = np.nan
    if name not in record.declared and "_FillValue" in variable.attrs:
        variable.encoding["_FillValue"] = variable.attrs.pop("_FillValue")
    return variable
