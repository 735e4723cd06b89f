"""The options that say how reference is read, for every command that takes it."""

import functools
from typing import Any

import click

from fracdask.cli.options import Classes, Command, Listed, bundled


def _metres_or_column(text: str) -> float | str:
    return float(text) if text.replace(".", "", 1).removeprefix("-").isdecimal() else text


AREA_OPTIONS: dict[str, dict[str, Any]] = {
    "field": {"metavar": "COLUMN", "help": "The column of vectors or a table with the reference."},
    "classes": {"type": Classes(), "help": "The cover of each class code."},
    "background": {
        "metavar": "NAME",
        "help": "The cover of the ground between footprints, or 'unlabelled'.",
    },
    "within": {"metavar": "FILE", "help": "Polygons outside which all ground is unlabelled."},
    "width": {
        "type": _metres_or_column,
        "metavar": "METRES|COLUMN",
        "help": "The width of lines.",
    },
    "precedence": {
        "type": Listed(),
        "help": "Covers that win where polygons overlap.  [default: the later feature]",
    },
    "min_coverage": {
        "type": click.FloatRange(0, 1),
        "help": "The least labelled share of a pixel that counts.  [default: 1]",
    },
}

_bundle = bundled(
    "referencing",
    reference={
        "multiple": True,
        "required": True,
        "metavar": "[NAME=]FILE",
        "help": "A class map, fraction raster, polygons, lines, points or table. May be repeated.",
    },
    **AREA_OPTIONS,
    label={"metavar": "COLUMN", "help": "Take this column as classes."},
    fraction={"type": Listed(), "help": "Take these columns, or a raster's bands, as fractions."},
    quantity={"type": Listed(), "help": "Take these columns, or a raster's bands, as quantities."},
    reference_nodata={"type": Listed(float), "help": "The codes of unlabelled ground."},
    reference_crs={"metavar": "CRS", "help": "The CRS of reference that has none."},
    xy={"type": Listed(), "metavar": "X,Y", "help": "The columns of a table with the place."},
    time={
        "type": Listed(),
        "help": "The reference's time: a column, two for a period, or a year or date a file.",
    },
    group={"metavar": "COLUMN", "help": "Reference with one value here stays in one fold."},
)


def reference_options(command: Command) -> Command:
    """Add the options of `reference_samples`, and pass them as one dict, ``referencing``."""

    @functools.wraps(command)
    def wrapper(referencing: dict[str, Any], **given: Any) -> Any:
        if len(columns := referencing.pop("xy", ())) not in (0, 2):
            raise click.BadParameter("name two columns, as in lon,lat.", param_hint="--xy")
        options = {name.removeprefix("reference_"): value for name, value in referencing.items()}
        return command(referencing=options | dict(zip("xy", columns, strict=False)), **given)

    return _bundle(wrapper)
