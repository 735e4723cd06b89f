"""Learning fractions from reference that holds only pure pixels."""

from dataclasses import dataclass
from typing import Any

import xarray as xr

from fracdask.cube.libraries import PURE
from fracdask.models import learners
from fracdask.models.predictors import Predictor
from fracdask.models.task import Task
from fracdask.unmixing.synthesis import synthesize

# Spectra from the image itself need less variation than a library from elsewhere.
_SAME_IMAGE: dict[str, Any] = {"shade": 0.2, "tilt": 0.03, "noise": 0.02}
CAVEAT = (
    "The reference holds only pure pixels, so the model is trained on synthetic mixtures of them. "
    "The error is for pure pixels; that of mixed pixels is unknown."
)


def only_pure(samples: xr.Dataset) -> bool:
    """Tell whether samples of several covers hold no mixed pixel to learn from."""
    if "fraction" not in samples:
        return False
    largest = samples["fraction"].max("cover")
    return bool((largest >= PURE).all() and (samples["fraction"].max("sample") >= PURE).sum() > 1)


@dataclass
class OnMixtures(learners.Ensemble):
    """Mixes the training samples before fitting, so that each fold mixes only its own."""

    learner: Any
    params: dict[str, Any]

    def __post_init__(self) -> None:
        self.name = f"{learners.learner_name(self.learner)} on synthetic mixtures"

    def fit(self, task: Task, seed: int) -> Predictor:
        mixtures = synthesize(task.samples, seed=seed, **_SAME_IMAGE)
        mixtures = mixtures.reindex(cover=task.names, fill_value=0)
        return learners.fit(self.learner, task.on(mixtures), seed, self.params)
