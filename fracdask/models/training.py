"""Training a model on samples."""

from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.maps import ANSWER_DIMS, answer_of
from fracdask.cube.samples import usable_samples
from fracdask.cube.scale import magnitudes
from fracdask.errors import listing, notify
from fracdask.models import learners
from fracdask.models.model import Model


def train(samples: xr.Dataset, learner: Any = "forest", *, seed: int = 0, **params: Any) -> Model:
    """Train a model.

    Parameters
    ----------
    samples : xarray.Dataset
        As from `sample`.
    learner : {"forest", "linear"} or scikit-learn estimator
        An estimator is cloned, never changed.
    seed : int, default 0
        Seeds the learner.
    **params
        The learner's parameters, by scikit-learn's names.

    Returns
    -------
    Model
    """
    samples = usable_samples(samples)
    if "fraction" in samples and (absent := samples["fraction"].max("sample") == 0).any():
        notify(
            f"No sample holds any {listing(samples['cover'].values[absent])}; it is mapped as 0."
        )
    return fit_model(samples, learner, seed, params)


def fit_model(samples: xr.Dataset, learner: Any, seed: int, params: dict[str, Any]) -> Model:
    """Fit usable samples, with no checks and no notices; this is the step that folds repeat."""
    answer = answer_of(samples)
    features, targets = samples["features"].values, samples[answer].values
    return Model(
        learner if isinstance(learner, str) else type(learner).__name__,
        answer,
        [str(name) for name in samples[ANSWER_DIMS[answer]].values],
        Bands.of(samples),
        learners.fit(learner, features, targets, seed, params),
        magnitudes(features.T),
        # Shares rounded to whole percent still count as summing to one.
        bool(targets.shape[1] > 1 and np.abs(targets.sum(axis=1) - 1).max() < 0.025),
    )
