"""What a job leaves for a GIS, as few open Zarr 3: GeoTIFFs, and areas as polygons."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd
import xarray as xr

from fracdask.cube.maps import ANSWER_DIMS
from fracdask.errors import InputError
from fracdask.io.fingerprints import require_no_input
from fracdask.io.geotiff import band_roles
from fracdask.io.geotiff_writer import number_layers, percent_layers
from fracdask.io.paths import PathLike, is_file, locate
from fracdask.io.stores.store_reader import is_store, open_store
from fracdask.io.tables.zone_outlines import remembering
from fracdask.io.vectors import own_layers
from fracdask.io.writing import write
from fracdask.io.zones import Zones

_WORKING_STORES = ("features.zarr", "segments.zarr")
# Classes have a file to themselves, since a GeoTIFF of several bands has no colour table.
_LABEL_STORES, _CONFIDENCE = ("labels.zarr", "classes.zarr"), "_confidence.tif"
_POLYGONS = "areas.gpkg"


@dataclass(frozen=True)
class GisFiles:
    """The store that each GeoTIFF shows, and the zones of the areas if they have any."""

    geotiffs: dict[str, str]
    zones: Zones | None
    percent: bool

    @classmethod
    def beside(cls, outputs: Sequence[str], zones: Zones | None, percent: bool) -> Self:
        """Plan the files that go with a job's other outputs."""
        geotiffs = {
            store.removesuffix(".zarr") + ending: store
            for store in outputs
            if store.endswith(".zarr") and store not in _WORKING_STORES
            for ending in ((".tif", _CONFIDENCE) if store in _LABEL_STORES else (".tif",))
        }
        return cls(geotiffs, zones if "areas.csv" in outputs else None, percent)

    @property
    def names(self) -> list[str]:
        """The name of each file."""
        return [*self.geotiffs, *([] if self.zones is None else [_POLYGONS])]

    def require_own(self, folder: PathLike, inputs: list[str], earlier: Container[str]) -> None:
        """Refuse to replace a file that no job left: people call their own labels.tif too.

        ``earlier`` are the outputs of the last job in the folder.
        """
        start = str(folder).rstrip("/")
        for name in self.names:
            require_no_input(file := locate(f"{start}/{name}"), inputs)
            if not is_file(file):
                continue
            if name == _POLYGONS:
                is_ours = bool(own_layers(file))
            else:
                of_job = name in earlier or is_store(f"{start}/{self.geotiffs[name]}")
                is_ours = of_job and bool(band_roles(file))
            if not is_ours:
                raise InputError(
                    f"The job would replace {file}, which no job wrote. Rename it, or choose "
                    "another folder."
                )

    def write(self, out: Path, areas: pd.DataFrame | None) -> None:
        """Write the files from the finished stores in a folder."""
        if self.zones is not None and areas is not None:
            write(remembering(self.zones, areas), out / _POLYGONS)
        for name, store in self.geotiffs.items():
            result = open_store(out / store)
            layers = _raster_layers(result)
            if store in _LABEL_STORES:
                layers = [n for n in layers if (n != "label") == name.endswith(_CONFIDENCE)]
            shares = percent_layers(result[layers]) if self.percent else []
            if shares:  # bytes cannot hold an error or a slope
                layers = [n for n in layers if n in shares or result[n].dtype == "u1"]
            write(result, out / name, layers=layers, percent=bool(shares))


def _raster_layers(result: xr.Dataset) -> list[str]:
    """List the answer first. Ids of segments are left out: they would need bands of float64."""
    layers = [name for name in number_layers(result) if name != "segment"]
    return sorted(layers, key=lambda name: name not in ANSWER_DIMS)
