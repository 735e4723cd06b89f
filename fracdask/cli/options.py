"""Options that several commands share. They carry the names of the functions' keywords."""

import ast
import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import fracdask as fd
from fracdask.cli.help import Bundled
from fracdask.errors import InputError
from fracdask.models.learners.registry import LEARNERS
from fracdask.options import without_none
from fracdask.spellings import parsed_classes, parsed_groups

Command = Callable[..., Any]


class Listed(click.ParamType):
    """Values separated by commas."""

    def __init__(self, item: type = str) -> None:
        self.item, self.name = item, "a,b,..."

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return [self.item(part.strip()) for part in value.split(",") if part.strip()]
        except ValueError:
            self.fail(f"'{value}' is not a list of numbers separated by commas.", param, ctx)


class Classes(click.ParamType):
    """A legend, as in ``1=roof,2=tree``, or new names, as in ``roof=sealed,road=sealed``."""

    name = "1=roof,2=tree"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return parsed_classes(value)
        except InputError as error:
            self.fail(str(error), param, ctx)


def _option(name: str, negatable: bool = False, **settings: Any) -> Callable[[Command], Command]:
    if negatable:
        return click.option(f"--{name}/--no-{name}", default=None, **settings)
    return click.option(f"--{name}", **settings)


def bundled(
    keyword: str, prefix: str = "", /, **options: dict[str, Any]
) -> Callable[[Command], Command]:
    """Add options, and pass those that were given to the command as one dict, ``keyword``.

    Each has the settings of `click.option`; with ``negatable`` it is a flag with a ``--no-`` form.
    A ``prefix`` begins their names on the command line, but not in the dict.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**given: Any) -> Any:
            values = {name: given.pop(prefix + name) for name in options}
            return command(**given, **{keyword: without_none(values)})

        decorated: Command = wrapper
        for name, settings in reversed(options.items()):
            flag = (prefix + name).replace("_", "-")
            decorated = _option(flag, cls=Bundled, subject=keyword, **settings)(decorated)
        return decorated

    return decorate


def output_option(help: str) -> Callable[[Command], Command]:
    """Add the required ``-o``."""
    return click.option("-o", "--output", required=True, metavar="PATH", help=help)


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
title_option = click.option("--title", help="The heading of the report.")
seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="Seeds all that is random."
)

_search_bundle = bundled(
    "searching",
    catalog={"metavar": "URL", "help": "Take the scenes from this STAC API, in place of files."},
    collection={"type": Listed(), "help": "The catalogue's collection, or several."},
    dates={
        "metavar": "FIRST/LAST",
        "help": "The years, months or days to search, as in 2019/2024.",
    },
    max_cloud={"type": float, "metavar": "PERCENT", "help": "Leave out scenes with more cloud."},
)


def imagery(
    parameter: Callable[[Command], Command], *, required: bool = True
) -> Callable[[Command], Command]:
    """Add a parameter ``images`` for files, and the options that search a catalogue instead.

    The command gets ``images`` as `open_image` takes them. `image_options` must follow.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(images: tuple[str, ...], searching: dict[str, Any], **given: Any) -> Any:
            if not searching:
                if required and not images:
                    raise click.UsageError("Give the files to read, or --catalog and --collection.")
                return command(images=images, **given)
            if images or not {"catalog", "collection"} <= searching.keys():
                raise click.UsageError("A search takes --catalog and --collection, and no files.")
            if given["bounds"] and not given["crs"]:
                given["crs"] = "EPSG:4326"
            place = {name: given[name] for name in ("bounds", "region", "crs")}
            return command(images=fd.search(**searching, **place), **given)

        return parameter(_search_bundle(wrapper))

    return decorate


images_argument = imagery(click.argument("images", metavar="IMAGE...", nargs=-1))


