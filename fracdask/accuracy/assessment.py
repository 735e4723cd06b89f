"""Scoring a finished map against reference, in figures and as a map of differences."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from fracdask.accuracy.leakage import TrainingGround
from fracdask.accuracy.map_values import MapValues
from fracdask.accuracy.pairs import Pairs, map_spelling, merged_covers
from fracdask.accuracy.result import Accuracy
from fracdask.accuracy.sampling_design import is_designed, weighted
from fracdask.cube.crs import Raster
from fracdask.cube.fractions import REST, largest_cover
from fracdask.cube.grid import Grid
from fracdask.cube.legend import Legend
from fracdask.cube.maps import ANSWER_DIMS, answer_of, make_map
from fracdask.cube.provenance import Provenance
from fracdask.cube.samples import per_sample
from fracdask.cube.time_steps import steps_of
from fracdask.engine.chunks import as_dask
from fracdask.engine.pixels import Layer
from fracdask.io.paths import PathLike
from fracdask.io.vectors import is_raster
from fracdask.models.model import Model
from fracdask.options import with_options_of
from fracdask.raster.pixel_values import pixels_of, values_at
from fracdask.reference.aggregation import aggregate_map
from fracdask.reference.cover_groups import new_names, regrouped
from fracdask.reference.sources import Reference, ReferenceOptions, named_sources, open_sources


@with_options_of(ReferenceOptions, without=["answer"])
def assess(
    map: Raster | PathLike,
    reference: Reference,
    *,
    field: str | None = None,
    design: str | None = None,
    model: Model | PathLike | None = None,
    **options: Any,
) -> Accuracy:
    """Score a map against reference.

    At the map's own training places its out-of-fold predictions count. Other reference within two
    native pixels of them is left out, and the result says how much. A probability sample keeps
    those neighbours, as in `area`: they are a part of the map that it stands for.

    Parameters
    ----------
    map : xarray.Dataset, class map or path
        Fractions, quantities or labels.
    reference : class map, map, GeoDataFrame, samples or path
        In any CRS. A finer class map or polygons give fractions, or for labels the class that
        prevails. Figures follow the ``weight`` of a probability sample.
    field : str, optional
        The column that holds the answer.
    design : {"random", "stratified"}, optional
        Declares how samples without weights were drawn, as in `area`.
    model : Model or path, optional
        The map's model, which tells where it was trained. A GeoTIFF or NetCDF file needs it.
    **options
        How to read the reference, as in `reference_samples`: ``classes``, ``min_coverage``,
        ``fraction``, ``time`` and so on. More than ``n`` pixels (1,000,000) are thinned at random.

    Returns
    -------
    Accuracy
        Against a raster it has the lazy map ``difference``. Labels with ``probability`` get
        ``auc`` and ``roc``.

    Notes
    -----
    Names of covers match in any letter case. A polygon with measured fractions or quantities is one
    sample, which meets the map's mean over its area; it is left out if over a tenth of it has no
    data. For a map that was hardened at a threshold, reference fractions are hardened alike. A
    class "other" stands for every class that the map does not name.

    Out-of-fold predictions count only in the image and year that were sampled. A training pixel of
    another image or year, or of a filtered or coarsened map, is left out, as is reference in one
    polygon with a training pixel. A training object of a painted map counts as one training pixel.
    Pixels that gave the spectra for an unmixing are left out. The map of differences treats all
    these places as the figures do.

    The record of training places survives xarray's arithmetic, ``xr.where`` and `open_store`, and a
    blend of maps has the places of them all.
    """
    answer = MapValues.of(map, model, options.get("merge"))
    paired = Pairs.of(answer, reference, field=field, **options)
    designed = is_designed(paired, design)
    pairs = weighted(paired, answer, design) if designed else paired
    pairs = pairs.without_leakage(answer, neighbours=not designed)
    sides = {"observed": pairs.true, "predicted": pairs.mapped}
    run = pairs.samples.drop_vars("step")
    if dim := ANSWER_DIMS[answer.kind]:
        names = pairs.scored
        layers = {key: (("sample", dim), side[names].to_numpy()) for key, side in sides.items()}
        run = run.assign(layers).assign_coords({dim: names})
    else:
        classes = np.array(list(pairs.true.columns))
        labels = {
            key: per_sample(classes.astype(object)[largest_cover(side.to_numpy().T)])
            for key, side in sides.items()
        }
        run = run.assign(labels).assign_coords({"class": classes})
        if (scores := _probability(answer, pairs)) is not None:
            run["probability"] = scores.reindex({"class": classes}, fill_value=0)
    rasters = _rasters(reference, reading := ReferenceOptions(**options))
    difference = None
    if len(rasters) == len(named_sources(reference)) == 1:
        compared = _one_of_each_step(paired), pairs.out_of_fold_steps, rasters[0], reading
        difference = functools.partial(difference_map, answer, *compared)
    return Accuracy(
        [run],
        plan_difference=difference,
        left_out=pairs.left_out,
        out_of_fold=pairs.out_of_fold,
        predicted_reference=any(
            Provenance.of(raster).training_id is not None for raster in rasters
        ),
    )


def _rasters(reference: Reference, options: ReferenceOptions) -> list[xr.Dataset]:
    """Open a reference that consists of maps; of any other, nothing."""
    if not all(is_raster(source) for _, source in named_sources(reference)):
        return []
    return [raster for raster in open_sources(reference, options) if "sample" not in raster.dims]


def _probability(answer: MapValues, pairs: Pairs) -> xr.DataArray | None:
    """Read a label map's class scores at the pairs; at training places, the out-of-fold ones."""
    layer = answer.map.get("probability")
    if layer is None or "cover" not in layer.dims:
        return None
    scores = MapValues.of(layer.rename("fraction"))
    values = values_at(scores.data, *pixels_of(pairs.samples, answer.grid), pairs.step)
    if pairs.training_row is not None and (training := answer.provenance.training):
        columns, known = (
            [training.names.index(name) for name in scores.names],
            pairs.training_row >= 0,
        )
        values[known] = training.out_of_fold[pairs.training_row[known]][:, columns]
    if not np.isfinite(values).all():
        return None
    return xr.DataArray(values, {"class": scores.names}, ("sample", "class"))


