"""``fracdask predict``."""

import functools
from typing import Any

import click

import fracdask as fd
from fracdask.cli.batches import over_scenes
from fracdask.cli.options import Command


@click.command("predict")
@click.option("--model", required=True, metavar="FILE", help="A saved model.")
@click.option("--interval", type=float, help="Add lower and upper at this level, such as 0.9.")
@click.option("--applicability", is_flag=True, help="Mark the pixels that resemble the training.")
@over_scenes
def command(model: str, **layers: Any) -> Command:
    """Map a saved model over imagery.

    \b
    Example:
      fracdask predict scene.tif --model out/model.npz -o fractions.zarr
      fracdask predict "tiles/*.tif" --model out/model.npz -o maps/
    """
    return functools.partial(fd.predict, model=fd.open_model(model), **layers)
