"""The options and set-up of every command that computes."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from fracdask.cli.options import Command
from fracdask.errors import InputError

_INTERRUPTED = 130  # what shells report for Ctrl-C
_GRACE_SECONDS = 2


@contextlib.contextmanager
def _announcing_compilation() -> Iterator[None]:
    """Say once why the first run is slow. numba sends no event for a kernel that it has cached."""
    from numba.core import event

    class Announcer(event.Listener):
        said = False

        def on_start(self, happened: Any) -> None:
            module = happened.data["dispatcher"].py_func.__module__
            if not self.said and str(module).startswith("fracdask"):
                self.said = True
                click.echo("Compiling kernels for this machine; later runs reuse them.", err=True)

        def on_end(self, happened: Any) -> None:
            pass

    with event.install_listener("numba:compile", Announcer()):
        yield


def _connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No dask scheduler answers at {address} ({error}). Give the address that "
            "'dask scheduler' printed, such as tcp://10.0.0.5:8786."
        ) from None


@contextlib.contextmanager
def _stopping_promptly() -> Iterator[None]:
    """Turn Ctrl-C into a word on how to resume, without waiting long for tasks in flight."""
    from fracdask.cube.execution import tasks_end_within

    try:
        yield
    except KeyboardInterrupt as interruption:
        notes = getattr(interruption, "__notes__", ["Repeat the same command to run it again."])
        click.echo(" ".join(["\nInterrupted.", *notes]), err=True)
        if not tasks_end_within(_GRACE_SECONDS):
            sys.stdout.flush()
            os._exit(_INTERRUPTED)  # Python would wait for them
        raise click.exceptions.Exit(_INTERRUPTED) from None


def computing(command: Command) -> Command:
    """Add ``--workers``, ``--scheduler``, ``--quiet`` and ``--overwrite``; pass on the last."""

    @click.option("--workers", type=click.IntRange(1), help="Threads to use.  [default: all cores]")
    @click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster.")
    @click.option("--overwrite", is_flag=True, help="Replace earlier results, once done.")
    @click.option("--quiet", is_flag=True, help="Show no progress.")
    @functools.wraps(command)
    def wrapper(workers: int | None, scheduler: str | None, quiet: bool, **given: Any) -> Any:
        import dask

        settings = {"fracdask.progress": not quiet} | ({"num_workers": workers} if workers else {})
        with _stopping_promptly(), dask.config.set(settings), contextlib.ExitStack() as stack:
            if not quiet:
                stack.enter_context(_announcing_compilation())
            if scheduler:
                stack.enter_context(_connect(scheduler))
            return command(**given)

    return wrapper
