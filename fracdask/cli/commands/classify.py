"""``fracdask classify``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli.jobs import job, mapping_options
from fracdask.cli.learning_options import applicability_option


@click.command("classify")
@job
@mapping_options("forest")
@applicability_option
def command(images: tuple[str, ...], **settings: Any) -> Any:
    """Map one class a pixel from imagery and reference, and validate it.

    \b
    Example:
      fracdask classify scene.tif --reference polygons.gpkg --field class --learner vote -o out
    """
    return fd.map_labels(images, **settings)
