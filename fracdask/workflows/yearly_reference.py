"""The series job that learns from reference, and so validates, corrects areas and classifies."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from fracdask.accuracy.area_change import area_change
from fracdask.accuracy.areas import area
from fracdask.accuracy.comparison import Comparison
from fracdask.accuracy.result import Accuracy
from fracdask.accuracy.validation import validate
from fracdask.cube.dates import dates_of
from fracdask.cube.grid import Grid
from fracdask.cube.images import blank_like
from fracdask.cube.legend import legend_of
from fracdask.cube.maps import answer_of, fraction_layer, make_map
from fracdask.cube.provenance import Provenance
from fracdask.cube.samples import has_design, leak_distance, usable_samples
from fracdask.cube.time_steps import steps_of
from fracdask.errors import InputError, notify
from fracdask.io.stores.store_reader import open_store
from fracdask.io.writing import stored
from fracdask.models.learners.binned_forest import PARAMETERS
from fracdask.models.learners.fitting import NOT_PARAMETERS
from fracdask.models.model import Model
from fracdask.models.prediction import predict
from fracdask.models.pure_pixels import only_pure
from fracdask.models.training import train
from fracdask.raster.hardening import harden
from fracdask.reference.sampling import holds_always, reference_samples, sample
from fracdask.reference.sources import Reference
from fracdask.series.trends import trend
from fracdask.view import pictures, series_plots
from fracdask.view.canvas import chart
from fracdask.view.findings import THRESHOLD
from fracdask.view.page import Part
from fracdask.view.report import Report
from fracdask.view.tables import comparison_table, scores
from fracdask.workflows.outcome import Outcome
from fracdask.workflows.pipeline import JobOptions
from fracdask.workflows.yearly_job import SeriesJob


class ReferenceJob(SeriesJob):
    """Trains on each sample's own year."""

    def read_reference(
        self,
        reference: Reference,
        referencing: dict[str, Any],
        design: str | None,
        thresholds: Sequence[float],
    ) -> None:
        """Read the reference alone, which finds its faults before the long pass over the series."""
        if holds_always(referencing.get("time")):
            if design:
                raise InputError("Places that never change are no random sample. Drop design=.")
            if not referencing.get("label"):
                referencing = {"answer": "fraction", **referencing}
        located = reference_samples(
            blank_like(self.image), reference, seed=self.options.seed, **referencing
        )
        located = located.drop_dims("band")
        if design and "weight" not in located.coords:
            located = located.assign_coords(weight=("sample", np.ones(located.sizes["sample"])))
        self.located = located
        covers = located["cover"].values.tolist() if "fraction" in located else []
        self.choose_answer(answer_of(located), covers)
        pure = only_pure(located)  # such samples lie on the same side of every threshold
        self.thresholds = sorted(set(thresholds)) if covers and not pure else []
        if self.options.learner is None:
            self.options = replace(self.options, learner=_usual_learner(self.options, pure))

    def outputs(self) -> list[str]:
        return [*super().outputs(), *["thresholds.zarr"] * bool(self.thresholds)]

    def sample(self, out: Path) -> xr.Dataset:
        self.store_features(out, self._best_labelled_year())
        return usable_samples(sample(self.image, self.located, n=self.located.sizes["sample"]))

    def _best_labelled_year(self) -> int | None:
        """Find the one year with most samples, whose scenes the model should take as they are."""
        if "time" not in self.located.coords:
            return None
        ends = self.located.coords.get("time_end")
        counts = np.bincount(steps_of(self.located["time"].values, self.image, ends))
        alone = np.sum(counts == counts.max()) == 1
        return int(dates_of(self.image).year[counts.argmax()]) if alone else None

    def fit(self, samples: xr.Dataset) -> tuple[Accuracy, Model]:
        self.features, model = self._compare_and_train(samples, main_model=True)
        return next(iter(self.features.results.values())), model

    def _compare_and_train(
        self, samples: xr.Dataset, *, main_model: bool
    ) -> tuple[Comparison, Model]:
        """Validate each feature set on the same folds, and train on the first."""
        options, learning, sets = self.options, self.options.training, self.yearly.sets
        # Folds follow the coarsest band, so all sets get the coarsest of all.
        buffer = None if options.folds == "random" else leak_distance(samples)
        first, results = next(iter(sets)), {}
        for name, bands in sets.items():
            chosen, mapped = samples.sel(band=bands), main_model and name == first
            if not mapped and _even(chosen):  # a design would add two more kinds of folds
                chosen = chosen.drop_vars("weight")
            results[name] = validate(
                chosen,
                options.learner,
                folds=options.folds,
                k=options.k,
                buffer=buffer,
                optimism=mapped,
                **learning,
            )
        validated = results[first] if main_model else False
        model = train(
            samples.sel(band=sets[first]), options.learner, validated=validated, **learning
        )
        return Comparison(results), model

    def measure(self, mapped: xr.Dataset, samples: xr.Dataset | None) -> pd.DataFrame | None:
        if self.study.never_shrink and "weight" in self.located.coords:
            notify("Corrected areas rest on the maps before the constraint, which were validated.")
            mapped = self.unconstrained
        return super().measure(mapped, samples)

    def area_change(self, mapped: xr.Dataset, samples: xr.Dataset | None) -> pd.DataFrame:
        if samples is not None and has_design(samples):
            free = self.unconstrained if self.study.never_shrink else mapped
            try:
                return area_change(free, samples=samples, **self.options.zoning)
            except InputError as error:  # a sample that serves each year may not serve the pair
                notify(f"The samples cannot correct the change of area. {error}")
        return super().area_change(mapped, samples)

    def add_figures(
        self, outcome: Outcome, mapped: xr.Dataset, samples: xr.Dataset | None, out: Path
    ) -> Outcome:
        assert samples is not None
        outcome = replace(outcome, features=self.features)
        if not self.thresholds:
            return outcome
        classifiers, above = self._classify(samples)
        above = Provenance.of(mapped).of_training().attach(above)  # the same samples trained it
        areas = area(stored(above, out / "thresholds.zarr"), **self.options.zoning)
        if outcome.trends is not None:
            trends = pd.concat([outcome.trends, trend(areas)], ignore_index=True)
            outcome = replace(outcome, trends=trends)
        areas = pd.concat([outcome.areas, areas], ignore_index=True)
        areas.attrs["level"] = 0.95
        return replace(outcome, classifiers=classifiers, areas=areas)

    def _classify(self, samples: xr.Dataset) -> tuple[dict[str, Comparison], xr.Dataset]:
        """Map, as 0 or 1, where classifiers find at least each threshold of the cover."""
        image, results, layers = self.image, {}, {}
        for threshold in self.thresholds:
            name = f"{self.cover} {threshold * 100:g}{THRESHOLD}"
            labelled = harden(samples, threshold=threshold, cover=self.cover)
            if np.unique(labelled["label"]).size < 2:
                notify(f"All samples lie on one side of '{name}', so it has no classifier.")
                layers[name] = da.full_like(image.data[:, 0], np.nan)
                continue
            results[name], model = self._compare_and_train(labelled, main_model=False)
            label = predict(image, model)["label"]
            legend = legend_of(label)
            (code,) = (code for code, cover in legend.names.items() if cover == self.cover)
            layers[name] = (label == code).astype(np.float32).where(label != legend.nodata[0]).data
        data = da.stack(list(layers.values()), axis=1).rechunk({1: -1})
        layer = fraction_layer(list(layers), long_name="classed as reaching the threshold")
        return results, make_map(Grid.of(image), [layer], [data], image["time"].variable)

    def extend_report(self, report: Report, outcome: Outcome, out: Path) -> Report:
        assert outcome.accuracy is not None
        report, accuracy = super().extend_report(report, outcome, out), outcome.accuracy
        tables = [scores(accuracy.by("year"), accuracy, "The accuracy in each year.")]
        if len(self.features.results) > 1:
            caption = "Each set of features, on the same folds. The first made the maps."
            tables.append(comparison_table(self.features, caption))
        x, y = (float(accuracy.predictions[axis][0]) for axis in "xy")
        series = self.derivation.indexed(self.series)
        drawn = chart(series_plots.pixel_series, 2.4, series, x, y, self.yearly.smoothed)
        drawn.axes[0].set_title("")  # it would give the location
        sections = {
            "Accuracy": [Part(table=table) for table in tables],
            "The series at one sample": [Part.of_figure(drawn)],
        }
        if outcome.classifiers:
            first = {
                name: next(iter(c.results.values())) for name, c in outcome.classifiers.items()
            }
            caption = (
                "The highest threshold that classifiers find each pixel to reach in the last year."
            )
            sections["Classifiers at each threshold"] = [
                pictures.thresholds(open_store(out / "thresholds.zarr"), caption),
                Part(table=comparison_table(Comparison(first), "The accuracy of each classifier.")),
            ]
        return replace(report, after_tables={**sections, **report.after_tables})


def _usual_learner(options: JobOptions, pure: bool) -> str:
    """Choose a fast forest, or for mixtures a smooth regressor. Parameters are the forest's."""
    parameters = set(options.learning or ()) - {*NOT_PARAMETERS, "tune", "seed"}
    if pure and not parameters:
        return "kernel_ridge"
    return "binned_forest" if parameters <= set(PARAMETERS) else "forest"


def _even(samples: xr.Dataset) -> bool:
    return "weight" in samples.coords and np.ptp(samples["weight"].values) == 0
