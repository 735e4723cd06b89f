"""Opening ready-made fraction rasters."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.bands import BAND_FACTS, Bands
from fracdask.cube.cf_values import packing_of
from fracdask.cube.crs import CrsLike, Raster
from fracdask.cube.decoding import COMMON_FILLS
from fracdask.cube.fractions import SUM_TOLERANCE, unit_of_shares
from fracdask.cube.grid import Grid, source_of, with_yx
from fracdask.cube.images import as_image, band_layers
from fracdask.cube.maps import ANSWER_DIMS, COVERAGE, answer_of, as_map, fraction_layer, make_map
from fracdask.cube.provenance import Provenance
from fracdask.cube.scale import MIXED_SCALES
from fracdask.engine.chunks import ChunkSpec
from fracdask.engine.pixels import map_pixels
from fracdask.errors import InputError, listing, notify
from fracdask.io.geotiff import PERCENT, BandRole, band_roles, file_provenance, with_file_provenance
from fracdask.io.imagery.open_image import open_image
from fracdask.io.paths import unrolled
from fracdask.options import checked, listed

_NUMBERS = ("fraction", "quantity")


@checked
def open_fractions(
    source: Any,
    *,
    names: Sequence[str] | None = None,
    nodata: float | Iterable[float] | None = None,
    scale: float | None = None,
    complete: bool | None = None,
    min_coverage: float = 1.0,
    crs: CrsLike = None,
    chunks: ChunkSpec = None,
) -> xr.Dataset:
    """Open a raster with one band per cover, in 0–1 or percent. It is scanned once to tell which.

    Parameters
    ----------
    source : path or sequence of paths
        One file, or one file per cover.
    names : sequence of str, optional
        The covers. By default the bands' names, or the file's.
    nodata : float or sequence of float, optional
        Stored values that mean no data, besides the file's own.
    scale : float, optional
        Brings stored values to 0–1.
    complete : bool, optional
        Whether the bands are all the covers there are, so that a pixel whose sum is under one is
        partly unlabelled. By default they are if most pixels sum to one.
    min_coverage : float, default 1.0
        Pixels with a smaller labelled share are NaN.
    crs, chunks : optional
        As in `open_image`.

    Returns
    -------
    xarray.Dataset
        A lazy map of ``fraction`` and ``coverage``, as from `aggregate`. A GeoTIFF that fracdask
        wrote also gives its other layers, such as ``lower``, ``upper`` and ``applicable``.

    Notes
    -----
    Values above 1.025 are percent. They are an error above 100, beside other covers in 0–1, or
    among values that are mostly 0–1. A pixel that is 0 in every band holds none of the covers, or
    is unlabelled where those are complete.
    """
    source = unrolled(source)
    image = without_codes(
        open_answers(source, names=names, scale=scale, crs=crs, chunks=chunks), nodata
    )
    units = {role.unit for role in band_roles(source) if role.layer == "fraction"}
    if as_computed := complete is None and bool(units):
        complete = False
    if (file_provenance(source) or Provenance()).constraint == "full":
        result = as_fraction_map(image, complete, min_coverage, scale is None)
        if as_computed and PERCENT in units:
            result["fraction"] = _summing_to_one(result["fraction"])
    else:  # a raw solution of `unmix`, which need not be shares
        result = as_map(image.rename(band="cover").drop_vars(BAND_FACTS, errors="ignore"))
    return with_file_layers(result, source, crs=crs, chunks=chunks)


def _summing_to_one(fraction: xr.DataArray) -> xr.DataArray:
    """Rescale the pixels whose sum misses one only by the rounding to whole percent."""
    total = fraction.data.sum(axis=-3, keepdims=True)
    rounded = abs(total - 1) <= 0.00501 * fraction.sizes["cover"]
    return fraction.copy(data=fraction.data / da.where(rounded & (total > 0), total, np.float32(1)))


def open_answers(source: Any, *, names: Any = None, **options: Any) -> xr.DataArray:
    """Open fractions or quantities as an image, in which 0 in every band is an answer.

    Of a map that fracdask wrote with further layers, it has only the answer and any coverage.
    """
    roles = band_roles(source)
    answer = next((role.layer for role in roles if role.layer in _NUMBERS), None)
    if answer is not None:
        image = _every_band(source, roles, options)
        kept = [i for i, role in enumerate(roles) if role.layer == answer]
        own = [roles[i].part or answer for i in kept]
        if names is not None and len(names := listed(names)) != len(own):
            raise InputError(f"{source_of(image)} holds {listing(own)}. Give as many names=.")
        coverage = [i for i, role in enumerate(roles) if role.layer == "coverage"]
        coverage = coverage if answer == "fraction" else []
        image = image.isel(band=kept + coverage)
        image = image.assign_coords(band=[*(names or own), *["coverage"] * len(coverage)])
        if roles[kept[0]].unit == PERCENT and options.get("scale") is None:
            return image.copy(data=image.data / np.float32(100)).assign_attrs(scale=0.01)
        return image
    image = open_image(source, names=names, **options)
    if image.attrs["zero_is_fill"]:
        return open_image(source, names=names, nodata=COMMON_FILLS, **options)
    return image


def with_file_layers(map: xr.Dataset, source: Any, **options: Any) -> xr.Dataset:
    """Give a map the record of its file, and the layers that fracdask wrote beside its answer."""
    roles, layers = band_roles(source), {}
    answer = answer_of(map)
    dim, parts = ANSWER_DIMS[answer], [role.part for role in roles if role.layer == answer]
    others = dict.fromkeys(role.layer for role in roles if role.layer not in map)
    if parts and others:
        image = _every_band(source, roles, options)
        held = map[dim].values.tolist()  # some of the file's own, or new names for them all
        held = held if set(held) <= set(parts) else parts
        for name in others:
            bands = {role.part: i for i, role in enumerate(roles) if role.layer == name}
            role = roles[next(iter(bands.values()))]
            if list(bands) == [""]:
                layers[name] = _as_written(image.variable.isel(band=bands[""]), role)
            elif set(held) <= set(bands):
                values = image.isel(band=[bands[part] for part in held]).rename(band=dim)
                layers[name] = _as_written(values.variable, role)
    return with_file_provenance(map.assign(layers), source)


def _every_band(source: Any, roles: list[BandRole], options: dict[str, Any]) -> xr.DataArray:
    return open_image(source, bands=list(range(1, len(roles) + 1)), **options)


def _as_written(values: xr.Variable, role: BandRole) -> xr.Variable:
    data = values.data / np.float32(100) if role.unit == PERCENT else values.data
    if np.dtype(role.dtype).kind != "f":
        data = da.where(da.isnan(data), role.attrs.get("_FillValue", 0), data).astype(role.dtype)
    return xr.Variable(values.dims, data, {**role.attrs, "grid_mapping": "spatial_ref"})


def without_codes(raster: Raster, nodata: float | Iterable[float] | None) -> xr.DataArray:
    """Normalise a raster, and make no data of further stored values."""
    image = as_image(raster)
    if nodata is None:
        return image
    scale, offsets = image.attrs.get("scale", 1), np.ravel(image.attrs.get("applied_offsets", 0))
    if "scale" not in image.attrs:  # a cube from another library
        scales, offsets = map(
            np.unique, zip(*map(packing_of, band_layers(with_yx(raster))), strict=True)
        )
        scale = scales[0] if scales.size == 1 else MIXED_SCALES
    if scale == MIXED_SCALES or offsets.size > 1:
        raise InputError(f"{source_of(image)} has several scales. Declare its no data in the file.")
    fills = np.atleast_1d(np.asarray(nodata, float)) * scale + offsets
    # Another library may have unpacked the values, and rounded them otherwise.
    slack = 0 if (scale, *offsets) == (1, 0) else 3e-7 * (abs(fills) + abs(offsets))
    unlabelled = da.zeros_like(image.data, bool)
    for low, high in np.array([fills - slack, fills + slack], np.float32).T:
        unlabelled |= (image.data >= low) & (image.data <= high)
    return image.copy(data=da.where(unlabelled, np.float32(np.nan), image.data))


def as_fraction_map(
    image: xr.DataArray,
    complete: bool | None = None,
    min_coverage: float = 1.0,
    may_be_percent: bool = True,
) -> xr.Dataset:
    """Take the bands of a normalised image as covers, as `open_fractions` describes."""
    name, bands, values = source_of(image), Bands.of(image), image.data
    covers = [Path(name).stem] if len(bands) == 1 and bands.anonymous else list(bands.names)
    own = covers.index("coverage") if "coverage" in covers[1:] else None
    if own is not None:
        values, complete = values[..., [cover != "coverage" for cover in covers], :, :], False
        covers.remove("coverage")
    remedy = (
        "Declare codes such as 255 with nodata= (--reference-nodata), or pass scale= to "
        "fd.open_fractions."
    )
    by_cover = da.moveaxis(values, -3, 0)
    unit, mostly_whole = unit_of_shares(by_cover, name, remedy, may_be_percent=may_be_percent)
    if unit == 100:
        notify(f"{name} holds values above 1, taken as percent.")
    complete = mostly_whole and len(covers) > 1 if complete is None else complete
    layers, reading = [fraction_layer(covers), COVERAGE], (unit, own, complete, min_coverage)
    shares = map_pixels(image, _shares, reading, layers, partial=True, strided=True)
    times = image["time"].variable if "time" in image.dims else None
    arrays = [shares[layer.name].data for layer in layers]
    return make_map(Grid.of(image), layers, arrays, times, source=name)


def _shares(pixels: np.ndarray, reading: tuple[int, int | None, bool, float]) -> list[np.ndarray]:
    """Give the fractions and the coverage, which the file may hold in a band of its ``own``."""
    unit, own, complete, min_coverage = reading
    values = (pixels if own is None else np.delete(pixels, own, axis=0)) / np.float32(unit)
    total = values.clip(0, 1, out=values).sum(axis=0)
    coverage, divisor = np.float32(1) if own is None else pixels[own], np.float32(1)
    if complete:
        coverage, divisor = np.where(total >= 1 - SUM_TOLERANCE, np.float32(1), total), total
    coverage = np.where(np.isnan(total), np.float32(0), coverage)
    values /= np.where((coverage > 0) & (coverage >= min_coverage), divisor, np.float32(np.nan))
    return [values, coverage]
