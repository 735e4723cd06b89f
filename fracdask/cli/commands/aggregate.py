"""``fracdask aggregate``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.reference_options import AREA_OPTIONS


@click.command("aggregate")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--like", metavar="IMAGE", help="Take this raster's grid.")
@click.option("--factor", type=click.IntRange(1), help="The side of a cell, in pixels of FILE.")
@options.output_option("The store or file to write.")
@options.bundled("settings", **AREA_OPTIONS)
@options.bundled(
    "reading",
    nodata={"type": options.Listed(float), "help": "The codes of unlabelled ground."},
    crs={"help": "The CRS of a file that has none."},
    fraction={
        "type": options.Listed(),
        "help": "Take a raster's bands as these covers' fractions.",
    },
)
@computing
def command(
    files: tuple[str, ...], like: str | None, factor: int | None, output: str,
    settings: dict[str, Any], reading: dict[str, Any], overwrite: bool,
) -> None:  # fmt: skip
    """Turn a class map, or polygons and lines, into cover fractions on a grid.

    \b
    Examples:
      fracdask aggregate classes.tif --factor 20 -o reference.zarr
      fracdask aggregate roof=buildings.gpkg road=streets.gpkg --width 6 \\
        --background other --like scene.tif -o reference.zarr
    """
    from fracdask.reference.sources import open_for_aggregate

    reference = open_for_aggregate(files, classes=settings.get("classes"), **reading)
    grid = None if like is None else fd.open_image(like)
    fractions = fd.aggregate(reference, like=grid, factor=factor, **settings)
    fd.write(fractions, output, overwrite=overwrite)
