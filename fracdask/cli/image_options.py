"""The options of `open_image`, for every command that reads imagery."""

from fracdask.cli.options import Listed, bundled

image_options = bundled(
    "reading",
    bands={"type": Listed(), "help": "Bands to keep, by name or by number from 1."},
    names={"type": Listed(), "help": "Names for the bands."},
    wavelengths={"type": Listed(float), "help": "Centre wavelengths of the bands."},
    nodata={"type": float, "help": "The image's no-data value."},
    scale={"type": float, "help": "Multiplies stored values, in place of the file's factor."},
    offset={"type": float, "help": "Is added after scaling."},
    resolution={"type": float, "help": "The sensor's native pixel size in metres."},
    crs={"help": "The CRS of a file that has none."},
    chunks={"type": int, "help": "The side of a chunk in pixels."},
)
