"""The one place where any cube becomes an image of the data model."""

import functools
import re
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.bands import BAND_FACTS, Bands, numbered_names
from fracdask.cube.cf_values import (
    PACKING_KEYS,
    coding_of,
    with_declared_sign,
    without_stale_coding,
)
from fracdask.cube.decoding import BandCoding, decode
from fracdask.cube.grid import Grid, source_of, with_yx
from fracdask.cube.provenance import Provenance
from fracdask.cube.quality import QualityRule, ancillary_bands, as_codes, rule_named, weight_table
from fracdask.cube.scale import common_scale
from fracdask.cube.selections import keep_selection
from fracdask.engine.chunks import as_dask
from fracdask.engine.pixels import Layer, PixelFunction, map_pixels
from fracdask.engine.shortcuts import inherit_lineage, recall, remember, shortcuts_of
from fracdask.errors import InputError, listing, notify

_KEPT_ATTRS = ("source", "scale", "applied_offsets", "applied", "stated")


def make_image(
    data: Any, grid: Grid, bands: Bands, times: Any = None, weight: Any = None, **attrs: Any
) -> xr.DataArray:
    """Label decoded (band, y, x) or (time, band, y, x) data as an image.

    ``weight`` is the (time, y, x) reliability of each observation, from 0 to 1.
    The attributes in use are ``source`` (for messages), ``scale`` (the factor that stored values
    were multiplied by), ``applied_offsets`` (what was then added, if anything), ``stated`` (which
    of the two the user gave) and ``applied`` (sentences for `info` on what was done to them).
    """
    coords: dict[str, Any] = {**bands.coords(), **grid.coords()}
    if times is not None:
        coords["time"] = times
    dims = ("time", "band", "y", "x")[-data.ndim :]
    if weight is not None:
        coords["weight"] = (tuple(dim for dim in dims if dim != "band"), weight)
    attrs = {**attrs, "_FillValue": np.nan, "grid_mapping": "spatial_ref"}
    image = xr.DataArray(data, coords, dims, attrs=attrs)
    image.name = None  # xarray would take the dask array's
    return image


def blank_like(image: xr.DataArray) -> xr.DataArray:
    """Stand in for a normalised image, with its grid and times and nothing to compute."""
    data, bands = da.ones_like(image.data[..., :1, :, :]), Bands.of(image).take([0])
    times = image["time"].variable if "time" in image.dims else None
    return make_image(data, Grid.of(image), bands, times, source=image.attrs.get("source"))


def weight_of(image: xr.DataArray | xr.Dataset) -> da.Array | None:
    """Return the reliability that an image carries, on (time, y, x) or (y, x)."""
    dims = [dim for dim in ("time", "y", "x") if dim in image.dims]
    if "weight" not in image.coords or not set(image["weight"].dims) <= set(dims):
        return None
    weight = image.coords.variables["weight"]
    return as_dask(weight.set_dims({dim: image.sizes[dim] for dim in dims}).data)


def screened(image: xr.DataArray) -> xr.DataArray:
    """Make gaps of the observations in a normalised image that have no weight, such as snow."""
    if (weight := weight_of(image)) is None:
        return image
    result = image.copy(data=da.where(weight[..., None, :, :] > 0, image.data, np.float32(np.nan)))
    remember(result, "probe", recall(image, "probe"))
    inherit_lineage(result, image, "screened")
    return result


