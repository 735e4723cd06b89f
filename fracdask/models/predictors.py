"""Fitted models as plain arrays: fast to apply, and saved without pickle."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd

from fracdask.cube.legend import Legend
from fracdask.kernels.models.simplex import project_to_simplex
from fracdask.kernels.simd.buffers import padded
from fracdask.kernels.simd.lanes import WIDTH

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_Kind = TypeVar("_Kind")


class Predictor:
    """Maps (band, pixel) features to a new array of (output, pixel) values.

    A subclass that is a dataclass of arrays, JSON values and other predictors can be saved.
    Given no pixels, it checks its shapes and runs no kernel.
    """

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def find(self, kind: type[_Kind]) -> _Kind | None:
        """Return the first step of this predictor that is of some kind."""
        return next((step for step in self.walk() if isinstance(step, kind)), None)

    def walk(self) -> Iterator[Predictor]:
        """Yield the steps that a pixel goes through."""
        yield self

    def replacing(self, old: Predictor, new: Predictor) -> Predictor:
        """Chain the same steps, with one of them exchanged."""
        return Chain([new if step is old else step for step in self.walk()])


def in_slabs(
    function: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray, size: int = 4096
) -> np.ndarray:
    """Apply a function to a few pixels at a time, so that its wide temporaries stay in cache."""
    starts = range(0, max(pixels.shape[1], 1), size)
    return np.hstack([function(pixels[:, start : start + size]) for start in starts])


@dataclass(frozen=True, eq=False)
class Linear(Predictor):
    """An affine map, with ``weights`` as (output, band)."""

    weights: np.ndarray
    intercept: np.ndarray

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return in_slabs(lambda slab: self.weights @ slab + self.intercept[:, None], pixels)


@dataclass(frozen=True, eq=False)
class Standardise(Predictor):
    """Centres and scales each band in the pixels' own precision, as scikit-learn does."""

    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> Standardise:
        """Measure (sample, band); a constant band keeps its scale."""
        spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0, dtype=np.float64), 1)
        return cls(values.mean(axis=0, dtype=np.float64), spread)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        dtype = np.result_type(pixels, np.float32)
        centred = pixels - self.centre.astype(dtype)[:, None]
        centred /= self.spread.astype(dtype)[:, None]
        return centred


@dataclass(frozen=True, eq=False)
class Take(Predictor):
    """Keeps some bands."""

    positions: np.ndarray

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[self.positions]


@dataclass(frozen=True, eq=False)
class Shares(Predictor):
    """Bounds raw values to [0, 1]. Outputs that are not ``present`` stay at 0."""

    sums_to_one: bool
    present: np.ndarray

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if not self.sums_to_one or pixels.size == 0:
            return np.clip(pixels, 0, self.present[:, None])
        count = pixels.shape[1]
        shares = np.zeros((len(pixels), padded(count, WIDTH)))
        shares[:, :count] = pixels
        shares[~self.present] = -np.inf
        project_to_simplex(shares)
        return shares[:, :count]


def softmax(scores: np.ndarray) -> np.ndarray:
    """Turn (class, pixel) log odds into probabilities; one row is that of the second of two."""
    if len(scores) == 1:
        scores = np.vstack([np.zeros_like(scores), scores])
    odds = np.exp(scores - scores.max(axis=0))
    return odds / odds.sum(axis=0)


_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda values: values,
    "relu": lambda values: np.maximum(values, 0),
    "tanh": np.tanh,
    "logistic": lambda values: 0.5 + 0.5 * np.tanh(0.5 * values),
    "exp": np.exp,
    "softmax": softmax,
}


@dataclass(frozen=True, eq=False)
class Activation(Predictor):
    """A function of each value or pixel, by scikit-learn's name for it."""

    name: str

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return _ACTIVATIONS[self.name](pixels)


@dataclass(frozen=True, eq=False)
class Chain(Predictor):
    """Feeds each step's values to the next."""

    steps: list[Predictor]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        for step in self.steps:
            pixels = step(pixels)
        return pixels

    def walk(self) -> Iterator[Predictor]:
        for step in self.steps:
            yield from step.walk()


@dataclass(frozen=True, eq=False)
class Network(Chain):
    """The layers of a neural network, which are too wide to hold for a whole chunk."""

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return in_slabs(super().__call__, pixels, 1024)


@dataclass(frozen=True, eq=False)
class Stack(Predictor):
    """The outputs of several predictors, one after another."""

    members: list[Predictor]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return np.vstack([member(pixels) for member in self.members])


@dataclass(frozen=True, eq=False)
class Blend(Predictor):
    """A weighted mean of predictors."""

    members: list[Predictor]
    weights: list[float]
    names: list[str]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if self.weights == [1] and len(self.members) == 1:
            return self.members[0](pixels)
        parts = zip(self.weights, self.members, strict=True)
        return functools.reduce(np.add, (weight * member(pixels) for weight, member in parts))


class Foreign(Predictor):
    """A fitted estimator that runs on its own ``predict``, or on its ``predict_proba``."""

    def __init__(self, estimator: BaseEstimator, probabilities: bool = False) -> None:
        self.estimator = estimator
        self.probabilities = probabilities and hasattr(estimator, "predict_proba")

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[1] == 0:  # which scikit-learn refuses
            return self(np.ones((len(pixels), 1), pixels.dtype))[:, :0]
        predicted = self.raw_prediction(pixels)
        if hasattr(self.estimator, "classes_") and not self.probabilities:
            return (np.asarray(self.estimator.classes_)[:, None] == predicted).astype(np.float32)
        return predicted.reshape(pixels.shape[1], -1).T

    def raw_prediction(self, pixels: np.ndarray) -> np.ndarray:
        """Return what the estimator does for (band, pixel) features, in its own shape."""
        names = getattr(self.estimator, "feature_names_in_", None)
        features = pixels.T if names is None else pd.DataFrame(pixels.T, columns=names)
        method = self.estimator.predict_proba if self.probabilities else self.estimator.predict
        return np.asarray(method(features))


AGREEMENT = Legend({1: "none", 2: "partial", 3: "complete"}, (0,))
_TIE_BREAK = 1e-4  # of a vote


@dataclass(frozen=True, eq=False)
class Vote(Predictor):
    """Each class's share of the votes.

    Among classes with as many votes, that one comes out slightly ahead whose best voter is most
    often right when it names the class. ``reliability`` is that accuracy, as (member, class).
    """

    members: list[Predictor]
    reliability: np.ndarray

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        classes = np.arange(self.reliability.shape[1])[:, None]
        votes, backing = np.zeros((2, len(classes), pixels.shape[1]))
        for member, accuracy in zip(self.members, self.reliability, strict=True):
            named = member(pixels).argmax(axis=0) == classes
            votes += named
            np.maximum(backing, named * accuracy[:, None], out=backing)
        votes += _TIE_BREAK * backing
        return votes / votes.sum(axis=0)

    def agreement(self, shares: np.ndarray) -> np.ndarray:
        """Return the `AGREEMENT` code of each pixel of (class, pixel) shares."""
        most = np.rint(shares.max(axis=0) * len(self.members))
        return 1 + (most > 1).astype(np.uint8) + (most == len(self.members))
