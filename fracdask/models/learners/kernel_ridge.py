"""Kernel ridge regression: exact for few samples, on a bounded set of centres for many."""

from numbers import Real
from typing import Any

import numpy as np

from fracdask.errors import InputError, require_choice
from fracdask.models.kernel_machines import KernelMachine, kernel_matrix
from fracdask.models.learners.definition import (
    Learner,
    SearchSpace,
    kernel_widths,
    log_uniform,
    with_defaults,
)
from fracdask.models.predictors import Predictor
from fracdask.models.training_set import Problem, thin

_SLAB = 512
_TOLERANCE = 1e-3  # of rounding, against the range of an output: far under any model's error


def kernel_ridge(problem: Problem, params: dict[str, Any]) -> Predictor:
    """Fit standardised features. Beyond ``n_components`` samples, that many are the centres."""
    features, bands = problem.features, problem.features.shape[1]
    alpha, gamma, kernel, degree, coef0, most = with_defaults(
        params, alpha=0.01, gamma=0.3 / bands, kernel="rbf", degree=3, coef0=1.0, n_components=768
    )
    require_choice("kernel", kernel, ("rbf", "poly", "polynomial"))
    numeric = all(isinstance(value, Real) for value in (alpha, gamma, degree, coef0, most))
    if not (numeric and alpha > 0 and gamma > 0 and most >= 1 and degree >= 1):
        raise InputError("Kernel ridge needs alpha, gamma, degree and n_components above 0.")
    degree = 0 if kernel == "rbf" else int(degree)
    centres = features[thin(problem.targets, int(most), problem.seed)]
    mean = problem.targets.mean(axis=0)
    targets = problem.targets - mean

    def similarity(rows: np.ndarray) -> np.ndarray:
        return kernel_matrix(rows, centres, gamma, degree, coef0)

    among, identity = similarity(centres), np.eye(len(centres))
    if len(centres) == len(features):
        weights = np.linalg.solve(among + alpha * identity, targets)
    else:
        # The slight extra penalty keeps the system solvable where centres nearly coincide.
        gram, moments = alpha * (among + 1e-4 * identity), 0
        for start in range(0, len(features), _SLAB):
            block = similarity(features[start : start + _SLAB])
            gram += block.T @ block
            moments += block.T @ targets[start : start + _SLAB]
        weights = np.linalg.solve(gram, moments)
    machine = KernelMachine(centres, weights, mean, float(gamma), degree, float(coef0))
    return machine.checked(_TOLERANCE)


def _search_space(problem: Problem, params: dict[str, Any]) -> SearchSpace:
    return {"alpha": log_uniform(1e-3, 10), "gamma": kernel_widths(problem, params)}


KERNEL_RIDGE = Learner(kernel_ridge, _search_space)
