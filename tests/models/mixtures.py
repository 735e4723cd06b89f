"""Small samples of mixed pixels, scattered over a landscape."""

import numpy as np

from fracdask.cube.bands import Bands
from fracdask.cube.samples import make_samples
from tests.helpers import UTM, cube

BANDS = ["b1", "b2", "b3", "b4", "b5", "b6"]
COVERS = ["roof", "grass", "tree"]
SPECTRA = np.array(
    [
        [0.20, 0.24, 0.28, 0.30, 0.35, 0.31],
        [0.04, 0.09, 0.05, 0.45, 0.26, 0.13],
        [0.02, 0.05, 0.03, 0.25, 0.10, 0.04],
    ]
)


def mix(fractions, rng, noise=0.01):
    features = fractions @ SPECTRA * rng.normal(1, 0.04, (len(fractions), 1))
    return (features + rng.normal(0, noise, features.shape)).astype(np.float32)


def as_samples(features, answer, values, names=(), *, placed=True, **coords):
    """Label arrays; the places are random within 10 km unless given."""
    x, y = np.random.default_rng(9).uniform(0, 10_000, (2, len(features)))
    if placed:
        coords = {"x": 400_000 + x, "y": 5_790_000 + y, "crs": UTM, **coords}
    bands = Bands.named(f"b{i + 1}" for i in range(features.shape[1]))
    return make_samples(features, bands, answer, values, names, **coords)


def mixed(answer="fraction", n=240, seed=0, **coords):
    rng = np.random.default_rng(seed)
    fractions = rng.dirichlet([0.6] * 3, n)
    values, names = {
        "fraction": (fractions.astype(np.float32), COVERS),
        "quantity": (fractions[:, :2] * [900, 0.01] - [300, 0], ["biomass", "pigment"]),
        "label": (np.array(COVERS)[fractions.argmax(axis=1)], ()),
    }[answer]
    return as_samples(mix(fractions, rng), answer, values, names, **coords)


def image_of(samples, rows=10, **options):
    """Lay the samples' features out as an image, row by row."""
    features = samples["features"].values.T
    names = list(samples["band"].values)
    return cube(features.reshape(len(features), rows, -1).copy(), names=names, **options)


def flat(layer):
    """Give a layer of such an image as (sample, name) or (sample,)."""
    return layer.values.reshape(*layer.shape[:-2], -1).T
