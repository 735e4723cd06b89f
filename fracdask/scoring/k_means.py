"""k-means for places. Importing scikit-learn's takes longer than a small job's whole validation."""

import numpy as np
from scipy.spatial.distance import cdist

_STARTS, _MOST_ROUNDS = 3, 300
_SETTLED = 1e-4  # of the variance; centres that move less have arrived
_MOST_FITTED = 20_000


def k_means(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    """Number the ``k`` clusters of (point, axis): the tightest of a few runs of Lloyd's method."""
    points = fitted = points - points.mean(axis=0)
    if len(points) > _MOST_FITTED:
        fitted = np.random.default_rng(seed).choice(points, _MOST_FITTED, replace=False)
    rng = np.random.RandomState(seed)  # whose stream is fixed, so a seed keeps its folds
    runs = [_settled(fitted, _spread_out(fitted, k, rng)) for _ in range(_STARTS)]
    centres = min(runs, key=lambda run: _squared_distances(run, fitted).min(axis=0).sum())
    parts = np.array_split(points, 1 + len(points) // _MOST_FITTED)
    return np.concatenate([_squared_distances(part, centres).argmin(axis=1) for part in parts])


def _squared_distances(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return cdist(rows, columns, "sqeuclidean")


def _spread_out(points: np.ndarray, k: int, rng: np.random.RandomState) -> np.ndarray:
    """Choose the first centres by greedy k-means++ (Arthur and Vassilvitskii 2007)."""
    chosen = [int(rng.uniform() * len(points))]
    gaps = _squared_distances(points[chosen], points)[0]
    for _ in range(1, k):
        running = gaps.cumsum()
        drawn = running.searchsorted(rng.uniform(size=2 + int(np.log(k))) * running[-1])
        left = np.minimum(gaps, _squared_distances(points[drawn], points))
        best = left.sum(axis=1).argmin()
        chosen.append(drawn[best])
        gaps = left[best]
    return points[chosen]


def _settled(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Move each centre to the mean of its points until they rest."""
    tolerance = _SETTLED * points.var(axis=0).mean()
    for _ in range(_MOST_ROUNDS):
        distances = _squared_distances(points, centres)
        owner = distances.argmin(axis=1)
        counts = np.bincount(owner, minlength=len(centres))
        sums = np.transpose([np.bincount(owner, axis, len(centres)) for axis in points.T])
        before, centres = centres, sums / counts.clip(1)[:, None]
        if (empty := counts == 0).any():  # those start again from the remotest points
            centres[empty] = points[np.argsort(-distances.min(axis=1))[: empty.sum()]]
        if ((centres - before) ** 2).sum() <= tolerance:
            break
    return centres
