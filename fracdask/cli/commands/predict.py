"""``fracdask predict``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.image_options import image_options


@click.command("predict")
@click.argument("image")
@click.option("--model", required=True, metavar="FILE", help="A saved model.")
@options.output_option("The store or file to write.")
@image_options
@computing
def command(image: str, model: str, output: str, reading: dict[str, Any], overwrite: bool) -> None:
    """Map a saved model over imagery.

    \b
    Example:
      fracdask predict scene.tif --model out/model.npz -o fractions.zarr
    """
    result = fd.predict(fd.open_image(image, **reading), fd.open_model(model))
    fd.write(result, output, overwrite=overwrite)
