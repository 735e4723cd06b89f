"""``fracdask validate``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.learning_options import fold_options, learning_options
from fracdask.cli.scoring import by_options, echo_accuracy
from fracdask.cli.table_options import samples_argument


@click.command("validate")
@samples_argument
@click.option(
    "--learner",
    "learners",
    type=options.Listed(),
    default="forest",
    show_default=True,
    help="The learner, or several to compare on the same folds.",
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
def command(
    samples: Any, learners: list[str], learning: dict[str, Any], optimism: bool, by: dict[str, Any],
    output: str | None, overwrite: bool, as_json: bool, **settings: Any,
) -> None:  # fmt: skip
    """Estimate a learner's error on places that it was not trained on.

    \b
    Example:
      fracdask validate samples.csv --fraction roof,tree,grass --learner forest,svm
    """
    if len(learners) != 1:
        if optimism or output:
            raise click.UsageError("--optimism and -o take one learner.")
        echo_accuracy(fd.compare(samples, learners, **settings, **learning), by, as_json)
        return
    accuracy = fd.validate(samples, learners[0], optimism=optimism, **settings, **learning)
    echo_accuracy(accuracy, by, as_json)
    if output is not None:
        fd.write(accuracy.predictions, output, overwrite=overwrite)
