"""The options of `segment`, for the commands that segment."""

from typing import Any

import click

from fracdask.cli.options import Listed, bundled

_OPTIONS: dict[str, dict[str, Any]] = {
    "method": {"type": click.Choice(["slic", "multiresolution"]), "help": "How to segment."},
    "size": {"type": int, "help": "SLIC: a segment's side in pixels.  [default: 10]"},
    "segment_scale": {
        "type": Listed(float),
        "help": "Multiresolution: the scale, or three or more to choose from.  [default: chosen]",
    },
    "compactness": {"type": float, "help": "[default: 10 for SLIC, else 0.5]"},
    "shape": {"type": float, "help": "Multiresolution: the share of shape against colour."},
    "distance": {
        "type": click.Choice(["euclidean", "manhattan", "angle", "hellinger"]),
        "help": "SLIC: how spectra are compared.",
    },
    "weights": {"type": Listed(float), "help": "A weight for each band."},
}

segment_options = bundled("segmenting", **_OPTIONS)


def segmentation(segmenting: dict[str, Any], reading: dict[str, Any]) -> dict[str, Any]:
    """Give the keywords of `segment`, where ``scale`` is the segmentation's and not the image's."""
    if reading.get("scale", 0) > 1 and not {"segment_scale", "size"} & segmenting.keys():
        raise click.UsageError(
            f"--scale {reading['scale']:g} would multiply the image's values. The segmentation's "
            "scale is --segment-scale; to multiply as well, give that or --size too."
        )
    return {name.removeprefix("segment_"): value for name, value in segmenting.items()}
