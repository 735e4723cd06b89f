"""The learner "auto": a blend of learners, weighted by their errors at places held out."""

import numpy as np
from scipy.optimize import nnls

from fracdask.models.learners import Ensemble, fit
from fracdask.models.predictors import Blend, Predictor, Stack
from fracdask.models.task import Task
from fracdask.scoring.folds import inner_folds

_TRIAL_SAMPLES = 2_000


class Auto(Ensemble):
    """Tries candidates on spatial folds of a bounded set of samples, and blends the best."""

    name = "auto"

    def fit(self, task: Task, seed: int) -> Predictor:
        candidates = [("kernel_ridge", {}), ("ridge", {}), ("forest", {})]
        trial = task.thinned(_TRIAL_SAMPLES, seed)
        weights = np.ones(len(candidates))
        if splits := inner_folds(trial.samples, 3, seed):
            values, _ = trial.held_out(
                splits, lambda part: Stack([fit(name, part, seed, p) for name, p in candidates])
            )
            columns = values.reshape(len(trial), len(candidates), -1).transpose(0, 2, 1)
            weights = nnls(columns.reshape(-1, len(candidates)), trial.targets.ravel())[0]
        chosen = np.flatnonzero(weights)
        members = [fit(candidates[i][0], task, seed, candidates[i][1]) for i in chosen]
        names = [candidates[i][0] for i in chosen]
        return Blend(members, (weights[chosen] / weights.sum()).tolist(), names)
