"""The one writer of Zarr stores."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from zarr.codecs import ZstdCodec

import fracdask
from fracdask.cube.execution import compute
from fracdask.io.outputs import staged_output
from fracdask.io.raster import PathLike

FORMAT_VERSION = 1


def write_store(dataset: xr.Dataset, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a dataset to a Zarr store that is whole or absent."""
    dataset = dataset.drop_encoding().copy()
    dataset.attrs.update(
        Conventions="CF-1.10", fracdask_format=FORMAT_VERSION, fracdask_version=fracdask.__version__
    )
    dataset = dataset.chunk({dim: max(sizes) for dim, sizes in dataset.chunksizes.items()})
    encoding: dict[Any, Any] = {}
    for name, layer in dataset.data_vars.items():
        fill = layer.attrs.pop("_FillValue", np.nan if layer.dtype.kind == "f" else None)
        encoding[name] = {"compressors": [ZstdCodec(level=1)]}
        if fill is not None:
            encoding[name].update(fill_value=fill, _FillValue=fill)
    texts = {
        k: v.astype(object) for k, v in dataset.coords.variables.items() if v.dtype.kind == "U"
    }
    with staged_output(path, overwrite) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        job = dataset.assign_coords(texts).to_zarr(scratch, encoding=encoding, compute=False)
        compute(job, label="Writing")


def is_written(dataset: xr.Dataset, path: PathLike) -> bool:
    """Tell whether a finished store is at ``path``."""
    return Path(path, "zarr.json").is_file()


def open_store(path: PathLike) -> xr.Dataset:
    """Open a store lazily."""
    return xr.open_zarr(path, mask_and_scale=False)
