"""``fracdask smooth``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options, smoothing_options
from fracdask.cli.computing import computing
from fracdask.cli.image_options import image_options, images_argument


@click.command("smooth")
@images_argument
@options.output_option("The store or file for the result.")
@smoothing_options.smoothing_options
@click.option("--weights", metavar="FILES", help="A series of weights.  [default: the product's]")
@smoothing_options.index_option
@smoothing_options.water_option
@click.option("--by-year", is_flag=True, help="Write a time step a year, with its values as bands.")
@click.option("--phenology", is_flag=True, help="Write each year's phenology.")
@smoothing_options.start_option
@image_options
@computing
def command(
    images: tuple[str, ...],
    output: str,
    smoothing_settings: dict[str, Any],
    weights: str | None,
    index: str | None,
    water: str | None,
    by_year: bool,
    phenology: bool,
    start: str | None,
    reading: dict[str, Any],
    overwrite: bool,
) -> None:
    """Fill the gaps of a dated series and smooth it.

    \b
    Example:
      fracdask smooth modis/ --method double_logistic -o smoothed.zarr
    """
    if start is not None and not (by_year or phenology):
        raise click.UsageError("--start goes with --by-year or --phenology.")
    series = fd.open_image(images, **reading)
    if index is not None:
        series = fd.index(series, index)
    if water is not None:
        series = fd.mask(series, water, invert=True)
    if weights is not None:
        cropping = {key: reading[key] for key in ("times", "bounds", "region") if key in reading}
        smoothing_settings["weights"] = fd.open_image(weights, **cropping)
    result = fd.smooth(series, **smoothing_settings)
    steps = [fd.by_year] * by_year + [fd.phenology] * phenology
    if steps:
        result = fd.stack(*(step(result, start=start) for step in steps))
    fd.write(result, output, overwrite=overwrite)
