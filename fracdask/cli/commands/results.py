"""The commands that describe, score, measure and export results."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.help import grouped_command
from fracdask.cli.options import (
    by_options,
    design_option,
    image_options,
    map_argument,
    model_option,
    reference_options,
    zone_options,
)
from fracdask.cli.printing import echo_accuracy, echo_json
from fracdask.cli.running import computing
from fracdask.errors import listing

_sample_options = options.bundled(
    "sampling",
    samples={"metavar": "FILE", "help": "A labelled probability sample, as from 'draw'."},
    field={"metavar": "COLUMN", "help": "Its column with the reference."},
    label={"metavar": "COLUMN", "help": "Take this column as classes."},
    fraction={"type": options.Listed(), "help": "Take these columns as fractions."},
    classes={"type": options.Classes(), "help": "The cover of each class code in the sample."},
    merge=options.MERGE,
    time={"type": options.Listed(), "help": "Its time: a column, two for a period, or a year."},
    crs={"metavar": "CRS", "help": "The CRS of a sample that has none."},
)


@grouped_command("info")
@options.imagery(click.argument("images", metavar="FILE...", nargs=-1))
@image_options
@options.json_option
def info_command(images: Any, reading: dict[str, Any], as_json: bool) -> None:
    """Say what a file holds, and what is assumed on reading it.

    FILE is imagery, a product, a class map, a store, a spectral library, vectors, a table or a
    model. Several files are described as the one image that they make.

    \b
    Example:
      fracdask info scene.tif
    """
    facts = fd.info(images, **reading)
    if as_json:
        echo_json(facts)
        return
    for name, value in facts.items():
        if name == "dates" and len(value) > 2:
            value = f"{len(value)} from {value[0]} to {value[-1]}"
        for line in value if name == "applied" else [value]:
            click.echo(f"{name:<12}{_fact_text(line)}")


def _fact_text(value: Any) -> str:
    if isinstance(value, dict):
        return listing((f"{key}={item}" for key, item in value.items()), most=40)
    if isinstance(value, list):
        return listing(map(_fact_text, value), most=13)
    return "none" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


@grouped_command("assess", first=["field", "classes", "design"])
@map_argument
@reference_options
@design_option
@model_option
@by_options
@click.option("--difference", metavar="PATH", help="Write the map of differences here.")
@options.seed_option
@computing
@options.json_option
def assess_command(
    map: Any,
    referencing: dict[str, Any],
    by: Any,
    difference: str | None,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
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


_level_option = click.option(
    "--level", default=0.95, show_default=True, help="The confidence level."
)
_table_option = click.option(
    "-o", "--output", metavar="PATH", help="Also write the table; a .gpkg has the zones' polygons."
)


@grouped_command("area", first=["zones", "samples"])
@map_argument
@zone_options
@_sample_options
@design_option
@model_option
@click.option("--normalize", is_flag=True, help="Make shares of a raw solution of 'unmix' first.")
@_level_option
@_table_option
@computing
@options.json_option
def area_command(
    map: Any,
    sampling: dict[str, Any],
    output: str | None,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Return the area of each cover, by zone and time; with a sample, its interval.

    \b
    Example:
      fracdask area out/fractions.zarr --zones districts.gpkg -o areas.csv
    """
    _show_areas("areas", fd.area(map, **sampling, **settings), output, overwrite, as_json)


def _show_areas(kind: str, table: Any, output: str | None, overwrite: bool, as_json: bool) -> None:
    from fracdask.display import records
    from fracdask.view.findings import Findings

    table.attrs.pop("replicates", None)
    if output is not None:
        fd.write(table, output, overwrite=overwrite)
    if as_json:
        echo_json(records(table))
    else:
        click.echo(Findings(**{kind: table}))


