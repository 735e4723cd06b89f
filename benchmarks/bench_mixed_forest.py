"""Forests with leaves of 1 on unrelated mixtures of real spectra, where few pixels share a path."""

from collections.abc import Iterator

import numpy as np

import fracdask as fd
from benchmarks.bench_forest import describe, fitted_forest, time_forest
from benchmarks.bench_unmixing import large_library
from benchmarks.harness import Row, Run, faster
from fracdask.workflows.simulation import BANDS


def mixed_pixels(side: int) -> tuple[np.ndarray, np.ndarray, str]:
    """Mix three random spectra into each pixel of Sentinel-2's ten bands, with noise.

    Gives (band, pixel), the (pixel, 4) shares of the commonest covers, and the library's name.
    """
    library, name = large_library()
    spectra = fd.resample_spectra(library, "sentinel-2").sel(band=list(BANDS)).values
    rng, count = np.random.default_rng(0), side**2
    chosen, shares = rng.integers(len(spectra), size=(count, 3)), rng.dirichlet([1, 1, 1], count)
    pixels = np.einsum("pk,pkb->bp", shares, spectra[chosen])
    pixels = (pixels + rng.normal(0, 0.004, pixels.shape)).astype(np.float32)
    covers = library["cover"].values
    commonest = library["cover"].to_series().value_counts().index[:4]
    truth = np.column_stack([(shares * (covers == c)[chosen]).sum(axis=1) for c in commonest])
    return pixels, truth, name


def rows(run: Run) -> Iterator[Row]:
    """Time one output and four."""
    pixels, truth, name = mixed_pixels(run.size(720, 30))
    for outputs in (1, 4):
        forest = fitted_forest(run, pixels, truth[:, :outputs], leaf=1)
        ours, theirs = time_forest(run, forest, pixels)
        yield faster(f"{describe(forest)}, mixtures of {name}", ours, "scikit-learn", theirs, 8)
