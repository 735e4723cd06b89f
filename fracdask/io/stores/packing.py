"""Compact storage: shares as 16-bit integers, in steps of a hundredth of a percent."""

import numpy as np
import xarray as xr

from fracdask.errors import InputError

_STEPS = 10_000
_NO_DATA = np.iinfo(np.int16).min
_SHARES = ("fraction", "coverage", "shade", "probability", "agreement")
_BOUNDS = ("lower", "upper")


def packable(dataset: xr.Dataset) -> list[str]:
    """Name the layers that hold shares."""
    names = _SHARES + _BOUNDS * ("fraction" in dataset)
    return [name for name in names if name in dataset and dataset[name].dtype.kind == "f"]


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
    """Turn shares into integers, with the CF attributes that let any reader undo it."""
    steps = xr.apply_ufunc(
        _to_steps, layer, kwargs={"layer": name}, dask="parallelized", output_dtypes=[np.int16]
    )
    steps.attrs = {**layer.attrs, "scale_factor": 1 / _STEPS, "_FillValue": _NO_DATA}
    return steps


def unpack(layer: xr.Variable) -> xr.Variable:
    """Turn packed integers back into float32 with NaN."""
    shares = xr.apply_ufunc(_from_steps, layer, dask="parallelized", output_dtypes=[np.float32])
    shares.attrs = {**layer.attrs, "_FillValue": np.nan}
    del shares.attrs["scale_factor"]
    return shares
