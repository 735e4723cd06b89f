"""Learning fractions from reference that holds only pure pixels."""

from typing import Any

import xarray as xr

from fracdask.cube.libraries import PURE
from fracdask.errors import collected_notices
from fracdask.models.training_set import TrainingSet
from fracdask.unmixing.synthesis import synthesize

# Spectra from the image itself need less variation than a library from elsewhere.
SLIGHT_VARIATION: dict[str, Any] = {"shade": 0.2, "tilt": 0.03, "noise": 0.02}


CAVEAT = (
    "The reference holds only pure pixels, so the model is trained on synthetic mixtures of them. "
    "The error is for pure pixels; that of mixed pixels is unknown."
)


def only_pure(samples: xr.Dataset) -> bool:
    """Tell whether samples of several covers hold no mixed pixel to learn from."""
    if "fraction" not in samples or "cover" not in samples.dims:
        return False
    shares = samples["fraction"].transpose("sample", "cover").values
    pure = shares >= PURE
    return bool((pure.sum(axis=1) == 1).all() and pure.any(axis=0).sum() > 1)


def mixed(task: TrainingSet, seed: int) -> TrainingSet:
    """Replace pure samples by mixtures of them. Each fold does so with its own samples alone."""
    with collected_notices(shown=False):
        mixtures = synthesize(task.samples, seed=seed, **SLIGHT_VARIATION)
    return task.on(
        mixtures.reindex(cover=task.names, band=task.samples["band"].values, fill_value=0)
    )
