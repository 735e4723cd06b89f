"""Counting the votes of classifiers."""

from dataclasses import dataclass

import numpy as np

from fracdask.cube.legend import Legend
from fracdask.models.predictors import Predictor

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
        """Give the `AGREEMENT` code of each pixel of (class, pixel) shares."""
        most = np.rint(shares.max(axis=0) * len(self.members))
        return 1 + (most > 1).astype(np.uint8) + (most == len(self.members))
