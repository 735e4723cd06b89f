"""Unmixing against SPAMS and a loop over scipy.optimize.nnls, and MESMA against its package."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import fracdask as fd
from benchmarks.harness import Row, Run, faster
from benchmarks.studies.unmixing_scenes import berlin_library
from fracdask.cube.bands import Bands, numbered_names
from fracdask.cube.libraries import make_library
from fracdask.workflows.simulation import material_spectra


def _materials(bands: int, chosen: list[int]) -> xr.DataArray:
    wavelength = np.geomspace(450, 2200, bands)
    spectra, covers = material_spectra(wavelength)
    described = Bands.named(numbered_names(range(1, bands + 1)), wavelength=wavelength)
    return make_library(spectra, described, covers)[chosen]


def large_library() -> tuple[xr.DataArray, str]:
    """Give the 75 Berlin spectra where FRACDASK_TEST_DATA has them, else 75 simulated ones."""
    if (data := Path(os.environ.get("FRACDASK_TEST_DATA", ""))).joinpath("speclib-berlin").is_dir():
        return fd.group_covers(berlin_library(data), "level_3"), "the 75 Berlin spectra"
    library, rng = _materials(177, [i % 10 for i in range(75)]), np.random.default_rng(0)
    varied = library * np.exp(rng.normal(0, 0.012, library.shape).cumsum(axis=1))
    return varied.assign_coords(spectrum=[str(i) for i in range(75)]), "75 simulated spectra"


def _mix(library: xr.DataArray, count: int, coherent: bool) -> np.ndarray:
    """Mix noisy (band, pixel) of a few spectra each; ``coherent`` ones come in runs of 50."""
    rng, length = np.random.default_rng(0), 50 if coherent else 1
    fractions = rng.dirichlet(np.full(len(library), 2 / len(library)), -(-count // length))
    fractions = fractions.repeat(length, axis=0)[:count].T * rng.normal(0.95, 0.04, count)
    pixels = library.values.T.astype(np.float32) @ fractions.astype(np.float32)
    for band in pixels:
        band += 0.004 * rng.standard_normal(count, np.float32)
    return pixels


def _as_scene(pixels: np.ndarray, library: xr.DataArray, side: int) -> xr.DataArray:
    """Lay pixels out as an image in memory, as `open_image` would label it."""
    coords = {**Bands.of(library).coords(), "y": -np.arange(side) - 0.5, "x": np.arange(side) + 0.5}
    values = pixels.reshape(-1, side, side)
    return xr.DataArray(values, coords, ("band", "y", "x"), attrs={"_FillValue": np.nan})


def _spams(pixels: np.ndarray, spectra: np.ndarray, constraint: str) -> Any:
    import spams

    if constraint == "full":
        return spams.decompSimplex(pixels, spectra, computeXtX=True, numThreads=1)
    return spams.lasso(pixels, D=spectra, lambda1=0, pos=True, mode=2, numThreads=1)


def _scipy(pixels: np.ndarray, spectra: np.ndarray, constraint: str) -> np.ndarray:
    from scipy.optimize import nnls

    if constraint == "full":  # a heavy last band holds the sum to one
        pixels, spectra = (
            np.pad(own, ((0, 1), (0, 0)), constant_values=1e4) for own in (pixels, spectra)
        )
    spectra = np.ascontiguousarray(spectra)
    return np.array([nnls(spectra, pixel)[0] for pixel in pixels.T]).T


def _unmix(image: xr.DataArray, library: xr.DataArray, constraint: str) -> xr.Dataset:
    return fd.unmix(image, library, constraint=constraint).compute()


def _linear_rows(run: Run) -> Iterator[Row]:
    """Time whole images; peers get a part, in their own layout and precision."""
    small, wide = _materials(10, [1, 4, 6, 8]), _materials(200, [0, 1, 2, 3, 4, 6, 8, 9])
    cases = [
        ("10 bands × 4", small, 2000, True, 100, 10),
        ("10 bands × 4", small, 2000, False, 100, 10),
        ("200 bands × 8", wide, 1000, False, None, 8),
        (*large_library()[::-1], 300, False, None, 1),
    ]
    for name, library, side, coherent, scipy_target, spams_target in cases:
        library, side = library.drop_vars("cover"), run.size(side, 20)
        pixels, spectra = _mix(library, side**2, coherent), np.asfortranarray(library.values.T)
        image = _as_scene(pixels, library, side)
        peers = [("SPAMS", _spams, side**2 // 10, spams_target)]
        if scipy_target:
            peers.append(("SciPy nnls loop", _scipy, side**2 // 100, scipy_target))
        for constraint in ("nonnegative", "full"):
            ours = run.time(functools.partial(_unmix, image, library, constraint))
            fractions = ours.result["fraction"].values.reshape(len(library), -1)
            for peer, solve, count, target in peers:
                part = np.asfortranarray(pixels[:, :count], np.float64)
                job = functools.partial(solve, part, spectra, constraint)
                theirs = run.time(job, work=count / side**2)
                found = theirs.result.toarray() if peer == "SPAMS" else theirs.result
                # SPAMS stops short of the optimum on the simplex, so fits are compared.
                own, other = (
                    np.sqrt(((part - spectra @ solution) ** 2).mean(axis=0))
                    for solution in (fractions[:, :count], found)
                )
                assert (own < other + 1e-7).all() and np.quantile(other - own, 0.99) < 1e-5
                kind = "in runs" if coherent else "unrelated"
                title = f"unmix, {constraint}, {name}, {side**2:,} pixels, {kind}"
                yield faster(title, ours, peer, theirs, target)


def package_models(pixels: np.ndarray, library: xr.DataArray) -> np.ndarray:
    """Give the (cover, y, x) spectra that the mesma package chooses, by its defaults."""
    from mesma.core.mesma import MesmaCore, MesmaModels

    models, covers = MesmaModels(), library["cover"].values
    models.setup(covers)
    core = MesmaCore(n_cores=1)
    table, classes = models.return_look_up_table(), models.em_per_class
    chosen = core.execute(pixels, library.values.T, table, classes, log=lambda *_, **__: None)[0]
    core.pool.terminate()
    return chosen[np.searchsorted(models.unique_classes, list(dict.fromkeys(covers)))]


def _mesma_rows(run: Run) -> Iterator[Row]:
    """Use the Berlin image and library where FRACDASK_TEST_DATA has them, else simulated ones."""
    library, name = large_library()
    side, few = run.size(400, 20), run.size(2000, 40)
    pixels = _mix(library, side * side, coherent=False)
    path = Path(
        os.environ.get("FRACDASK_TEST_DATA", ""), "berlin-2017/EnMAP_BerlinUrbanGradient.bsq"
    )
    if path.is_file():
        real = fd.open_image(path, scale=1e-4).values.reshape(len(pixels), -1)
        pixels = real[:, np.random.default_rng(0).integers(real.shape[1], size=side * side)]
    image = _as_scene(pixels, library, side)
    ours = run.time(lambda: fd.mesma(image, library).compute())
    theirs = run.time(lambda: package_models(pixels[:, None, :few], library), 2, few / side**2)
    chosen = ours.result["endmember"].values.reshape(-1, 1, side * side)[..., :few]
    # The package works in float32, which can turn a near tie.
    assert (chosen == theirs.result).all(axis=0).mean() >= 0.995
    job = f"MESMA, {name}, {ours.result.attrs['models']:,} models, {side**2:,} shuffled pixels"
    yield faster(job, ours, "mesma", theirs, 50)


def rows(run: Run) -> Iterator[Row]:
    """Time linear unmixing, then MESMA at levels 2 and 3."""
    yield from _linear_rows(run)
    yield from _mesma_rows(run)
