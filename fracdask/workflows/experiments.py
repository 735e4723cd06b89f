"""The object study's experiments: three sets of features by three learners, and their vote."""

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.accuracy.comparison import Comparison, compare
from fracdask.accuracy.result import Accuracy
from fracdask.cube.bands import Bands
from fracdask.cube.sensors import SENSORS
from fracdask.errors import notify
from fracdask.models.ballots import AGREEMENT
from fracdask.objects.features import object_features
from fracdask.unmixing.resampling import resample_spectra

_LEARNERS = {"k-NN": "knn", "SVM": "svm", "forest": "forest"}
_HYPERSPECTRAL = 20  # bands or more


def study_features(
    segments: xr.DataArray, image: xr.DataArray, height: xr.DataArray | None
) -> tuple[xr.Dataset, dict[str, list[str]]]:
    """Measure the objects once, and name the features of each set.

    Spectra give their mean and standard deviation, and heights also their extremes.
    """
    bands = Bands.of(image)
    spectral = "hyperspectral" if len(bands) >= _HYPERSPECTRAL else "multispectral"
    parts = {spectral: object_features(segments, image, statistics=("mean", "std"), shape=False)}
    if _spans_quickbird(bands):
        broad = resample_spectra(image, "quickbird")
        broad = broad.assign_coords(band=[f"QuickBird {name}" for name in broad["band"].values])
        parts["QuickBird"] = object_features(
            segments, broad, statistics=("mean", "std"), shape=False
        )
    else:
        notify(
            "Left out the QuickBird experiments: simulating it takes more than four bands, with "
            "wavelengths (--wavelengths) in each of its own."
        )
    if height is not None:
        names = ["height"] if len(height) == 1 else [f"height {n}" for n in height["band"].values]
        parts["fused"] = object_features(segments, height.assign_coords(band=names), shape=False)
    else:
        notify("Left out the fused experiments, which need a canopy height model (--height).")
    sets = {name: part["band"].values.tolist() for name, part in parts.items()}
    if "fused" in sets:
        sets["fused"] = sets[spectral] + sets["fused"]
    objects = xr.concat(
        parts.values(), "band", data_vars="minimal", coords="minimal", compat="override"
    )
    return objects, sets


def _spans_quickbird(bands: Bands) -> bool:
    return len(bands) > 4 and all(
        (np.abs(bands.wavelength - band.wavelength) < band.fwhm / 2).any()
        for band in SENSORS["quickbird"].values()
    )


def voting_set(sets: dict[str, list[str]]) -> str:
    """Name the features that the vote uses: the fused ones, or without height the spectra."""
    return "fused" if "fused" in sets else next(iter(sets))


def run_experiments(
    samples: xr.Dataset, sets: dict[str, list[str]], folds: str, k: int, seed: int
) -> Comparison:
    """Validate each learner on each set and last the vote, on the same folds, and number them."""
    richest = voting_set(sets)
    alone = compare(samples, _LEARNERS, features=sets, folds=folds, k=k, seed=seed)
    voted = compare(samples, "vote", features={richest: sets[richest]}, folds=folds, k=k, seed=seed)
    results = alone.results | {f"vote, {richest}": voted.results[richest]}
    return compare({f"{i}. {name}": own for i, (name, own) in enumerate(results.items(), 1)})


def by_agreement(accuracy: Accuracy) -> pd.DataFrame:
    """Count a vote's held-out samples and errors at each level of agreement."""
    run = accuracy.predictions
    levels = pd.Categorical(run["agreement"].values, AGREEMENT.covers[::-1])
    wrong = pd.Series(run["predicted"].values != run["observed"].values)
    table = wrong.groupby(levels, observed=False).agg(objects="size", errors="sum", rate="mean")
    return table.rename_axis("agreement")
