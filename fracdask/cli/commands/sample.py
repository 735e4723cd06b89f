"""``fracdask sample``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.image_options import image_options, images_argument
from fracdask.cli.reference_options import reference_options


@click.command("sample")
@images_argument
@options.output_option("The table or store to write.")
@reference_options
@click.option(
    "--answer",
    type=click.Choice(["fraction", "label"]),
    help="What classes become.  [default: fractions from areas, labels from points]",
)
@click.option("-n", default=100_000, show_default=True, help="The most samples to keep.")
@options.seed_option
@image_options
@computing
def command(
    images: tuple[str, ...], output: str, referencing: dict[str, Any], reading: dict[str, Any],
    overwrite: bool, **settings: Any,
) -> None:  # fmt: skip
    """Take the imagery's values where there is reference, as a training table.

    \b
    Example:
      fracdask sample scene.tif --reference plots.gpkg --field class -o samples.csv
    """
    from fracdask.reference.sources import reference_samples

    samples = reference_samples(fd.open_image(images, **reading), **referencing, **settings)
    fd.write(samples, output, overwrite=overwrite)
