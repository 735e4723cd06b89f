"""MESMA with 75 spectra at levels 2 and 3, against the mesma package."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

import fracdask as fd
from benchmarks.bench_unmix import as_scene, large_library, mix
from benchmarks.harness import Row, Run, faster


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


def rows(run: Run) -> Iterator[Row]:
    """Use the Berlin image and library where FRACDASK_TEST_DATA has them, else simulated ones."""
    library, name = large_library()
    side, few = run.size(400, 20), run.size(2000, 40)
    pixels = mix(library, side * side, coherent=False)
    path = Path(
        os.environ.get("FRACDASK_TEST_DATA", ""), "berlin-2017/EnMAP_BerlinUrbanGradient.bsq"
    )
    if path.is_file():
        real = fd.open_image(path, scale=1e-4).values.reshape(len(pixels), -1)
        pixels = real[:, np.random.default_rng(0).integers(real.shape[1], size=side * side)]
    image = as_scene(pixels, library, side)
    ours = run.time(lambda: fd.mesma(image, library).compute())
    theirs = run.time(lambda: package_models(pixels[:, None, :few], library), 2, few / side**2)
    chosen = ours.result["endmember"].values.reshape(-1, 1, side * side)[..., :few]
    # The package works in float32, which can turn a near tie.
    assert (chosen == theirs.result).all(axis=0).mean() >= 0.995
    job = f"MESMA, {name}, {ours.result.attrs['models']:,} models, {side**2:,} shuffled pixels"
    yield faster(job, ours, "mesma", theirs, 50)
