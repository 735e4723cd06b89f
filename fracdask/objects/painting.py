"""From values of segments, in any form, back to a map."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.tokenize import tokenize

from fracdask.cube.legend import Legend
from fracdask.cube.maps import ANSWER_DIMS, APPLICABLE, fraction_layer, make_map
from fracdask.cube.provenance import Provenance
from fracdask.cube.samples import class_names
from fracdask.engine.blocks import reduce_blocks
from fracdask.engine.chunks import split_for
from fracdask.engine.graphs import shared
from fracdask.engine.pixels import Layer
from fracdask.engine.windows import Window
from fracdask.errors import InputError, listing
from fracdask.objects.segment_ids import (
    NO_SEGMENT,
    as_segments,
    find_runs,
    make_segments,
    require_same_segmentation,
    segment_ids,
)

_ZERO = NO_SEGMENT + 1  # stands for another tool's id 0, which here is no data


def paint(segments: xr.DataArray | xr.Dataset, values: Any) -> xr.Dataset:
    """Give each pixel the values of its segment, lazily.

    Parameters
    ----------
    segments : xarray.DataArray
        Ids, as from `segment`.
    values : pandas.DataFrame, pandas.Series, samples, mapping or array
        As from ``model.predict(objects)``, or anything else by segment id. Values without ids
        are one a segment, in the order of `object_features`. Of samples, the features are
        painted only where there is nothing else.

    Returns
    -------
    xarray.Dataset
        A map with one layer a column or variable. Text becomes class codes with their legend.
        Pixels of no segment, or of one without a value, are no data. A model's predictions
        also get the layer ``segment``, by which `assess` and `area` know the training objects.

    Notes
    -----
    Predictions that were made from other segments are refused, by a hash of the settings and of the
    image's probed pixels. Ids from another tool or from a GeoTIFF have none, and are taken on
    trust.
    """
    require_same_segmentation(segments := as_segments(segments), values)
    ids, grid = segment_ids(segments)
    data = by_segment(values, ids)
    names = [name for name in data.data_vars if name != "features" and "sample" in data[name].dims]
    names = names or list(data.data_vars)
    if not names or {"x", "y"} & set(names):
        raise InputError(f"Cannot paint the columns ({listing(names)}). Choose any but x and y.")
    layers, tables = zip(*(_layer_and_table(data[name]) for name in names), strict=True)
    depth = sum(layer.bytes_per_pixel for layer in layers)
    ids = ids.rechunk(split_for(ids.chunks, depth, ids.itemsize), method="tasks")
    rows = ids.map_blocks(_rows, _shared(data["segment"].values), meta=np.empty((0, 0), np.int32))
    arrays = []
    for layer, table in zip(layers, tables, strict=True):
        index, meta = "kyx" if layer.dim else "yx", np.empty((0,) * (table.ndim + 1), table.dtype)
        new_axes = {"k": len(table)} if layer.dim else None
        arrays.append(
            da.blockwise(
                _look_up, index, rows, "yx", _shared(table), None, new_axes=new_axes, meta=meta
            )
        )
    painted = make_map(grid, layers, arrays)
    record = Provenance.of(values).of_training()
    if record.training_id is None or ANSWER_DIMS.keys().isdisjoint(names):
        return painted
    numbered = make_segments(da.where(ids == NO_SEGMENT, 0, ids + (ids == 0) * _ZERO), grid)
    return replace(record, of_objects=True).attach(painted.assign(segment=numbered))


def _shared(table: np.ndarray) -> Any:
    return shared(f"segment-values-{tokenize(table)}", table)


def _layer_and_table(variable: xr.DataArray) -> tuple[Layer, np.ndarray]:
    """Describe a variable's layer, and return its ([label,] segment) values, with no data last."""
    name, values = str(variable.name), variable.values.T
    if name == "applicable":
        layer = APPLICABLE.layer(name)
        values = np.nan_to_num(values.astype(float), nan=layer.fill)
    elif variable.ndim == 1 and (name == "label" or values.dtype.kind not in "biuf"):
        texts = class_names(values)
        classes = list(class_names(variable.attrs.get("classes", [])))
        classes += sorted(set(texts) - {None, *classes})
        if not classes:
            raise InputError(f"No segment has a {name}.")
        legend = Legend.for_classes(classes)
        layer = legend.layer(name)
        values = np.array([*legend.names, layer.fill])[pd.Index(classes).get_indexer(texts)]
    elif variable.ndim == 1:
        layer = Layer(name, dtype=np.result_type(values, np.float32))
    else:
        dim = str(variable.dims[1])
        labels = variable[dim].values.tolist()
        layer = fraction_layer(labels) if name == "fraction" else Layer(name, dim, labels)
    table = np.concatenate([values, np.full((*layer.depth, 1), layer.fill)], axis=-1)
    return layer, np.ascontiguousarray(table, layer.dtype)


