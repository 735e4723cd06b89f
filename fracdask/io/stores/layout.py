"""Planning a store: its metadata, its small arrays, and the chunks that tasks must write."""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from dask.tokenize import tokenize
from zarr.storage import MemoryStore

import fracdask
from fracdask.cube.axes import ROUNDING
from fracdask.cube.grid import Grid
from fracdask.cube.provenance import Provenance
from fracdask.engine.chunks import as_dask
from fracdask.engine.shortcuts import Lineage, recall
from fracdask.errors import InputError
from fracdask.io.stores import overviews as reduced
from fracdask.io.stores.arrays import DECLARED_CODEC, StoredArray, training_objects
from fracdask.io.stores.geozarr import with_geozarr
from fracdask.io.stores.packing import pack, packable
from fracdask.io.stores.record import FORMAT_VERSION, OVERVIEW_GROUP, RECORD_GROUP, ROOT, Record

STAMP = {
    "Conventions": "CF-1.10",
    "fracdask_format": FORMAT_VERSION,
    "fracdask_version": fracdask.__version__,
}
UNNAMED = "image"


@dataclass(frozen=True)
class Layout:
    """A store before anything is computed."""

    record: Record
    objects: dict[str, bytes]  # all but the record and the chunks of ``layers``
    layers: dict[str, xr.Variable]
    lineage: Lineage

    def array(self, path: str) -> StoredArray:
        """Describe one of the arrays."""
        return StoredArray.of(path, json.loads(self.objects[f"{path}/{ROOT}"]))


def plan_store(data: xr.Dataset | xr.DataArray, compact: bool, overviews: bool) -> Layout:
    """Lay out a store. The same data and options give the same bytes."""
    lone = isinstance(data, xr.DataArray)
    dataset = data.to_dataset(name=data.name or UNNAMED) if isinstance(data, xr.DataArray) else data
    _require_names(dataset)
    traced = {name: recall(layer, "lineage") for name, layer in dataset.variables.items()}
    provenance = Provenance.find(data)
    if provenance and isinstance(data, xr.DataArray) and _is_raster(data.variable):
        provenance = replace(provenance, recipe=recall(data, "recipe"))  # none once changed
    training = provenance and provenance.training
    dataset = dataset if provenance is None else provenance.attach(dataset)
    dataset = _georeferenced(dataset.drop_encoding())
    identities = {name: _identity(part) for name, part in dataset.variables.items()}
    declared = [str(name) for name, part in dataset.variables.items() if "_FillValue" in part.attrs]
    variables = {name: _storable(part) for name, part in dataset.variables.items()}
    packed = packable(variables) if compact else []
    variables.update({name: pack(name, variables[name]) for name in packed})
    coords = {name: variables.pop(name) for name in dataset.coords}
    dataset = xr.Dataset(variables, coords, {**_plain(dataset.attrs), **STAMP})
    factors = reduced.factors_for(Grid.of(dataset).shape) if overviews else []
    objects = _small_objects(dataset, factors) | (training_objects(training) if training else {})
    layers = {str(name): part for name, part in dataset.variables.items() if part.chunks}
    recipes = {name: lineage.recipe for name, lineage in traced.items() if lineage}
    pieces: frozenset[Any] = frozenset(
        (f"{name}.{piece[0]}", *piece[1:]) for name in recipes for piece in traced[name].pieces
    )
    lineage = Lineage(_digest(identities | recipes, objects), pieces)
    record = Record(
        format=FORMAT_VERSION,
        version=fracdask.__version__,
        job=_digest(identities, objects),
        variables=[str(name) for name in dataset.variables],
        chunked=list(layers),
        packed=packed,
        declared=declared,
        overviews=factors,
        array=str(data.name or "") if lone else None,
        training=bool(training),
    )
    return Layout(record, objects, layers, lineage)


def _digest(identities: dict[Any, str], objects: dict[str, bytes]) -> str:
    digest = hashlib.sha256(json.dumps(identities).encode())
    for key, content in sorted(objects.items()):
        digest.update(key.encode() + content)
    return digest.hexdigest()[:32]


def _require_names(dataset: xr.Dataset) -> None:
    for name in dataset.variables:
        reserved = name in (RECORD_GROUP, OVERVIEW_GROUP, ROOT)
        if reserved or not isinstance(name, str) or "/" in name or not name.strip("."):
            raise InputError(f"A store cannot hold a variable named {name!r}. Rename it.")


