"""``fracdask series``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options, smoothing_options
from fracdask.cli.batches import store_options
from fracdask.cli.computing import computing
from fracdask.cli.image_options import image_options, images_argument
from fracdask.cli.learning_options import learner_option, learning_options
from fracdask.cli.printing import echo_json
from fracdask.cli.reference_options import reference_options
from fracdask.cli.scoring import zone_options


def _named(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, list[str]]:
    sources: dict[str, list[str]] = {}
    for entry in given:
        name, _equals, path = entry.partition("=")
        if not name or not path:
            raise click.BadParameter(f"'{entry}' is not NAME=FILES, as in lights=dmsp/.")
        sources.setdefault(name, []).append(path)
    return sources


@click.command("series")
@images_argument
@options.output_option("The folder for the results.")
@reference_options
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
@zone_options
@learner_option("forest")
@learning_options
@click.option("--folds", default="spatial", show_default=True, help="The kind of folds.")
@click.option("-k", default=5, show_default=True, help="The number of folds.")
@options.seed_option
@store_options
@image_options
@computing
@options.json_option
def command(
    images: tuple[str, ...],
    output: str,
    referencing: dict[str, Any],
    smoothing_settings: dict[str, Any],
    as_json: bool,
    **settings: Any,
) -> None:
    """Map every year of a dated series, with accuracy, areas and trends.

    \b
    Example:
      fracdask series modis/ --reference labels.csv --fraction impervious \\
          --time year --design random -o out
    """
    study = fd.map_series(
        images, folder=output, smoothing=smoothing_settings, **referencing, **settings
    )
    if as_json:
        echo_json(study.to_dict())
    else:
        click.echo(study)