def _rows(ids: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return the position of each pixel's id among the sorted ``known`` ones, or -1."""
    starts, lengths = find_runs(ids)
    run_ids = ids.ravel()[starts]
    rows = np.searchsorted(known, run_ids).clip(max=known.size - 1)
    rows = np.where(known[rows] == run_ids, rows, -1).astype(np.int32)
    return np.repeat(rows, lengths).reshape(ids.shape)


def _look_up(rows: np.ndarray, table: np.ndarray) -> np.ndarray:
    return table.take(rows, axis=-1)


def by_segment(values: Any, ids: da.Array) -> xr.Dataset:
    """Return values as variables on ``sample``, sorted by the coordinate ``segment``.

    Values that name no segments are one for each of the lazy ``ids``, in ascending order. A text
    variable may have the attribute ``classes``, which gives their order.
    """
    if isinstance(values, xr.DataArray):
        values = values.to_dataset(name=values.name or "value")
    data = values if isinstance(values, xr.Dataset) else _from_table(_as_table(values))
    if "segment" in data.dims:
        data = data.swap_dims(segment="sample")
    if "sample" not in data.dims:
        raise InputError("Expected one value per segment, as from fd.object_features.")
    if "segment" not in data.variables:
        data = data.assign_coords(segment=("sample", _in_order(ids, data.sizes["sample"])))
    numbers = data["segment"].values
    if numbers.dtype.kind not in "iu" or not numbers.size:
        raise InputError(f"Expected values by segment id, not by {listing(numbers) or 'nothing'}.")
    if (repeated := pd.Index(numbers).duplicated()).any():
        raise InputError(f"The segments {listing(numbers[repeated])} have several values.")
    data = data.assign_coords(segment=("sample", numbers.astype(np.int64)))
    return data.isel(sample=np.argsort(numbers)).transpose("sample", ...)


def _as_table(values: Any) -> pd.DataFrame:
    if isinstance(values, pd.DataFrame):
        return values.set_index("segment") if "segment" in values else values
    if isinstance(values, Mapping):
        values = pd.Series(values).rename_axis("segment")
    if np.ndim(values) != 1:
        raise InputError("Give samples, a table, a mapping from ids, or one value per segment.")
    series = pd.Series(values)
    unnamed = "value" if pd.api.types.is_numeric_dtype(series) else "label"
    return series.to_frame(series.name or unnamed)


def _from_table(table: pd.DataFrame) -> xr.Dataset:
    """Gather the columns of a model's predictions into the variables that its maps have."""
    data, record = xr.Dataset(), Provenance.of(table)
    table = table.select_dtypes(exclude="geometry") if hasattr(table, "geometry") else table
    table = table.rename(columns=str)
    if table.index.name == "segment" or not table.index.equals(pd.RangeIndex(len(table))):
        data.coords["segment"] = ("sample", table.index.to_numpy())
    dim = ANSWER_DIMS.get(str(record.answer)) or "cover"
    names = [n for n in record.names if any(c == n or c.endswith(f"_{n}") for c in table)]
    suffix = f"_{names[0]}" if names else None
    layers = {
        c.removesuffix(suffix): c.removesuffix(names[0])
        for c in table
        if suffix and c.endswith(suffix)
    }
    if record.answer in ("fraction", "quantity"):
        layers = {record.answer: "", **layers}
    for layer, prefix in layers.items():
        if names and set(columns := [prefix + name for name in names]) <= set(table):
            data[layer] = xr.DataArray(table[columns].to_numpy(), {dim: names}, ("sample", dim))
            table = table.drop(columns=columns)
    for name, column in table.items():
        data[name] = _variable(column)
    return data


def _variable(column: pd.Series) -> xr.Variable:
    if isinstance(column.dtype, pd.CategoricalDtype):
        classes = column.cat.categories.tolist()
        return xr.Variable("sample", column.to_numpy(object), {"classes": classes})
    if pd.api.types.is_numeric_dtype(column) and column.hasnans:
        return xr.Variable("sample", column.to_numpy(float, na_value=np.nan))
    return xr.Variable("sample", column.to_numpy())


def _ids_in(block: np.ndarray, _: Window) -> np.ndarray:
    return np.unique(block.ravel()[find_runs(block)[0]])


def _in_order(ids: da.Array, count: int) -> np.ndarray:
    parts = reduce_blocks(_ids_in, [ids], label="Listing segments")
    found = np.setdiff1d(np.concatenate(parts), NO_SEGMENT)
    if found.size != count:
        raise InputError(
            f"There are {count} values for {found.size} segments. Give one for each, or name "
            "their ids in an index or a column called 'segment'."
        )
    return found
