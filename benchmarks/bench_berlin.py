"""Files to a fraction store: the Berlin job at its true size, simulated, on two cores."""

from collections.abc import Iterator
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
_SAME_JOB = f"""
import sys, dask, fracdask as fd
dask.config.set(num_workers=2)
image = fd.open_image(sys.argv[1])
reference = fd.aggregate(fd.open_classes(sys.argv[2], classes={_CLASSES}, nodata=0), like=image)
model = fd.train(fd.sample(image, reference), sys.argv[4], validated=False)
fd.write(fd.predict(image, model), sys.argv[3], overwrite=True)
"""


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


def _measure(run: Run, *arguments: object) -> tuple[Timing, float]:
    runs = [measure_python(*arguments) for _ in range(run.size(3, 1))]
    seconds, peaks = zip(*runs[not run.quick :], strict=True)  # the first may compile
    return Timing(list(seconds)), max(peaks)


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

    return faster("its GeoTIFF, from the store", ours, "GDAL's COG driver", run.time(by_gdal))


def rows(run: Run) -> Iterator[Row]:
    """Time whole processes: aggregate, sample, fit a forest, predict and write."""
    image, classes, truth = write_berlin(run.folder, run.size(1450, 160), run.size(1702, 170))
    store, job = run.folder / "out.zarr", "files to store, two cores"

    def error(path: Path) -> float:
        return float(
            np.nanmean(np.abs(xr.open_zarr(path, consolidated=False)["fraction"][2].values - truth))
        )

    script = Path(__file__).with_name("berlin_script.py")
    theirs, their_peak = _measure(run, script, image, classes, run.folder / "script.zarr")
    for learner in ("binned_forest", "forest")[: run.size(2, 1)]:
        ours, peak = _measure(run, "-c", _SAME_JOB, image, classes, store, learner)
        assert error(store) < 1.03 * error(run.folder / "script.zarr")
        yield faster(f"{job}, `{learner}`", ours, "the script", theirs, 8)
        goal = "at most 0.5×" + ", missed" * (peak > their_peak / 2)
        ratio = f"{peak / their_peak:.2f}× the memory"
        yield Row(
            "its peak memory", f"{peak:.0f} MiB", "the script", f"{their_peak:.0f} MiB", ratio, goal
        )

    legend = ",".join(f"{code}={name}" for code, name in _CLASSES.items())
    timing, peak = _measure(
        run,
        *("-m", "fracdask", "map", image, "--reference", classes, "--classes", legend),
        *(
            "--reference-nodata",
            0,
            "--workers",
            2,
            "--quiet",
            "-o",
            run.folder / "map",
            "--overwrite",
        ),
    )
    whole = "`fracdask map` on it, with validation and the report"
    yield Row(whole, str(timing), result=f"{peak:.0f} MiB", target="under 1 GiB")
    yield _geotiff_row(run, run.folder / "map/fractions.zarr")
