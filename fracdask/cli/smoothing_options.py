"""The options of `smooth`, for the commands that take a series."""

import click

from fracdask.cli.options import Listed, bundled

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
start_option = click.option("--start", metavar="MM-DD", help="The first day of a year.")
index_option = click.option("--index", help="Reduce the bands to this index first, such as EVI.")
water_option = click.option("--water", metavar="FILE", help="A raster or polygons to leave out.")
