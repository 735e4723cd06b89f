"""The options that say what is learned and how, for commands that train or predict."""

import ast
import contextlib
import functools
from collections.abc import Callable
from typing import Any

import click

from fracdask.cli.options import Command, bundled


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


_bundle = bundled(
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

interval_option = click.option(
    "--interval", type=float, metavar="LEVEL", help="Add lower and upper at this level, as in 0.9."
)
applicability_option = click.option(
    "--applicability", is_flag=True, help="Mark the pixels that resemble the training."
)


def fold_options(command: Command) -> Command:
    """Add ``--folds`` and ``-k``."""
    kinds = "spatial, blocks, group, place, buffered, year, holdout or random."
    count = click.option("-k", "--k", default=5, show_default=True, help="The number of folds.")
    return click.option("--folds", default="spatial", show_default=True, help=kinds)(count(command))


def learner_option(default: str) -> Callable[[Command], Command]:
    """Add ``--learner``."""
    names = "auto, forest, binned_forest, linear, ridge, pls, boosting, svm, kernel_ridge, knn, mlp"
    return click.option("--learner", default=default, show_default=True, help=f"{names} or vote.")


def learning_options(command: Command) -> Command:
    """Add the options that `train` and `validate` share, as one dict, ``learning``."""

    @functools.wraps(command)
    def wrapper(learning: dict[str, Any], **given: Any) -> Any:
        params = dict(learning.pop("param", ()))
        if taken := sorted(_NOT_PARAMETERS & params.keys()):
            raise click.BadParameter(f"{taken[0]} is no learner's parameter.", param_hint="--param")
        return command(learning=params | learning, **given)

    return _bundle(wrapper)
