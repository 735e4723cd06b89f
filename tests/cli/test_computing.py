"""Commands in processes of their own, as a shell or a batch system runs them."""

import signal
import socket
import subprocess
import sys

import click
import dask
import pytest
from click.testing import CliRunner

from fracdask.cli.main import main
from fracdask.cli.running import computing
from tests.faults import contents, finished_chunks, wait_until
from tests.helpers import run

# Runs the command line, but the fifth chunk to be written and all after it take for ever.
STALLING = """
import itertools, pathlib, signal, time
from fracdask.cli.main import main
from fracdask.io.stores.arrays import StoredArray

def put(*arguments, put=StoredArray.put, count=itertools.count()):
    if next(count) >= 4:
        pathlib.Path("stalled").touch()
        time.sleep(600)
    put(*arguments)

StoredArray.put = put
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


def test_ctrl_c_stops_a_whole_job_and_the_same_command_resumes_it(city, tmp_path):
    arguments = ["map", city / "image.tif", "--reference", city / "reference.tif", "--chunks", "34"]
    command = [sys.executable, "-c", STALLING, *arguments, "-o", "out", "--workers", "1"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: (tmp_path / "stalled").exists() or process.poll() is not None, 600)
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert "Repeat the same call to resume" in said
    assert "Traceback" not in said
    assert all(path.name.startswith(".") for path in (tmp_path / "out").iterdir())
    kept = {key: value for key, value in contents(tmp_path / "out").items() if "/c/" in key}
    assert len(kept) == 4
    assert finished_chunks(kept)

    result = run(*arguments, "-o", tmp_path / "out", "--workers", 2)
    assert result.exit_code == 0
    assert " 4/" in next(line for line in result.stderr.splitlines() if "Writing" in line)
    run(*arguments, "-o", tmp_path / "whole")
    assert contents(tmp_path / "out/fractions.zarr") == contents(tmp_path / "whole/fractions.zarr")
    assert not list((tmp_path / "out").glob(".*"))


@pytest.mark.parametrize(("options", "times"), [([], 1), (["--quiet"], 0)])
def test_compiling_is_announced_once(options, times):
    numba = pytest.importorskip("numba")
    if numba.config.DISABLE_JIT:
        pytest.skip("nothing is compiled")

    def double(x):
        return 2 * x

    double.__module__ = "fracdask.kernels.jit"
    kernel = numba.njit(double)
    command = click.command()(computing(lambda overwrite: kernel(1) + kernel(1.0)))
    assert CliRunner().invoke(command, options).stderr.count("Compiling kernels") == times
    assert CliRunner().invoke(command, options).stderr == ""


def test_a_scheduler_that_does_not_answer_is_named():
    with (
        socket.socket() as reserved,
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
    ):
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        result = run("predict", "a.tif", "--model", "m.npz", "-o", "a.zarr", "--scheduler", address)
    assert result.exit_code == 2
    assert f"No dask scheduler answers at {address}" in result.stderr


def test_every_command_that_reads_images_takes_a_scheduler():
    context = click.Context(main)
    options = {
        name: {parameter.name for parameter in main.get_command(context, name).params}
        for name in main.list_commands(context)
    }
    del options["info"]  # it reads only headers and a probe
    assert {"map", "predict", "unmix", "aggregate"} <= options.keys()
    assert all("scheduler" in own for own in options.values() if "images" in own)