image_options = bundled(
    "reading",
    bands={"type": Listed(), "help": "Bands to keep, by name or by number from 1."},
    names={"type": Listed(), "help": "Names for the bands."},
    wavelengths={"type": Listed(float), "help": "Centre wavelengths of the bands."},
    nodata={"type": float, "help": "The image's no-data value."},
    scale={"type": float, "help": "Multiplies stored values, in place of the file's factor."},
    offset={"type": float, "help": "Is added after scaling."},
    resolution={"type": float, "help": "The sensor's native pixel size in metres."},
    times={"metavar": "FILE|a,b,...", "help": "Dates of the files or bands, or a file of them."},
    bounds={"type": Listed(float), "metavar": "W,S,E,N", "help": "Crop to these coordinates."},
    region={"metavar": "FILE", "help": "Crop to these polygons, and leave out all outside them."},
    all_touched={
        "negatable": True,
        "help": "Keep every pixel that --region reaches into.  [default: in a job with --zones]",
    },
    crs={"help": "The CRS of a file that has none, or of --bounds."},
    keep_clouds={"is_flag": True, "default": None, "help": "Do not apply a product's cloud mask."},
    exclude={
        "type": Listed(),
        "help": "The flags to mask: cloud, cirrus, shadow, haze, snow, water, saturation.  "
        "[default: cloud,shadow]",
    },
    cloud_buffer={"type": float, "metavar": "METRES", "help": "Widen cloud and shadow by this."},
    quality={"metavar": "BAND", "help": "The band of the image that holds its mask."},
    chunks={"type": int, "help": "The side of a chunk in pixels."},
)


def _metres_or_column(text: str) -> float | str:
    return float(text) if text.replace(".", "", 1).removeprefix("-").isdecimal() else text


