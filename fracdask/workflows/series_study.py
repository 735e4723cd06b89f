"""The models, maps and tables of the yearly study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from fracdask.accuracy.areas import area
from fracdask.accuracy.comparison import Comparison
from fracdask.accuracy.result import Accuracy
from fracdask.accuracy.validation import validate
from fracdask.cube.grid import Grid
from fracdask.cube.legend import legend_of
from fracdask.cube.maps import fraction_layer, make_map
from fracdask.cube.samples import usable_samples
from fracdask.display import Displayed
from fracdask.errors import notify
from fracdask.io.writing import write
from fracdask.models.hardening import harden
from fracdask.models.prediction import predict
from fracdask.models.training import train
from fracdask.scoring.places import leak_distance
from fracdask.series.monotone import never_shrink
from fracdask.series.trends import change, trend
from fracdask.workflows.jobs import records, stored

_STORES = {"fraction": "fractions.zarr", "quantity": "quantities.zarr", "label": "labels.zarr"}


@dataclass(frozen=True)
class Plan:
    """What a study is to make, from the options of `map_series`."""

    answer: str
    years: int
    sets: dict[str, list[str]]
    cover: str | None
    thresholds: list[float]
    never_shrink: bool
    learner: Any
    learning: dict[str, Any]
    writing: dict[str, Any]
    folds: str
    k: int
    seed: int
    zoning: dict[str, Any]

    @property
    def store(self) -> str:
        """The name of the yearly maps."""
        return _STORES[self.answer]

    @property
    def outputs(self) -> list[str]:
        """The names of all that the study leaves."""
        applies = {
            "thresholds.zarr": self.answer == "fraction" and bool(self.thresholds),
            "change.zarr": self.years > 1,
            "trend.zarr": self.years > 2 and self.answer != "label",
            "areas.csv": self.answer != "quantity",
            "trends.csv": self.years > 2 and self.answer != "quantity",
        }
        always = [self.store, "features.zarr", "model.npz", "accuracy.json", "report.html"]
        return always + [name for name, needed in applies.items() if needed]


@dataclass(frozen=True, repr=False)
class Study(Displayed):
    """Where a yearly study left its files, and its figures.

    Attributes
    ----------
    folder : pathlib.Path
    accuracy : Accuracy
        Of the model that made the maps, on the folds that were asked for.
    features : Comparison
        The feature sets, on those folds.
    classifiers : dict of str to Comparison
        The same for each threshold of cover.
    areas, trends : pandas.DataFrame or None
        Of each cover, followed by the ground that reaches each threshold.
    """

    folder: Path
    accuracy: Accuracy
    features: Comparison
    classifiers: dict[str, Comparison]
    areas: pd.DataFrame | None
    trends: pd.DataFrame | None

    def accuracy_dict(self) -> dict[str, Any]:
        """Give the content of ``accuracy.json``."""
        return {
            **self.accuracy.to_dict(),
            "by_year": records(self.accuracy.by("year").reset_index()),
            "features": self.features.to_dict()["results"],
            "thresholds": {name: c.to_dict()["results"] for name, c in self.classifiers.items()},
        }

    def to_dict(self) -> dict[str, Any]:
        """Give all the figures as plain data."""
        tables = {"areas": records(self.areas), "trends": records(self.trends)}
        return {**self.accuracy_dict(), **tables, "folder": str(self.folder)}

    def _parts(self) -> list[Any]:
        parts = [self.accuracy, "Feature sets", self.features.table]
        if self.trends is not None:
            keys = [key for key in ("zone", "cover") if key in self.trends]
            parts += ["Trends, km² a year", self.trends.set_index(keys)]
        elif self.areas is not None:
            keys = [key for key in ("zone", "time", "cover") if key in self.areas]
            parts += ["Areas", self.areas.set_index(keys)]
        return [*parts, f"See {self.folder / 'report.html'}"]


def run_study(
    image: xr.DataArray, samples: xr.Dataset, plan: Plan, out: Path, folder: Path
) -> Study:
    """Validate, train and map, into ``out``; the results will later be in ``folder``."""
    samples = usable_samples(samples)
    features, model = _fit(samples, plan, optimism=True)
    model.save(out / "model.npz")
    if plan.never_shrink:
        free = stored(predict(image, model), out / "unconstrained.zarr")
        mapped = stored(never_shrink(free, plan.cover), out / plan.store, **plan.writing)
    else:
        free = mapped = stored(predict(image, model), out / plan.store, **plan.writing)
    if "change.zarr" in plan.outputs:
        write(change(mapped), out / "change.zarr")
    if "trend.zarr" in plan.outputs:
        write(trend(mapped, "theil_sen"), out / "trend.zarr")
    tables = []
    classifiers: dict[str, Comparison] = {}
    if "areas.csv" in plan.outputs and "weight" in samples.coords:
        tables.append(area(free, samples=samples, seed=plan.seed, **plan.zoning))
        if plan.never_shrink:
            notify("Corrected areas rest on the maps before the constraint, which were validated.")
    elif "areas.csv" in plan.outputs:
        tables.append(area(mapped, **plan.zoning))
    if "thresholds.zarr" in plan.outputs:
        classifiers, above = _classify(image, samples, plan)
        above = above.assign_attrs(model.places.attrs())  # they were trained at the same places
        tables.append(area(stored(above, out / "thresholds.zarr"), **plan.zoning))
    areas = _written(tables, out / "areas.csv")
    trends = _written(
        [trend(t) for t in tables if "trends.csv" in plan.outputs], out / "trends.csv"
    )
    accuracy = next(iter(features.results.values()))
    return Study(folder, accuracy, features, classifiers, areas, trends)


def _fit(samples: xr.Dataset, plan: Plan, optimism: bool = False) -> tuple[Comparison, Any]:
    """Validate each feature set on the same folds, and train on the first."""
    # Folds follow the coarsest band, so all sets get the coarsest of all.
    buffer = None if plan.folds == "random" else leak_distance(samples)
    main, options = next(iter(plan.sets)), {"seed": plan.seed, **plan.learning}
    results = {}
    for name, bands in plan.sets.items():
        own = samples.sel(band=bands)
        if name != main or not optimism:  # a design would add two more kinds of folds
            own = own.drop_vars("weight", errors="ignore") if _even(own) else own
        results[name] = validate(
            own, plan.learner, folds=plan.folds, k=plan.k, buffer=buffer,
            optimism=optimism and name == main, **options,
        )  # fmt: skip
    validated = (results[main].by_place or results[main]) if optimism else False
    model = train(samples.sel(band=plan.sets[main]), plan.learner, validated=validated, **options)
    return Comparison(results), model


def _even(samples: xr.Dataset) -> bool:
    return "weight" in samples.coords and np.ptp(samples["weight"].values) == 0


def _classify(
    image: xr.DataArray, samples: xr.Dataset, plan: Plan
) -> tuple[dict[str, Comparison], xr.Dataset]:
    """Map, as fractions of 0 or 1, where classifiers put at least each threshold of the cover."""
    results, layers = {}, {}
    for threshold in plan.thresholds:
        name = f"{plan.cover} {threshold * 100:g}% or more"
        labelled = harden(samples, threshold=threshold, cover=plan.cover)
        if np.unique(labelled["label"]).size < 2:
            notify(f"All samples lie on one side of '{name}', so it has no classifier.")
            layers[name] = da.full_like(image.data[:, 0], np.nan)
            continue
        results[name], model = _fit(labelled, plan)
        label = predict(image, model)["label"]
        legend = legend_of(label)
        (code,) = (code for code, own in legend.names.items() if own == plan.cover)
        layers[name] = (label == code).astype(np.float32).where(label != legend.nodata[0]).data
    data = da.stack(list(layers.values()), axis=1).rechunk({1: -1})
    layer = fraction_layer(list(layers), long_name="classed as reaching the threshold")
    return results, make_map(Grid.of(image), [layer], [data], image["time"].variable)


def _written(tables: list[pd.DataFrame], path: Path) -> pd.DataFrame | None:
    if not tables:
        return None
    whole = pd.concat(tables, ignore_index=True)
    write(whole, path)
    return whole
