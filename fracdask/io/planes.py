"""A raster's variables as flat stacks of named planes, for formats with no further dimensions."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.cf_values import coding_of
from fracdask.cube.decoding import BandCoding
from fracdask.cube.grid import Grid, with_yx
from fracdask.cube.images import unpacked
from fracdask.cube.legend import Legend
from fracdask.cube.maps import ANSWER_DIMS
from fracdask.engine.chunks import as_dask
from fracdask.engine.compute import compute, worker_count
from fracdask.engine.windows import Window, windows
from fracdask.errors import require_choice


@dataclass(frozen=True)
class Planes:
    """One variable as (plane, y, x), with a name for each plane."""

    variable: str
    data: da.Array
    names: list[str]
    grid: Grid
    legend: Legend | None
    fill: Any
    dated: list[tuple[str, str]]  # each plane's date and its name without that; empty if undated
    parts: list[str]  # each plane's cover, target or band; "" where the variable has none


def _plane_labels(values: np.ndarray) -> list[str]:
    if values.dtype.kind != "M":
        return [str(value) for value in values]
    unit: Any = next((u for u in "YD" if (values.astype(f"M8[{u}]") == values).all()), "s")
    return np.datetime_as_string(values, unit).tolist()


def flat_layers(data: xr.Dataset, variables: Sequence[Any]) -> list[Planes]:
    """Flatten variables onto shared chunks. Planes are called 'tree 2020' or 'lower tree'."""
    data, grid = with_yx(data), Grid.of(data)
    flat: list[Planes] = []
    for name in variables:
        require_choice("layer", name, list(data.data_vars))
        if not {"y", "x"} <= set(data[name].dims):
            continue
        layer = data[name].transpose("time", ..., "y", "x", missing_dims="ignore")
        legend, coding = Legend.of(layer), coding_of(layer)
        if layer.dtype.kind == "f" or (coding.scale, coding.offset) != (1, 0):
            layer = unpacked(layer)
        along = ANSWER_DIMS.get(name) or ("band" if name == "image" else None)
        if along in layer.coords and along not in layer.dims:  # one cover or band, as from .sel
            layer = layer.expand_dims(along, layer.ndim - 2)
        labels = list(
            itertools.product(*(_plane_labels(layer[dim].values) for dim in layer.dims[:-2]))
        )
        bare = name in (*ANSWER_DIMS, "image") and set(layer.dims[:-2]) - {"time"}
        prefix = [] if bare else [str(name)]
        names = [" ".join([*prefix, *parts[::-1]]) for parts in labels]
        dated = []
        if "time" in layer.dims:
            dated = [(time, " ".join([*prefix, *parts[::-1]])) for time, *parts in labels]
        array = as_dask(layer.data)
        spatial = flat[0].data.chunks[1:] if flat else array.chunks[-2:]
        array = array.rechunk((*array.shape[:-2], *spatial)).reshape(-1, *grid.shape)
        array, fill = _with_one_fill(array, legend.nodata if legend else coding.nodata or ())
        within = [" ".join(parts["time" in layer.dims :][::-1]) for parts in labels]
        flat.append(Planes(name, array, names, grid, legend, fill, dated, within))
    return flat


def _with_one_fill(array: da.Array, nodata: tuple[float, ...]) -> tuple[da.Array, Any]:
    """Give all no data one value, which is all that these formats can declare."""
    if array.dtype.kind not in "iu":
        return array, np.nan if array.dtype.kind == "f" else None
    codes = BandCoding(nodata).fills(array.dtype)
    if codes.size > 1:
        array = da.where(da.isin(array, codes[1:]), codes[0], array)
    return array, codes[0].item() if codes.size else None


def chunk_batches(flat: Sequence[Planes]) -> Iterator[list[tuple[Window, list[np.ndarray]]]]:
    """Compute a few chunks at a time, and yield their windows and blocks in order."""
    blocks = [
        array.to_delayed(optimize_graph=False)[0]
        for array in dask.optimize(*(p.data for p in flat))
    ]
    places, size = list(windows(flat[0].data.chunks)), 2 * worker_count()
    for start in range(0, len(places), size):
        batch = places[start : start + size]
        tasks = ([layer[index] for layer in blocks] for index, _ in batch)
        label = f"Writing {start + len(batch)}/{len(places)}"
        yield list(zip((window for _, window in batch), compute(*tasks, label=label), strict=True))
