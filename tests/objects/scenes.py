"""Scenes whose true segments are known."""

import numpy as np
from scipy.spatial import KDTree


def fields(side, noise=20, seed=0):
    """Give four bands of irregular fields of about 400 pixels, and each pixel's field."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, side, (2 + side**2 // 400, 2))
    truth = KDTree(centres).query(np.moveaxis(np.indices((side, side)), 0, -1))[1]
    values = rng.uniform(500, 2500, (4, len(centres)))[:, truth]
    return np.ascontiguousarray(values + rng.normal(0, noise, values.shape), "f4"), truth
