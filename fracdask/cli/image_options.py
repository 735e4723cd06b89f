"""The options of `open_image`, for every command that reads imagery."""

import click

from fracdask.cli.options import Listed, bundled

# Passes ``images``, a tuple that `open_image` takes as it is.
images_argument = click.argument("images", metavar="IMAGE...", nargs=-1, required=True)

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
    crs={"help": "The CRS of a file that has none, or of --bounds."},
    keep_clouds={"is_flag": True, "default": None, "help": "Do not apply a product's cloud mask."},
    chunks={"type": int, "help": "The side of a chunk in pixels."},
)
