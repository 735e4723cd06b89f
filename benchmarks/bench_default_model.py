"""Mapping with the model of `fracdask map`, its intervals and its applicability."""

from collections.abc import Iterator

import numpy as np

import fracdask as fd
from benchmarks.bench_forest import fitted_forest
from benchmarks.bench_mixed_forest import mixed_pixels
from benchmarks.harness import Row, Run, faster
from benchmarks.scenes import as_scene, city_pixels
from fracdask.cube.grid import Grid
from fracdask.cube.maps import fraction_layer, make_map

_COMPARED = 40_000  # pixels, which are all that the peer maps


def _compare(run: Run, name: str, pixels: np.ndarray, truth: np.ndarray) -> Row:
    """Train both on 5,000 pixels. Ours is offered the neighbourhoods, as in the whole job."""
    image, covers = as_scene(pixels), fraction_layer("abcd")
    reference = make_map(Grid.of(image), [covers], [truth.T.reshape(4, *image.shape[1:])])
    features = fd.features(image, neighbourhood="auto")
    model = fd.train(fd.sample(features, reference, n=run.size(5000, 300)))
    forest, table = fitted_forest(run, pixels, truth, leaf=5), pixels.T[:_COMPARED].copy()
    ours = run.time(lambda: fd.predict(image, model, interval=0.9, applicability=True).compute())
    theirs = run.time(lambda: forest.predict(table), work=len(table) / len(truth))
    mapped = ours.result["fraction"].values.reshape(4, -1).T
    errors = [abs(v[:_COMPARED] - truth[:_COMPARED]).mean() for v in (mapped, theirs.result)]
    assert run.quick or errors[0] <= errors[1], errors
    job = f"the default model with intervals and applicability, {name}"
    return faster(job, ours, "scikit-learn's forest", theirs, 15)


def rows(run: Run) -> Iterator[Row]:
    """Map ten bands to four covers, and check that the error is no more than the forest's."""
    pixels, truth, name = mixed_pixels(run.size(1400, 60))
    yield _compare(run, f"mixtures of {name}", pixels, truth)
    pixels, truth = city_pixels(side := run.size(700, 60), 10)
    times = run.size(2, 1)  # a larger city would take long to simulate
    pixels = np.tile(pixels.reshape(-1, side, side), (1, times, times)).reshape(len(pixels), -1)
    truth = np.tile(truth.reshape(side, side, -1), (times, times, 1)).reshape(-1, 4)
    yield _compare(run, "a simulated city", pixels, truth)
