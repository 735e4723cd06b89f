"""From values of segments back to a map."""

from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.tokenize import tokenize

from fracdask.cube.chunks import plan_chunks
from fracdask.cube.legend import Legend
from fracdask.cube.maps import (
    ANSWER_DIMS,
    TRAINING_PLACES,
    Layer,
    answer_of,
    fraction_layer,
    make_map,
)
from fracdask.cube.samples import class_names
from fracdask.errors import InputError, listing
from fracdask.objects.rasters import (
    NO_SEGMENT,
    as_segments,
    find_runs,
    make_segments,
    require_same_segmentation,
    segment_ids,
)
from fracdask.objects.values import by_segment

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
    """
    require_same_segmentation(segments := as_segments(segments), values)
    ids, grid = segment_ids(segments)
    data = by_segment(values, ids)
    names = [name for name in data.data_vars if name != "features" and "sample" in data[name].dims]
    names = names or list(data.data_vars)
    if not names or {"x", "y"} & set(names):
        raise InputError(f"Cannot paint the columns ({listing(names)}). Choose any but x and y.")
    layers, tables = zip(*(_layer_and_table(data[name]) for name in names), strict=True)
    depth = max(table.nbytes // table.shape[-1] for table in tables)
    if np.prod(ids.chunksize) > 4 * np.prod(planned := plan_chunks(grid.shape, depth)):
        ids = ids.rechunk(planned)
    rows = ids.map_blocks(_rows, _shared(data["segment"].values), meta=np.empty((0, 0), np.int32))
    arrays = []
    for layer, table in zip(layers, tables, strict=True):
        index, meta = "kyx"[not layer.dim :], np.empty((0,) * (table.ndim + 1), table.dtype)
        new_axes = {"k": len(table)} if layer.dim else None
        arrays.append(
            da.blockwise(
                _look_up, index, rows, "yx", _shared(table), None, new_axes=new_axes, meta=meta
            )
        )
    painted = make_map(grid, layers, arrays)
    places = getattr(values, "attrs", {}).get(TRAINING_PLACES)
    if places is None or ANSWER_DIMS.keys().isdisjoint(names):
        return painted
    own = make_segments(da.where(ids == NO_SEGMENT, 0, ids + (ids == 0) * _ZERO), grid)
    painted[answer_of(painted)].attrs |= {TRAINING_PLACES: places, "of_objects": 1}
    return painted.assign(segment=own)


def _shared(table: np.ndarray) -> Any:
    return dask.delayed(table, name=f"segment-values-{tokenize(table)}", traverse=False)


def _layer_and_table(variable: xr.DataArray) -> tuple[Layer, np.ndarray]:
    """Describe a variable's layer, and give its ([label,] segment) values, with no data last."""
    name, values = str(variable.name), variable.values.T
    if variable.ndim == 1 and (name == "label" or values.dtype.kind not in "biuf"):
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
    """Give the position of each pixel's id among the sorted ``known`` ones, or -1."""
    starts, lengths = find_runs(ids)
    own = ids.ravel()[starts]
    rows = np.searchsorted(known, own).clip(max=known.size - 1)
    rows = np.where(known[rows] == own, rows, -1).astype(np.int32)
    return np.repeat(rows, lengths).reshape(ids.shape)


def _look_up(rows: np.ndarray, table: np.ndarray) -> np.ndarray:
    return table.take(rows, axis=-1)
