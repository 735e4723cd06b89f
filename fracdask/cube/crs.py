"""Coordinate reference systems: finding, comparing and transforming them."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np
import rasterio
import xarray as xr
from pyproj import CRS, Transformer

from fracdask.cube.axes import FARTHEST_METRES, metres_in_unit
from fracdask.errors import InputError

# Interpolation spreads a native pixel over its neighbours; the excess absorbs rounding.
_NATIVE_PIXELS = 2.01
_FALSE_ORIGIN = {"false_easting", "false_northing"}
_LONGITUDE_FIRST, _MODIS_RADIUS = "OGC:CRS84", 6371007.181
CrsLike: TypeAlias = CRS | rasterio.crs.CRS | str | int | None

Raster = xr.DataArray | xr.Dataset


@functools.lru_cache(maxsize=64)
def _parse_crs(text: str) -> CRS:
    return CRS.from_user_input(text)


def as_crs(crs: CrsLike) -> CRS | None:
    """Make a pyproj CRS of any spelling of one."""
    if crs is None or isinstance(crs, CRS):
        return crs
    try:
        return _parse_crs(crs.to_wkt() if hasattr(crs, "to_wkt") else str(crs))
    except RuntimeError as error:
        raise InputError(f"'{crs}' is not a CRS. Give one such as 'EPSG:32633'.") from error


def crs_name(crs: CRS | None) -> str | None:
    """Name a CRS by its EPSG code, or else in words."""
    if crs is None:
        return None
    code = _horizontal(crs).to_epsg() or (_horizontal(crs).equals(_LONGITUDE_FIRST) and 4326)
    return f"EPSG:{code}" if code else crs_title(crs)


def crs_title(crs: CRS) -> str:
    """Name a CRS in words: as the EPSG register does, as it calls itself, or by its projection."""
    crs = _horizontal(crs)
    if code := crs.to_epsg():
        return CRS.from_epsg(code).name
    projection, radius = crs.coordinate_operation, crs.ellipsoid and crs.ellipsoid.semi_minor_metre
    if projection and projection.method_name == "Sinusoidal" and radius == _MODIS_RADIUS:
        return "MODIS sinusoidal"
    if crs.name and not crs.name.lower().startswith(("unnamed", "unknown", "undefined")):
        return crs.name.replace("_", " ")
    if projection is None:
        return "longitude and latitude" if crs.is_geographic else "local coordinates"
    if crs.utm_zone:
        return f"UTM zone {crs.utm_zone}"
    origin = (
        f"{p.name.lower()} {p.value:g}°" for p in projection.params if p.unit_name == "degree"
    )
    return ", ".join([projection.method_name, *origin])


def _horizontal(crs: CRS) -> CRS:
    """Leave aside a height, and a shift to WGS 84, which would give the whole its name."""
    crs = crs.sub_crs_list[0] if crs.is_compound else crs
    return (crs.source_crs or crs) if crs.is_bound else crs


def same_crs(first: CRS | None, second: CRS | None) -> bool:
    """Tell whether coordinates mean the same in both, however each is spelled."""
    if first is None or second is None:
        return first is second
    return first.equals(second, ignore_axis_order=True)


def grid_mapping_of(data: Raster) -> dict[Any, Any]:
    """Return the attributes of the CF grid mapping variable, if there is one."""
    variables = data.variables if isinstance(data, xr.Dataset) else data.coords.variables
    # A file's own grid mapping may linger beside the one that replaced it.
    for _, variable in sorted(variables.items(), key=lambda item: item[0] != "spatial_ref"):
        if {"crs_wkt", "spatial_ref", "grid_mapping_name", "GeoTransform"} & variable.attrs.keys():
            return variable.attrs
    return variables["spatial_ref"].encoding.get("attrs", {}) if "spatial_ref" in variables else {}


def attribute_of(data: Raster, key: str) -> Any:
    """Find an attribute of a raster, which a Dataset may have left on its variables."""
    holders = [data, *(data.variables.values() if isinstance(data, xr.Dataset) else ())]
    return next((holder.attrs[key] for holder in holders if key in holder.attrs), None)


def _from_cf(mapping: dict[Any, Any], data: Raster) -> CRS:
    metres = metres_in_unit(data["x"].variable, mapping) if "x" in data.coords else None
    # CF gives the false origin in the unit of the axes; some files, like pyproj, in metres.
    origin = {k: mapping[k] * metres for k in mapping.keys() & _FALSE_ORIGIN} if metres else {}
    in_metres = any(abs(value) > FARTHEST_METRES for value in origin.values())
    try:
        return CRS.from_cf(mapping if in_metres else {**mapping, **origin})
    except (KeyError, RuntimeError) as error:
        raise InputError(
            f"The grid mapping '{mapping['grid_mapping_name']}' of "
            f"{data.encoding.get('source', 'the raster')} is incomplete or unknown ({error}). "
            "Assign its CRS with .rio.write_crs()."
        ) from None


def crs_of(data: Raster) -> CRS | None:
    """Find the CRS of a raster or of samples, wherever the common libraries keep it."""
    mapping = grid_mapping_of(data)
    if text := mapping.get("crs_wkt") or mapping.get("spatial_ref"):
        return as_crs(text)
    if "grid_mapping_name" in mapping:
        return _from_cf(mapping, data)
    if (named := attribute_of(data, "crs")) is not None:
        return as_crs(named)
    if "epsg" in data.coords and data.coords["epsg"].ndim == 0:
        return as_crs(int(data.coords["epsg"]))
    return None


@functools.lru_cache(maxsize=64)
def _cf_attrs(wkt: str) -> dict[str, Any]:
    return {**_parse_crs(wkt).to_cf(), "spatial_ref": wkt}


def crs_coordinate(crs: CRS | None, **attrs: str) -> xr.Variable:
    """Build the ``spatial_ref`` coordinate that CF readers and rioxarray look for."""
    described = {**(_cf_attrs(crs.to_wkt()) if crs else {}), **attrs}
    return xr.Variable((), 0, described, {"attrs": described})  # xarray.where wipes attributes


@functools.lru_cache(maxsize=32)
def transformer(source: str, target: str) -> Transformer:
    """Return the cached transformer between two CRSs, with x before y."""
    return Transformer.from_crs(source, target, always_xy=True)


def reproject(
    x: np.ndarray, y: np.ndarray, source: CRS | None, target: CRS | None
) -> tuple[np.ndarray, np.ndarray]:
    """Transform coordinates; those with no place in ``target`` become infinite."""
    if source is None or target is None or same_crs(source, target):
        return x, y
    return transformer(source.srs, target.srs).transform(x, y)


def to_metres(x: np.ndarray, y: np.ndarray, crs: CRS | None) -> np.ndarray:
    """Return (point, 3) Earth-centred positions, between which short distances are ground metres.

    Without a place on Earth, the coordinates are taken as they are.
    """
    x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    if crs is None or crs.geodetic_crs is None or crs.ellipsoid is None:
        return np.stack([x, y, np.zeros_like(x)], axis=-1)
    radians = crs.geodetic_crs.axis_info[0].unit_conversion_factor
    lon, lat = (np.asarray(angle) * radians for angle in reproject(x, y, crs, crs.geodetic_crs))
    major = crs.ellipsoid.semi_major_metre
    squashed = (crs.ellipsoid.semi_minor_metre / major) ** 2
    with np.errstate(invalid="ignore"):
        normal = major / np.sqrt(1 - (1 - squashed) * np.sin(lat) ** 2)
        radius = normal * np.cos(lat)
        return np.stack(
            [radius * np.cos(lon), radius * np.sin(lon), normal * squashed * np.sin(lat)], axis=-1
        )


def leak_buffer(pixel: float, x: np.ndarray, y: np.ndarray, crs: CRS | None) -> float:
    """Return the ground metres within which points near (x, y) may share a native pixel."""
    stretch = 1.0  # the most ground metres in a metre of the projection
    if crs is not None and crs.is_projected and x.size:
        step, metre = 1 + x.size // 100, 1 / crs.axis_info[0].unit_conversion_factor
        x, y = (axis[::step, None].astype(np.float64) for axis in (x, y))
        points = to_metres(x + metre * np.array([0, 1, 0]), y + metre * np.array([0, 0, 1]), crs)
        stretch = np.nanmax(np.linalg.norm(points[:, 1:] - points[:, :1], axis=-1), initial=1)
    return float(_NATIVE_PIXELS * pixel * stretch)
