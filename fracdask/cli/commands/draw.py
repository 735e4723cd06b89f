"""``fracdask draw``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.scoring import map_argument


@click.command("draw")
@map_argument
@options.output_option("The points to write, as .gpkg, .csv or .parquet.")
@click.option("-n", type=int, help="The number of pixels.  [default: by --standard-error]")
@click.option(
    "--standard-error", default=0.02, show_default=True, help="That wanted of overall accuracy."
)
@click.option(
    "--allocation",
    type=click.Choice(["balanced", "proportional", "equal"]),
    default="balanced",
    show_default=True,
    help="How they are shared among the strata.",
)
@options.seed_option
@computing
def command(
    map: Any, output: str, n: int | None, standard_error: float, overwrite: bool, **settings: Any
) -> None:
    """Draw a stratified random sample of a map's pixels, to label for 'area' and 'assess'.

    \b
    Example:
      fracdask draw out/fractions.zarr -n 500 -o points.gpkg
    """
    n = fd.sample_size(map, standard_error=standard_error) if n is None else n
    fd.write(fd.draw(map, n, **settings), output, overwrite=overwrite)
