"""``fracdask predict``."""

import functools
from typing import Any

import click

import fracdask as fd
from fracdask.cli.batches import over_scenes
from fracdask.cli.learning_options import applicability_option, interval_option
from fracdask.cli.options import Command


@click.command("predict")
@click.option("--model", required=True, metavar="FILE", help="A saved model.")
@interval_option
@applicability_option
@over_scenes
def command(model: str, **layers: Any) -> Command:
    """Map a saved model over imagery.

    \b
    Example:
      fracdask predict scene.tif --model out/model.npz -o fractions.zarr
      fracdask predict "tiles/*.tif" --model out/model.npz -o maps/
    """
    return functools.partial(fd.predict, model=fd.open_model(model), **layers)
