"""The vote of several classifiers, as a learner."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fracdask.errors import InputError
from fracdask.models.ballots import Vote
from fracdask.models.learners import Ensemble, fit, learner_name
from fracdask.models.predictors import Predictor, Stack
from fracdask.models.task import Task
from fracdask.scoring.folds import inner_folds

_TRIAL_SAMPLES = 5_000


@dataclass(frozen=True)
class Voters(Ensemble):
    """Learners that vote, each with its parameters."""

    members: tuple[tuple[Any, dict[str, Any]], ...] = (("knn", {}), ("svm", {}), ("forest", {}))
    name = "vote"

    def fit(self, task: Task, seed: int) -> Predictor:
        if task.answer != "label":
            raise InputError(
                f"A vote needs labels, and the samples hold a {task.answer}. Use the learner "
                "'auto' to blend regressions, or make labels with fd.harden."
            )

        def fit_all(part: Task) -> Stack:
            return Stack([fit(learner, part, seed, params) for learner, params in self.members])

        trial, shape = task.thinned(_TRIAL_SAMPLES, seed), (len(self.members), len(task.names))
        reliability = np.full(shape, 0.5)
        if splits := inner_folds(trial.samples, 3, seed):
            scores = trial.held_out(splits, fit_all)[0].reshape(-1, *shape)
            named = scores.argmax(axis=2)[..., None] == np.arange(len(task.names))
            right = named * trial.targets[:, None]
            # One imagined hit and one miss keep a class that is seldom named from looking sure.
            reliability = (right.sum(axis=0) + 1) / (named.sum(axis=0) + 2)
        return Vote(fit_all(task).members, reliability)


def vote(*learners: Any) -> Voters:
    """Make a learner in which classifiers vote, for `train` and `validate`.

    The class with most votes wins. In a tie, the classifier wins that is most often right when it
    names its class, as measured on spatial folds of the training samples alone. Predictions gain
    ``agreement`` (none, partial or complete), and their ``probability`` is the share of votes.

    Parameters
    ----------
    *learners : str, (str, dict) or scikit-learn estimator
        Two or more, each with its parameters if it needs any. By default k-NN, SVM and forest.

    Returns
    -------
    learner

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
    members = tuple(item if isinstance(item, tuple) else (item, {}) for item in learners)
    for learner, _ in members:
        learner_name(learner)
    return Voters(members) if members else Voters()
