"""What the object study found, and its report."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from fracdask.accuracy.comparison import Comparison
from fracdask.accuracy.result import Accuracy
from fracdask.display import Displayed
from fracdask.objects.scales import ScaleChoice
from fracdask.view import object_plots
from fracdask.view.figures import on_axes
from fracdask.view.report import report
from fracdask.workflows.experiments import by_agreement


@dataclass(frozen=True, eq=False, repr=False)
class ObjectStudy(Displayed):
    """Where `map_objects` left its files, and what it found.

    Attributes
    ----------
    comparison : Comparison
        All experiments, with McNemar's tests in ``.pairs``.
    areas : pandas.DataFrame
        Of the vote's map.
    choice : ScaleChoice or None
        How the scale was chosen, unless it was given.
    """

    folder: Path
    comparison: Comparison
    areas: pd.DataFrame
    choice: ScaleChoice | None

    @property
    def accuracy(self) -> Accuracy:
        """That of the vote, which made the map."""
        return [*self.comparison.results.values()][-1]

    @property
    def experiments(self) -> pd.DataFrame:
        """Overall accuracy, kappa and its z, and McNemar's z of the vote against each other."""
        table, pairs = self.comparison.table[["overall", "kappa", "kappa_z"]], self.comparison.pairs
        behind = pairs[pairs["second"] == table.index[-1]].set_index("first")["z"]
        return table.assign(vote_z=0 - behind).rename_axis("experiment")

    @property
    def agreement(self) -> pd.DataFrame:
        """The vote's held-out objects and errors at each level of agreement."""
        return by_agreement(self.accuracy)

    def to_dict(self) -> dict[str, Any]:
        """Give the content of ``accuracy.json``: the vote's accuracy, and every experiment's."""
        compared = self.comparison.to_dict()
        return self.accuracy.to_dict() | {
            "agreement": json.loads(self.agreement.to_json(orient="index")),
            "experiments": compared["results"],
            "pairs": compared["pairs"],
        }

    def _parts(self) -> list[Any]:
        where = f"See {self.folder / 'report.html'}"
        return [self.accuracy.title, self.experiments, "The vote's errors", self.agreement, where]


def write_report(
    path: Path, study: ObjectStudy, segments: xr.DataArray, image: xr.DataArray, **parts: Any
) -> None:
    """Write the study's report; ``parts`` are further keywords of `report`."""
    figures = {"Segments": on_axes(object_plots.segments, (7.6, 7), segments, image)}
    if study.choice is not None:
        figures["The choice of scale"] = on_axes(object_plots.scales, (7.6, 4), study.choice)
    figures["Experiments"] = on_axes(object_plots.experiments, (7.6, 4.6), study.comparison)
    pairs = study.comparison.pairs
    number = pairs["second"].str.partition(".")[0].astype(int).rename(None)
    z = pairs.set_index(["first", number])["z"].unstack().rename_axis("experiment")
    tables = {
        "Experiments": study.experiments,
        "McNemar's z (above 1.96, the row is the better)": z.round(1),
        "The vote's errors by agreement": study.agreement,
    }
    report(
        path, image=image, accuracy=study.accuracy, areas=study.areas if len(study.areas) else None,
        tables=tables, figures=figures, **parts,
    )  # fmt: skip