def _identity(variable: xr.Variable) -> str:
    """Identify values that the small objects will not hold: a dask name, or a hash."""
    if variable.chunks:
        return variable.data.name
    return tokenize(variable.data) if _is_raster(variable) else ""


def _is_raster(variable: xr.Variable) -> bool:
    return variable.dims[-2:] == ("y", "x")


def _georeferenced(dataset: xr.Dataset) -> xr.Dataset:
    """Put the CRS and a true transform where CF readers look; a stored one may be stale."""
    if {"y", "x"} <= dataset.xindexes.keys():
        try:
            grid = Grid.of(dataset)
        except InputError:  # not a regular grid: its coordinates say all there is
            return dataset
        coords = grid.coords()
        for axis, step in (("y", grid.transform.e), ("x", grid.transform.a)):
            if abs(coords[axis].values[0] - dataset[axis].values[0]) <= ROUNDING * abs(step):
                coords[axis] = coords[axis].copy(data=dataset[axis].values)
        dataset = dataset.assign_coords(coords)
    if "spatial_ref" in dataset.coords:
        rasters = {name: part for name, part in dataset.data_vars.items() if "x" in part.dims}
        marked = {k: v.variable.copy(deep=False) for k, v in rasters.items()}
        for layer in marked.values():
            layer.attrs["grid_mapping"] = "spatial_ref"
        dataset = dataset.assign(marked)
    return dataset


def _plain(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Reduce attributes to what JSON holds."""

    def simplify(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM":
            return value.tolist()
        return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)

    return json.loads(json.dumps(dict(attrs), default=simplify))


def _storable(variable: xr.Variable) -> xr.Variable:
    """Make rasters and lazy numbers regularly chunked, and all else small and loaded."""
    by_tasks = variable.dtype.kind in "biufmM" and variable.ndim and variable.size
    if by_tasks and (variable.chunks or _is_raster(variable)):
        data = as_dask(variable.data)
        data = data.rechunk(da.core.normalize_chunks(data.chunksize, data.shape))
        variable = variable.copy(deep=False, data=data)
        for coder in (xr.coders.CFDatetimeCoder(), xr.coders.CFTimedeltaCoder()):
            variable = coder.encode(variable)
    else:
        values = variable.values  # fixed-width text is not in the Zarr specification
        values = values.astype(object) if values.dtype.kind in "UT" else values
        variable = xr.Variable(variable.dims, values, variable.attrs)
    return xr.Variable(variable.dims, variable.data, _plain(variable.attrs))


def _small_objects(dataset: xr.Dataset, factors: list[int]) -> dict[str, bytes]:
    """Let xarray write, to memory, all of a store but the chunks of its lazy variables."""
    objects: dict[str, Any] = {}
    store = MemoryStore(objects)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        _write_group(with_geozarr(dataset, factors), store, None)
        for factor in factors:
            dataset = reduced.halved(dataset)
            _write_group(with_geozarr(dataset), store, reduced.group_of(factor).rstrip("/"))
        zarr.consolidate_metadata(store)
    return {key: content.to_bytes() for key, content in objects.items()}


def _write_group(dataset: xr.Dataset, store: MemoryStore, group: str | None) -> None:
    encoding, stand_ins = {}, {}
    for name, part in dataset.variables.items():
        settings: dict[str, Any] = {"compressors": [DECLARED_CODEC]}
        if "_FillValue" in part.attrs:
            settings["fill_value"] = part.attrs["_FillValue"]
        elif name in dataset.xindexes:
            settings["_FillValue"] = None  # CF allows no missing values in an axis
        if part.chunks:  # a single chunk stands in, so that xarray builds no large graph
            settings["chunks"] = part.data.chunksize
            stand_ins[name] = part.copy(data=da.empty(part.shape, dtype=part.dtype, chunks=-1))
        encoding[name] = settings
    try:
        dataset.assign(stand_ins).to_zarr(  # type: ignore[call-overload]
            store,
            group=group,
            mode="a",
            encoding=encoding,
            compute=False,
            consolidated=False,
            safe_chunks=False,
            write_empty_chunks=True,
            zarr_format=3,
        )
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(f"A store cannot hold this dataset: {error}") from error
