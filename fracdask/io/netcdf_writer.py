"""Writing NetCDF."""

import io
import json
from pathlib import Path
from typing import Any

import dask
import numpy as np
import xarray as xr
from xarray.backends import H5NetCDFStore
from xarray.backends.common import ArrayWriter

from fracdask.engine.compute import compute


class _Unfailing(io.FileIO):
    """Keeps its first error for later, since HDF5 crashes the process after a failed write."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest and self.error is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error.with_traceback(None)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error.with_traceback(None)
            return size or 0


def write_netcdf(data: xr.Dataset, path: Path) -> None:
    """Write compressed NetCDF-4 with CF metadata."""
    import h5netcdf

    data = data.drop_encoding().copy()
    data.attrs = {**_netcdf_attrs(data.attrs), "Conventions": "CF-1.10"}
    encoding: dict[Any, Any] = {}
    for name, variable in data.variables.items():
        variable.attrs = _netcdf_attrs(variable.attrs)
        if variable.dtype == np.float16:  # which HDF5 takes, and which crashes NetCDF's library
            variable.data = variable.data.astype(np.float32)
        if "flag_values" in variable.attrs:
            variable.attrs["flag_values"] = np.array(variable.attrs["flag_values"], variable.dtype)
        if name in data.dims:
            encoding[name] = {"_FillValue": None}
        elif variable.ndim and variable.dtype.kind in "iuf":
            encoding[name] = {"zlib": True, "complevel": 1}
            if variable.chunks:
                encoding[name]["chunksizes"] = tuple(max(sizes) for sizes in variable.chunks)
    # One HDF5 file takes one writing process.
    with dask.config.set(scheduler="threads"), _Unfailing(path, "w+") as file:
        try:
            with h5netcdf.File(file, "w") as cube:  # to_netcdf may leave it open after a failure
                store, writer = H5NetCDFStore(cube, mode="w"), ArrayWriter()
                data.dump_to_store(store, encoding=encoding, writer=writer)
                compute(writer.sync(compute=False), label="Writing")
        finally:
            if file.error is not None:
                raise file.error


def _netcdf_attrs(attrs: dict[Any, Any]) -> dict[Any, Any]:
    """Spell as JSON what NetCDF has no type for."""

    def storable(value: Any) -> bool:
        items = value if isinstance(value, list | tuple) else [value]
        texts = all(isinstance(item, str) for item in items)
        numbers = all(isinstance(item, int | float | np.number | np.ndarray) for item in items)
        return (texts or numbers) and not isinstance(value, bool)

    return {k: v if storable(v) else json.dumps(v, default=str) for k, v in attrs.items()}
