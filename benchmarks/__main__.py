"""Run the benchmarks and print their table.

Each module ``bench_NAME.py`` has a generator ``rows(run)``, which checks that fracdask and its
peers give equal answers. Everything runs on one thread unless its row says otherwise.
"""

import dataclasses
import importlib
import tempfile
import time
import warnings
from pathlib import Path

import click
import dask
from threadpoolctl import threadpool_limits

import fracdask as fd
from benchmarks.harness import Run

NAMES = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--quick", is_flag=True, help="Toy sizes: shows only that the benchmarks work.")
@click.option("--cpu-time", is_flag=True, help="Count CPU time, not wall time.")
def main(names: tuple[str, ...], quick: bool, cpu_time: bool) -> None:
    """Time fracdask beside its peers."""
    warnings.simplefilter("ignore", fd.Notice)
    for name in names or NAMES:
        module = importlib.import_module(f"benchmarks.bench_{name}")
        with (
            tempfile.TemporaryDirectory() as folder,
            threadpool_limits(1),
            dask.config.set(scheduler="synchronous", num_workers=1),
        ):
            run = Run(Path(folder), quick, time.process_time if cpu_time else time.perf_counter)
            for row in module.rows(run):
                click.echo(f"| {' | '.join(dataclasses.astuple(row))} |")


main()
