"""``fracdask demo``."""

import shlex

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.computing import computing
from fracdask.cli.printing import echo_outcome


@click.command("demo")
@click.option(
    "-o", "--output", default="fracdask-demo", show_default=True, help="The folder for the results."
)
@options.seed_option
@computing
@options.json_option
def command(output: str, seed: int, overwrite: bool, as_json: bool) -> None:
    """Run the main job on a simulated city; needs no download.

    \b
    Example:
      fracdask demo -o fracdask-demo
    """
    echo_outcome(outcome := fd.demo(output, seed=seed, overwrite=overwrite), as_json)
    image, reference = (outcome.folder / "simulated" / f"{n}.tif" for n in ("image", "reference"))
    again = shlex.join(["fracdask", "map", str(image), "--reference", str(reference), "-o", "out"])
    click.echo(f"\nThese data are simulated. Swap in your own files:\n  {again}", err=as_json)
