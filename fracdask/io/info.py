"""What a file holds, and what fracdask does to it on reading."""

from typing import Any

import numpy as np

from fracdask.cube.bands import Bands
from fracdask.cube.grid import Grid
from fracdask.io import raster
from fracdask.io.images import open_image
from fracdask.io.legends import find_legend


def info(source: raster.PathLike, **options: Any) -> dict[str, Any]:
    """Describe a file from its metadata.

    Parameters
    ----------
    source : path
        An image or a class map.
    **options
        Those of `open_image`.

    Returns
    -------
    dict
        Size, CRS, pixel size, bounds, bands, any legend, and what was ``applied`` on reading.
    """
    image = open_image(source, **options)
    grid, bands = Grid.of(image), Bands.of(image)
    facts: dict[str, Any] = {
        "source": str(source),
        "shape": dict(image.sizes),
        "crs": grid.crs and (":".join(grid.crs.to_authority() or ()) or grid.crs.name),
        "pixel_size": [grid.transform.a, abs(grid.transform.e)],
        "bounds": list(grid.bounds),
        "bands": list(bands.names),
    }
    if np.isfinite(bands.wavelength).any():
        facts["wavelengths"] = bands.wavelength.tolist()
    with raster.inspected(raster.locate(source)) as dataset:
        if names := find_legend(dataset)[0]:
            facts["legend"] = names
    return {**facts, "applied": image.attrs["applied"]}
