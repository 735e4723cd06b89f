"""``fracdask unmix``."""

import functools
from typing import Any

import click

import fracdask as fd
from fracdask.cli import options
from fracdask.cli.batches import over_scenes
from fracdask.cli.options import Command, Listed

_FLAG = {"is_flag": True, "default": None}
_LIMITS = {"min_fraction": -0.05, "max_fraction": 1.05, "min_shade": 0, "max_shade": 0.8}
_LIMITS |= {"max_rmse": 0.025, "min_gain": 0.007}
# Each method's function, and the options that are its keywords.
_METHODS = {
    "linear": ("unmix", ("constraint", "shade", "normalize", "residuals")),
    "mesma": ("mesma", ("levels", *_LIMITS, "residuals")),
    "synthetic": ("unmix_synthetic", ("recipe", "learner", "blend", "seed")),
}


@click.command("unmix")
@click.option("--library", required=True, metavar="FILE", help="A spectral library.")
@click.option("--field", help="The library's column that names the cover.")
@click.option("--library-scale", type=float, help="Multiplies the library's values.")
@click.option("--library-decimal", type=click.Choice(".,"), help="Its table's decimal mark.")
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
    **{key: {"type": float, "help": f"mesma.  [default: {own}]"} for key, own in _LIMITS.items()},
    recipe={
        "type": click.Choice(["robust", "plain"]),
        "help": "synthetic: plain trusts the library's calibration.  [default: robust]",
    },
    learner={"help": "synthetic: the regressor.  [default: kernel_ridge]"},
    blend={"type": float, "help": "synthetic: the weight of unmixing in the average."},
    seed={"type": int, "help": "synthetic: seeds the mixtures.  [default: 0]"},
)
@over_scenes
def command(
    library: str,
    field: str | None,
    library_scale: float | None,
    library_decimal: str | None,
    prune: str | None,
    method: str,
    settings: dict[str, Any],
) -> Command:
    """Map cover fractions from a spectral library.

    With several spectra a cover, and no training map, --method synthetic is the one to try first.

    \b
    Example:
      fracdask unmix scene.tif --library urban.sli --field level_1 -o fractions.zarr
      fracdask unmix "tiles/*.tif" --library urban.csv --method synthetic -o maps/
    """
    function, keywords = _METHODS[method]
    for name in settings.keys() - keywords:
        raise click.UsageError(f"--{name.replace('_', '-')} is not for --method {method}.")
    spectra = fd.open_library(library, field=field, scale=library_scale, decimal=library_decimal)
    if prune:
        spectra = fd.class_means(spectra) if prune == "means" else fd.prune(spectra, prune)
    return functools.partial(getattr(fd, function), library=spectra, **settings)
