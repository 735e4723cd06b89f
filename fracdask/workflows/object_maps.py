"""The objects job: segment, fuse with height, compare classifiers, and map their vote."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.accuracy.comparison import compare
from fracdask.accuracy.result import Accuracy
from fracdask.cube.bands import Bands
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.probe import drop_empty_bands
from fracdask.cube.sensors import SENSORS
from fracdask.errors import collected_notices, notify
from fracdask.io.paths import PathLike
from fracdask.io.writing import stored, write
from fracdask.io.zones import ZoneSource
from fracdask.models.learners.fitting import LearnerLike
from fracdask.models.model import Model
from fracdask.models.output_layers import Applicability
from fracdask.models.training import train
from fracdask.objects.labelling import label_objects
from fracdask.objects.object_features import object_features
from fracdask.objects.outlines import object_polygons
from fracdask.objects.painting import paint
from fracdask.objects.segment_ids import single_date
from fracdask.objects.segmentation import segmentation_settings
from fracdask.options import among, with_options_of
from fracdask.raster.stacking import require_shared_ground
from fracdask.reference.sampling import reference_samples
from fracdask.reference.sources import Reference, ReferenceOptions
from fracdask.unmixing.spectral_resampling import resample_spectra
from fracdask.view import object_plots
from fracdask.view.canvas import chart
from fracdask.view.page import Part
from fracdask.view.report import Report
from fracdask.view.tables import Table, one_decimal
from fracdask.workflows.job_files import recorded
from fracdask.workflows.outcome import Outcome
from fracdask.workflows.pipeline import (
    ImageSource,
    Job,
    JobOptions,
    opened,
    run_job,
)
from fracdask.workflows.segments import segment_at_best_scale

_LEARNERS = {"k-NN": "knn", "SVM": "svm", "forest": "binned_forest"}
_STATISTICS = ("mean", "std")
_HYPERSPECTRAL = 20  # bands or more


@recorded("objects")
@with_options_of(ReferenceOptions, without=["answer"])
def map_objects(
    image: ImageSource,
    reference: Reference,
    folder: PathLike,
    *,
    height: ImageSource | None = None,
    segmentation: Mapping[str, Any] | None = None,
    learner: LearnerLike | None = "vote",
    learning: Mapping[str, Any] | None = None,
    folds: str = "spatial",
    k: int = 5,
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
    """Run ten experiments on objects and map their vote, as ``fracdask objects`` does.

    k-NN, SVM and forest are each validated on the spectra, on simulated QuickBird bands and on
    the spectra fused with height. The tenth experiment is their vote on the fused features.
    Experiments that the input does not allow are left out and named.

    Parameters
    ----------
    image : path or xarray.DataArray
        The imagery, which is segmented.
    reference : path, GeoDataFrame or class map, or several
        Points, polygons or maps of classes.
    folder : path
        Gets ``segments.zarr``, ``classes.zarr``, ``objects.gpkg``, ``model.npz``,
        ``accuracy.json``, ``experiments.csv``, ``mcnemar.csv``, ``areas.csv`` and
        ``report.html``, with the GeoTIFFs of the classes: all of them or none.
    height : path or xarray.DataArray, optional
        A canopy height model, on any grid.
    segmentation : mapping, optional
        Keywords of `segment`. By default it is multiresolution, at the scale that `choose_scale`
        finds; several values of ``scale`` are its candidates.
    learner, learning : optional
        As in `map_fractions`, for the last experiment and the map; by default the vote.
    folds, k, seed : optional
        As in `validate`. All experiments share the folds.
    applicability, layers, zones, zone_field, title, reading, writing, overwrite : optional
        As in `map_fractions`.
    **referencing
        The options of `label_objects`, such as ``field``.

    Returns
    -------
    Outcome

    Notes
    -----
    The experiments take the mean and standard deviation of each band, and of height also the
    minimum and maximum. QuickBird's bands need more than four, with wavelengths. Without height,
    the vote uses the spectra. In ``experiments.csv``, ``vote_z`` is McNemar's z of the vote against
    that row.
    """
    options, settings = among(JobOptions, locals()), dict(segmentation or {})
    settings.setdefault("method", "slic" if "size" in settings else "multiresolution")
    return run_job(
        lambda: _ObjectJob(image, height, settings, reference, referencing, options), folder
    )


class _ObjectJob(Job):
    command, title, store, needs_crs = "objects", "Land cover by objects", "classes.zarr", False

    def __init__(
        self,
        image: ImageSource,
        height: ImageSource | None,
        segmentation: dict[str, Any],
        reference: Reference,
        referencing: dict[str, Any],
        options: JobOptions,
    ) -> None:
        super().__init__(drop_empty_bands(single_date(options.opened(image))), options)
        self.height = None if height is None else drop_empty_bands(single_date(opened(height)))
        self.segmentation, self.reference, self.referencing = segmentation, reference, referencing
        if self.height is not None:
            layers = self.height, self.image
            require_shared_ground(Grid.of(layers[0]), Grid.of(layers[1]), *map(source_of, layers))
        with collected_notices(shown=False):  # they come again, in full
            reference_samples(self.image, reference, **{**referencing, "answer": "label", "n": 1})

    def outputs(self) -> list[str]:
        tables = ["objects.gpkg", "experiments.csv", "mcnemar.csv"]
        return ["segments.zarr", *super().outputs(), *tables]

    def sample(self, out: Path) -> xr.Dataset:
        segments, self.choice = segment_at_best_scale(self.image, **self.segmentation)
        self.segments = stored(segments, out / "segments.zarr")
        self.objects, self.sets = study_features(self.segments, self.image, self.height)
        # The map is made from the fused features, or without height from the spectra.
        self.mapped_set = "fused" if "fused" in self.sets else next(iter(self.sets))
        self.samples = label_objects(
            self.objects, self.segments, self.reference, seed=self.options.seed, **self.referencing
        )
        return self.samples

    def fit(self, samples: xr.Dataset) -> tuple[Accuracy, Model]:
        """Validate each learner on each set and last the map's own, on the same folds."""
        options, used = self.options, {self.mapped_set: self.sets[self.mapped_set]}
        shared: dict[str, Any] = {"folds": options.folds, "k": options.k, "seed": options.seed}
        learner, learning = options.learner or "vote", options.learning or {}
        results = compare(samples, _LEARNERS, features=self.sets, **shared).results
        (accuracy,) = compare(
            samples, learner, features=used, **shared, **learning
        ).results.values()
        experiments = [*results.items(), (f"{accuracy.learner}, {self.mapped_set}", accuracy)]
        self.comparison = compare(
            {f"{i}. {name}": result for i, (name, result) in enumerate(experiments, 1)}
        )
        chosen = samples.sel(band=used[self.mapped_set])
        return accuracy, train(chosen, learner, seed=options.seed, validated=accuracy, **learning)

    def predict(self, model: Model | None, out: Path) -> xr.Dataset:
        assert model is not None
        self.predicted = model.predict(self.objects, **self.options.outputs)
        return paint(self.segments, self.predicted)

    def extend(
        self, outcome: Outcome, mapped: xr.Dataset, samples: xr.Dataset | None, out: Path
    ) -> Outcome:
        ids = pd.Index(self.samples["segment"].values, name="segment")
        known = pd.Series(self.samples["label"].values, ids, name="reference")
        used = self.objects.sel(band=self.sets[self.mapped_set])
        write(object_polygons(self.segments, self.predicted, known, used), out / "objects.gpkg")
        outcome = replace(outcome, comparison=self.comparison, choice=self.choice)
        write(outcome.experiments, out / "experiments.csv")
        write(self.comparison.pairs, out / "mcnemar.csv")
        return outcome

    def choices(self) -> dict[str, str]:
        settings = segmentation_settings(self.segments)
        return {"Segments": ", ".join(f"{name} {value}" for name, value in settings.items())}

    def extend_report(self, report: Report, outcome: Outcome, out: Path) -> Report:
        segments = [Part.of_figure(chart(object_plots.segments, 3.9, self.segments, self.image))]
        if self.choice is not None:
            segments.append(
                Part.of_figure(chart(object_plots.scales, 2.8, self.choice), "The choice of scale.")
            )
        pairs = self.comparison.pairs
        z = pairs.assign(second="Against " + pairs["second"].str.partition(".")[0]).pivot_table(
            "z", "first", "second", sort=False
        )
        caption = (
            "McNemar's z of each experiment against the later ones. Above 1.96, it is the better."
        )
        experiments = [
            Part.of_figure(chart(object_plots.experiments, 4.2, self.comparison)),
            *(Part(table=table) for table in outcome.experiment_tables()),
            Part(table=Table(z.map(one_decimal).rename_axis("Experiment"), caption)),
        ]
        counts = self.objects.sizes["sample"], self.samples.sizes["sample"]
        return replace(
            report,
            summary="The image was cut into {:,} objects, of which {:,} have a label.".format(
                *counts
            ),
            after_maps={"Segments": segments},
            after_tables={"Experiments": experiments},
        )


