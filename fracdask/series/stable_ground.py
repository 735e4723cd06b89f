"""The gain and offset between two views of some pixels, from those whose ground did not change.

A drought changes all vegetation alike, and so looks like a drift of the sensor. Only bare ground
tells the two apart, so that has the last word.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

_LEAST_PIXELS = 50
_MOST_GAIN = 1.5
_BARE_NDVI = 0.3
_LEAST_CORRELATION = 0.9  # of the brightness of stable ground in the two views
_UNDOUBTED_CORRELATION = 0.97
_ALIKE_GAINS = 0.05


@dataclass(frozen=True)
class Gains:
    """For each band, ``value * gain + offset``; ``basis`` names the pixels, or why it is none."""

    gain: np.ndarray
    offset: np.ndarray
    pixels: int
    basis: str

    @classmethod
    def none(cls, bands: int, why: str) -> Self:
        return cls(np.ones(bands), np.zeros(bands), 0, why)


@dataclass(frozen=True)
class _Fit:
    """Lines through the ``stable`` pixels, and all pixels' (band, pixel) distances from them."""

    gain: np.ndarray
    offset: np.ndarray
    stable: np.ndarray
    residuals: np.ndarray
    correlation: float

    def gains(self, basis: str) -> Gains:
        if not (np.abs(np.log(self.gain)) <= np.log(_MOST_GAIN)).all():
            span = f"{self.gain.min():.2f} to {self.gain.max():.2f}"
            return Gains.none(len(self.gain), f"gains of {span} are implausible")
        return Gains(self.gain, self.offset, int(self.stable.sum()), basis)


def stable_gains(values: np.ndarray, like: np.ndarray, red: int | None, nir: int | None) -> Gains:
    """Bring (band, pixel) ``values`` to ``like``. ``red`` and ``nir`` are those bands, if known."""
    known = np.isfinite(values + like).all(axis=0)
    values, like = values[:, known].astype(np.float64), like[:, known].astype(np.float64)
    unstable = Gains.none(len(values), "no stable ground was found")
    if known.sum() < _LEAST_PIXELS:
        return unstable
    whole, bare = _robust_fit(values, like), np.zeros(known.sum(), bool)
    coherent = whole.correlation >= _LEAST_CORRELATION
    if red is not None and nir is not None:
        ratio = (1 + _BARE_NDVI) / (1 - _BARE_NDVI)
        bare = (values[nir] < ratio * values[red]) & (like[nir] < ratio * like[red])
    if red is not None and nir is not None and bare.sum() >= _LEAST_PIXELS:
        # By the greener view, a pixel that lost its last leaves does not pass for the barest.
        green = np.maximum(*(_greenness(v[red, bare], v[nir, bare]) for v in (values, like)))
        own = _robust_fit(values[:, bare], like[:, bare], green)
        if coherent and _fits_as_well(whole.residuals[:, bare], own):
            return whole.gains("all stable ground")
        if own.correlation >= _UNDOUBTED_CORRELATION or (
            own.correlation >= _LEAST_CORRELATION and _helps(own, values[:, ~bare], like[:, ~bare])
        ):
            return own.gains("bare stable ground")
    if not coherent:
        return unstable
    if _is_grey(whole, like, red, nir):
        return whole.gains("all stable ground")
    if red is None or nir is None:
        why = "without known red and near-infrared bands (names=), a drought could pass for drift"
    else:
        why = "there is too little stable bare ground to tell drift from a change of vegetation"
    return Gains.none(len(values), why)


