"""``fracdask export``."""

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing


@click.command("export")
@click.argument("store")
@options.output_option("A .tif, .nc, .csv, .parquet, .gpkg or .zarr.")
@click.option(
    "--layers",
    type=options.Listed(),
    help="The layers to write.  [default: all; for a GeoTIFF, the answer]",
)
@computing
def command(store: str, output: str, layers: list[str] | None, overwrite: bool) -> None:
    """Copy a store to a file that other tools open.

    \b
    Example:
      fracdask export out/fractions.zarr -o fractions.tif
    """
    fd.write(fd.open_store(store), output, layers=layers, overwrite=overwrite)
