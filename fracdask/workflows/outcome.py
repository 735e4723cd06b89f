"""What every whole job returns."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from fracdask.accuracy.comparison import Comparison
from fracdask.accuracy.result import Accuracy
from fracdask.display import Displayed, Parts, records
from fracdask.feature_steps.alignment import Displacement
from fracdask.models.predictors import AGREEMENT
from fracdask.objects.scales import ScaleChoice
from fracdask.options import without_none
from fracdask.view.findings import Findings
from fracdask.view.tables import Table, scores


@dataclass(frozen=True, eq=False, repr=False)
class Outcome(Displayed):
    """Where a job left its files, and what it found. What a job does not make is None or empty.

    Attributes
    ----------
    folder : pathlib.Path, or str for a bucket
    accuracy : Accuracy or None
        Of the model that made the map. Unmixing has no reference, and so none.
    areas : pandas.DataFrame or None
        Of each cover; for a series also of the ground that reaches each threshold.
    caveat : str
        Any limit on reading the figures.
    features : Comparison or None
        For a series: its feature sets, on the same folds.
    classifiers : dict of str to Comparison
        For a series: the same for each threshold of cover.
    trends : pandas.DataFrame or None
        For a series: the trends of its areas.
    change : pandas.DataFrame or None
        For a series: the area that changed between its first and last year.
    gains : pandas.DataFrame or None
        For a series: the gain and offset of each year and band, and the ground that they rest on.
    comparison : Comparison or None
        For objects: all experiments, with McNemar's tests in ``.pairs``.
    choice : ScaleChoice or None
        For objects: how the scale was chosen, unless it was given.
    not_applicable : float or None
        The share of the mapped pixels that are unlike the model's training.
    displacement : Displacement or None
        Of the image against the reference, where `align` could measure it.
    """

    folder: Any
    accuracy: Accuracy | None
    areas: pd.DataFrame | None
    caveat: str = ""
    features: Comparison | None = None
    classifiers: dict[str, Comparison] = field(default_factory=dict)
    trends: pd.DataFrame | None = None
    comparison: Comparison | None = None
    choice: ScaleChoice | None = None
    change: pd.DataFrame | None = None
    gains: pd.DataFrame | None = None
    not_applicable: float | None = None
    displacement: Displacement | None = None

    @property
    def findings(self) -> Findings:
        """The figures in sentences and worded tables, as they are printed."""
        figures = self.areas, self.change, self.trends, self.accuracy, self.not_applicable
        unchecked = "With no reference to check the map against, its error is unknown."
        return Findings(*figures, self.caveat or (unchecked if self.accuracy is None else ""))

    @property
    def experiments(self) -> pd.DataFrame | None:
        """Overall accuracy, kappa and its z, and McNemar's z of the last against each other."""
        if self.comparison is None:
            return None
        table, pairs = self.comparison.table[["overall", "kappa", "kappa_z"]], self.comparison.pairs
        behind = pairs[pairs["second"] == table.index[-1]].set_index("first")["z"]
        return table.assign(vote_z=0 - behind).rename_axis("experiment")

    @property
    def agreement(self) -> pd.DataFrame | None:
        """A vote's held-out samples and errors at each level of agreement."""
        if self.accuracy is None or "agreement" not in (run := self.accuracy.predictions):
            return None
        levels = pd.Categorical(run["agreement"].values, AGREEMENT.covers[::-1])
        wrong = pd.Series(run["predicted"].values != run["observed"].values)
        table = wrong.groupby(levels, observed=False).agg(objects="size", errors="sum", rate="mean")
        return table.rename_axis("agreement")

    def figures(self) -> dict[str, Any]:
        """Return the content of ``accuracy.json``."""
        figures: dict[str, Any] = without_none({"not_applicable": self.not_applicable})
        if self.accuracy is None:
            return figures
        figures |= self.accuracy.to_dict() | ({"caveat": self.caveat} if self.caveat else {})
        if self.displacement is not None:
            figures["displacement"] = self.displacement.to_dict()
        if self.features is not None:
            figures["by_year"] = records(self.accuracy.by("year").reset_index())
            figures["features"] = self.features.to_dict()["results"]
            figures["thresholds"] = {n: c.to_dict()["results"] for n, c in self.classifiers.items()}
        if (agreement := self.agreement) is not None:
            figures["agreement"] = json.loads(agreement.to_json(orient="index"))
        if self.comparison is not None:
            compared = self.comparison.to_dict()
            figures |= {"experiments": compared["results"], "pairs": compared["pairs"]}
        return figures

    def to_dict(self) -> dict[str, Any]:
        """Return all the figures as plain data."""
        tables = {
            "areas": records(self.areas),
            "trends": records(self.trends),
            "change": records(self.change),
            "gains": records(self.gains),
        }
        return self.figures() | tables | {"caveat": self.caveat or None, "folder": str(self.folder)}

    def gains_table(self) -> Table | None:
        """Word the `gains`, with a row a year, if any were applied."""
        if self.gains is None or not self.gains["pixels"].any():
            return None
        terms = map("×{:.3f} {:+.3g}".format, self.gains["gain"], self.gains["offset"].round(4))
        table = self.gains.assign(terms=list(terms))
        table = table.pivot(index=["time", "basis", "pixels"], columns="band", values="terms")
        table = table[self.gains["band"].unique()].reset_index().rename_axis(columns=None)
        table = table.rename(columns={"time": "Year", "basis": "Basis", "pixels": "Stable pixels"})
        return Table.of(table, "The gain and offset that bring each year's bands to the others'.")

    def experiment_tables(self) -> Iterator[Table]:
        """Word the `experiments` and the `agreement`, where the job has them."""
        if self.accuracy is not None and (experiments := self.experiments) is not None:
            yield scores(experiments, self.accuracy, "Each experiment, on the same folds.")
        if self.accuracy is not None and (agreement := self.agreement) is not None:
            yield scores(agreement, self.accuracy, "The vote's errors, by how its learners agree.")

    def _parts(self) -> Parts:
        return [
            self.findings,
            self.displacement if self.displacement and self.displacement.clear else None,
            *self.experiment_tables(),
            self.gains_table(),
            f"See {self.folder}/report.html",
        ]
