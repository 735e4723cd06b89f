"""Every test here shares one `dask scheduler` process and its `dask worker` processes."""

import contextlib
import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client
from sklearn.ensemble import ExtraTreesRegressor

import fracdask as fd
from benchmarks import archive
from benchmarks.clusters import local_cluster, separate_cluster
from fracdask.engine import writes
from fracdask.engine.chunks import CHUNK_BYTES, chunk_bytes
from fracdask.io.stores import store_writer
from fracdask.io.stores.backends import place_of
from tests.faults import (
    CHUNKS,
    Child,
    computed,
    contents,
    counted_map,
    finished_chunks,
    wait_until,
    write_counted,
)
from tests.helpers import cube, run, write_raster
from tests.s3 import s3_endpoint


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with separate_cluster(tmp_path_factory.mktemp("cluster")) as started:
        started.add_workers(2)
        yield started


@pytest.fixture
def client(cluster):
    with dask.config.set(scheduler=cluster.client):
        yield cluster.client


def main_job(city, folder):
    """Run every stage of the main job, and give the bytes of its stores."""
    image = fd.open_image(city / "image.tif", chunks=40)
    reference = fd.aggregate(fd.open_classes(city / "reference.tif"), like=image)
    model = fd.train(fd.sample(image, reference), n_estimators=5)
    fd.write(reference, folder / "reference.zarr")
    fd.write(fd.predict(image, model), folder / "map.zarr", overviews=True)
    fd.write(fd.unmix(image, fd.endmembers(image, 3)), folder / "unmixed.zarr", compact=True)
    return contents(folder), fd.area(fd.open_store(folder / "map.zarr")).to_csv()


def test_threads_a_local_cluster_and_a_separate_scheduler_agree(city, cluster, tmp_path):
    with dask.config.set(num_workers=1):
        expected = main_job(city, tmp_path / "one")
    assert main_job(city, tmp_path / "threads") == expected
    with local_cluster(2, memory_limit="2GB"):
        assert main_job(city, tmp_path / "local") == expected
    with dask.config.set({"scheduler": cluster.client, "fracdask.progress": True}):
        assert main_job(city, tmp_path / "separate") == expected


def test_a_command_runs_on_the_scheduler_that_it_is_given(city, cluster, tmp_path):
    arguments = ("aggregate", city / "reference.tif", "--factor", 50, "-o")
    before = cluster.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    result = run(*arguments, tmp_path / "cluster.zarr", "--scheduler", cluster.address)
    assert result.exit_code == 0
    assert "Writing cluster.zarr: 100%" in result.stderr
    assert cluster.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before
    run(*arguments, tmp_path / "threads.zarr")
    assert contents(tmp_path / "cluster.zarr") == contents(tmp_path / "threads.zarr")


def map_archive(items, model, store, environment, address=None):
    os.environ.update(environment)
    with Client(address) if address else contextlib.nullcontext():
        scenes = fd.open_image(items, bands=["red", "swir1"], chunks=16)
        fd.write(fd.predict(scenes, fd.open_model(model)), store)


