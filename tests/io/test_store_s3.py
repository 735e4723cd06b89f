"""Stores on S3, against a server on loopback."""

import signal
import uuid

import dask
import pytest
import xarray as xr
from obstore.store import S3Store
from zarr.storage import ObjectStore

import fracdask as fd
from fracdask.cube.bands import Bands
from fracdask.cube.libraries import make_library
from fracdask.io import uploads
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
from tests.io.test_writing import fraction_map, label_map
from tests.s3 import s3_endpoint

pytest.importorskip("moto.server")
KEYS = {"access_key_id": "test", "secret_access_key": "test", "region": "us-east-1"}


@pytest.fixture(scope="module")
def options():
    with s3_endpoint("maps") as endpoint, dask.config.set({"fracdask.lease-seconds": 0.3}):
        yield {"storage_options": {"endpoint": endpoint, **KEYS}}


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def url():
    return f"s3://maps/{uuid.uuid4().hex} für 2020/map.zarr"


def around(url, options):
    """The prefix that holds the store and its hidden neighbour."""
    return place_of(url.rpartition("/")[0], options["storage_options"])


def objects(url, options):
    prefix = around(url, options)
    return {key: prefix.get(key) for key in prefix.sizes()}


def on_disk(log, seed):
    write_counted(log, log.parent / str(seed) / "map.zarr", seed)
    computed(log)
    return contents(log.parent / str(seed))


def open_plainly(url, options):
    given = options["storage_options"]
    client = S3Store.from_url(url, **given, client_options={"allow_http": True})
    return xr.open_zarr(ObjectStore(client, read_only=True))


def test_a_store_on_s3_has_the_bytes_of_one_on_disk(log, url, options, monkeypatch):
    fd.write(counted_map(log), url, **options)
    assert objects(url, options) == on_disk(log, 0)
    xr.testing.assert_equal(open_plainly(url, options), counted_map(log))
    for name, value in options["storage_options"].items():
        monkeypatch.setenv(f"AWS_{name.upper()}".replace("ENDPOINT", "ENDPOINT_URL"), value)
    xr.testing.assert_identical(fd.open_store(url), counted_map(log))
    with pytest.raises(fd.InputError, match="exists. Pass overwrite"):
        fd.write(counted_map(log), url)


def test_a_killed_write_resumes_once_its_lease_lapses(log, url, options):
    assert Child(write_counted, log, url, kill_at=7, **options).ended().status == -signal.SIGKILL
    with pytest.raises((FileNotFoundError, ValueError)):
        open_plainly(url, options)
    with pytest.raises(fd.InputError, match="map.zarr is unfinished"):
        fd.open_store(url, **options)
    done = finished_chunks(around(url, options).sizes())
    computed(log)
    write_counted(log, url, **options)
    assert 0 < len(computed(log)) == CHUNKS - done < CHUNKS
    assert objects(url, options) == on_disk(log, 0)


@pytest.mark.parametrize(("kill_at", "state"), [(7, "intact"), (26, "absent"), (35, "absent")])
def test_a_killed_overwrite_is_finished_by_the_same_call(log, url, options, kill_at, state):
    write_counted(log, url, **options)
    replacing = {"seed": 1, "overwrite": True, **options}
    assert Child(write_counted, log, url, kill_at=kill_at, **replacing).ended().status < 0
    if state == "intact":
        xr.testing.assert_identical(fd.open_store(url, **options), counted_map(log))
    else:
        with pytest.raises(fd.InputError, match="unfinished"):
            fd.open_store(url, **options)
    done = finished_chunks(key for key in around(url, options).sizes() if key.startswith("."))
    computed(log)
    write_counted(log, url, **replacing)
    assert len(computed(log)) == CHUNKS - done
    assert objects(url, options) == on_disk(log, 1)


def write_patiently(log, url, **options):
    with dask.config.set({"fracdask.lease-seconds": 5}):
        write_counted(log, url, **options)


