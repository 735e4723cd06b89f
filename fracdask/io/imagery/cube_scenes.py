"""One NetCDF file or Zarr store, as a scene."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.axes import is_longitude, spatial_axes
from fracdask.cube.cf_values import coding_of, with_declared_sign
from fracdask.cube.crs import CrsLike
from fracdask.cube.dates import as_dates
from fracdask.cube.grid import Grid, with_crs, with_yx
from fracdask.cube.images import band_layers, bands_of_layers
from fracdask.cube.maps import ANSWER_DIMS
from fracdask.cube.provenance import Provenance
from fracdask.engine.windows import Window
from fracdask.errors import InputError, listing, require_choice
from fracdask.io.fingerprints import Fingerprint
from fracdask.io.formats import ZARR_ROOTS, format_of
from fracdask.io.imagery.cf_times import counts_time, with_dates
from fracdask.io.imagery.scenes import Part, Quality, Scene
from fracdask.io.netcdf_lock import one_reader
from fracdask.io.paths import RemoteFile, UnreadableError, locate, shown, unreadable
from fracdask.io.remote import is_remote
from fracdask.io.stores.arrays import served_zarr
from fracdask.io.stores.store_reader import is_store, open_store
from fracdask.io.truncation import require_complete

_PLACES = ("lat", "lon", "latitude", "longitude")
_VARIABLE = re.compile(r"(.+\.(?:nc4?|cdf|zarr)):([^:/\\]+)", re.IGNORECASE)


def split_variable(source: str) -> tuple[str, str | None]:
    """Split ``file.nc:variable``. GDAL's own spelling, after ``NETCDF:``, is left to GDAL."""
    named = None if source.upper().startswith("NETCDF:") else _VARIABLE.fullmatch(source)
    return (locate(named[1]), named[2]) if named else (source, None)


def is_zarr(path: str) -> bool:
    """Tell a Zarr store by its name or its metadata."""
    return format_of(path) == "zarr" or any(Path(path, m).exists() for m in ZARR_ROOTS)


def is_cube(path: str) -> bool:
    """Tell the files that xarray reads better than GDAL does."""
    path, _ = split_variable(path)
    return is_zarr(path) or format_of(path) == "netcdf"


@contextlib.contextmanager
def opened_cube(path: str, **options: Any) -> Iterator[xr.Dataset]:
    """Open a cube with its values as stored; any failure to read it becomes an `InputError`."""
    from obstore.exceptions import BaseError

    undecoded = dict.fromkeys(("mask_and_scale", "decode_times", "decode_timedelta"), False)
    options = {**undecoded, "cache": False, **options}
    if is_zarr(path):
        options["engine"] = "zarr"
    elif not is_remote(path):
        require_complete(path)
    try:
        with xr.open_dataset(_readable(path), **options) as cube:
            cube.encoding["source"] = shown(path)
            yield cube
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, BaseError) as error:
        raise unreadable(path, error) from None


def lazy_cube(source: str, crs: CrsLike = None) -> Any:
    """Open a store as it was written, or any other cube with its values as stored.

    ``crs`` stands in where a raster has none.
    """
    path, variable = split_variable(source)
    if is_zarr(path) and is_store(path):
        cube = _selected(open_store(path), variable, path)
        return cube if crs is None else _placed(cube, crs)
    with opened_cube(locate(path), chunks={}) as cube:  # xarray opens the file again to read it
        return _placed(with_dates(_selected(cube, variable, path), path), crs)


def _selected(cube: Any, variable: str | None, path: str) -> Any:
    """Drop the other rasters, and keep what places them."""
    if variable is None:
        return cube
    cube = cube if isinstance(cube, xr.Dataset) else cube.to_dataset(name=cube.name or "image")
    rasters = [name for name, layer in cube.data_vars.items() if layer.ndim > 1]
    require_choice(f"variable of {path}:", variable, rasters)
    return cube.drop_vars(set(rasters) - {variable})


def _placed(cube: Any, crs: CrsLike) -> Any:
    """Put a raster on y and x. With no CRS of its own or given, longitudes are WGS 84."""
    if (axes := spatial_axes(cube)) is None:
        return cube
    in_degrees = is_longitude(axes[1], cube[axes[1]].variable)
    return with_crs(with_yx(cube), crs or ("EPSG:4326" if in_degrees else None))


def _readable(path: str) -> Any:
    if not is_remote(path):
        return path
    return served_zarr(path) if is_zarr(path) else RemoteFile(path, ahead=2**20)


