"""The step of a recipe that undoes a displacement, on the one scene that it was measured on.

The step has ``x`` and ``y`` in the units of the CRS, and ``landmarks``: the x, y and mean value of
a few pixels, by which the scene or a part of it is known again.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.grid import Grid, source_of, to_pixels
from fracdask.cube.probe import probe, probe_windows
from fracdask.engine.blocks import map_windows
from fracdask.engine.shortcuts import recall, remember
from fracdask.errors import notify
from fracdask.raster.pixel_values import values_at

_LANDMARKS = 40


def landmarks_of(image: xr.DataArray, samples: xr.Dataset) -> list[list[float]]:
    """Choose landmarks from the probe of a normalised image, or else from its samples."""
    grid, cells = Grid.of(image), [np.mgrid[window] for window in probe_windows(image.shape)]
    rows, columns = np.hstack([part.reshape(2, -1) for part in cells])
    values = probe(image)[:, : rows.size].mean(axis=0, dtype=float)
    if values.size != rows.size or np.isfinite(values).sum() < _LANDMARKS:
        columns, rows = np.floor(
            to_pixels(grid, samples["x"].values, samples["y"].values, grid.crs)
        )
        rows, columns = rows[:_LANDMARKS].astype(int), columns[:_LANDMARKS].astype(int)
        values = _values(image, rows, columns)
    valid = np.flatnonzero(np.isfinite(values))
    chosen = np.random.default_rng(0).permutation(valid)[:_LANDMARKS]
    return np.column_stack([grid.x[columns], grid.y[rows], values])[chosen].tolist()


def _values(image: xr.DataArray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    steps = np.zeros_like(rows) if image.ndim == 4 else None
    return values_at(image.data, rows, columns, steps).mean(axis=1, dtype=float)


def is_scene_of(step: Mapping[str, Any], image: xr.DataArray) -> bool:
    """Tell whether an image has the landmarks' values, wherever it has data at one."""
    if "landmarks" not in step:
        return True
    grid, (x, y, known) = Grid.of(image), np.transpose(step["landmarks"])
    places = np.array(to_pixels(grid, x, y, grid.crs))[::-1] - 0.5
    if image.sizes.get("time", 1) > 1 or not np.allclose(places, places.round(), 0, 1e-3):
        return False
    found = _values(image, *places.round().astype(int))
    seen = np.isfinite(found)
    return bool(seen.any()) and np.allclose(found[seen], known[seen], 0, 1e-4 * abs(known).mean())


def with_step_taken(image: xr.DataArray, step: Mapping[str, Any]) -> xr.DataArray:
    """Undo the displacement of a normalised image on its own grid, if it is the step's scene."""
    if not is_scene_of(step, image):
        notify(
            "The model's scene was displaced against its reference. That is not undone in "
            f"{source_of(image, 'this image')}, which is not recognised as the same scene."
        )
        return image
    transform = Grid.of(image).transform
    shift = (round(step["y"] / transform.e, 6), round(step["x"] / transform.a, 6))
    margin = math.ceil(max(map(abs, shift))) + 1
    moved = image.copy(deep=False, data=map_windows(image.data, _shifted, margin, shift=shift))
    moved.encoding = {}
    remember(moved, "probe", recall(image, "probe"))  # the scale is the same
    return moved


def _shifted(block: np.ndarray, shift: tuple[float, float]) -> np.ndarray:
    """Read each pixel at an offset, by cubic convolution. It stands in for missing neighbours."""
    out = np.empty_like(block)
    for band in np.ndindex(block.shape[:-2]):
        out[band] = _along_rows(_along_rows(block[band], shift[0]).T, shift[1]).T
    return out


def _along_rows(values: np.ndarray, shift: float) -> np.ndarray:
    out, count = values.copy(order="K"), len(values)
    for offset in range(math.floor(shift) - 1, math.floor(shift) + 3):
        if offset and abs(offset) < count and (weight := _keys(abs(offset - shift))):
            here = slice(max(-offset, 0), count - max(offset, 0))
            change = values[here.start + offset : here.stop + offset] - values[here]
            change[np.isnan(change)] = 0
            change *= weight
            out[here] += change
    return out


def _keys(distance: float) -> float:
    """Return the weight of Keys's cubic kernel, up to a distance of 2."""
    if distance <= 1:
        return (1.5 * distance - 2.5) * distance**2 + 1
    return ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
