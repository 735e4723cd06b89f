"""The main job: imagery and reference in, a validated fraction store out."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fracdask.accuracy.areas import area
from fracdask.accuracy.result import Accuracy
from fracdask.accuracy.validation import validate
from fracdask.display import Displayed
from fracdask.errors import InputError
from fracdask.io.raster import PathLike
from fracdask.io.writing import write
from fracdask.models.learners import learner_name
from fracdask.models.prediction import predict
from fracdask.models.training import train
from fracdask.reference.sources import reference_samples
from fracdask.view.report import report
from fracdask.workflows import pure_pixels
from fracdask.workflows.jobs import Job, opened, records, require_measurable, stored
from fracdask.workflows.notices import collected_notices

OUTPUTS = ("fractions.zarr", "model.npz", "accuracy.json", "areas.csv", "report.html")
_NOT_PARAMETERS = {"regions", "region_field", "select", "tune"}


@dataclass(frozen=True, repr=False)
class Outcome(Displayed):
    """Where a job left its files, with its accuracy, its areas, and any limit on reading them."""

    folder: Path
    accuracy: Accuracy
    areas: pd.DataFrame
    caveat: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Give all the figures as plain data."""
        figures = {"areas": records(self.areas), "caveat": self.caveat or None}
        return self.accuracy.to_dict() | figures

    def _parts(self) -> list[Any]:
        areas = self.areas.set_index(
            [key for key in ("zone", "time", "cover") if key in self.areas]
        )
        where = f"See {self.folder / 'report.html'}"
        return [self.accuracy, self.caveat or None, "Areas", areas, where]


def map_fractions(image: Any, reference: Any, folder: PathLike, **options: Any) -> Outcome:
    """Aggregate, sample, validate, train and predict, as ``fracdask map`` does.

    Parameters
    ----------
    image : path, list of paths or xarray.DataArray
        The imagery.
    reference : path or object, or a list of them
        Class maps, fraction rasters, polygons, lines, points or tables. If it holds only pure
        pixels, the model is trained on mixtures of them.
    folder : path
        Gets ``fractions.zarr``, ``model.npz``, ``accuracy.json``, ``areas.csv`` and
        ``report.html``: all of them or none. An interrupted job resumes when it is repeated.
    **options
        The other parameters, and those of `reference_samples`, such as ``classes``, ``field``
        and ``background``.

    Returns
    -------
    Outcome

    Other Parameters
    ----------------
    learner, folds, k, seed : optional
        As in `validate`, but the learner is "auto" by default.
    learning : mapping, optional
        Further options of both `validate` and `train`.
    interval, applicability : optional
        As in `predict`: further layers of the store.
    zones, zone_field : optional
        As in `area`.
    title : str, optional
        The heading of the report.
    reading, writing : mapping, optional
        Options of `open_image`, and of `write` for the store.
    overwrite : bool, default False
        Replace earlier outputs, once the new ones are complete.
    """
    return _run("fraction", image, reference, folder, **{"learner": "auto", **options})


def map_labels(image: Any, reference: Any, folder: PathLike, **options: Any) -> Outcome:
    """Map one class a pixel, as ``fracdask classify`` does.

    Parameters
    ----------
    image, reference, folder, **options
        As in `map_fractions`. The store is ``labels.zarr``, and the default learner "forest".

    Returns
    -------
    Outcome
    """
    return _run("label", image, reference, folder, **{"learner": "forest", **options})


def _run(
    answer: str,
    image: Any,
    reference: Any,
    folder: PathLike,
    *,
    learner: Any,
    learning: Mapping[str, Any] | None = None,
    folds: str = "spatial",
    k: int = 5,
    interval: float | None = None,
    applicability: bool = False,
    zones: Any = None,
    zone_field: str | None = None,
    seed: int = 0,
    title: str | None = None,
    reading: Mapping[str, Any] | None = None,
    writing: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    **referencing: Any,
) -> Outcome:
    outputs, learning = (f"{answer}s.zarr", *OUTPUTS[1:]), dict(learning or {})
    title = title or {"fraction": "Land-cover fractions", "label": "Land-cover classes"}[answer]
    settings = {
        "image": image, **(reading or {}), "reference": reference,
        **{f"reference {name}": value for name, value in referencing.items()},
        "learner": learner_name(learner), "folds": folds, "k": k, "interval": interval,
        **learning, "zones": zones, "seed": seed,
    }  # fmt: skip
    job = Job({"fraction": "map", "label": "classify"}[answer], outputs)
    with job.staged(folder, overwrite) as out, collected_notices() as notes:
        image = opened(image, reading)
        require_measurable(image, zones, zone_field)
        samples = reference_samples(image, reference, answer=answer, seed=seed, **referencing)
        if answer not in samples:
            raise InputError(
                "The reference holds quantities, not covers. Map those with 'fracdask sample', "
                "'train' and 'predict'."
            )
        if caveat := pure_pixels.CAVEAT * pure_pixels.only_pure(samples):
            params = {name: learning.pop(name) for name in learning.keys() - _NOT_PARAMETERS}
            learner = pure_pixels.OnMixtures(learner, params)
            samples = samples.assign_attrs(synthetic=1)

        accuracy = validate(samples, learner, folds=folds, k=k, seed=seed, **learning)
        model = train(samples, learner, seed=seed, validated=accuracy, **learning)
        predicted = predict(image, model, interval=interval, applicability=applicability)
        mapped = stored(predicted, out / outputs[0], **(writing or {}))
        drawn = samples if "stratum" in samples.coords else None
        areas = area(mapped, samples=drawn, zones=zones, zone_field=zone_field)

        model.save(out / "model.npz")
        write(areas, out / "areas.csv")
        job.save_figures(out, accuracy.to_dict() | ({"caveat": caveat} if caveat else {}))
        report(
            out / "report.html", title=title, summary=caveat, image=image, map=mapped,
            model=model, accuracy=accuracy, areas=areas, settings=settings, notes=notes,
        )  # fmt: skip
    return Outcome(Path(folder), accuracy, areas, caveat)
