"""The commands that run one step of a job."""

import functools
from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.help import grouped_command
from fracdask.cli.options import (
    AREA_OPTIONS,
    by_options,
    fold_options,
    image_options,
    images_argument,
    interval_option,
    learner_option,
    learning_options,
    reference_options,
    samples_argument,
    segment_options,
    segmentation,
)
from fracdask.cli.printing import echo_accuracy, echo_json, echo_outcome
from fracdask.cli.running import computing, over_scenes, run_batch


@grouped_command("aggregate", first=["classes", "field"])
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--like", metavar="IMAGE", help="Take this raster's grid.")
@click.option("--factor", type=click.IntRange(1), help="The side of a cell, in pixels of FILE.")
@options.output_option("The store or file to write.")
@options.bundled("settings", **AREA_OPTIONS)
@options.bundled(
    "reading",
    nodata={"type": options.Listed(float), "help": "The codes of unlabelled ground."},
    crs={"help": "The CRS of a file that has none."},
    fraction={
        "type": options.Listed(),
        "help": "Take a raster's bands as these covers' fractions.",
    },
)
@computing
def aggregate_command(
    files: tuple[str, ...],
    like: str | None,
    factor: int | None,
    output: str,
    settings: dict[str, Any],
    reading: dict[str, Any],
    overwrite: bool,
) -> None:
    """Turn a class map, or polygons and lines, into cover fractions on a grid.

    \b
    Examples:
      fracdask aggregate classes.tif --factor 20 -o reference.zarr
      fracdask aggregate roof=buildings.gpkg road=streets.gpkg --width 6 \\
        --background other --like scene.tif -o reference.zarr
    """
    grid = None if like is None else fd.open_image(like)
    fractions = fd.aggregate(files, like=grid, factor=factor, **settings, **reading)
    fd.write(fractions, output, overwrite=overwrite)


@grouped_command("align", first=["classes", "field"])
@images_argument
@reference_options
@image_options
@computing
@options.json_option
def align_command(
    images: Any,
    referencing: dict[str, Any],
    reading: dict[str, Any],
    overwrite: bool,
    as_json: bool,
) -> None:
    """Measure how far imagery is displaced against reference.

    \b
    Example:
      fracdask align scene.tif --reference classes.tif
    """
    echo_outcome(fd.align(fd.open_image(images, **reading), **referencing), as_json)


@grouped_command("sample", first=["classes", "field"])
@images_argument
@options.output_option("The table or store to write.")
@reference_options
@click.option(
    "--answer",
    type=click.Choice(["fraction", "label"]),
    help="What classes become.  [default: fractions from areas, labels from points]",
)
@click.option("-n", default=100_000, show_default=True, help="The most samples to keep.")
@options.feature_step_options(in_job=False)
@options.seed_option
@image_options
@computing
def sample_command(
    images: Any,
    output: str,
    referencing: dict[str, Any],
    reading: dict[str, Any],
    overwrite: bool,
    **settings: Any,
) -> None:
    """Take the imagery's values where there is reference, as a training table.

    \b
    Example:
      fracdask sample scene.tif --reference plots.gpkg --field class -o samples.csv
    """
    from fracdask.workflows.aligned_samples import aligned_samples

    samples, found = aligned_samples(fd.open_image(images, **reading), **referencing, **settings)
    if found is not None:
        click.echo(found, err=True)
    fd.write(samples, output, overwrite=overwrite)


@grouped_command("validate", first=["learner", "folds"])
@samples_argument
@click.option(
    "--learner",
    "learners",
    type=options.Listed(),
    help="The learner, or several to compare.  [default: that of 'train']",
)
@fold_options
@click.option("--repeats", default=1, show_default=True, help="Splits to average over.")
@click.option("--buffer", type=float, help="Metres between training and test samples.")
@click.option("--optimism", is_flag=True, help="Also show the figures of random folds.")
@learning_options
@by_options
@click.option("-o", "--output", metavar="PATH", help="Write the held-out predictions here.")
@options.seed_option
@computing
@options.json_option
def validate_command(
    samples: Any,
    learners: list[str] | None,
    learning: dict[str, Any],
    optimism: bool,
    by: dict[str, Any],
    output: str | None,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Estimate a learner's error on places that it was not trained on.

    \b
    Example:
      fracdask validate samples.csv --fraction roof,tree,grass --learner forest,svm
    """
    if learners and len(learners) > 1:
        if optimism or output:
            raise click.UsageError("--optimism and -o take one learner.")
        echo_accuracy(fd.compare(samples, learners, **settings, **learning), by, as_json)
        return
    accuracy = fd.validate(
        samples, learners[0] if learners else None, optimism=optimism, **settings, **learning
    )
    echo_accuracy(accuracy, by, as_json)
    if output is not None:
        fd.write(accuracy.predictions, output, overwrite=overwrite)


@grouped_command("train", first=["learner"])
@samples_argument
@options.output_option("The model file to write.")
@learner_option
@learning_options
@options.seed_option
@computing
@options.json_option
def train_command(
    samples: Any,
    output: str,
    learner: str | None,
    learning: dict[str, Any],
    seed: int,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Train a model on a table or a store of samples, and save it.

    \b
    Example:
      fracdask train samples.csv --fraction roof,tree,grass --learner auto -o model.npz
    """
    from fracdask.io.staging import staged_output
    from fracdask.models.summary import ModelSummary

    with staged_output(output, overwrite) as scratch:
        model = fd.train(samples, learner, seed=seed, **learning)
        model.save(scratch)
    summary = ModelSummary.of(model)
    if as_json:
        echo_json(summary.facts | {"importance": summary.importance.to_dict()})
    elif isinstance(model.summary(), ModelSummary):
        click.echo(summary)
    else:
        click.echo("\n\n".join(str(model.summary(name)) for name in model.names))


@grouped_command("predict")
@click.option("--model", required=True, metavar="FILE", help="A saved model.")
@interval_option(None)
@options.layer_options
@over_scenes
def predict_command(
    model: str, interval: float | None, layering: dict[str, Any], **files: Any
) -> None:
    """Map a saved model over imagery.

    \b
    Example:
      fracdask predict scene.tif --model out/model.npz -o fractions.zarr
      fracdask predict "tiles/*.tif" --model out/model.npz -o maps/
    """
    method = functools.partial(
        fd.predict, model=fd.open_model(model), interval=interval, **layering
    )
    run_batch(method, **files)


@grouped_command("segment", first=["method", "size"])
@images_argument
@options.output_option("Ids as .zarr or .tif; or objects and features as .gpkg, .parquet or .csv.")
@segment_options
@image_options
@computing
def segment_command(
    images: Any,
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
