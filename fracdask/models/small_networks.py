"""The predictor of a few small networks, and the whitened logarithms that they take."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fracdask.kernels.models.network_mapping import TILE, run
from fracdask.kernels.models.networks import ROWS
from fracdask.kernels.simd.buffers import aligned_zeros, at_least, padded
from fracdask.models.predictors import Predictor, Standardise

_KNEE = 0.25  # of a band's mean; darker values are mostly noise, which a logarithm would magnify
_FLOOR = 1e-3  # of the variance; weaker axes are raised no further
_MOST_AXES, _MOST_CONTEXT_AXES = 23, 8
_CONTEXT_WEIGHT = 0.35


@dataclass(frozen=True, eq=False)
class Whitening:
    """Turns bands into inputs of like size.

    A band with a ``knee`` above 0 becomes the logarithm of its value plus the knee. All are then
    standardised, and projected on (band, input) ``axes``, of which the last is left to a constant.
    """

    knee: np.ndarray
    centre: np.ndarray
    gain: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, context: dict[int, int | None]) -> Whitening:
        """Measure (sample, band) features, and whiten them halfway.

        ``context`` has the bands that describe a pixel's surroundings, each with the band that it
        is a mean of, if any. They weigh less, and a mean counts by how it differs from the pixel.
        """
        positive = np.quantile(features, 0.02, axis=0) >= 0
        knee = (_KNEE * positive * np.abs(features).mean(axis=0, dtype=float)).astype(np.float32)
        values = _logarithms(features.T, knee).T
        scaler, bands = Standardise.fit(values), np.eye(features.shape[1])
        scaled = (values - scaler.centre) / scaler.spread
        means = {band: own for band, own in context.items() if own is not None}
        contrasts = (bands[list(means)] - bands[list(means.values())]) * scaler.spread
        groups = [
            (np.delete(bands, list(context), axis=0), _MOST_AXES, 1),
            (contrasts, _MOST_CONTEXT_AXES, _CONTEXT_WEIGHT),
            (bands[sorted(context.keys() - means.keys())], _MOST_CONTEXT_AXES, _CONTEXT_WEIGHT / 2),
        ]
        axes = np.hstack(
            [
                weight * rows.T @ _half_whitened(scaled @ rows.T, most)
                for rows, most, weight in groups
                if len(rows)
            ]
        )
        axes = np.pad(axes, ((0, 0), (0, padded(axes.shape[1] + 1, ROWS) - axes.shape[1])))
        parts = (scaler.centre, 1 / scaler.spread, axes)
        return cls(knee, *(np.ascontiguousarray(part, np.float32) for part in parts))

    def inputs(self, features: np.ndarray) -> np.ndarray:
        """Return the (sample, input) values of (sample, band) features."""
        return ((_logarithms(features.T, self.knee).T - self.centre) * self.gain) @ self.axes


def _logarithms(pixels: np.ndarray, knee: np.ndarray) -> np.ndarray:
    pixels, logged = np.asarray(pixels, np.float32), knee > 0
    values = np.add(pixels, knee[:, None], order="C")
    np.maximum(values, np.where(logged, knee / 2, np.float32(1))[:, None], out=values)
    np.log(values, out=values)
    values[~logged] = pixels[~logged]
    return values


def _half_whitened(centred: np.ndarray, most: int) -> np.ndarray:
    """Return principal axes that take each deviation to its root, and the largest to 1."""
    spread = Standardise.fit(centred).spread
    variance, axes = np.linalg.eigh((centred.T @ centred) / np.outer(spread, spread) / len(centred))
    variance, axes = variance[::-1][:most].clip(0), axes[:, ::-1][:, :most]
    if variance[0] < 1e-6:  # every column is constant
        return np.zeros_like(axes)
    weights = (variance + _FLOOR * variance.sum()) ** -0.25
    return axes / spread[:, None] * (weights / weights[0] / np.sqrt(variance[0]))


@dataclass(frozen=True, eq=False)
class SmallNetworks(Predictor):
    """The mean of networks with two hidden layers, each layer as (member, from, to).

    Of the last layer's columns only so many are ``outputs``. They pass a softmax if they are
    ``shares``.
    """

    whitening: Whitening
    first: np.ndarray
    second: np.ndarray
    last: np.ndarray
    outputs: int
    shares: bool

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        white, (members, inputs, units), columns = self.whitening, self.first.shape, self.last.shape
        shapes = [white.axes.shape, self.second.shape, columns]
        shapes += [part.shape for part in (white.knee, white.centre, white.gain)]
        fitting = [(len(pixels), inputs), (members, units, units)]
        fitting += [(members, units, padded(self.outputs, ROWS)), *[(len(pixels),)] * 3]
        empty = 0 in (members, inputs, units, self.outputs)
        if shapes != fitting or inputs % ROWS or units % ROWS or empty:
            raise ValueError("the layers of the networks do not fit each other or the pixels")
        parts = (
            [white.knee, white.centre, white.gain],
            np.pad(white.axes, ((0, 1), (0, 0))),  # with biases, as a layer
            *(self.first, self.second, self.last),
        )
        terms, axes, *layers = (np.require(part, np.float32, ["C", "W"]) for part in parts)
        given = at_least(pixels, TILE)
        work = aligned_zeros(3, max(len(pixels), inputs, units, columns[2]), TILE)
        out = np.empty((self.outputs, given.shape[1]), np.float32)
        if pixels.size:
            run(given, terms, axes, tuple(layers), self.shares, work, out)
        return out[:, : pixels.shape[1]]
