"""Several sensors, resolutions and CRSs on one grid."""

import functools
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands, numbered_names
from fracdask.cube.crs import Raster
from fracdask.cube.grid import Grid, require_comparable, source_of
from fracdask.cube.images import as_image, make_image, weight_of
from fracdask.cube.scale import common_scale
from fracdask.engine.chunks import plan_chunks
from fracdask.engine.windows import whole_window
from fracdask.errors import InputError, notify, require_choice
from fracdask.options import checked
from fracdask.raster.reprojection import Overlay, regrid


@checked
def stack(
    *images: Raster, like: Raster | Grid | None = None, resampling: str | Sequence[str] = "auto"
) -> xr.DataArray:
    """Join the bands of several images on one grid, lazily.

    Parameters
    ----------
    *images : xarray.DataArray or xarray.Dataset
        Images and class maps on any grids. Those without time hold for every date of those with
        it, and dates that not all series have are left out.
    like : xarray.DataArray or xarray.Dataset, optional
        A raster on the grid to use. By default it is the first image's.
    resampling : {"auto", "nearest", "smooth"} or a sequence of them, one an image
        "smooth" averages by area going down, where at least half of a pixel has data, and is
        bilinear going up. "auto" is that for images, and "nearest" for class maps.

    Returns
    -------
    xarray.DataArray
        One image, whose bands keep their native ``resolution``. A name that an earlier image has
        taken gets its image's number, as in ``red_2``.

    Notes
    -----
    Going up, a pixel is no data where the one under its centre is. Integers on (y, x) alone count
    as class maps. Nameless bands are numbered through the stack.
    """
    if len(images) == 1 and isinstance(images[0], list | tuple):
        images = tuple(images[0])
    if not images:
        raise InputError("fd.stack needs at least one image.")
    methods = [resampling] * len(images) if isinstance(resampling, str) else list(resampling)
    if len(methods) != len(images):
        raise InputError(f"resampling has {len(methods)} entries for {len(images)} images.")
    for method in methods:
        require_choice("resampling", method, ("auto", "nearest", "smooth"))
    parts, times = _on_shared_dates([as_image(image) for image in images])
    owner = parts[0] if like is None else like
    grid = Grid.of(owner)
    bands = Bands.joined(_named_apart([Bands.of(part) for part in parts]))
    chunk = _chunk(parts, grid, len(bands))
    dates = next((part.data.chunks[0] for part in parts if part.ndim == 4), None)
    arrays, weights = [], []
    for image, part, method in zip(images, parts, methods, strict=True):
        part_grid = Grid.of(part)
        name = "the grid of like=" if isinstance(owner, Grid) else source_of(owner, "like=")
        require_shared_ground(part_grid, grid, source_of(part), name)
        nearest = method == "nearest" or (method == "auto" and _holds_classes(image))
        data = regrid(part.data, part_grid, grid, nearest, chunk)
        if dates is not None and data.ndim == 3:
            data = da.broadcast_to(data, (sum(dates), *data.shape), (dates, *data.chunks))
        arrays.append(data)
        if (weight := weight_of(part)) is not None:
            weights.append(da.nan_to_num(regrid(weight, part_grid, grid, nearest, chunk)))
    data = da.concatenate(arrays, axis=-3).rechunk({-3: -1})
    weight = functools.reduce(da.minimum, weights) if weights else None
    source = " + ".join(dict.fromkeys(source_of(part) for part in parts))
    scale = common_scale(part.attrs.get("scale", 1) for part in parts)
    image = make_image(data, grid, bands, times, weight, source=source, scale=scale)
    stated = " ".join(part.attrs["stated"] for part in parts if "stated" in part.attrs)
    return image.assign_attrs(stated=stated) if stated else image


def require_shared_ground(grid: Grid, target: Grid, name: str, target_name: str) -> None:
    """Refuse a raster that cannot be placed on ``target``, or that lies beside it."""
    require_comparable(grid, target, name, target_name)
    if Overlay(grid, target).source_window(whole_window(target.shape)) is None:
        raise InputError(f"{name} does not overlap {target_name}. Check the CRS of each.")


def _holds_classes(layer: Raster) -> bool:
    if isinstance(layer, xr.Dataset):
        return all(_holds_classes(v) for v in layer.data_vars.values() if v.ndim >= 2)
    codes = layer.ndim == 2 and layer.dtype.kind in "biu"
    return "flag_values" in layer.attrs or (codes and layer.attrs.get("scale_factor", 1) == 1)


def _on_shared_dates(parts: list[xr.DataArray]) -> tuple[list[xr.DataArray], Any]:
    series = [part for part in parts if part.ndim == 4]
    if not series:
        return parts, next((part["time"].variable for part in parts if "time" in part.coords), None)
    first = series[0]["time"]
    if all(np.array_equal(part["time"], first) for part in series):
        return parts, first.variable
    dates = [part.get_index("time") for part in series]
    shared = functools.reduce(lambda a, b: a.intersection(b), dates)
    names = " and ".join(source_of(part) for part in series)
    if shared.empty:
        raise InputError(
            f"{names} have no date in common. Bring them to the same dates with fd.composite or "
            "fd.by_year, or select one date of each."
        )
    notify(f"Kept the {len(shared)} dates that {names} share, of {max(map(len, dates))}.")
    return _on_shared_dates([part.sel(time=shared) if part.ndim == 4 else part for part in parts])


def _named_apart(groups: list[Bands]) -> list[Bands]:
    """Number nameless bands through the whole stack, and mark names that are already taken."""
    taken: list[str] = []
    renamed = []
    for number, bands in enumerate(groups, 1):
        names = list(bands.names)
        if taken and bands.numbered:
            names = numbered_names(range(len(taken) + 1, len(taken) + len(bands) + 1))
        while set(names) & set(taken):
            names = [f"{name}_{number}" if name in taken else name for name in names]
        taken += names
        renamed.append(bands.renamed(names))
    return renamed


def _chunk(parts: list[xr.DataArray], grid: Grid, bands: int) -> tuple[int, int]:
    """Keep the chunks of an image that is on the grid, unless the stack is far deeper than it."""
    depth = bands * max(part.data.chunksize[0] if part.ndim == 4 else 1 for part in parts)
    planned = plan_chunks(grid.shape, 4 * depth)
    for part in parts:
        *leading, rows, columns = part.data.chunksize
        light = rows * columns <= 4 * planned[0] * planned[1] or depth <= 2 * np.prod(leading)
        if light and Grid.of(part).matches(grid):
            return rows, columns
    return planned
