"""Random search for a learner's parameters, on spatial folds of the training samples alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from fracdask.errors import InputError, listing
from fracdask.models import learners
from fracdask.models.task import Task
from fracdask.scoring.cross_validation import each_fold
from fracdask.scoring.folds import inner_folds
from fracdask.scoring.metrics import loss

_TRIAL_SAMPLES = 5_000
_NOT_THE_LEARNERS = ("regions", "select")

Draw = Callable[[np.random.Generator], Any]


def _log(low: float, high: float) -> Draw:
    return lambda rng: float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _whole(low: int, high: int) -> Draw:
    return lambda rng: int(_log(low, high + 1)(rng))


def _one_of(*choices: Any) -> Draw:
    return lambda rng: choices[rng.integers(len(choices))]


def _spaces(task: Task, params: dict[str, Any]) -> dict[str, dict[str, Draw]]:
    count, bands = task.features.shape
    # A polynomial's values grow with gamma without bound, and libsvm then takes minutes.
    widest = 2**6 if params.get("kernel", "rbf") == "rbf" else 2**-1
    gamma = _log(2**-8 / bands, widest / bands)
    forest = {"max_features": _whole(1, bands), "min_samples_leaf": _whole(1, 20)}
    return {
        "forest": forest,
        "binned_forest": forest,
        "boosting": {
            "learning_rate": _log(0.02, 0.3),
            "max_leaf_nodes": _whole(4, 63),
            "min_samples_leaf": _whole(2, 50),
            "l2_regularization": _log(0.01, 30),
        },
        "svm": {"C": _log(2**-4, 2**8), "gamma": gamma},
        "kernel_ridge": {"alpha": _log(1e-3, 10), "gamma": gamma},
        "ridge": {"alpha": _log(1e-3, 1e4)},
        "pls": {"n_components": _whole(1, max(1, min(bands, 30, count // 4)))},
        "knn": {"n_neighbors": _whole(1, 50), "weights": _one_of("distance", "uniform")},
        "mlp": {"alpha": _log(1e-3, 30), "hidden_layer_sizes": _one_of((16,), (64,), (64, 32))},
    }


def random_search(
    samples: xr.Dataset, learner: Any, n: int, seed: int, params: dict[str, Any]
) -> dict[str, Any]:
    """Give the best of ``n`` random settings of the parameters that ``params`` leaves open.

    Each is scored by its mean `loss` over five spatial folds. Regions share one setting.
    """
    if isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 1:
        raise InputError(f"tune is the number of settings to try, not {n!r}.")
    task = Task.of(samples).thinned(_TRIAL_SAMPLES, seed)
    fixed = {name: value for name, value in params.items() if name not in _NOT_THE_LEARNERS}
    spaces, name = _spaces(task, fixed), learners.learner_name(learner)
    if name not in spaces:
        raise InputError(f"'{name}' has nothing to tune. These learners do: {listing(spaces)}.")
    rng, space = np.random.default_rng(seed), spaces[name]
    drawn = [{k: draw(rng) for k, draw in space.items() if k not in fixed} for _ in range(n)]
    settings = list({repr(setting): setting for setting in drawn}.values())
    if not (splits := inner_folds(task.samples, 5, seed)):
        raise InputError("Too few places to tune on. Add reference, or leave tune= (--tune) out.")

    def predictions(training: xr.Dataset, test: xr.Dataset) -> list[np.ndarray]:
        part, pixels = task.on(training), test["features"].values.T
        return [learners.fit(learner, part, seed, fixed | s)(pixels).T for s in settings]

    results = each_fold(task.samples, splits, predictions, label="Tuning")
    tests = [task.samples.isel(sample=test) for _, test in splits]
    losses = [
        [loss(test, values, task.names) for values in result]
        for test, result in zip(tests, results, strict=True)
    ]
    weights = [test.sizes["sample"] for test in tests]
    return settings[int(np.argmin(np.average(losses, axis=0, weights=weights)))]
