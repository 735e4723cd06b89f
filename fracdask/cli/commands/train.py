"""``fracdask train``."""

from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.learning_options import learner_option, learning_options
from fracdask.cli.printing import echo_json
from fracdask.cli.table_options import samples_argument


@click.command("train")
@samples_argument
@options.output_option("The model file to write.")
@learner_option("forest")
@learning_options
@options.seed_option
@computing
@options.json_option
def command(
    samples: Any, output: str, learner: str, learning: dict[str, Any], seed: int, overwrite: bool,
    as_json: bool,
) -> None:  # fmt: skip
    """Train a model on a table or a store of samples, and save it.

    \b
    Example:
      fracdask train samples.csv --fraction roof,tree,grass --learner auto -o model.npz
    """
    from fracdask.io.outputs import staged_output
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
