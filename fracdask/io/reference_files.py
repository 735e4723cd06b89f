"""Telling what kind of reference a file holds, and opening it as that."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.execution import compute
from fracdask.cube.grid import Grid, Raster, source_of
from fracdask.cube.images import as_image
from fracdask.cube.legend import legend_of
from fracdask.cube.maps import ANSWER_DIMS, Layer, make_map
from fracdask.errors import InputError, listing
from fracdask.io import raster
from fracdask.io.class_maps import open_classes
from fracdask.io.cube_scenes import is_cube, lazy_cube
from fracdask.io.fraction_maps import as_fraction_map, open_answers, without_codes
from fracdask.io.geotiff import with_kept_attrs
from fracdask.io.images import open_image
from fracdask.io.legends import find_legend
from fracdask.io.sources import rasters_in
from fracdask.io.tables import PLAIN_SUFFIXES, column_key, read_table
from fracdask.io.vectors import open_vectors, split_layer, vector_layers

_VECTORS = (".shp", ".geojson", ".fgb", ".kml", ".gml")
_RASTERS = (".tif", ".tiff", ".vrt", ".jp2", ".img", ".bsq", ".nc", ".zarr")
_MOST_UNNAMED_CODES = 50  # more of them, all within 0–100, are more likely percent


def is_raster(source: Any) -> bool:
    """Tell whether an object or a file is a raster, and not vectors or a table."""
    if not isinstance(source, str | Path):
        return isinstance(source, xr.DataArray | xr.Dataset)
    path, layer = split_layer(source)
    if (suffix := Path(path).suffix.lower()) in (*PLAIN_SUFFIXES, *_VECTORS, *_RASTERS):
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

    ``fraction`` or ``quantity`` says that a raster is no class map, and chooses or names bands.
    """
    suffix = Path(source).suffix.lower()
    if suffix in PLAIN_SUFFIXES:
        table = read_table(source)
        table.attrs["source"] = str(source)
        return open_vectors(table, crs=crs) if hasattr(table, "geometry") else table
    if not is_raster(source):
        return open_vectors(source, crs=crs)
    if is_cube(str(source)):
        stored = lazy_cube(str(source))
        if isinstance(stored, xr.DataArray):
            stored = stored.to_dataset(name=stored.name or "image", promote_attrs=True)
        stored = stored.assign_attrs(source=str(source))
        if "fraction" in stored or "quantity" in stored:
            return with_answer(stored, fraction, quantity)
        if "label" in stored and nodata is None:
            return stored
    if fraction or quantity or (classes is None and _holds_fractions(source)):
        image = open_answers(source, crs=crs)
        result = with_answer(image, fraction, quantity, nodata=nodata, min_coverage=min_coverage)
        return with_kept_attrs(result, source)
    class_map = open_classes(source, classes=classes, nodata=nodata, crs=crs)
    legend = legend_of(class_map)
    unnamed = [code for code, name in legend.names.items() if name == str(code) and code <= 100]
    if classes is None and len(unnamed) > max(_MOST_UNNAMED_CODES, len(legend.names) - 4):
        raise InputError(
            f"{source} has no legend and {len(unnamed)} values within 0–100, so it may be percent "
            "cover or class codes. Name its cover with fraction= (--fraction NAME), or its codes "
            "with classes= (--classes)."
        )
    return class_map


def with_answer(
    data: Raster, fraction: Sequence[str], quantity: Sequence[str], *, nodata: Any = None,
    min_coverage: float = 1.0,
) -> xr.Dataset:  # fmt: skip
    """Take a map, or the bands of any other raster, as fractions or else as quantities.

    Names that are the raster's own choose among its layers. Other names are given to all of them.
    """
    answer, names = ("quantity", quantity) if quantity else ("fraction", fraction)
    dim, source = ANSWER_DIMS[answer], source_of(data, "The reference")
    if isinstance(data, xr.DataArray) and dim in data.dims:
        data = data.to_dataset(name=answer, promote_attrs=True)
    if isinstance(data, xr.Dataset) and (not names or dim in data.dims):
        result = data
    elif quantity:
        image = without_codes(as_image(data), nodata)
        layer = Layer("quantity", "target", image["band"].values.tolist())
        times = image["time"].variable if "time" in image.dims else None
        result = make_map(Grid.of(image), [layer], [image.data], times, source=source)
    else:
        result = as_fraction_map(without_codes(as_image(data), nodata), min_coverage=min_coverage)
    if not names:
        return result
    own = {column_key(name): i for i, name in enumerate(result[dim].values)}
    positions = [own.get(column_key(name)) for name in names]
    if None not in positions:
        result = result.isel({dim: positions})
    elif len(names) != result.sizes[dim]:
        raise InputError(
            f"{source} holds {listing(result[dim].values)}, and {answer}= (--{answer}) names "
            f"{listing(names)}. Choose among its own names, or give a new one to each."
        )
    return result.assign_coords({dim: list(names)})


def _holds_fractions(source: raster.PathLike) -> bool:
    """Tell fractions from codes: several bands, a scale, or values between 0 and 1."""
    if is_cube(str(source)):
        return False
    with raster.inspected(raster.locate(rasters_in(source)[0])) as dataset:
        if sum(kind.name != "alpha" for kind in dataset.colorinterp) > 1 or dataset.scales[0] != 1:
            return True
        if np.dtype(dataset.dtypes[0]).kind != "f" or find_legend(dataset)[0]:
            return False
    values = open_image(source).data
    between, above = compute(((values > 0) & (values < 1)).any(), (values > 1.02).any())
    return bool(between and not above)
