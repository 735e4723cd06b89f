"""Run the benchmarks, and print or publish their table.

Each module ``bench_NAME.py`` has a generator ``rows(run)``, which checks that fracdask and its
peers give equal answers. Everything runs on one thread unless its row says otherwise.
"""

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
@click.option("--write", is_flag=True, help="Put the results into docs/speed.md.")
@click.option("--avx2", is_flag=True, help="Run the kernels again with AVX2 only.")
@click.option("--quick", is_flag=True, help="Toy sizes: shows only that the benchmarks work.")
@click.option("--cpu-time", is_flag=True, help="Count CPU time, not wall time.")
def main(names: tuple[str, ...], write: bool, avx2: bool, quick: bool, cpu_time: bool) -> None:
    """Time fracdask beside its peers."""

    def show(name: str, text: str) -> None:
        click.echo(f"{text}\n")
        if write:
            table.publish(name, text)

    show("machine", table.machine())
    for name in names or NAMES:
        rows = measure_apart(name, quick, cpu_time)
        narrow = measure_apart(name, quick, cpu_time, True) if avx2 and name in _KERNELS else None
        show(name, table.markdown(rows, narrow))


main()
