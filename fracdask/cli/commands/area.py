"""``fracdask area``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.printing import echo_json
from fracdask.cli.scoring import design_option, map_argument, zone_options


@click.command("area")
@map_argument
@zone_options
@options.bundled(
    "sampling",
    samples={"metavar": "FILE", "help": "A labelled probability sample, as from 'draw'."},
    field={"metavar": "COLUMN", "help": "Its column with the reference."},
    label={"metavar": "COLUMN", "help": "Take this column as classes."},
    fraction={"type": options.Listed(), "help": "Take these columns as fractions."},
    classes={"type": options.Classes(), "help": "The cover of each class code in the sample."},
    time={"type": options.Listed(), "help": "Its time: a column, two for a period, or a year."},
    crs={"metavar": "CRS", "help": "The CRS of a sample that has none."},
)
@design_option
@click.option("--normalize", is_flag=True, help="Make shares of a raw solution of 'unmix' first.")
@click.option("--level", default=0.95, show_default=True, help="The confidence level.")
@click.option("-o", "--output", metavar="PATH", help="Also write the table here.")
@computing
@options.json_option
def command(
    map: Any, sampling: dict[str, Any], output: str | None, overwrite: bool, as_json: bool,
    **settings: Any,
) -> None:  # fmt: skip
    """Give the area of each cover, by zone and time; with a sample, its interval.

    \b
    Example:
      fracdask area out/fractions.zarr --zones districts.gpkg -o areas.csv
    """
    from fracdask.workflows.jobs import records

    table = fd.area(map, **sampling, **settings)
    table.attrs.clear()
    if output is not None:
        fd.write(table, output, overwrite=overwrite)
    if as_json:
        echo_json(records(table))
    else:
        click.echo(table.to_string(index=False, float_format="{:.3f}".format, na_rep="-"))
