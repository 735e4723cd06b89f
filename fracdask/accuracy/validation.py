"""Cross-validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.maps import ANSWER_DIMS, answer_of
from fracdask.cube.samples import usable_samples
from fracdask.models.training import fit_model
from fracdask.scoring import folds as splitting
from fracdask.scoring.metrics import regression_metrics


@dataclass(frozen=True, eq=False, repr=False)
class Accuracy:
    """How predictions compare with reference that the model had not seen.

    Attributes
    ----------
    metrics : pandas.DataFrame
        ``mae``, ``rmse``, ``bias``, ``r2`` and ``n`` for each cover or target.
    predictions : xarray.Dataset
        ``observed``, ``predicted`` and ``fold`` for each sample.
    folds : str
        The kind of folds.
    """

    metrics: pd.DataFrame
    predictions: xr.Dataset
    folds: str

    @property
    def title(self) -> str:
        """What was scored, and how."""
        caveat = " (optimistic)" if self.folds == "random" else ""
        return f"Accuracy on {self.predictions.sizes['sample']} samples, {self.folds} folds{caveat}"

    def to_dict(self) -> dict[str, Any]:
        """Give the content of ``accuracy.json``; an undefined figure is None."""
        metrics = self.metrics.astype(object).where(self.metrics.notna(), None)
        count = self.predictions.sizes["sample"]
        return {"folds": self.folds, "n": count, "metrics": metrics.to_dict("index")}

    def __repr__(self) -> str:
        return f"{self.title}\n{self.metrics.to_string(float_format='{:.3f}'.format, na_rep='-')}"


def validate(
    samples: xr.Dataset,
    learner: Any = "forest",
    *,
    folds: str = "spatial",
    k: int = 5,
    seed: int = 0,
    **params: Any,
) -> Accuracy:
    """Estimate a learner's error on places that it was not trained on.

    Parameters
    ----------
    samples : xarray.Dataset
        As from `sample`.
    learner : str or scikit-learn estimator
        As in `train`.
    folds : str, default "spatial"
        A kind of `folds`.
    k : int, default 5
        The number of folds.
    seed : int, default 0
        Seeds the folds and the learner.
    **params
        The learner's parameters.

    Returns
    -------
    Accuracy
        Metrics over the pooled held-out predictions.
    """
    samples = usable_samples(samples)
    observed = samples[answer_of(samples)]
    predicted, fold_of = np.empty(observed.shape), np.empty(len(observed), np.int64)
    for number, (train, test) in enumerate(splitting.folds(samples, folds, k=k, seed=seed)):
        model = fit_model(samples.isel(sample=train), learner, seed, params)
        predicted[test], fold_of[test] = model.apply(samples["features"].values[test].T).T, number
    names = observed.get_index(ANSWER_DIMS[str(observed.name)])
    predictions = xr.Dataset(
        {
            "observed": observed,
            "predicted": observed.copy(data=predicted),
            "fold": ("sample", fold_of),
        }
    )
    metrics = regression_metrics(observed.values, predicted, names)
    return Accuracy(metrics, predictions, splitting.resolve_kind(samples, folds))
