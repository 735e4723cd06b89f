"""The built-in learners as scikit-learn estimators."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fracdask.cube.bands import Bands, numbered_names
from fracdask.cube.fractions import sums_to_one
from fracdask.cube.samples import make_samples
from fracdask.errors import InputError, OptionError
from fracdask.models.learners.fitting import choose_learner, fit
from fracdask.models.training_set import TrainingSet

_FLOATS = (np.float64, np.float32)


class _NamedLearner(BaseEstimator):
    """A learner by name. Its own parameters are the estimator's, so that searches can set them."""

    def __init__(
        self, learner: str | None = None, *, random_state: int | None = None, **params: Any
    ) -> None:
        self.learner, self.random_state, self._params = learner, random_state, params

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._params}

    def set_params(self, **params: Any) -> Self:
        named = super().get_params()
        self._params = self._params | {k: v for k, v in params.items() if k not in named}
        return super().set_params(**{k: v for k, v in params.items() if k in named})

    def as_named_learner(self) -> tuple[str | None, dict[str, Any]]:
        """Return the name and the parameters, with which `train` keeps its folds spatial."""
        if self.random_state is not None:
            raise OptionError("random_state= is for the estimator's own fit. Here, pass seed=.")
        return self.learner, self._params

    def _fit(
        self, features: np.ndarray, answer: str, values: np.ndarray, groups: ArrayLike | None
    ) -> Self:
        bands = Bands.named(numbered_names(range(1, features.shape[1] + 1)))
        names = [str(output) for output in range(values.shape[-1])] if values.ndim > 1 else []
        task = TrainingSet.of(make_samples(features, bands, answer, values, names, group=groups))
        learner, params = choose_learner(self.learner, answer, self._params)
        self.predictor_ = fit(learner, task, self.random_state or 0, params)
        return self

    def _values(self, features: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return self.predictor_(validate_data(self, features, reset=False, dtype=_FLOATS).T).T


class Regressor(RegressorMixin, _NamedLearner):
    """A learner of `train` as a scikit-learn regressor, for pipelines and searches.

    Several outputs that sum to one in every row are fractions, and so are the predictions.

    Parameters
    ----------
    learner : str, optional
        As in `train`, and with its default.
    random_state : int, optional
        Seeds the learner; by default 0.
    **params
        The learner's parameters.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit (sample, band) features. The folds of "auto" keep each of the ``groups`` whole."""
        features, targets = validate_data(
            self, X, y, dtype=_FLOATS, multi_output=True, y_numeric=True
        )
        self.flat_, targets = targets.ndim == 1, targets.reshape(len(targets), -1).astype(float)
        shares = targets.shape[1] > 1 and targets.min() >= 0 and sums_to_one(targets.sum(1)).all()
        return self._fit(features, "fraction" if shares else "quantity", targets, groups)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict in the shape of the targets."""
        values = self._values(X)
        return values[:, 0] if self.flat_ else values


class Classifier(ClassifierMixin, _NamedLearner):
    """A learner of `train` as a scikit-learn classifier, for pipelines and searches.

    Parameters
    ----------
    learner, random_state, **params
        As in `Regressor`.
    """

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit (sample, band) features. The folds of "vote" keep each of the ``groups`` whole."""
        features, labels = validate_data(self, X, y, dtype=_FLOATS)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        # Classes are sorted as text, so their numbers get one width.
        return self._fit(features, "label", np.char.zfill(codes.astype(str), 9), groups)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Predict the (sample, class) probabilities; for a vote, the shares of the votes."""
        return self._values(X)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the likeliest class."""
        likeliest = self._values(X).argmax(axis=1)
        return self.classes_[likeliest]


def vote(*learners: Any) -> Classifier:
    """Make a learner in which classifiers vote, for `train` and `validate`.

    The class with most votes wins. In a tie, the classifier wins that is most often right when it
    names its class, as measured on spatial folds of the training samples alone. Predictions gain
    ``agreement`` (none, partial or complete), and their ``probability`` is the share of votes.

    Parameters
    ----------
    *learners : str, (str, dict) or scikit-learn estimator
        Two or more, each with its parameters if it needs any. By default "knn", "svm" and
        "binned_forest".

    Returns
    -------
    Classifier

    Examples
    --------
    >>> learner = fd.vote("knn", ("svm", {"C": 100}), "forest")  # doctest: +SKIP
    """
    if len(learners) == 1 and isinstance(learners[0], list | tuple):
        learners = tuple(learners[0])
    if len(learners) == 1:
        raise InputError(
            "A vote needs two or more learners, as in fd.vote('knn', 'svm', 'forest')."
        )
    given = (item if isinstance(item, tuple) else (item, {}) for item in learners)
    members = tuple(choose_learner(learner, "label", params) for learner, params in given)
    return Classifier("vote", members=members) if members else Classifier("vote")
