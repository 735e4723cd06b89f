"""The plain arrays that one learner fits, and the scalings that it can ask for."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fracdask.errors import InputError, require_choice
from fracdask.models.predictors import Chain, Linear, Predictor, Standardise

Fit = Callable[["Problem", dict[str, Any]], Predictor]


@dataclass(frozen=True, eq=False)
class Problem:
    """(sample, band) ``features`` and (sample, output) ``targets``; ``labels`` are 1 in a class."""

    features: np.ndarray
    targets: np.ndarray
    labels: bool
    seed: int

    def take(self, chosen: np.ndarray) -> Problem:
        """Keep some samples."""
        return dataclasses.replace(
            self, features=self.features[chosen], targets=self.targets[chosen]
        )

    def varying(self) -> tuple[Problem, np.ndarray]:
        """Keep the outputs that are not constant, and mark them."""
        varies = np.ptp(self.targets, axis=0) > 0
        return dataclasses.replace(self, targets=self.targets[:, varies]), varies

    def standardised(self, fit: Fit, params: dict[str, Any]) -> Predictor:
        """Fit on features of mean 0 and deviation 1."""
        scaler = Standardise.fit(self.features)
        features = scaler(self.features.astype(np.float64).T).T
        return Chain([scaler, fit(dataclasses.replace(self, features=features), params)])

    def solve(self, fit: Fit, params: dict[str, Any], *, unitless: bool) -> Predictor:
        """Fit the outputs that vary, ``unitless`` at a deviation of 1; the rest stay constant."""
        reduced, varies = self.varying()
        outputs, bands = len(varies), self.features.shape[1]
        if not varies.any() or not np.ptp(self.features, axis=0).any():
            return Linear(np.zeros((outputs, bands)), self.targets.mean(axis=0))
        if varies.all() and not unitless:
            return fit(self, params)
        centre, spread = np.where(varies, 0, self.targets[0]), np.ones(outputs)
        if unitless:
            centre, spread = dataclasses.astuple(Standardise.fit(self.targets))
        targets = (reduced.targets - centre[varies]) / spread[varies]
        inner = fit(dataclasses.replace(self, targets=targets), params)
        return Chain([inner, Linear(np.diag(spread)[:, varies], centre)])


def with_defaults(params: dict[str, Any], **defaults: Any) -> Iterable[Any]:
    """Give the value of each parameter of a learner that takes only those in ``defaults``."""
    if params and not defaults:
        raise InputError(f"This learner takes no parameters, but got {params}.")
    for name in params:
        require_choice("parameter", name, defaults)
    return (defaults | params).values()


@contextlib.contextmanager
def refusing_bad_settings(learner: str, count: int, params: dict[str, Any]) -> Iterator[None]:
    """Pass on a learner's complaint about its parameters or its samples as an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        given = f" with {params}" if params else ""
        raise InputError(f"'{learner}' cannot fit {count} samples{given}: {error}") from error
