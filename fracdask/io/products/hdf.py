"""Layers of HDF4 and HDF5 files as parts of scenes, and the grids of HDF-EOS."""

import contextlib
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine

from fracdask.cube.bands import Bands
from fracdask.cube.crs import as_crs
from fracdask.cube.decoding import BandCoding
from fracdask.cube.grid import Grid
from fracdask.engine.windows import Window
from fracdask.errors import InputError
from fracdask.io.fingerprints import Fingerprint
from fracdask.io.imagery.scenes import Part, Scene
from fracdask.io.paths import unreadable

_HDF4_LOCK = threading.Lock()  # the library keeps global state
_SINUSOIDAL = "+proj=sinu +R=6371007.181 +units=m"


def _require_on_disk(path: str) -> None:
    if ("://" in path or path.startswith("/vsi")) and not Path(path).exists():
        raise InputError(f"{path} is HDF, which is read from disk. Download or unpack it.")


@contextlib.contextmanager
def opened_hdf5(path: str) -> Iterator[Any]:
    """Open an HDF5 file; a failure, or a lack of what its product has, becomes an `InputError`."""
    import h5py

    _require_on_disk(path)
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError) as error:
        raise unreadable(path, error) from None


@contextlib.contextmanager
def opened_hdf4(path: str) -> Iterator[Any]:
    """Open an HDF4 file's datasets; a failure becomes an `InputError`."""
    try:
        from pyhdf.error import HDF4Error
        from pyhdf.SD import SD
    except ImportError:
        raise InputError(
            f"{path} is HDF4, which needs an extra: pip install 'fracdask[hdf4]'."
        ) from None
    _require_on_disk(path)
    with _HDF4_LOCK:
        try:
            file = SD(path)
            try:
                yield file
            finally:
                file.end()
        except InputError:
            raise
        except (HDF4Error, ValueError) as error:
            raise unreadable(path, error) from None


def stepped(window: Window, step: int, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Turn a window of a coarsened grid into slices of the whole one."""
    rows, columns = (
        slice(int(span.start * step), int(min(span.stop * step, size)), step)
        for span, size in zip(window, shape, strict=False)
    )
    return rows, columns


@dataclass(frozen=True)
class HdfPart(Part):
    """One (y, x) layer of an HDF4 or HDF5 file, or bands of an HDF5 cube on (y, band, x)."""

    layer: str = ""

    def stored(self, dates: slice, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        values = self._read(window)
        self.stamp.require_unchanged()
        return values, None

    def _read(self, window: Window) -> np.ndarray:
        if self.path.lower().endswith(".hdf"):
            with opened_hdf4(self.path) as file:
                layer = file.select(self.layer)
                try:
                    rows, columns = stepped(window, self.step, layer.info()[2])
                    values = layer[rows.start : rows.stop, columns.start : columns.stop]
                finally:
                    layer.endaccess()
            return np.atleast_2d(values)[None, None, :: self.step, :: self.step]
        with opened_hdf5(self.path) as file:
            layer = file[self.layer]
            rows, columns = stepped(window, self.step, (layer.shape[0], layer.shape[-1]))
            if layer.ndim == 2:
                return layer[rows, columns][None, None]
            low = min(self.indexes)
            cube = layer[rows, low : max(self.indexes) + 1, columns]
        return cube.transpose(1, 0, 2)[np.array(self.indexes) - low][None]


def _eos_grids(structure: str, path: str) -> dict[str, Grid]:
    """Read the grid of each layer from the text 'StructMetadata.0'."""
    grids: dict[str, Grid] = {}
    for text in structure.split("GridName=")[1:]:
        facts = dict(re.findall(r"(\w+)=\(?([^()\n]*)", text))
        if not facts.get("Projection", "").endswith("SNSOID"):
            raise InputError(f"{path} is not on the sinusoidal grid. Convert it to GeoTIFF.")
        (left, top), (right, bottom) = (
            map(float, facts[key].split(",")) for key in ("UpperLeftPointMtrs", "LowerRightMtrs")
        )
        rows, columns = int(facts["YDim"]), int(facts["XDim"])
        transform = Affine((right - left) / columns, 0, left, 0, (bottom - top) / rows, top)
        grid = Grid((rows, columns), transform, as_crs(_SINUSOIDAL))
        grids |= dict.fromkeys(re.findall(r'DataFieldName="([^"]+)"', text), grid)
    return grids


def eos_layers(path: str) -> dict[str, Scene]:
    """Describe each gridded layer of a MODIS or VIIRS file as a scene of stored numbers."""
    found: dict[str, tuple[str, np.dtype]] = {}
    if path.lower().endswith(".hdf"):
        with opened_hdf4(path) as file:
            structure = file.attributes().get("StructMetadata.0", "")
            for name, (_, shape, kind, _) in file.datasets().items():
                if len(shape) == 2 and kind in _HDF4_TYPES:
                    found[name] = name, np.dtype(_HDF4_TYPES[kind])
    else:
        with opened_hdf5(path) as file:
            structure = bytes(file["HDFEOS INFORMATION/StructMetadata.0"][()]).decode("latin-1")
            for grid in file["HDFEOS/GRIDS"].values():
                found |= {n: (v.name, v.dtype) for n, v in grid["Data Fields"].items()}
    grids, version = _eos_grids(structure, path), Fingerprint.of_cube(path)
    scenes = {}
    for name in found.keys() & grids.keys():
        # A layer is compressed whole, so a chunk of it costs as much as all of it.
        grid, (layer, dtype) = grids[name], found[name]
        part = HdfPart(path, version, grid, grid.shape, dtype, (0,), (BandCoding(()),), layer=layer)
        scenes[name] = Scene((part,), Bands.named([name]))
    return scenes


# The codes of HDF4's number types, DFNT_*.
_HDF4_TYPES = {5: "f4", 6: "f8", 20: "i1", 21: "u1", 22: "i2", 23: "u2", 24: "i4", 25: "u4"}
