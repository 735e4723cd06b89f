"""What the commands that run a whole job into a folder have in common."""

import functools
from collections.abc import Callable
from typing import Any

from fracdask.cli import options
from fracdask.cli.batches import store_options
from fracdask.cli.computing import computing
from fracdask.cli.image_options import image_options, images_argument
from fracdask.cli.learning_options import fold_options, learner_option, learning_options
from fracdask.cli.options import Command
from fracdask.cli.printing import echo_outcome
from fracdask.cli.reference_options import reference_options
from fracdask.cli.scoring import zone_options


def job(command: Command) -> Command:
    """Add the options of every job, and print the outcome that the command returns.

    The command gets ``images``, and the rest under the names of the workflows' keywords.
    """

    @functools.wraps(command)
    def wrapper(output: str, referencing: dict[str, Any], as_json: bool, **given: Any) -> None:
        echo_outcome(command(folder=output, **referencing, **given), as_json)

    shared = (
        images_argument,
        options.output_option("The folder for the results."),
        reference_options,
        fold_options,
        options.seed_option,
        image_options,
        computing,
        options.json_option,
    )
    own = vars(wrapper).pop("__click_params__", [])
    decorated: Any = wrapper
    for add in reversed(shared):
        decorated = add(decorated)
    # Click lists these in reverse: the command's own go straight after IMAGE and -o.
    decorated.__click_params__[-2:-2] = own
    return decorated


def mapping_options(learner: str) -> Callable[[Command], Command]:
    """Add the options of a job that trains one learner, stores its map and measures it."""
    return lambda command: learner_option(learner)(
        learning_options(zone_options(store_options(command)))
    )
