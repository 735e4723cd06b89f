"""The bands and tags of the GeoTIFFs that fracdask writes."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
import xarray as xr

from fracdask.cube.bands import BAND_FACTS, Bands
from fracdask.cube.colours import colours_of
from fracdask.cube.legend import Legend
from fracdask.cube.maps import ANSWER_DIMS
from fracdask.cube.provenance import PROVENANCE, PROVENANCE_TAG, Provenance
from fracdask.errors import InputError, listing
from fracdask.io.cog_writer import Piece, write_cog
from fracdask.io.gdal import GDAL_ERRORS
from fracdask.io.geotiff import FACTS_TAG, LAYER_TAG, PART_TAG, PERCENT
from fracdask.io.imagery.gdal_scenes import DATE_TAG, NAME_TAG
from fracdask.io.planes import Planes, chunk_batches, flat_layers
from fracdask.io.staging import unwritten_error
from fracdask.io.stores.packing import share_layers

_LONGEST_TAG = 4000  # characters; a GIS shows every tag in full
_BAND_TAGS = ("wavelength", "fwhm", "native_resolution")
# The name, type and usage of each column of an attribute table, as GDAL numbers them.
_CATEGORY_FIELDS = (
    *(("Value", "0", "5"), ("Class", "2", "2")),
    *(("Red", "0", "6"), ("Green", "0", "7"), ("Blue", "0", "8")),
)
# Rounded outwards, an interval still holds. The slack absorbs the error of float32.
_OUTWARDS = {"lower": (np.floor, 1e-4), "upper": (np.ceil, -1e-4)}


def write_geotiff(
    data: xr.Dataset, path: Path, layers: Sequence[str] | None = None, percent: bool = False
) -> None:
    """Write ``layers``, by default the answer, as named bands with overviews."""
    answers = [name for name in ANSWER_DIMS if name in data]
    chosen = layers or answers[:1] or number_layers(data)
    flat = flat_layers(data, chosen) if {"y", "x"} <= set(data.dims) else []
    if not flat:
        raise InputError(f"{path.name}: only a raster can be a GeoTIFF. Write this as .csv.")
    if unfit := [part.variable for part in flat if part.variable not in number_layers(data)]:
        raise InputError(
            f"{path.name}: a GeoTIFF holds no dates or text. Leave out {listing(unfit)}."
        )
    flat, shares = _distinctly_named(flat), percent_layers(data) if percent else []
    dtype, fill = _percent_coding(flat, shares, data) if percent else _coding(flat)
    grid, count = flat[0].grid, sum(len(part.names) for part in flat)
    layout = {"interleave": "band", "photometric": "minisblack", "endianness": "little"}
    try:
        with rasterio.open(
            path, "w", "GTiff", 1, 1, count, grid.crs, grid.transform, dtype, fill, **layout
        ) as file:
            _tag(file, data, flat)
            _tag_roles(file, data, flat, shares)
        rasterio.open(path).close()  # GDAL reports no failure on closing
    except (*GDAL_ERRORS, SystemError) as error:  # the last is a failure that GDAL gave no text
        raise unwritten_error(path, error.__cause__ or error) from None
    write_cog(path, grid.shape, count, fill, _pieces(flat, dtype, fill, shares))
    if len(flat) == 1 and flat[0].legend:
        _write_categories(flat[0].legend, colours_of(data, flat[0].legend.covers), count, path)


def number_layers(data: xr.Dataset) -> list[str]:
    """Name the rasters that a GeoTIFF can hold, which those of dates or text are not."""
    rasters = ((name, layer) for name, layer in data.items() if {"y", "x"} <= set(layer.dims))
    return [str(name) for name, layer in rasters if layer.dtype.kind in "biuf"]


def percent_layers(data: xr.Dataset) -> list[str]:
    """Name the layers that can be written as percent."""
    names = [*share_layers(data), *(["spread"] if {"fraction", "spread"} <= set(data) else [])]
    return [name for name in names if data[name].dtype.kind == "f"]


def _distinctly_named(flat: list[Planes]) -> list[Planes]:
    """Put the layer's name before covers if one is called like another band, as 'shade' may be."""
    first, *others = flat
    if Counter(first.names) & Counter(name for part in others for name in part.names):
        names = [f"{first.variable} {name}" for name in first.names]
        dated = [(time, f"{first.variable} {name}") for time, name in first.dated]
        first = replace(first, names=names, dated=dated)
    return [first, *others]


def _coding(flat: list[Planes]) -> tuple[np.dtype, Any]:
    """Choose the one type and no-data value that all bands of a GeoTIFF share."""
    if len(flat) == 1 and flat[0].data.dtype.kind in "iu":
        return flat[0].data.dtype, flat[0].fill
    return np.result_type("f4", *(part.data.dtype for part in flat)), np.nan


def _percent_coding(flat: list[Planes], shares: list[str], data: xr.Dataset) -> tuple[Any, int]:
    others = [part for part in flat if part.variable not in shares]
    unfit = [part.variable for part in others if part.data.dtype not in ("u1", "?")]
    if unfit or len(others) == len(flat):
        raise InputError(
            f"percent= (--percent) is for shares, not {listing(unfit or [flat[0].variable])}. "
            "Choose other layers, or write them without it."
        )
    is_raw = Provenance.of(data).constraint != "full"  # it may be negative, or well over 100%
    return (np.dtype("i2"), -32768) if is_raw else (np.dtype("u1"), 255)


