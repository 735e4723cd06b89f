"""Samples at chosen places."""

import numpy as np

from fracdask.cube.bands import Bands
from fracdask.cube.samples import make_samples
from tests.helpers import UTM


def samples_at(x, y, values=None, *, features=None, resolution=10, crs=UTM, **coords):
    """Make samples at metres from a corner; text `values` are labels, others a quantity."""
    random = np.random.default_rng(0)
    count = len(x if x is not None else values)
    features = random.random((count, 3)) if features is None else features
    values = features[:, 0] if values is None else np.asarray(values)
    bands = Bands.named("abcdefgh"[: features.shape[1]], resolution=resolution)
    if x is not None:
        coords |= {"x": 400_000.0 + np.asarray(x), "y": 5_800_000.0 + np.asarray(y)}
    if values.dtype.kind in "UO":
        return make_samples(features, bands, "label", values, crs=crs, **coords)
    return make_samples(features, bands, "quantity", values[:, None], ["q"], crs=crs, **coords)


def lattice(side, pixel=10):
    return np.mgrid[:side, :side].reshape(2, -1) * pixel


def scattered(count, extent=50_000, seed=0):
    return np.random.default_rng(seed).random((2, count)) * extent
