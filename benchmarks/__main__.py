"""Run the benchmarks, and print or publish their table.

Each module ``bench_NAME.py`` has a generator ``rows(run)``, which checks that fracdask and its
peers give equal answers. Everything runs on one thread unless its row says otherwise.
"""

import dataclasses

import click

from benchmarks import table
from benchmarks.runner import NAMES, measure_apart

_KERNELS = (
    "aggregate",
    "boosting",
    "forest",
    "kernel_machines",
    "objects",
    "polygons",
    "series",
    "unmixing",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--write", is_flag=True, help="Put the results into the published tables.")
@click.option("--avx2", is_flag=True, help="Run the kernels again with AVX2 only.")
@click.option("--quick", is_flag=True, help="Toy sizes: shows only that the benchmarks work.")
@click.option("--cpu-time", is_flag=True, help="Count CPU time, not wall time.")
def main(names: tuple[str, ...], write: bool, avx2: bool, quick: bool, cpu_time: bool) -> None:
    """Time fracdask beside its peers."""
    click.echo(f"{table.machine()} {table.versions()}\n")
    for name in names or NAMES:
        rows = measure_apart(name, quick, cpu_time)
        narrow = measure_apart(name, quick, cpu_time, True) if avx2 and name in _KERNELS else None
        click.echo(f"{table.markdown(rows, narrow)}\n")
        if write:  # the targets are for whoever runs this, and the pages give only the figures
            figures = [dataclasses.replace(row, target="") for row in rows]
            table.publish(name, f"{table.markdown(figures, narrow)}\n\n{table.machine()}")
            table.publish("versions", table.versions())


main()
