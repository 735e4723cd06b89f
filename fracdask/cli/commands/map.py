"""``fracdask map``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.batches import store_options
from fracdask.cli.computing import computing
from fracdask.cli.image_options import image_options, images_argument
from fracdask.cli.learning_options import learner_option, learning_options
from fracdask.cli.printing import echo_outcome
from fracdask.cli.reference_options import reference_options
from fracdask.cli.scoring import zone_options


@click.command("map")
@images_argument
@options.output_option("The folder for the results.")
@reference_options
@learner_option("auto")
@learning_options
@click.option("--folds", default="spatial", show_default=True, help="The kind of folds.")
@click.option("-k", default=5, show_default=True, help="The number of folds.")
@click.option("--interval", type=float, metavar="LEVEL", help="Store intervals, as in 0.9.")
@click.option("--applicability", is_flag=True, help="Store where the model applies.")
@zone_options
@options.seed_option
@store_options
@image_options
@computing
@options.json_option
def command(
    images: tuple[str, ...],
    output: str,
    referencing: dict[str, Any],
    as_json: bool,
    **settings: Any,
) -> None:
    """Map cover fractions from imagery and reference, and validate them.

    \b
    Example:
      fracdask map scene.tif --reference classes.tif --classes 1=roof,2=tree -o out
    """
    echo_outcome(fd.map_fractions(images, folder=output, **referencing, **settings), as_json)
