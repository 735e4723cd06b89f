"""From fitted scikit-learn estimators to predictors."""

from typing import Any

import numpy as np
from sklearn import ensemble, linear_model, tree

from fracdask.models.predictors import Foreign, Linear, Predictor, Trees

# Exact types only: a subclass may predict in its own way.
_FORESTS = {
    ensemble.RandomForestRegressor,
    ensemble.RandomForestClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.ExtraTreesClassifier,
}
_TREES = {tree.DecisionTreeRegressor, tree.DecisionTreeClassifier}
_LINEAR = {
    linear_model.LinearRegression,
    linear_model.Ridge,
    linear_model.RidgeCV,
    linear_model.Lasso,
    linear_model.ElasticNet,
}


def to_predictor(estimator: Any) -> Predictor:
    """Move a fitted estimator onto fracdask's kernels where they can run it."""
    kind = type(estimator)
    if kind in _FORESTS:
        return Trees.from_sklearn([member.tree_ for member in estimator.estimators_])
    if kind in _TREES:
        return Trees.from_sklearn([estimator.tree_])
    if kind in _LINEAR:
        weights = np.atleast_2d(estimator.coef_).astype(np.float64)
        return Linear(weights, np.zeros(len(weights)) + estimator.intercept_)
    return Foreign(estimator)
