"""The learner "auto": it chooses features and blends learners by their errors at places held out.

A few small networks are its core, since they map fastest. Other learners join where they pay.
"""

from __future__ import annotations

import functools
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
from fracdask.models.small_networks import SmallNetworks
from fracdask.models.training_set import TrainingSet
from fracdask.scoring.cross_validation import pooled
from fracdask.scoring.folds import Fold, inner_folds

_TRIAL_SAMPLES = 4_000
_FEW_SAMPLES = 1_500
_DETAILS = (0.5, 1.0, 2.0, 4.0)
_NETWORKS = 4
_PRIOR = np.array([1, 1.5, 1, 0.5])  # the weight of each detail before any evidence
_LUCK = 0.06  # a detail that surely trails by this share of the loss keeps a third of its weight
# The share of the loss that another learner must save, beyond so many standard errors.
_EVIDENCE = {"fraction": (0.002, 1), "quantity": (0.0, 0.5), "label": (0.0, 0.5)}
_SHARES = (0.25, 0.5, 0.75, 1.0)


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
    splits = inner_folds(trial.samples, 4 if len(trial) <= _FEW_SAMPLES else 3, seed)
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
    members = [
        fit(learner, task, seed, params | _sized(learner, weight))
        for (learner, params), weight in choice.others
    ]
    weights, names = [weight for _, weight in choice.others], [str(c) for c, _ in choice.others]
    if (rest := 1 - sum(weights)) > 0:
        trainer = NetworkTrainer.of(task, _context_of(task))
        networks = trainer.fit(choice.details, seed)
        if not isinstance(networks, SmallNetworks):  # whose softmax keeps the bounds by itself
            networks = bounded(networks, task)
        members, weights, names = [networks, *members], [rest, *weights], ["networks", *names]
    return Blend(members, weights, names)


def _sized(learner: str, weight: float) -> dict[str, Any]:
    """Give a forest only as many trees as its weight is worth."""
    return {"n_estimators": max(round(100 * weight), 20)} if learner == "binned_forest" else {}


def _context_of(task: TrainingSet) -> dict[int, int | None]:
    return context_bands(Bands.of(task.samples).names)


def _without_context(task: TrainingSet) -> tuple[np.ndarray, TrainingSet]:
    own = np.delete(np.arange(task.features.shape[1]), list(_context_of(task)))
    return own, task.on(task.samples.isel(band=own))


@dataclass(frozen=True, eq=False)
class _Trial:
    """Some samples and their folds. Errors are (sample, name), at places held out.

    A few folds judge unsurely, so every choice leaves its default only on clear evidence.
    """

    task: TrainingSet
    splits: list[Fold]
    seed: int

    def choose(self) -> _Choice:
        """Settle the features, then the networks, and then which other learners join them."""
        errors = [self._of_network(detail) for detail in _DETAILS]
        if context := bool(_context_of(self.task)):
            plain = _Trial(_without_context(self.task)[1], self.splits, self.seed)
            best = int(np.argmin([self._loss(each) for each in errors]))
            alone = plain._of_network(_DETAILS[best])
            if self._sure_gain(alone, errors[best], doubt=2) > 0:
                return plain.choose()
        members = self._dealt(errors)
        others = self._joining(np.mean([errors[member] for member in members], axis=0))
        return _Choice(context, [_DETAILS[member] for member in members], others)

    @functools.cached_property
    def _unit(self) -> np.ndarray | int:
        return Standardise.fit(self.task.targets).spread if self.task.answer == "quantity" else 1

    def _loss(self, errors: np.ndarray) -> float:
        """Return the root of the mean squared error; for fractions, plus the absolute error."""
        squares = np.mean((errors / self._unit) ** 2, axis=0)
        if self.task.answer == "fraction":
            return float(np.sqrt(squares).mean() + np.abs(errors).mean())
        return float(np.sqrt(squares.mean()))

    def _sure_gain(self, errors: np.ndarray, usual: np.ndarray, doubt: float) -> float:
        """Return the share of the ``usual`` loss that is saved, less ``doubt`` standard errors."""
        saved = [self._loss(usual[test]) - self._loss(errors[test]) for _, test in self.splits]
        margin, loss = doubt * np.std(saved, ddof=1) / np.sqrt(len(saved)), self._loss(usual)
        return float((loss - self._loss(errors) - margin) / (loss + 1e-30))

    @functools.cached_property
    def _trainer(self) -> NetworkTrainer:
        return NetworkTrainer.of(self.task, _context_of(self.task))

    def _of_network(self, detail: float) -> np.ndarray:
        parts = [
            self._trainer.fit_one(detail, self.seed + number, train)(self.task.features[test].T).T
            for number, (train, test) in enumerate(self.splits)
        ]
        return pooled(len(self.task), self.splits, parts)[0] - self.task.targets

    def _dealt(self, errors: list[np.ndarray]) -> list[int]:
        """Deal the networks to the levels of detail, with fewer for those that surely trail."""
        best = min(errors, key=self._loss)
        behind = np.clip([self._sure_gain(best, each, doubt=1) for each in errors], 0, None)
        weights = _PRIOR * np.exp(-behind / _LUCK)
        positions = (np.arange(_NETWORKS) + 0.5) / _NETWORKS * weights.sum()
        return np.searchsorted(np.cumsum(weights), positions).tolist()

    def _joining(self, errors: np.ndarray) -> list[tuple[_Candidate, float]]:
        """Add learners to a blend that has these errors, while each surely lowers them."""
        task, candidates = self.task, _candidates(self.task)

        def fit_all(part: TrainingSet) -> Predictor:
            return Stack([fit(c.learner, part, self.seed, _in_trial(c, part)) for c in candidates])

        values, _ = task.held_out(self.splits, fit_all)
        theirs = [part - task.targets for part in np.split(values, len(candidates), axis=1)]
        weights, (least, doubt) = np.zeros(len(candidates)), _EVIDENCE[task.answer]
        for _ in candidates:
            gain, index, share = max(
                (self._sure_gain(errors + share * (own - errors), errors, doubt), index, share)
                for index, own in enumerate(theirs)
                for share in _SHARES
            )
            if gain <= least:
                break
            errors = errors + share * (theirs[index] - errors)
            weights *= 1 - share
            weights[index] += share
        return [(candidates[i], float(weights[i])) for i in np.flatnonzero(weights)]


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
