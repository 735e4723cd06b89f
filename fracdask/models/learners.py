"""The learners that go by name, and fitting any learner to a task."""

import functools
import pkgutil
from dataclasses import dataclass
from typing import Any

import numpy as np

from fracdask.cube.execution import serial_blas
from fracdask.errors import InputError, require_choice
from fracdask.models.predictors import Chain, Predictor, Shares
from fracdask.models.problem import Fit, Problem, refusing_bad_settings, with_defaults
from fracdask.models.task import Task


@dataclass(frozen=True)
class _Recipe:
    """Where a learner's `Fit` is, so that scikit-learn is imported only by those that need it."""

    function: str
    standardise: bool = True
    most_samples: int | None = None

    def fit(self, problem: Problem, params: dict[str, Any]) -> Predictor:
        own: Fit = pkgutil.resolve_name(f"fracdask.models.{self.function}")
        return problem.standardised(own, params) if self.standardise else own(problem, params)


_RECIPES = {
    "forest": _Recipe("estimators:forest", standardise=False),
    "binned_forest": _Recipe("binned_forest:binned_forest", standardise=False),
    "linear": _Recipe("estimators:linear", standardise=False),
    "ridge": _Recipe("estimators:ridge"),
    "pls": _Recipe("estimators:pls"),
    "boosting": _Recipe("estimators:boosting", standardise=False),
    "svm": _Recipe("estimators:support_vectors", most_samples=5_000),
    "kernel_ridge": _Recipe("kernel_ridge:kernel_ridge"),
    "knn": _Recipe("neighbours:neighbours", most_samples=20_000),
    "mlp": _Recipe("estimators:network"),
}
LEARNERS = (*_RECIPES, "auto", "vote")


class Ensemble:
    """A learner that fits others, and so needs the samples' places for folds of its own."""

    name: str

    def fit(self, task: Task, seed: int) -> Predictor:
        """Fit the members and join them."""
        raise NotImplementedError


def learner_name(learner: Any) -> str:
    """Name a learner, and refuse what is none."""
    if isinstance(learner, str):
        require_choice("learner", learner, LEARNERS)
        return learner
    if isinstance(learner, Ensemble):
        return learner.name
    if isinstance(learner, type) or not all(hasattr(learner, m) for m in ("fit", "get_params")):
        raise InputError(
            f"{learner!r} is not a learner. Give a name such as 'forest', or a scikit-learn "
            "estimator such as Ridge()."
        )
    return type(learner).__name__


def sample_limit(learner: Any, params: dict[str, Any]) -> int | None:
    """Give the number of samples that a learner is thinned to, if its cost outgrows them."""
    recipe = _RECIPES.get(learner) if isinstance(learner, str) else None
    if recipe is None or recipe.most_samples is None:
        return None
    if not isinstance(most := params.get("max_samples", recipe.most_samples), int):
        raise InputError(f"max_samples of '{learner}' is a number of samples, not {most!r}.")
    return most


def fit(learner: Any, task: Task, seed: int, params: dict[str, Any]) -> Predictor:
    """Fit any learner. Fractions and class probabilities come out within their bounds."""
    name = learner_name(learner)
    if ensemble := _as_ensemble(learner):
        with_defaults(params)
        return ensemble.fit(task, seed)
    if most := sample_limit(learner, params):
        task = task.thinned(most, seed)
        params = {key: value for key, value in params.items() if key != "max_samples"}
    problem = Problem(task.features, task.targets, task.answer == "label", seed)
    with serial_blas(), refusing_bad_settings(name, len(task), params):
        predictor = _solve(learner, problem, params, task.answer == "quantity")
    if task.answer == "quantity":
        return predictor
    return Chain([predictor, Shares(task.sums_to_one, np.any(task.targets > 0, axis=0))])


def _as_ensemble(learner: Any) -> Ensemble | None:
    from fracdask.models.auto import Auto
    from fracdask.models.voting import Voters

    if isinstance(learner, str):
        return {"auto": Auto(), "vote": Voters()}.get(learner)
    return learner if isinstance(learner, Ensemble) else None


def _solve(learner: Any, problem: Problem, params: dict[str, Any], quantities: bool) -> Predictor:
    if not isinstance(learner, str):
        from fracdask.models.estimators import any_estimator

        return problem.solve(functools.partial(any_estimator, learner), params, unitless=False)
    recipe = _RECIPES[learner]
    if learner == "linear" and not problem.labels:  # its summary speaks of every output as given
        return recipe.fit(problem, params)
    # Else a quantity in large units would drown the others, or dwarf a learner's constants.
    unitless = quantities and (recipe.standardise or problem.targets.shape[1] > 1)
    return problem.solve(recipe.fit, params, unitless=unitless)
