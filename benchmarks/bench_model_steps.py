"""Training and mapping with each learner, against scikit-learn's estimator of the same kind."""

import itertools
import os
import pickle
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import loguniform
from sklearn import ensemble, linear_model, neighbors, svm
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import RandomizedSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fracdask as fd
from benchmarks.contests import Contest, Steps, row
from benchmarks.harness import Row, Run
from benchmarks.scenes import as_scene
from benchmarks.table_inputs import BANDS, Inputs, real, simulated

STEPS = Steps()
step = STEPS.enter

_PEER, _TREES, _PEERS_PIXELS = "scikit-learn", 20, 5000


def rows(run: Run) -> Iterator[Row]:
    """Time each step on a few simulated plots, and on the real ones."""
    sizes = [simulated(run.folder, 64, run.size(300, 60))]
    data = Path(os.environ.get("FRACDASK_TEST_DATA", ""))
    if not run.quick and (data / "australia-transects").is_dir():
        sizes.append(real(run.folder, 256, 100_000, data))
    jobs = list(STEPS)[:2] if run.quick else STEPS  # each learner has tests of its own
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for job, inputs in itertools.product(jobs, sizes):
            yield row(run, job, STEPS[job](inputs))


def _scaled(estimator: Any) -> Any:
    return make_pipeline(StandardScaler(), estimator)


def _forest() -> Any:
    return ensemble.RandomForestRegressor(_TREES, max_features=1 / 3, min_samples_leaf=5)


def _network(count: int) -> Any:
    if count < 2000:
        return MLPRegressor(hidden_layer_sizes=(32,), solver="lbfgs", alpha=1, max_iter=300)
    settings = {"learning_rate_init": 0.003, "alpha": 0.01, "tol": 1e-6}
    return MLPRegressor(hidden_layer_sizes=(64, 32), max_iter=1_000_000 // count, **settings)


def _boosting(count: int) -> Any:
    sizes = {"min_samples_leaf": min(count // 20, 20), "max_leaf_nodes": min(count // 100, 31)}
    sizes["max_leaf_nodes"] = max(sizes["max_leaf_nodes"], 8)
    return MultiOutputRegressor(ensemble.HistGradientBoostingRegressor(**sizes))


# Each learner's parameters, and what makes its peer for a number of samples.
_LEARNERS: dict[str, tuple[dict[str, Any], Callable[[int], Any]]] = {
    "linear": ({}, lambda _: linear_model.LinearRegression()),
    "ridge": ({}, lambda _: _scaled(linear_model.RidgeCV(np.geomspace(1e-2, 1e4, 13)))),
    "pls": ({}, lambda _: PLSRegression(len(BANDS))),
    "knn": ({}, lambda _: _scaled(neighbors.KNeighborsRegressor(weights="distance"))),
    "kernel_ridge": ({}, lambda _: _scaled(KernelRidge(0.01, kernel="rbf", gamma=0.05))),
    "svm": ({}, lambda _: _scaled(MultiOutputRegressor(svm.SVR(C=10, gamma=0.05, epsilon=0.025)))),
    "mlp": ({}, lambda count: _scaled(_network(count))),
    "boosting": ({}, _boosting),
    "forest": ({"n_estimators": _TREES}, lambda _: _forest()),
    "binned_forest": ({"n_estimators": _TREES}, lambda _: _forest()),
}


def _arrays(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    return inputs.samples["features"].values, inputs.samples["fraction"].values


def _plots(inputs: Inputs) -> str:
    return f"{inputs.samples.sizes['sample']:,} plots"


def _mixed(spectra: np.ndarray, inputs: Inputs) -> xr.DataArray:
    """Mix two random ones of (spectrum, band) into each pixel of a square."""
    count, random = (64 if inputs.length < 1000 else 512) ** 2, np.random.default_rng(0)
    first, second = spectra[random.integers(len(spectra), size=(2, count))]
    return as_scene((first + (second - first) * random.random((count, 1))).T.astype(np.float32))


def _enter(learner: str, params: dict[str, Any], peer_for: Callable[[int], Any]) -> None:
    def train(inputs: Inputs) -> Any:
        return fd.train(inputs.samples, learner, validated=False, **params)

    def fit(inputs: Inputs) -> Any:
        return peer_for(inputs.samples.sizes["sample"]).fit(*_arrays(inputs))

    @step(f"`train` {learner}")
    def _(inputs: Inputs) -> Contest:
        return Contest(_plots(inputs), lambda: train(inputs), _PEER, lambda: fit(inputs), None)

    @step(f"`predict` with {learner}")
    def _(inputs: Inputs) -> Contest:
        image = _mixed(_arrays(inputs)[0], inputs).assign_coords(band=BANDS).compute()
        model, peer, pixels = train(inputs), fit(inputs), image.values.reshape(len(BANDS), -1).T
        table = np.ascontiguousarray(pixels[:_PEERS_PIXELS])
        return Contest(
            image,
            lambda: fd.predict(image, model)["fraction"].values,
            _PEER,
            lambda: peer.predict(table),
            None,
            len(table) / len(pixels),
        )


for _learner, _settings in _LEARNERS.items():
    _enter(_learner, *_settings)


@step("`train` with `tune=10`, ridge")
def _(inputs: Inputs) -> Contest:
    space = {"ridge__alpha": loguniform(1e-3, 1e4)}
    search = RandomizedSearchCV(_scaled(linear_model.Ridge()), space, n_iter=10)
    return Contest(
        _plots(inputs),
        lambda: fd.train(inputs.samples, "ridge", tune=10, validated=False),
        _PEER,
        lambda: search.fit(*_arrays(inputs)),
        None,
    )


@step("`train` a vote")
def _(inputs: Inputs) -> Contest:
    labels = fd.harden(inputs.samples)
    members = {
        "knn": _scaled(neighbors.KNeighborsClassifier(weights="distance")),
        "svm": _scaled(svm.SVC(C=10)),
        "forest": ensemble.RandomForestClassifier(),
    }
    vote = ensemble.VotingClassifier(list(members.items()))
    return Contest(
        _plots(inputs),
        lambda: fd.train(labels, "vote", validated=False),
        "scikit-learn, with no weights",
        lambda: clone(vote).fit(labels["features"].values, labels["label"].values),
        None,
    )


@step("`Model.save` and `open_model`, a forest")
def _(inputs: Inputs) -> Contest:
    model = fd.train(inputs.samples, "forest", validated=False, n_estimators=_TREES)
    peer, path = _forest().fit(*_arrays(inputs)), inputs.rasters.folder / "model.npz"

    def ours() -> Any:
        model.save(path, overwrite=True)
        return fd.open_model(path)

    def theirs() -> Any:
        (file := path.with_suffix(".pickle")).write_bytes(pickle.dumps(peer))
        return pickle.loads(file.read_bytes())

    return Contest(_plots(inputs), ours, "pickle", theirs, None)


@step("`unmix_synthetic`")
def _(inputs: Inputs) -> Contest:
    library = fd.resample_spectra(inputs.library, "sentinel-2")
    image = _mixed(library.values, inputs).assign_coords(library["band"].coords).compute()
    table = np.ascontiguousarray(image.values.reshape(len(image), -1).T)
    mixtures = fd.synthesize(library, n=8000)
    peer = _scaled(MLPRegressor(hidden_layer_sizes=(32,), max_iter=30))
    return Contest(
        image,
        lambda: fd.unmix_synthetic(image, library)["fraction"].values,
        "one network of scikit-learn",
        lambda: peer.fit(mixtures["features"].values, mixtures["fraction"].values).predict(table),
        None,
    )
