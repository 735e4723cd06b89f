"""``fracdask map``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli.jobs import job, mapping_options
from fracdask.cli.learning_options import applicability_option, interval_option


@click.command("map")
@job
@mapping_options("auto")
@interval_option
@applicability_option
def command(images: tuple[str, ...], **settings: Any) -> Any:
    """Map cover fractions from imagery and reference, and validate them.

    \b
    Example:
      fracdask map scene.tif --reference classes.tif --classes 1=roof,2=tree -o out
    """
    return fd.map_fractions(images, **settings)
