"""``fracdask unmix``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.image_options import image_options


@click.command("unmix")
@click.argument("image")
@click.option("--library", required=True, metavar="FILE", help="A spectral library.")
@click.option("--field", help="The library's column that names the cover.")
@click.option("--library-scale", type=float, help="Multiplies the library's values.")
@options.output_option("The store or file to write.")
@image_options
@computing
def command(
    image: str,
    library: str,
    field: str | None,
    library_scale: float | None,
    output: str,
    reading: dict[str, Any],
    overwrite: bool,
) -> None:
    """Map cover fractions from a spectral library.

    \b
    Example:
      fracdask unmix scene.tif --library urban.sli --field level_1 -o fractions.zarr
    """
    spectra = fd.open_library(library, field=field, scale=library_scale)
    fd.write(fd.unmix(fd.open_image(image, **reading), spectra), output, overwrite=overwrite)
