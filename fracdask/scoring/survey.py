"""Design-based estimates from a stratified probability sample."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fracdask.errors import InputError, listing
from fracdask.scoring.metrics import ratio

_RARE = 0.05
_FEWEST_FOR_A_SLOPE = 10  # degrees of freedom


def normal_quantile(level: float) -> float:
    """Return the standard errors on each side of an interval, to the two decimals of the tables."""
    if not 0 < level < 1:
        raise InputError(f"level is a share between 0 and 1, as in 0.95, not {level}.")
    return round(NormalDist().inv_cdf((1 + level) / 2), 2)


def require_weights(weights: np.ndarray) -> None:
    """Refuse design weights that are not all positive numbers."""
    if weights.dtype.kind not in "iuf" or not ((weights > 0) & (weights < np.inf)).all():
        raise InputError("Each sample needs a positive weight: the area that it stands for.")


def unsampled(strata: Iterable[object]) -> InputError:
    """Say that nothing can be estimated for strata without a usable sample."""
    return InputError(
        f"No sample lies in the mapped {listing(strata)}, so what is there is unknown. Sample and "
        "label every stratum, or mask those out of the map."
    )


class _Draws(NamedTuple):
    """Each row's draw, each draw's stratum and copies, and each stratum's number of draws."""

    of_row: np.ndarray
    stratum: np.ndarray
    copies: np.ndarray
    in_stratum: np.ndarray


