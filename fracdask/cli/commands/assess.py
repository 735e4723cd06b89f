"""``fracdask assess``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.reference_options import reference_options
from fracdask.cli.scoring import by_options, design_option, echo_accuracy, map_argument


@click.command("assess")
@map_argument
@reference_options
@design_option
@by_options
@click.option("--difference", metavar="PATH", help="Write the map of differences here.")
@options.seed_option
@computing
@options.json_option
def command(
    map: Any, referencing: dict[str, Any], by: Any, difference: str | None, overwrite: bool,
    as_json: bool, **settings: Any,
) -> None:  # fmt: skip
    """Score a map against reference, apart from its own training places.

    \b
    Example:
      fracdask assess out/fractions.zarr --reference classes.tif --difference errors.tif
    """
    accuracy = fd.assess(map, **referencing, **settings)
    if difference is not None:
        if accuracy.difference is None:
            raise fd.InputError("--difference needs one raster as --reference.")
        fd.write(accuracy.difference, difference, overwrite=overwrite)
    echo_accuracy(accuracy, by, as_json)
