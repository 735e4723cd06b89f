"""Errors of continuous predictions."""

import numpy as np
import pandas as pd


def regression_metrics(
    observed: np.ndarray, predicted: np.ndarray, names: pd.Index
) -> pd.DataFrame:
    """Score (sample, name) predictions; R² is NaN where the observations are constant."""
    observed = observed.astype(np.float64)
    error = predicted - observed
    spread = observed.var(axis=0)
    mse = (error**2).mean(axis=0)
    columns = {
        "mae": np.abs(error).mean(axis=0),
        "rmse": np.sqrt(mse),
        "bias": error.mean(axis=0),
        "r2": 1 - mse / np.where(np.ptp(observed, axis=0) > 0, spread, np.nan),
        "n": len(observed),
    }
    return pd.DataFrame(columns, index=names)
