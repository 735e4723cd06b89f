"""Fractions from a library alone, in one call."""

from __future__ import annotations

from typing import Any

import xarray as xr

from fracdask.models.learners.fitting import LearnerLike
from fracdask.models.library_training import train_on_library
from fracdask.models.prediction import predict
from fracdask.options import with_options_of, without_none
from fracdask.unmixing.synthesis import synthesize


@with_options_of(synthesize)
def unmix_synthetic(
    image: xr.DataArray | xr.Dataset,
    library: xr.DataArray | xr.Dataset,
    *,
    learner: LearnerLike | None = None,
    blend: float | None = None,
    n: int = 8000,
    seed: int = 0,
    applicability: bool = False,
    **mixing: Any,
) -> xr.Dataset:
    """Map an image, lazily, with the model that ``train(library, like=image)`` gives.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        On the same scale as the library.
    library : xarray.DataArray
        It is resampled to the image's bands.
    learner : str or scikit-learn estimator, optional
        The regressor, as in `train`; by default small networks.
    blend : float, optional
        The weight of non-negative unmixing in the average: by default 1/3, and 0 for features that
        are no spectra.
    n, seed, **mixing
        As in `synthesize`, but by default the mixtures vary less in brightness, shade and tilt.
    applicability : bool, default False
        Add ``applicable``: 1 where a pixel resembles the mixtures, and else 0.

    Returns
    -------
    xarray.Dataset
        ``fraction``, and its ``spread`` among the members of the ensemble.

    Notes
    -----
    The networks learn from two sets of 8,000 mixtures: one trusts the library, and one adds shade
    and errors of calibration. Dark covers such as water come from the networks alone, which see
    them from clear to turbid.
    """
    params = without_none({"blend": blend, "n": n, **mixing})
    model = train_on_library(library, image, learner, seed, params)
    return predict(image, model, applicability=applicability)
