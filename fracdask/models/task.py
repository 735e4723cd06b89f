"""What a learner is asked to learn."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.maps import ANSWER_DIMS, answer_of
from fracdask.models.predictors import Predictor
from fracdask.scoring.cross_validation import out_of_fold
from fracdask.scoring.splitter import Fold

_ROUNDING = 0.025  # shares rounded to whole percent still count as summing to one


@dataclass(frozen=True, eq=False)
class Task:
    """Usable samples, with their answer as one column a name; a label is 1 in its class."""

    samples: xr.Dataset
    answer: str
    names: list[str]
    sums_to_one: bool

    @classmethod
    def of(cls, samples: xr.Dataset) -> Task:
        """Describe samples that are complete and in memory."""
        answer = answer_of(samples)
        values = samples[answer].values
        if answer == "label":
            return cls(samples, answer, np.unique(values.astype(str)).tolist(), True)
        whole = values.shape[1] > 1 and np.abs(values.sum(axis=1) - 1).max() < _ROUNDING
        names = [str(name) for name in samples[ANSWER_DIMS[answer]].values]
        return cls(samples, answer, names, bool(answer == "fraction" and whole))

    def __len__(self) -> int:
        return self.samples.sizes["sample"]

    @property
    def features(self) -> np.ndarray:
        """The (sample, band) features."""
        return self.samples["features"].values

    @functools.cached_property
    def targets(self) -> np.ndarray:
        """The (sample, name) answers."""
        values = self.samples[self.answer].values
        if self.answer == "label":
            codes = pd.Index(self.names).get_indexer(pd.Index(values.astype(str)))
            return (codes[:, None] == np.arange(len(self.names))).astype(np.float64)
        return values.astype(np.float64)

    def on(self, samples: xr.Dataset) -> Task:
        """Ask the same of some of the samples, even of those that lack a class."""
        return dataclasses.replace(self, samples=samples)

    def take(self, positions: np.ndarray) -> Task:
        """Keep some samples by position."""
        return self.on(self.samples.isel(sample=positions))

    def thinned(self, most: int, seed: int) -> Task:
        """Keep at most so many samples."""
        return self if len(self) <= most else self.take(thin(self.targets, most, seed))

    def held_out(
        self, splits: Sequence[Fold], fit: Callable[[Task], Predictor]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give (sample, output) predictions from the other folds, and each sample's fold."""

        def fit_predict(training: xr.Dataset, test: xr.Dataset) -> np.ndarray:
            return fit(self.on(training))(test["features"].values.T).T

        return out_of_fold(self.samples, splits, fit_predict)


def thin(targets: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Draw the positions of at most so many samples, keeping a few that each column leads in."""
    if len(targets) <= most:
        return np.arange(len(targets))
    lots = np.random.default_rng(seed).random(len(targets))
    leader = targets.argmax(axis=1)
    rank = pd.Series(lots).groupby(leader).rank().to_numpy()
    reserved = rank <= max(1, min(10, most // (2 * targets.shape[1])))
    return np.sort(np.argsort(lots - reserved)[:most])
