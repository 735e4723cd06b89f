"""The attributes of GeoZarr: the Zarr conventions spatial, proj and multiscales, version 0.1."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from fracdask.cube.grid import Grid
from fracdask.cube.maps import ANSWER_DIMS
from fracdask.errors import InputError
from fracdask.io.stores.overviews import group_of

_CONVENTIONS = {
    "spatial": ("689b58e2-cf7b-45e0-9fff-9cfc0883d6b4", "Spatial coordinate information"),
    "proj": (
        "f17cb550-5864-4468-aeb7-f3180cfb622f",
        "Coordinate reference system information for geospatial data",
    ),
    "multiscales": ("d35379db-88df-4056-af3a-620245f8e347", "Multiscale layout of zarr datasets"),
}
_REGISTER = "zarr_conventions"


def without_geozarr(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Drop the attributes, which would go stale with the first crop."""
    ours = (_REGISTER, *_CONVENTIONS)
    return {key: value for key, value in attrs.items() if str(key).partition(":")[0] not in ours}


def with_geozarr(dataset: xr.Dataset, factors: Sequence[int] = ()) -> xr.Dataset:
    """Describe a group and its rasters, and the overviews that are reduced by ``factors``."""
    dataset = dataset.copy(deep=False)
    dataset.attrs = without_geozarr(dataset.attrs)
    for variable in dataset.variables.values():
        variable.attrs = without_geozarr(variable.attrs)
    if not {"y", "x"} <= dataset.xindexes.keys():
        return dataset
    try:
        grid = Grid.of(dataset)
    except InputError:  # not a regular grid: its coordinates say all there is
        return dataset
    placing: dict[str, Any] = {
        "spatial:dimensions": ["y", "x"],
        "spatial:bbox": list(grid.bounds),
        **_extent(grid),
    }
    if grid.crs is not None:
        code = grid.crs.to_epsg(min_confidence=100)
        placing |= {"proj:code": f"EPSG:{code}"} if code else {"proj:wkt2": grid.crs.to_wkt()}
    rasters = {name: v for name, v in dataset.variables.items() if v.dims[-2:] == ("y", "x")}
    for layer in rasters.values():
        layer.attrs |= _registered(placing)
    if factors and (reduced := [name for name in rasters if name in dataset.data_vars]):
        # A level is a group or an array, and the root cannot be one. So they are the answer's.
        name = min(reduced, key=lambda name: name not in ANSWER_DIMS)
        placing["multiscales"] = {"layout": _levels(str(name), rasters[name].ndim, grid, factors)}
    dataset.attrs |= _registered(placing)
    return dataset


def _extent(grid: Grid) -> dict[str, Any]:
    return {"spatial:shape": list(grid.shape), "spatial:transform": list(grid.transform)[:6]}


def _levels(name: str, ndim: int, grid: Grid, factors: Sequence[int]) -> list[dict[str, Any]]:
    levels = [{"asset": name, **_extent(grid)}]
    halving = {"scale": [1.0] * (ndim - 2) + [2.0, 2.0], "translation": [0.0] * ndim}
    for factor in factors:
        level = {"asset": group_of(factor) + name, "derived_from": levels[-1]["asset"]}
        levels.append({**level, "transform": halving, **_extent(grid.coarsened(factor))})
    return levels


def _registered(attrs: dict[str, Any]) -> dict[str, Any]:
    """Add the list of the conventions that some attributes belong to."""
    used, site = {key.partition(":")[0] for key in attrs}, "zarr-conventions"
    register = [
        {
            "uuid": uuid,
            "name": name,
            "description": description,
            "schema_url": f"https://raw.githubusercontent.com/{site}/{name}/refs/tags/v0.1/schema.json",
            "spec_url": f"https://github.com/{site}/{name}/blob/v0.1/README.md",
        }
        for name, (uuid, description) in _CONVENTIONS.items()
        if name in used
    ]
    return {_REGISTER: register, **attrs}
