"""The learner "knn"."""

from typing import Any

import numpy as np

from fracdask.errors import InputError, require_choice
from fracdask.models.machines import Neighbours
from fracdask.models.predictors import Predictor
from fracdask.models.problem import Problem, with_defaults


def neighbours(problem: Problem, params: dict[str, Any]) -> Predictor:
    """Keep the samples, for the mean of the nearest."""
    count, weights = with_defaults(params, n_neighbors=5, weights="distance")
    require_choice("weights", weights, ("distance", "uniform"))
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"n_neighbors is a whole number from 1, not {count!r}.")
    centres, values = problem.features.astype(np.float32), problem.targets.astype(np.float32)
    return Neighbours(centres, values, int(count), weights == "distance")
