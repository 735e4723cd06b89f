"""Training the small networks of "auto"."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fracdask.kernels.models.networks import ROWS, descend
from fracdask.kernels.simd.buffers import aligned_zeros, padded
from fracdask.kernels.simd.runs import LANES
from fracdask.models.predictors import Chain, Linear, Predictor, Standardise
from fracdask.models.small_networks import SmallNetworks, Whitening
from fracdask.models.training_set import TrainingSet, thin

_UNITS, _BATCH = 32, 32
_RATE, _DECAY = 0.02, 0.1
_ABSOLUTE = 0.75  # of the loss of fractions is absolute error, and the rest cross-entropy
_NOISE_ROWS = 1021  # a prime, so that every row of a batch meets them all
_MEASURED = 5_000  # samples, for the whitening
_SEEN = 0.3  # of its own stretch of the samples, by each member
_STRAY, _ROUNDS = 0.3, 12  # how far a cover's total may be off, and the tries to bring it there
_STEPS = 15  # times the root of the samples
_NOISE = 0.1  # on the inputs of 2,000 samples; more need less


@dataclass(frozen=True, eq=False)
class NetworkTrainer:
    """A task as networks see it, prepared once for all the folds and members that are trained.

    ``targets`` are (sample, output) with padding, and ``to_answer`` takes outputs back.
    """

    answer: str
    features: np.ndarray
    whitening: Whitening
    inputs: np.ndarray
    targets: np.ndarray
    to_answer: Linear

    @classmethod
    def of(cls, task: TrainingSet, context: dict[int, int | None]) -> NetworkTrainer:
        """Prepare a task; ``context`` is as in `Whitening.fit`."""
        whitening = Whitening.fit(task.features[thin(task.targets, _MEASURED, 0)], context)
        shares = task.answer != "quantity"
        values, to_answer = (_as_shares if shares else _as_scores)(task.targets)
        targets = np.full((len(task), padded(values.shape[1], LANES)), -int(shares), np.float32)
        targets[:, : values.shape[1]] = values
        inputs = whitening.inputs(task.features)
        return cls(task.answer, task.features, whitening, inputs, targets, to_answer)

    def fit_one(self, detail: float, seed: int, chosen: np.ndarray) -> Predictor:
        """Train one network on some samples."""
        member = self._member(chosen, detail, np.random.default_rng(seed))
        return self._answering(self._joined([member]))

    def fit(self, details: Sequence[float], seed: int) -> Predictor:
        """Train a member for each level of detail. Each sees less of one stretch of the samples."""
        members, count = [], len(self.inputs)
        stretch = np.arange(count) * len(details) // count
        for number, detail in enumerate(details):
            rng = np.random.default_rng([seed, number])
            chosen = np.flatnonzero((stretch != number) | (rng.random(count) < _SEEN))
            members.append(self._member(chosen, detail, rng))
        networks = self._joined(members)
        if self.answer == "fraction":
            self._keep_totals(networks)
        return self._answering(networks)

    def _keep_totals(self, networks: SmallNetworks) -> None:
        """Move the biases until each cover's total is near that of the samples.

        Absolute error favours the median, which would shrink the area of a rare cover.
        """
        some, outputs = np.s_[:: 1 + len(self.inputs) // _MEASURED], networks.outputs
        pixels, true = self.features[some].T, self.targets[some, :outputs].mean(axis=0) + 1e-6
        for _ in range(_ROUNDS):
            share = (networks(pixels).mean(axis=1) + 1e-6) / true
            step = np.log(share.clip(1 - _STRAY, 1 + _STRAY) / share).clip(-1, 1)
            if abs(step).max() < 0.01:
                break
            networks.last[:, -1, :outputs] += step

    def _joined(self, members: Sequence[Sequence[np.ndarray]]) -> SmallNetworks:
        first, second, last = map(np.stack, zip(*members, strict=True))
        outputs = self.to_answer.weights.shape[1]
        last = last[..., : padded(outputs, ROWS)].copy()
        shares = self.answer != "quantity"
        return SmallNetworks(self.whitening, first, second, last, outputs, shares)

    def _answering(self, networks: SmallNetworks) -> Predictor:
        if networks.shares and np.array_equal(self.to_answer.weights, np.eye(networks.outputs)):
            return networks
        return Chain([networks, self.to_answer])

    def _member(
        self, chosen: np.ndarray, detail: float, rng: np.random.Generator
    ) -> Sequence[np.ndarray]:
        """Train on inputs times ``detail``: the larger they are, the less the noise blurs them."""
        inputs, targets = self.inputs[chosen] * np.float32(detail), self.targets[chosen]
        (count, width), outputs, shares = inputs.shape, targets.shape[1], self.answer != "quantity"
        inputs[:, -1] = 1
        shapes = [(width, _UNITS), (_UNITS, _UNITS), (_UNITS, outputs)]
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        state = aligned_zeros(4, ends[-1])
        layers = tuple(
            part.reshape(shape)
            for row in state[:2]
            for part, shape in zip(np.split(row, ends[:-1]), shapes, strict=True)
        )
        some = np.s_[:: 1 + count // _MEASURED]
        layers[0][:] = rng.normal(0, 0.6 / np.sqrt(np.mean(inputs[some] ** 2) * width), shapes[0])
        layers[1][:] = rng.normal(0, _UNITS**-0.5, shapes[1])
        if shares:
            layers[2][-1] = np.log(targets[some].mean(axis=0).clip(0) + 1e-3)

        steps = int((_STEPS * count**0.5 + 100) * max(detail / 2, 1))
        epochs = [rng.permutation(count) for _ in range(-(-steps * _BATCH // count))]
        batches = np.concatenate(epochs)[: steps * _BATCH].reshape(steps, _BATCH)
        progress = (np.arange(steps) + 0.5) / steps
        rates = _RATE * np.minimum(progress / 0.1, (1 - progress) / 0.9)
        noise = rng.standard_normal((_NOISE_ROWS, width), np.float32)
        noise *= _NOISE * (2000 / count) ** 0.25 * self.whitening.axes.any(axis=0)
        columns = (width, outputs, _UNITS, _UNITS, _UNITS, _UNITS, outputs)
        work = [aligned_zeros(_BATCH, size) for size in columns]
        work += [aligned_zeros(_UNITS, _UNITS), aligned_zeros(outputs, _UNITS)]
        loss = (_DECAY, shares, _ABSOLUTE if self.answer == "fraction" else 0.0)
        descend(inputs, targets, batches, noise, rates, *loss, state, layers, tuple(work))
        layers[0][:-1] *= detail
        return layers[:3]


def _as_shares(targets: np.ndarray) -> tuple[np.ndarray, Linear]:
    """Make the covers that vary sum to one, with a column for the rest; and give the way back."""
    varies = np.ptp(targets, axis=0) > 0
    sums = targets[:, varies].clip(0).sum(axis=1)
    whole = sums.max() if sums.max() > 1.01 else 1
    values, back = targets[:, varies].clip(0) / whole, whole * np.eye(len(varies))[:, varies]
    if sums.min() < 0.99 * whole:
        values = np.column_stack([values, (1 - sums / whole).clip(0)])
        back = np.pad(back, ((0, 0), (0, 1)))
    constant = np.where(varies, 0, targets[0])
    return values, Linear(back.astype(np.float32), constant.astype(np.float32))


def _as_scores(targets: np.ndarray) -> tuple[np.ndarray, Linear]:
    """Standardise quantities, and give the way back."""
    scaler = Standardise.fit(targets)
    spread = np.where(np.ptp(targets, axis=0) > 0, scaler.spread, 0)
    return scaler(targets.T).T, Linear(np.diag(spread), scaler.centre)
