"""Errors of continuous predictions, and of the scores that rank classes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.maps import answer_of


def ratio(numerator: np.ndarray | float, denominator: np.ndarray | float) -> np.ndarray:
    """Divide, with NaN for a figure that is undefined because its denominator is 0."""
    return np.divide(numerator, np.where(np.equal(denominator, 0), np.nan, denominator))


def regression_metrics(
    observed: np.ndarray, errors: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Score (sample, name) ``errors``, which are predicted less observed values.

    ``rmse_percent`` is relative to the observed mean, and ``slope`` is that of predicted on
    observed values. R² and slope are NaN where the observations are constant.
    """
    means = [_means(*columns, weights) for columns in zip(observed.T, errors.T, strict=True)]
    centre, spread, mae, mse, bias, covariance = np.transpose(means)
    return {
        "mae": mae,
        "rmse": np.sqrt(mse),
        "rmse_percent": ratio(100 * np.sqrt(mse), np.abs(centre)),
        "bias": bias,
        "r2": 1 - ratio(mse, spread),
        "slope": 1 + ratio(covariance, spread),
        "n": np.full(mae.size, len(observed)),
    }


def _means(observed: np.ndarray, error: np.ndarray, weights: np.ndarray | None) -> list[float]:
    """Give the observations' mean and variance, the MAE, MSE and bias, and the covariance."""

    def mean(*factors: np.ndarray) -> float:
        factors = factors if weights is None else (*factors, weights)
        return np.einsum(",".join("i" * len(factors)) + "->", *factors) / mass

    observed = np.asarray(observed, np.float64)
    mass = observed.size if weights is None else weights.sum()
    centre = mean(observed)
    deviation = observed - (centre if np.ptp(observed) > 0 else observed)
    of_errors = mean(np.abs(error)), mean(error, error), mean(error)
    return [centre, mean(deviation, deviation), *of_errors, mean(deviation, error)]


def roc_curve(
    truth: np.ndarray, score: np.ndarray, weights: np.ndarray | None = None
) -> pd.DataFrame:
    """Return the false and true positive rates of calling positive from each threshold up."""
    thresholds, rank = np.unique(-np.asarray(score, np.float64), return_inverse=True)
    truth, columns = np.asarray(truth, bool), {"threshold": np.append(np.inf, -thresholds)}
    for name, side in (("false_positive_rate", ~truth), ("true_positive_rate", truth)):
        called = np.cumsum(
            np.append(0, np.bincount(rank, side * (1 if weights is None else weights)))
        )
        columns[name] = ratio(called, called[-1])
    return pd.DataFrame(columns)


def roc_auc(truth: np.ndarray, score: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the chance that a positive outranks a negative; NaN unless there are both."""
    curve = roc_curve(truth, score, weights)
    return float(np.trapezoid(curve["true_positive_rate"], curve["false_positive_rate"]))


def loss(samples: xr.Dataset, values: np.ndarray, names: Sequence[str]) -> float:
    """Reduce (sample, name) predictions to one figure, the lower the better.

    It is the MAE of fractions, the MSE of quantities over their variance, and the error rate of
    labels. For two classes that is averaged with 1 − AUC, which is steadier but alone would
    reward a model that ranks well and yet maps one class everywhere. Rows of NaN are passed over.
    """
    answer, tested = answer_of(samples), ~np.isnan(values).all(axis=1)
    observed, values = samples[answer].values[tested], values[tested]
    if answer == "fraction":
        return float(np.abs(values - observed).mean())
    if answer == "quantity":
        spread = observed.var(axis=0, dtype=np.float64)
        return float(np.mean((values - observed) ** 2 / np.where(spread > 0, spread, 1)))
    wrong = float(np.mean(np.asarray(names)[values.argmax(axis=1)] != observed.astype(str)))
    auc = roc_auc(observed.astype(str) == names[1], values[:, 1]) if len(names) == 2 else np.nan
    return (1 - auc + wrong) / 2 if np.isfinite(auc) else wrong