def as_image(cube: xr.DataArray | xr.Dataset) -> xr.DataArray:
    """Normalise a cube from anywhere: lazy float32, NaN for no data, all bands in each chunk.

    Takes numpy or dask data, dimensions in any order, and bands as a dimension or as variables.
    """
    cube = with_yx(cube)
    grid = Grid.of(cube)
    attrs = {key: cube.attrs[key] for key in _KEPT_ATTRS if key in cube.attrs}
    if "source" in cube.encoding:
        attrs.setdefault("source", cube.encoding["source"])
    parts = band_layers(cube)
    data, bands = _decoded(parts), bands_of_layers(parts, grid)
    times = parts[0]["time"].variable if "time" in parts[0].dims else None
    attrs |= _packing(parts)
    weight = weight_of(cube)
    # What `open_image` gives holds such layers only if they were asked for.
    if "applied" not in attrs and (ancillary := ancillary_bands(bands.names)):
        notify(
            f"{source_of(cube)}: left out layers of quality and angles: "
            f"{listing(bands.names[i] for i in ancillary)}."
        )
        data, bands, weight = _without_ancillary(data, bands, weight, ancillary)
    image = make_image(data, grid, bands, times, weight, **attrs)
    if "time" in cube.coords and cube["time"].ndim == 0:
        image = image.assign_coords(time=cube["time"].variable)
    image.encoding.update(shortcuts_of(cube))
    keep_selection(image)
    if isinstance(cube, xr.DataArray) and (recipe := recall(cube, "recipe")):
        image = Provenance(recipe=recipe).attach(image)
    return image


def _packing(parts: list[xr.DataArray]) -> dict[str, Any]:
    """Record the scale and offsets of packed layers, as `open_image` does those of a file."""
    scales = {float(part.attrs.get("scale_factor", 1)) for part in parts}
    offsets = {float(part.attrs.get("add_offset", 0)) for part in parts}
    packing: dict[str, Any] = {} if scales == {1} else {"scale": common_scale(scales)}
    return packing | ({"applied_offsets": sorted(offsets)} if any(offsets) else {})


def _without_ancillary(
    data: da.Array, bands: Bands, weight: da.Array | None, ancillary: list[int]
) -> tuple[da.Array, Bands, da.Array | None]:
    """Take some layers out of the bands, and mask by those that are well-known quality layers."""
    kept = [i for i in range(len(bands)) if i not in ancillary]
    values = data[..., kept, :, :].rechunk({data.ndim - 3: -1})
    for position in ancillary:
        if rule := rule_named(bands.names[position]):
            rated = data[..., position, :, :].map_blocks(
                functools.partial(_weights, rule=rule), dtype="f4"
            )
            values = da.where(rated[..., None, :, :] < 0, np.float32(np.nan), values)
            if data.ndim == 4:
                weight = da.maximum(rated if weight is None else da.minimum(weight, rated), 0)
    return values, bands.take(kept), weight


def _weights(codes: np.ndarray, rule: QualityRule) -> np.ndarray:
    return weight_table(rule, rule.usual)[as_codes(codes)]


def map_bands(
    image: xr.DataArray, function: PixelFunction, payload: Any, bands: Bands, **options: Any
) -> xr.DataArray:
    """Map a function that gives other ``bands`` over a normalised image, as `map_pixels` does."""
    layers = [Layer("image", "band", bands.names)]
    mapped = map_pixels(image, function, payload, layers, **options)["image"]
    result = make_image(mapped.data, Grid.of(image), bands, source=source_of(image))
    if "time" in image.coords:
        result = result.assign_coords(time=image["time"].variable)
    if "weight" in image.coords:
        weight = image["weight"].variable
        if weight.chunks:
            weight = weight.chunk({dim: result.chunksizes[dim] for dim in weight.dims})
        result = result.assign_coords(weight=weight)
    inherit_lineage(result, mapped)
    return result


def band_layers(cube: xr.DataArray | xr.Dataset) -> list[xr.DataArray]:
    """Return the variables of a cube on y and x that hold bands, each as (..., band, y, x)."""
    if isinstance(cube, xr.DataArray):
        return [_with_band_dimension(cube)]
    layers = [layer for layer in cube.data_vars.values() if {"y", "x"} <= set(layer.dims)]
    if not layers:
        raise InputError(f"{source_of(cube)} has no variable on the dimensions y and x.")
    parts = [_with_band_dimension(layer) for layer in layers]
    if len({part.sizes.get("time") for part in parts}) > 1:
        raise InputError(
            f"{source_of(cube)} mixes variables with and without time. Select those to use, "
            "or combine them with fd.stack."
        )
    return parts


