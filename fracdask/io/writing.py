"""Writing any result to the format that its path names."""

from pathlib import Path

import xarray as xr

from fracdask.errors import require_choice
from fracdask.io.raster import PathLike
from fracdask.io.store import write_store


def write(data: xr.Dataset | xr.DataArray, path: PathLike, *, overwrite: bool = False) -> None:
    """Compute a result and write it, whole or not at all.

    Parameters
    ----------
    data : xarray.Dataset or xarray.DataArray
        A map, an image or samples.
    path : path
        Ends in ``.zarr``.
    overwrite : bool, default False
        Replace an earlier result, once the new one is complete.
    """
    require_choice("kind of output", Path(path).suffix.lower(), [".zarr"])
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=data.name or "image")
    write_store(data, path, overwrite=overwrite)