def _groups(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Any:
    try:
        return parsed_groups(given) or None
    except InputError as error:
        raise click.BadParameter(str(error)) from None


MERGE: dict[str, Any] = {
    "multiple": True,
    "metavar": "NAME=A+B",
    "callback": _groups,
    "help": "Join covers into one. May be repeated.",
}
merge_option = click.option("--merge", **MERGE)

AREA_OPTIONS: dict[str, dict[str, Any]] = {
    "field": {"metavar": "COLUMN", "help": "The column of vectors or a table with the reference."},
    "classes": {"type": Classes(), "help": "The cover of each class code."},
    "merge": MERGE,
    "background": {
        "metavar": "NAME",
        "help": "The cover of the ground between footprints, or 'unlabelled'.",
    },
    "within": {"metavar": "FILE", "help": "Polygons outside which all ground is unlabelled."},
    "width": {"type": _metres_or_column, "metavar": "METRES|COLUMN", "help": "The width of lines."},
    "precedence": {
        "type": Listed(),
        "help": "Covers that win where polygons overlap.  [default: the later feature]",
    },
    "min_coverage": {
        "type": click.FloatRange(0, 1),
        "help": "The least labelled share of a pixel that counts.  [default: 1]",
    },
}

_reference_bundle = bundled(
    "referencing",
    reference={
        "multiple": True,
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
        "help": "The reference's time: a column, two for a period, a year or date a file, or all.",
    },
    group={"metavar": "COLUMN", "help": "Reference with one value here stays in one fold."},
)


def reference_options(command: Command) -> Command:
    """Add the options of `reference_samples`, and pass them as one dict, ``referencing``."""

    @functools.wraps(command)
    def wrapper(referencing: dict[str, Any], **given: Any) -> Any:
        if not referencing["reference"] and "library" not in given:
            raise click.MissingParameter(param_type="option", param_hint="'--reference'")
        if len(columns := referencing.pop("xy", ())) not in (0, 2):
            raise click.BadParameter("name two columns, as in lon,lat.", param_hint="--xy")
        options = {name.removeprefix("reference_"): value for name, value in referencing.items()}
        return command(referencing=options | dict(zip("xy", columns, strict=False)), **given)

    return _reference_bundle(wrapper)


_table_bundle = bundled(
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
    def wrapper(samples: str, columns: dict[str, Any], merge: Any, **given: Any) -> Any:
        if Path(samples).suffix.lower() != ".zarr":
            opened = fd.open_samples(samples, **columns)
        elif columns:
            raise click.UsageError(f"--{next(iter(columns))} is for tables; a store needs none.")
        else:
            opened = fd.open_store(samples)
        return command(samples=fd.group_covers(opened, merge) if merge else opened, **given)

    return click.argument("samples")(_table_bundle(merge_option(wrapper)))


class Setting(click.ParamType):
    """A parameter and its value, as in ``C=10``. What is no Python literal is text."""

    name = "NAME=VALUE"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        name, _, text = (part.strip() for part in value.partition("="))
        if not name or not text:
            self.fail(f"'{value}' is not NAME=VALUE, as in n_estimators=500.", param, ctx)
        with contextlib.suppress(ValueError, SyntaxError):
            return name, ast.literal_eval(text)
        return name, text


_learning_bundle = bundled(
    "learning",
    param={"type": Setting(), "multiple": True, "help": "Set a parameter of the learner."},
    tune={"type": click.IntRange(0), "help": "Try this many random settings, on spatial folds."},
    select={"is_flag": True, "default": None, "help": "Use only the bands that help a forest."},
    regions={"metavar": "FILE", "help": "Polygons or a class map: one model for each region."},
    region_field={"metavar": "COLUMN", "help": "The column that names the regions."},
)
_NOT_PARAMETERS = {
    *("samples", "learner", "seed", "validated"),
    *("folds", "k", "repeats", "buffer", "optimism"),
}


def interval_option(default: str | None) -> Callable[[Command], Command]:
    """Add ``--interval``, and ``--no-interval`` where there is a default; pass ``interval``."""
    shown = "  [default: 0.9]" if default else ""
    level = click.option(
        "--interval", type=float, metavar="LEVEL", help=f"Map intervals at this level.{shown}"
    )
    off = click.option("--no-interval", is_flag=True, hidden=not default, help="Map no intervals.")

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(interval: float | None, no_interval: bool, **given: Any) -> Any:
            if no_interval and interval is not None:
                raise click.UsageError("Give --interval or --no-interval, not both.")
            unasked = None if no_interval else default
            return command(interval=unasked if interval is None else interval, **given)

        return level(off(wrapper))

    return decorate


layer_options = bundled(
    "layering",
    applicability={
        "negatable": True,
        "help": "Mark the pixels that resemble the training.  [default: in whole jobs]",
    },
    layers={"type": Listed(), "help": "Further output layers, by name."},
)


def feature_step_options(*, in_job: bool) -> Callable[[Command], Command]:
    """Add ``--align`` and ``--neighbourhood``, which only whole jobs have on by default."""

    def steps(_: click.Context, __: click.Parameter, given: list[str]) -> list[str] | str | None:
        return None if given == ["none"] else "auto" if given == ["auto"] else given

    align = click.option(
        "--align/--no-align",
        default=in_job,
        show_default=True,
        help="Undo a clear displacement of the imagery against the reference.",
    )
    neighbourhood = click.option(
        "--neighbourhood",
        type=Listed(),
        default="auto" if in_job else "none",
        show_default=True,
        callback=steps,
        help="Features of each pixel's surroundings, as in mean5,glcm7; or auto, or none.",
    )
    return lambda command: align(neighbourhood(command))


def fold_options(command: Command) -> Command:
    """Add ``--folds`` and ``-k``."""
    kinds = "spatial, blocks, group, place, buffered, year, holdout or random."
    count = click.option("-k", "--k", default=5, show_default=True, help="The number of folds.")
    return click.option("--folds", default="spatial", show_default=True, help=kinds)(count(command))


learner_option = click.option(
    "--learner",
    help=f"{', '.join(LEARNERS)}.  "
    "[default: auto for fractions, forest for quantities, binned_forest for labels and in "
    "'series', vote in 'objects']",
)


def learning_options(command: Command) -> Command:
    """Add the options that `train` and `validate` share, as one dict, ``learning``."""

    @functools.wraps(command)
    def wrapper(learning: dict[str, Any], **given: Any) -> Any:
        params = dict(learning.pop("param", ()))
        if taken := sorted(_NOT_PARAMETERS & params.keys()):
            raise click.BadParameter(f"{taken[0]} is no learner's parameter.", param_hint="--param")
        return command(learning=params | learning, **given)

    return _learning_bundle(wrapper)


design_option = click.option(
    "--design",
    type=click.Choice(["random", "stratified"]),
    help="How a sample without weights was drawn.",
)


model_option = click.option(
    "--model", metavar="FILE", help="The map's model, if the map is a GeoTIFF or NetCDF export."
)


def map_argument(command: Command) -> Command:
    """Add MAP and the options for reading it, and pass it on opened."""

    @click.argument("map")
    @click.option("--map-classes", type=Classes(), help="The cover of each of the map's codes.")
    @click.option("--map-nodata", type=float, help="The map's code for no data.")
    @functools.wraps(command)
    def wrapper(map: str, map_classes: Any, map_nodata: float | None, **given: Any) -> Any:
        from fracdask.reference.sources import open_map

        if given.get("purpose") == "train" and map_classes is None and map_nodata is None:
            return command(map=map, **given)  # it may be an image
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


segment_options = bundled(
    "segmenting",
    method={"type": click.Choice(["slic", "multiresolution"]), "help": "How to segment."},
    size={"type": int, "help": "SLIC: a segment's side in pixels.  [default: 10]"},
    segment_scale={
        "type": Listed(float),
        "help": "Multiresolution: the scale, or three or more to choose from.  [default: chosen]",
    },
    compactness={"type": float, "help": "[default: 10 for SLIC, else 0.5]"},
    shape={"type": float, "help": "Multiresolution: the share of shape against colour."},
    distance={
        "type": click.Choice(["euclidean", "manhattan", "angle", "hellinger"]),
        "help": "SLIC: how spectra are compared.",
    },
    weights={"type": Listed(float), "help": "A weight for each band."},
)


def segmentation(segmenting: dict[str, Any], reading: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords of `segment`, where ``scale`` is the segmentation's, not the image's."""
    if reading.get("scale", 0) > 1 and not {"segment_scale", "size"} & segmenting.keys():
        raise click.UsageError(
            f"--scale {reading['scale']:g} would multiply the image's values. The segmentation's "
            "scale is --segment-scale; to multiply as well, give that or --size too."
        )
    return {name.removeprefix("segment_"): value for name, value in segmenting.items()}


smoothing_options = bundled(
    "smoothing_settings",
    method={
        "type": click.Choice(["whittaker", "double_logistic", "savgol", "linear"]),
        "help": "The smoother.  [default: whittaker]",
    },
    smoothing={"type": float, "help": "Whittaker's penalty.  [default: tuned for each pixel]"},
    window={"type": int, "help": "The odd number of dates in savgol's window."},
    order={"type": int, "help": "The degree of savgol's polynomial.  [default: 2]"},
    seasons={"type": int, "help": "The most seasons a year for double_logistic.  [default: 2]"},
    envelope={"type": int, "help": "Further passes that favour values above the curve."},
    min_observations={"type": int, "help": "A pixel with fewer is no data."},
    limits={"type": Listed(float), "metavar": "LOW,HIGH", "help": "The plausible range."},
)
recipe_options = bundled(
    "recipe",
    indices={"type": Listed(), "help": "Indices or formulas to add to the bands, such as NDVI."},
    statistics={"type": Listed(), "help": "Statistics over time.  [default: p10,median,p90]"},
    months={"metavar": "FIRST-LAST", "help": "Use only the scenes of these months, as in 6-8."},
    neighbourhood={"type": Listed(), "help": "Statistics of squares, such as 5, std3 or glcm5."},
)
start_option = click.option("--start", metavar="MM-DD", help="The first day of a year.")
index_option = click.option("--index", help="Reduce the bands to this index first, such as EVI.")
water_option = click.option("--water", metavar="FILE", help="A raster or polygons to leave out.")
