"""What `validate` and `assess` return."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.dates import years_of
from fracdask.cube.samples import has_groups, sample_years
from fracdask.display import Displayed, Parts
from fracdask.errors import InputError, listing, require_choice
from fracdask.io.zones import Zones, ZoneSource, placed_zones
from fracdask.scoring.clusters import clusters_of, error_intervals
from fracdask.scoring.error_matrix import ErrorMatrix
from fracdask.scoring.metrics import regression_metrics, roc_auc, roc_curve

_ENOUGH_CLUSTERS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Accuracy(Displayed):
    """How predictions compare with reference that the model had not seen.

    Attributes
    ----------
    runs : sequence of xarray.Dataset
        The `predictions` of each repeat.
    folds, learner : str or None
        The kind of folds and the learner's name; None for the assessment of a map.
    random, by_place : Accuracy or None
        The same learner on random folds, and for a probability sample on folds by place.
    tuned : pandas.DataFrame or None
        The parameters that nested tuning chose in each fold.
    settings : dict or None
        The bands, learner and parameters that were validated.
    plan_difference : callable or None
        Gives `difference`.
    left_out, out_of_fold : int
        How many reference samples were dropped for being at or beside training places, and how
        many were scored by their out-of-fold predictions instead.
    predicted_reference : bool
        Whether the reference was itself a model's map, so that the figures are of agreement.

    Notes
    -----
    ``mae``, ``rmse`` and ``bias`` are of predicted less observed. ``rmse_percent`` is in percent of
    the observed mean, ``r2`` is 1 − SSres / SStot, and ``slope`` is of predicted on observed.
    ``users`` is precision and ``producers`` recall; ``commission`` and ``omission`` are one less
    those. ``quantity_disagreement`` and ``allocation_disagreement``, the errors from wrong totals
    and from wrong places, add up to 1 − ``overall``. For objects, the figures that end in
    ``_by_area`` count each by its pixels.

    An undefined figure is NaN, and null in JSON. A cover that no sample holds has no MAE or RMSE,
    unless an assessed map shows it there. One with an R² of 0 or less has no skill, and gets no
    trend.

    The 95% limits, such as ``mae_lower`` and ``mae_upper``, come from a jackknife over clusters,
    because neighbouring pixels share their errors. The clusters of a probability sample are its
    places or groups. Other places and groups are gathered into 6 × 6 blocks if there are over 36.
    With under 20 clusters a note calls the limits rough. ``kappa_z``, which is kappa over its
    delta-method standard error, allows for the same clusters.
    """

    runs: Sequence[xr.Dataset]
    folds: str | None = None
    learner: str | None = None
    random: Accuracy | None = None
    by_place: Accuracy | None = None
    tuned: pd.DataFrame | None = None
    settings: dict[str, Any] | None = None
    plan_difference: Callable[[], xr.Dataset] | None = None
    left_out: int = 0
    out_of_fold: int = 0
    predicted_reference: bool = False

    @property
    def predictions(self) -> xr.Dataset:
        """``observed`` and ``predicted`` for each sample that was tested, in the first repeat.

        Validation adds ``fold``, for labels the ``probability`` of each ``class``, and for a vote
        its ``agreement``.
        """
        return self.runs[0]

    @cached_property
    def difference(self) -> xr.Dataset | None:
        """The lazy map of differences, where a map was assessed against another."""
        return None if self.plan_difference is None else self.plan_difference()

    @property
    def of_labels(self) -> bool:
        """Whether classes were scored, not fractions or quantities."""
        return self.predictions["observed"].ndim == 1

    @property
    def of_fractions(self) -> bool:
        """Whether fractions of covers were scored."""
        return "cover" in self.predictions["observed"].dims

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The figures of each cover, target or class, averaged over repeats.

        For fractions and quantities: ``mae``, ``rmse``, ``rmse_percent``, ``bias``, ``r2``,
        ``slope`` and ``n``, and the 95% limits ``mae_lower``, ``mae_upper`` and likewise of
        ``rmse`` and ``bias``. For labels: ``users``, ``producers``, ``commission``, ``omission``,
        ``f1``, ``n``, and ``auc`` where there are scores. An undefined figure is NaN, as is the
        error of a cover that no sample holds.
        """
        mean = self._by_repeat.mean()
        if self._absent:
            mean.loc[self._absent, mean.columns.str.startswith(("mae", "rmse"))] = np.nan
        return mean.assign(n=mean["n"].round().astype(np.int64))

    @property
    def _absent(self) -> list[str]:
        """The covers that no sample holds, unless an assessed map wrongly shows them."""
        observed = self.predictions["observed"]
        if not self.of_fractions:
            return []
        held = observed.values.any(axis=0)
        if self.folds is None:
            held |= self.predictions["predicted"].values.any(axis=0)
        return observed["cover"].values[~held].tolist()

    @property
    def unskilled(self) -> list[str]:
        """The covers or targets that the samples' mean would predict as well."""
        return [] if self.of_labels else list(self.metrics.index[self.metrics["r2"] <= 0])

    @cached_property
    def notes(self) -> list[str]:
        """What the figures do not cover, in sentences."""
        notes = []
        if self.predicted_reference:
            notes.append("The reference is a model's map too: both may be wrong in the same way.")
        if self.of_labels and "time" in self.predictions.coords:
            labels = pd.Series(self.predictions["observed"].values)
            classes = labels.groupby(sample_years(self.predictions)).nunique()
            if len(classes) > 1 and (
                lone := [f"{year:.0f}" for year in classes.index[classes == 1]]
            ):
                notes.append(
                    f"The samples of {listing(lone)} hold one class a year. Such a year's accuracy "
                    "tells how often that class is found, not how good its map is."
                )
        if self._absent:
            notes.append(f"No sample holds any {listing(self._absent)}, so it has no score.")
        if self.unskilled:
            notes.append(
                f"No skill for {listing(self.unskilled)}: the mean of the samples does as well."
            )
        if self.of_labels and "weight" not in self.predictions.coords:
            if has_groups(self.predictions):
                notes.append(
                    "This is the accuracy within the chosen polygons or groups, not the map's, "
                    "which has mixed pixels and edges too."
                )
        elif not self.of_labels:
            count = clusters_of(self.predictions).max() + 1
            if count < _ENOUGH_CLUSTERS:
                notes.append(f"The intervals are rough: they rest on {count} groups of samples.")
        return notes

    @property
    def main_metrics(self) -> pd.DataFrame:
        """`metrics` as printed: with the limits of the MAE alone."""
        limits = [f"{name}_{side}" for name in ("rmse", "bias") for side in ("lower", "upper")]
        return self.metrics.drop(columns=limits, errors="ignore")

    @property
    def spread(self) -> pd.DataFrame:
        """The standard deviation of `metrics` between repeats."""
        return self._by_repeat.std().drop(columns="n")

    @cached_property
    def _by_repeat(self) -> Any:
        matrices = self._matrices if self.of_labels else [None] * len(self.runs)
        tables = [
            pd.DataFrame(_metrics(run, matrix), _names(run, matrix))
            for run, matrix in zip(self.runs, matrices, strict=True)
        ]
        return pd.concat(tables).groupby(level=0, sort=False)

    @cached_property
    def _matrices(self) -> list[ErrorMatrix]:
        return [_matrix(run, clusters_of(run)) for run in self.runs]

    @cached_property
    def matrix(self) -> ErrorMatrix | None:
        """The error matrix of labels, averaged over repeats; None for other answers."""
        if not self.of_labels:
            return None
        each = self._matrices
        counts, shares = np.mean([(one.counts, one.shares) for one in each], axis=0)
        effect = float(np.mean([one.design_effect for one in each]))
        return ErrorMatrix(counts, each[0].classes, weighted=shares, design_effect=effect)

    @property
    def summary(self) -> pd.Series:
        """The figures over all classes, or the mean over covers or targets."""
        if self.matrix is None:
            return self.metrics[["mae", "rmse", "r2"]].mean()
        auc = self.metrics.filter(["auc"]).mean()
        summary = pd.concat([self.matrix.summary, auc])
        if "pixels" in self.predictions.coords:
            summary["overall_by_area"] = np.mean([_matrix(_by_area(r)).overall for r in self.runs])
        return summary

    @property
    def optimism(self) -> pd.DataFrame | None:
        """The `summary` on each kind of folds, where random ones were run as well."""
        if self.random is None:
            return None
        results = filter(None, (self, self.by_place, self.random))
        rows = {result._kind: result.summary for result in results}
        return pd.DataFrame(rows).T.rename_axis("folds")

    def by(
        self, key: Any = None, *, zones: ZoneSource | None = None, zone_field: str | None = None
    ) -> pd.DataFrame:
        """Break `metrics` down.

        Parameters
        ----------
        key : str or array, optional
            ``"year"``, ``"fold"`` or a coordinate of the samples, such as ``"stratum"``; or a
            value for each of `predictions`.
        zones, zone_field : optional
            In place of ``key``, as in `area`.

        Returns
        -------
        pandas.DataFrame
            Indexed by the key and the cover. For labels it also has the ``overall`` accuracy.
        """
        name = "zone" if zones is not None else key if isinstance(key, str) else "key"
        zones = placed_zones(zones, zone_field)
        keys, parts = [], []
        for run in self.runs:
            for value, members in (_in_zones(run, zones) if zones else _members(run, key)).items():
                part = run.isel(sample=members)
                matrix = _matrix(part) if self.of_labels else None
                names = _names(part, matrix)
                overall = {} if matrix is None else {"overall": [matrix.overall] * len(names)}
                keys += [(value, cover) for cover in names.tolist()]
                parts.append(_metrics(part, matrix) | overall)
        if not parts:
            raise InputError(f"No sample has a {name}.")
        columns = {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}
        table = pd.DataFrame(columns, pd.MultiIndex.from_tuples(keys, names=[name, names.name]))
        mean = table.groupby(level=[0, 1], sort=False).mean()
        return mean.round({"n": 0}).astype({"n": np.int64})

    def roc(self, name: str | None = None) -> pd.DataFrame:
        """Return the ROC curve of one class against the rest.

        Parameters
        ----------
        name : str, optional
            The class; by default the last, which of two is usually the positive one.

        Returns
        -------
        pandas.DataFrame
            ``threshold``, ``false_positive_rate`` and ``true_positive_rate``.
        """
        if "probability" not in self.predictions:
            raise InputError("A ROC curve needs labels as reference, and scores for the classes.")
        classes = self.predictions["class"].values.tolist()
        require_choice("class", name := name or classes[-1], classes)
        return roc_curve(*_ranking(self.predictions, name))

    @property
    def _kind(self) -> str:
        return f"{self.folds}{self._caveat}"

    @property
    def _caveat(self) -> str:
        return " (optimistic)" if self.folds in ("random", "leaky") else ""

    @property
    def title(self) -> str:
        """What was scored, and how."""
        what = "Agreement" if self.predicted_reference else "Accuracy"
        parts = [f"{what} on {self.predictions.sizes['sample']:,} samples"]
        if self.folds:
            parts.append(f"{self.folds} folds{self._caveat}")
        if len(self.runs) > 1:
            parts.append(f"mean of {len(self.runs)} repeats")
        if "weight" in self.predictions.coords:
            parts.append("weighted by the design")
        if self.out_of_fold:
            parts.append(f"{self.out_of_fold} at training places predicted out of fold")
        if self.left_out:
            parts.append(f"leaving out {self.left_out} at or beside training places")
        return ", ".join(parts)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of ``accuracy.json``; an undefined figure is None."""
        content: dict[str, Any] = {"folds": self.folds, "n": self.predictions.sizes["sample"]}
        content["metrics"] = _plain(self.metrics)
        if self.notes:
            content["notes"] = self.notes
        if self._caveat:
            content["optimistic"] = True
        if self.matrix is not None:
            counts = self.matrix.counts.to_numpy().tolist()
            content |= _plain(self.summary)
            content["matrix"] = {"classes": self.matrix.classes, "rows": "map", "counts": counts}
        if len(self.runs) > 1:
            content |= {"repeats": len(self.runs), "spread": _plain(self.spread)}
        if self.folds is None:
            content |= {"left_out": self.left_out, "out_of_fold": self.out_of_fold}
        for name in ("random", "by_place"):
            if other := getattr(self, name):
                content[name] = other.to_dict()
        if self.tuned is not None:
            content["tuned"] = list(_plain(self.tuned).values())
        return content

    def _parts(self) -> Parts:
        return [self.title, self.main_metrics, self.matrix, self.optimism, *self.notes]


def _plain(table: pd.DataFrame | pd.Series) -> dict[str, Any]:
    return json.loads(table.to_json(orient="index", double_precision=15, default_handler=str))


def _weights(run: xr.Dataset) -> np.ndarray | None:
    return run["weight"].values if "weight" in run.coords else None


def _by_area(run: xr.Dataset) -> xr.Dataset:
    """Let each object count by its pixels."""
    return run.assign_coords(weight=run["pixels"] * run.coords.get("weight", 1))


def _matrix(run: xr.Dataset, groups: np.ndarray | None = None) -> ErrorMatrix:
    labels = run["predicted"].values, run["observed"].values
    return ErrorMatrix.from_labels(*labels, run["class"].values.tolist(), _weights(run), groups)


def _ranking(run: xr.Dataset, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    score = run["probability"].sel({"class": name}).values
    return run["observed"].values == name, score, _weights(run)


def _names(run: xr.Dataset, matrix: ErrorMatrix | None) -> pd.Index:
    if matrix is None:
        return run.indexes[run.variables["observed"].dims[1]]
    return pd.Index(matrix.classes, name="class")


def _metrics(run: xr.Dataset, matrix: ErrorMatrix | None) -> dict[str, Any]:
    """Give the columns of `Accuracy.metrics`; labels come with their matrix."""
    if matrix is None:
        true, predicted = (run.variables[side].values for side in ("observed", "predicted"))
        errors, weights = np.subtract(predicted, true, dtype=np.float64), _weights(run)
        columns = regression_metrics(true, errors, weights)
        columns |= error_intervals(errors, clusters_of(run), weights)
        if "pixels" in run.coords:
            columns["mae_by_area"] = regression_metrics(true, errors, _weights(_by_area(run)))[
                "mae"
            ]
        return columns
    table = matrix.metrics
    if "pixels" in run.coords:
        table = table.join(
            _matrix(_by_area(run)).metrics[["users", "producers"]].add_suffix("_by_area")
        )
    if "probability" in run:
        table.insert(5, "auc", [roc_auc(*_ranking(run, name)) for name in table.index])
    return {str(name): column.to_numpy() for name, column in table.items()}


def _in_zones(run: xr.Dataset, zones: Zones) -> dict[Any, np.ndarray]:
    inside = zip(zones.names, zones.members(run), strict=True)
    return {name: held for name, held in inside if held.size}


def _members(run: xr.Dataset, key: Any) -> dict[Any, np.ndarray]:
    if isinstance(key, str):
        if "time" in run.coords:
            run = run.assign_coords(time=run["time"].broadcast_like(run["sample"]).variable)
        known = [str(name) for name, part in run.variables.items() if part.dims == ("sample",)]
        require_choice("key", key, [*known, "year"] if "time" in known else known)
        key = pd.array(years_of(run["time"].values), "Int64") if key == "year" else run[key].values
    if np.shape(key) != (run.sizes["sample"],):
        raise InputError(f"Give one key for each of the {run.sizes['sample']} predictions.")
    values = pd.Series(key)
    return values.groupby(values).indices
