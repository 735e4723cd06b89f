"""How a map responds to true change, from places that were labelled in two years."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fracdask.cube.provenance import TrainingLocations

RESPONSE_COLUMNS = [
    f"response_{name}"
    for name in (
        "drift",
        "gain",
        "drift_variance",
        "covariance",
        "gain_variance",
        "freedom",
        "years",
        "unlearned",
    )
]

_LEAST_RESPONSE = 0.2
_UNCHANGED = 0.01  # of a fraction
_FEWEST_UNCHANGED = 19  # give a 95% quantile


def revisits(training: TrainingLocations, rows: np.ndarray) -> np.ndarray:
    """Return (2, place): each place's first and last of some ``rows``, if their years differ."""
    rows = rows[np.isfinite(training.year[rows])]
    years = pd.Series(training.year[rows], rows).groupby([training.x[rows], training.y[rows]])
    ends = np.array([years.idxmin(), years.idxmax()], np.int64)
    return ends[:, training.year[ends[0]] < training.year[ends[1]]]


def noise_of_change(
    training: TrainingLocations, names: list[str], years: tuple[int, int]
) -> np.ndarray:
    """Return, for each name, the mapped change that 5% of unchanged places pass; NaN if unknown.

    Places labelled in these very ``years`` count if there are enough, and else those of any two.
    """
    limits = np.full(len(names), np.nan)
    if training.observed is None or not set(names) <= set(training.names):
        return limits
    known = np.isfinite(training.out_of_fold).all(axis=1)
    tolerance = _UNCHANGED if training.answer == "fraction" else 0
    for usable in (known, known & np.isin(training.year, years)):
        first, last = revisits(training, np.flatnonzero(usable))
        true = np.abs(training.observed[last] - training.observed[first])
        mapped = np.abs(training.out_of_fold[last] - training.out_of_fold[first])
        for k, column in enumerate(map(training.names.index, names)):
            sizes = np.sort(mapped[true[:, column] <= tolerance, column])
            if sizes.size >= _FEWEST_UNCHANGED:
                limits[k] = sizes[-(-19 * (sizes.size + 1) // 20) - 1]
    return limits


@dataclass(frozen=True)
class Response:
    """Mapped rate = ``drift`` + ``gain`` × true rate, for one cover's area.

    Attributes
    ----------
    drift : float
        In km² a year.
    gain : float
        Under 1 for a model that shrinks toward the mean.
    covariance : list of list of float
        Of the two.
    freedom : int
        The degrees of freedom of that.
    unlearned : dict of str to float
        For each year that the rate is of, the km² that out-of-fold values at the training pixels
        add to the map's.
    """

    drift: float
    gain: float
    covariance: list[list[float]]
    freedom: int
    unlearned: dict[str, float]

    @property
    def _quantile(self) -> float:
        return float(special.stdtrit(self.freedom, 0.975))

    @property
    def clear(self) -> bool:
        """Whether the map follows change well enough for it to be recovered."""
        return self.gain - self._quantile * self.covariance[1][1] ** 0.5 >= _LEAST_RESPONSE

    def columns(self, years: pd.Series) -> dict[str, Any]:
        """Spell it as columns of a table of areas, for the rows of some years."""
        (of_drift, shared), (_, of_gain) = self.covariance
        unlearned = years.astype(str).map(self.unlearned)
        values = (
            self.drift,
            self.gain,
            of_drift,
            shared,
            of_gain,
            self.freedom,
            len(self.unlearned),
            unlearned,
        )
        return dict(zip(RESPONSE_COLUMNS, values, strict=True))

    @classmethod
    def of_rows(cls, rows: Mapping[str, np.ndarray]) -> Response | None:
        """Read it from one cover's rows and their ``year``; None unless all its years are there."""
        if not all(name in rows for name in RESPONSE_COLUMNS):
            return None
        columns = np.array([rows[name] for name in RESPONSE_COLUMNS])
        drift, gain, of_drift, shared, of_gain, freedom, count, _ = columns[:, 0].tolist()
        if np.isnan(columns).any() or count != len(rows["year"]):
            return None
        unlearned = dict(zip(map(str, rows["year"]), columns[-1].tolist(), strict=True))
        return cls(drift, gain, [[of_drift, shared], [shared, of_gain]], int(freedom), unlearned)

    def calibrate(
        self, rate: float, margin: float = 0.0, freedom: int = 1, level: float = 0.95
    ) -> dict[str, float]:
        """Turn a mapped ``rate`` a year, with its own ``margin`` and ``freedom``, into a true one.

        The result has ``slope``, Fieller's ``lower`` and ``upper``, and ``p``.
        """
        (of_drift, shared), (_, of_gain) = self.covariance
        square, rate = special.stdtrit(self.freedom, (1 + level) / 2) ** 2, rate - self.drift
        variance = of_drift + margin**2 / square
        leading, middle = self.gain**2 - square * of_gain, rate * self.gain + square * shared
        root = max(middle**2 - leading * (rate**2 - square * variance), 0) ** 0.5
        return {
            "slope": rate / self.gain,
            "lower": (middle - root) / leading if leading > 0 else -np.inf,
            "upper": (middle + root) / leading if leading > 0 else np.inf,
            "p": self._p(rate, margin / special.stdtrit(freedom, (1 + level) / 2), freedom),
        }

    def _p(self, rate: float, error: float, freedom: int) -> float:
        """Find the level at which the interval reaches 0. Its two parts have unlike tails."""
        p = np.geomspace(1, 1e-12, 2000)
        of_drift = special.stdtrit(self.freedom, p / 2) * self.covariance[0][0] ** 0.5
        margins = np.hypot(of_drift, special.stdtrit(freedom, p / 2) * error)
        return float(np.interp(abs(rate), margins, p))
