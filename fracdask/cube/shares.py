"""Making shares of the raw weights of a mixture."""

import numpy as np


def normalized(weights: np.ndarray, axis: int = 0) -> np.ndarray:
    """Set negative weights to 0 and divide by the sum; NaN where none is positive.

    A lone cover is clipped to 0–1, never rescaled to one.
    """
    if weights.shape[axis] == 1:
        return weights.clip(0, 1)
    positive = np.maximum(weights, 0)
    total = positive.sum(axis=axis, keepdims=True)
    return positive / np.where(total > 0, total, np.float32(np.nan))
