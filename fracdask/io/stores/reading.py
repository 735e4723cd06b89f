"""Opening a store, after checking that it is whole."""

import functools
import json
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from zarr.core.buffer import cpu
from zarr.storage import MemoryStore

from fracdask.cube.pyramid import offer_levels
from fracdask.errors import InputError, listing, notify
from fracdask.io.stores.arrays import StoredArray, damaged_error
from fracdask.io.stores.layout import STAMP, UNNAMED
from fracdask.io.stores.overviews import group_of
from fracdask.io.stores.packing import unpack
from fracdask.io.stores.places import Folder, Place
from fracdask.io.stores.record import RECORD, ROOT, Record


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


def read_store(place: Place, overview: int) -> xr.Dataset | xr.DataArray:
    """Give back what was written, with its large variables lazy."""
    sizes = place.sizes()
    record = finished_record(place, sizes)
    arrays = whole_arrays(place, record, sizes)
    if overview not in (1, *record.overviews):
        held = f"has the overviews {listing(record.overviews)}" if record.overviews else "has none"
        raise InputError(f"Asked for overview {overview}, but {place} {held}. See overviews=True.")
    group = group_of(overview)
    own = {name: arrays[group + name] for name in record.variables if group + name in arrays}
    if strangers := record.strangers(sizes):
        notify(f"{place}: left out {listing(strangers)}, which fracdask did not write.")
    raw = _undecoded(place, group, own, record)
    variables = {}
    for name, array in own.items():
        variable = raw.variables[name]
        if name in record.chunked:
            variable = xr.Variable(variable.dims, _lazy(place, record, name, array), variable.attrs)
        variables[name] = _as_written(name, variable, record)
    attrs = {key: value for key, value in raw.attrs.items() if key not in STAMP}
    dataset = xr.decode_cf(
        xr.Dataset(variables, attrs=attrs),
        mask_and_scale=False,
        decode_timedelta=xr.coders.CFTimedeltaCoder(decode_via_units=False),
    )
    for name in own:
        layer = dataset.variables[name]
        if name not in record.chunked:
            layer.load()
        elif layer.dtype.kind not in "mM":
            levels = {f // overview: arrays.get(group_of(f) + name) for f in record.overviews}
            offer_levels(layer, functools.partial(_level, place, record, name, levels))
    result: Any = dataset
    if record.array is not None:
        result = dataset[record.array or UNNAMED]
        result.name = record.array or None
    result.encoding["source"] = str(place)
    return result


def _lazy(place: Place, record: Record, name: str, array: StoredArray) -> da.Array:
    data = array.lazy(place, record)
    return unpack(data) if name in record.packed else data


def _level(
    place: Place, record: Record, name: str, levels: dict[int, StoredArray | None], step: int
) -> da.Array | None:
    """Give a layer at one pixel in ``step``, from the nearest overview."""
    factor = max((factor for factor in levels if 1 < factor <= step), default=None)
    if factor is None or (array := levels[factor]) is None:
        return None
    return _lazy(place, record, name, array)[..., :: step // factor, :: step // factor]


def _undecoded(
    place: Place, group: str, arrays: dict[str, StoredArray], record: Record
) -> xr.Dataset:
    """Let xarray read the metadata and the small arrays, from memory."""
    keys = [group + ROOT]
    for name, array in arrays.items():
        keys.append(f"{array.path}/{ROOT}")
        if name not in record.chunked:
            keys.extend(map(array.key, array.indexes()))
    objects: Any = {k.removeprefix(group): cpu.Buffer.from_bytes(place.get(k) or b"") for k in keys}
    try:
        raw = xr.open_zarr(MemoryStore(objects), chunks=None, consolidated=False, decode_cf=False)
        for name in arrays.keys() - record.chunked:
            raw.variables[name].load()
    except (RuntimeError, ValueError, KeyError, TypeError) as error:
        raise damaged_error(place, f"its metadata or coordinates do not decode ({error})") from None
    return raw


def _as_written(name: str, variable: xr.Variable, record: Record) -> xr.Variable:
    if variable.dtype.kind in "OT":
        variable = xr.Variable(
            variable.dims, variable.values.astype(object).astype(str), variable.attrs
        )
    variable = variable.drop_encoding()
    if name in record.packed:
        del variable.attrs["scale_factor"]
        variable.attrs["_FillValue"] = np.nan
    if name not in record.declared and "_FillValue" in variable.attrs:
        variable.encoding["_FillValue"] = variable.attrs.pop("_FillValue")
    return variable
