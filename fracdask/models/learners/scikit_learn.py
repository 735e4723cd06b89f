"""The learners that scikit-learn fits, with their defaults."""

from __future__ import annotations

import dataclasses
import functools
import threading
import warnings
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model, neural_network, svm
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.exceptions import ConvergenceWarning
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags
from threadpoolctl import ThreadpoolController

from fracdask.engine.compute import worker_count
from fracdask.errors import InputError, require_choice
from fracdask.models.conversion import to_predictor
from fracdask.models.decision_trees import TREE_SAMPLES
from fracdask.models.kernel_machines import OneAgainstOne, couple
from fracdask.models.learners.definition import (
    Learner,
    SearchSpace,
    forest_space,
    kernel_widths,
    log_integers,
    log_uniform,
    one_of,
    with_defaults,
)
from fracdask.models.least_squares import LeastSquares
from fracdask.models.predictors import Predictor
from fracdask.models.training_set import Problem
from fracdask.scoring.cross_validation import inside_fold

_FLOAT64_TREES = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
_warning_filters = threading.Lock()  # they are the whole process's, and folds run in threads
_thread_pools = functools.cache(ThreadpoolController)


def fitted(estimator: BaseEstimator, problem: Problem, params: dict[str, Any]) -> Any:
    """Fit a seeded copy of an estimator, once for each output if it can only learn one."""
    estimator, name = clone(estimator), type(estimator).__name__
    known = estimator.get_params()
    for key in params:
        require_choice("parameter", key, known)
    unseeded = [key for key in known if key.endswith("random_state") and known[key] is None]
    estimator.set_params(**dict.fromkeys(unseeded, problem.seed) | params)
    targets = problem.targets
    if is_classifier(estimator):
        targets = targets.argmax(axis=1)
    elif targets.shape[1] == 1:
        targets = targets[:, 0]
    elif not get_tags(estimator).target_tags.multi_output:
        estimator = MultiOutputRegressor(estimator)
    try:
        with _thread_pools().limit(limits=1, user_api="openmp"):
            return estimator.fit(problem.features, targets)
    except InputError:
        raise
    except ValueError as error:  # how scikit-learn refuses parameters and samples
        given = f" with {params}" if params else ""
        raise InputError(f"{name} cannot fit {len(targets)} samples{given}: {error}") from error


def any_estimator(estimator: BaseEstimator, problem: Problem, params: dict[str, Any]) -> Predictor:
    """Fit an estimator; a classifier gives probabilities."""
    if is_classifier(estimator) and not problem.labels:
        raise InputError(
            f"{type(estimator).__name__} is a classifier, and the samples hold no labels. "
            "Use a regressor, or make labels with fd.harden."
        )
    if isinstance(estimator, _FLOAT64_TREES):  # a cut at a sample's value must hold for its pixel
        problem = dataclasses.replace(problem, features=problem.features.astype(np.float32))
    predictor = to_predictor(
        fitted(estimator, problem, params), problem.features, probabilities=True
    )
    if (votes := predictor.find(OneAgainstOne)) and votes.slope is None:
        slope = _platt_slope(estimator, problem, params)
        return predictor.replacing(votes, dataclasses.replace(votes, slope=slope))
    return predictor


def _platt_slope(estimator: BaseEstimator, problem: Problem, params: dict[str, Any]) -> float:
    """Find what turns an SVM's decisions into log odds, on every third sample of each class."""
    codes = problem.targets.argmax(axis=1)
    order, held = np.argsort(codes, kind="stable"), np.zeros(len(codes), bool)
    held[order[2::3]] = True
    held[np.unique(codes, return_index=True)[1]] = False
    if held.sum() < 10:
        return 2.0
    predictor = to_predictor(fitted(estimator, problem.take(~held), params), problem.features)
    if (votes := predictor.find(OneAgainstOne)) is None:
        return 2.0
    decisions = predictor.replacing(votes, votes.machine)(problem.features[held].T)
    smoothing = 1 / (held.sum() + 2)  # or a perfect split would make every answer certain
    truth = (1 - smoothing) * problem.targets[held].T + smoothing / votes.classes
    return min(
        np.geomspace(0.125, 16, 22).tolist(),
        key=lambda slope: -(truth * np.log(couple(slope * decisions, votes.classes))).sum(),
    )


def linear(problem: Problem, params: dict[str, Any]) -> Predictor:
    """Fit least squares, or for labels a logistic regression."""
    if problem.labels:
        estimator = linear_model.LogisticRegression(max_iter=500)
        return problem.standardised(functools.partial(_unwarned, estimator), params)
    with_defaults(params)
    return LeastSquares.fit(problem.features, problem.targets)


def ridge(problem: Problem, params: dict[str, Any]) -> Predictor:
    """Fit a ridge regression; without an ``alpha``, leave-one-out errors choose it."""
    if "alpha" in params:
        return any_estimator(linear_model.Ridge(), problem, params)
    return any_estimator(linear_model.RidgeCV(np.geomspace(1e-2, 1e4, 13)), problem, params)


