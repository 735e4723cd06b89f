"""Choosing a learner, and fitting any learner to a task."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fracdask.engine.compute import serial_blas
from fracdask.errors import InputError, require_choice
from fracdask.models.learners.definition import Ensemble, Learner
from fracdask.models.learners.registry import LEARNERS
from fracdask.models.predictors import Chain, Predictor, Shares
from fracdask.models.training_set import Problem, TrainingSet

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

LearnerLike: TypeAlias = "str | BaseEstimator"
# The options of `train` and `validate` that travel among a learner's parameters.
NOT_PARAMETERS = ("regions", "region_field", "select", "mixtures")
_DEFAULTS = {"fraction": "auto", "label": "binned_forest", "quantity": "forest"}


def choose_learner(
    learner: LearnerLike | None, answer: str, params: Mapping[str, Any], tune: int = 0
) -> tuple[LearnerLike, dict[str, Any]]:
    """Settle the learner and its parameters.

    Each answer has a default. Parameters or tuning with no learner mean scikit-learn's forest.
    """
    if learner is None:
        plain = not tune and set(params) <= set(NOT_PARAMETERS)
        return _DEFAULTS[answer] if plain else "forest", dict(params)
    if hasattr(learner, "as_named_learner"):
        name, its_params = learner.as_named_learner()
        return choose_learner(name, answer, {**its_params, **params}, tune)
    learner_name(learner)
    return learner, dict(params)


def learner_name(learner: LearnerLike) -> str:
    """Name a learner, and refuse what is none."""
    if isinstance(learner, str):
        require_choice("learner", learner, LEARNERS)
        return learner
    if isinstance(learner, type) or not all(hasattr(learner, m) for m in ("fit", "get_params")):
        raise InputError(
            f"{learner!r} is not a learner. Give a name such as 'forest', or a scikit-learn "
            "estimator such as Ridge()."
        )
    return type(learner).__name__


def sample_limit(learner: LearnerLike, params: dict[str, Any]) -> int | None:
    """Return the number of samples that a learner is thinned to, if its cost outgrows them."""
    named = LEARNERS.load(learner) if isinstance(learner, str) else None
    if not isinstance(named, Learner) or named.most_samples is None:
        return None
    if not isinstance(most := params.get("max_samples", named.most_samples), int):
        raise InputError(f"max_samples of '{learner}' is a number of samples, not {most!r}.")
    return most


def fit(learner: LearnerLike, task: TrainingSet, seed: int, params: dict[str, Any]) -> Predictor:
    """Fit any learner. Fractions and class probabilities come out within their bounds."""
    named = LEARNERS.load(learner) if isinstance(learner, str) else None
    if isinstance(named, Ensemble):
        return named.fit(task, seed, params)
    if most := sample_limit(learner, params):
        task = task.thinned(most, seed)
        params = {key: value for key, value in params.items() if key != "max_samples"}
    problem = task.as_problem(seed)
    with serial_blas():
        if named is None:
            from fracdask.models.learners.scikit_learn import any_estimator

            predictor = problem.solve(
                functools.partial(any_estimator, learner), params, unitless=False
            )
        else:
            predictor = _solve(named, problem, params, task.answer == "quantity")
    return bounded(predictor, task)


def bounded(predictor: Predictor, task: TrainingSet) -> Predictor:
    """Keep fractions and class probabilities within their bounds."""
    if task.answer == "quantity":
        return predictor
    return Chain([predictor, Shares(task.sums_to_one, np.any(task.targets > 0, axis=0))])


def _solve(
    learner: Learner, problem: Problem, params: dict[str, Any], quantities: bool
) -> Predictor:
    def fit_arrays(part: Problem, settings: dict[str, Any]) -> Predictor:
        if learner.standardise:
            return part.standardised(learner.fit, settings)
        return learner.fit(part, settings)

    if learner.raw_targets and not problem.labels:
        return fit_arrays(problem, params)
    # Else a quantity in large units would drown the others, or dwarf a learner's constants.
    unitless = quantities and (learner.standardise or problem.targets.shape[1] > 1)
    return problem.solve(fit_arrays, params, unitless=unitless)