@pytest.fixture
def s3(cluster, monkeypatch):
    """The settings of an S3 server on loopback that has the bucket 'data'; the workers get them."""
    with s3_endpoint("data") as endpoint:
        settings = {
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test"),
            **dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"), endpoint),
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        cluster.client.run(lambda: os.environ.update(settings))
        yield settings


def test_scenes_on_s3_are_mapped_to_s3_and_resume_after_a_kill(cluster, s3, tmp_path, monkeypatch):
    archive.write_archive(tmp_path, 64, 3)
    for file in tmp_path.glob("scene*/*.tif"):
        place_of(f"s3://data/{file.parent.name}").put(file.name, file.read_bytes())
    scenes = fd.open_image(archive.write_items(tmp_path, 3), bands=["red", "swir1"])
    samples = fd.reference_samples(fd.features(scenes), tmp_path / "labels.csv", crs=archive.CRS)
    fd.train(samples, "linear", validated=False).save(model := tmp_path / "model.npz")
    items, maps = archive.write_items(tmp_path, 3, "s3://data"), place_of("s3://data/maps")
    job = (items, model, "s3://data/maps/map.zarr", s3, cluster.address)

    child = Child(map_archive, *job)
    wait_until(lambda: finished_chunks(maps.sizes()) >= 6 or not child.process.is_alive())
    child.process.kill()
    assert child.ended().status == -signal.SIGKILL
    wait_until(lambda: not any(cluster.client.processing().values()))
    with pytest.raises(fd.InputError, match="unfinished"):
        fd.open_store(job[2])

    asked, consume = [], store_writer.consume_blocks
    monkeypatch.setattr(
        store_writer,
        "consume_blocks",
        lambda work, **options: asked.extend(work[0][2]) or consume(work, **options),
    )
    map_archive(*job)
    assert 0 < len(asked) <= 16 - 6
    map_archive(items, model, tmp_path / "threads/map.zarr", s3)
    assert {key: maps.get(key) for key in maps.sizes()} == contents(tmp_path / "threads")
    local = fd.predict(scenes, fd.open_model(model))["fraction"]
    np.testing.assert_allclose(fd.open_store(job[2])["fraction"], local, atol=1e-6)


def test_a_50_mb_forest_travels_once_for_400_chunks(client, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    features = rng.random((20_000, 3), np.float32)
    forest = ExtraTreesRegressor(20, max_features=1).fit(features, rng.random((20_000, 16)))
    image = cube(features[:1600].T.reshape(3, 40, 40)).chunk(y=2, x=2)
    result, sent, get = fd.predict(image, forest), [], type(client).get

    def weighed(self, graph, *arguments, **options):
        sent.append(len(pickle.dumps(graph)))
        return get(self, graph, *arguments, **options)

    monkeypatch.setattr(type(client), "get", weighed)
    monkeypatch.setattr(writes, "ROUND_BLOCKS", 200)
    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
    fd.write(result, tmp_path / "map.zarr")
    one_chunk = len(pickle.dumps(dict(result["quantity"].data.blocks[0, 0, 0].dask)))
    assert result["quantity"].data.npartitions == 400
    assert len(sent) == 2
    assert 50e6 < sum(sent) < 1.1 * one_chunk
    logs = client.run(lambda dask_worker: [e["total"] for e in dask_worker.transfer_incoming_log])
    assert sum(size > 10e6 for log in logs.values() for size in log) <= len(logs) - 1
    mapped = fd.open_store(tmp_path / "map.zarr")["quantity"].compute(scheduler="sync")
    np.testing.assert_allclose(
        mapped.values.reshape(16, -1).T, forest.predict(features[:1600]), 1e-5
    )


def test_a_worker_killed_mid_job_costs_only_its_chunks(cluster, client, tmp_path):
    log, hold = tmp_path / "log", tmp_path / "log.hold5"
    hold.touch()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(write_counted, log, tmp_path / "cluster" / "map.zarr")
        wait_until(lambda: job.done() or (log.exists() and "\n5 " in "\n" + log.read_text()))
        holder = int(("\n" + log.read_text()).split("\n5 ")[1].split()[0])
        assert holder in client.run(os.getpid).values()
        wait_until(lambda: not any(client.has_what().values()))
        os.kill(holder, signal.SIGKILL)
        hold.unlink()
        job.result(120)
    numbers = [number for number, _ in computed(log)]
    assert sorted(numbers) == sorted([*range(CHUNKS), 5])
    with dask.config.set(scheduler="sync"):
        write_counted(log, tmp_path / "threads" / "map.zarr")
    assert contents(tmp_path / "cluster") == contents(tmp_path / "threads")
    cluster.add_workers(1)


def test_bad_input_on_a_worker_is_an_input_error_and_resumes_on_threads(client, tmp_path):
    log = tmp_path / "log"
    (tmp_path / "log.fail6").touch()
    with pytest.raises(fd.InputError, match="^Chunk 6 cannot be read"):
        write_counted(log, tmp_path / "map.zarr")
    wait_until(
        lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    )
    (tmp_path / "log.fail6").unlink()
    computed(log)
    with dask.config.set(scheduler="threads"):
        write_counted(log, tmp_path / "map.zarr")
        assert 0 < len(computed(log)) < CHUNKS
        xr.testing.assert_identical(fd.open_store(tmp_path / "map.zarr"), counted_map(log))


def test_a_worker_that_cannot_see_the_input_says_so(client, tmp_path):
    image = fd.open_image(write_raster(tmp_path / "only-here.tif", np.ones((2, 4, 4), np.float32)))
    (tmp_path / "only-here.tif").unlink()
    with pytest.raises(fd.InputError, match="only-here.tif.*worker|worker.*only-here.tif"):
        fd.write(image, tmp_path / "image.zarr")


def test_a_worker_that_cannot_see_the_output_says_so(client, tmp_path):
    def hide(block):
        for work in tmp_path.glob(".*partial"):
            work.rename(tmp_path / "elsewhere")
        return block

    data = cube(np.ones((4, 4))).chunk()
    with pytest.raises(fd.InputError, match="A worker cannot see .*map.zarr"):
        fd.write(data.copy(data=data.data.map_blocks(hide, dtype=float)), tmp_path / "map.zarr")


def test_a_worker_without_this_fracdask_is_named(cluster, client, tmp_path):
    (tmp_path / "fracdask.py").write_text("raise ImportError")
    known = set(client.nthreads())
    (odd,) = cluster.add_workers(1, modules=tmp_path)
    (address,) = set(client.nthreads()) - known
    try:
        with pytest.raises(fd.InputError, match=f"{address} lacks fracdask. Install fracdask"):
            write_counted(tmp_path / "log", tmp_path / "map.zarr")
        (tmp_path / "fracdask.py").write_text("__version__ = '0.0.1'")
        with pytest.raises(fd.InputError, match=f"{address} runs fracdask 0.0.1"):
            write_counted(tmp_path / "log", tmp_path / "map.zarr")
    finally:
        odd.kill()
        wait_until(lambda: address not in client.nthreads())
    assert not list(tmp_path.glob("*map.zarr*"))


def test_chunks_shrink_to_fit_the_tightest_worker(client):
    def limit(dask_scheduler, size):
        next(iter(dask_scheduler.workers.values())).memory_limit = size

    assert chunk_bytes(1e9) == CHUNK_BYTES
    client.run_on_scheduler(limit, size=100_000_000)
    try:
        assert chunk_bytes(1e9) == CHUNK_BYTES / 4
    finally:
        client.run_on_scheduler(limit, size=None)


def test_persisted_and_unfused_arrays_are_written_too(client, tmp_path):
    data = cube(np.arange(16.0).reshape(4, 4)).chunk(2)
    for number, (source, fuse) in enumerate([(data.persist(), None), (data + 0, False)]):
        with dask.config.set({"optimization.fuse.active": fuse}):
            fd.write(source, tmp_path / f"{number}.zarr")
        np.testing.assert_array_equal(fd.open_store(tmp_path / f"{number}.zarr"), data)


def test_margins_and_a_second_pass_run_on_persisted_chunks(client, tmp_path, monkeypatch):
    rise = np.linspace(0, 0.3, 24) * np.arange(8)[:, None, None, None]
    values = np.float32(rise + np.random.default_rng(0).random((8, 1, 24, 24)))
    series = cube(values[0]).expand_dims(time=np.arange(2001, 2009)).copy(data=values)
    expected = fd.trend(fd.mean_filter(series))["significant"].compute(scheduler="synchronous")
    monkeypatch.setattr("fracdask.engine.second_pass._HELD_BYTES", 0)
    lines = fd.trend(fd.mean_filter(series.chunk(y=12, x=8).persist()))
    fd.write(lines, tmp_path / "trend.zarr")
    assert 0 < expected.mean() < 1
    for found in (lines, fd.open_store(tmp_path / "trend.zarr")):
        np.testing.assert_array_equal(found["significant"], expected)
