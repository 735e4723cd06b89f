"""Opening imagery, with the bands and the ground that are asked for."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from affine import Affine

from fracdask.cube.crs import CrsLike, as_crs, same_crs
from fracdask.cube.decoding import HUGE, BandCoding
from fracdask.cube.grid import Grid, bounds_in
from fracdask.cube.images import make_image
from fracdask.cube.quality import is_ancillary
from fracdask.cube.scale import common_scale
from fracdask.cube.selections import Selection, selection_of
from fracdask.engine.chunks import ChunkSpec
from fracdask.engine.shortcuts import inherit_lineage, remember
from fracdask.errors import InputError, listing, merged_notices, notify
from fracdask.io.image_origins import ImageOrigin
from fracdask.io.imagery.band_choice import BandChoice
from fracdask.io.imagery.discovery import arrange, find_scenes
from fracdask.io.imagery.file_names import parse_times
from fracdask.io.imagery.mosaics import Mosaic, Sequenced, covering_grid
from fracdask.io.imagery.scenes import Scene, grouped
from fracdask.io.imagery.screening import Screening, with_quality_bands
from fracdask.io.imagery.tile_scales import require_alike_codings
from fracdask.io.paths import describe_source, unrolled
from fracdask.io.products.assembling import harmonised
from fracdask.io.vectors import VectorSource, open_area
from fracdask.options import checked
from fracdask.raster.masking import area_bounds, blank_outside, polygon_cover
from fracdask.raster.reprojection import crop_window

_FEW_DATES = 8  # of more, the checks read less than the whole probe


@checked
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
    region: VectorSource | None = None,
    all_touched: bool = False,
    crs: CrsLike = None,
    keep_clouds: bool = False,
    exclude: str | Sequence[str] | None = None,
    cloud_buffer: float = 0,
    quality: str | int | None = None,
    chunks: ChunkSpec = None,
) -> xr.DataArray:
    """Open imagery lazily.

    Parameters
    ----------
    source : path, glob, STAC item, or a list of them
        Rasters that GDAL reads, NetCDF or Zarr, on disk, at ``https://`` or in a bucket; or the
        folder, archive or metadata file of a product such as Sentinel-2, Landsat or MODIS.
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
        only ``scale``, the file's offset is converted to the new unit. Each also overrides
        the checks that refuse a likely wrong scale or offset.
    times : sequence of dates or years, or path, optional
        A date for each file, or for each band of files that hold one band per date; or a table
        with a column of them. By default dates come from the files' metadata or names.
    bounds : (left, bottom, right, top), optional
        Keep the pixels that this box touches. It is in ``crs``, or else in the image's CRS.
        In degrees, a left edge east of the right one spans 180°.
    region : path, GeoDataFrame or shapely geometry, optional
        Crop to these polygons, and make no data of the pixels whose centres are outside them.
    all_touched : bool, default False
        Keep every pixel that ``region`` reaches into, as areas by zone need. Jobs with ``zones``
        do so by default.
    crs : optional
        The CRS of a file that has none, and of ``bounds``.
    keep_clouds : bool, default False
        Do not apply a product's quality layer.
    exclude : str or sequence of str, default ("cloud", "shadow")
        The flags that become no data: "cloud" (with cirrus), "cirrus", "shadow", "haze", "snow",
        "water" and "saturation".
    cloud_buffer : float, default 0
        Also mask the ground within this many metres of excluded cloud and shadow.
    quality : str or int, optional
        The band of the file that holds its mask. Well-known layers such as "SCL" are found
        without it. In any other, all but 0 is cloud.
    chunks : int or (int, int), optional
        Rows and columns of a chunk. By default they follow the file's blocks.

    Returns
    -------
    xarray.DataArray
        float32 on (band, y, x) or (time, band, y, x), with NaN for no data. A series with a quality
        layer has the coordinate ``weight``, which keeps snow and saturation out of statistics
        over time: 1 where good, 0.5 where marginal, and else 0.

    Notes
    -----
    Files. A lone nameless band takes its name from its file, and globs and folders are sorted
    naturally. In ENVI, wavelengths with no unit are micrometres if all are under 100, bands that
    ``bbl`` flags are left out, and reflectance scale factors and gains are applied. South-up grids
    are read as they are. A band tagged as alpha masks where it is 0, unless it is not mostly opaque
    elsewhere, and then it is data.

    No data. Masks, valid ranges and values beyond ±10³⁰ count. A file that declares no value has
    −9999, −32767, −32768, 32767, 65535, −99999, −999999, −2147483647 and the 32-bit limits.

    Sensors. One is known from a product, from a file name that starts with a product's identifier,
    or from its bands: B04, B8A, or B11 and B12 without B10 mean Sentinel-2; SR_B6 or ST_B10 mean
    Landsat 8 and 9; ST_B6, or SR_B1 to SR_B5 with SR_B7, mean Landsat 4 to 7; and sur_refl_b01
    means MODIS. Two sets of bare numbers that fit one sensor are taken to be of that sensor.

    Many files. Bands take the finest of their grids. Files of one footprint and day whose names
    differ in a time or a sequence number make one scene, the latest first. In a mosaic, the first
    file with a valid pixel gives all its bands; others are placed by nearest neighbour, or averaged
    if they are finer. A chunk of a series holds all of time, unless that would decode each block
    more than eight times; ``chunks=256`` keeps it whole.

    Dates. They come from a time coordinate, band names, or tags such as ACQUISITION_DATE, but never
    TIFFTAG_DATETIME. Else they come from the name of the file or its folder: 2020-02-18, 20200218,
    A2020049, doy2020049 or 18Feb2020; 18-02-2020 or 02-18-2020 if only one order fits all the
    files; or a month or a year if every file has one. An acquisition with a time of day, which in a
    name is UTC, takes its local solar day. Dates from ``times`` and from a cube stay as written.

    Products. Sentinel-2 has its ten bands of 10 m and 20 m, less the offset of baseline 04.00, and
    Landsat its reflective ones; ``bands`` reaches the others, and "thermal" gives kelvin. Landsat
    Level 1 stays in digital numbers, and Sentinel-1 in gamma0. MODIS and VIIRS open as HDF on disk,
    or as one raster a layer, named as by NASA, AppEEARS or MODIStsp. One band file by itself is
    read by its own tags, files that already hold floating-point reflectance are not scaled again,
    and of an item that was downloaded in part only the local assets are used. Beside Landsat,
    Sentinel-2 Level-2A gets the band adjustments of HLS to OLI, which has none for B08; TM and ETM+
    stay as they are. Mixed processing levels are refused, as is radar from different orbits. Where
    Earth Search says that an item's offset is still in, the darkest pixels of two whole assets
    decide; if they cannot, the item needs ``offset``.

    Flags. In MOD13 and VNP13, snow is excluded by default too. These layers mask in any file or
    cube:

    - SCL has cloud in 8 to 10, shadow in 3, snow in 11, and no data in 0 and 1.
    - QA60 has cloud in bits 10 and 11.
    - QA_PIXEL has no data in bit 0, cloud in bits 1 to 3, shadow in 4 and snow in 5; QA_RADSAT has
      saturation in bits 0 to 6.
    - HLS's Fmask and FORCE's QAI have cloud in bits 1 and 2, shadow in 3 and snow in 4. No data is
      255 in the first and bit 0 in the second, which has saturation in bit 9.
    - fmask and oa_fmask have no data in 0, cloud in 2, shadow in 3 and snow in 4.
    - state_1km and StateQA have cloud where cloudy or mixed, under average or high cirrus, and in
      bit 10; shadow in bit 2; and snow in bits 12 and 15.
    - SummaryQA and pixel reliability have no data in −1, snow in 2 and cloud in 3.

    NetCDF and Zarr. Variables on y and x are the bands: of a map only its answer, and beside
    variables with time none without. Axes in kilometres, feet and geostationary radians are
    converted, and degrees with no CRS are WGS 84. The coordinates give the place, and may be
    rounded by 5% of a pixel. Unwritten cells are no data, and a valid range is in stored units
    unless integers have a range of floats. Other calendars keep their dates, but a series with 29
    or 30 February of a 360-day year is spread over the real one. A swath opens without a CRS.

    Longitudes. A crop over a global grid's seam is one piece, in the box's longitudes. Coordinates
    that jump from 179° to −179° count on to 181°. A polygon's edge between those two goes round the
    world, so write 181° or cut it. Only grids in degrees wrap, and they refuse a projected polygon
    around a pole.

    Servers. The header of a Cloud Optimized GeoTIFF is fetched once. GDAL fills a short answer with
    zeros in ENVI and other raw formats, so each of their chunks is read twice and compared. The
    signature of an address is left out of messages and results.
    """
    if scale is not None and not (isinstance(scale, Real) and 0 < abs(scale) < np.inf):
        raise InputError(
            f"scale= (--scale) is one number that multiplies stored values, not {scale}."
        )
    numbers = {"nodata": nodata, "offset": offset, "wavelengths": wavelengths}
    for option, value in {**numbers, "resolution": resolution}.items():
        if value is not None and np.asarray(value).dtype.kind not in "iuf":
            raise InputError(f"{option}= takes numbers, not {value!r}.")
    source = unrolled(source)
    name = describe_source(source)
    screening = Screening.of(exclude, cloud_buffer, keep_clouds)
    stated = tuple(key for key, v in (("scale", scale), ("offset", offset)) if v is not None)
    with merged_notices():
        scenes = find_scenes(source, crs)
    if offset is None:
        scenes = [s.settle_offset(s) if s.settle_offset else s for s in scenes]
    scenes = harmonised(scenes, name)
    times = None if times is None else parse_times(times)
    scenes, dated = arrange(scenes, times, name)
    scenes = [with_quality_bands(scene, quality, names) for scene in scenes]
    choice = BandChoice.among(scenes, name, bands, names, wavelengths, resolution)
    if scale is not None and offset is None:
        _tell_offset(choice.applied_to(scenes[0]).codings[0], scale, name)
    if all(map(is_ancillary, choice.bands.names)):  # a quality layer does not mask itself
        screening = Screening((), 0)
    scenes = [choice.applied_to(_overridden(s, nodata, scale, offset)) for s in scenes]
    scenes = [screening.applied_to(scene, dated) for scene in scenes]
    if scale is None:
        require_alike_codings(scenes)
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
    if (area := None if region is None else open_area(region, grid, name)) is not None:
        grid = cropped(grid, area_bounds(area), area.crs, area.attrs["source"], name)
    reading = {"bands": bands, "names": names, "scale": scale, "times": times, **numbers}
    reading |= {"keep_clouds": keep_clouds, "exclude": exclude, "quality": quality}
    depth = len(choice.positions) * sum(max(1, len(step[0].times)) for step in steps)
    origin = ImageOrigin.opened(source, grid, depth, **reading)
    image = _image(steps, dated, grid, choice, chunks, stated, origin)
    scale = common_scale(coding.scale for scene in scenes for coding in scene.codings)
    image.attrs.update(source=name, scale=scale, applied=_applied(steps, choice))
    if stated:
        image.attrs["stated"] = " ".join(stated)
    image.attrs["zero_is_fill"] = int(any(scene.zero_is_fill for scene in scenes))
    if any(offsets := {coding.offset for scene in scenes for coding in scene.codings}):
        image.attrs["applied_offsets"] = sorted(offsets)
    if area is not None:
        whole = image
        inside = polygon_cover(area, grid, image.data.chunks[-2:], name, all_touched=all_touched)
        image = blank_outside(whole, inside)
        if selection := selection_of(whole):
            replace(selection, inside=inside.data).mark(image)
        inherit_lineage(image, whole, inside.data.name)
        image.attrs["applied"].append(f"no data: outside {area.attrs['source']}")
    if not stated and names is None and all(s.recipe == scenes[0].recipe for s in scenes):
        remember(image, "recipe", scenes[0].recipe)
    return image


def _tell_offset(coding: BandCoding, scale: float, source: str) -> None:
    if coding.offset and not np.isclose(scale, coding.scale, atol=0):
        notify(
            f"{source}: with scale={scale:g} in place of {coding.scale:g}, its offset of "
            f"{coding.offset:g} becomes {coding.offset * scale / coding.scale:g}. Set another "
            "with offset= (--offset)."
        )


def _overridden(scene: Scene, nodata: Any, scale: float | None, offset: float | None) -> Scene:
    def change(coding: BandCoding) -> BandCoding:
        if nodata is not None:
            coding = replace(
                coding, nodata=tuple(float(v) for v in np.atleast_1d(nodata) if v == v)
            )
        if scale is not None:
            coding = replace(coding, scale=scale, offset=coding.offset * scale / coding.scale)
        return coding if offset is None else replace(coding, offset=offset)

    return scene.recoded(change)


def _image(
    steps: list[list[Scene]],
    dated: bool,
    grid: Grid,
    choice: BandChoice,
    chunks: ChunkSpec,
    stated: tuple[str, ...],
    origin: ImageOrigin | None,
) -> xr.DataArray:
    first = steps[0][0]
    weighted = any(scene.quality and scene.quality.graded for step in steps for scene in step)
    mosaics = tuple(Mosaic.on(grid, step) for step in steps)
    reader = Sequenced(mosaics, grid, len(choice.positions), weighted, stated, origin)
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
        remember(image, "levels", functools.partial(reader.level, dated))
        remember(image, "bands", functools.partial(reader.levels_of, dated))
        remember(image, "lineage", reader.lineage(data))
        if dated and len(times) == len(steps):
            Selection(reader, np.arange(len(times)), np.arange(reader.bands), chunks).mark(image)
    if not dated and first.tile is not None and len({s.times for s in steps[0]}) == len(times) == 1:
        image = image.assign_coords(time=times[0])
    remember(image, "probe", reader.probe(data.name))
    if dated and len(steps) > _FEW_DATES:
        remember(image, "glimpse", reader.probe(data.name, rough=True))
    return image


def _applied(steps: list[list[Scene]], choice: BandChoice) -> list[str]:
    """Say in sentences what is done to stored values."""
    said = []
    for scene in (scene for step in steps for scene in step):
        said += [f"left out {what}" for what in scene.left_out if choice.usual]
        said += scene.notes
        for dtype, coding in {(p.dtype, c): None for p in scene.parts for c in p.codings}:
            fills = listing(dict.fromkeys(f"{value:.10g}" for value in coding.fills(dtype)))
            if coding.nodata is None and fills:
                said.append(f"no data (assumed): {fills}")
            elif coding.nodata:
                said.append(f"no data: {listing(f'{value:.10g}' for value in coding.nodata)}")
            if coding.valid_range != (-HUGE, HUGE):
                said.append("no data: stored outside {:g} to {:g}".format(*coding.valid_range))
            if (coding.scale, coding.offset) != (1, 0):
                sign = "-" if coding.offset < 0 else "+"
                shift = f" {sign} {abs(coding.offset):g}" if coding.offset else ""
                said.append(f"value = stored × {coding.scale:g}{shift}")
        if scene.zero_is_fill:
            said.append("no data (assumed): 0 in every band")
        if (quality := scene.quality) and quality.masks and quality.exclude:
            rules = [r for _, r in quality.layers if r and r.among([*quality.exclude, "fill"])]
            said += [f"masked: {rule.described(quality.exclude)}" for rule in rules]
            if quality.buffer:
                said.append(f"masked: within {quality.buffer:g} m of cloud and shadow")
        if len({abs(part.grid.transform.a) for part in scene.parts}) > 1:
            said.append("coarser bands are repeated onto the finest grid")
    if (tiles := max(map(len, steps))) > 1:
        said.append(f"mosaic of {tiles} scenes: the first valid pixel wins")
    return list(dict.fromkeys(said))


def cropped(grid: Grid, bounds: Any, crs: CrsLike, what: str, source: str) -> Grid:
    """Keep the pixels that a box touches. Without a ``crs``, the box is in the grid's."""
    box = np.asarray(bounds, np.float64)
    degrees = as_crs(crs) or grid.crs
    in_degrees = box.shape == (4,) and degrees is not None and degrees.is_geographic
    if in_degrees and 180 < box[0] - box[2] < 360:  # across 180°, as GeoJSON and STAC write it
        west = grid.crs and grid.crs.is_geographic and grid.bounds[2] < box[0]
        box = box + np.array([-360, 0, 0, 0] if west else [0, 0, 360, 0])
    if box.shape != (4,) or not (box[0] < box[2] and box[1] < box[3]):
        raise InputError(
            f"{what} must span an area: left, bottom, right, top, not {listing(box.flat)}."
        )
    left, bottom, right, top = box
    area = Grid((1, 1), Affine(right - left, 0, left, 0, bottom - top, top), as_crs(crs))
    window = crop_window(grid, bounds_in(area, grid.crs))
    if window is None:
        raise InputError(
            f"{what} ({listing(f'{v:.8g}' for v in box)}) does not overlap {source} "
            f"({listing(f'{v:.8g}' for v in grid.bounds)}). Check the CRS; for bounds in "
            "longitude and latitude, add crs='EPSG:4326' (--crs)."
        )
    return grid.window(*window)