def pls(problem: Problem, params: dict[str, Any]) -> Predictor:
    """Fit partial least squares, with no more components than the samples can bear."""
    rank = np.linalg.matrix_rank(problem.features[:2000], rtol=1e-5)
    components = int(np.clip(min(rank, len(problem.features) // 5), 1, 10))
    return _unwarned(PLSRegression(components, scale=False), problem, params)


def forest_estimator(problem: Problem, params: dict[str, Any]) -> Any:
    """Set up a random forest whose trees each draw a bounded number of samples."""
    bounded = len(problem.features) > TREE_SAMPLES and params.get("bootstrap", True)
    shared = {
        "max_samples": TREE_SAMPLES if bounded else None,
        "n_jobs": 1 if inside_fold() else worker_count(),
    }
    if problem.labels:
        return ensemble.RandomForestClassifier(**shared)
    return ensemble.RandomForestRegressor(max_features=1 / 3, min_samples_leaf=5, **shared)


def forest(problem: Problem, params: dict[str, Any]) -> Predictor:
    """Fit a random forest."""
    return any_estimator(forest_estimator(problem, params), problem, params)


def boosting(problem: Problem, params: dict[str, Any]) -> Predictor:
    """Fit gradient-boosted trees, with leaves small enough for few samples to split."""
    count = len(problem.features)
    settings = {
        "min_samples_leaf": int(np.clip(count // 20, 2, 20)),
        "max_leaf_nodes": int(np.clip(count // 100, 8, 31)),
        "max_features": 1 / 3 if problem.features.shape[1] > 6 else 1.0,
        "early_stopping": False,
    }
    if problem.labels:
        estimator = ensemble.HistGradientBoostingClassifier(l2_regularization=1, **settings)
    else:
        estimator = ensemble.HistGradientBoostingRegressor(**settings)
    return any_estimator(estimator, problem, params)


def support_vectors(problem: Problem, params: dict[str, Any]) -> Predictor:
    """Fit a support vector machine."""
    if params.get("kernel") == "polynomial":
        params = params | {"kernel": "poly"}
    require_choice("kernel", params.get("kernel", "rbf"), ("rbf", "poly", "linear"))
    gamma = 1 / problem.features.shape[1]
    if problem.labels:
        return any_estimator(svm.SVC(C=10, gamma=gamma, coef0=1), problem, params)
    estimator = svm.SVR(C=10, gamma=0.3 * gamma, coef0=1, epsilon=0.1 * problem.targets.std())
    return any_estimator(estimator, problem, params)


def network(problem: Problem, params: dict[str, Any]) -> Predictor:
    """Fit a small neural network, for a number of steps that does not grow with the samples."""
    count = len(problem.features)
    kind = neural_network.MLPClassifier if problem.labels else neural_network.MLPRegressor
    if count < 2000:
        estimator = kind(hidden_layer_sizes=(32,), solver="lbfgs", alpha=1.0, max_iter=300)
    else:
        estimator = kind(
            hidden_layer_sizes=(64, 32),
            learning_rate_init=0.003,
            alpha=0.01,
            tol=1e-6,
            max_iter=max(10, 1_000_000 // count),
        )
    return _unwarned(estimator, problem, params)


def _unwarned(estimator: BaseEstimator, problem: Problem, params: dict[str, Any]) -> Predictor:
    """Fit an estimator whose iterations are bounded on purpose."""
    with _warning_filters, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "y residual is constant")
        return any_estimator(estimator, problem, params)


def _boosting_space(problem: Problem, params: dict[str, Any]) -> SearchSpace:
    return {
        "learning_rate": log_uniform(0.02, 0.3),
        "max_leaf_nodes": log_integers(4, 63),
        "min_samples_leaf": log_integers(2, 50),
        "l2_regularization": log_uniform(0.01, 30),
    }


def _pls_space(problem: Problem, params: dict[str, Any]) -> SearchSpace:
    count, bands = problem.features.shape
    return {"n_components": log_integers(1, max(1, min(bands, 30, count // 4)))}


def _svm_space(problem: Problem, params: dict[str, Any]) -> SearchSpace:
    return {"C": log_uniform(2**-4, 2**8), "gamma": kernel_widths(problem, params)}


def _network_space(problem: Problem, params: dict[str, Any]) -> SearchSpace:
    return {"alpha": log_uniform(1e-3, 30), "hidden_layer_sizes": one_of((16,), (64,), (64, 32))}


FOREST = Learner(forest, forest_space, standardise=False)
LINEAR = Learner(linear, standardise=False, raw_targets=True)  # its summary shows every output
RIDGE = Learner(ridge, lambda *_: {"alpha": log_uniform(1e-3, 1e4)})
PLS = Learner(pls, _pls_space)
BOOSTING = Learner(boosting, _boosting_space, standardise=False)
SVM = Learner(support_vectors, _svm_space, most_samples=5_000)
MLP = Learner(network, _network_space)
