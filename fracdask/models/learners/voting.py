"""The vote of several classifiers, as a learner."""

from __future__ import annotations

from typing import Any

import numpy as np

from fracdask.errors import InputError
from fracdask.models.learners.definition import Ensemble, with_defaults
from fracdask.models.learners.fitting import fit
from fracdask.models.predictors import Predictor, Stack, Vote
from fracdask.models.training_set import TrainingSet
from fracdask.scoring.folds import inner_folds

_MEMBERS: tuple = (("knn", {}), ("svm", {}), ("binned_forest", {}))
_TRIAL_SAMPLES = 5_000


def _fit_vote(task: TrainingSet, seed: int, params: dict[str, Any]) -> Predictor:
    (members,) = with_defaults(params, members=_MEMBERS)
    if task.answer != "label":
        raise InputError(
            f"A vote needs labels, and the samples hold a {task.answer}. Use the learner "
            "'auto' to blend regressions, or make labels with fd.harden."
        )

    def fit_all(part: TrainingSet) -> Stack:
        return Stack([fit(learner, part, seed, settings) for learner, settings in members])

    trial, shape = task.thinned(_TRIAL_SAMPLES, seed), (len(members), len(task.names))
    reliability = np.full(shape, 0.5)
    if splits := inner_folds(trial.samples, 3, seed):
        scores = trial.held_out(splits, fit_all)[0].reshape(-1, *shape)
        named = scores.argmax(axis=2)[..., None] == np.arange(len(task.names))
        right = named * trial.targets[:, None]
        # One imagined hit and one miss keep a class that is seldom named from looking sure.
        reliability = (right.sum(axis=0) + 1) / (named.sum(axis=0) + 2)
    return Vote(fit_all(task).members, reliability)


VOTE = Ensemble(_fit_vote)
