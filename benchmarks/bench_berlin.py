"""`fracdask map` with its defaults against a script: a simulated Berlin, on two cores."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import dask
import numpy as np
import rasterio
import xarray as xr
from affine import Affine

import fracdask as fd
from benchmarks.harness import Row, Run, Timing, faster, measure_python
from fracdask.workflows.simulation import BANDS, CRS, FACTOR, simulate_city

_CLASSES = {1: "impervious", 2: "low vegetation", 3: "tree", 4: "soil"}
_PATCH = 40  # image pixels a side


def write_berlin(folder: Path, rows: int, columns: int) -> tuple[Path, Path, np.ndarray]:
    """Write int16 imagery with undeclared -9999, and a 0.5 m class map labelled in patches.

    The scene repeats a smaller city under fresh noise. Also returns its true tree fraction, which
    is NaN at water: that is never labelled, so any answer there is arbitrary.
    """
    rng, city = np.random.default_rng(0), simulate_city(side := min(rows, 10 * _PATCH))
    down, across = np.ix_(np.arange(rows) % side, np.arange(columns) % side)
    values = city.reflectance[:, down, across] * 1e4 + rng.normal(0, 30, (10, rows, columns))
    values[:, rng.integers(rows, size=7), rng.integers(columns, size=7)] = -9999
    layout = {"driver": "GTiff", "crs": CRS, "tiled": True, "compress": "deflate"}
    corner = Affine.translation(385_732, 5_822_875)
    with rasterio.open(
        folder / "image.tif",
        "w",
        width=columns,
        height=rows,
        count=10,
        dtype="int16",
        transform=corner @ Affine.scale(10, -10),
        **layout,
    ) as file:
        file.write(values.astype(np.int16))
        file.descriptions = [f"'{band.replace('B0', 'B')}'" for band in BANDS]
    with rasterio.open(
        folder / "classes.tif",
        "w",
        width=20 * columns,
        height=20 * rows,
        count=1,
        dtype="uint8",
        transform=corner @ Affine.scale(0.5, -0.5),
        **layout,
    ) as file:
        step = (6 if rows > side else 2) * _PATCH
        for top, left in np.ndindex(rows // step, columns // step):
            top, left = (step * n + _PATCH * rng.integers(step // _PATCH - 1) for n in (top, left))
            codes = city.classes[top % side * FACTOR :, left % side * FACTOR :]
            codes = codes[: _PATCH * FACTOR, : _PATCH * FACTOR].repeat(2, 0).repeat(2, 1) % 5
            window = ((20 * top, 20 * (top + _PATCH)), (20 * left, 20 * (left + _PATCH)))
            file.write(codes, 1, window=window)
    cells = city.classes.reshape(side, FACTOR, side, FACTOR)
    trees = np.where((cells == 5).any(axis=(1, 3)), np.nan, (cells == 3).mean(axis=(1, 3)))
    return folder / "image.tif", folder / "classes.tif", trees[down, across]


def _measure(run: Run, *contenders: Sequence[object]) -> list[Timing]:
    """Time processes in turns, so that a slow minute hits all; each result is the peak memory."""
    turns = [[measure_python(*each) for each in contenders] for _ in range(run.size(2, 1))]
    return [
        Timing([seconds for seconds, _ in own], max(peak for _, peak in own))
        for own in zip(*turns, strict=True)
    ]


def _geotiff_row(run: Run, store: Path) -> Row:
    """Time the job's GeoTIFF against GDAL's COG driver, which starts with the bands in memory."""
    mapped, target = fd.open_store(store), run.folder / "ours.tif"
    with dask.config.set(num_workers=2):
        ours = run.time(lambda: fd.write(mapped, target, layers=list(mapped), overwrite=True))
    with rasterio.open(target) as file:
        bands, profile = file.read(), file.meta | {"driver": "COG"}
    options = {"compress": "deflate", "level": 1, "resampling": "average", "num_threads": 2}

    def by_gdal() -> None:
        with rasterio.open(run.folder / "gdal.tif", "w", **profile, **options) as file:
            file.write(bands)

    return faster("the job's GeoTIFF alone", ours, "GDAL's COG driver", run.time(by_gdal))


def _jobs(folder: Path, image: Path, classes: Path) -> tuple[tuple, tuple]:
    """Give Python's arguments for `fracdask map` but for its folder, and those for the script."""
    legend = ",".join(f"{code}={name}" for code, name in _CLASSES.items())
    reference = ("--reference", classes, "--classes", legend, "--reference-nodata", 0)
    command = ("-m", "fracdask", "map", image, *reference, "--workers", 2, "--quiet", "--overwrite")
    script = Path(__file__).with_name("berlin_script.py")
    return (*command, "-o"), (script, image, classes, folder / "script.zarr")


def _require_no_more_error(folder: Path, truth: np.ndarray) -> None:
    ours = fd.open_store(folder / "map/fractions.zarr")["fraction"].sel(cover="tree")
    theirs = xr.open_zarr(folder / "script.zarr", consolidated=False)["fraction"][2]
    errors = [np.nanmean(abs(trees.values - truth)) for trees in (ours, theirs)]
    assert errors[0] <= errors[1], errors


def _small_row(run: Run) -> Row:
    (folder := run.folder / "small").mkdir()
    image, classes, truth = write_berlin(folder, 160, 170)
    command, script = _jobs(folder, image, classes)
    if not run.quick:
        measure_python(*command, folder / "map")  # which may compile
    ours, theirs = _measure(run, (*command, folder / "map"), script)
    _require_no_more_error(folder, truth)
    return faster("`fracdask map` of 160 × 170 pixels", ours, "the script", theirs)


def rows(run: Run) -> Iterator[Row]:
    """Time whole processes, and check that the map errs no more than the script's."""
    small = _small_row(run)
    if run.quick:
        yield from (small, _geotiff_row(run, run.folder / "small/map/fractions.zarr"))
        return
    image, classes, truth = write_berlin(run.folder, 1450, 1702)
    command, script = _jobs(run.folder, image, classes)
    plain = (*command, run.folder / "plain", "--no-interval", "--no-applicability")
    ours, bare, theirs = _measure(run, (*command, run.folder / "map"), plain, script)
    _require_no_more_error(run.folder, truth)
    yield faster("`fracdask map`", ours, "the script", theirs, 2)
    yield Row(
        "its peak memory",
        f"{ours.result:.0f} MiB",
        "the script",
        f"{theirs.result:.0f} MiB",
        f"{ours.result / theirs.result:.2f}× the memory",
        "under 1 GiB" + ", missed" * (ours.result >= 1024),
    )
    yield faster("with `--no-interval --no-applicability`", bare, "the script", theirs)
    yield small
    yield _geotiff_row(run, run.folder / "map/fractions.zarr")