def test_a_second_writer_is_refused(log, url, options):
    hold = log.with_suffix(".hold5")
    hold.touch()
    first = Child(write_patiently, log, url, **options)
    wait_until(log.exists)
    with pytest.raises(fd.InputError, match="Another job is writing s3://maps/"):
        write_counted(log, url, seed=1, overwrite=True, **options)
    hold.unlink()
    assert first.ended().status == 0
    assert objects(url, options) == on_disk(log, 0)


def test_a_writer_that_slept_through_its_lease_spoils_nothing(log, url, options, tmp_path):
    holds = [tmp_path / f"slow.hold{number}" for number in range(CHUNKS)]
    for hold in holds:
        hold.touch()
    sleeper = Child(write_counted, tmp_path / "slow", url, **options)
    wait_until((tmp_path / "slow").exists)
    process = pytest.importorskip("psutil").Process(sleeper.process.pid)
    process.suspend()
    try:
        write_patiently(log, url, seed=1, **options)
    finally:
        for hold in holds:
            hold.unlink()
        process.resume()
    assert "Another job" in sleeper.ended().error
    assert objects(url, options) == on_disk(log, 1)


def test_other_objects_and_other_buckets_are_refused(log, url, options):
    around(url, options).put("map.zarr/notes.txt", b"mine")
    with pytest.raises(fd.InputError, match="not a store that fracdask wrote"):
        write_counted(log, url, overwrite=True, **options)
    assert objects(url, options) == {"map.zarr/notes.txt": b"mine"}
    with pytest.raises(fd.InputError, match="Cannot use s3://absent/map.zarr"):
        write_counted(log, "s3://absent/map.zarr", **options)
    with pytest.raises(fd.InputError, match="local path or s3://"):
        write_counted(log, "ftp://127.0.0.1/map.zarr")


def test_a_file_goes_to_a_bucket_under_the_same_rules(url, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = url.replace(".zarr", ".tif")
    fd.write(label_map(), url, **options)
    assert objects(url, options).keys() == {"map.tif", "map.tif.aux.xml"}
    with pytest.raises(fd.InputError, match="map.tif exists"):
        fd.write(fraction_map(), url, **options)
    fd.write(fraction_map(), url, overwrite=True, **options)
    assert not any(tmp_path.iterdir())
    fd.write(fraction_map(), "map.tif")
    assert objects(url, options) == {"map.tif": (tmp_path / "map.tif").read_bytes()}


def test_a_whole_job_goes_to_a_bucket_and_resumes(city, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in options["storage_options"].items():
        monkeypatch.setenv(f"AWS_{name.upper()}".replace("ENDPOINT", "ENDPOINT_URL"), value)
    monkeypatch.setattr("fracdask.view.report.Report.write", lambda _, path, *__: path.touch())
    image = fd.open_image(city / "image.tif")
    fd.write(make_library(image[:, 0, :2].values.T, Bands.of(image), ["a", "b"]), "library.csv")
    folder, upload = f"s3://maps/{uuid.uuid4().hex}", uploads._upload

    def job(**settings):
        return fd.map_unmixing(city / "image.tif", "library.csv", folder, **settings)

    def cut_short(path, target):
        if path.suffix == ".tif":
            raise KeyboardInterrupt
        upload(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(uploads, "_upload", cut_short)
        job()
    assert f"See {folder}/report.html" in str(job())
    stored = fd.open_store(f"{folder}/fractions.zarr")["fraction"]
    assert (fd.open_fractions(f"{folder}/fractions.tif")["fraction"] == stored.variable).all()
    assert f"{tmp_path}/library.csv" in place_of(folder).get("job.toml").decode()
    with pytest.raises(fd.InputError, match="exists"):
        job()
    job(overwrite=True)
    assert not any(name.startswith(".") for name in place_of(folder).names())
    assert [path.name for path in tmp_path.iterdir()] == ["library.csv"]