def _robust_fit(values: np.ndarray, like: np.ndarray, green: np.ndarray | None = None) -> _Fit:
    """Fit the half of the pixels that agree best in all bands, and then all that are near it.

    Both views are noisy, so the lines are reduced major axes. What goes with ``green`` is taken
    out first, so that they hold for ground with no vegetation at all.
    """
    design = np.ones((1, values.shape[1]))
    design = design if green is None else np.vstack([design, green])
    values, like = np.ascontiguousarray(values), np.ascontiguousarray(like)
    residuals, floor = like - values, _rounding(like)
    residuals -= _medians(residuals)
    for reach in (*[1.0] * 12, *[2.0] * 6):
        scaled = residuals / (_medians(np.abs(residuals)) + floor)
        distance = np.sqrt(np.einsum("bp,bp->p", scaled, scaled) / len(scaled))
        stable = distance <= reach * max(_medians(distance)[0], 0.5)
        inverse = np.zeros(design.T.shape)  # gives the least squares of the stable pixels
        inverse[stable] = np.linalg.pinv(design[:, stable], 1e-11)
        terms, shares = [values @ inverse, like @ inverse], stable / stable.sum()
        x, y = values - np.dot(terms[0], design), like - np.dot(terms[1], design)
        gain = (np.sqrt(y**2 @ shares) + floor[:, 0]) / (np.sqrt(x**2 @ shares) + floor[:, 0])
        residuals = y - gain[:, None] * x
    x, y = x[:, stable].mean(axis=0), y[:, stable].mean(axis=0)
    correlation = x @ y / max(np.sqrt((x @ x) * (y @ y)), np.finfo(float).tiny)
    return _Fit(gain, terms[1][:, 0] - gain * terms[0][:, 0], stable, residuals, correlation)


def _medians(values: np.ndarray) -> np.ndarray:
    """Take the (..., 1) medians of rows. NumPy vectorises a partition only at a single rank."""
    size = values.shape[-1]
    parted = np.partition(values, size // 2)
    return (parted[..., : (size + 1) // 2].max(axis=-1) + parted[..., size // 2])[..., None] / 2


def _rounding(like: np.ndarray) -> np.ndarray:
    """Return the (band, 1) differences that are too small to tell pixels apart by."""
    return 1e-5 * np.abs(like).mean(axis=1, keepdims=True) + 1e-30


def _greenness(red: np.ndarray, nir: np.ndarray) -> np.ndarray:
    """Measure the near infrared above the line of the barest land, which grows with leaf cover."""
    land = (nir >= red) & (red > 0)
    slope = np.percentile(nir[land] / red[land], 5) if land.any() else 1
    return np.maximum(nir - slope * red, 0)


def _fits_as_well(residuals: np.ndarray, own: _Fit) -> bool:
    """Tell whether other lines leave the typical pixel of a fit no further off than chance does."""
    spread = np.median(np.abs(own.residuals), axis=1, keepdims=True) + 1e-30
    theirs, least = (np.median(np.mean((r / spread) ** 2, 0)) for r in (residuals, own.residuals))
    return bool(theirs <= least * (1.03 + 2 / np.sqrt(own.stable.sum())))


def _helps(fit: _Fit, values: np.ndarray, like: np.ndarray) -> bool:
    """Tell whether a fit takes at least half of the difference out of other pixels too.

    Wet or tilled soil moves the lines of bare ground, and says nothing of the rest.
    """
    if values.shape[1] < _LEAST_PIXELS:
        return True
    adjusted = values * fit.gain[:, None] + fit.offset[:, None]
    before, after = (np.abs(np.median(like - v, axis=1)).sum() for v in (values, adjusted))
    return bool(after < before / 2)


def _is_grey(fit: _Fit, like: np.ndarray, red: int | None, nir: int | None) -> bool:
    """Tell whether a fit is one gain for all bands, with haze: no change of vegetation is that."""
    slack, offset = 0.01 * np.abs(like).mean(axis=1).max(), fit.offset
    hazy = offset.min() > -slack or offset.max() < slack
    if red is not None and nir is not None:
        hazy = hazy and abs(offset[nir]) < abs(offset[red]) + slack
    return bool(len(like) > 1 and np.ptp(fit.gain) <= _ALIKE_GAINS and hazy)
