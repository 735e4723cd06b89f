"""The options and set-up of every command that computes."""

import contextlib
import functools
from typing import Any

import click

from fracdask.cli.options import Command


def computing(command: Command) -> Command:
    """Add ``--workers``, ``--scheduler``, ``--quiet`` and ``--overwrite``; pass on the last."""

    @click.option("--workers", type=click.IntRange(1), help="Threads to use.  [default: all cores]")
    @click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster.")
    @click.option("--overwrite", is_flag=True, help="Replace earlier results, once done.")
    @click.option("--quiet", is_flag=True, help="Show no progress.")
    @functools.wraps(command)
    def wrapper(workers: int | None, scheduler: str | None, quiet: bool, **given: Any) -> Any:
        import dask

        with contextlib.ExitStack() as stack:
            settings = {"num_workers": workers, "fracdask.progress": not quiet}
            stack.enter_context(dask.config.set(settings))
            if scheduler:
                from distributed import Client

                stack.enter_context(Client(scheduler))
            return command(**given)

    return wrapper
