"""Telling training areas from footprints, which would map a city as all roof."""

from collections.abc import Collection

import dask.array as da

from fracdask.cube.execution import compute

UNLABELLED = ("unlabelled", "unlabeled")
UNDECLARED = {"background": "undeclared"}  # in the attributes of a map that may be footprints
_LEAST_FILL = 1 / 3


def footprint_doubt(source: str, covers: Collection[str], coverage: da.Array | None) -> str | None:
    """Give the question to ask before training on reference that looks like footprints.

    ``coverage`` is the share of each pixel that polygons cover, or None for a class map.
    """
    if len(covers) == 1:
        sign = f"has only one cover ({next(iter(covers))})"
    elif coverage is None:
        return None
    else:
        area, touched = compute(coverage.sum(dtype=float), (coverage > 0).sum())
        if area >= _LEAST_FILL * touched:
            return None
        sign = f"fills only {area / touched:.0%} of the pixels that it touches"
    return (
        f"{source} {sign}, so it looks like footprints, and a model would map its covers "
        "everywhere. If the ground between is another cover, name it with background= "
        "(--background other), and the surveyed area with within= (--within). If that ground is "
        "unknown, pass background='unlabelled' (--background unlabelled)."
    )
