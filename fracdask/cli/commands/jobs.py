"""The commands that run a whole job."""

import functools
import shlex
from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.help import grouped_command
from fracdask.cli.options import (
    Listed,
    interval_option,
    segment_options,
    segmentation,
    zone_options,
)
from fracdask.cli.printing import echo_outcome
from fracdask.cli.running import computing, job, over_scenes, run_batch
from fracdask.options import without_none


@grouped_command("demo")
@click.option(
    "-o", "--output", default="fracdask-demo", show_default=True, help="The folder for the results."
)
@options.seed_option
@computing
@options.json_option
def demo_command(output: str, seed: int, overwrite: bool, as_json: bool) -> None:
    """Run the main job on a simulated city; needs no download.

    \b
    Example:
      fracdask demo -o fracdask-demo
    """
    echo_outcome(outcome := fd.demo(output, seed=seed, overwrite=overwrite), as_json)
    image, reference = (outcome.folder / "simulated" / f"{n}.tif" for n in ("image", "reference"))
    again = shlex.join(["fracdask", "map", str(image), "--reference", str(reference), "-o", "out"])
    click.echo(f"\nThese data are simulated. Swap in your own files:\n  {again}", err=as_json)


@grouped_command("run")
@click.argument("file")
@click.option(
    "-o", "--output", metavar="PATH", help="The folder for the results.  [default: the file's]"
)
@computing
@options.json_option
def run_command(file: str, output: str | None, overwrite: bool, as_json: bool) -> None:
    """Run the whole job that a TOML file describes; every job leaves one.

    \b
    Example:
      fracdask run out/job.toml -o again
    """
    echo_outcome(fd.run(file, output, overwrite=overwrite), as_json)


@grouped_command("map", first=["classes", "field", "zones"])
@job(interval_option("auto"), options.feature_step_options(in_job=True))
def map_command(images: Any, **settings: Any) -> Any:
    """Map cover fractions from imagery and reference, and validate them.

    \b
    Example:
      fracdask map scene.tif --reference classes.tif --classes 1=roof,2=tree -o out
    """
    return fd.map_fractions(images, **settings)


@grouped_command("classify", first=["classes", "field", "zones"])
@job(options.feature_step_options(in_job=True))
def classify_command(images: Any, **settings: Any) -> Any:
    """Map one class per pixel from imagery and reference, and validate it.

    \b
    Example:
      fracdask classify scene.tif --reference polygons.gpkg --field class --learner vote -o out
    """
    return fd.map_labels(images, **settings)


_library_options = options.bundled(
    "library_reading",
    "library_",
    scale={"type": float, "help": "Multiplies the library's values."},
    decimal={"type": click.Choice(".,"), "help": "Its table's decimal mark."},
)


def _named(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, list[str]]:
    sources: dict[str, list[str]] = {}
    for entry in given:
        name, _equals, path = entry.partition("=")
        if not name or not path:
            raise click.BadParameter(f"'{entry}' is not NAME=FILES, as in lights=dmsp/.")
        sources.setdefault(name, []).append(path)
    return sources


@grouped_command(
    "series", first=["reference", "library", "fraction", "label", "time", "design", "zones"]
)
@job(
    click.option(
        "--design",
        type=click.Choice(["random"]),
        help="The reference is a simple random sample of places: correct areas and trends with it.",
    ),
    options.smoothing_options,
    options.start_option,
    options.index_option,
    options.water_option,
    click.option(
        "--features",
        type=click.Choice(["values", "summary", "percentiles", "statistics", "median"]),
        help="A year's smoothed values, four indices of them, or statistics of the scenes.  "
        "[default: values of a regular series, else percentiles]",
    ),
    options.recipe_options,
    click.option(
        "--normalization/--no-normalization",
        default=True,
        help="Bring the years to one radiometry, from stable ground.  [default: on]",
    ),
    click.option("--library", metavar="FILE", help="A spectral library, in place of --reference."),
    _library_options,
    click.option(
        "--extra",
        multiple=True,
        metavar="NAME=FILES",
        callback=_named,
        help="Stack another sensor.",
    ),
    click.option("--cover", help="The cover for --thresholds and --never-shrink."),
    click.option(
        "--thresholds",
        type=options.Listed(float),
        default="0.25,0.5,0.75",
        show_default=True,
        help="Shares of the cover to train classifiers at; '' for none.",
    ),
    click.option("--never-shrink", is_flag=True, help="Let the cover not fall from year to year."),
    interval_option("auto"),
)
def series_command(images: Any, smoothing_settings: dict[str, Any], **given: Any) -> Any:
    """Map every year of a dated series, with accuracy, areas and trends.

    \b
    Examples:
      fracdask series scenes/ --library urban.sli --field level_1 -o out
      fracdask series modis/ --reference labels.csv --fraction impervious \\
          --time year --design random -o out
    """
    return fd.map_series(images, smoothing=smoothing_settings, **given)


