"""Spectral response functions, as weights that take values on some bands to other bands.

A spectrum is read as straight lines between neighbouring bands. It is unknown in the gaps
between bands that lie far apart, and beyond the edges of the first and the last.
"""

from dataclasses import dataclass

import numpy as np

from fracdask.cube.bands import Bands

_LEAST_COVERED = 0.5  # of a band's response
_FILTER_WIDTH = 14.0  # nm; wider bands come from filters with flat tops, narrower from gratings
_STEPS = np.linspace(-0.5, 0.5, 402)[1:-1]


@dataclass(frozen=True)
class Response:
    """A band's relative sensitivity at evenly spaced wavelengths."""

    wavelength: np.ndarray
    sensitivity: np.ndarray

    @classmethod
    def approximate(cls, centre: float, fwhm: float) -> "Response":
        """Model a band by its centre and width; with no width, it reads one wavelength."""
        if not fwhm > 0:
            return cls(np.array([centre]), np.ones(1))
        if fwhm >= _FILTER_WIDTH:
            return cls(centre + fwhm * _STEPS, np.ones(_STEPS.size))
        return cls(centre + 3 * fwhm * _STEPS, 0.5 ** (6 * _STEPS) ** 2)

    @classmethod
    def tabulated(cls, wavelength: np.ndarray, sensitivity: np.ndarray) -> "Response":
        """Interpolate a response that is given at ascending wavelengths."""
        sensing = np.flatnonzero(sensitivity > 0)
        low, high = wavelength[np.clip([sensing[0] - 1, sensing[-1] + 1], 0, wavelength.size - 1)]
        even = np.linspace(low, high, 2001)
        return cls(even, np.interp(even, wavelength, np.maximum(sensitivity, 0)))

    @property
    def centre(self) -> float:
        """The mean wavelength."""
        return float(np.average(self.wavelength, weights=self.sensitivity))

    @property
    def fwhm(self) -> float:
        """The full width at half the peak."""
        return float(np.ptp(self.wavelength[self.sensitivity >= self.sensitivity.max() / 2]))


class Sampling:
    """Where some bands measure a spectrum, and where they say nothing of it."""

    def __init__(self, bands: Bands) -> None:
        known = np.flatnonzero(np.isfinite(bands.wavelength))
        self.size = len(bands)
        self.order = known[np.argsort(bands.wavelength[known], kind="stable")]
        self.centre, self.fwhm = bands.wavelength[self.order], bands.fwhm[self.order]
        steps = np.diff(self.centre)
        usual = float(np.median(steps)) if steps.size else np.inf
        even = steps.size > 8 and np.mean(np.abs(steps - usual) <= 0.05 * usual) > 0.7
        longest = max(25.0, min(3 * usual, 60.0), 1.05 * usual * even)
        self.bridged = np.append(
            steps <= np.fmax(longest, (self.fwhm[1:] + self.fwhm[:-1]) / 2), False
        )
        guessed = np.minimum(0.025 * self.centre, usual / 2)
        self.reach = np.where(self.fwhm > 0, self.fwhm / 2, guessed)

    def same_band(self, centre: float, fwhm: float) -> int | None:
        """Find the band that already is the one described, up to rounding or a twin satellite."""
        distance = np.abs(self.centre - centre)
        nearest = int(distance.argmin())
        if distance[nearest] > np.fmax(1e-3, 0.1 * fwhm):
            return None
        if self.fwhm[nearest] > 0:
            finer = self.fwhm[nearest] < 0.8 * fwhm
        else:
            finer = np.sum(distance <= fwhm / 2) > 3
        return None if finer else int(self.order[nearest])

    def weights(self, response: Response) -> np.ndarray:
        """Weigh the bands to give ``response``; all zero if they miss its centre or its half."""
        at = np.append(response.wavelength, response.centre)
        below = np.clip(np.searchsorted(self.centre, at, "right") - 1, 0, None)
        above = np.minimum(below + 1, self.centre.size - 1)
        past, ahead = at - self.centre[below], self.centre[above] - at
        between = self.bridged[below] & (past >= 0)
        near_below = np.abs(past) <= self.reach[below]
        near_above = np.abs(ahead) <= self.reach[above]
        upper = np.where(between, past / np.maximum(past + ahead, 1e-9), near_above & ~near_below)
        covered = between | near_below | near_above
        sensitivity = np.append(response.sensitivity, 0.0) * covered
        if not covered[-1] or sensitivity.sum() < _LEAST_COVERED * response.sensitivity.sum():
            return np.zeros(self.size)
        weights = np.bincount(self.order[below], sensitivity * (1 - upper), self.size)
        weights += np.bincount(self.order[above], sensitivity * upper, self.size)
        return weights / weights.sum()


def band_weights(source: Bands, target: Bands) -> np.ndarray:
    """Give the (target, source) weights between bands known by centre and width.

    The row of a band that ``source`` does not cover is zero.
    """
    sampling = Sampling(source)
    weights = np.zeros((len(target), len(source)))
    known = np.flatnonzero(np.isfinite(target.wavelength))
    same = {row: sampling.same_band(target.wavelength[row], target.fwhm[row]) for row in known}
    # Where the source is a selection of the target's bands, the others were never measured.
    selection = len(set(same.values()) - {None}) == sampling.order.size
    for row, column in same.items():
        if column is not None:
            weights[row, column] = 1.0
        elif not selection:
            response = Response.approximate(target.wavelength[row], target.fwhm[row])
            weights[row] = sampling.weights(response)
    return weights


def without_bands(weights: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Keep the ``usable`` columns of weights; rows that rest mostly on others become zero."""
    weights = weights[:, usable]
    total = weights.sum(axis=1, keepdims=True)
    return np.divide(weights, total, out=np.zeros_like(weights), where=total > _LEAST_COVERED)