def _as_stored(
    block: np.ndarray, layer: str, missing: Any, stored: np.dtype, fill: Any, percent: bool
) -> np.ndarray:
    """Bring a block to the file's type and no-data value."""
    if not percent:
        return np.where(block == missing, fill, block.astype(stored))
    rounded, slack = _OUTWARDS.get(layer, (np.rint, 0))
    whole = rounded(block * np.float32(100) + np.float32(slack))
    limits = np.iinfo(stored)
    if (beyond := (whole < limits.min) | (whole > limits.max) | (whole == fill)).any():
        raise InputError(f"'{layer}' holds {block[beyond][0]:g}, which is no share for percent=.")
    return np.where(np.isnan(whole), fill, whole).astype(stored)


def _pieces(
    flat: list[Planes], dtype: np.dtype, fill: Any, shares: list[str]
) -> Iterator[list[Piece]]:
    averaged = [part.data.dtype.kind == "f" for part in flat]
    starts = list(itertools.accumulate((len(part.names) for part in flat[:-1]), initial=0))
    stored = []
    for part in flat:
        data, name = part.data, part.variable
        if data.dtype != dtype or (dtype.kind != "f" and part.fill != fill):
            coding = name, part.fill, dtype, fill, name in shares
            data = data.map_blocks(_as_stored, *coding, meta=np.empty((0, 0, 0), dtype))
        stored.append(replace(part, data=data))
    for batch in chunk_batches(stored):
        yield [
            Piece(block, band, window, average)
            for window, blocks in batch
            for block, band, average in zip(blocks, starts, averaged, strict=True)
        ]
        batch.clear()  # or it would outlive the computing of the next


def _tag(file: rasterio.io.DatasetWriter, data: xr.Dataset, flat: list[Planes]) -> None:
    """Keep what validation and the matching of bands and dates need when the file is opened."""
    file.descriptions = [name for part in flat for name in part.names]
    if (legend := flat[0].legend) and file.dtypes in (("uint8",), ("uint16",)):
        colours = colours_of(data, legend.covers)
        rgb = {c: tuple(bytes.fromhex(colours[name][1:])) for c, name in legend.names.items()}
        file.write_colormap(1, rgb)
    if PROVENANCE in data.coords:
        record = json.loads(data[PROVENANCE].attrs["record"])
        if len(json.dumps(record.get("colours"))) > _LONGEST_TAG:  # the bands have them too
            del record["colours"]
        file.update_tags(**{PROVENANCE_TAG: json.dumps(record)})
    if all(part.dated for part in flat):
        pairs = (pair for part in flat for pair in part.dated)
        for index, (time, name) in enumerate(pairs, 1):
            file.update_tags(index, **{DATE_TAG: time, NAME_TAG: name})
    dates = data.sizes.get("time", 1)
    if data.sizes.get("band", 0) * dates == file.count:
        bands = Bands.of(data)
        for tag, fact in zip(_BAND_TAGS, BAND_FACTS, strict=True):
            values = np.tile(getattr(bands, fact), dates)
            for position in np.flatnonzero(np.isfinite(values)):
                file.update_tags(position + 1, **{tag: values[position]})
        if "wavelength" in data.coords:
            file.update_tags(wavelength_units="Nanometers")


def _tag_roles(
    file: rasterio.io.DatasetWriter, data: xr.Dataset, flat: list[Planes], shares: list[str]
) -> None:
    """Say which layer and cover each band of a map is, so that `band_roles` can tell."""
    if "band" in data.dims:
        return
    colours = (
        colours_of(data, list(map(str, np.ravel(data["cover"])))) if "cover" in data.coords else {}
    )
    planes = ((layer, part) for layer in flat for part in layer.parts)
    for index, (layer, part) in enumerate(planes, 1):
        given = data[layer.variable].attrs
        attrs = {key: given[key] for key in ("long_name", "units", "level") if key in given}
        if layer.legend and len(flat) > 1:  # a lone layer's legend is in its attribute table
            attrs |= layer.legend.attrs()
        elif layer.data.dtype.kind in "iu" and layer.fill is not None:
            attrs["_FillValue"] = int(layer.fill)
        facts = json.dumps({"dtype": layer.data.dtype.name, "attrs": attrs}, default=str)
        file.update_tags(index, **{LAYER_TAG: layer.variable, PART_TAG: part, FACTS_TAG: facts})
        if part in colours:
            file.update_tags(index, colour=colours[part])
        if layer.variable in shares:
            file.set_band_unit(index, PERCENT)


def _write_categories(legend: Legend, colours: dict[str, str], bands: int, path: Path) -> None:
    """Name the classes in the side file where GDAL and QGIS look; a TIFF has no place for that."""
    side = Path(f"{path}.aux.xml")  # where GDAL has put a CRS that a TIFF cannot hold
    root = ElementTree.parse(side).getroot() if side.exists() else ElementTree.Element("PAMDataset")
    for number in range(1, bands + 1):
        band = ElementTree.SubElement(root, "PAMRasterBand", band=str(number))
        table = ElementTree.SubElement(band, "GDALRasterAttributeTable", tableType="thematic")
        for index, field in enumerate(_CATEGORY_FIELDS):
            definition = ElementTree.SubElement(table, "FieldDefn", index=str(index))
            for tag, text in zip(("Name", "Type", "Usage"), field, strict=True):
                ElementTree.SubElement(definition, tag).text = text
        for index, (code, name) in enumerate(legend.names.items()):
            row = ElementTree.SubElement(table, "Row", index=str(index))
            for value in (code, name, *bytes.fromhex(colours[name][1:])):
                ElementTree.SubElement(row, "F").text = str(value)
    ElementTree.ElementTree(root).write(side, encoding="utf-8")
