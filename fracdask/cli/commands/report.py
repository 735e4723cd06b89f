"""``fracdask report``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.image_options import image_options


@click.command("report")
@click.argument("store")
@options.output_option("The HTML file to write.")
@click.option("--image", multiple=True, metavar="FILE", help="The imagery that was mapped.")
@click.option("--model", metavar="FILE", help="The model, to show where it does not apply.")
@click.option("--reference", multiple=True, metavar="FILE", help="Assess the map against this.")
@click.option("--field", metavar="COLUMN", help="The reference's column with the answer.")
@click.option("--title", default="Land-cover fractions", help="The heading.")
@image_options
@computing
def command(
    store: str,
    output: str,
    image: tuple[str, ...],
    model: str | None,
    reference: tuple[str, ...],
    field: str | None,
    title: str,
    reading: dict[str, Any],
    overwrite: bool,
) -> None:
    """Write an HTML report on a finished map.

    \b
    Example:
      fracdask report out/fractions.zarr --image scene.tif --reference check.tif -o report.html
    """
    result = fd.open_store(store)
    fd.report(
        output,
        title=title,
        image=fd.open_image(image, **reading) if image else None,
        map=result,
        model=fd.open_model(model) if model else None,
        accuracy=fd.assess(result, list(reference), field=field) if reference else None,
        areas=None if "quantity" in result else fd.area(result),
        settings={"map": store, "image": image or None, "reference": reference or None, **reading},
        overwrite=overwrite,
    )