@dataclass(frozen=True, eq=False)
class Design:
    """How the rows of a sample were drawn.

    Attributes
    ----------
    stratum : ndarray
        Each row's stratum.
    weight : ndarray
        The area that it stands for, in any unit.
    count : ndarray, optional
        How many identical draws it is.
    place : ndarray, optional
        The draw that it belongs to, where one draw gave several rows.
    """

    stratum: np.ndarray
    weight: np.ndarray
    count: np.ndarray | None = None
    place: np.ndarray | None = None

    def ratio(self, values: np.ndarray, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Estimate total ``values`` over total ``base``, both (row, name), with standard errors.

        With a base of ones this is the stratified mean; with a base that marks a zone or a
        class, the mean within it (Stehman 2014).
        """
        estimate, residuals, count = self._residuals(values, base)
        return estimate, np.sqrt(count @ residuals**2)

    @property
    def _counts(self) -> np.ndarray:
        return np.ones(len(self.weight)) if self.count is None else self.count

    @cached_property
    def _draws(self) -> _Draws:
        stratum, count, of_row = self.stratum, self._counts, np.arange(len(self.weight))
        if self.place is not None:
            _, first, of_row = np.unique(self.place, return_index=True, return_inverse=True)
            stratum, count = stratum[first], count[first]
        stratum = np.unique(stratum, return_inverse=True)[1]
        return _Draws(of_row, stratum, count, np.bincount(stratum, count))

    def within(self, rows: np.ndarray, *values: np.ndarray) -> tuple[Design, list[np.ndarray]]:
        """Reduce the sample to some ``rows``, such as a zone's, with the same estimates for them.

        The other draws of each of their strata become one row of zeros, so that the cost is that
        of the rows alone. Returns that design, and for its rows a column that marks the chosen
        ones, followed by each of some (row, name) ``values`` of those.
        """
        draws = self._draws
        place, own = draws.of_row[rows], np.unique(draws.of_row[rows])
        strata, index = np.unique(draws.stratum[own], return_inverse=True)
        others = draws.in_stratum[strata] - np.bincount(index, draws.copies[own])
        design = Design(
            np.append(draws.stratum[place], strata),
            np.append(self.weight[rows], np.zeros(strata.size)),
            np.append(draws.copies[place], others),
            np.append(place, -1 - strata),
        )
        sides = np.ones((rows.size, 1)), *values
        return design, [np.vstack([v, np.zeros((strata.size, v.shape[1]))]) for v in sides]

    def places_among(self, rows: np.ndarray) -> int:
        """Count the draws that gave some rows."""
        return np.unique(self._draws.of_row[rows]).size

    def _by_draw(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Weigh (row, name) values and sum each draw's; also give its stratum and its count."""
        draws = self._draws
        return _sums(draws.of_row, self.weight[:, None] * values), draws.stratum, draws.copies

    def _residuals(self, values: np.ndarray, base: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return `ratio`'s estimate, (draw, name) terms whose squares are its variance, and counts.

        Draws are with replacement.
        """
        total = (self.weight * self._counts) @ base
        estimate = ratio((self.weight * self._counts) @ values, total)
        influence, stratum, count = self._by_draw(values - estimate * base)
        if count.sum() < 2:
            return estimate, np.full_like(influence, np.nan), count
        draws = self._draws.in_stratum
        # A stratum of one draw has no spread of its own: measuring it from the grand mean, which
        # is 0, errs on the wide side.
        several = draws > 1
        means = _sums(stratum, count[:, None] * influence) * (several / draws)[:, None]
        inflation = np.sqrt(draws / np.where(several, draws - 1, draws))[stratum, None]
        return estimate, ratio(inflation * (influence - means[stratum]), total), count

    def freedom(self, inside: np.ndarray) -> float:
        """Return the draws less the strata, among the rows that (row, 1) ``inside`` marks."""
        weights, stratum, count = self._by_draw(inside)
        held = weights[:, 0] > 0
        return max(float(count[held].sum()) - np.unique(stratum[held]).size, 1)

    def slope(self, true: np.ndarray, mapped: np.ndarray) -> float:
        """Return the multiple of the map, from 0 to 2, that leaves the least variance of the truth.

        All (row, name) columns share it, so that covers that fill the ground still do so.
        """
        known, everywhere = np.isfinite(true).all(axis=0), np.ones((len(true), 1))
        if self.freedom(everywhere) < _FEWEST_FOR_A_SLOPE:
            return 1.0
        y, x = (self._residuals(side[:, known], everywhere)[1] for side in (true, mapped))
        spread = np.sum(x * x)
        return float(np.clip(np.sum(x * y) / spread, 0, 2)) if spread > 1e-20 else 1.0

    def unseen(self, mapped: np.ndarray, inside: np.ndarray, level: float) -> np.ndarray:
        """Return the shares of the ground, (below or above, name), that no draw may have met.

        What none of a stratum's draws shows can still fill three draws' worth of it, at 95%: the
        rule of three. There the map is too high by its mean share, or too low by the rest.
        """
        sums, stratum, count = self._by_draw(np.hstack([inside, mapped * inside]))
        draws = np.bincount(stratum, count * (sums[:, 0] > 0))
        means = _sums(stratum, count[:, None] * sums)[draws > 0] / draws[draws > 0, None]
        ground, shown = means[:, :1], means[:, 1:]
        most = np.array([shown.max(axis=0), (ground - shown).max(axis=0)]).clip(0)
        return -math.log(1 - level) * most / (count @ sums[:, 0])

    def allowance(
        self,
        residuals: np.ndarray,
        mapped: np.ndarray,
        inside: np.ndarray,
        rare: np.ndarray,
        level: float,
    ) -> np.ndarray:
        """Return as much of `unseen` as a normal interval of the ``residuals`` lacks.

        That is all of it for a ``rare`` cover, and the less the more draws the variance rests on.
        """
        _, terms, count = self._residuals(residuals, inside)
        variance = count @ terms**2
        few = np.fmin(1, 10 * ratio(count @ terms**4, variance**2))
        return np.where(rare | (variance < 1e-14), 1, few) * self.unseen(mapped, inside, level)


def _sums(key: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.transpose([np.bincount(key, column) for column in values.T])


def _is_rare(share: np.ndarray) -> np.ndarray:
    return np.minimum(share, 1 - share) < _RARE


def student_quantile(level: float, freedom: float) -> float:
    """Return the standard errors on each side of an interval by Student's t."""
    from scipy.special import stdtrit

    normal_quantile(level)
    return float(stdtrit(freedom, (1 + level) / 2))


def fraction_estimates(
    design: Design,
    mapped: np.ndarray,
    true: np.ndarray,
    inside: np.ndarray,
    mapped_km2: np.ndarray,
    total: float,
    slope: float,
    level: float,
) -> dict[str, np.ndarray]:
    """Estimate each cover's area: a multiple of the map's, plus the sample's mean of what is left.

    ``inside`` marks the (row, 1) on the ground of interest, whose area is ``total``.
    """
    residuals = (true - slope * mapped) * inside
    shift, error = design.ratio(residuals, inside)
    share = slope * mapped_km2 / total + shift
    margin = student_quantile(level, design.freedom(inside)) * error
    allowance = design.allowance(residuals, mapped, inside, _is_rare(share), level)
    worth = ratio(design.ratio(true * inside, inside)[1], error) ** 2
    return _bounded(share, error, np.hypot(margin, allowance), total) | {"label_worth": worth}


def class_estimates(
    design: Design,
    mapped: np.ndarray,
    true: np.ndarray,
    total: float,
    level: float,
    *,
    textbook: bool = False,
) -> dict[str, np.ndarray]:
    """Estimate each class's area and accuracy from (row, class) indicators.

    Rows outside the ground of interest, whose area is ``total``, are 0 in both. The
    ``textbook`` interval makes no allowance for what the sample missed.
    """
    z, right = normal_quantile(level), mapped * true
    inside = np.broadcast_to(mapped.sum(axis=1, keepdims=True), mapped.shape)
    share, error = design.ratio(true, inside)
    allowance = np.zeros((2, 1))
    if not textbook:
        allowance = design.allowance(true, mapped, inside[:, :1], _is_rare(share), level)
    table = _bounded(share, error, np.hypot(z * error, allowance), total)
    overall = np.broadcast_to(right.sum(axis=1, keepdims=True), mapped.shape)
    ratios = {"users": (right, mapped), "producers": (right, true), "overall": (overall, inside)}
    for name, (values, base) in ratios.items():
        accuracy, error = design.ratio(values, base)
        table[name], table[f"{name}_margin"] = accuracy, z * error
        if textbook:
            continue
        # Errors that no draw met: of commission in what is mapped, or of omission in the rest.
        omitted = name == "producers"
        rare = _is_rare(accuracy) | (omitted & _is_rare(share))
        residuals, shown = np.nan_to_num(values - accuracy * base), mapped if omitted else base
        missed = design.allowance(residuals, shown, inside[:, :1], rare, level)[int(omitted)]
        ground = design.ratio(base, inside)[0]
        missed = accuracy * ratio(missed, ground + missed) if omitted else ratio(missed, ground)
        table[f"{name}_margin"] = np.hypot(z * error, missed).clip(0, 1)
    return table


def _bounded(
    share: np.ndarray, error: np.ndarray, margins: np.ndarray, total: float
) -> dict[str, np.ndarray]:
    """Give areas and their intervals, held to what the ground allows."""
    share = share.clip(0, 1)
    shares = {"area": share, "lower": share - margins[0], "upper": share + margins[1]}
    areas = {name: total * values.clip(0, 1) for name, values in shares.items()}
    return areas | {"standard_error": total * error}
