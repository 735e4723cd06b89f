"""What the commands that map a method over scenes have in common."""

import functools
from typing import Any

import click

from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.image_options import image_options, images_argument
from fracdask.cli.options import Command

store_options = options.bundled(
    "writing",
    compact={"is_flag": True, "default": None, "help": "Store fractions as 16-bit integers."},
    overviews={"is_flag": True, "default": None, "help": "Add reduced copies for viewing."},
)


def over_scenes(command: Command) -> Command:
    """Make a batch command of a function that returns ``method(image) -> map``.

    Adds ``IMAGE...``, ``-o`` and the options for reading, storing and computing, and handles them.
    """

    @images_argument
    @options.output_option("One store or file for all images, or a folder for a store each.")
    @store_options
    @image_options
    @computing
    @functools.wraps(command)
    def wrapper(
        images: tuple[str, ...],
        output: str,
        writing: dict[str, Any],
        reading: dict[str, Any],
        overwrite: bool,
        **own: Any,
    ) -> None:
        from fracdask.workflows.batches import map_scenes

        batch = map_scenes(
            images, command(**own), output, reading=reading, overwrite=overwrite, **writing
        )
        if batch.written != [output] or batch.failed:
            click.echo(batch)
        if batch.failed:
            raise click.exceptions.Exit(1 if batch.written or batch.skipped else 2)

    return wrapper
