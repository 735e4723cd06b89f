"""The series job: a dated series and dated reference in; yearly maps, areas and trends out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fracdask.cube.crs import Raster
from fracdask.cube.images import as_image
from fracdask.errors import InputError, OptionError, listing, require_choice
from fracdask.io.paths import PathLike
from fracdask.io.zones import ZoneSource
from fracdask.models.learners.fitting import LearnerLike
from fracdask.models.output_layers import Applicability, IntervalLevel
from fracdask.options import among, with_options_of
from fracdask.reference.sampling import holds_always
from fracdask.reference.sources import Reference, ReferenceOptions
from fracdask.workflows.job_files import recorded
from fracdask.workflows.library_maps import chosen_spectra
from fracdask.workflows.outcome import Outcome
from fracdask.workflows.pipeline import (
    ImageSource,
    Job,
    JobOptions,
    opened,
    run_job,
)
from fracdask.workflows.yearly_features import Derivation
from fracdask.workflows.yearly_job import Study
from fracdask.workflows.yearly_library import LibraryJob
from fracdask.workflows.yearly_reference import ReferenceJob


@recorded("series")
@with_options_of(ReferenceOptions)
def map_series(
    series: ImageSource,
    reference: Reference | None,
    folder: PathLike,
    *,
    library: PathLike | Raster | None = None,
    library_reading: Mapping[str, Any] | None = None,
    normalization: bool = True,
    method: str = "whittaker",
    smoothing: Mapping[str, Any] | None = None,
    start: str | int | None = None,
    index: str | None = None,
    water: ZoneSource | None = None,
    features: str | None = None,
    recipe: Mapping[str, Any] | None = None,
    extra: Mapping[str, ImageSource] | None = None,
    cover: str | None = None,
    thresholds: Sequence[float] = (0.25, 0.5, 0.75),
    never_shrink: bool = False,
    design: str | None = None,
    learner: LearnerLike | None = None,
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
    """Train one model for all years of a series, and map each, as ``fracdask series`` does.

    Parameters
    ----------
    series : path, glob, list or xarray.DataArray
        The dated imagery.
    reference : path, table, GeoDataFrame, samples, or several; or None
        Fractions, quantities or classes, each with its year or period. With ``time="all"`` it
        holds in every year, and its classes give fractions unless ``label`` names them.
    folder : path
        Gets all the outputs or none: ``features.zarr``, the yearly maps (``fractions.zarr``,
        ``quantities.zarr`` or ``labels.zarr``), ``change.zarr``, ``model.npz``,
        ``accuracy.json``, ``report.html``, and where they apply ``thresholds.zarr``,
        ``trend.zarr``, ``breaks.zarr``, ``areas.csv``, ``change.csv``, ``trends.csv`` and
        ``gains.csv``.
    library, library_reading : optional
        In place of reference, as in `map_unmixing`: spectra, which are compared with each year's
        median in its greenest months; or pure samples of the yearly features.
    normalization : bool, default True
        `normalize` the years to the one with most reference, or else to the clearest.
    method, smoothing : optional
        The method of `smooth`, and its other options.
    start : str or int, optional
        The first day of a year, as in `by_year`. By default 1 January, or the series' first
        day where only that gives a year to map.
    index : str, optional
        Reduce the bands to this `index` first.
    water : raster, polygons or path, optional
        Pixels to leave out, as in `mask`.
    features : {"values", "summary", "percentiles", "statistics", "median"}, optional
        What the model sees of a year: its smoothed values; their minimum, maximum, mean and
        standard deviation; the scenes' own 10th, 50th and 90th percentiles; those with quartiles,
        mean and standard deviation; or the median. By default values for a regular series,
        percentiles for other scenes, and the median for one image a year.
    recipe : mapping, optional
        The ``indices``, ``statistics``, ``months`` and ``neighbourhood`` of `features`.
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
        As in `train`, but by default "binned_forest"; "forest" if only that has the parameters;
        and "kernel_ridge" for mixtures of pure samples or of a library.
    folds, k : optional
        As in `validate`. All kinds but "random" keep a location on one side in every year.
    learning, interval, applicability, layers, zones, zone_field, seed, title : optional
        As in `map_fractions`.
    reading, writing, overwrite, **referencing : optional
        Likewise; ``writing`` is for the yearly maps.

    Returns
    -------
    Outcome

    Notes
    -----
    A year is mapped if the series spans three quarters of it, and the smoother fills in the rest.
    For statistics of the scenes, it must span three quarters of the seasons that the other years
    show. A series of one band is not normalised.

    An ``extra`` without dates holds for every year, one with a few dates a year gives their median,
    and a denser one its 10th, 50th and 90th percentiles. Only years that all have are mapped. The
    series alone, with each extra and with all of them is validated on the same folds.

    ``overwrite`` also removes the outputs that the earlier job listed in ``accuracy.json`` and this
    one does not make. Other files in the folder stay.
    """
    options = among(JobOptions, locals())
    require_choice("design", design, (None, "random"))
    if not all(0 < threshold < 1 for threshold in thresholds):
        raise InputError(f"Thresholds are shares between 0 and 1, as in 0.25, not {thresholds}.")
    unreferenced = reference is None or (isinstance(reference, list | tuple) and not reference)
    if unreferenced == (library is None):
        raise InputError("Give either reference (--reference) or a library (--library).")
    if library is None and library_reading:
        raise OptionError("library_reading= (--library-scale) needs library= (--library).")

    def make_job() -> Job:
        dated = as_image(options.opened(series))
        extras = {name: opened(source) for name, source in (extra or {}).items()}
        smoother = dict(smoothing or {}) | ({} if method == "whittaker" else {"method": method})
        derivation = Derivation(features, recipe or {}, smoother, start, index, extras, water)
        study = Study(cover, never_shrink, normalization)
        if library is not None:
            spectra_reading = {**_of_library(referencing, design), **(library_reading or {})}
            merge = spectra_reading.pop("merge", None)
            spectra = chosen_spectra(library, spectra_reading, None, merge)
            return LibraryJob(dated, spectra, derivation, study, options)
        job = ReferenceJob(dated, derivation, study, options)
        job.read_reference(reference, referencing, design, thresholds)
        return job

    return run_job(make_job, folder)


def _of_library(referencing: dict[str, Any], design: str | None) -> dict[str, Any]:
    """Keep ``field`` and ``merge``, which a library takes, and refuse the other options."""
    usual = vars(ReferenceOptions())
    given = {key: value for key, value in referencing.items() if value != usual[key]}
    if holds_always(given.get("time")):
        del given["time"]
    if others := sorted(given.keys() - {"field", "merge"}) + ["design"] * bool(design):
        raise OptionError(f"A library takes no options of reference. Leave out {listing(others)}.")
    return given