@grouped_command("change", first=["start", "end", "zones", "samples"])
@map_argument
@click.option("--start", metavar="WHEN", help="A year or a date of the map.  [default: the first]")
@click.option("--end", metavar="WHEN", help="Likewise.  [default: the last]")
@zone_options
@_sample_options
@design_option
@model_option
@_level_option
@_table_option
@computing
@options.json_option
def change_command(
    map: Any,
    sampling: dict[str, Any],
    output: str | None,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Return the area that changed between two dates; with a sample, its interval.

    \b
    Example:
      fracdask change study/fractions.zarr --start 2001 --end 2013 --samples points.gpkg
    """
    _show_areas("change", fd.area_change(map, **sampling, **settings), output, overwrite, as_json)


@grouped_command("draw", first=["n", "points"])
@map_argument
@options.output_option("The points to write, as .gpkg, .csv or .parquet.")
@click.option("-n", type=int, help="The number of pixels.  [default: by --standard-error]")
@click.option(
    "--purpose",
    type=click.Choice(["assess", "train"]),
    default="assess",
    show_default=True,
    help="With train, MAP may be an image, and the pixels are those that teach a model most.",
)
@options.merge_option
@click.option(
    "--standard-error", default=0.02, show_default=True, help="The goal for overall accuracy."
)
@click.option(
    "--change",
    type=options.Listed(),
    help="Two years or dates: stratify by the change between them.",
)
@click.option("--points", type=int, help="A grid of so many by so many points in each pixel.")
@click.option(
    "--allocation",
    type=click.Choice(["balanced", "proportional", "equal"]),
    default="balanced",
    show_default=True,
    help="How they are shared among the strata.",
)
@options.seed_option
@computing
def draw_command(
    map: Any,
    output: str,
    n: int | None,
    standard_error: float,
    merge: Any,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Draw a stratified random sample of a map's pixels, to label for 'area' and 'assess'.

    \b
    Example:
      fracdask draw out/fractions.zarr -n 500 -o points.gpkg
      fracdask draw scene.tif --purpose train -n 100 -o to-label.gpkg
    """
    if settings["purpose"] == "train" and (n is None or merge):
        raise click.UsageError("--purpose train needs -n, and takes no --merge.")
    map = fd.group_covers(map, merge) if merge else map
    n = fd.sample_size(map, standard_error=standard_error) if n is None else n
    fd.write(fd.draw(map, n, **settings), output, overwrite=overwrite)


@grouped_command("report", first=["images", "reference"])
@click.argument("store")
@options.output_option("The HTML file to write.")
@options.imagery(
    click.option(
        "--image", "images", multiple=True, metavar="FILE", help="The imagery that was mapped."
    ),
    required=False,
)
@click.option("--model", metavar="FILE", help="The model, to show where it does not apply.")
@click.option("--reference", multiple=True, metavar="FILE", help="Assess the map against this.")
@click.option("--field", metavar="COLUMN", help="The reference's column with the answer.")
@click.option("--title", default="Land-cover fractions", help="The heading.")
@image_options
@computing
def report_command(
    store: str,
    output: str,
    images: Any,
    model: str | None,
    reference: tuple[str, ...],
    field: str | None,
    title: str,
    reading: dict[str, Any],
    overwrite: bool,
) -> None:
    """Write an HTML report on a finished map.

    \b
    Example:
      fracdask report out/fractions.zarr --image scene.tif --reference check.tif -o report.html
    """
    result = fd.open_store(store)
    fd.report(
        output,
        title=title,
        image=fd.open_image(images, **reading) if images else None,
        map=result,
        model=fd.open_model(model) if model else None,
        accuracy=fd.assess(result, list(reference), field=field) if reference else None,
        areas=None if "quantity" in result else fd.area(result),
        settings={"map": store, "image": images or None, "reference": reference or None, **reading},
        overwrite=overwrite,
    )


@grouped_command("export")
@click.argument("store")
@options.output_option("A .tif, .nc, .csv, .xlsx, .parquet, .gpkg, .sli or .zarr.")
@click.option(
    "--layers",
    type=options.Listed(),
    help="The layers to write.  [default: all; for a GeoTIFF, the answer]",
)
@click.option("--percent", is_flag=True, help="Write a GeoTIFF's shares as whole percent.")
@click.option(
    "--training-locations",
    is_flag=True,
    help="Publish where the model was trained, in a .tif or .nc.",
)
@options.merge_option
@computing
def export_command(store: str, output: str, merge: Any, **settings: Any) -> None:
    """Copy a store to a file that other tools open.

    \b
    Example:
      fracdask export out/fractions.zarr -o fractions.tif
    """
    stored = fd.open_store(store)
    fd.write(fd.group_covers(stored, merge) if merge else stored, output, **settings)
