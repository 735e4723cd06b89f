"""The smoothers, each set up for one time axis, on the tiles of `fracdask.kernels.tiles`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.tokenize import normalize_token

from fracdask.errors import InputError
from fracdask.kernels import double_logistic, local_fits, whittaker
from fracdask.series.dates import YEAR

_MODIS_STEP = 16
# The order of the differences and the penalty on them, for a step of 16 days.
_CANDIDATES = ((2, 1.0), (2, 0.05), (2, 10.0), (2, 300.0), (1, 0.7), (1, 5.0))
_GUIDE_SMOOTHING = 1.0
_SHORTEST_SEASON = {None: 100, 2: 100, 1: 240}


@dataclass(frozen=True)
class Tiles:
    """Screened (tile, date, lane) values and weights, and each pixel's plausible limits."""

    values: np.ndarray
    weights: np.ndarray
    limits: np.ndarray

    def blank(self) -> np.ndarray:
        """Allocate an array for a result."""
        return np.empty_like(self.values)

    def favouring_above(self, fits: np.ndarray) -> "Tiles":
        """Lower the weight of the observations under the fits."""
        lowered = self.weights * np.float32(double_logistic.UNDER_WEIGHT)
        return Tiles(self.values, np.where(self.values < fits, lowered, self.weights), self.limits)


def penalty_bands(positions: np.ndarray, order: int) -> np.ndarray:
    """Give the (date, 3) bands of DᵀD for differences by date, which are plain ones at step 1.

    Each difference counts by the time that it spans, as in the integral of a squared derivative.
    """
    steps, bands = np.diff(positions), np.zeros((len(positions), 3))
    if order == 1:
        spans, terms = steps, [-1 / steps, 1 / steps]
    else:
        spans = (steps[:-1] + steps[1:]) / 2
        before, after = 1 / (steps[:-1] * spans), 1 / (steps[1:] * spans)
        terms = [before, -before - after, after]
    for a, term in enumerate(terms):
        for offset, other in enumerate(terms[a:]):
            bands[a : a + len(spans), offset] += spans * term * other
    return bands


def _per_step(smoothing: float, order: int, step: float) -> float:
    """Convert a penalty for 16-day steps, so that denser series keep its time scale."""
    return smoothing * max(_MODIS_STEP / step, 1) ** (2 * order - 1)


class Smoother:
    """Linear interpolation, and what the other smoothers share."""

    relative_weights = True
    flags_fallback = False

    def __init__(self, days: np.ndarray, step: float, envelope: int = 0) -> None:
        self.days, self.step, self.envelope = days, step, envelope

    def __dask_tokenize__(self) -> Any:
        return type(self).__name__, normalize_token(vars(self))

    def __call__(self, tiles: Tiles) -> list[np.ndarray]:
        """Give the fits, and where the smoother has one, the fallback flag."""
        fits = self.fit(tiles)
        for _ in range(self.envelope):
            tiles = tiles.favouring_above(fits)
            fits = self.fit(tiles)
        return [fits]

    def fit(self, tiles: Tiles) -> np.ndarray:
        """Fit once."""
        local_fits.interpolate(tiles.values, tiles.weights, self.days, fits := tiles.blank())
        return fits


class SavitzkyGolay(Smoother):
    """A weighted polynomial around each date."""

    def __init__(
        self, days: np.ndarray, step: float, envelope: int = 0, window: int | None = None,
        order: int = 2,
    ) -> None:  # fmt: skip
        super().__init__(days, step, envelope)
        if window is None:
            window = min(max(2 * round(48 / step), 4, order + order % 2) + 1, len(days))
        elif window not in range(3, len(days) + 1, 2):
            raise InputError(f"window={window} must be an odd number from 3 to {len(days)} dates.")
        if order not in range(int(min(window, 7))):
            raise InputError(f"order={order} must be from 0 to {min(window, 7) - 1}.")
        self.window, self.order = int(window), int(order)

    def fit(self, tiles: Tiles) -> np.ndarray:
        local_fits.savitzky_golay(
            super().fit(tiles), tiles.weights, self.days, self.window, self.order,
            fits := tiles.blank(),
        )  # fmt: skip
        return fits


class Whittaker(Smoother):
    """Penalised least squares: plain with a given ``smoothing``, else tuned for each pixel."""

    def __init__(
        self, days: np.ndarray, step: float, envelope: int = 0, smoothing: float | None = None
    ) -> None:
        super().__init__(days, step, envelope)
        if smoothing is not None and not 0 < smoothing <= 1e10:
            raise InputError(f"smoothing={smoothing} must be above 0 and at most 1e10.")
        self.relative_weights = self.tuned = smoothing is None
        choices = [(order, _per_step(amount, order, step)) for order, amount in _CANDIDATES]
        if smoothing is not None:
            choices = [(2, smoothing)]
        self.penalties = np.array([k * penalty_bands(days / step, order) for order, k in choices])

    def fit(self, tiles: Tiles) -> np.ndarray:
        fits = tiles.blank()
        if not self.tuned:
            whittaker.whittaker(tiles.values, tiles.weights, self.penalties[0], fits)
            return fits
        seasons = np.zeros_like(fits)
        if self.days[-1] - self.days[0] + self.step >= 2 * YEAR - 5:
            whittaker.mean_season(super().fit(tiles), tiles.weights, self.days, seasons)
        whittaker.whittaker_cross_validated(
            tiles.values, tiles.weights, seasons, self.penalties, fits
        )
        return fits


class DoubleLogistic(Whittaker):
    """A curve for each season. Whittaker's smoother finds the seasons, and is the fallback."""

    flags_fallback = True

    def __init__(
        self, days: np.ndarray, step: float, envelope: int = 1, seasons: int | None = None
    ) -> None:
        super().__init__(days, step, envelope, _per_step(_GUIDE_SMOOTHING, 2, step))
        if seasons not in _SHORTEST_SEASON:
            raise InputError(f"seasons={seasons} must be 1 or 2, the most that a year has.")
        self.relative_weights, self.shortest = True, float(_SHORTEST_SEASON[seasons])

    def __call__(self, tiles: Tiles) -> list[np.ndarray]:
        (guides,), fits, fallback = super().__call__(tiles), tiles.blank(), tiles.blank()
        seasons = double_logistic.find_seasons(guides, tiles.limits, self.days, self.shortest)
        double_logistic.fit_seasons(
            tiles.values, tiles.weights, guides, tiles.limits, self.days, seasons,
            max(1, round(_MODIS_STEP / self.step)), self.envelope, fits, fallback,
        )  # fmt: skip
        return [fits, fallback]


SMOOTHERS: dict[str, type[Smoother]] = {
    "whittaker": Whittaker,
    "double_logistic": DoubleLogistic,
    "savgol": SavitzkyGolay,
    "linear": Smoother,
}