def study_features(
    segments: xr.DataArray, image: xr.DataArray, height: xr.DataArray | None
) -> tuple[xr.Dataset, dict[str, list[str]]]:
    """Measure the objects once, and name the features of each set.

    Spectra give their mean and standard deviation, and heights also their extremes.
    """
    bands = Bands.of(image)
    spectral = "hyperspectral" if len(bands) >= _HYPERSPECTRAL else "multispectral"
    layers = {spectral: image}
    if _spans_quickbird(bands):
        broad = resample_spectra(image, "quickbird")
        names = [f"QuickBird {name}" for name in broad["band"].values]
        layers["QuickBird"] = broad.assign_coords(band=names)
    else:
        notify(
            "Left out the QuickBird experiments: simulating it takes more than four bands, with "
            "wavelengths (--wavelengths) in each of its own."
        )
    # In one call, both come from one reading of the image.
    objects = object_features(segments, *layers.values(), statistics=_STATISTICS, shape=False)
    measured, sets = set(objects["band"].values), {}
    for name, layer in layers.items():
        names = [f"{band}_{kind}" for kind in _STATISTICS for band in layer["band"].values]
        sets[name] = [feature for feature in names if feature in measured]
    if height is None:
        notify("Left out the fused experiments, which need a canopy height model (--height).")
        return objects, sets
    names = ["height"] if len(height) == 1 else [f"height {n}" for n in height["band"].values]
    heights = object_features(segments, height.assign_coords(band=names), shape=False)
    sets["fused"] = sets[spectral] + heights["band"].values.tolist()
    objects = xr.concat(
        [objects, heights], "band", data_vars="minimal", coords="minimal", compat="override"
    )
    return objects, sets


def _spans_quickbird(bands: Bands) -> bool:
    return len(bands) > 4 and all(
        (np.abs(bands.wavelength - band.wavelength) < band.fwhm / 2).any()
        for band in SENSORS["quickbird"].values()
    )
