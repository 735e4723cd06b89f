"""The object study: segment, fuse with height, compare classifiers, and map their vote."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from fracdask.accuracy.areas import area
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.probe import drop_empty_bands
from fracdask.cube.stacking import require_shared_ground
from fracdask.errors import Notice, require_choice
from fracdask.io.raster import PathLike
from fracdask.io.writing import write
from fracdask.models.training import train
from fracdask.objects.labelling import label_objects
from fracdask.objects.outlines import object_polygons
from fracdask.objects.painting import paint
from fracdask.objects.rasters import single_date
from fracdask.objects.segmentation import settings_of
from fracdask.reference.sources import reference_samples
from fracdask.scoring.folds import KINDS
from fracdask.workflows.experiments import run_experiments, study_features, voting_set
from fracdask.workflows.jobs import Job, opened, stored
from fracdask.workflows.notices import collected_notices
from fracdask.workflows.objects_report import ObjectStudy, write_report
from fracdask.workflows.segments import segment_at_best_scale

OUTPUTS = (
    *("segments.zarr", "classes.zarr", "objects.gpkg", "model.npz", "accuracy.json"),
    *("experiments.csv", "mcnemar.csv", "areas.csv", "report.html"),
)


def map_objects(
    image: Any,
    reference: Any,
    folder: PathLike,
    *,
    height: Any = None,
    segmentation: Mapping[str, Any] | None = None,
    folds: str = "spatial",
    k: int = 5,
    seed: int = 0,
    title: str = "Land cover by objects",
    overwrite: bool = False,
    **reference_options: Any,
) -> ObjectStudy:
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
        ``report.html``: all of them or none.
    height : path or xarray.DataArray, optional
        A canopy height model, on any grid.
    segmentation : mapping, optional
        Keywords of `segment`. By default it is multiresolution, at the scale that `choose_scale`
        finds; several values of ``scale`` are its candidates.
    folds, k, seed : optional
        As in `validate`. All experiments share the folds.
    title : str, optional
        The heading of the report.
    overwrite : bool, default False
        Replace earlier outputs, once the new ones are complete.
    **reference_options
        Those of `label_objects`, such as ``field``.

    Returns
    -------
    ObjectStudy
    """
    settings = dict(segmentation or {})
    settings.setdefault("method", "slic" if "size" in settings else "multiresolution")
    require_choice("kind of folds", folds, KINDS)
    job = Job("objects", OUTPUTS)
    with job.staged(folder, overwrite) as out, collected_notices() as notes:
        image, height = _opened(image), None if height is None else _opened(height)
        _check_inputs(image, height, reference, reference_options)
        segments, choice = segment_at_best_scale(image, **settings)
        segments = stored(segments, out / "segments.zarr")
        objects, sets = study_features(segments, image, height)
        samples = label_objects(objects, segments, reference, seed=seed, **reference_options)
        comparison = run_experiments(samples, sets, folds, k, seed)
        used, accuracy = sets[voting_set(sets)], [*comparison.results.values()][-1]
        model = train(samples.sel(band=used), "vote", seed=seed, validated=accuracy)
        model.save(out / "model.npz")
        predicted = model.predict(objects)
        classes = stored(paint(segments, predicted), out / "classes.zarr")
        known = pd.Series(samples["label"].values, samples["segment"].values, name="reference")
        attributes = predicted, known.rename_axis("segment"), objects.sel(band=used)
        write(object_polygons(segments, *attributes), out / "objects.gpkg")

        areas = area(classes) if Grid.of(image).crs else pd.DataFrame(columns=["cover", "km2"])
        study = ObjectStudy(Path(folder), comparison, areas, choice)
        write(study.experiments, out / "experiments.csv")
        write(comparison.pairs, out / "mcnemar.csv")
        write(areas, out / "areas.csv")
        job.save_figures(out, study.to_dict())
        repeat = {"image": image, "height": height, "reference": reference, **reference_options}
        repeat["segmentation"] = settings | settings_of(segments)
        repeat |= {"folds": folds, "k": k, "seed": seed}
        summary = f"{objects.sizes['sample']:,} objects, {samples.sizes['sample']:,} with a label."
        write_report(
            out / "report.html", study, segments, image, map=classes, title=title,
            summary=summary, settings=repeat, notes=notes,
        )  # fmt: skip
    return study


def _opened(source: Any) -> xr.DataArray:
    return drop_empty_bands(single_date(opened(source)))


def _check_inputs(image: xr.DataArray, height: Any, reference: Any, options: dict) -> None:
    """Refuse what would otherwise fail only after the whole scene is segmented."""
    if height is not None:
        require_shared_ground(Grid.of(height), Grid.of(image), source_of(height), source_of(image))
    with warnings.catch_warnings(action="ignore", category=Notice):  # they come again, in full
        reference_samples(image, reference, **{**options, "answer": "label", "n": 1})
