"""The map of differences between a map and a raster of reference."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from fracdask.accuracy.maps import Answer
from fracdask.accuracy.naming import REST, map_spelling
from fracdask.accuracy.pairing import Pairs
from fracdask.accuracy.trained_ground import TrainedGround
from fracdask.cube.chunks import as_dask
from fracdask.cube.class_maps import as_class_map
from fracdask.cube.grid import Grid, Raster
from fracdask.cube.legend import Legend
from fracdask.cube.maps import ANSWER_DIMS, Layer, answer_of, make_map
from fracdask.io.reference_files import is_raster, open_reference
from fracdask.reference.aggregation import aggregate, as_reference_map
from fracdask.reference.fields import listed
from fracdask.reference.outlines import named_sources
from fracdask.reference.timing import steps_of

_AGREEMENT = Legend({1: "same", 2: "different"}, (0,))


def difference_map(
    answer: Answer, pairs: Pairs, held_steps: np.ndarray, reference: Any, options: dict[str, Any]
) -> xr.Dataset | None:
    """Give map less reference lazily, or None unless the reference is one raster.

    Training places are treated as in `Pairs.unflattered`, so that map and figures agree.
    """
    if (raster := _one_raster(reference, options)) is None:
        return None
    steps = np.unique(pairs.step)
    layers, years = {steps[0]: raster}, dict(zip(pairs.step, pairs.years, strict=True))
    if "time" in raster.dims:
        times = raster["time"].values
        if answer.times is None:
            layers = {0: raster.isel(time=np.argmax(times == pairs.places["time"].values[0]))}
        else:
            layers = {s: raster.isel(time=i) for i, s in enumerate(steps_of(times, answer.map))}
    covers = pairs.scored
    labels, ground = answer.kind == "label", TrainedGround.of(answer)
    job = dask.delayed((answer.kind, answer.names, ground), traverse=False, pure=True)
    segments = None
    if "segment" in answer.map:
        ids = answer.map["segment"].fillna(0).astype(np.int64).transpose("y", "x")
        segments = as_dask(ids.data).rechunk(answer.data.chunks[2:])
    arrays = []
    for step in steps:
        mapped = answer.data[step]
        true = _on_the_map(layers[step], answer, covers, options).rechunk((-1, *mapped.chunks[1:]))
        arrays.append(
            da.map_blocks(
                _subtract, mapped, true, segments, covers, years[step], step in held_steps, job,
                meta=np.empty((0,) * 3, "f4"),
                chunks=(1 if labels else len(covers), *mapped.chunks[1:]),
            )
        )  # fmt: skip
    data = da.stack(arrays)
    layer = Layer("difference", ANSWER_DIMS[answer.kind], covers)
    if labels:
        layer, data = _AGREEMENT.layer("difference"), data[:, 0].astype(np.uint8)
    if answer.times is None:
        return make_map(answer.grid, [layer], [data[0]])
    return make_map(answer.grid, [layer], [data], answer.times[steps])


def _one_raster(reference: Any, options: dict[str, Any]) -> Raster | None:
    (cover, source), *others = named_sources(reference)
    if others or not is_raster(source):
        return None
    if isinstance(source, str | Path):
        return open_reference(
            source,
            fraction=listed(cover or options.get("fraction")),
            quantity=listed(options.get("quantity")),
            **_some(options, "classes", "nodata", "crs", "min_coverage"),
        )
    if isinstance(source, xr.DataArray) and options.get("nodata") is not None:
        return as_class_map(source, **_some(options, "classes", "nodata"))
    return None if "sample" in source.dims else source


def _some(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}


def _on_the_map(
    reference: Raster, answer: Answer, covers: list[str], options: dict[str, Any]
) -> da.Array:
    """Give the reference's (cover, y, x) values on the map's pixels, 0 for covers that it lacks."""
    cells = as_reference_map(reference, options.get("classes"))
    if "label" in cells or not Grid.of(cells).matches(answer.grid):
        chosen = _some(options, "background", "within", "min_coverage")
        cells = aggregate(cells, like=answer.as_image(), **chosen)
    layer = cells[kind := answer_of(cells)].transpose(ANSWER_DIMS[kind], "y", "x")
    names, data = list(layer[layer.dims[0]].values), as_dask(layer.data)
    nothing, prevailing = 0 * data.sum(axis=0), answer.kind == "label" and answer.threshold is None
    if prevailing:  # what the covers leave over, as `reference_samples` calls it
        names, data = [*names, REST], da.vstack([data, 1 - data.sum(axis=0)[None]])
    spelled, join = np.array(map_spelling(names, answer)), da.max if prevailing else da.sum
    layers = [join(data[spelled == c], axis=0) if c in spelled else nothing for c in covers]
    if answer.threshold is not None:  # the rest wins where no cover reaches it
        layers[-1] = nothing + np.float32(answer.threshold)
    return da.stack(layers) + nothing


def _subtract(
    mapped: np.ndarray, true: np.ndarray, segments: np.ndarray | None, covers: list[str],
    year: float, held: bool, job: tuple, block_info: Any = None,
) -> np.ndarray:  # fmt: skip
    kind, names, ground = job
    rows, columns = np.nonzero(np.isfinite(true).all(axis=0))
    values, true = mapped[:, rows, columns].T, true[:, rows, columns].T
    if kind == "label":
        values = np.vstack([np.eye(len(names)), np.full(len(names), np.nan)])[values[:, 0]]
    shown = pd.DataFrame(values, columns=names)
    if ground is not None and rows.size:
        grid, ((top, _), (left, _)) = ground.grid, block_info[0]["array-location"][1:]
        pixels = (top + rows) * grid.shape[1] + left + columns
        units = pixels if segments is None else segments[rows, columns]
        near = ground.near(grid.x[left + columns], grid.y[top + rows])
        ground = replace(ground, as_predicted=held)
        shown, _ = ground.unflattered(shown, units, np.full(rows.size, year), near)
    values = shown.reindex(columns=covers, fill_value=0).to_numpy()
    if kind == "label":
        out = np.zeros(mapped.shape, np.float32)
        codes = 1 + (values.argmax(axis=1) != true.argmax(axis=1))
        out[0, rows, columns] = np.where(np.isnan(values).any(axis=1), 0, codes)
    else:
        out = np.full((len(covers), *mapped.shape[1:]), np.nan, np.float32)
        out[:, rows, columns] = (values - true).T
    return out
