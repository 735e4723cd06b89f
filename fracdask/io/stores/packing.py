"""Compact storage: shares as 16-bit integers, in steps of a hundredth of a percent."""

from collections.abc import Container, Mapping
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.errors import InputError

_STEPS = 10_000
_NO_DATA = np.iinfo(np.int16).min
_SHARES = ("fraction", "coverage", "shade", "probability", "agreement")
_OF_FRACTIONS = ("lower", "upper")


def share_layers(layers: Container[Any]) -> list[str]:
    """Name the layers that hold shares."""
    shares = _SHARES + _OF_FRACTIONS if "fraction" in layers else _SHARES
    return [name for name in shares if name in layers]


def packable(layers: Mapping[Any, xr.Variable]) -> list[str]:
    """Name the lazy layers that hold shares."""
    names = share_layers(layers)
    return [name for name in names if layers[name].chunks and layers[name].dtype.kind == "f"]


def _to_steps(block: np.ndarray, layer: str) -> np.ndarray:
    steps = np.rint(block * np.float32(_STEPS))
    if (beyond := np.abs(steps) >= -int(_NO_DATA)).any():
        raise InputError(
            f"'{layer}' holds {block[beyond][0]:g}, and compact storage ends at ±3.2767. "
            "Write it without compact."
        )
    np.copyto(steps, _NO_DATA, where=np.isnan(steps))
    return steps.astype(np.int16)


def _from_steps(block: np.ndarray) -> np.ndarray:
    shares = block / np.float32(_STEPS)
    np.copyto(shares, np.nan, where=block == _NO_DATA)
    return shares


def pack(name: str, layer: xr.Variable) -> xr.Variable:
    """Turn lazy shares into integers, with the CF attributes that let any reader undo it."""
    steps = layer.data.map_blocks(_to_steps, layer=name, dtype=np.int16)
    attrs = {**layer.attrs, "scale_factor": 1 / _STEPS, "_FillValue": _NO_DATA}
    return xr.Variable(layer.dims, steps, attrs)


def unpack(steps: da.Array) -> da.Array:
    """Turn packed integers back into float32 with NaN."""
    return steps.map_blocks(_from_steps, dtype=np.float32)
