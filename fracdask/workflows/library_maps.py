"""The unmixing job: imagery and a spectral library in; fractions, areas and a report out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from fracdask.accuracy.areas import area
from fracdask.cube.crs import Raster
from fracdask.cube.grid import Grid
from fracdask.cube.provenance import Provenance
from fracdask.errors import OptionError, notify, require_choice
from fracdask.io.paths import PathLike
from fracdask.io.spectra.open_library import open_library
from fracdask.io.zones import ZoneSource
from fracdask.models.library_training import train_on_library
from fracdask.models.model import Model
from fracdask.models.output_layers import Applicability
from fracdask.models.prediction import predict
from fracdask.options import among, without_none
from fracdask.reference.cover_groups import Groups, group_covers
from fracdask.unmixing import curation
from fracdask.unmixing.linear import unmix
from fracdask.unmixing.mesma import mesma
from fracdask.workflows.job_files import recorded
from fracdask.workflows.outcome import Outcome
from fracdask.workflows.pipeline import (
    STORES,
    ImageSource,
    Job,
    JobOptions,
    Learned,
    run_job,
)

_NO_INTERVALS = "Left out the intervals. A library gives no reference to calibrate them on."
_METHODS: dict[str, Callable[..., xr.Dataset]] = {
    "linear": unmix,
    "mesma": mesma,
}


@recorded("unmix")
def map_unmixing(
    image: ImageSource,
    library: PathLike | Raster,
    folder: PathLike,
    *,
    method: str = "linear",
    unmixing: Mapping[str, Any] | None = None,
    library_reading: Mapping[str, Any] | None = None,
    merge: Groups | None = None,
    prune: str | None = None,
    applicability: Applicability = "auto",
    zones: ZoneSource | None = None,
    zone_field: str | None = None,
    title: str | None = None,
    reading: Mapping[str, Any] | None = None,
    writing: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Unmix an image and measure its covers, as ``fracdask unmix`` does for a folder.

    Parameters
    ----------
    image : path, list of paths or xarray.DataArray
        The imagery.
    library : path or xarray.DataArray
        The spectra.
    folder : path
        Gets ``fractions.zarr``, ``areas.csv``, ``report.html``, and ``accuracy.json``, which only
        lists them: with no reference there is no accuracy. The synthetic method adds
        ``model.npz``, for `predict`.
    method : {"linear", "mesma", "synthetic"}
        `unmix`, `mesma` or `unmix_synthetic`.
    unmixing : mapping, optional
        The options of that function.
    library_reading : mapping, optional
        Options of `open_library`.
    merge : mapping, optional
        Coarser covers for the library, as in `group_covers`.
    prune : {"means", "ies", "ear", "masa"}, optional
        Use only the `class_means`, or the spectra that this method of `prune` selects.
    applicability : bool, default "auto"
        As in `unmix_synthetic`. The other methods train no model, and give ``rmse``.
    zones, zone_field, title, reading, writing, overwrite : optional
        As in `map_fractions`.

    Returns
    -------
    Outcome
    """
    options, settings = among(JobOptions, locals()), dict(unmixing or {})
    require_choice("method", method, [*_METHODS, "synthetic"])
    if method == "synthetic":
        settings.setdefault("applicability", bool(applicability))
    elif applicability is True:
        raise OptionError(f"applicability= is for method='synthetic'; '{method}' gives an rmse.")

    def make_job() -> Job:
        spectra = chosen_spectra(library, library_reading, prune, merge)
        job = _SyntheticJob if method == "synthetic" else _UnmixingJob
        return job(image, spectra, method, settings, options)

    return run_job(make_job, folder)


def chosen_spectra(
    library: PathLike | Raster,
    reading: Mapping[str, Any] | None,
    prune: str | None,
    merge: Groups | None = None,
) -> Raster:
    """Open a library unless it is open, and group and prune it as `map_unmixing` describes."""
    if not isinstance(library, Raster):
        library = open_library(library, **(reading or {}))
    elif reading:
        raise OptionError("library_reading= is for files. Pass those options to fd.open_library.")
    if merge:
        library = group_covers(library, merge)
    if prune is None:
        return library
    return curation.class_means(library) if prune == "means" else curation.prune(library, prune)


class _UnmixingJob(Job):
    command, title, store, needs_crs = "unmix", "Unmixed fractions", STORES["fraction"], False

    def __init__(
        self,
        image: ImageSource,
        library: Raster,
        method: str,
        unmixing: dict[str, Any],
        options: JobOptions,
    ) -> None:
        super().__init__(options.opened(image), options)
        self.library, self.method, self.unmixing = library, method, unmixing

    def outputs(self) -> list[str]:
        return [name for name in super().outputs() if name != "model.npz"]

    def learn(self, out: Path) -> Learned:
        return Learned()

    def predict(self, model: Model | None, out: Path) -> xr.Dataset:
        notify(_NO_INTERVALS)
        return _METHODS[self.method](self.image, self.library, **self.unmixing)

    def measure(self, mapped: xr.Dataset, samples: xr.Dataset | None) -> pd.DataFrame | None:
        if Provenance.of(mapped).constraint == "full" or Grid.of(mapped).crs is None:
            return super().measure(mapped, samples)
        notify("The areas are of the raw solution made into shares, as normalize=True makes them.")
        return area(mapped, normalize=True, **self.options.zoning)


class _SyntheticJob(_UnmixingJob):
    """Does what `unmix_synthetic` does, and keeps the model."""

    def outputs(self) -> list[str]:
        return Job.outputs(self)

    def learn(self, out: Path) -> Learned:
        params = without_none({**self.unmixing, "applicability": None})
        learner, seed = params.pop("learner", None), params.pop("seed", 0)
        return Learned(model=train_on_library(self.library, self.image, learner, seed, params))

    def predict(self, model: Model | None, out: Path) -> xr.Dataset:
        notify(_NO_INTERVALS)
        return predict(self.image, model, applicability=self.unmixing["applicability"])
