"""Opening imagery."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.chunks import ChunkSpec
from fracdask.cube.decoding import HUGE, BandCoding
from fracdask.cube.grid import Grid, as_crs, same_crs
from fracdask.cube.images import make_image
from fracdask.cube.masking import blank_outside, polygon_cover
from fracdask.cube.probe import remember_probe
from fracdask.cube.pyramid import offer_levels
from fracdask.cube.scale import common_scale
from fracdask.errors import InputError, listing, notify
from fracdask.io.arranging import arrange, grouped
from fracdask.io.band_choice import BandChoice
from fracdask.io.file_names import parse_times
from fracdask.io.mosaics import Mosaic, Sequenced, covering_grid
from fracdask.io.products.assembling import harmonised
from fracdask.io.regions import cropped, open_region
from fracdask.io.scenes import Scene
from fracdask.io.sources import describe_source, find_scenes, listed

ZERO_IS_FILL = "no data (assumed): 0 in every band"


def open_image(
    source: Any,
    *,
    bands: Sequence[str | int] | None = None,
    names: Sequence[str] | None = None,
    nodata: float | Sequence[float] | None = None,
    scale: float | None = None,
    offset: float | None = None,
    wavelengths: Sequence[float] | None = None,
    resolution: float | Sequence[float] | None = None,
    times: Any = None,
    bounds: Sequence[float] | None = None,
    region: Any = None,
    crs: Any = None,
    keep_clouds: bool = False,
    chunks: ChunkSpec = None,
) -> xr.DataArray:
    """Open imagery lazily.

    Parameters
    ----------
    source : path, glob, STAC item, or a list of them
        Rasters that GDAL reads, NetCDF or Zarr, on disk or at ``https://`` and ``s3://``; or the
        folder, archive or metadata file of a Sentinel-2, Landsat, MOD13Q1 or FORCE product.
        Files on different footprints make a mosaic aligned with the first. On one footprint,
        different dates make ``time`` and the rest are bands.
    bands : sequence of str or int, optional
        The bands to keep, by name or by number from 1.
    names, wavelengths, resolution : sequence, optional
        Names, centre wavelengths and native pixel sizes in metres, in place of the file's.
    nodata : float or sequence of float, optional
        The no-data value, in place of the file's and of the common fill values. NaN means none.
    scale, offset : float, optional
        Stored values become ``value * scale + offset``, in place of the file's own terms. With
        only ``scale``, the file's offset is converted to the new unit.
    times : sequence of dates or years, or path, optional
        A date for each file, or for each band of files that hold one band a date; or a text file
        with one a line. By default dates come from the files' metadata or names.
    bounds : (left, bottom, right, top), optional
        Keep the pixels that this box touches. It is in ``crs``, or else in the image's CRS.
    region : path, GeoDataFrame or shapely geometry, optional
        Crop to these polygons, and make no data of the pixels whose centres are outside them.
    crs : optional
        The CRS of a file that has none, and of ``bounds``.
    keep_clouds : bool, default False
        Do not apply a product's quality layer.
    chunks : int or (int, int), optional
        Rows and columns of a chunk. By default they follow the file's blocks.

    Returns
    -------
    xarray.DataArray
        float32 on (band, y, x) or (time, band, y, x), with NaN for no data. MOD13Q1 has the
        coordinate ``weight``: 1 where good, 0.5 where marginal, and else 0.
    """
    if scale is not None and not (isinstance(scale, Real) and 0 < abs(scale) < np.inf):
        raise InputError(
            f"scale= (--scale) is one number that multiplies stored values, not {scale}."
        )
    numbers = {
        "nodata": nodata,
        "offset": offset,
        "wavelengths": wavelengths,
        "resolution": resolution,
    }
    for option, value in numbers.items():
        if value is not None and np.asarray(value).dtype.kind not in "iuf":
            raise InputError(f"{option}= takes numbers, not {value!r}.")
    source = listed(source)
    name = describe_source(source)
    scenes = harmonised(find_scenes(source, crs), name)
    scenes, dated = arrange(scenes, None if times is None else parse_times(times), name)
    choice = BandChoice.among(scenes, name, bands, names, wavelengths, resolution)
    if scale is not None and offset is None:
        _tell_offset(choice.applied_to(scenes[0]).codings[0], scale, name)
    scenes = [choice.applied_to(_overridden(s, nodata, scale, offset, keep_clouds)) for s in scenes]
    steps = grouped(scenes, lambda scene: scene.times if dated else ())
    steps.sort(key=lambda step: step[0].times)
    grid = covering_grid(scenes)
    if bounds is not None:
        grid = cropped(grid, bounds, crs, "bounds", name)
    elif crs is not None and not same_crs(as_crs(crs), grid.crs):
        raise InputError(
            f"{name} has its own CRS ({grid.crs.name if grid.crs else ''}), and crs= (--crs) is "
            "for files that have none. Leave it out; fd.stack(image, like=...) reprojects."
        )
    if region is not None:
        region = open_region(region, grid)
        grid = cropped(grid, region.total_bounds, region.crs, region.attrs["source"], name)
    image = _image(steps, dated, grid, choice, chunks)
    scale = common_scale(coding.scale for scene in scenes for coding in scene.codings)
    image.attrs.update(source=name, scale=scale, applied=_applied(steps, choice))
    if any(offsets := {coding.offset for scene in scenes for coding in scene.codings}):
        image.attrs["applied_offsets"] = sorted(offsets)
    if region is not None:
        image = blank_outside(image, polygon_cover(region, grid, image.data.chunks[-2:], name))
        image.attrs["applied"].append(f"no data: outside {region.attrs['source']}")
    return image


def _tell_offset(own: BandCoding, scale: float, source: str) -> None:
    if own.offset and not np.isclose(scale, own.scale, atol=0):
        notify(
            f"{source}: with scale={scale:g} in place of {own.scale:g}, its offset of "
            f"{own.offset:g} becomes {own.offset * scale / own.scale:g}. Set another with offset= "
            "(--offset)."
        )


def _overridden(
    scene: Scene, nodata: Any, scale: float | None, offset: float | None, keep_clouds: bool
) -> Scene:
    def change(own: BandCoding) -> BandCoding:
        if nodata is not None:
            own = replace(own, nodata=tuple(float(v) for v in np.atleast_1d(nodata) if v == v))
        if scale is not None:
            own = replace(own, scale=scale, offset=own.offset * scale / own.scale)
        return own if offset is None else replace(own, offset=offset)

    if keep_clouds and scene.quality:
        kept = replace(scene.quality, masks=False) if scene.quality.graded else None
        scene = replace(scene, quality=kept)
    return scene.recoded(change)


def _image(
    steps: list[list[Scene]], dated: bool, grid: Grid, choice: BandChoice, chunks: ChunkSpec
) -> xr.DataArray:
    first = steps[0][0]
    weighted = any(scene.quality and scene.quality.graded for step in steps for scene in step)
    mosaics = tuple(Mosaic.on(grid, step) for step in steps)
    reader = Sequenced(mosaics, grid, len(choice.positions), weighted)
    data, weight = reader.lazy(dated, chunks), None
    if weighted:
        data, weight = data[..., :-1, :, :], data[..., -1, :, :]
    times = np.array([time for step in steps for time in step[0].times], "M8[ns]")
    if dated and len(set(times)) < len(times):
        days, counts = np.unique(times, return_counts=True)
        raise InputError(
            f"{first.source} has the date {str(days[counts.argmax()])[:10]} more than once. Give "
            "distinct dates with times= (--times)."
        )
    image = make_image(data, grid, choice.described(grid), times if dated else None, weight)
    if dated and (np.diff(times) < np.timedelta64(0, "ns")).any():
        image = image.sortby("time").chunk(time=int(data.chunksize[0]))
    else:
        offer_levels(image, functools.partial(reader.level, dated))
    if not dated and first.tile is not None and len({s.times for s in steps[0]}) == len(times) == 1:
        image = image.assign_coords(time=times[0])
    remember_probe(image, reader.probe(data.name))
    return image


def _applied(steps: list[list[Scene]], choice: BandChoice) -> list[str]:
    """Say in sentences what is done to stored values."""
    said = []
    for scene in (scene for step in steps for scene in step):
        said += [note for note in scene.notes if choice.usual or not note.startswith("left out")]
        for dtype, coding in {(p.dtype, c): None for p in scene.parts for c in p.codings}:
            fills = listing(f"{value:.10g}" for value in coding.fills(dtype))
            if coding.nodata is None and fills:
                said.append(f"no data (assumed): {fills}")
            elif coding.nodata:
                said.append(f"no data: {listing(f'{value:.10g}' for value in coding.nodata)}")
            if coding.valid_range != (-HUGE, HUGE):
                said.append("no data: stored outside {:g} to {:g}".format(*coding.valid_range))
            if (coding.scale, coding.offset) != (1, 0):
                shift = f" {'+-'[coding.offset < 0]} {abs(coding.offset):g}" * bool(coding.offset)
                said.append(f"value = stored × {coding.scale:g}{shift}")
        if scene.zero_is_fill:
            said.append(ZERO_IS_FILL)
        if scene.quality and scene.quality.rule and scene.quality.masks:
            said.append(f"masked: {scene.quality.rule.description}")
        if len({abs(part.grid.transform.a) for part in scene.parts}) > 1:
            said.append("coarser bands are repeated onto the finest grid")
    if (tiles := max(map(len, steps))) > 1:
        said.append(f"mosaic of {tiles} scenes: the first valid pixel wins")
    return list(dict.fromkeys(said))
