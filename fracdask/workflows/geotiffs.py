"""The GeoTIFFs that a job leaves beside its stores, since most GIS programs cannot open Zarr 3."""

from collections.abc import Container, Iterable
from pathlib import Path

import numpy as np
import xarray as xr

from fracdask.cube.maps import ANSWER_DIMS
from fracdask.errors import InputError
from fracdask.io.fingerprints import require_no_input
from fracdask.io.geotiff import band_roles, percent_layers
from fracdask.io.paths import PathLike, is_file, locate
from fracdask.io.stores.store_reader import is_store, open_store
from fracdask.io.writing import write

_WORKING_STORES = ("features.zarr", "segments.zarr")
# Classes have a file to themselves, since a GeoTIFF of several bands has no colour table.
_LABELS, _CONFIDENCE = "labels.zarr", "labels_confidence.tif"


def geotiffs_of(outputs: Iterable[str]) -> dict[str, str]:
    """Name a job's GeoTIFFs, each with the store that it shows."""
    stores = [name for name in outputs if name.endswith(".zarr") and name not in _WORKING_STORES]
    files = {store.removesuffix(".zarr") + ".tif": store for store in stores}
    return files | ({_CONFIDENCE: _LABELS} if _LABELS in stores else {})


def require_own(
    folder: PathLike, geotiffs: dict[str, str], inputs: list[str], earlier: Container[str]
) -> None:
    """Refuse to replace a raster that no job left: people call their own labels.tif too.

    ``earlier`` are the outputs of the last job in the folder.
    """
    for name, store in geotiffs.items():
        file, store = (locate(f"{str(folder).rstrip('/')}/{end}") for end in (name, store))
        require_no_input(file, inputs)
        if is_file(file) and not ((name in earlier or is_store(store)) and band_roles(file)):
            raise InputError(
                f"The job would replace {file}, which no job wrote. Rename it, or choose another "
                "folder."
            )


def write_geotiffs(out: Path, geotiffs: dict[str, str], percent: bool) -> None:
    """Copy the finished stores in a folder to their GeoTIFFs."""
    for name, store in geotiffs.items():
        result = open_store(out / store)
        layers = _raster_layers(result)
        if store == _LABELS:
            layers = [layer for layer in layers if (layer != "label") == (name == _CONFIDENCE)]
        shares = percent_layers(result[layers]) if percent else []
        if shares:  # bytes cannot hold an error or a slope
            layers = [layer for layer in layers if layer in shares or result[layer].dtype == "u1"]
        write(result, out / name, layers=layers, percent=bool(shares))


def _raster_layers(result: xr.Dataset) -> list[str]:
    """List the answer first, and leave out ids, which would double the size of every band."""
    layers = [
        str(name)
        for name, layer in result.data_vars.items()
        if layer.dims[-2:] == ("y", "x")
        and (name == "label" or layer.dtype.kind not in "iu" or np.can_cast(layer.dtype, "f4"))
    ]
    return sorted(layers, key=lambda name: name not in ANSWER_DIMS)
