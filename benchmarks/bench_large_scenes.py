"""Peak memory and time of ``fracdask predict`` on a Sentinel-2 tile, and on ten times its area."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import fracdask as fd
from benchmarks.harness import Row, Run, measure_python
from benchmarks.tiles import TILE_SIDE, city_forest, city_samples, virtual_scene, write_tile


def _predict(scene: Path, model: Path) -> tuple[float, float]:
    """Measure the command with two workers, and check the far corner of its store."""
    store = scene.with_suffix(".zarr")
    arguments = ("predict", scene, "--model", model, "-o", store, "--workers", 2, "--quiet")
    measured = measure_python("-m", "fracdask", *arguments)
    corner = {"y": slice(-50, None), "x": slice(-50, None)}
    expected = fd.predict(fd.open_image(scene).isel(corner), fd.open_model(model))["fraction"]
    np.testing.assert_allclose(fd.open_store(store)["fraction"].isel(corner), expected, atol=1e-5)
    shutil.rmtree(store)
    return measured


def _within(job: str, measured: str, value: float, limit: float, unit: str) -> Row:
    target = f"at most {limit:g}{unit}" + ", missed" * (value > limit)
    return Row(job, measured, result=f"{value:.3g}{unit}", target=target)


def rows(run: Run) -> Iterator[Row]:
    """Yield the rows of the table."""
    side = run.size(TILE_SIDE, 200)
    tile = write_tile(run.folder / "tile.tif", side)
    linear, forest = run.folder / "linear.npz", run.folder / "forest.npz"
    fd.train(city_samples(), "linear", validated=False).save(linear)
    city_forest(run.size(20, 2)).save(forest)
    name = f"{side:,}² × 10 to a fraction store, two threads"
    if not run.quick:
        for model in (linear, forest):  # compiles the kernels
            _predict(virtual_scene(tile, 100), model)
        seconds, peak = _predict(virtual_scene(tile, side), forest)
        yield _within(f"{name}, 20 trees: peak memory", f"{seconds:.1f} s", peak, 1024, " MiB")
    seconds, peak = _predict(virtual_scene(tile, side), linear)
    yield _within(f"{name}, linear: peak memory", f"{seconds:.1f} s", peak, 1024, " MiB")
    longer, higher = _predict(virtual_scene(tile, 10 * side), linear)
    yield _within("ten times that area: memory", f"{higher:.0f} MiB", higher / peak, 1.2, "×")
    yield _within("ten times that area: time", f"{longer:.1f} s", longer / seconds, 11, "×")