@grouped_command("objects", first=["field", "height", "zones"])
@job(
    click.option("--height", metavar="FILE", help="A canopy height model, on any grid."),
    segment_options,
)
def objects_command(
    images: Any, segmenting: dict[str, Any], reading: dict[str, Any], **settings: Any
) -> Any:
    """Segment, fuse with height, compare classifiers, and map their vote.

    k-NN, SVM and forest are each tried on the spectra, on simulated QuickBird bands, and on the
    spectra with height; their vote is the tenth experiment. Segmentation is multiresolution
    unless --method or --size says otherwise.

    \b
    Example:
      fracdask objects scene.tif --height chm.tif --reference plots.gpkg --field cover -o out
    """
    chosen = segmentation(segmenting, reading)
    return fd.map_objects(images, segmentation=chosen, reading=reading, **settings)


_FLAG = {"is_flag": True, "default": None}
_LIMITS = {"min_fraction": -0.05, "max_fraction": 1.05, "min_shade": 0, "max_shade": 0.8}
_LIMITS |= {"max_rmse": 0.025, "min_gain": 0.007}
# Each method's function, and the options that are its keywords.
_METHODS = {
    "linear": ("unmix", ("constraint", "shade", "normalize", "residuals")),
    "mesma": ("mesma", ("levels", *_LIMITS, "residuals")),
    "synthetic": ("unmix_synthetic", ("learner", "blend", "seed", "applicability")),
}


@grouped_command("unmix", first=["field", "method", "zones"])
@click.option("--library", required=True, metavar="FILE", help="A spectral library.")
@click.option("--field", help="The library's column that names the cover.")
@_library_options
@options.merge_option
@click.option(
    "--prune",
    type=click.Choice(["means", "ies", "ear", "masa"]),
    help="Use only each cover's mean, or the spectra that this method selects.",
)
@click.option("--method", type=click.Choice(list(_METHODS)), default="linear", show_default=True)
@options.bundled(
    "settings",
    constraint={
        "type": click.Choice(["full", "nonnegative", "sum_to_one", "none"]),
        "help": "linear: what fractions must meet.  [default: full]",
    },
    shade={**_FLAG, "help": "linear: add shade, and give fractions of the lit part."},
    normalize={**_FLAG, "help": "linear: make shares of a weaker constraint's solution."},
    residuals={**_FLAG, "help": "linear, mesma: add each band's residual."},
    levels={"type": Listed(int), "help": "mesma: model sizes, with shade.  [default: 2,3]"},
    **{
        key: {"type": float, "help": f"mesma.  [default: {limit}]"}
        for key, limit in _LIMITS.items()
    },
    learner={"help": "synthetic: the regressor.  [default: small networks]"},
    blend={"type": float, "help": "synthetic: the weight of unmixing in the average."},
    seed={"type": int, "help": "synthetic: seeds the mixtures.  [default: 0]"},
    applicability={
        "negatable": True,
        "help": "synthetic: mark pixels like the mixtures.",
    },
)
@zone_options
@options.title_option
@over_scenes
@options.json_option
def unmix_command(
    library: str,
    field: str | None,
    library_reading: dict[str, Any],
    merge: Any,
    prune: str | None,
    method: str,
    settings: dict[str, Any],
    zones: str | None,
    zone_field: str | None,
    title: str | None,
    as_json: bool,
    **files: Any,
) -> None:
    """Map cover fractions from a spectral library.

    With several spectra a cover, and no training map, --method synthetic is the one to try first.

    For one scene or a search, a folder gets the whole job: the store, the areas and a report. For
    several scenes or a glob, it gets a store each.

    \b
    Example:
      fracdask unmix scene.tif --library urban.sli --field level_1 -o fractions.zarr
      fracdask unmix "tiles/*.tif" --library urban.csv --method synthetic -o maps/
    """
    function, keywords = _METHODS[method]
    for name in settings.keys() - keywords:
        raise click.UsageError(f"--{name.replace('_', '-')} is not for --method {method}.")
    reading = without_none({"field": field, **library_reading})
    if _is_whole_job(files["images"], files["output"]):
        image, folder = files.pop("images"), files.pop("output")
        files |= {"zones": zones, "zone_field": zone_field, "title": title}
        files |= {"library_reading": reading, "merge": merge, "prune": prune}
        outcome = fd.map_unmixing(image, library, folder, method=method, unmixing=settings, **files)
        echo_outcome(outcome, as_json)
    elif zones or zone_field or title or as_json:
        raise click.UsageError(
            "--zones, --title and --json are for the whole job: one scene, and a folder as -o."
        )
    else:
        from fracdask.workflows.library_maps import chosen_spectra

        spectra = chosen_spectra(library, reading, prune, merge)
        run_batch(functools.partial(getattr(fd, function), library=spectra, **settings), **files)


def _is_whole_job(images: Any, output: str) -> bool:
    from fracdask.io.paths import is_glob
    from fracdask.workflows.batches import names_folder

    one_scene = not isinstance(images, tuple) or (len(images) == 1 and not is_glob(images[0]))
    return one_scene and names_folder(output) and "://" not in output
