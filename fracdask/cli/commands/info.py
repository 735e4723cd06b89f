"""``fracdask info``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.image_options import image_options
from fracdask.cli.printing import echo_json
from fracdask.errors import listing


@click.command("info")
@click.argument("file")
@image_options
@options.json_option
def command(file: str, reading: dict[str, Any], as_json: bool) -> None:
    """Say what a file holds, and what is assumed on reading it.

    \b
    Example:
      fracdask info scene.tif
    """
    facts = fd.info(file, **reading)
    if as_json:
        echo_json(facts)
        return
    for name, value in facts.items():
        if isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        for line in value if name == "applied" else [value]:
            click.echo(f"{name:<12}{listing(line) if isinstance(line, list) else line}")
