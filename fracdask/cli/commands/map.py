"""``fracdask map``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli.jobs import applicability_option, job, mapping_options


@click.command("map")
@job
@mapping_options("auto")
@click.option("--interval", type=float, metavar="LEVEL", help="Store intervals, as in 0.9.")
@applicability_option
def command(images: tuple[str, ...], **settings: Any) -> Any:
    """Map cover fractions from imagery and reference, and validate them.

    \b
    Example:
      fracdask map scene.tif --reference classes.tif --classes 1=roof,2=tree -o out
    """
    return fd.map_fractions(images, **settings)
