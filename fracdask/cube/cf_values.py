"""What CF attributes say of a variable's numbers: their sign, fills, valid range and packing."""

import re
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.decoding import HUGE, NETCDF_FILLS, BandCoding

NODATA_KEYS = ("_FillValue", "missing_value", "fill_value", "nodata", "nodatavals")
_RANGE_KEYS = ("valid_range", "valid_min", "valid_max")
PACKING_KEYS = (*NODATA_KEYS, *_RANGE_KEYS, "scale_factor", "add_offset")
_LEGEND_KEYS = ("flag_values", "flag_meanings", "class_names", "nodata_codes", "code_colours")


def numbers_in(attribute: Any) -> np.ndarray:
    """Read an attribute as numbers, also where it was saved as text."""
    if isinstance(attribute, str):
        found = re.findall(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|\bnan\b", attribute.lower())
        return np.array(found, np.float64)
    return np.array([value for value in np.ravel(attribute) if value is not None])


def declared_nodata(layer: xr.DataArray) -> tuple[float, ...]:
    """Collect the no-data values in a layer's attributes, under any library's name for them."""
    values = (v for key in NODATA_KEYS for v in numbers_in(layer.attrs.get(key, [])))
    return tuple(dict.fromkeys(map(float, values)))


def _stored_type(layer: xr.DataArray) -> np.dtype:
    return np.dtype(layer.encoding.get("dtype", layer.dtype))


def without_stale_coding(data: Any) -> Any:
    """Drop the coding that a comparison or a cast to integers keeps, and that no longer holds.

    The fill of the values that were compared would hide every False.
    """
    if isinstance(data, xr.Dataset):
        stale = {name: layer for name, layer in data.items() if _stale_keys(layer)}
        return data.assign({name: without_stale_coding(layer) for name, layer in stale.items()})
    if not isinstance(data, xr.DataArray) or not (keys := _stale_keys(data)):
        return data
    data = data.copy(deep=False)
    data.attrs = {key: value for key, value in data.attrs.items() if key not in keys}
    return data


def _stale_keys(layer: xr.DataArray) -> tuple[str, ...]:
    if layer.dtype == bool:
        return (*PACKING_KEYS, *_LEGEND_KEYS)
    fill = layer.attrs.get("_FillValue")
    is_nan = isinstance(fill, float | np.floating) and np.isnan(fill)
    return ("_FillValue",) if layer.dtype.kind in "iu" and is_nan else ()


def with_declared_sign(layer: xr.DataArray) -> xr.DataArray:
    """Apply ``_Unsigned`` to the values, unless xarray has, and to attributes that list some."""
    flag = str(layer.attrs.get("_Unsigned", layer.encoding.get("_Unsigned"))).lower()
    kind, stored = {"true": "u", "false": "i"}.get(flag), _stored_type(layer)
    if kind is None or stored.kind not in "iu":
        return layer
    meant = np.dtype(f"{kind}{stored.itemsize}")
    layer = layer.copy(deep=False)
    if layer.dtype.kind in "iu" and layer.dtype.kind != kind:
        layer.data = layer.data.astype(meant)
    layer.attrs.pop("_Unsigned", None)
    for key in layer.attrs.keys() & {*NODATA_KEYS, *_RANGE_KEYS, "flag_values"}:
        values = numbers_in(layer.attrs[key])
        if (values == values.round()).all() and (abs(values) < 256.0**meant.itemsize).all():
            values = values.astype(np.int64).astype(meant)
            layer.attrs[key] = values[0] if values.size == 1 else values
    return layer


def packing_of(layer: xr.DataArray) -> tuple[float, float]:
    """Return the scale and offset of the stored values, whether or not xarray has applied them."""
    terms = {**layer.encoding, **layer.attrs}
    return _number(terms, "scale_factor", 1), _number(terms, "add_offset", 0)


def _number(attrs: dict[Any, Any], key: str, default: float) -> float:
    return float((*numbers_in(attrs.get(key, [])), default)[0])


def _stored_range(layer: xr.DataArray) -> np.ndarray:
    attrs, stored = layer.attrs, _stored_type(layer)
    limits = numbers_in(attrs.get("valid_range", [])).astype(np.float64)
    if limits.size != 2:
        limits = np.array([_number(attrs, "valid_min", -HUGE), _number(attrs, "valid_max", HUGE)])
    limits, (scale, offset) = limits.clip(-HUGE, HUGE), packing_of(layer)
    if stored.kind in "iu" and scale:
        # CF wants the range in stored units, but a range of floats on integers is unpacked.
        single = any(np.asarray(attrs.get(key)).dtype == np.float32 for key in _RANGE_KEYS)
        given = abs(limits) < HUGE
        packed = np.where(given, np.round((limits - offset) / scale), limits * np.sign(scale))
        fits = (abs(packed[given]) <= 256.0**stored.itemsize).all()
        if (limits % 1).any() or (single and fits):
            return np.sort(packed)
    return limits


def coding_of(layer: xr.DataArray) -> BandCoding:
    """Read a variable's no-data values, scale and valid range, as any library spells them."""
    attrs, encoding, stored = layer.attrs, layer.encoding, _stored_type(layer)
    nodata = (*declared_nodata(layer), *map(float, np.atleast_1d(attrs.get("nodata_codes", []))))
    # Without a _FillValue, NetCDF leaves its own where nothing was written.
    unwritten = None if "_FillValue" in attrs.keys() | encoding else NETCDF_FILLS.get(stored.name)
    if unwritten and "missing_value" in attrs:
        nodata = (*nodata, unwritten)
    if not nodata and encoding.get("_FillValue") is not None and layer.dtype.kind == "f":
        nodata = (np.nan,)
    limits = _stored_range(layer)
    if encoding.keys() & {"scale_factor", "add_offset"} and "scale_factor" not in attrs:
        if unwritten:
            limits = limits.clip(
                *((unwritten + 1, None) if unwritten < 0 else (None, unwritten - 1))
            )
        if stored.kind in "iu":  # half a step keeps the limits themselves, however they round
            limits = limits + np.array([-0.5, 0.5])
        scale, offset = packing_of(layer)
        endless = limits * np.sign(scale)
        limits = np.sort(np.where(abs(limits) < HUGE, limits * scale + offset, endless))
    return BandCoding(
        tuple(value for value in nodata if not np.isnan(value)) if nodata else None,
        _number(attrs, "scale_factor", 1),
        _number(attrs, "add_offset", 0),
        (float(limits[0]), float(limits[1])),
    )
