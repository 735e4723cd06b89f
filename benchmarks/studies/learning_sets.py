"""Samples of Berlin and of a simulated city, to score learners on."""

from pathlib import Path

import numpy as np
import xarray as xr

import fracdask as fd
from fracdask.cube.bands import Bands, numbered_names
from fracdask.cube.samples import make_samples
from fracdask.workflows.simulation import COVERS, CRS, FACTOR, simulate_city

BERLIN_COVERS = {
    1: "impervious",
    2: "impervious",
    3: "low vegetation",
    4: "tree",
    5: "soil",
    6: "water",
}


def _coarser(layers: np.ndarray, factor: int) -> np.ndarray:
    depth, height, width = len(layers), *(size // factor for size in layers.shape[1:])
    whole = layers[:, : height * factor, : width * factor]
    return whole.reshape(depth, height, factor, width, factor).mean(axis=(2, 4))


def _in_patches(
    image: np.ndarray, fractions: np.ndarray, covers: list[str], pixel: float, patch: int, seed: int
) -> xr.Dataset:
    """Take twelve square patches of (band, y, x) and (cover, y, x)."""
    rows, columns = np.indices(image.shape[1:]).reshape(2, -1)
    cell = rows // patch * len(rows) + columns // patch
    cells, sizes = np.unique(cell, return_counts=True)
    chosen = np.isin(cell, np.random.default_rng(seed).permutation(cells[sizes == patch**2])[:12])
    rows, columns = rows[chosen], columns[chosen]
    bands = Bands.named(numbered_names(range(1, len(image) + 1)), resolution=pixel)
    return make_samples(
        image[:, rows, columns].T.astype(np.float32),
        bands,
        "fraction",
        fractions[:, rows, columns].T.astype(np.float32),
        covers,
        crs=CRS,
        x=400_000.0 + pixel * columns,
        y=5_800_000.0 - pixel * rows,
    )


def city(bands: int, coarser: int, patch: int, seed: int = 0) -> xr.Dataset:
    """Sample a simulated city, in pixels of ``coarser`` times 10 m."""
    simulated = simulate_city(180, seed, None if bands == 10 else np.linspace(460, 2400, bands))
    truth = _coarser(np.stack([simulated.classes == code for code in COVERS]), FACTOR * coarser)
    image = _coarser(simulated.reflectance, coarser)
    return _in_patches(image, truth, list(COVERS.values()), FACTOR * coarser, patch, seed)


def berlin(data: Path) -> xr.Dataset:
    """Sample the 597 fully labelled EnMAP pixels."""
    image = fd.open_image(data / "berlin-2017/EnMAP_BerlinUrbanGradient.bsq")
    path = data / "berlin-reference/landcover_polygon_1m.tif"
    return fd.sample(image, fd.aggregate(fd.open_classes(path, classes=BERLIN_COVERS), like=image))
