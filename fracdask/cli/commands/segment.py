"""``fracdask segment``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.image_options import image_options, images_argument
from fracdask.cli.segment_options import segment_options, segmentation


@click.command("segment")
@images_argument
@options.output_option("Ids as .zarr or .tif; or objects and features as .gpkg, .parquet or .csv.")
@segment_options
@image_options
@computing
def command(
    images: tuple[str, ...],
    output: str,
    segmenting: dict[str, Any],
    reading: dict[str, Any],
    overwrite: bool,
) -> None:
    """Cut an image into segments, by SLIC unless --method or --segment-scale says otherwise.

    \b
    Example:
      fracdask segment scene.tif --size 12 -o segments.zarr
      fracdask segment scene.tif --method multiresolution -o objects.gpkg
    """
    from fracdask.workflows.segments import write_segments

    settings = segmentation(segmenting, reading)
    write_segments(fd.open_image(images, **reading), output, overwrite=overwrite, **settings)
