"""The one pipeline of the whole jobs: sample, validate, train, predict, measure and report."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
import xarray as xr

from fracdask.accuracy.areas import area
from fracdask.accuracy.result import Accuracy
from fracdask.accuracy.validation import validate
from fracdask.cube.crs import Raster
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.samples import has_design
from fracdask.engine.memory import release_freed_memory
from fracdask.errors import InputError, collected_notices, listing, notify, require_choice
from fracdask.io.imagery.open_image import open_image
from fracdask.io.paths import PathLike
from fracdask.io.stores.backends import is_url, place_of
from fracdask.io.uploads import staged_anywhere
from fracdask.io.writing import stored, write
from fracdask.io.zones import ZoneSource, placed_zones
from fracdask.models.learners.fitting import LearnerLike
from fracdask.models.model import Model
from fracdask.models.output_layers import OUTPUT_LAYERS, Applicability, IntervalLevel
from fracdask.models.prediction import predict
from fracdask.models.pure_pixels import CAVEAT
from fracdask.models.training import train
from fracdask.options import listed, require_options
from fracdask.scoring.folds import KINDS
from fracdask.view.page import Part
from fracdask.view.report import Report, not_applicable
from fracdask.workflows.gis_files import GisFiles
from fracdask.workflows.job_files import JOB_FILE, JobFile, running_job_file
from fracdask.workflows.outcome import Outcome

ImageSource: TypeAlias = PathLike | Sequence[PathLike] | Raster

_FIGURES = "accuracy.json"


USUAL_OUTPUTS = ("model.npz", _FIGURES, "areas.csv", "report.html", JOB_FILE)
STORES = {"fraction": "fractions.zarr", "quantity": "quantities.zarr", "label": "labels.zarr"}


@dataclass(frozen=True)
class JobOptions:
    """The options that the whole jobs share; `map_fractions` describes them."""

    learner: LearnerLike | None = None
    learning: Mapping[str, Any] | None = None
    folds: str = "spatial"
    k: int = 5
    interval: IntervalLevel = "auto"
    applicability: Applicability = "auto"
    layers: str | Sequence[str] = ()
    zones: ZoneSource | None = None
    zone_field: str | None = None
    seed: int = 0
    title: str | None = None
    reading: Mapping[str, Any] | None = None
    writing: Mapping[str, Any] | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        require_choice("kind of folds", self.folds, KINDS)
        require_options(self.writing or (), ("compact", "overviews", "percent"), "writing=")
        for name in listed(self.layers):
            require_choice("layer", name, OUTPUT_LAYERS)

    @property
    def outputs(self) -> dict[str, Any]:
        """The options that choose the layers of a map, as `predict` takes them."""
        return {name: getattr(self, name) for name in ("interval", "applicability", "layers")}

    def opened(self, source: ImageSource) -> Any:
        """Open the job's imagery. Zones count a pixel by its share, so a region keeps its edge."""
        reading = dict(self.reading or {})
        if self.zones is not None and reading.get("region") is not None:
            reading.setdefault("all_touched", True)
        return opened(source, reading)

    @property
    def training(self) -> dict[str, Any]:
        """The keywords of both `validate` and `train`; ``learning`` may have its own seed."""
        return {"seed": self.seed, **(self.learning or {})}

    @property
    def zoning(self) -> dict[str, Any]:
        """The zones, as `area` takes them."""
        return {"zones": self.zones, "zone_field": self.zone_field}


class Learned(NamedTuple):
    """What a job has before it maps. A library gives at most a model."""

    samples: xr.Dataset | None = None
    accuracy: Accuracy | None = None
    model: Model | None = None


