"""Writing Cloud Optimized GeoTIFF, and reading back what its tags keep."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
import xarray as xr

from fracdask.cube.bands import BAND_FACTS, Bands
from fracdask.cube.execution import worker_count
from fracdask.cube.legend import Legend
from fracdask.cube.maps import ANSWER_DIMS, TRAINING_PLACES, answer_of
from fracdask.cube.palette import class_colours
from fracdask.errors import InputError
from fracdask.io.layers import Planes, chunk_batches, flat_layers
from fracdask.io.raster import inspected, locate
from fracdask.io.sources import rasters_in

_KEPT_ATTRS = (TRAINING_PLACES, "constraint", "threshold", "never_shrinks", "of_objects")
_BAND_TAGS = ("wavelength", "fwhm", "native_resolution")


def write_geotiff(data: xr.Dataset, path: Path, layers: Sequence[str] | None = None) -> None:
    """Write ``layers``, by default the answer, as named bands with overviews."""
    answers = [name for name in ANSWER_DIMS if name in data]
    chosen = layers or answers[:1] or list(map(str, data.data_vars))
    flat = flat_layers(data, chosen) if {"y", "x"} <= set(data.dims) else []
    if not flat:
        raise InputError(f"{path.name}: only a raster can be a GeoTIFF. Write this as .csv.")
    codes = len(flat) == 1 and flat[0].data.dtype.kind in "iu"
    plain = path.with_suffix(".plain")  # the COG driver can only copy a finished raster
    with rasterio.Env(GDAL_CACHEMAX=128 * 2**20):
        _write_plain(flat, codes, data, plain)
        rasterio.shutil.copy(
            plain, path, driver="COG", compress="deflate", level=1, predictor="yes",
            resampling="mode" if codes else "average", bigtiff="if_safer",
            num_threads=worker_count(),
        )  # fmt: skip
    plain.unlink()
    if codes and flat[0].legend:
        _write_categories(flat[0].legend, len(flat[0].names), path)


def _write_plain(flat: list[Planes], codes: bool, data: xr.Dataset, path: Path) -> None:
    grid, legend = flat[0].grid, flat[0].legend if codes else None
    names = [name for part in flat for name in part.names]
    dtype = flat[0].data.dtype if codes else np.result_type("f4", *(p.data.dtype for p in flat))
    with rasterio.open(
        path, "w", "GTiff", grid.shape[1], grid.shape[0], len(names), grid.crs, grid.transform,
        dtype, flat[0].fill if codes else np.nan, tiled=True, interleave="band", bigtiff="if_safer",
    ) as file:  # fmt: skip
        file.descriptions = names
        if legend and len(names) == 1 and dtype in ("u1", "u2"):
            colours = class_colours(legend.covers)
            rgb = {c: tuple(bytes.fromhex(colours[name][1:])) for c, name in legend.names.items()}
            file.write_colormap(1, rgb)
        _tag(file, data)
        for window, blocks in chunk_batches(flat):
            if not codes:
                blocks = [_with_nan(b, part) for b, part in zip(blocks, flat, strict=True)]
            spans = tuple((span.start, span.stop) for span in window)
            file.write(np.concatenate(blocks).astype(dtype, copy=False), window=spans)


def _tag(file: rasterio.io.DatasetWriter, data: xr.Dataset) -> None:
    """Keep what validation and band matching need when the file is opened again."""
    for part in (data, *data.data_vars.values()):
        file.update_tags(**{key: part.attrs[key] for key in _KEPT_ATTRS if key in part.attrs})
    if data.sizes.get("band") == file.count:
        bands = Bands.of(data)
        for tag, fact in zip(_BAND_TAGS, BAND_FACTS, strict=True):
            for position in np.flatnonzero(np.isfinite(values := getattr(bands, fact))):
                file.update_tags(position + 1, **{tag: values[position]})
        if "wavelength" in data.coords:
            file.update_tags(wavelength_units="Nanometers")


def with_kept_attrs(data: xr.DataArray | xr.Dataset, source: Any) -> Any:
    """Give an answer read from GeoTIFF the attributes that were kept as the file's tags."""
    if (path := rasters_in(source)[0]).lower().endswith((".tif", ".tiff")):
        with inspected(locate(path)) as file:
            kept = {key: text for key, text in file.tags().items() if key in _KEPT_ATTRS}
        (data if isinstance(data, xr.DataArray) else data[answer_of(data)]).attrs.update(kept)
    return data


def _with_nan(block: np.ndarray, part: Planes) -> np.ndarray:
    return block if block.dtype.kind == "f" else np.where(block == part.fill, np.nan, block)


def _write_categories(legend: Legend, bands: int, path: Path) -> None:
    """Name the classes in the side file where GDAL and QGIS look; a TIFF has no place for them."""
    root = ElementTree.Element("PAMDataset")
    for number in range(1, bands + 1):
        band = ElementTree.SubElement(root, "PAMRasterBand", band=str(number))
        table = ElementTree.SubElement(band, "GDALRasterAttributeTable", tableType="thematic")
        for index, field in enumerate((("Value", "0", "5"), ("Class", "2", "2"))):
            definition = ElementTree.SubElement(table, "FieldDefn", index=str(index))
            for tag, text in zip(("Name", "Type", "Usage"), field, strict=True):
                ElementTree.SubElement(definition, tag).text = text
        for index, entry in enumerate(legend.names.items()):
            row = ElementTree.SubElement(table, "Row", index=str(index))
            for value in entry:
                ElementTree.SubElement(row, "F").text = str(value)
    ElementTree.ElementTree(root).write(f"{path}.aux.xml", encoding="utf-8")
