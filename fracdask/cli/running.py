"""How commands run: on which workers, over many scenes, or as a whole job."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.options import Command
from fracdask.cli.printing import echo_outcome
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
    from fracdask.engine.compute import tasks_end_within

    try:
        yield
    except KeyboardInterrupt as interruption:
        notes = getattr(interruption, "__notes__", ["Repeat the same command to run it again."])
        click.echo(" ".join(["\nInterrupted.", *notes]), err=True)
        if not tasks_end_within(_GRACE_SECONDS):
            sys.stdout.flush()
            os._exit(_INTERRUPTED)  # Python would wait for them
        raise click.exceptions.Exit(_INTERRUPTED) from None


def _require_no_argument(output: str) -> None:
    """Refuse an output that the command also reads, be it a table, polygons or a model."""
    from fracdask.io.fingerprints import require_no_input

    given = click.get_current_context().params
    values = [value for name, value in given.items() if name != "output"]
    if not Path(output).is_dir() or output.rstrip("/").endswith(".zarr"):
        require_no_input(output, [text for value in values for text in _texts(value)])


def _texts(value: Any) -> list[str]:
    return [
        str(v)
        for v in (value if isinstance(value, tuple) else [value])
        if isinstance(v, str | Path)
    ]


def computing(command: Command) -> Command:
    """Add ``--workers``, ``--scheduler``, ``--quiet`` and ``--overwrite``; pass on the last."""

    @click.option("--workers", type=click.IntRange(1), help="Threads to use.  [default: all cores]")
    @click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster.")
    @click.option("--overwrite", is_flag=True, help="Replace earlier results, once done.")
    @click.option("--quiet", is_flag=True, help="Show no progress.")
    @functools.wraps(command)
    def wrapper(workers: int | None, scheduler: str | None, quiet: bool, **given: Any) -> Any:
        import dask

        if given["overwrite"] and (output := click.get_current_context().params.get("output")):
            _require_no_argument(str(output))
        settings: dict[str, Any] = {"fracdask.progress": not quiet}
        if workers:
            settings["num_workers"] = workers
        if not scheduler and not dask.config.get("scheduler-address", None):
            settings["array.rechunk.method"] = "tasks"  # or dask imports distributed to ask it
        with _stopping_promptly(), dask.config.set(settings), contextlib.ExitStack() as stack:
            if not quiet:
                stack.enter_context(_announcing_compilation())
            if scheduler:
                stack.enter_context(_connect(scheduler))
            return command(**given)

    return wrapper


store_options = options.bundled(
    "writing",
    compact={"is_flag": True, "default": None, "help": "Store fractions as 16-bit integers."},
    percent={"is_flag": True, "default": None, "help": "Write GeoTIFFs as whole percent."},
    overviews={"is_flag": True, "default": None, "help": "Add reduced copies for viewing."},
)


def stacked(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Join decorators; their options are listed in this order."""
    return lambda command: functools.reduce(lambda f, add: add(f), reversed(decorators), command)


def _printing_outcome(command: Command) -> Command:
    @functools.wraps(command)
    def wrapper(
        output: str,
        referencing: dict[str, Any],
        layering: dict[str, Any],
        learner: str | None,
        as_json: bool,
        **given: Any,
    ) -> None:
        given |= {} if learner is None else {"learner": learner}
        echo_outcome(command(folder=output, **referencing, **layering, **given), as_json)

    return wrapper


def job(*particular: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Add a job's ``particular`` options and those of every job, and print its outcome.

    The command gets ``images``, and the rest under the names of the workflows' keywords.
    """
    return stacked(
        options.images_argument,
        options.output_option("The folder for the results."),
        *particular,
        options.learner_option,
        options.learning_options,
        options.layer_options,
        options.zone_options,
        store_options,
        options.reference_options,
        options.fold_options,
        options.seed_option,
        options.title_option,
        options.image_options,
        computing,
        options.json_option,
        _printing_outcome,
    )


over_scenes = stacked(
    options.images_argument,
    options.output_option("One store or file for all images, or a folder."),
    store_options,
    options.image_options,
    computing,
)


def run_batch(
    method: Command,
    images: Any,
    output: str,
    reading: dict[str, Any],
    writing: dict[str, Any],
    overwrite: bool,
) -> None:
    """Map ``method(image)`` over scenes, given the options of `over_scenes`."""
    batch = fd.map_scenes(images, method, output, reading=reading, overwrite=overwrite, **writing)
    if batch.written != [output] or batch.failed:
        click.echo(batch)
    if batch.failed:
        raise click.exceptions.Exit(1 if batch.written or batch.skipped else 2)
