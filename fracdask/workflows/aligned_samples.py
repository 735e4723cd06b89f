"""Samples as the whole jobs take them: from an aligned image, with its neighbourhood features."""

from typing import Any

import xarray as xr

from fracdask.cube.images import as_image
from fracdask.cube.probe import drop_empty_bands
from fracdask.errors import collected_notices
from fracdask.feature_steps.alignment import Displacement, displacement_of
from fracdask.feature_steps.neighbourhoods import Steps
from fracdask.feature_steps.recipes import features, recipe_of
from fracdask.reference.sampling import reference_samples, sample
from fracdask.reference.sources import Reference


def aligned_samples(
    image: xr.DataArray, reference: Reference, *, align: bool, neighbourhood: Steps, **options: Any
) -> tuple[xr.Dataset, Displacement | None]:
    """Take `reference_samples`, and return them with the displacement, where it can be measured.

    With ``neighbourhood="auto"``, an image that has neighbourhood features keeps its own.
    """
    image = drop_empty_bands(as_image(image))
    if neighbourhood == "auto" and "neighbourhood" in recipe_of(image):
        neighbourhood = None
    if neighbourhood:
        image = features(image, statistics=(), neighbourhood=neighbourhood)
    samples = reference_samples(image, reference, **options)
    displacement = displacement_of(image, samples) if align else None
    if displacement is not None and displacement.clear:
        with collected_notices(shown=False):
            samples = sample(displacement.undo(image), samples, n=samples.sizes["sample"])
    return samples, displacement
