"""Values that belong to segments, in any of the forms that users hold them."""

from collections.abc import Mapping
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.execution import compute
from fracdask.cube.maps import ANSWER_DIMS
from fracdask.errors import InputError, listing
from fracdask.objects.rasters import NO_SEGMENT, find_runs

_QUALIFIERS = ("probability", "lower", "upper")


def by_segment(values: Any, ids: da.Array) -> xr.Dataset:
    """Give values as variables on ``sample``, sorted by the coordinate ``segment``.

    Values that name no segments are one for each of the lazy ``ids``, in ascending order. A text
    variable may have the attribute ``classes``, which gives their order.
    """
    if isinstance(values, xr.DataArray):
        values = values.to_dataset(name=values.name or "value")
    data = values if isinstance(values, xr.Dataset) else _from_table(_as_table(values))
    if "segment" in data.dims:
        data = data.swap_dims(segment="sample")
    if "sample" not in data.dims:
        raise InputError("Expected one value a segment, as from fd.object_features.")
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
        raise InputError("Give samples, a table, a mapping from ids, or one value a segment.")
    series = pd.Series(values)
    unnamed = "value" if pd.api.types.is_numeric_dtype(series) else "label"
    return series.to_frame(series.name or unnamed)


def _from_table(table: pd.DataFrame) -> xr.Dataset:
    """Gather the columns of a model's predictions into the variables that its maps have."""
    data, answer = xr.Dataset(), table.attrs.get("answer")
    table = table.select_dtypes(exclude="geometry") if hasattr(table, "geometry") else table
    table = table.rename(columns=str)
    if table.index.name == "segment" or not table.index.equals(pd.RangeIndex(len(table))):
        data.coords["segment"] = ("sample", table.index.to_numpy())
    dim = ANSWER_DIMS.get(str(answer)) or "cover"
    for name in _QUALIFIERS if answer else ():
        if own := [column for column in table if column.startswith(f"{name}_")]:
            data[name] = (("sample", dim), table[own].to_numpy())
            data.coords[dim] = [column.removeprefix(f"{name}_") for column in own]
            table = table.drop(columns=own)
    if answer in ("fraction", "quantity"):
        own = table.columns.drop("applicable", errors="ignore").tolist()
        part = xr.DataArray(table[own].to_numpy(), {dim: own}, ("sample", dim))
        data, table = xr.merge([part.rename(answer), data], join="left"), table.drop(columns=own)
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


def _ids_in(block: np.ndarray) -> np.ndarray:
    return np.unique(block.ravel()[find_runs(block)[0]])


def _in_order(ids: da.Array, count: int) -> np.ndarray:
    blocks = (dask.delayed(_ids_in, pure=True)(block) for block in ids.to_delayed().ravel())
    found = np.setdiff1d(np.concatenate(compute(*blocks, label="Listing segments")), NO_SEGMENT)
    if found.size != count:
        raise InputError(
            f"There are {count} values for {found.size} segments. Give one for each, or name "
            "their ids in an index or a column called 'segment'."
        )
    return found
