"""The SAMPLES argument of the commands that read a table or a store of samples."""

import functools
from pathlib import Path
from typing import Any

import click

import fracdask as fd
from fracdask.cli.options import Command, Listed, bundled

_bundle = bundled(
    "columns",
    fraction={"type": Listed(), "help": "The columns of cover fractions."},
    quantity={"type": Listed(), "help": "The columns of other quantities."},
    label={"metavar": "COLUMN", "help": "The column of classes."},
    features={"type": Listed(), "help": "The columns to learn from.  [default: other numbers]"},
    x={"metavar": "COLUMN", "help": "The column of eastings or longitudes."},
    y={"metavar": "COLUMN", "help": "The column of northings or latitudes."},
    crs={"metavar": "CRS", "help": "The CRS of x and y."},
    time={"type": Listed(), "help": "The column of years or dates, or two for a period."},
    group={"metavar": "COLUMN", "help": "Samples with one value here stay in one fold."},
)


def samples_argument(command: Command) -> Command:
    """Add SAMPLES and the options that name a table's columns, and pass the samples on opened."""

    @functools.wraps(command)
    def wrapper(samples: str, columns: dict[str, Any], **given: Any) -> Any:
        if Path(samples).suffix.lower() != ".zarr":
            return command(samples=fd.open_samples(samples, **columns), **given)
        if columns:
            raise click.UsageError(f"--{next(iter(columns))} is for tables; a store needs none.")
        return command(samples=fd.open_store(samples), **given)

    return click.argument("samples")(_bundle(wrapper))
