"""The main job: imagery and reference in, a validated map of fractions or labels out."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from fracdask.cube.grid import source_of
from fracdask.errors import InputError
from fracdask.feature_steps.alignment import Displacement
from fracdask.feature_steps.neighbourhoods import Steps
from fracdask.feature_steps.recipes import without_context
from fracdask.io.paths import PathLike
from fracdask.io.staging import require_free, staged_outputs
from fracdask.io.zones import ZoneSource
from fracdask.models.learners.fitting import LearnerLike, choose_learner
from fracdask.models.output_layers import Applicability, IntervalLevel
from fracdask.options import among, checked, with_options_of
from fracdask.reference.sources import Reference, ReferenceOptions
from fracdask.scoring.folds import inner_folds
from fracdask.workflows.aligned_samples import aligned_samples
from fracdask.workflows.dated_scenes import FEATURES, features_of_scenes, stored_features
from fracdask.workflows.job_files import recorded
from fracdask.workflows.outcome import Outcome
from fracdask.workflows.pipeline import (
    STORES,
    USUAL_OUTPUTS,
    ImageSource,
    Job,
    JobOptions,
    run_job,
)
from fracdask.workflows.simulation import simulate_city, write_city

_DEMO_INPUTS = ("image.tif", "reference.tif", "reference.qml", "truth.tif", "truth.qml")
_SURELY_ROOMY = 5_000  # samples


@recorded("map")
@with_options_of(ReferenceOptions, without=["answer"])
def map_fractions(
    image: ImageSource,
    reference: Reference,
    folder: PathLike,
    *,
    learner: LearnerLike | None = None,
    learning: Mapping[str, Any] | None = None,
    align: bool = True,
    neighbourhood: Steps = "auto",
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
    """Aggregate, sample, validate, train and predict, as ``fracdask map`` does.

    Parameters
    ----------
    image : path, list of paths or xarray.DataArray
        The imagery. Dated scenes are mapped by their `features`, which are kept as
        ``features.zarr``, unless the reference is of single days.
    reference : path or object, or a list of them
        Class maps, fraction rasters, polygons, lines, points or tables. If it holds only pure
        pixels, the model is trained on mixtures of them.
    folder : path
        On disk or in a bucket. It gets ``fractions.zarr`` and its GeoTIFF ``fractions.tif``,
        ``model.npz``, ``accuracy.json``, ``areas.csv`` and
        ``report.html``: all of them or none. An interrupted job resumes when it is repeated.
    learner, folds, k, seed : optional
        As in `validate`.
    learning : mapping, optional
        Further options of both `validate` and `train`.
    align : bool, default True
        Measure the image's displacement with `align`, where the reference allows, and undo it if
        it is clear.
    neighbourhood : int, str, a sequence of them or None, default "auto"
        As in `features`. By default only the learner "auto" is offered any.
    interval, applicability, layers : optional
        As in `predict`: further layers of the store. It has 90% intervals and applicability unless
        they are turned off, with ``interval=None`` and ``applicability=False``.
    zones, zone_field : optional
        As in `area`.
    title : str, optional
        The heading of the report.
    reading, writing : mapping, optional
        Options of `open_image`, and of `write`: ``compact``, ``overviews`` and ``percent``.
    overwrite : bool, default False
        Replace earlier outputs, once the new ones are complete.
    **referencing
        The options of `reference_samples`, such as ``classes``, ``field`` and ``background``.

    Returns
    -------
    Outcome
    """
    options = among(JobOptions, locals())
    steps = _FeatureSteps(align, neighbourhood)
    return run_job(lambda: _FractionJob(image, reference, referencing, steps, options), folder)


@recorded("classify")
@with_options_of(map_fractions, without=["interval"])
def map_labels(
    image: ImageSource, reference: Reference, folder: PathLike, **options: Any
) -> Outcome:
    """Map one class per pixel, as ``fracdask classify`` does.

    Parameters
    ----------
    image, reference, folder, **options
        As in `map_fractions`, but for ``interval``. The store is ``labels.zarr``.

    Returns
    -------
    Outcome
    """
    shared, steps = among(JobOptions, options), among(_FeatureSteps, options)
    taken = vars(shared) | vars(steps)
    referencing = {name: value for name, value in options.items() if name not in taken}
    return run_job(lambda: _LabelJob(image, reference, referencing, steps, shared), folder)


@dataclasses.dataclass(frozen=True)
class _FeatureSteps:
    align: bool = True
    neighbourhood: Steps = "auto"


class _FractionJob(Job):
    command, title, answer, store = "map", "Land-cover fractions", "fraction", STORES["fraction"]

    def __init__(
        self,
        source: ImageSource,
        reference: Reference,
        referencing: dict[str, Any],
        steps: _FeatureSteps,
        options: JobOptions,
    ) -> None:
        super().__init__(options.opened(source), options)
        self.reference, self.referencing = reference, referencing
        self.of_scenes = features_of_scenes(self.image, reference, referencing)
        self.steps = steps
        self.displacement: Displacement | None = None

    def outputs(self) -> list[str]:
        return [*super().outputs(), *([] if self.of_scenes is None else [FEATURES])]

    def sample(self, out: Path) -> xr.Dataset:
        if self.of_scenes is not None:
            source = f"the features of {source_of(self.image, 'the scenes')}"
            self.image = stored_features(self.of_scenes, source, out)
        reading = {"answer": self.answer, "seed": self.options.seed, **self.referencing}
        steps, learning = self.steps, self.options.learning or {}
        offered = steps.neighbourhood == "auto"
        params = {name: value for name, value in learning.items() if name not in ("tune", "seed")}
        learner, _ = choose_learner(
            self.options.learner, self.answer, params, learning.get("tune", 0)
        )
        if offered and learner != "auto":
            steps = dataclasses.replace(steps, neighbourhood=None)
        samples, self.displacement = aligned_samples(
            self.image, self.reference, **vars(steps), **reading
        )
        if self.answer not in samples:
            raise InputError(
                "The reference holds quantities, not covers. Map those with 'fracdask sample', "
                "'train' and 'predict'."
            )
        if offered and learner == "auto" and not _leaves_room(samples, self.options):
            return without_context(samples)
        return samples

    def validation_options(self) -> dict[str, Any]:
        return {"displacement": self.displacement}

    def extend(
        self, outcome: Outcome, mapped: xr.Dataset, samples: xr.Dataset | None, out: Path
    ) -> Outcome:
        return dataclasses.replace(outcome, displacement=self.displacement)

    def choices(self) -> dict[str, str]:
        return {} if self.displacement is None else {"Alignment": str(self.displacement)}


def _leaves_room(samples: xr.Dataset, options: JobOptions) -> bool:
    """Tell whether most samples are left to train on, in folds that keep neighbourhoods apart."""
    if (count := samples.sizes["sample"]) > _SURELY_ROOMY:
        return True
    splits = inner_folds(samples, options.k, options.seed)
    spared = [train.size / (count - test.size) for train, test in splits]
    return len(splits) == options.k and min(spared) >= 0.5


class _LabelJob(_FractionJob):
    command, title, answer, store = "classify", "Land-cover classes", "label", STORES["label"]


@checked
def demo(folder: PathLike = "fracdask-demo", *, seed: int = 0, overwrite: bool = False) -> Outcome:
    """Simulate a city, write it as ordinary files, and run `map_fractions` on them.

    Parameters
    ----------
    folder : path, default "fracdask-demo"
        Gets the results, and in ``simulated/`` the image, the reference (labelled in patches)
        and the whole true class map.
    seed : int, default 0
        Seeds the city and the job.
    overwrite : bool, default False
        Replace the files of an earlier demo.

    Returns
    -------
    Outcome
    """
    inputs = Path(folder) / "simulated"
    for name in (STORES["fraction"], *USUAL_OUTPUTS):
        require_free(Path(folder) / name, overwrite)
    with staged_outputs(inputs, _DEMO_INPUTS, overwrite) as scratch:
        write_city(simulate_city(250, seed), scratch)
    return map_fractions(
        inputs / "image.tif",
        inputs / "reference.tif",
        folder,
        seed=seed,
        overwrite=overwrite,
        title="Land-cover fractions of a simulated city",
    )
