"""The yearly study: a dated series and dated reference in; maps, areas and trends out."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.grid import Grid
from fracdask.cube.images import as_image, make_image
from fracdask.cube.indices import index as spectral_index
from fracdask.cube.maps import answer_of
from fracdask.errors import InputError, require_choice
from fracdask.io.masks import mask
from fracdask.io.raster import PathLike
from fracdask.models.learners import learner_name
from fracdask.reference.sampling import sample
from fracdask.reference.sources import reference_samples
from fracdask.scoring.folds import KINDS as FOLD_KINDS
from fracdask.workflows.jobs import Job, opened, require_measurable, stored
from fracdask.workflows.notices import collected_notices
from fracdask.workflows.series_features import KINDS, yearly_features
from fracdask.workflows.series_report import write_report
from fracdask.workflows.series_study import Plan, Study, run_study


def map_series(
    series: Any,
    reference: Any,
    folder: PathLike,
    *,
    method: str = "whittaker",
    smoothing: Mapping[str, Any] | None = None,
    start: Any = None,
    index: str | None = None,
    water: Any = None,
    features: str = "values",
    extra: Mapping[str, Any] | None = None,
    cover: str | None = None,
    thresholds: Sequence[float] = (0.25, 0.5, 0.75),
    never_shrink: bool = False,
    design: str | None = None,
    zones: Any = None,
    zone_field: str | None = None,
    learner: Any = "forest",
    learning: Mapping[str, Any] | None = None,
    folds: str = "spatial",
    k: int = 5,
    seed: int = 0,
    title: str = "Land cover through time",
    overwrite: bool = False,
    reading: Mapping[str, Any] | None = None,
    writing: Mapping[str, Any] | None = None,
    **referencing: Any,
) -> Study:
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
        ``trend.zarr``, ``areas.csv`` and ``trends.csv``.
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
    zones, zone_field : optional
        As in `area`.
    learner, learning, seed : optional
        As in `train`, with its other options in ``learning``, such as ``regions``.
    folds, k : optional
        As in `validate`. All kinds but "random" keep a place on one side in every year.
    title : str, optional
        The heading of the report.
    overwrite : bool, default False
        Replace earlier outputs, once the new ones are complete.
    reading, writing : mapping, optional
        Options of `open_image` for the series, and of `write` for the yearly maps.
    **referencing
        How to read the reference: ``field``, ``fraction``, ``label``, ``time``, ``classes``,
        ``crs`` and the like, as in `sample` and `aggregate`.

    Returns
    -------
    Study
    """
    require_choice("kind of features", features, KINDS)
    require_choice("kind of folds", folds, FOLD_KINDS)
    require_choice("design", design, (None, "random"))
    if not all(0 < threshold < 1 for threshold in thresholds):
        raise InputError(f"Thresholds are shares between 0 and 1, as in 0.25, not {thresholds}.")
    settings: dict[str, Any] = {"learner": learner_name(learner), **(learning or {})}
    with collected_notices() as notes:
        series = as_image(opened(series, reading))
        series = series if index is None else spectral_index(series, index)
        require_measurable(series, zones, zone_field)
        extras = {name: opened(source) for name, source in (extra or {}).items()}
        options = {"method": method, **(smoothing or {})}
        yearly = yearly_features(series, features, extras, start, options)
        image = yearly.image if water is None else mask(yearly.image, water, invert=True)
        # Reading the reference first finds its faults before the long pass over the series.
        places = reference_samples(_blank(image), reference, seed=seed, **referencing)
        places = places.drop_dims("band")
        if design and "weight" not in places.coords:
            places = places.assign_coords(weight=("sample", np.ones(places.sizes["sample"])))
        plan = Plan(
            answer=answer_of(places),
            years=len(image),
            sets=yearly.sets,
            cover=_cover(places, cover, never_shrink),
            thresholds=sorted(set(thresholds)),
            never_shrink=never_shrink,
            learner=learner,
            learning=dict(learning or {}),
            writing=dict(writing or {}),
            folds=folds,
            k=k,
            seed=seed,
            zoning={"zones": zones, "zone_field": zone_field},
        )
        job = Job("series", plan.outputs)
        with job.staged(folder, overwrite) as out:
            image = stored(image, out / "features.zarr")
            samples = sample(image, places, n=places.sizes["sample"])
            study = run_study(image, samples, plan, out, Path(folder))
            job.save_figures(out, study.accuracy_dict())
            settings |= {
                "series": series.attrs.get("source", "in memory"),
                "smoothing": options["method"] if yearly.smoothed is not None else "none",
                "features": next(iter(yearly.sets)),
                "years begin": f"{image.indexes['time'][0]:%d %B}",
                "seed": seed,
            }
            write_report(out, study, plan, series, yearly.smoothed, title, settings, notes)
    return study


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
