"""Telling what kind of reference a file holds, and opening it as that."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.execution import compute
from fracdask.cube.legend import Legend
from fracdask.errors import InputError
from fracdask.io import raster
from fracdask.io.class_maps import open_classes
from fracdask.io.fraction_maps import open_fractions
from fracdask.io.images import open_image
from fracdask.io.legends import find_legend
from fracdask.io.store import open_store
from fracdask.io.tables import read_table
from fracdask.io.vectors import open_vectors, split_layer, vector_layers

_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".parquet", ".pq")
_VECTORS = (".shp", ".geojson", ".fgb", ".kml", ".gml", ".geoparquet")
_RASTERS = (".tif", ".tiff", ".vrt", ".jp2", ".img", ".bsq", ".nc", ".zarr")
_MOST_UNNAMED_CODES = 50  # more of them, all within 0–100, are more likely percent


def is_raster(source: Any) -> bool:
    """Tell whether an object or a file is a raster, and not vectors or a table."""
    if not isinstance(source, str | Path):
        return isinstance(source, xr.DataArray | xr.Dataset)
    path, layer = split_layer(source)
    if (suffix := Path(path).suffix.lower()) in (*_TABLES, *_VECTORS, *_RASTERS):
        return suffix in _RASTERS
    if suffix == ".gpkg" and not Path(path).exists():
        return False
    return layer is None and not vector_layers(path)


def open_reference(
    source: raster.PathLike,
    *,
    classes: Mapping[Any, str] | None = None,
    nodata: float | Sequence[float] | None = None,
    crs: Any = None,
    fraction: Sequence[str] = (),
    quantity: Sequence[str] = (),
    min_coverage: float = 1.0,
) -> Any:
    """Open a class map, a map of fractions or quantities, vectors or a table.

    ``fraction`` or ``quantity`` says that a raster is no class map, and names its bands.
    """
    suffix = Path(source).suffix.lower()
    if suffix in _TABLES:
        table = read_table(source)
        table.attrs["source"] = str(source)
        return open_vectors(table, crs=crs) if hasattr(table, "geometry") else table
    if not is_raster(source):
        return open_vectors(source, crs=crs)
    if suffix in (".zarr", ".nc") and not quantity:
        stored = open_store(source) if suffix == ".zarr" else xr.open_dataset(source, chunks={})
        if isinstance(stored, xr.Dataset) and {"fraction", "quantity", "label"} & set(stored):
            return stored.assign_attrs(source=str(source))
    if quantity:
        fill = None if nodata is None else np.ravel(nodata)[0]
        image = open_image(source, names=quantity, nodata=fill, crs=crs)
        layer = image.drop_vars(set(image["band"].coords) & {"wavelength", "fwhm", "resolution"})
        return (
            layer.rename(band="target").to_dataset(name="quantity").assign_attrs(source=str(source))
        )
    if fraction or (classes is None and _holds_fractions(source)):
        return open_fractions(
            source, names=fraction or None, nodata=nodata, crs=crs, min_coverage=min_coverage
        )
    class_map = open_classes(source, classes=classes, nodata=nodata, crs=crs)
    legend = Legend.of(class_map)
    assert legend is not None
    unnamed = [code for code, name in legend.names.items() if name == str(code) and code <= 100]
    if classes is None and len(unnamed) > max(_MOST_UNNAMED_CODES, len(legend.names) - 4):
        raise InputError(
            f"{source} has no legend and {len(unnamed)} values within 0–100, so it may be percent "
            "cover or class codes. Name its cover with fraction= (--fraction NAME), or its codes "
            "with classes= (--classes)."
        )
    return class_map


def _holds_fractions(source: raster.PathLike) -> bool:
    """Tell fractions from codes: several bands, a scale, or values between 0 and 1."""
    with raster.inspected(raster.locate(source)) as dataset:
        if sum(kind.name != "alpha" for kind in dataset.colorinterp) > 1 or dataset.scales[0] != 1:
            return True
        if np.dtype(dataset.dtypes[0]).kind != "f" or find_legend(dataset)[0]:
            return False
    values = open_image(source).data
    between, above = compute(((values > 0) & (values < 1)).any(), (values > 1.02).any())
    return bool(between and not above)