def _one_of_each_step(pairs: Pairs) -> Pairs:
    rows = [np.argmax(pairs.step == step) for step in np.flatnonzero(np.bincount(pairs.step))]
    return Pairs(pairs.samples.isel(sample=rows), pairs.mapped.iloc[rows], pairs.true.iloc[rows])


_AGREEMENT = Legend({1: "same", 2: "different"}, (0,))


def difference_map(
    answer: MapValues,
    pairs: Pairs,
    out_of_fold_steps: np.ndarray,
    raster: xr.Dataset,
    reading: ReferenceOptions,
) -> xr.Dataset:
    """Return map less reference lazily, at the time steps of some ``pairs``, which are one of each.

    Training places are treated as in `Pairs.without_leakage`, so that map and figures agree.
    """
    steps = pairs.step
    layers, years = {steps[0]: raster}, dict(zip(steps, pairs.years, strict=True))
    if "time" in raster.dims:
        times = raster["time"].values
        if answer.times is None:
            layers = {0: raster.isel(time=np.argmax(times == pairs.samples["time"].values[0]))}
        else:
            layers = {s: raster.isel(time=i) for i, s in enumerate(steps_of(times, answer.map))}
    covers = pairs.scored
    labels, ground = answer.kind == "label", TrainingGround.of(answer)
    job = dask.delayed((answer.kind, answer.names, ground), traverse=False, pure=True)
    segments = None
    if "segment" in answer.map:
        ids = answer.map["segment"].fillna(0).astype(np.int64).transpose("y", "x")
        segments = as_dask(ids.data).rechunk(answer.data.chunks[2:])
    arrays = []
    for step in steps:
        mapped = answer.data[step]
        true = _on_the_map(layers[step], answer, covers, reading).rechunk((-1, *mapped.chunks[1:]))
        arrays.append(
            da.map_blocks(
                _subtract,
                mapped,
                true,
                segments,
                covers,
                years[step],
                step in out_of_fold_steps,
                job,
                meta=np.empty((0,) * 3, "f4"),
                chunks=(1 if labels else len(covers), *mapped.chunks[1:]),
            )
        )
    data = da.stack(arrays)
    layer = Layer("difference", ANSWER_DIMS[answer.kind], covers)
    if labels:
        layer, data = _AGREEMENT.layer("difference"), data[:, 0].astype(np.uint8)
    if answer.times is None:
        return make_map(answer.grid, [layer], [data[0]])
    return make_map(answer.grid, [layer], [data], answer.times[steps])


def _on_the_map(
    cells: xr.Dataset, answer: MapValues, covers: list[str], options: ReferenceOptions
) -> da.Array:
    """Return the reference on the map's pixels: (cover, y, x) values, or (1, y, x) classes.

    A cover that the reference lacks is 0. A class is a position among ``covers``.
    """
    if "label" in cells or not Grid.of(cells).matches(answer.grid):
        cells = aggregate_map(cells, answer.as_image(), options)
    if options.merge:
        cells = regrouped(cells, new_names(options.merge))
    layer = cells[answer_of(cells)]
    names, data = layer[layer.dims[0]].values.tolist(), layer.data.rechunk({0: -1})
    if answer.kind == "label":
        classes = pd.Index(covers).get_indexer(pd.Index(map_spelling([*names, REST], answer)))
        if answer.threshold is not None:
            data = merged_covers(data, names, answer).rechunk({0: -1})
            classes = np.arange(len(covers))
        meta, chunks = np.empty((0, 0, 0), np.float32), (1, *data.chunks[1:])
        return data.map_blocks(
            _classes, classes.tolist(), answer.threshold, chunks=chunks, meta=meta
        )
    spelled, nothing = np.array(map_spelling(names, answer)), 0 * data.sum(axis=0)
    layers = [
        data[spelled == cover].sum(axis=0) if cover in spelled else nothing for cover in covers
    ]
    return da.stack(layers) + nothing


def _classes(shares: np.ndarray, classes: list[int], threshold: float | None) -> np.ndarray:
    found = np.array(classes, np.float32)[largest_cover(shares, threshold, remainder=True)]
    return np.where(np.isfinite(shares).all(axis=0), found, np.float32(np.nan))[None]


def _subtract(
    mapped: np.ndarray,
    true: np.ndarray,
    segments: np.ndarray | None,
    covers: list[str],
    year: float,
    as_predicted: bool,
    job: tuple,
    block_info: Any = None,
) -> np.ndarray:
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
        ground = replace(ground, as_predicted=as_predicted)
        shown, _ = ground.without_leakage(shown, units, np.full(rows.size, year), near)
    values = shown.reindex(columns=covers, fill_value=0).to_numpy()
    if kind == "label":
        out = np.zeros(mapped.shape, np.float32)
        codes = 1 + (values.argmax(axis=1) != true[:, 0])
        out[0, rows, columns] = np.where(np.isnan(values).any(axis=1), 0, codes)
    else:
        out = np.full((len(covers), *mapped.shape[1:]), np.nan, np.float32)
        out[:, rows, columns] = (values - true).T
    return out
