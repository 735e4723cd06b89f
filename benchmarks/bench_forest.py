"""Forest prediction against scikit-learn, ONNX Runtime and compiled Treelite."""

import copy
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestRegressor

import fracdask as fd
from benchmarks.harness import Row, Run, Timing, faster
from benchmarks.scenes import as_scene, city_pixels

# Treelite compiles only this many trees, as all would take hours. Its time is scaled up, which
# flatters it: their code fits the caches better than the whole forest's.
_COMPILED_TREES = 4


def _onnx(forest: Any, _: Run) -> Callable[[np.ndarray], np.ndarray]:
    import onnxruntime
    import skl2onnx
    from skl2onnx.common.data_types import FloatTensorType

    graph = skl2onnx.to_onnx(
        forest,
        np.zeros((1, forest.n_features_in_), np.float32),
        final_types=[("y", FloatTensorType([None, forest.n_outputs_]))],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    return lambda table: session.run(None, {"X": table})[0]


def _treelite(forest: Any, run: Run) -> Callable[[np.ndarray], np.ndarray]:
    import tl2cgen
    import treelite

    library = run.folder / f"forest{len(list(run.folder.iterdir()))}.so"
    model = treelite.sklearn.import_model(forest)
    tl2cgen.export_lib(model, "gcc", library, params={"parallel_comp": 4}, nthread=2)
    predictor = tl2cgen.Predictor(library, nthread=1)
    return lambda table: predictor.predict(tl2cgen.DMatrix(table))


def _compiled_peers(forest: Any, pixels: np.ndarray, run: Run) -> dict[str, Timing]:
    table, timings, few = _table(pixels), {}, copy.copy(forest)
    share = len(table) / pixels.shape[1]
    few.estimators_, few.n_estimators = forest.estimators_[:_COMPILED_TREES], _COMPILED_TREES
    for name, module, build, model in (
        ("ONNX Runtime", "skl2onnx", _onnx, forest),
        ("compiled Treelite", "tl2cgen", _treelite, few),
    ):
        if not run.quick and importlib.util.find_spec(module):
            apply, work = build(model, run), share * model.n_estimators / forest.n_estimators
            timings[name] = run.time(lambda: apply(table), work=work)  # noqa: B023
            expected = model.predict(table).ravel()
            np.testing.assert_allclose(timings[name].result.ravel(), expected, atol=1e-4)
    return timings


def fitted_forest(run: Run, pixels: np.ndarray, truth: np.ndarray, leaf: int) -> Any:
    """Fit 100 trees to 5,000 random ones of (band, pixel), whose truth is (pixel, output)."""
    chosen = np.random.default_rng(0).permutation(len(truth))[: run.size(5000, 200)]
    forest = RandomForestRegressor(
        run.size(100, 20), min_samples_leaf=leaf, max_features="sqrt", random_state=0, n_jobs=-1
    )
    return forest.fit(pixels.T[chosen], truth[chosen].squeeze()).set_params(n_jobs=1)


def time_forest(run: Run, forest: Any, pixels: np.ndarray) -> tuple[Timing, Timing]:
    """Time fracdask and scikit-learn on (band, pixel), and check that they agree."""
    image, table = as_scene(pixels), _table(pixels)
    ours = run.time(lambda: fd.predict(image, forest)["quantity"].values)
    theirs = run.time(lambda: forest.predict(table), work=len(table) / pixels.shape[1])
    mapped = ours.result.reshape(forest.n_outputs_, -1).T[: len(table)].squeeze()
    np.testing.assert_array_equal(mapped, theirs.result.astype(np.float32))
    return ours, theirs


def describe(forest: Any) -> str:
    """Name a row."""
    bands, leaf, outputs = forest.n_features_in_, forest.min_samples_leaf, forest.n_outputs_
    return f"forest, {bands} bands, leaf size {leaf}, {outputs} output{'s' * (outputs > 1)}"


def _table(pixels: np.ndarray) -> np.ndarray:
    """Give the peers a part of the pixels, as (pixel, band)."""
    return np.ascontiguousarray(pixels.T[:40_000])


def _compare(run: Run, bands: int, leaf: int, outputs: int, shuffled: bool) -> Iterator[Row]:
    pixels, truth = city_pixels(run.size(720 if bands == 10 else 360, 30), bands)
    forest = fitted_forest(run, pixels, truth[:, :outputs], leaf)
    pixels = pixels[:, np.random.default_rng(0).permutation(len(truth))] if shuffled else pixels
    ours, theirs = time_forest(run, forest, pixels)
    peers = {"scikit-learn": theirs, **_compiled_peers(forest, pixels, run)}
    job = describe(forest) + ", shuffled pixels" * shuffled
    fastest = min(peers, key=lambda name: peers[name].median)
    yield faster(job, ours, fastest, peers[fastest], 8)
    if fastest != "scikit-learn":
        yield faster(job, ours, "scikit-learn", theirs)


def rows(run: Run) -> Iterator[Row]:
    """Time forests of 100 trees, fitted to 5,000 pixels."""
    for bands, leaf, outputs in itertools.product((10, 177), (1, 5), (1, 4)):
        yield from _compare(run, bands, leaf, outputs, shuffled=False)
    yield from _compare(run, 10, 5, 4, shuffled=True)