@dataclass(frozen=True)
class CubePart(Part):
    """Bands of one variable, whose ``dims`` are those of time, band, y and x, or None."""

    variable: str = ""
    dims: tuple[Any, ...] = ()
    consolidated: bool | None = None

    def stored(self, dates: slice, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        low, high = min(self.indexes), max(self.indexes)
        spans = (slice(s.start * self.step, s.stop * self.step, self.step) for s in window)
        wanted = dict(zip(self.dims, (dates, slice(low, high + 1), *spans), strict=True))
        wanted.pop(None, None)
        options = {} if self.consolidated is None else {"consolidated": self.consolidated}
        with (
            one_reader(self.path),
            opened_cube(
                self.path, decode_cf=False, create_default_indexes=False, **options
            ) as cube,
        ):
            block = cube.variables[self.variable].isel(wanted).load()
        self.stamp.require_unchanged()
        values = block.set_dims([dim or f"_{i}" for i, dim in enumerate(self.dims)]).values
        if self.indexes != tuple(range(low, high + 1)):
            values = values[:, np.array(self.indexes) - low]
        return values.astype(self.dtype, copy=False), None


def cube_scene(source: str, crs: CrsLike = None) -> Scene:
    """Read a cube's metadata; ``crs`` stands in where it has none."""
    path, variable = split_variable(source)
    # Opening a store also refuses one that is unfinished or lacks a chunk.
    recipe = Provenance.of(open_store(path)).recipe if is_store(path) else None
    options = {"consolidated": _is_consolidated(path)} if is_zarr(path) else {}
    with opened_cube(path, chunks=-1, **options) as original:
        cube = with_dates(_selected(original, variable, path), path)
        cube = with_yx(_placed(cube, crs))
        grid = Grid.of(cube)
        left_out = _other_variables(cube)
        layers = band_layers(cube.drop_vars(left_out))
        dated = "time" in cube.coords and cube["time"].dtype.kind == "M"
        times = tuple(np.atleast_1d(cube["time"].values).astype("M8[ns]")) if dated else ()
        if "time" in layers[0].dims and not dated:
            times = tuple(as_dates(cube["time"].values, path).values)
        facts = {"stamp": Fingerprint.of_cube(path), **options}
        parts = tuple(_part(path, original, cube, layer, grid, facts) for layer in layers)
        quality = None
        if "weight" in cube.coords and cube["weight"].ndim == layers[0].ndim - 1:
            weight = band_layers(cube["weight"].reset_coords(drop=True))[0]
            weights = _part(path, original, cube, weight, grid, facts)
            quality = Quality(((weights, None),), masks=False)
        unused = (f"the variables {listing(left_out)}",) if left_out else ()
        bands = bands_of_layers(layers, grid)
        return Scene(parts, bands, times, quality, left_out=unused, recipe=recipe)


def _is_consolidated(path: str) -> bool:
    try:
        with opened_cube(path, consolidated=True, decode_cf=False):
            return True
    except UnreadableError:
        return False


def _other_variables(cube: xr.Dataset) -> list[Any]:
    """List the rasters that are not bands: all but a map's answer, or those that lack time."""
    rasters = {name: v for name, v in cube.data_vars.items() if {"y", "x"} <= set(v.dims)}
    # Each pixel's date or place is no measurement.
    facts = [name for name, v in rasters.items() if counts_time(v) or name in _PLACES]
    rasters = {name: v for name, v in rasters.items() if name not in facts}
    answers = [name for name in ANSWER_DIMS if name in rasters]
    bands: list[Any] = answers[:1] or [
        name for name, layer in rasters.items() if "time" in layer.dims
    ]
    return facts + [name for name in rasters if bands and name not in bands]


def _part(
    path: str, original: xr.Dataset, cube: xr.Dataset, layer: xr.DataArray, grid: Grid, facts: Any
) -> CubePart:
    stored = original.variables[layer.name]
    names = dict(zip(cube.variables[layer.name].dims, stored.dims, strict=True))
    band = next((name for dim, name in names.items() if dim not in ("time", "y", "x")), None)
    sizes = stored.encoding.get("preferred_chunks", {})
    layer = with_declared_sign(layer.drop_encoding())
    dtype, coding = layer.dtype, coding_of(layer)
    return CubePart(
        path=path,
        grid=grid,
        block=(sizes.get(names["y"], 1), sizes.get(names["x"], grid.shape[1])),
        dtype=dtype,
        indexes=tuple(range(layer.sizes["band"])),
        codings=(coding,) * layer.sizes["band"],
        variable=str(layer.name),
        dims=(names.get("time"), band, names["y"], names["x"]),
        **facts,
    )