def _with_band_dimension(layer: xr.DataArray) -> xr.DataArray:
    others = [dim for dim in layer.dims if dim not in ("time", "y", "x")]
    if len(others) > 1 or layer.dtype.kind not in "biuf":
        raise InputError(
            f"{source_of(layer)} is {layer.dtype} on {layer.dims}. An image holds numbers on "
            "y and x, with at most a band and a time dimension. Select the part to use."
        )
    if not others:
        if "band" not in layer.coords:
            name = layer.name or 1
            if re.fullmatch(r"band_\d+", str(name)):  # rioxarray's band_as_variable
                name = layer.attrs.get("long_name") or name
            layer = layer.assign_coords(band=name)
        facts = [fact for fact in BAND_FACTS if fact in layer.coords]
        layer = layer.expand_dims("band")
        layer = layer.assign_coords({f: layer[f].expand_dims("band").variable for f in facts})
    elif others[0] != "band":
        layer = layer.drop_vars("band", errors="ignore")
        if others[0] == "wavelength":
            layer = layer.swap_dims(wavelength="band")
        else:
            layer = layer.rename({others[0]: "band"})
    return without_stale_coding(layer).transpose(..., "band", "y", "x")


def unpacked(layer: xr.DataArray) -> xr.DataArray:
    """Apply the no data, range and scale that a layer from elsewhere still has as attributes."""
    layer = with_declared_sign(without_stale_coding(layer))
    coding = coding_of(layer)
    if coding in (BandCoding(), BandCoding(nodata=())):
        return layer
    low, high = map(np.float64, coding.valid_range)
    values = layer.where(~layer.isin(coding.fills(layer.dtype)) & (layer >= low) & (layer <= high))
    values = values * coding.scale + coding.offset
    values.attrs = {key: value for key, value in layer.attrs.items() if key not in PACKING_KEYS}
    return values


def _decoded(parts: list[xr.DataArray]) -> da.Array:
    parts = [with_declared_sign(part) for part in parts]
    arrays, codings = [as_dask(part.data) for part in parts], [coding_of(part) for part in parts]
    if len({array.dtype for array in arrays}) > 1:
        arrays = [_decoded([part]) for part in parts]
        codings = [BandCoding(nodata=())] * len(parts)
    data = arrays[0] if len(arrays) == 1 else da.concatenate(arrays, axis=-3)
    if data.numblocks[-3] > 1:
        data = data.rechunk({data.ndim - 3: -1})
    if data.dtype == np.float32 and set(codings) == {BandCoding(nodata=())}:
        return data
    each = (c for c, part in zip(codings, parts, strict=True) for _ in range(part.sizes["band"]))
    # As an argument, dask would search each of hundreds of codings for collections.
    decoder = functools.partial(decode, codings=tuple(each))
    return data.map_blocks(decoder, meta=np.empty((0,) * data.ndim, "f4"))


def bands_of_layers(parts: list[xr.DataArray], grid: Grid) -> Bands:
    """Describe the bands of `band_layers`."""
    described = [Bands.of(part) for part in parts]
    names = [
        name
        for part, described_bands in zip(parts, described, strict=True)
        for name in _names(part, described_bands)
    ]
    if len(set(names)) < len(names):
        names = numbered_names(range(1, len(names) + 1))
    bands = Bands.joined(described).renamed(names).in_nanometres()
    return bands.recognised().on_pixels_of(grid.resolution)


def _names(part: xr.DataArray, bands: Bands) -> list[str]:
    """Name bands by their labels, or where those are numbers by rioxarray's ``long_name``."""
    if "band" not in part.coords or part["band"].dtype.kind not in "iu":
        return [name.strip("'\" ") for name in bands.names]
    numbers = part["band"].values
    described = np.atleast_1d(part.attrs.get("long_name", []))
    # The attribute does not follow a selection of bands, so it is indexed by band number.
    if described.size and numbers.min() >= 1 and numbers.max() <= described.size and all(described):
        return [str(described[number - 1]).strip("'\" ") for number in numbers]
    return numbered_names(numbers)
