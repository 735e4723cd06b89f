"""A year of cloudy scenes to a map: against a script, with more dates, and from a server."""

from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import xarray as xr

import fracdask as fd
from benchmarks import archive, archive_script
from benchmarks.harness import Row, Run, Timing, Usage, faster, overhead, python_usage
from benchmarks.slow_server import LATENCY, slow_server

_WHOLE = f"fd.map_fractions(*sys.argv[1:], learner='binned_forest', crs={archive.CRS!r})"
_PREDICT = (
    "fd.write(fd.predict(fd.open_image(sys.argv[1]), fd.open_model(sys.argv[2])), sys.argv[3])"
)
_SCRIPT = f"runpy.run_path({archive_script.__file__!r}, run_name='__main__')"
_START = "import runpy, sys, dask, fracdask as fd; dask.config.set(num_workers=2); "


def rows(run: Run) -> Iterator[Row]:
    """Time whole processes once each, and the parts in this one."""
    yield _percentiles(run)
    side, dates = run.size(2048, 64), run.size(24, 4)
    archive.write_archive(run.folder, side, dates)
    yield from _jobs(run, dates)
    yield _more_dates(run, side, dates)


def _percentiles(run: Run) -> Row:
    rng, side = np.random.default_rng(0), run.size(1024, 64)
    values = rng.random((24, side, side), np.float32)
    values[rng.random(values.shape, np.float32) < 0.5] = np.nan
    dates = pd.date_range("2023", periods=24, freq="15D")
    series = xr.DataArray(values, {"time": dates, "y": -np.arange(side), "x": np.arange(side)})
    series.attrs["_FillValue"] = np.nan  # or other fill values would be looked for too
    ours = run.time(lambda: fd.composite(series, "all", ["p10", "median", "p90"]).values)
    theirs = run.time(lambda: archive_script.sorted_percentiles(values.reshape(24, -1)))
    np.testing.assert_allclose(ours.result.reshape(3, -1), theirs.result, atol=1e-6)
    job = f"three percentiles of 24 dates of {side}² in memory, half of them gaps"
    return faster(job, ours, "NumPy's sort, in slabs", theirs, 2)


def _more_dates(run: Run, side: int, dates: int) -> Row:
    box = (archive.LEFT, archive.TOP - 5 * side, archive.LEFT + 5 * side, archive.TOP)
    model = fd.open_model(run.folder / "job/model.npz")

    def timed(count: int) -> Timing:
        items, start = archive.write_items(run.folder, count), run.clock()
        fd.predict(fd.open_image(items, bounds=box), model).compute()
        return Timing([run.clock() - start])

    timed(dates)  # loads the kernels
    job = f"mapping a quarter of the scene from {10 * dates} dates, on one thread"
    return overhead(job, timed(10 * dates), f"{dates} dates", timed(dates), 11)


def _fractions(store: Path) -> np.ndarray:
    return xr.open_zarr(store, consolidated=False)["fraction"].values.squeeze()


def _usage(run: Run, code: str, *arguments: Path) -> Usage:
    """Run a program; a toy job runs in this process, since another takes longer to start."""
    if not run.quick:
        return python_usage("-c", _START + code, *arguments)
    start = run.clock()
    with mock.patch("sys.argv", ["-c", *map(str, arguments)]):
        exec(_START + code, {})
    return Usage(seconds := run.clock() - start, seconds, 0)


def _memory(job: str, ours: Usage, most: float, theirs: Usage | None = None) -> Row:
    peer = ("the script", f"{theirs.peak / 1024:.2f} GiB") if theirs else ("", "")
    goal = f"under {most} GiB" + ", missed" * (ours.peak > 1024 * most)
    return Row(job, f"{ours.peak / 1024:.2f} GiB", *peer, target=goal)


def _jobs(run: Run, dates: int) -> Iterator[Row]:
    folder, items = run.folder, archive.write_items(run.folder, dates)
    labels, forest, model = folder / "labels.csv", folder / "forest.pkl", folder / "job/model.npz"

    def predict(items: Path) -> tuple[Usage, np.ndarray]:
        store = items.with_suffix(".zarr")
        return _usage(run, _PREDICT, items, model, store), _fractions(store)

    def compared(job: str, ours: Usage, theirs: Usage, target: float) -> Row:
        return faster(
            f"{job}, CPU time", Timing([ours.cpu]), "the script", Timing([theirs.cpu]), target
        )

    theirs = _usage(run, _SCRIPT, items, folder / "whole.zarr", forest, labels)
    ours = _usage(run, _WHOLE, items, labels, folder / "job")
    expected, found = _fractions(folder / "whole.zarr"), _fractions(folder / "job/fractions.zarr")
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
    apart = np.nanmean(abs(found - expected))
    assert apart < (0.05 if run.quick else 0.01)
    job = f"`map_fractions` with `binned_forest`; the maps differ by {apart:.4f} on average"
    yield compared(job, ours, theirs, 2)

    theirs, (local, mapped) = (
        _usage(run, _SCRIPT, items, folder / "map.zarr", forest),
        predict(items),
    )
    np.testing.assert_array_equal(_fractions(folder / "map.zarr"), expected)
    np.testing.assert_array_equal(mapped, found)
    yield compared("only mapping, with those forests", local, theirs, 3)
    yield _memory("peak memory of only mapping", local, 1.2, theirs)
    deeper, _ = predict(archive.write_items(folder, 3 * dates))
    yield _memory(f"its peak memory at {3 * dates} dates", deeper, 1.4)

    with slow_server(folder) as (address, sent):
        remote, mapped = predict(archive.write_items(folder, dates, address))
        fetched = sent()
    np.testing.assert_array_equal(mapped, found)
    job = f"only mapping, from a server {1000 * LATENCY:g} ms away, wall time"
    yield overhead(job, Timing([remote.wall]), "from the disk", Timing([local.wall]), 1.5)
    size = sum(file.stat().st_size for file in folder.glob("scene*/*.tif"))
    goal = "at most 1.1×" + ", missed" * (fetched > 1.1 * size)
    sizes = f"{fetched / 1e6:.0f} MB", "the files, with overviews", f"{size / 1e6:.0f} MB"
    yield Row("what it fetches", *sizes, f"{fetched / size:.2f}× the bytes", goal)
