"""Study areas: a box or polygons to crop to."""

from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine

from fracdask.cube.grid import Grid, as_crs
from fracdask.cube.overlay import window_over
from fracdask.cube.placing import bounds_in
from fracdask.cube.windowing import clip_window
from fracdask.errors import InputError, listing
from fracdask.io.vectors import PARQUET_SUFFIXES, open_vectors, split_layer, vector_layers


def is_vector_file(source: Any) -> bool:
    """Tell a file of points, lines or polygons from a raster."""
    path, _ = split_layer(source)
    return Path(path).suffix.lower() in PARQUET_SUFFIXES or bool(vector_layers(path))


def open_region(region: Any, grid: Grid) -> Any:
    """Read polygons as a GeoDataFrame; a bare shapely geometry is in the grid's CRS."""
    is_bare = hasattr(region, "wkt") and not hasattr(region, "crs")
    return open_vectors(region, crs=grid.crs if is_bare else None)


def cropped(grid: Grid, bounds: Any, crs: Any, what: str, source: str) -> Grid:
    """Keep the pixels that a box touches. Without a ``crs``, the box is in the grid's."""
    box = np.asarray(bounds, np.float64)
    if box.shape != (4,) or not (box[0] < box[2] and box[1] < box[3]):
        raise InputError(
            f"{what} must span an area: left, bottom, right, top, not {listing(box.flat)}."
        )
    left, bottom, right, top = box
    area = Grid((1, 1), Affine(right - left, 0, left, 0, bottom - top, top), as_crs(crs))
    window = clip_window(window_over(grid, bounds_in(area, grid.crs)), grid.shape)
    if window is None:
        raise InputError(
            f"{what} ({listing(f'{v:.8g}' for v in box)}) does not overlap {source} "
            f"({listing(f'{v:.8g}' for v in grid.bounds)}). Check the CRS; for bounds in "
            "longitude and latitude, add crs='EPSG:4326' (--crs)."
        )
    return grid.window(*window)
