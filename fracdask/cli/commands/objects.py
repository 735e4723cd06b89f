"""``fracdask objects``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.image_options import image_options, images_argument
from fracdask.cli.printing import echo_json
from fracdask.cli.reference_options import reference_options
from fracdask.cli.segment_options import segment_options, segmentation


@click.command("objects")
@images_argument
@click.option("--height", metavar="FILE", help="A canopy height model, on any grid.")
@reference_options
@options.output_option("The folder for the results.")
@segment_options
@click.option("--folds", default="spatial", show_default=True, help="The kind of folds.")
@click.option("-k", default=5, show_default=True, help="The number of folds.")
@options.seed_option
@image_options
@computing
@options.json_option
def command(
    images: tuple[str, ...],
    referencing: dict[str, Any],
    output: str,
    segmenting: dict[str, Any],
    reading: dict[str, Any],
    as_json: bool,
    **settings: Any,
) -> None:
    """Segment, fuse with height, compare classifiers, and map their vote.

    k-NN, SVM and forest are each tried on the spectra, on simulated QuickBird bands, and on the
    spectra with height; their vote is the tenth experiment. Segmentation is multiresolution
    unless --method or --size says otherwise.

    \b
    Example:
      fracdask objects scene.tif --height chm.tif --reference plots.gpkg --field cover -o out
    """
    settings["segmentation"] = segmentation(segmenting, reading)
    study = fd.map_objects(
        fd.open_image(images, **reading), folder=output, **referencing, **settings
    )
    if as_json:
        echo_json({**study.to_dict(), "folder": study.folder})
    else:
        click.echo(study)
