"""The commands that prepare dated scenes, and that find their breaks."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.help import grouped_command
from fracdask.cli.options import image_options, images_argument
from fracdask.cli.printing import echo_json
from fracdask.cli.running import computing

_output_option = options.output_option("The store or file for the result.")
# How a series and its weights are read alike.
_PLACING = {"times", "bounds", "region", "all_touched", "crs"}


@grouped_command("features", first=["indices", "statistics", "period"])
@images_argument
@_output_option
@options.recipe_options
@click.option(
    "--period",
    default="year",
    show_default=True,
    help="Of the statistics: year, quarter, month, all, or a number of days.",
)
@options.start_option
@image_options
@computing
def features_command(
    images: Any,
    output: str,
    recipe: dict[str, Any],
    reading: dict[str, Any],
    overwrite: bool,
    **timing: Any,
) -> None:
    """Derive indices, statistics over time and neighbourhoods.

    A model that is trained on the store takes raw scenes.

    \b
    Example:
      fracdask features scenes/ --indices NDVI,TCW --months 5-9 -o features.zarr
    """
    result = fd.features(fd.open_image(images, **reading), **recipe, **timing)
    fd.write(result, output, overwrite=overwrite)


@grouped_command("normalize")
@images_argument
@_output_option
@click.option(
    "--like",
    metavar="FILE|YEAR",
    help="The scene, read with the same options, or the year to match.  [default: the clearest]",
)
@options.start_option
@image_options
@computing
@options.json_option
def normalize_command(
    images: Any,
    output: str,
    like: str | None,
    start: str | None,
    reading: dict[str, Any],
    overwrite: bool,
    as_json: bool,
) -> None:
    """Bring a scene, or each year of a series, to another's radiometry, and print the gains.

    \b
    Example:
      fracdask normalize 2024.tif --like 2019.tif -o 2024_normalized.tif
    """
    from fracdask.display import records
    from fracdask.series.normalization import normalized
    from fracdask.series.years import YearStart

    target: Any = like
    if like is not None and not like.replace("-", "").isdecimal():
        target = fd.open_image(like, **{key: reading[key] for key in reading.keys() - {"times"}})
    result, gains = normalized(fd.open_image(images, **reading), target, YearStart.parse(start))
    fd.write(result, output, overwrite=overwrite)
    if as_json:
        echo_json(records(gains))
    else:
        click.echo(gains.to_string(index=False, float_format="{:.4f}".format))


@grouped_command("smooth", first=["method", "index"])
@images_argument
@_output_option
@options.smoothing_options
@click.option("--weights", metavar="FILES", help="A series of weights.  [default: the product's]")
@options.index_option
@options.water_option
@click.option("--by-year", is_flag=True, help="Write a time step a year, with its values as bands.")
@click.option("--phenology", is_flag=True, help="Write each year's phenology.")
@options.start_option
@image_options
@computing
def smooth_command(
    images: Any,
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
        cropping = {key: reading[key] for key in reading.keys() & _PLACING}
        smoothing_settings["weights"] = fd.open_image(weights, **cropping)
    result = fd.smooth(series, **smoothing_settings)
    steps = [step for step, wanted in ((fd.by_year, by_year), (fd.phenology, phenology)) if wanted]
    if steps:
        result = fd.stack(*(step(result, start=start) for step in steps))
    fd.write(result, output, overwrite=overwrite)


@grouped_command("breaks")
@images_argument
@_output_option
@options.index_option
@image_options
@computing
def breaks_command(
    images: Any, output: str, index: str | None, reading: dict[str, Any], overwrite: bool
) -> None:
    """Find the date and size of each pixel's largest lasting step, in scenes or in a dated map.

    \b
    Examples:
      fracdask breaks scenes/ --index NDMI -o breaks.zarr
      fracdask breaks study/fractions.zarr -o breaks.tif
    """
    from fracdask.io.stores.store_reader import is_store

    stored = isinstance(images, tuple) and len(images) == 1 and is_store(images[0])
    series = fd.open_store(*images) if stored and not reading else fd.open_image(images, **reading)
    series = series if index is None else fd.index(series, index)
    fd.write(fd.breaks(series), output, overwrite=overwrite)
