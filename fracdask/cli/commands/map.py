"""``fracdask map``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.image_options import image_options
from fracdask.cli.printing import echo_outcome


@click.command("map")
@click.argument("image")
@click.option("--reference", required=True, metavar="FILE", help="A fine class map.")
@options.output_option("The folder for the results.")
@options.classes_option
@click.option("--reference-nodata", type=float, help="The code of unlabelled ground.")
@options.min_coverage_option
@click.option("--learner", default="forest", show_default=True, help="The learner, by name.")
@options.seed_option
@image_options
@computing
@options.json_option
def command(
    image: str, reference: str, output: str, reading: dict[str, Any], as_json: bool, **settings: Any
) -> None:
    """Map cover fractions from imagery and reference, and validate them.

    \b
    Example:
      fracdask map scene.tif --reference classes.tif --classes 1=roof,2=tree -o out
    """
    echo_outcome(fd.map_fractions(image, reference, output, **settings, **reading), as_json)
