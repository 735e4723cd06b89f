"""Maps: datasets on a grid that hold one answer and the layers that qualify it."""

from collections.abc import Collection, Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.class_maps import as_class_map, sole_layer
from fracdask.cube.crs import Raster
from fracdask.cube.grid import Grid, source_of, with_yx
from fracdask.cube.images import unpacked
from fracdask.cube.legend import Legend
from fracdask.cube.provenance import Provenance
from fracdask.engine.chunks import as_dask
from fracdask.engine.compute import compute
from fracdask.engine.pixels import Layer, label_layers
from fracdask.engine.shortcuts import recall
from fracdask.errors import InputError, listing

ANSWER_DIMS = {"fraction": "cover", "quantity": "target", "label": None}

COVERAGE = Layer("coverage", attrs={"long_name": "labelled share of the cell", "units": "1"})


APPLICABLE = Legend({0: "not applicable", 1: "applicable"}, (255,))
FALLBACK = Legend({0: "valid model", 1: "fallback"}, (255,))


def fraction_layer(covers: Sequence[str], **attrs: Any) -> Layer:
    """Describe the ``fraction`` answer."""
    attrs = {"long_name": "cover fraction", "units": "1", **attrs}
    return Layer("fraction", "cover", [str(cover) for cover in covers], attrs=attrs)


def make_map(
    grid: Grid, layers: Sequence[Layer], arrays: Sequence[Any], times: Any = None, **attrs: Any
) -> xr.Dataset:
    """Label arrays as a map. With ``times``, each array has time first."""
    coords = grid.coords() if times is None else {**grid.coords(), "time": times}
    return label_layers(layers, arrays, coords, dated=times is not None).assign_attrs(attrs)


def answer_of(data: xr.Dataset) -> str:
    """Tell which answer a map or samples hold: "fraction", "quantity" or "label"."""
    if not isinstance(data, xr.Dataset):
        raise InputError(f"Expected a map or samples (a Dataset), not {type(data).__name__}.")
    for answer in ANSWER_DIMS:
        if answer in data.data_vars:
            return answer
    raise InputError(
        f"{source_of(data, 'The dataset')} has no variable named fraction, quantity or label."
    )


def with_answer_dimension(data: xr.Dataset, answer: str) -> xr.Dataset:
    """Give a lone fraction or quantity, as ``.sel`` leaves it, its dimension back."""
    if (dim := ANSWER_DIMS[answer]) is None or dim in data[answer].dims:
        return data
    name = str(data[dim].item()) if dim in data.coords else answer
    layer = data[answer].drop_vars(dim, errors="ignore").expand_dims({dim: [name]})
    return data.drop_vars([answer, dim], errors="ignore").assign({answer: layer})


def answer_in(data: Raster) -> str | None:
    """Tell which answer a raster holds, by its names or its legend; None for an image."""
    if isinstance(data, xr.Dataset):
        if named := [answer for answer in ANSWER_DIMS if answer in data.data_vars]:
            return named[0]
        layers = [layer for layer in data.data_vars.values() if layer.ndim > 1]
        return "label" if len(layers) == 1 and Legend.of(layers[0]) else None
    for answer, dim in ANSWER_DIMS.items():
        if data.name == answer or dim in data.dims:
            return answer
    if Legend.of(data):
        return "label"
    return next((answer for answer, dim in ANSWER_DIMS.items() if dim in data.coords), None)


def as_map(data: Raster, default: str = "label", **reading: Any) -> xr.Dataset:
    """Normalise a map from anywhere, or its answer alone, and keep its provenance.

    The answer becomes lazy and lies on ([time,] [cover or target,] y, x). Fractions and quantities
    are floats with NaN for no data, and labels are a class map.

    Parameters
    ----------
    data : xarray.Dataset or xarray.DataArray
        A map, one layer of it, or a class map.
    default : {"label", "fraction", "quantity"}
        What a lone layer holds if nothing tells.
    **reading
        For labels, the options of `as_class_map`.
    """
    data = with_yx(data)
    source, answer = source_of(data, "The map"), answer_in(data) or default
    grid, record = Grid.of(data), Provenance.find(data)
    if isinstance(data, xr.DataArray):
        name, data = data.name, data.to_dataset(name=answer)
    else:
        name = answer if answer in data.data_vars else sole_layer(data, source)
        data = data.rename({name: answer})
    if (dim := ANSWER_DIMS[answer]) is None:
        layer = as_class_map(data[answer].assign_attrs(source=source), dated=True, **reading)
        data = data.drop_dims(set(data[answer].dims) - set(layer.dims))
    else:
        if dim in data[answer].dims and dim not in data.coords:
            raise InputError(f"{source} does not name its {dim}s: it has no such coordinate.")
        if dim not in data.coords:
            data = data.assign_coords({dim: str(name or answer)})
        data = with_answer_dimension(data, answer)
        layer = _numbers(data[answer], dim, source)
    result = data.drop_vars("spatial_ref", errors="ignore").assign({answer: layer.variable})
    result = result.assign_coords(grid.coords()).assign_attrs(source=source)
    return result if record is None else record.attach(result)


def _numbers(layer: xr.DataArray, dim: str, source: str) -> xr.DataArray:
    if others := set(layer.dims) - {"time", dim, "y", "x"}:
        if any(layer.sizes[other] > 1 for other in others):
            raise InputError(
                f"{source} also has the dimensions {listing(others)}. Select one part."
            )
        layer = layer.squeeze(list(others), drop=True)
    layer = layer.transpose(..., dim, "y", "x")
    layer = unpacked(layer.copy(deep=False, data=as_dask(layer.data)))
    return layer if layer.dtype.kind == "f" else layer.astype(np.float32)


def with_segments_of(origin: xr.Dataset, result: xr.Dataset) -> xr.Dataset:
    """Pass on a map's segment ids, by which `assess` finds the objects that were trained on."""
    if "segment" not in origin.data_vars:
        return result
    return result.assign(segment=origin["segment"].variable)


_LEAST_FILL = 1 / 3


def footprint_sign(source: str, covers: Collection[str], coverage: da.Array | None) -> str | None:
    """Say why reference looks like footprints, which would map a city as all roof; or None.

    ``coverage`` is the share of each pixel that polygons cover, or None for a class map.
    """
    if len(covers) == 1:
        return f"{source} has only one cover ({next(iter(covers))})"
    if coverage is None:
        return None
    area, touched = compute(coverage.sum(dtype=float), (coverage > 0).sum())
    if area >= _LEAST_FILL * touched:
        return None
    return f"{source} fills only {area / touched:.0%} of the pixels that it touches"


def polygon_coverage(map: Raster) -> da.Array | None:
    """Return the share of each pixel that polygons cover, if a map was aggregated from some."""
    if isinstance(map, xr.Dataset) and {"group", "coverage"} <= set(map.data_vars):
        return as_dask(map["coverage"].data)
    layer = map.get("fraction") if isinstance(map, xr.Dataset) else map
    return None if layer is None else recall(layer, "coverage")


def footprints_in(map: Raster) -> str | None:
    """Say why a map looks like footprints when it is taken as reference, or return None."""
    record = Provenance.of(map)
    if record.footprints or not record.undeclared_background:
        return record.footprints
    return footprint_sign(source_of(map, "The reference"), (), polygon_coverage(map))
