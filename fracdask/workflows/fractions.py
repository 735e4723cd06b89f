"""The main job: imagery and reference in, a validated fraction store out."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from fracdask.accuracy.areas import area
from fracdask.accuracy.validation import Accuracy, validate
from fracdask.io.class_maps import open_classes
from fracdask.io.images import open_image
from fracdask.io.outputs import staged_outputs
from fracdask.io.raster import PathLike
from fracdask.io.writing import write
from fracdask.models.prediction import predict
from fracdask.models.training import train
from fracdask.reference.aggregation import aggregate
from fracdask.reference.sampling import sample
from fracdask.view.report import report
from fracdask.workflows.notices import collected_notices

OUTPUTS = ("fractions.zarr", "model.npz", "accuracy.json", "areas.csv", "report.html")


@dataclass(frozen=True)
class Outcome:
    """Where a job left its files, with its accuracy and areas."""

    folder: Path
    accuracy: Accuracy
    areas: pd.DataFrame


def map_fractions(
    image: Any,
    reference: PathLike,
    folder: PathLike,
    *,
    classes: Mapping[int, str] | None = None,
    reference_nodata: float | None = None,
    min_coverage: float = 1.0,
    learner: Any = "forest",
    seed: int = 0,
    title: str = "Land-cover fractions",
    overwrite: bool = False,
    **image_options: Any,
) -> Outcome:
    """Aggregate, sample, validate, train and predict, as ``fracdask map`` does.

    Parameters
    ----------
    image : path or xarray.DataArray
        The imagery.
    reference : path
        A class map that is finer than the image.
    folder : path
        Gets ``fractions.zarr``, ``model.npz``, ``accuracy.json``, ``areas.csv`` and
        ``report.html``: all of them or none.
    classes, reference_nodata : optional
        ``classes`` and ``nodata`` of `open_classes`.
    min_coverage : float, default 1.0
        As in `aggregate`.
    learner, seed : optional
        As in `train`.
    title : str, optional
        The heading of the report.
    overwrite : bool, default False
        Replace earlier outputs, once the new ones are complete.
    **image_options
        Those of `open_image`.

    Returns
    -------
    Outcome
    """
    with staged_outputs(folder, OUTPUTS, overwrite) as out, collected_notices() as notes:
        if not isinstance(image, xr.DataArray | xr.Dataset):
            image = open_image(image, **image_options)
        class_map = open_classes(reference, classes=classes, nodata=reference_nodata)
        samples = sample(
            image, aggregate(class_map, like=image, min_coverage=min_coverage), seed=seed
        )
        accuracy = validate(samples, learner, seed=seed)
        model = train(samples, learner, seed=seed)
        model.save(out / "model.npz")
        write(predict(image, model), out / "fractions.zarr")
        fractions = xr.open_zarr(out / "fractions.zarr")
        areas = area(fractions)
        areas.to_csv(out / "areas.csv", index=False)
        (out / "accuracy.json").write_text(json.dumps(accuracy.to_dict(), indent=2))
        report(
            out / "report.html",
            title=title,
            map=fractions,
            accuracy=accuracy,
            areas=areas,
            notes=notes,
        )
    return Outcome(Path(folder), accuracy, areas)
