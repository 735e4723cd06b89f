"""``fracdask classify``."""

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


@click.command("classify")
@images_argument
@options.output_option("The folder for the results.")
@reference_options
@learner_option("forest")
@learning_options
@click.option("--folds", default="spatial", show_default=True, help="The kind of folds.")
@click.option("-k", default=5, show_default=True, help="The number of folds.")
@click.option("--applicability", is_flag=True, help="Store where the model applies.")
@zone_options
@options.seed_option
@store_options
@image_options
@computing
@options.json_option
def command(
    images: tuple[str, ...], output: str, referencing: dict[str, Any], as_json: bool,
    **settings: Any,
) -> None:  # fmt: skip
    """Map one class a pixel from imagery and reference, and validate it.

    \b
    Example:
      fracdask classify scene.tif --reference polygons.gpkg --field class --learner vote -o out
    """
    echo_outcome(fd.map_labels(images, folder=output, **referencing, **settings), as_json)
