"""Writing NetCDF."""

import json
from pathlib import Path
from typing import Any

import dask
import numpy as np
import xarray as xr

from fracdask.cube.execution import compute


def write_netcdf(data: xr.Dataset, path: Path) -> None:
    """Write compressed NetCDF-4 with CF metadata."""
    data = data.drop_encoding().copy()
    data.attrs = {**_plain(data.attrs), "Conventions": "CF-1.10"}
    encoding: dict[Any, Any] = {}
    for name, variable in data.variables.items():
        variable.attrs = _plain(variable.attrs)
        if "flag_values" in variable.attrs:
            variable.attrs["flag_values"] = np.array(variable.attrs["flag_values"], variable.dtype)
        if name in data.dims:
            encoding[name] = {"_FillValue": None}
        elif variable.ndim and variable.dtype.kind in "iuf":
            encoding[name] = {"zlib": True, "complevel": 1}
            if variable.chunks:
                encoding[name]["chunksizes"] = tuple(max(sizes) for sizes in variable.chunks)
    with dask.config.set(scheduler="threads"):  # one HDF5 file takes one writing process
        job = data.to_netcdf(path, engine="h5netcdf", encoding=encoding, compute=False)
        compute(job, label="Writing")


def _plain(attrs: dict[Any, Any]) -> dict[Any, Any]:
    """Spell as JSON what NetCDF has no type for."""

    def storable(value: Any) -> bool:
        items = value if isinstance(value, list | tuple) else [value]
        texts = all(isinstance(item, str) for item in items)
        numbers = all(isinstance(item, int | float | np.number | np.ndarray) for item in items)
        return (texts or numbers) and not isinstance(value, bool)

    return {k: v if storable(v) else json.dumps(v, default=str) for k, v in attrs.items()}
