"""The one writer of Zarr stores, which resumes what an earlier attempt left."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dask.array as da
import xarray as xr

import fracdask
from fracdask.engine.writes import consume_blocks
from fracdask.errors import InputError, notify
from fracdask.io.fingerprints import Inputs
from fracdask.io.image_origins import ORIGIN, ImageOrigin
from fracdask.io.paths import PathLike
from fracdask.io.staging import final_path, staged_output
from fracdask.io.stores.arrays import Index, StoredArray
from fracdask.io.stores.backends import DRAFT, Bucket, Folder, Place, place_of
from fracdask.io.stores.layout import Layout, plan_store
from fracdask.io.stores.leases import staged_bucket
from fracdask.io.stores.overviews import group_of, halve
from fracdask.io.stores.record import OVERVIEW_GROUP, RECORD, RECORD_GROUP, ROOT, Record, clear
from fracdask.io.stores.store_reader import finished_record, whole_arrays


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

    `write` describes the options.
    """
    target, inputs = place_of(path, storage_options, writing=True), Inputs(dataset)
    inputs.require_spared(str(target) if isinstance(target, Bucket) else final_path(target.path))
    layout = plan_store(dataset, compact, overviews)
    name = str(target).rpartition("/")[2]
    with _staged(target, overwrite) as (place, require_lock):
        found = claim(place, layout, name)
        layers = {path: layer.data for path, layer in layout.layers.items()}
        _write_chunks(place, layout, layers, found, f"Writing {name}")
        for factor in layout.record.overviews:
            layers = _next_overview(place, layout, factor)
            _write_chunks(place, layout, layers, found, f"Overview 1:{factor}")
        inputs.require_unchanged()
        require_lock()
        place.delete([LINEAGE] if layout.lineage.pieces else [])
        if origin := ImageOrigin.behind(dataset):
            place.put(ORIGIN, origin.encode())
        for key in sorted(layout.objects, key=lambda key: key == ROOT):
            place.put(key, layout.objects[key])


def is_written(
    dataset: xr.Dataset | xr.DataArray,
    path: PathLike,
    *,
    compact: bool = False,
    overviews: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> bool:
    """Tell whether a whole store already holds what `write_store` would put there."""
    place = place_of(path, storage_options, writing=True)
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
            "same path, or to a bucket."
        )
    if found != record:
        raise InputError(f"Another job has taken over {place}.")
    array.put(place, index, block)


LINEAGE = f"{RECORD_GROUP}/lineage.json"  # present only while the store is unfinished


def claim(place: Place, layout: Layout, name: str) -> dict[str, int]:
    """Make a place this job's, and list the objects of earlier attempts that hold for it."""
    found, lineage = place.sizes(), layout.lineage
    if place.get(RECORD) != layout.record.encode():
        earlier = json.loads(place.get(LINEAGE) or "{}")
        if earlier.get("recipe") == lineage.recipe:
            changed = lineage.pieces ^ set(map(tuple, earlier["pieces"]))
            stale = found.keys() & set(_resting_on(changed, layout))
            stale |= {key for key in found if key.startswith((OVERVIEW_GROUP, ROOT))}
            notify(
                f"Some scenes of the unfinished {name} have changed: mapping their chunks again."
            )
            place.delete(stale)
            found = {key: size for key, size in found.items() if key not in stale}
        else:
            if any("/c/" in key for key in found):
                notify(f"The unfinished {name} had another input, model or option: starting again.")
            clear(place)
            found = {}
        place.put(RECORD, layout.record.encode())
    place.delete(key for key in found if key.endswith(DRAFT))
    if lineage.pieces:
        content = {"recipe": lineage.recipe, "pieces": sorted(lineage.pieces)}
        place.put(LINEAGE, json.dumps(content).encode())
    return found


def _resting_on(pieces: frozenset, layout: Layout) -> Iterator[str]:
    """Name the chunks that any of the pieces touches."""
    places = {
        (row, column)
        for _, top, bottom, left, right in pieces
        for row in range(top, bottom + 1)
        for column in range(left, right + 1)
    }
    for array in map(layout.array, layout.layers):
        yield from (array.key(index) for index in array.indexes() if index[-2:] in places)
