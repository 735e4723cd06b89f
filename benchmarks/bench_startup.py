"""Small work: whole commands on a tiny scene, and a look at a huge one."""

import os
from collections.abc import Iterator
from unittest import mock

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine

from benchmarks.harness import Row, Run, Timing, measure_python
from fracdask.workflows.growth import simulate_growth, write_growth
from fracdask.workflows.simulation import BANDS, CRS, material_spectra, simulate_city, write_city

_PLOT = """
import io, sys, matplotlib, fracdask as fd
matplotlib.use("agg")
fd.plot.composite(fd.open_image(sys.argv[1])).figure.savefig(io.BytesIO())
"""


def _limited(run: Run, job: str, most: float, *arguments: object) -> Row:
    runs = [measure_python(*arguments) for _ in range(run.size(3, 1))][not run.quick :]
    timing = Timing([seconds for seconds, _ in runs])
    goal = f"{most:g} s" + ", missed" * (timing.median > most)
    return Row(job, str(timing), result=f"{max(peak for _, peak in runs):.0f} MiB", target=goal)


def _first_run(run: Run, *arguments: object) -> Row:
    """Time a command with an empty cache of kernels, and again with those that it left."""
    pairs = []
    for repeat in range(2):
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(run.folder / f"kernels{repeat}")):
            pairs.append([measure_python(*arguments)[0] for _ in range(2)])
    first, later = (Timing(list(seconds)) for seconds in zip(*pairs, strict=True))
    compiling = first.median - later.median
    result, goal = f"{compiling:.1f} s of it compiling", "under 6 s" + ", missed" * (compiling >= 6)
    return Row("the first `fracdask demo` on a machine", str(first), result=result, target=goal)


def _write_tile(run: Run, side: int) -> None:
    stored = (simulate_city(run.size(128, 30)).reflectance * 1e4).astype(np.int16)
    across = np.arange(side) % stored.shape[2]
    with rasterio.open(
        run.folder / "plain.tif",
        "w",
        "GTiff",
        side,
        side,
        len(BANDS),
        CRS,
        Affine(10, 0, 300_000, 0, -10, 5_900_000),
        "int16",
        tiled=True,
    ) as file:
        file.descriptions = BANDS
        for top in range(0, side, 256):
            strip = stored[:, across[top : top + 256]][:, :, across]
            file.write(strip, window=((top, top + strip.shape[1]), (0, side)))
    options = {"compress": "deflate", "level": 1, "resampling": "nearest", "num_threads": 2}
    rasterio.shutil.copy(run.folder / "plain.tif", run.folder / "tile.tif", "COG", **options)


def rows(run: Run) -> Iterator[Row]:
    """Time new processes, with the kernels already compiled unless a row says otherwise."""
    folder, out = run.folder, ("--overwrite", "--quiet", "-o")
    write_city(simulate_city(100), folder)
    write_growth(simulate_growth(20, years=3), folder, places=20)
    spectra, covers = material_spectra(np.arange(400, 2401, 10))
    lines = [
        f"{cover},{','.join(map(str, own))}" for cover, own in zip(covers, spectra, strict=True)
    ]
    (folder / "library.csv").write_text(
        "\n".join([f"cover,{','.join(map(str, range(400, 2401, 10)))}", *lines])
    )
    image, reference, store = folder / "image.tif", folder / "reference.tif", folder / "a.zarr"
    commands = [
        (0.3, "--help"),
        (3, "info", image),
        (3, "aggregate", reference, "--like", image, *out, store),
        (3, "unmix", image, "--library", folder / "library.csv", *out, store),
        (20, "demo", *out, folder / "demo"),
        (3, "predict", image, "--model", folder / "demo/model.npz", *out, store),
        (3, "area", store),
        (3, "assess", store, "--reference", reference, "--quiet"),
        (3, "sample", image, "--reference", reference, *out, folder / "samples.zarr"),
        (3, "validate", folder / "samples.zarr", "--learner", "linear", "--quiet"),
        (3, "train", folder / "samples.zarr", "--learner", "linear", *out, folder / "model.npz"),
        (3, "segment", image, *out, folder / "segments.zarr"),
        (3, "smooth", folder / "modis", *out, folder / "smoothed.zarr"),
        (3, "export", store, *out, folder / "a.tif"),
    ]
    for most, name, *rest in commands[: run.size(len(commands), 2)]:
        yield _limited(run, f"`fracdask {name}`", most, "-m", "fracdask", name, *rest)
    if not run.quick:
        yield _first_run(run, "-m", "fracdask", "demo", *out, folder / "demo")
    _write_tile(run, side := run.size(10_980, 600))
    job = f"plot a composite of a {side:,}² × 10 COG, from a new process"
    yield _limited(run, job, 3, "-c", _PLOT, folder / "tile.tif")