class Job:
    """The steps of a whole job on pixels. Each kind of job replaces those that differ.

    Making a job opens its inputs and refuses what would fail only later. ``out`` is the folder
    that the outputs are built in.
    """

    command: str
    title: str
    store: str
    needs_crs = True

    def __init__(self, image: xr.DataArray, options: JobOptions) -> None:
        self.image, self.options = image, options
        if Grid.of(image).crs is None and (self.needs_crs or options.zones is not None):
            raise InputError(f"{source_of(image)} has no CRS. Give it one with crs= (--crs).")
        self.zones = placed_zones(options.zones, options.zone_field)

    def outputs(self) -> list[str]:
        """Name all that the job leaves."""
        return [self.store, *USUAL_OUTPUTS]

    def learn(self, out: Path) -> Learned:
        """Sample, validate and train. A job with no reference replaces this as a whole."""
        samples = self.sample(out)
        accuracy, model = self.fit(samples)
        return Learned(samples, accuracy, model)

    def sample(self, out: Path) -> xr.Dataset:
        """Return the samples to learn from."""
        raise NotImplementedError

    def fit(self, samples: xr.Dataset) -> tuple[Accuracy, Model]:
        """Validate and train."""
        options, learning = self.options, self.options.training
        folding = {"folds": options.folds, "k": options.k, **self.validation_options()}
        accuracy = validate(samples, options.learner, **folding, **learning)
        return accuracy, train(samples, options.learner, validated=accuracy, **learning)

    def validation_options(self) -> dict[str, Any]:
        """Return the keywords that only `validate` takes."""
        return {}

    def predict(self, model: Model | None, out: Path) -> xr.Dataset:
        """Return the lazy map."""
        return predict(self.image, model, **self.options.outputs)

    def measure(self, mapped: xr.Dataset, samples: xr.Dataset | None) -> pd.DataFrame | None:
        """Return the areas, corrected by the samples if they are a probability sample."""
        if "quantity" in mapped:
            return None
        if Grid.of(mapped).crs is None:
            notify(f"{source_of(self.image)} has no CRS, so no areas are measured.")
            return pd.DataFrame(columns=["cover", "km2"])
        drawn = samples if samples is not None and has_design(samples) else None
        return area(mapped, samples=drawn, seed=self.options.seed, **self.options.zoning)

    def extend(
        self, outcome: Outcome, mapped: xr.Dataset, samples: xr.Dataset | None, out: Path
    ) -> Outcome:
        """Write the job's further outputs, and add its further figures."""
        return outcome

    def choices(self) -> dict[str, str]:
        """Name what the job settled from the data, for the report."""
        return {}

    def extend_report(self, report: Report, outcome: Outcome, out: Path) -> Report:
        """Add the job's own figures and tables."""
        return report


def run_job(make_job: Callable[[], Job], folder: PathLike) -> Outcome:
    """Run a job into a folder, which gets all its outputs or none."""
    with collected_notices() as notes:
        job = make_job()
        options, outputs, job_file = job.options, job.outputs(), running_job_file()
        writing = dict(options.writing or {})
        for_gis = GisFiles.beside(outputs, job.zones, bool(writing.pop("percent", False)))
        outputs += for_gis.names
        built = [name for name in outputs if name != JOB_FILE or not job_file.is_in_place()]
        outdated = functools.partial(_outdated, job.command, outputs)
        with staged_anywhere(folder, built, options.overwrite, outdated) as out:
            for_gis.require_own(folder, job_file.paths, _earlier(folder)[1])
            samples, accuracy, model = job.learn(out)
            release_freed_memory()
            mapped = stored(job.predict(model, out), out / job.store, **writing)
            release_freed_memory()
            caveat = CAVEAT if model is not None and model.on_mixtures else ""
            place = str(folder).rstrip("/") if is_url(folder) else Path(folder)
            outcome = Outcome(place, accuracy, job.measure(mapped, samples), caveat)
            outcome = replace(outcome, not_applicable=not_applicable(mapped))
            outcome = job.extend(outcome, mapped, samples, out)
            if model is not None:
                model.save(out / "model.npz")
            if outcome.areas is not None:
                write(outcome.areas, out / "areas.csv")
            for_gis.write(out, outcome.areas)
            figures = {**outcome.figures(), "job": job.command, "outputs": sorted(outputs)}
            (out / _FIGURES).write_text(json.dumps(figures, indent=2))
            (out / JOB_FILE).write_text(job_file.text, encoding="utf-8")
            said = [note for note in notes if note != caveat]
            report = Report(
                options.title or job.title, outcome.findings, job.image, mapped, model, notes=said
            )
            report = job.extend_report(report, outcome, out)
            report.write(out / "report.html", _how_to_repeat(job, job_file))
    return outcome


def _how_to_repeat(job: Job, job_file: JobFile) -> Iterator[Part]:
    if choices := job.choices():
        yield Part(facts=choices)
    if command := job_file.command:
        yield Part("This command does the same job:", code=command)
    caption = (
        f"These settings are in {JOB_FILE}, and 'fracdask run {JOB_FILE} -o again' repeats them:"
    )
    yield Part(caption, code=job_file.text)


def _earlier(folder: PathLike) -> tuple[str, set[str]]:
    """Name the last job in a folder, and its outputs."""
    figures = place_of(folder, writing=True).get(_FIGURES)
    try:
        earlier = json.loads(figures or b"")
        return earlier["job"], set(earlier["outputs"])
    except (ValueError, KeyError, TypeError):
        return "", set()


def _outdated(command: str, outputs: Sequence[str], folder: PathLike) -> list[str]:
    """Name what an earlier run of this job left and this one does not make."""
    job, left = _earlier(folder)
    names = sorted((left - set(outputs)) & place_of(folder, writing=True).names())
    if job == command:
        return names
    if names:  # they may be this job's input
        notify(
            f"{listing(names)} in {folder} came from 'fracdask {job}' and will stay, but the "
            "new model, figures and report do not speak of them."
        )
    return []


def opened(source: Any, reading: Mapping[str, Any] | None = None) -> Any:
    """Open imagery unless it is open."""
    if not isinstance(source, xr.DataArray | xr.Dataset):
        source = open_image(source, **(reading or {}))
    elif reading:
        raise InputError("reading= is for files. Pass those options to fd.open_image instead.")
    return source
