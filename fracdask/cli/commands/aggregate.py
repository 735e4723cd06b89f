"""``fracdask aggregate``."""

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing


@click.command("aggregate")
@click.argument("file")
@click.option("--like", metavar="IMAGE", help="Take this raster's grid.")
@click.option("--factor", type=click.IntRange(1), help="The side of a cell, in pixels of FILE.")
@options.output_option("The store or file to write.")
@options.classes_option
@click.option("--nodata", type=float, help="The code of unlabelled ground.")
@options.min_coverage_option
@computing
def command(
    file: str,
    like: str | None,
    factor: int | None,
    output: str,
    classes: dict[int, str] | None,
    nodata: float | None,
    min_coverage: float,
    overwrite: bool,
) -> None:
    """Turn a fine class map into cover fractions on a coarser grid.

    \b
    Example:
      fracdask aggregate classes.tif --factor 20 -o reference.zarr
    """
    class_map = fd.open_classes(file, classes=classes, nodata=nodata)
    grid = None if like is None else fd.open_image(like)
    fractions = fd.aggregate(class_map, like=grid, factor=factor, min_coverage=min_coverage)
    fd.write(fractions, output, overwrite=overwrite)
