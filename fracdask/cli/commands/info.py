"""``fracdask info``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.image_options import image_options
from fracdask.cli.printing import echo_json
from fracdask.errors import listing


@click.command("info")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@image_options
@options.json_option
def command(files: tuple[str, ...], reading: dict[str, Any], as_json: bool) -> None:
    """Say what a file holds, and what is assumed on reading it.

    FILE is imagery, a product, a class map, a store, a spectral library, vectors, a table or a
    model. Several files are described as the one image that they make.

    \b
    Example:
      fracdask info scene.tif
    """
    facts = fd.info(files, **reading)
    if as_json:
        echo_json(facts)
        return
    for name, value in facts.items():
        if name == "dates" and len(value) > 2:
            value = f"{len(value)} from {value[0]} to {value[-1]}"
        for line in value if name == "applied" else [value]:
            click.echo(f"{name:<12}{_spelled(line)}")


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return listing((f"{key}={item}" for key, item in value.items()), most=40)
    if isinstance(value, list):
        return listing(map(_spelled, value), most=13)
    return "none" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)
