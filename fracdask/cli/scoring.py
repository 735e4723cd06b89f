"""What the commands that score and measure maps share."""

import functools
from typing import Any

import click

from fracdask.cli.options import Classes, Command
from fracdask.cli.printing import echo_json

design_option = click.option(
    "--design",
    type=click.Choice(["random", "stratified"]),
    help="How a sample without weights was drawn.",
)


def map_argument(command: Command) -> Command:
    """Add MAP and the options for reading it, and pass it on opened."""

    @click.argument("map")
    @click.option("--map-classes", type=Classes(), help="The cover of each of the map's codes.")
    @click.option("--map-nodata", type=float, help="The map's code for no data.")
    @functools.wraps(command)
    def wrapper(map: str, map_classes: Any, map_nodata: float | None, **given: Any) -> Any:
        from fracdask.accuracy.maps import open_map

        return command(map=open_map(map, classes=map_classes, nodata=map_nodata), **given)

    return wrapper


def zone_options(command: Command) -> Command:
    """Add ``--zones`` and ``--zone-field``."""
    field = click.option("--zone-field", metavar="COLUMN", help="The column that names the zones.")
    zones = click.option("--zones", metavar="FILE", help="Polygons or a class map to report by.")
    return zones(field(command))


def by_options(command: Command) -> Command:
    """Add ``--by`` and the zone options, and pass ``by``: the arguments of `Accuracy.by`."""

    @click.option("--by", metavar="KEY", help="Also report by year, fold, group or stratum.")
    @zone_options
    @functools.wraps(command)
    def wrapper(by: str | None, zones: str | None, zone_field: str | None, **given: Any) -> Any:
        if by and zones:
            raise click.UsageError("Give --by or --zones, not both.")
        chosen = {"zones": zones, "zone_field": zone_field} if zones else {"key": by} if by else {}
        return command(by=chosen, **given)

    return wrapper


def echo_accuracy(accuracy: Any, by: dict[str, Any], as_json: bool) -> None:
    """Print an `Accuracy` or a `Comparison`, and its breakdown if one is asked for."""
    from fracdask.display import as_text
    from fracdask.workflows.jobs import records

    table = accuracy.by(**by) if by else None
    if as_json:
        breakdown = {} if table is None else {"by": records(table.reset_index())}
        echo_json(accuracy.to_dict() | breakdown)
    else:
        click.echo(f"{accuracy}\n\n{as_text(table)}" if by else accuracy)
