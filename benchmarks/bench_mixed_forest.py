"""Forests with leaves of 1 on unrelated mixtures of real spectra, where few pixels share a path."""

from collections.abc import Iterator

import numpy as np

import fracdask as fd
from benchmarks.bench_forest import describe, fitted_forest, time_forest
from benchmarks.bench_unmixing import large_library
from benchmarks.harness import Row, Run, faster
from fracdask.workflows.simulation import BANDS


def rows(run: Run) -> Iterator[Row]:
    """Mix three random spectra into each pixel of Sentinel-2's ten bands, with noise."""
    library, name = large_library()
    spectra = fd.resample_spectra(library, "sentinel-2").sel(band=list(BANDS)).values
    rng, count = np.random.default_rng(0), run.size(720, 30) ** 2
    chosen, shares = rng.integers(len(spectra), size=(count, 3)), rng.dirichlet([1, 1, 1], count)
    pixels = np.einsum("pk,pkb->bp", shares, spectra[chosen])
    pixels = (pixels + rng.normal(0, 0.004, pixels.shape)).astype(np.float32)
    covers = library["cover"].values
    commonest = library["cover"].to_series().value_counts().index[:4]
    truth = np.column_stack([(shares * (covers == c)[chosen]).sum(axis=1) for c in commonest])
    for outputs in (1, 4):
        forest = fitted_forest(run, pixels, truth[:, :outputs], leaf=1)
        ours, theirs = time_forest(run, forest, pixels)
        yield faster(f"{describe(forest)}, mixtures of {name}", ours, "scikit-learn", theirs, 8)
