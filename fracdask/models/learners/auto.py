"""The learner "auto": it chooses features and blends learners by their errors at places held out.

A few small networks are its core, since they map fastest. Other learners join where they pay.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fracdask.cube.bands import Bands
from fracdask.engine.compute import serial_blas
from fracdask.feature_steps.neighbourhoods import context_bands
from fracdask.models.learners.definition import Ensemble, with_defaults
from fracdask.models.learners.fitting import bounded, fit
from fracdask.models.learners.networks import NetworkTrainer
from fracdask.models.predictors import Blend, Chain, Predictor, Stack, Standardise, Take
from fracdask.models.training_set import TrainingSet
from fracdask.scoring.cross_validation import pooled
from fracdask.scoring.folds import Fold, inner_folds

_TRIAL_SAMPLES = 4_000
_FEW_SAMPLES = 1_500
_DETAILS = (0.5, 1.0, 2.0, 4.0)
_NETWORKS = 4
_LUCK = 0.02  # of the least error; networks that trail by so much get a third of its weight
_CLEAR_GAIN = {"fraction": 0.015, "quantity": 0.002, "label": 0.002}
_SHARES = (0.25, 0.5, 0.75, 1.0)
_LOG = True


class _Candidate(NamedTuple):
    learner: str
    params: dict[str, Any]

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value:.2g}" for name, value in self.params.items())
        return f"{self.learner}({settings})" if settings else self.learner


class _Choice(NamedTuple):
    """Whether to use the context, each network's detail, and the weights of other learners."""

    context: bool
    details: list[float]
    others: list[tuple[_Candidate, float]]


def _fit_blend(task: TrainingSet, seed: int, params: dict[str, Any]) -> Predictor:
    """Try candidates on spatial folds of a bounded set of samples, and fit the best to all."""
    with_defaults(params)
    trial = task.thinned(_TRIAL_SAMPLES, seed)
    splits = inner_folds(trial.samples, 5 if len(trial) <= _FEW_SAMPLES else 3, seed)
    with serial_blas():
        if splits:
            choice = _Trial(trial, splits, seed).choose()
        else:
            choice = _Choice(False, list(_DETAILS), [(_Candidate("binned_forest", {}), 0.25)])
        if choice.context or not _context_of(task):
            return _blended(task, choice, seed)
        own, plain = _without_context(task)
        return Chain([Take(own), _blended(plain, choice, seed)])


def _blended(task: TrainingSet, choice: _Choice, seed: int) -> Blend:
    members = [fit(learner, task, seed, params) for (learner, params), _ in choice.others]
    weights, names = [weight for _, weight in choice.others], [str(c) for c, _ in choice.others]
    if (rest := 1 - sum(weights)) > 0:
        networks = bounded(_trainer(task).fit(choice.details, seed), task)
        members, weights, names = [networks, *members], [rest, *weights], ["networks", *names]
    return Blend(members, weights, names)


def _context_of(task: TrainingSet) -> dict[int, int | None]:
    return context_bands(Bands.of(task.samples).names)


def _without_context(task: TrainingSet) -> tuple[np.ndarray, TrainingSet]:
    own = np.delete(np.arange(task.features.shape[1]), list(_context_of(task)))
    return own, task.on(task.samples.isel(band=own))


def _trainer(task: TrainingSet) -> NetworkTrainer:
    return NetworkTrainer.of(task, _context_of(task), _LOG)


