"""Scoring a finished map against reference."""

from typing import Any

import numpy as np
import xarray as xr

from fracdask.accuracy.differences import difference_map
from fracdask.accuracy.maps import Answer
from fracdask.accuracy.pairing import Pairs
from fracdask.accuracy.result import Accuracy
from fracdask.accuracy.weighting import is_designed, weighted
from fracdask.cube.grid import Raster
from fracdask.cube.maps import ANSWER_DIMS
from fracdask.io.raster import PathLike
from fracdask.reference.picking import pixels_of, values_at
from fracdask.scoring.training_places import TrainingPlaces


def assess(
    map: Raster | PathLike,
    reference: Any,
    *,
    field: str | None = None,
    design: str | None = None,
    **options: Any,
) -> Accuracy:
    """Score a map against reference.

    At the map's own training places its out-of-fold predictions count. Other reference within two
    native pixels of them is left out, and the result says how much.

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
    **options
        How to read the reference, as in ``fracdask map``: ``classes``, ``min_coverage``,
        ``fraction``, ``time`` and so on. More than ``n`` pixels (1,000,000) are thinned at random.

    Returns
    -------
    Accuracy
        Against a raster it has the lazy map ``difference``. Labels with ``probability`` get
        ``auc`` and ``roc``.
    """
    answer = Answer.of(map)
    paired = Pairs.of(answer, reference, field=field, **options)
    pairs = weighted(paired, answer, design) if is_designed(paired, design) else paired
    pairs = pairs.unflattered(answer, neighbours=True)
    sides = {"observed": pairs.true, "predicted": pairs.mapped}
    run = pairs.places.drop_vars("step")
    if dim := ANSWER_DIMS[answer.kind]:
        names = pairs.scored
        layers = {key: (("sample", dim), side[names].to_numpy()) for key, side in sides.items()}
        run = run.assign(layers).assign_coords({dim: names})
    else:
        classes = np.array(list(pairs.true.columns))
        labels = {
            key: ("sample", classes[side.to_numpy().argmax(1)]) for key, side in sides.items()
        }
        run = run.assign(labels).assign_coords({"class": classes})
        if (scores := _probability(answer, pairs)) is not None:
            run["probability"] = scores.reindex({"class": classes}, fill_value=0)
    difference = difference_map(answer, paired, pairs.held_steps, reference, options)
    return Accuracy(
        [run], difference=difference, left_out=pairs.left_out, out_of_fold=pairs.out_of_fold
    )


def _probability(answer: Answer, pairs: Pairs) -> xr.DataArray | None:
    """Read a label map's class scores at the pairs; at training places, the out-of-fold ones."""
    layer = answer.map.get("probability")
    if layer is None or "cover" not in layer.dims:
        return None
    scores = Answer.of(layer.rename("fraction"))
    values = values_at(scores.data, *pixels_of(pairs.places, answer.grid), pairs.step)
    if pairs.held is not None and (training := TrainingPlaces.of(answer.map)):
        columns, known = [training.names.index(name) for name in scores.names], pairs.held >= 0
        values[known] = training.held_out[pairs.held[known]][:, columns]
    if not np.isfinite(values).all():
        return None
    return xr.DataArray(values, {"class": scores.names}, ("sample", "class"))
