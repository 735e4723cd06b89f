"""``fracdask objects``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli.jobs import job
from fracdask.cli.segment_options import segment_options, segmentation


@click.command("objects")
@job
@click.option("--height", metavar="FILE", help="A canopy height model, on any grid.")
@segment_options
def command(
    images: tuple[str, ...], segmenting: dict[str, Any], reading: dict[str, Any], **settings: Any
) -> Any:
    """Segment, fuse with height, compare classifiers, and map their vote.

    k-NN, SVM and forest are each tried on the spectra, on simulated QuickBird bands, and on the
    spectra with height; their vote is the tenth experiment. Segmentation is multiresolution
    unless --method or --size says otherwise.

    \b
    Example:
      fracdask objects scene.tif --height chm.tif --reference plots.gpkg --field cover -o out
    """
    settings["segmentation"] = segmentation(segmenting, reading)
    return fd.map_objects(fd.open_image(images, **reading), **settings)
