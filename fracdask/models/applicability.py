"""The area of applicability (Meyer and Pebesma 2021): pixels like those a model has seen."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from fracdask.models.kernel_machines import nearest
from fracdask.models.predictors import Predictor, Standardise, in_slabs
from fracdask.models.reach import Reach

MOST_REFERENCE = 1_500
_MOST_AXES = 32
_TRIAL_PIXELS = 20_000


def with_each_band_shuffled(predictor: Predictor, pixels: np.ndarray, bands: int) -> np.ndarray:
    """Predict (output, band, pixel) for pixels in random order, one band taken from the next."""
    parts = []
    for group in np.array_split(np.arange(bands), -(-bands * pixels.size // 2**21)):
        shuffled = np.repeat(pixels[:, None], group.size, axis=1)
        shuffled[group, np.arange(group.size)] = np.roll(pixels[group], 1, axis=1)
        values = predictor(shuffled.reshape(len(pixels), group.size * pixels.shape[1]))
        parts.append(values.reshape(len(values), *shuffled.shape[1:]))
    return np.concatenate(parts, axis=1)


def sensitivity(
    predictor: Predictor, pixels: np.ndarray, bands: int, seed: int, *, same_units: bool
) -> np.ndarray:
    """Measure how far shuffling each band moves the predictions, as a share of the most."""
    chosen = np.random.default_rng(seed).permutation(pixels.shape[1])
    pixels = pixels[:, chosen[: np.clip(_TRIAL_PIXELS // bands, 32, 512)]]
    usual = predictor(pixels)
    moved = ((with_each_band_shuffled(predictor, pixels, bands) - usual[:, None]) ** 2).mean(axis=2)
    if not same_units:
        moved /= Standardise.fit(usual.T).spread[:, None] ** 2
    change = np.sqrt(moved.mean(axis=0))
    return change / change.max() if change.max() > 0 else np.ones(bands)


@dataclass(frozen=True, eq=False)
class Space(Predictor):
    """Standardised features weighted by importance, where distances are measured.

    Many bands become their principal ``axes``, and the distance from those as one more.
    """

    centre: np.ndarray
    weights: np.ndarray
    axes: np.ndarray | None

    @classmethod
    def fit(cls, features: np.ndarray, importance: np.ndarray) -> Space:
        """Measure (sample, band) features."""
        scaler, axes = Standardise.fit(features), None
        weights = importance / scaler.spread
        if features.shape[1] > _MOST_AXES:
            weighted = (features[:: 1 + len(features) // 5000] - scaler.centre) * weights
            axes = np.linalg.eigh(weighted.T @ weighted)[1][:, :-_MOST_AXES:-1].T.astype(np.float32)
        return cls(scaler.centre.astype(np.float32), weights.astype(np.float32), axes)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return in_slabs(self._place, pixels, 1024)

    def _place(self, pixels: np.ndarray) -> np.ndarray:
        weighted = (pixels - self.centre[:, None]) * self.weights[:, None]
        if self.axes is None:
            return weighted
        along = self.axes @ weighted
        weighted -= self.axes.T @ along
        return np.vstack([along, np.sqrt(np.einsum("bp,bp->p", weighted, weighted))])


@dataclass(frozen=True, eq=False)
class Domain(Predictor):
    """Gives a pixel's distance to the nearest training sample over the most that is applicable."""

    space: Space
    reference: np.ndarray
    threshold: float

    @classmethod
    def fit(
        cls, features: np.ndarray, importance: np.ndarray, fold_of: np.ndarray, seed: int
    ) -> tuple[Domain, np.ndarray]:
        """Return the domain, and each sample's dissimilarity to the samples of the other folds."""
        space = Space.fit(features, importance)
        points = space(features.T).astype(np.float32)
        kept = _representatives(points, seed)
        reference = np.ascontiguousarray(points[:, kept].T)
        distance = np.zeros(len(features))
        if np.ptp(fold_of[kept]) == 0:
            fold_of = np.arange(len(features)) % 5
        for fold in np.unique(fold_of):
            if len(others := reference[fold_of[kept] != fold]):
                distance[fold_of == fold] = nearest(points[:, fold_of == fold], others)[0][0]
        low, high = np.quantile(distance, [0.25, 0.75])
        threshold = distance[distance <= high + 1.5 * (high - low)].max()
        # Where samples repeat it would be 0, and rounding alone would exceed it.
        threshold = max(threshold, 5e-3 * np.sqrt(points.var(axis=1).sum()), 1e-6)
        return cls(space, reference, float(threshold)), distance / threshold

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return in_slabs(self._dissimilarity, pixels, 65536)

    def _dissimilarity(self, pixels: np.ndarray) -> np.ndarray:
        return nearest(self.space(pixels), self.reference)[0] / self.threshold

    def contains(self, pixels: np.ndarray) -> np.ndarray:
        """Tell where the dissimilarity is at most 1, which is quicker than measuring it."""
        return self._reach(pixels if self.space.axes is None else self.space(pixels))

    @functools.cached_property
    def _reach(self) -> Reach:
        origin, gain = self.space.centre, self.space.weights
        if self.space.axes is not None:
            origin, gain = np.zeros(self.reference.shape[1]), np.ones(self.reference.shape[1])
        return Reach.of(self.reference, self.threshold, origin, gain)


def _representatives(points: np.ndarray, seed: int) -> np.ndarray:
    """Choose among (axis, sample): half at random, half where those leave most uncovered."""
    count = points.shape[1]
    if count <= MOST_REFERENCE:
        return np.arange(count)
    rng = np.random.default_rng(seed)
    first = rng.choice(count, MOST_REFERENCE // 2, replace=False)
    urgency = nearest(points, points[:, first].T)[0][0] ** 2 / rng.exponential(size=count)
    return np.union1d(first, np.argsort(-urgency)[: MOST_REFERENCE // 2])
