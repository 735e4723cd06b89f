"""Choosing the pixels whose labels would teach a model most."""

from __future__ import annotations

import os

import dask.array as da
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fracdask.accuracy.leakage import TrainingGround, units_at
from fracdask.accuracy.map_values import MapValues
from fracdask.cube.crs import Raster
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.images import as_image
from fracdask.cube.maps import answer_in
from fracdask.cube.probe import drop_empty_bands
from fracdask.errors import InputError
from fracdask.io.geotiff import file_provenance
from fracdask.io.imagery.open_image import open_image
from fracdask.io.paths import PathLike
from fracdask.io.stores.store_reader import is_store, open_store
from fracdask.models.predictors import Standardise
from fracdask.reference.sources import open_map
from fracdask.reference.thinning import draw_cells, random_subset

MOST_PROPOSED = 5000
_CANDIDATES, _CANDIDATES_EACH = 20_000, 10
_MOST_AXES = 12
_PLACE = 0.3  # the weight of distance on the ground, against that between values


def training_pixels(source: Raster | PathLike, n: int, seed: int) -> tuple[pd.DataFrame, Grid]:
    """Cluster an image's or a map's pixels by value and place; give each middle one's x and y."""
    from sklearn.cluster import KMeans

    if n > MOST_PROPOSED:
        raise InputError(f"At most {MOST_PROPOSED:,} places are proposed for training, not {n:,}.")
    data = _opened(source) if isinstance(source, str | os.PathLike) else source
    grid, wanted = Grid.of(data), max(_CANDIDATES, _CANDIDATES_EACH * n)
    candidates = _of_image if answer_in(data) is None else _of_map
    cells, values = candidates(data, wanted, seed)
    if len(cells) < n:
        raise InputError(
            f"{source_of(data)} has only {len(cells)} valid pixels without a label, not {n}."
        )
    rows, columns = np.divmod(cells, grid.shape[1])
    with threadpool_limits(1):  # threads would round the centres differently from run to run
        places = _PLACE * _unit_spread(np.column_stack([rows, columns]))
        space = np.hstack([_unit_spread(values), places])
        clusters = KMeans(n, n_init=1, max_iter=10, random_state=seed).fit(space)
    off_centre = np.linalg.norm(space - clusters.cluster_centers_[clusters.labels_], axis=1)
    chosen = pd.Series(off_centre).groupby(clusters.labels_).idxmin().to_numpy()
    spare = np.setdiff1d(np.arange(len(cells)), chosen)[: n - len(chosen)]  # for empty clusters
    chosen = np.append(chosen, spare)
    return pd.DataFrame({"x": grid.x[columns[chosen]], "y": grid.y[rows[chosen]]}), grid


def _opened(path: PathLike) -> Raster:
    """Open a file as a map if fracdask wrote it as one, and else as an image."""
    if is_store(path):
        return open_store(path)
    record = file_provenance(path)
    return open_map(path) if record and record.answer else open_image(path)


def _of_image(data: Raster, wanted: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return some cells and their principal components, the weaker ones raised halfway."""
    image = drop_empty_bands(as_image(data))
    if image.sizes.get("time", 1) > 1:
        raise InputError(
            f"{source_of(image)} has several dates. Select one, or summarise them with fd.features."
        )
    cells, values = _complete(image.data.reshape(image.shape[-3:]), wanted, seed)
    if not len(cells):
        return cells, values
    with threadpool_limits(1):
        axes, strengths, _ = np.linalg.svd(_standardised(values), full_matrices=False)
    return cells, (axes * np.sqrt(strengths))[:, :_MOST_AXES]


def _of_map(data: Raster, wanted: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return some cells that trained nothing, and their mapped values or class scores."""
    answer = MapValues.of(data)
    scores = answer.map.get("probability")
    values = answer if scores is None else MapValues.of(scores.rename("fraction"))
    cells, found = _complete(values.floats[-1], wanted, seed)
    if answer.provenance.training and (ground := TrainingGround.of(answer)):
        rows, columns = np.divmod(cells, answer.grid.shape[1])
        new = ~np.isin(units_at(answer, answer.grid.x[columns], answer.grid.y[rows]), ground.units)
        cells, found = cells[new], found[new]
    if values.kind == "label":
        return cells, (found == np.unique(found)).astype(np.float64)
    return cells, _standardised(found) if values.kind == "quantity" else found


def _complete(layers: da.Array, wanted: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw cells of (layer, y, x) that have every layer, and their (cell, layer) values."""
    drawn = draw_cells([layers], (), wanted, seed)
    drawn = drawn.at(random_subset(drawn.cells, wanted, seed))
    return drawn.cells, drawn.values[0].T.astype(np.float64, order="C")


def _standardised(values: np.ndarray) -> np.ndarray:
    return Standardise.fit(values)(values.T).T


def _unit_spread(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / (np.sqrt(values.var(axis=0).sum()) or 1)
