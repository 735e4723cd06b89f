"""Planning a huge job, two workers against one, and what a chunk costs the scheduler."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import psutil
import xarray as xr

import fracdask as fd
from benchmarks.clusters import Cluster, separate_cluster
from benchmarks.harness import Row, Run, Timing, faster
from benchmarks.tiles import city_forest, virtual_scene, write_tile


class _FirstChunk(Exception):
    pass


def _stop(block: Any) -> Any:
    raise _FirstChunk


def _planning(run: Run, tile: Path, model: fd.Model) -> Iterator[Row]:
    width = fd.open_image(virtual_scene(tile, 100)).sizes["x"]
    side, count = width // 100, run.size(100_000, 500)
    scene = virtual_scene(tile, side * count // -(-width // side) + side)

    def lazy() -> xr.Dataset:
        return fd.predict(fd.open_image(scene, chunks=side), model)

    def until_first_chunk() -> None:
        fraction = lazy()["fraction"]
        stopping = da.map_blocks(_stop, fraction.data, meta=fraction.data._meta)
        with contextlib.suppress(_FirstChunk):
            fd.write(fraction.copy(data=stopping), run.folder / "unfinished.zarr")

    chunks = lazy()["fraction"].data.npartitions
    assert chunks >= count
    for what, function in (
        ("the lazy map", lazy),
        ("until the first is mapped", until_first_chunk),
    ):
        timing = run.time(function)
        target = "under 5 s" + ", missed" * (timing.median >= 5)
        yield Row(f"plan {chunks:,} chunks: {what}", str(timing), target=target)


def _cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def _scheduler_cost(
    run: Run, cluster: Cluster, tile: Path, model: fd.Model, chunk_seconds: float
) -> Iterator[Row]:
    """Map chunks so small that the scheduler is all the work, and count its CPU time."""
    image = fd.open_image(virtual_scene(tile, run.size(250, 16)), chunks=(8, run.size(128, 64)))
    result, scheduler = fd.predict(image, model), psutil.Process(cluster.scheduler.pid)

    def task_count() -> int:
        return cluster.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    tasks, seconds, own = task_count(), _cpu_seconds(scheduler), time.process_time()
    fd.write(result, run.folder / "small.zarr")
    seconds, own = max(_cpu_seconds(scheduler) - seconds, 0.01), time.process_time() - own
    tasks, chunks = task_count() - tasks, result["fraction"].data.npartitions
    cost = f"{1e3 * seconds / tasks:.2f} ms a task, {tasks / chunks:.1f} tasks a chunk"
    yield Row(
        "the scheduler's CPU time", cost, "the client's", f"{1e3 * own / chunks:.2f} ms a chunk"
    )
    threads = chunk_seconds / ((seconds + own) / chunks) / 2
    yield Row(
        "threads that keep one scheduler half busy (a projection)",
        f"{chunk_seconds:.2g} s a chunk",
        result=f"{threads:,.0f} threads",
    )


def rows(run: Run) -> Iterator[Row]:
    """Yield the rows of the table."""
    side, trees = run.size(4096, 200), run.size(100, 2)
    tile, model = write_tile(run.folder / "tile.tif", side), city_forest(trees)
    yield from _planning(run, tile, model)

    result = fd.predict(fd.open_image(virtual_scene(tile, side)), model)
    job = f"{side:,}² × 10 to a fraction store, {trees} trees"

    def timed(name: str, **settings: Any) -> Timing:
        store = run.folder / f"{name}.zarr"
        with dask.config.set(settings):
            timing = run.time(lambda: fd.write(result, store, overwrite=True))
        xr.testing.assert_identical(fd.open_store(store), fd.open_store(run.folder / "one.zarr"))
        return timing

    one = timed("one", scheduler=None, num_workers=1)
    two = timed("two", scheduler=None, num_workers=2)
    yield faster(f"{job}, two threads", two, "one thread", one, 1.8)
    chunk_seconds = one.median / result["fraction"].data.npartitions
    with separate_cluster(run.folder / "cluster") as cluster:
        cluster.add_workers(1)
        one = timed("one-worker", scheduler=cluster.client)
        cluster.add_workers(1)
        two = timed("two-workers", scheduler=cluster.client)
        yield faster(f"{job}, two workers of a cluster", two, "one worker", one, 1.8)
        with dask.config.set(scheduler=cluster.client):
            yield from _scheduler_cost(run, cluster, tile, city_forest(2), chunk_seconds)
