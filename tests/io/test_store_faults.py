"""After any fault: nothing partial opens, earlier results stand, and the same call resumes."""

import shutil
import signal

import numpy as np
import pytest
import xarray as xr

import fracdask as fd
from tests.faults import (
    CHUNKS,
    WORKFLOW_OUTPUTS,
    Child,
    computed,
    contents,
    counted_map,
    finished_chunks,
    wait_until,
    workflow,
    write_counted,
)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def uninterrupted(job, log, path, **options):
    """Give the files that a job leaves in its folder, and the number of steps that it takes."""
    folder = path if job is workflow else path.parent
    child = Child(job, log, path, **options).ended()
    assert child.status == 0
    files = contents(folder)
    shutil.rmtree(folder)
    computed(log)
    return files, child.steps


def assert_absent(store):
    with pytest.raises((FileNotFoundError, ValueError)):
        xr.open_zarr(store)
    with pytest.raises(fd.InputError, match="unfinished|does not exist"):
        fd.open_store(store)


def some_steps(steps, count):
    return sorted(np.random.default_rng(0).choice(steps, count, replace=False))


def test_a_write_killed_at_random_points_resumes_bit_for_bit(log, out):
    store = out / "map.zarr"
    expected, steps = uninterrupted(write_counted, log, store, overviews=True)
    resumed = []
    for step in some_steps(steps, 10):
        child = Child(write_counted, log, store, overviews=True, kill_at=step).ended()
        assert child.status == -signal.SIGKILL
        started = len(computed(log))
        if not store.exists():
            assert_absent(store)
            done = finished_chunks(key for key in contents(out) if "overviews" not in key)
            assert started - done <= 2  # only the chunks in flight were lost
            write_counted(log, store, overviews=True)
            assert len(computed(log)) == CHUNKS - done
            assert contents(out) == expected
            resumed.append(done)
        assert contents(store) == {k.removeprefix("map.zarr/"): v for k, v in expected.items()}
        shutil.rmtree(out)
    assert any(0 < done < CHUNKS for done in resumed)


def test_an_overwrite_killed_at_every_move_never_mixes_results(log, out, tmp_path):
    new, steps = uninterrupted(workflow, log, out, seed=1)
    workflow(log, tmp_path / "old")
    old, states = contents(tmp_path / "old"), set()
    for step in [*some_steps(steps - 12, 3), *range(steps - 12, steps + 2)]:
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "old", out)
        child = Child(workflow, log, out, seed=1, overwrite=True, kill_at=step).ended()
        assert child.status == -signal.SIGKILL
        visible = {k: v for k, v in contents(out).items() if k.startswith(WORKFLOW_OUTPUTS)}
        assert visible.items() <= old.items() or visible.items() <= new.items()
        states.add("old" if visible == old else "new" if visible == new else "moving")
        if visible != new:  # a call that is refused puts the earlier result back, whole
            with pytest.raises(fd.InputError, match="exists"):
                workflow(log, out, seed=1)
            assert old.items() <= contents(out).items()
            done = finished_chunks(k for k in contents(out) if "/new/fractions.zarr" in k)
            computed(log)
            workflow(log, out, seed=1, overwrite=True)
            assert len(computed(log)) == CHUNKS - done
            assert contents(out) == new
    assert states == {"old", "moving", "new"}


def test_a_full_disk_is_named_and_loses_nothing(log, out):
    store = out / "map.zarr"
    expected, _ = uninterrupted(write_counted, log, store, seed=1)
    write_counted(log, store)
    earlier = contents(store)
    child = Child(write_counted, log, store, seed=1, overwrite=True, largest_file=3000).ended()
    assert child.status == 2
    assert f"Cannot write to {out}" in child.error
    assert "repeat the same call" in child.error
    assert contents(store) == earlier
    done = finished_chunks(key for key in contents(out) if key.startswith("."))
    computed(log)
    write_counted(log, store, seed=1, overwrite=True)
    assert len(computed(log)) == CHUNKS - done
    assert contents(out) == expected


@pytest.mark.parametrize("second", [write_counted, workflow])
def test_a_second_writer_is_refused_and_the_first_finishes(log, out, second):
    store, hold = out / "fractions.zarr", log.with_suffix(".hold5")
    expected, _ = uninterrupted(write_counted, log, store)
    hold.touch()
    first = Child(write_counted, log, store)
    wait_until(log.exists)
    with pytest.raises(fd.InputError, match="Another job is writing .*fractions.zarr"):
        second(log, out if second is workflow else store, seed=1, overwrite=True)
    assert_absent(store)
    hold.unlink()
    assert first.ended().status == 0
    assert contents(out) == expected


def interrupt(log, store, **options):
    failing = log.with_suffix(".fail6")
    failing.touch()
    with pytest.raises(fd.InputError, match="Chunk 6") as caught:
        write_counted(log, store, **options)
    failing.unlink()
    computed(log)
    return caught.value


@pytest.mark.parametrize("change", [{"seed": 1}, {"compact": True}, {"overviews": True}])
def test_another_job_never_resumes_into_a_store(log, out, tmp_path, change):
    assert "Repeat the same call" in interrupt(log, out / "map.zarr").__notes__[0]
    with pytest.warns(fd.Notice, match="starting again"):
        write_counted(log, out / "map.zarr", **change)
    assert len(computed(log)) == CHUNKS
    write_counted(log, tmp_path / "fresh" / "map.zarr", **change)
    assert contents(out) == contents(tmp_path / "fresh")


def test_other_labels_on_the_same_values_are_another_job(log, out):
    interrupt(log, out / "map.zarr")
    fd.write(counted_map(log).assign_coords(cover=["tree", "roof"]), out / "map.zarr")
    assert len(computed(log)) == CHUNKS


def test_a_chunk_emptied_by_a_power_cut_is_computed_again(log, out):
    interrupt(log, out / "map.zarr")
    next(file for file in out.rglob("fraction/c/*/*/*")).write_bytes(b"")
    write_counted(log, out / "map.zarr")
    xr.testing.assert_identical(fd.open_store(out / "map.zarr"), counted_map(log))


def test_a_failure_before_any_chunk_leaves_nothing(log, out):
    for number in range(CHUNKS):
        log.with_suffix(f".fail{number}").touch()
    with pytest.raises(fd.InputError):
        workflow(log, out / "deep" / "er")
    assert not out.exists()
