"""The series job: a dated series and dated reference in; yearly maps, areas and trends out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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
from fracdask.cube.bands import Bands
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.images import as_image, make_image
from fracdask.cube.legend import legend_of
from fracdask.cube.maps import answer_of, fraction_layer, make_map
from fracdask.cube.provenance import Provenance
from fracdask.cube.samples import leak_distance, usable_samples
from fracdask.errors import InputError, notify, require_choice
from fracdask.feature_steps.indices import index as spectral_index
from fracdask.io.masks import mask
from fracdask.io.paths import PathLike
from fracdask.io.stores.store_reader import open_store
from fracdask.io.writing import stored, write
from fracdask.io.zones import ZoneSource
from fracdask.models.learners.fitting import LearnerLike
from fracdask.models.model import Model
from fracdask.models.output_layers import Applicability, IntervalLevel
from fracdask.models.prediction import predict
from fracdask.models.training import train
from fracdask.options import among, with_options_of, without_none
from fracdask.raster.hardening import harden
from fracdask.reference.sampling import reference_samples, sample
from fracdask.reference.sources import Reference, ReferenceOptions
from fracdask.series.change import change
from fracdask.series.monotone import never_shrink as held_from_shrinking
from fracdask.series.trends import trend
from fracdask.view import map_plots, series_plots
from fracdask.view.canvas import on_axes, on_panels
from fracdask.workflows.job_files import recorded
from fracdask.workflows.outcome import Outcome
from fracdask.workflows.pipeline import (
    STORES,
    ImageSource,
    Job,
    JobOptions,
    opened,
    reference_settings,
    run_job,
)
from fracdask.workflows.yearly_features import KINDS, Features, yearly_features


@recorded("series")
@with_options_of(ReferenceOptions)
def map_series(
    series: ImageSource,
    reference: Reference,
    folder: PathLike,
    *,
    method: str = "whittaker",
    smoothing: Mapping[str, Any] | None = None,
    start: str | int | None = None,
    index: str | None = None,
    water: ZoneSource | None = None,
    features: str = "values",
    extra: Mapping[str, ImageSource] | None = None,
    cover: str | None = None,
    thresholds: Sequence[float] = (0.25, 0.5, 0.75),
    never_shrink: bool = False,
    design: str | None = None,
    learner: LearnerLike | None = "forest",
    learning: Mapping[str, Any] | None = None,
    folds: str = "spatial",
    k: int = 5,
    interval: IntervalLevel = "auto",
    applicability: Applicability = "auto",
    layers: str | Sequence[str] = (),
    zones: ZoneSource | None = None,
    zone_field: str | None = None,
    seed: int = 0,
    title: str | None = None,
    reading: Mapping[str, Any] | None = None,
    writing: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    **referencing: Any,
) -> Outcome:
    """Smooth a series, train one model for all years, and map each, as ``fracdask series`` does.

    Parameters
    ----------
    series : path, glob, list or xarray.DataArray
        The dated imagery.
    reference : path, table, GeoDataFrame, samples, or several
        Fractions, quantities or classes, each with its year or period.
    folder : path
        Gets all the outputs or none: ``features.zarr``, the yearly maps (``fractions.zarr``,
        ``quantities.zarr`` or ``labels.zarr``), ``change.zarr``, ``model.npz``,
        ``accuracy.json``, ``report.html``, and where they apply ``thresholds.zarr``,
        ``trend.zarr``, ``areas.csv``, ``change.csv`` and ``trends.csv``.
    method, smoothing : optional
        The method of `smooth`, and its other options.
    start : str or int, optional
        The first day of a year, as in `by_year`. By default 1 January, or the series' first
        day where only that gives a year to map.
    index : str, optional
        Reduce the bands to this `index` first.
    water : raster, polygons or path, optional
        Pixels to leave out, as in `mask`.
    features : {"values", "summary", "statistics"}
        What the model sees of a year: its smoothed values; their minimum, maximum, mean and
        standard deviation; or percentiles, mean and standard deviation of the scenes themselves.
    extra : mapping of str to image or path, optional
        Other sensors to stack, by name, on any grid, with or without dates.
    cover : str, optional
        The cover that ``thresholds`` and ``never_shrink`` are about. By default the only one,
        or else "impervious", or else the first.
    thresholds : sequence of float, default (0.25, 0.5, 0.75)
        A classifier is trained for at least each of these shares of the cover.
    never_shrink : bool, default False
        Apply `never_shrink` to the maps.
    design : {"random"}, optional
        Declares the reference a simple random sample of places, which then corrects the areas and
        their trend. Reference with ``weight`` does so anyway.
    learner : optional
        As in `train`, but the forest by default.
    folds, k : optional
        As in `validate`. All kinds but "random" keep a location on one side in every year.
    learning, interval, applicability, layers, zones, zone_field, seed, title : optional
        As in `map_fractions`.
    reading, writing, overwrite, **referencing : optional
        Likewise; ``writing`` is for the yearly maps.

    Returns
    -------
    Outcome
    """
    options = among(JobOptions, locals())
    require_choice("kind of features", features, KINDS)
    require_choice("design", design, (None, "random"))
    if not all(0 < threshold < 1 for threshold in thresholds):
        raise InputError(f"Thresholds are shares between 0 and 1, as in 0.25, not {thresholds}.")

    def make_job() -> Job:
        dated = as_image(opened(series, reading))
        dated = dated if index is None else spectral_index(dated, index)
        extras = {name: opened(source) for name, source in (extra or {}).items()}
        smoother = {"method": method, **(smoothing or {})}
        yearly = yearly_features(dated, features, extras, start, smoother)
        image = yearly.image if water is None else mask(yearly.image, water, invert=True)
        named = {
            "series": series,
            **reference_settings(reference, referencing),
            "smoothing": smoother["method"] if yearly.smoothed is not None else "none",
            "features": next(iter(yearly.sets)),
            "years begin": f"{image.indexes['time'][0]:%d %B}",
        }
        job = _SeriesJob(dated, replace(yearly, image=image), named, options)
        job.read_reference(reference, referencing, design)
        job.choose_cover(cover, sorted(set(thresholds)), never_shrink)
        return job

    return run_job(make_job, folder)


class _SeriesJob(Job):
    command, title = "series", "Land cover through time"

    def __init__(
        self, series: xr.DataArray, yearly: Features, named: dict[str, Any], options: JobOptions
    ) -> None:
        super().__init__(yearly.image, options)
        self.series, self.yearly, self.named = series, yearly, named

    def read_reference(
        self, reference: Reference, referencing: dict[str, Any], design: str | None
    ) -> None:
        """Read the reference alone, which finds its faults before the long pass over the series."""
        located = reference_samples(
            _blank(self.image), reference, seed=self.options.seed, **referencing
        )
        located = located.drop_dims("band")
        if design and "weight" not in located.coords:
            located = located.assign_coords(weight=("sample", np.ones(located.sizes["sample"])))
        self.located, self.answer = located, answer_of(located)
        self.store = STORES[self.answer]

    def choose_cover(self, cover: str | None, thresholds: list[float], never_shrink: bool) -> None:
        self.cover, self.never_shrink = _cover(self.located, cover, never_shrink), never_shrink
        self.thresholds = thresholds if self.answer == "fraction" else []

    def outputs(self) -> list[str]:
        years = len(self.image)
        applies = {
            "thresholds.zarr": bool(self.thresholds),
            "change.zarr": years > 1,
            "trend.zarr": years > 2 and self.answer != "label",
            "areas.csv": self.answer != "quantity",
            "change.csv": years > 1 and self.answer != "quantity",
            "trends.csv": years > 2 and self.answer != "quantity",
        }
        names = dict.fromkeys([*super().outputs(), "features.zarr", *applies])
        return [name for name in names if applies.get(name, True)]

    def sample(self, out: Path) -> xr.Dataset:
        source = f"yearly features of {source_of(self.series, 'the series')}"
        self.image = stored(self.image, out / "features.zarr").assign_attrs(source=source)
        return usable_samples(sample(self.image, self.located, n=self.located.sizes["sample"]))

    def fit(self, samples: xr.Dataset) -> tuple[Accuracy, Model]:
        self.features, model = self._compare_and_train(samples, main_model=True)
        return next(iter(self.features.results.values())), model

    def _compare_and_train(
        self, samples: xr.Dataset, *, main_model: bool
    ) -> tuple[Comparison, Model]:
        """Validate each feature set on the same folds, and train on the first."""
        options, sets = self.options, self.yearly.sets
        learning = {"seed": options.seed, **(options.learning or {})}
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

    def predict(self, model: Model | None, out: Path) -> xr.Dataset:
        predicted = super().predict(model, out)
        if not self.never_shrink:
            return predicted
        self.unconstrained = free = stored(predicted, out / "unconstrained.zarr")
        held = held_from_shrinking(free, self.cover)
        layers = {name: layer.variable for name, layer in free.items() if name != "fraction"}
        if "lower" in layers:  # widened, so that an interval holds the constrained value too
            layers["lower"] = np.minimum(layers["lower"], held["fraction"].variable)
            layers["upper"] = np.maximum(layers["upper"], held["fraction"].variable)
        return held.assign(layers)

    def measure(self, mapped: xr.Dataset, samples: xr.Dataset | None) -> pd.DataFrame | None:
        if self.never_shrink and "weight" in self.located.coords:
            notify("Corrected areas rest on the maps before the constraint, which were validated.")
            mapped = self.unconstrained
        return super().measure(mapped, samples)

    def extend(
        self, outcome: Outcome, mapped: xr.Dataset, samples: xr.Dataset | None, out: Path
    ) -> Outcome:
        assert samples is not None
        outputs, tables = self.outputs(), [] if outcome.areas is None else [outcome.areas]
        outcome = replace(outcome, features=self.features)
        if "change.zarr" in outputs:
            write(change(mapped), out / "change.zarr")
        if "change.csv" in outputs:
            outcome = replace(outcome, change=self._area_change(mapped, samples))
            write(outcome.change, out / "change.csv")
        if "trend.zarr" in outputs:
            write(trend(mapped, "theil_sen"), out / "trend.zarr")
        if self.thresholds:
            classifiers, above = self._classify(samples)
            above = Provenance.of(mapped).of_training().attach(above)  # the same samples trained it
            tables.append(area(stored(above, out / "thresholds.zarr"), **self.options.zoning))
            outcome = replace(
                outcome, classifiers=classifiers, areas=pd.concat(tables, ignore_index=True)
            )
        if "trends.csv" in outputs:
            outcome = replace(outcome, trends=pd.concat(map(trend, tables), ignore_index=True))
            write(outcome.trends, out / "trends.csv")
        return outcome

    def _area_change(self, mapped: xr.Dataset, samples: xr.Dataset) -> pd.DataFrame:
        if {"weight", "stratum"} & set(samples.coords):
            free = self.unconstrained if self.never_shrink else mapped
            try:
                return area_change(free, samples=samples, **self.options.zoning)
            except InputError as error:  # a sample that serves each year may not serve the pair
                notify(f"The samples cannot correct the change of area. {error}")
        return area_change(mapped, **self.options.zoning)

    def _classify(self, samples: xr.Dataset) -> tuple[dict[str, Comparison], xr.Dataset]:
        """Map, as 0 or 1, where classifiers find at least each threshold of the cover."""
        image, results, layers = self.image, {}, {}
        for threshold in self.thresholds:
            name = f"{self.cover} {threshold * 100:g}% or more"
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

    def settings(self) -> dict[str, Any]:
        return self.named

    def report_parts(self, outcome: Outcome, mapped: xr.Dataset, out: Path) -> dict[str, Any]:
        assert outcome.accuracy is not None
        figures = {"Maps by year": on_panels(series_plots.yearly_maps, mapped, self.cover)}
        if outcome.areas is not None:
            figures["Area by year"] = on_axes(series_plots.area_by_year, (8.5, 4), outcome.areas)
        if outcome.classifiers:
            above = open_store(out / "thresholds.zarr")
            figures["Classifiers at each threshold"] = on_axes(
                series_plots.thresholds, (7.5, 5), above
            )
        if "trend.zarr" in self.outputs():
            slopes = open_store(out / "trend.zarr")
            slopes = slopes if self.cover is None else slopes.sel(cover=[self.cover])
            figures["Theil–Sen trend as mapped, a year"] = on_panels(
                map_plots.layer, slopes, "slope"
            )
        x, y = (float(outcome.accuracy.predictions[axis][0]) for axis in "xy")
        figures["The series at one sample"] = on_axes(
            series_plots.pixel_series, (10, 3.2), self.series, x, y, self.yearly.smoothed
        )
        figures["The series at one sample"].axes[0].set_title("")  # it would give the location
        tables = {
            "Trends of area, km² a year": outcome.trends,
            "Change of area from the first year to the last, km²": outcome.change,
            "Accuracy by year": outcome.accuracy.by("year"),
            "Feature sets compared": self.features.table,
        }
        if outcome.classifiers:
            each = {name: result.table for name, result in outcome.classifiers.items()}
            tables["Accuracy of the classifiers"] = pd.concat(
                each, names=["classifier", "features"]
            )
        # The yearly maps show the answer, which is drawn again only beside layers that qualify it.
        qualified = mapped if len(mapped.data_vars) > 1 else None
        tables = without_none(tables)
        return {"map": qualified, "figures": figures, "tables": tables}


def _blank(image: xr.DataArray) -> xr.DataArray:
    """Stand in for an image, with its grid and times and nothing to compute."""
    data = da.ones_like(image.data[:, :1])
    bands, source = Bands.of(image).take([0]), image.attrs.get("source")
    return make_image(data, Grid.of(image), bands, image["time"].variable, source=source)


def _cover(places: xr.Dataset, cover: str | None, never_shrink: bool) -> str | None:
    if "fraction" not in places:
        if cover is not None or never_shrink:
            raise InputError(
                f"cover= and never_shrink= need fractions, and the reference holds a "
                f"{answer_of(places)}. Name its columns with fraction= (--fraction)."
            )
        return None
    covers = places["cover"].values.tolist()
    if cover is None and never_shrink and len(covers) > 1 and "impervious" not in covers:
        raise InputError("Say which cover never shrinks, with cover= (--cover).")
    cover = cover or ("impervious" if "impervious" in covers else covers[0])
    require_choice("cover", cover, covers)
    return cover


def _even(samples: xr.Dataset) -> bool:
    return "weight" in samples.coords and np.ptp(samples["weight"].values) == 0
