"""Comparing learners and feature sets on the same folds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.accuracy.result import Accuracy
from fracdask.accuracy.validation import plan_folds, score
from fracdask.cube.bands import Bands
from fracdask.cube.maps import answer_of
from fracdask.display import Displayed, Parts
from fracdask.errors import InputError
from fracdask.io.zones import ZoneSource
from fracdask.models.learners.fitting import LearnerLike, choose_learner, learner_name
from fracdask.options import listed, refuse_near_misses
from fracdask.scoring.clusters import clusters_of
from fracdask.scoring.error_matrix import mcnemar
from fracdask.scoring.folds import Fold
from fracdask.scoring.metrics import ratio


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """Several results on the same samples and folds.

    Attributes
    ----------
    results : dict of str to Accuracy
        Each candidate's own result.
    """

    results: dict[str, Accuracy]

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per candidate: its `Accuracy.summary`, and the MAE of each cover or target."""
        rows = {}
        for name, result in self.results.items():
            each = result.metrics.get("mae", pd.Series()).add_prefix("mae_")
            rows[name] = {**result.summary, **(each if len(each) > 1 else {})}
        return pd.DataFrame(rows).T

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """A test for each two candidates, with ``z`` positive where the ``first`` is the better.

        Labels get McNemar's ``z`` and ``p``, and ``kappa_z`` for the difference of kappas. Other
        answers get the ``mae_difference`` and the number of folds that each wins.
        """
        if len(self.results) < 2:
            return pd.DataFrame()
        clusters = clusters_of(next(iter(self.results.values())).predictions)
        rows = [
            {"first": first, "second": second, **_test(one, other, clusters)}
            for (first, one), (second, other) in itertools.combinations(self.results.items(), 2)
        ]
        return pd.DataFrame(rows)

    def by(
        self, key: Any = None, *, zones: ZoneSource | None = None, zone_field: str | None = None
    ) -> pd.DataFrame:
        """Stack each candidate's `Accuracy.by`."""
        tables = {
            name: result.by(key, zones=zones, zone_field=zone_field)
            for name, result in self.results.items()
        }
        return pd.concat(tables, names=["candidate"])

    def to_dict(self) -> dict[str, Any]:
        """Return each result and the `pairs` as plain data."""
        pairs = self.pairs.astype(object).where(self.pairs.notna(), None).to_dict("records")
        return {"results": {name: r.to_dict() for name, r in self.results.items()}, "pairs": pairs}

    def _parts(self) -> Parts:
        pairs = self.pairs.set_index(["first", "second"]) if len(self.results) > 1 else None
        return [next(iter(self.results.values())).title, self.table, pairs]


def compare(
    samples: xr.Dataset | Mapping[str, Accuracy],
    learners: LearnerLike | Sequence[LearnerLike] | Mapping[str, LearnerLike] | None = None,
    *,
    features: Mapping[str, Sequence[str]] | None = None,
    folds: str | Iterable[Fold] = "spatial",
    k: int = 5,
    repeats: int = 1,
    tune: int = 0,
    seed: int = 0,
    buffer: float | None = None,
    **params: Any,
) -> Comparison:
    """Validate several learners or feature sets on the same folds.

    Parameters
    ----------
    samples : xarray.Dataset, or mapping of str to Accuracy
        As from `sample`; or results that are already made, on the same samples and folds.
    learners : learner, sequence or mapping of name to learner, optional
        As in `train`, and with its default.
    features : mapping of str to sequence of str, optional
        Named sets of bands. Each is tried with each learner.
    folds, k, repeats, tune, seed, buffer : optional
        As in `validate`. The folds are made once, to suit the coarsest band of all.
    **params
        As in `validate`, for every learner.

    Returns
    -------
    Comparison
        With ``.table``, the tests in ``.pairs``, and each of the ``.results``.
    """
    if not isinstance(samples, xr.Dataset):
        return Comparison(_comparable(samples))
    refuse_near_misses(params, compare)
    answer = answer_of(samples)
    named = _named(choose_learner(None, answer, params, tune)[0] if learners is None else learners)
    samples, params, kind, splits = plan_folds(samples, params, folds, k, repeats, seed, buffer)
    bands = Bands.of(samples)
    sets = {name: bands.select(chosen, "the samples") for name, chosen in (features or {}).items()}
    if not named or not all(sets.values()):
        raise InputError("Give at least one learner, and at least one band in each feature set.")
    results = {}
    for set_name, chosen in (sets or {"": list(range(len(bands)))}).items():
        for name, learner in named.items():
            title = f"{name}, {set_name}" if sets and len(named) > 1 else set_name or name
            learner, settings = choose_learner(learner, answer, params, tune)
            results[title] = score(
                samples.isel(band=chosen), kind, splits, learner, seed, tune, settings
            )
    return Comparison(results)


def _named(learners: Any) -> dict[str, Any]:
    if isinstance(learners, Mapping):
        return dict(learners)
    names = [learner_name(choose_learner(learner, "label", {})[0]) for learner in listed(learners)]
    if len(set(names)) < len(names):
        raise InputError("Two learners have one name. Name them, as in {'small': ..., 'big': ...}.")
    return dict(zip(names, listed(learners), strict=True))


def _comparable(results: Any) -> dict[str, Accuracy]:
    given = list(results.values()) if isinstance(results, Mapping) else []
    if not given or not all(isinstance(result, Accuracy) for result in given):
        raise InputError("compare takes samples, or results of validate or assess by name.")
    for name, result in results.items():
        run, first = result.predictions, given[0].predictions
        shared = {"observed", "fold", "x", "y"} & set(run.variables) & set(first.variables)
        if not all(np.array_equal(run[key], first[key]) for key in shared):
            raise InputError(
                f"'{name}' was scored on other samples or folds than the first result. Make the "
                "folds once with fd.folds, and pass them as folds= to each validation."
            )
    return dict(results)


def _test(first: Accuracy, second: Accuracy, clusters: np.ndarray) -> dict[str, float]:
    one, other = first.predictions, second.predictions
    if first.matrix is not None and second.matrix is not None:
        labels = one["predicted"].values, other["predicted"].values, one["observed"].values
        test = mcnemar(*labels, groups=clusters)
        spread = math.sqrt(first.matrix.kappa_variance + second.matrix.kappa_variance)
        kappa_z = float(ratio(first.matrix.kappa - second.matrix.kappa, spread))
        return {**test._asdict(), "kappa_z": kappa_z}
    row = {"mae_difference": first.summary["mae"] - second.summary["mae"]}
    if "fold" in one and "fold" in other:
        a, b = (result.by("fold")["mae"].groupby("fold").mean() for result in (first, second))
        row |= {"folds_first": int((a < b).sum()), "folds_second": int((b < a).sum())}
    return row
