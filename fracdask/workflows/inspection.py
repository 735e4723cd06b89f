"""What a file holds, and what fracdask does to it on reading."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pyproj import CRS

from fracdask.cube.bands import Bands
from fracdask.cube.class_maps import as_class_map
from fracdask.cube.crs import crs_name, crs_of, crs_title
from fracdask.cube.grid import Grid
from fracdask.cube.images import as_image
from fracdask.cube.legend import Legend
from fracdask.cube.maps import ANSWER_DIMS, answer_in
from fracdask.errors import InputError
from fracdask.io import gdal
from fracdask.io.formats import TABLE_FORMATS, format_of
from fracdask.io.geotiff import BandRole, band_roles
from fracdask.io.imagery.cube_scenes import is_cube, lazy_cube
from fracdask.io.imagery.open_image import open_image
from fracdask.io.legends import find_legend
from fracdask.io.open_classes import open_classes
from fracdask.io.paths import UnreadableError, describe_source, locate, unrolled
from fracdask.io.spectra.instruments import read_instrument_file
from fracdask.io.spectra.open_library import open_library
from fracdask.io.stores.store_reader import is_store, open_store
from fracdask.io.tables.table_reader import read_table
from fracdask.io.vectors import is_raster, open_vectors, split_layer, vector_layers
from fracdask.models.model import Model, open_model
from fracdask.options import with_options_of

Facts = dict[str, Any]
_PRODUCT_METADATA = re.compile(r"_MTL\.txt$", re.IGNORECASE)


@with_options_of(open_image)
def info(source: Any, **options: Any) -> Facts:
    """Describe a file or an object from its metadata.

    Parameters
    ----------
    source : path, or anything that `open_image` takes, or what fracdask has opened
        Imagery, a product, a class map, a store, a spectral library, vectors, a table or a model.
    **options
        Those of `open_image`.

    Returns
    -------
    dict
        Plain data. ``kind`` says what it is. A raster has its size, CRS, pixel size, bounds,
        bands, dates and any legend, and ``applied`` says what is done to it on reading.
        ``crs`` is an EPSG code where there is one, and then ``crs_name`` says it in words.
    """
    if isinstance(source, list | tuple) and len(source) == 1:
        (source,) = source
    if isinstance(source, xr.DataArray | xr.Dataset | pd.DataFrame | Model):
        return _describe(source)
    source = unrolled(source)
    named = {"source": describe_source(source)}
    path = locate(source) if isinstance(source, str | os.PathLike) else None
    try:
        if path and not options and (opened := _open_other(path)) is not None:
            return {**named, **_describe(opened)}
        facts = {**named, **_describe(open_image(source, **options))}
    except InputError:
        if not path or options:
            raise
        for reader in _further_readers(path):
            with contextlib.suppress(InputError):
                return {**named, **_describe(reader(path))}
        raise
    if path and len(facts["bands"]) == 1 and (legend := _legend_of(path)):
        facts.update(kind="class map", legend=legend)
    elif path and Path(path).is_file() and not options:
        facts |= _written_map_facts(band_roles(path))
    return facts


def _open_other(path: str) -> Any:
    """Open what by its name is not imagery; give None for what may be."""
    file, _ = split_layer(path)
    suffix, kind = Path(file).suffix.lower(), format_of(file)
    if kind == "model":
        return open_model(path)
    if kind in ("library", "spectrum"):
        return open_library(path)
    if kind in TABLE_FORMATS and suffix != ".txt":  # which may be a product's metadata
        return read_table(path)
    if is_cube(path):
        if is_store(path):
            return open_store(path)
        cube = lazy_cube(path)
        return cube if "sample" in cube.dims or answer_in(cube) else None
    if not Path(file).is_file() or suffix in (".json", ".xml", ".txt", ".zip") or is_raster(path):
        return None
    return _open_layers(path)


def _open_layers(path: str) -> Any:
    if split_layer(path)[1] is None and len(layers := vector_layers(path)) > 1:
        return {"kind": "vectors", "layers": layers}
    return open_vectors(path)


def _further_readers(path: str) -> list[Callable[[str], Any]]:
    """List the readers that may open what is no image."""
    if is_cube(path):
        return [open_classes]
    if format_of(path) in ("geotiff", "virtual", "model"):
        return []
    if path.lower().endswith(".txt") and not _PRODUCT_METADATA.search(path):
        return [_open_spectrum, read_table]
    return [_open_layers, open_library]


def _open_spectrum(path: str) -> xr.DataArray:
    if read_instrument_file(Path(path), "utf-8-sig") is None:  # a table of anything
        raise InputError(f"{path} is not a spectrometer's file.")
    return open_library(path)


def _written_map_facts(roles: list[BandRole]) -> Facts:
    """Describe the GeoTIFF of a map as its store would be; nothing for another raster."""
    for answer, dim in ANSWER_DIMS.items():
        if dim and (parts := [role.part for role in roles if role.layer == answer]):
            layers = list(dict.fromkeys(role.layer for role in roles))
            return {"kind": "map", "layers": layers, f"{dim}s": parts}
    return {}


def _legend_of(path: str) -> dict[int, str]:
    if not Path(path).is_file() or is_cube(path):
        return {}
    try:
        with gdal.opened(path) as dataset:
            return dict(find_legend(dataset).names)
    except UnreadableError:  # a product's metadata file
        return {}


def _describe(thing: Any) -> Facts:
    if isinstance(thing, dict):
        return thing
    if isinstance(thing, Model):
        facts: Facts = {"learner": thing.learner, "answer": thing.answer, "names": thing.names}
        return {"kind": "model", **facts, **_band_facts(thing.bands)}
    if isinstance(thing, pd.DataFrame):
        return _table_facts(thing)
    if "spectrum" in thing.dims:
        covers = pd.Series(thing["cover"].values).value_counts(sort=False).to_dict()
        facts = {"shape": dict(thing.sizes), "covers": covers}
        return {"kind": "library", **facts, **_band_facts(Bands.of(thing))}
    if "sample" in thing.dims:
        facts = {"shape": dict(thing.sizes), **_crs_facts(crs_of(thing))}
        bands = _band_facts(Bands.of(thing)) if "band" in thing.dims else {}
        return {"kind": "samples", **facts, **_answer_facts(thing), **bands}
    if isinstance(thing, xr.Dataset) and answer_in(thing) == "label" and "label" not in thing:
        thing = as_class_map(thing, dated=True)
    if isinstance(thing, xr.Dataset) and set(ANSWER_DIMS) & set(thing.data_vars):
        return {"kind": "map", **_raster_facts(thing), **_answer_facts(thing)}
    if isinstance(thing, xr.DataArray) and (legend := Legend.of(thing)):
        return {"kind": "class map", **_raster_facts(thing), "legend": dict(legend.names)}
    image = as_image(thing)
    applied = {"applied": list(image.attrs.get("applied", ()))}
    return {"kind": "image", **_raster_facts(image), **_band_facts(Bands.of(image)), **applied}


def _crs_facts(crs: CRS | None) -> Facts:
    facts = {"crs": crs_name(crs)}
    if crs is not None and (title := crs_title(crs)) != facts["crs"]:
        facts["crs_name"] = title
    return facts


def _raster_facts(data: xr.DataArray | xr.Dataset) -> Facts:
    grid = Grid.of(data)
    facts: Facts = {
        "shape": dict(data.sizes),
        **_crs_facts(grid.crs),
        "pixel_size": [abs(grid.transform.a), abs(grid.transform.e)],
        "bounds": list(grid.bounds),
    }
    if "time" in data.coords:
        facts["dates"] = [str(time)[:10] for time in np.atleast_1d(data["time"].values)]
    return facts


def _band_facts(bands: Bands) -> Facts:
    facts: Facts = {"bands": list(bands.names)}
    for name, values in (("wavelengths", bands.wavelength), ("resolution", bands.resolution)):
        if np.isfinite(values).any():
            facts[name] = [None if np.isnan(value) else value for value in values.tolist()]
    return facts


def _answer_facts(data: xr.Dataset) -> Facts:
    facts: Facts = {"layers": [str(name) for name in data.data_vars]}
    for dim in set(ANSWER_DIMS.values()) & set(data.dims):
        facts[f"{dim}s"] = data[dim].values.tolist()
    if "label" in data and (legend := Legend.of(data["label"])):
        facts["legend"] = dict(legend.names)
    return facts


def _table_facts(table: pd.DataFrame) -> Facts:
    columns = {
        str(name): "number" if pd.api.types.is_numeric_dtype(values) else "text"
        for name, values in table.items()
        if values.dtype != "geometry"
    }
    if not hasattr(table, "total_bounds"):
        return {"kind": "table", "rows": len(table), "columns": columns}
    return {
        "kind": "vectors",
        "geometries": table.geom_type.value_counts().to_dict(),
        **_crs_facts(table.crs),
        "bounds": table.total_bounds.tolist(),
        "columns": columns,
    }
