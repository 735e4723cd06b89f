"""The learners that go by name, and fitting any scikit-learn estimator."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags

from fracdask.cube.execution import worker_count
from fracdask.errors import InputError, require_choice
from fracdask.models.conversion import to_predictor
from fracdask.models.least_squares import LeastSquares
from fracdask.models.predictors import Predictor

_ESTIMATORS: dict[str, Callable[[], Any]] = {
    "forest": lambda: RandomForestRegressor(
        max_features=1 / 3, min_samples_leaf=5, n_jobs=worker_count()
    ),
}


def fit(
    learner: Any, features: np.ndarray, targets: np.ndarray, seed: int, params: dict[str, Any]
) -> Predictor:
    """Fit (sample, band) to (sample, output) with a named learner or a scikit-learn estimator."""
    if isinstance(learner, str):
        require_choice("learner", learner, ["linear", *_ESTIMATORS])
        if learner == "linear":
            if params:
                raise InputError(f"The learner 'linear' takes no parameters, but got {params}.")
            return LeastSquares.fit(features, targets)
    estimator = _ESTIMATORS[learner]() if isinstance(learner, str) else clone(learner)
    own = estimator.get_params()
    for name in params:
        require_choice("parameter", name, own)
    seeds = {name: seed for name in own if name.endswith("random_state") and own[name] is None}
    estimator.set_params(**{**seeds, **params})
    if targets.shape[1] == 1:
        targets = targets[:, 0]
    elif not get_tags(estimator).target_tags.multi_output:
        estimator = MultiOutputRegressor(estimator)
    return to_predictor(estimator.fit(features, targets))
