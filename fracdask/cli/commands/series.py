"""``fracdask series``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options, smoothing_options
from fracdask.cli.jobs import job, mapping_options


def _named(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, list[str]]:
    sources: dict[str, list[str]] = {}
    for entry in given:
        name, _equals, path = entry.partition("=")
        if not name or not path:
            raise click.BadParameter(f"'{entry}' is not NAME=FILES, as in lights=dmsp/.")
        sources.setdefault(name, []).append(path)
    return sources


@click.command("series")
@job
@click.option(
    "--design",
    type=click.Choice(["random"]),
    help="The reference is a simple random sample of places: correct areas and trends with it.",
)
@smoothing_options.smoothing_options
@smoothing_options.start_option
@smoothing_options.index_option
@smoothing_options.water_option
@click.option(
    "--features",
    type=click.Choice(["values", "summary", "statistics"]),
    default="values",
    show_default=True,
    help="A year's smoothed values, four indices of them, or statistics of the scenes.",
)
@click.option(
    "--extra", multiple=True, metavar="NAME=FILES", callback=_named, help="Stack another sensor."
)
@click.option("--cover", help="The cover for --thresholds and --never-shrink.")
@click.option(
    "--thresholds",
    type=options.Listed(float),
    default="0.25,0.5,0.75",
    show_default=True,
    help="Shares of the cover to train classifiers at; '' for none.",
)
@click.option("--never-shrink", is_flag=True, help="Let the cover not fall from year to year.")
@mapping_options("forest")
def command(images: tuple[str, ...], smoothing_settings: dict[str, Any], **settings: Any) -> Any:
    """Map every year of a dated series, with accuracy, areas and trends.

    \b
    Example:
      fracdask series modis/ --reference labels.csv --fraction impervious \\
          --time year --design random -o out
    """
    return fd.map_series(images, smoothing=smoothing_settings, **settings)
