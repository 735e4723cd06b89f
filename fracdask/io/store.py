"""The one writer of Zarr stores, and their reader."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dask.array as da
import xarray as xr

import fracdask
from fracdask.cube.execution import consume_blocks
from fracdask.errors import InputError
from fracdask.io.outputs import staged_output
from fracdask.io.raster import PathLike
from fracdask.io.stores.arrays import Index, StoredArray
from fracdask.io.stores.buckets import staged_bucket
from fracdask.io.stores.layout import Layout, plan_store
from fracdask.io.stores.overviews import group_of, halve
from fracdask.io.stores.places import Bucket, Folder, Place, is_url, place_of
from fracdask.io.stores.reading import finished_record, read_store, whole_arrays
from fracdask.io.stores.record import RECORD, ROOT, Record
from fracdask.io.stores.resuming import LINEAGE, claim


def write_store(
    dataset: xr.Dataset | xr.DataArray,
    path: PathLike,
    *,
    overwrite: bool = False,
    compact: bool = False,
    overviews: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write a Zarr store that is whole or absent. An interrupted call resumes when repeated.

    Parameters
    ----------
    dataset : xarray.Dataset or xarray.DataArray
        A map, an image, a class map, a library or samples.
    path : path
        Local, or ``s3://bucket/name.zarr``.
    overwrite : bool, default False
        Replace a store that fracdask wrote, once the new one is complete.
    compact : bool, default False
        Store fractions and other shares as 16-bit integers, to within 0.00005.
    overviews : bool, default False
        Add copies reduced 2, 4, 8... times, for viewing.
    storage_options : mapping, optional
        For S3, keywords of ``obstore.store.S3Store``, in place of the ``AWS_*`` variables.
    """
    target, layout = place_of(path, storage_options), plan_store(dataset, compact, overviews)
    name = str(target).rpartition("/")[2]
    with _staged(target, overwrite) as (place, require_lock):
        found = claim(place, layout, name)
        layers = {path: layer.data for path, layer in layout.layers.items()}
        _write_chunks(place, layout, layers, found, f"Writing {name}")
        for factor in layout.record.overviews:
            layers = _next_overview(place, layout, factor)
            _write_chunks(place, layout, layers, found, f"Overview 1:{factor}")
        require_lock()
        place.delete([LINEAGE] if layout.lineage.pieces else [])
        for key in sorted(layout.objects, key=lambda key: key == ROOT):
            place.put(key, layout.objects[key])


def open_store(
    path: PathLike, *, overview: int = 1, storage_options: Mapping[str, Any] | None = None
) -> Any:
    """Open a store that `write` made, lazily and as it was written.

    Unlike ``xarray.open_zarr``, it keeps class codes integers, and it refuses a store that is
    unfinished or lacks a chunk where Zarr would fill in no data.

    Parameters
    ----------
    path : path
        Local, or ``s3://bucket/name.zarr``.
    overview : int, default 1
        Open the copy that is reduced this many times: 2, 4, 8...
    storage_options : mapping, optional
        For S3, keywords of ``obstore.store.S3Store``, in place of the ``AWS_*`` variables.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        A Dataset for a map or samples; a DataArray for an image, a class map or a library.
    """
    return read_store(place_of(path, storage_options), overview)


def is_store(path: PathLike) -> bool:
    """Tell whether ``path`` is for `open_store`: fracdask wrote it, or has begun to."""
    if is_url(path) and not (str(path).startswith("s3:") and ".zarr" in str(path)):
        return False
    place = place_of(path)
    return place.get(RECORD) is not None or (
        str(place).endswith(".zarr") and not place.get(ROOT) and bool(place.partial().sizes())
    )


def is_written(
    dataset: xr.Dataset | xr.DataArray,
    path: PathLike,
    *,
    compact: bool = False,
    overviews: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> bool:
    """Tell whether a whole store already holds what `write_store` would put there."""
    place = place_of(path, storage_options)
    sizes = place.sizes()
    try:
        record = finished_record(place, sizes)
        whole_arrays(place, record, sizes)
    except InputError:
        return False
    return record == plan_store(dataset, compact, overviews).record


@contextlib.contextmanager
def _staged(target: Place, overwrite: bool) -> Iterator[tuple[Place, Callable[[], None]]]:
    if isinstance(target, Bucket):
        with staged_bucket(target, overwrite) as staging:
            yield staging
    else:
        with staged_output(target.path, overwrite) as scratch:
            yield Folder(scratch), lambda: None  # a file lock does not lapse


def _next_overview(place: Place, layout: Layout, factor: int) -> dict[str, da.Array]:
    """Reduce the finished level below, so that nothing is computed twice."""
    layers = {}
    for name, layer in layout.layers.items():
        if f"{group_of(factor)}{name}/{ROOT}" in layout.objects:
            below = layout.array(group_of(factor // 2) + name).lazy(place, layout.record)
            layers[group_of(factor) + name] = halve(below, layer.attrs)
    return layers


def _write_chunks(
    place: Place, layout: Layout, layers: dict[str, da.Array], found: dict[str, int], label: str
) -> None:
    work, total = [], 0
    for path, data in layers.items():
        array = layout.array(path)
        keys = {array.key(index): index for index in array.indexes()}
        missing = [index for key, index in keys.items() if not found.get(key)]
        work.append((functools.partial(_put, place, layout.record, array), data, missing))
        total += len(keys)
    consume_blocks(work, label=label, total=total)


def _put(place: Place, record: Record, array: StoredArray, index: Index, block: Any) -> None:
    """Write a chunk, unless this task has outlived its job or cannot reach the job's store."""
    if record.version != fracdask.__version__:
        raise InputError(
            f"A worker runs fracdask {fracdask.__version__}, not {record.version}. "
            "Install the same version on every worker."
        )
    if (found := Record.read(place)) is None:
        raise InputError(
            f"A worker cannot see {place}. Write to a file system that all workers share, at the "
            "same path, or to s3://."
        )
    if found != record:
        raise InputError(f"Another job has taken over {place}.")
    array.put(place, index, block)