@dataclass(frozen=True, eq=False)
class _Trial:
    """Some samples and their folds. Errors are (sample, name), at places held out."""

    task: TrainingSet
    splits: list[Fold]
    seed: int

    def choose(self) -> _Choice:
        """Settle the features, then the networks, and then which other learners join them."""
        trial, errors_at = self, self._networks()
        errors = [errors_at(detail) for detail in _DETAILS]
        best = int(np.argmin([self._loss(each) for each in errors]))
        if context := bool(_context_of(self.task)):
            plain = _Trial(_without_context(self.task)[1], self.splits, self.seed)
            errors_at = plain._networks()
            alone = errors_at(_DETAILS[best])
            if self._loss(alone) * (1 + _LUCK / 2) < self._loss(errors[best]):
                trial, context = plain, False
                errors = [alone if i == best else errors_at(d) for i, d in enumerate(_DETAILS)]
        members = _dealt(np.array([self._loss(each) for each in errors]))
        others = trial._joining(np.mean([errors[member] for member in members], axis=0))
        return _Choice(context, [_DETAILS[member] for member in members], others)

    def _loss(self, errors: np.ndarray) -> float:
        if self.task.answer == "fraction":
            return float(np.abs(errors).mean())
        unit = Standardise.fit(self.task.targets).spread if self.task.answer == "quantity" else 1
        return float(np.sqrt(np.mean((errors / unit) ** 2)))

    def _networks(self) -> Callable[[float], np.ndarray]:
        task, trainer = self.task, _trainer(self.task)

        def errors_at(detail: float) -> np.ndarray:
            parts = [
                trainer.fit([detail], self.seed + number, train)(task.features[test].T).T
                for number, (train, test) in enumerate(self.splits)
            ]
            return pooled(len(task), self.splits, parts)[0] - task.targets

        return errors_at

    def _joining(self, errors: np.ndarray) -> list[tuple[_Candidate, float]]:
        """Add learners to a blend that has these errors, while each clearly lowers them."""
        task, candidates = self.task, _candidates(self.task)

        def fit_all(part: TrainingSet) -> Predictor:
            return Stack([fit(c.learner, part, self.seed, _in_trial(c, part)) for c in candidates])

        values, _ = task.held_out(self.splits, fit_all)
        theirs = [part - task.targets for part in np.split(values, len(candidates), axis=1)]
        weights = np.zeros(len(candidates))
        for _ in candidates:
            loss, index, share = min(
                (self._loss(errors + share * (own - errors)), index, share)
                for index, own in enumerate(theirs)
                for share in _SHARES
            )
            if loss >= (1 - _CLEAR_GAIN[task.answer]) * self._loss(errors):
                break
            errors = errors + share * (theirs[index] - errors)
            weights *= 1 - share
            weights[index] += share
        return [(candidates[i], float(weights[i])) for i in np.flatnonzero(weights)]


def _dealt(losses: np.ndarray) -> list[int]:
    """Deal the networks to the levels of detail. The winner is partly luck, so rivals get some."""
    weights = np.exp(-(losses - losses.min()) / (_LUCK * losses.min() + 1e-30))
    positions = (np.arange(_NETWORKS) + 0.5) / _NETWORKS * weights.sum()
    return np.searchsorted(np.cumsum(weights), positions).tolist()


def _candidates(task: TrainingSet) -> list[_Candidate]:
    """List the other learners. With many fractions to learn from, kernels never catch up."""
    candidates = [_Candidate("binned_forest", {})]
    if task.answer != "fraction" or len(task) <= _FEW_SAMPLES:
        candidates += [_Candidate("ridge", {})]
        candidates += [
            _Candidate("kernel_ridge", {"alpha": alpha, "gamma": width / task.features.shape[1]})
            for alpha, width in ((0.001, 0.1), (0.03, 0.3), (1, 1))
        ]
    return candidates


def _in_trial(candidate: _Candidate, task: TrainingSet) -> dict[str, Any]:
    """Return settings under which a candidate is much cheaper, and little worse."""
    cheaper: dict[str, dict[str, Any]] = {
        "binned_forest": {"n_estimators": 12 if task.answer == "fraction" else 25},
        "kernel_ridge": {"n_components": 256},
    }
    if task.answer != "label":
        cheaper["binned_forest"]["max_features"] = min(max(task.features.shape[1] // 3, 1), 12)
    return candidate.params | cheaper.get(candidate.learner, {})


AUTO = Ensemble(_fit_blend)
