"""Samples from points and polygons that carry their own answer."""

from typing import Any

import dask.array as da
import numpy as np
import shapely
import xarray as xr

from fracdask.cube.execution import compute
from fracdask.cube.grid import Grid, crs_coordinate, source_of
from fracdask.cube.polygons import Polygons, single_parts
from fracdask.cube.windowing import whole_window
from fracdask.errors import InputError, listing, notify
from fracdask.reference.fields import name_of
from fracdask.reference.footprints import UNLABELLED, footprint_doubt
from fracdask.reference.joining import joined
from fracdask.reference.lots import draw_cells, first_by_lot
from fracdask.reference.map_samples import in_reading_order
from fracdask.reference.outlines import place, split_dissolved
from fracdask.reference.pairing import answered, with_features
from fracdask.reference.picking import values_at
from fracdask.reference.polygon_shares import paint_lazily
from fracdask.reference.timing import steps_of


def at_points(rows: xr.Dataset, frame: Any) -> xr.Dataset:
    """Give the sample of each row the place of each of its points."""
    points, index = single_parts(frame.geometry.values)
    if nowhere := len(frame) - np.unique(index).size:
        notify(f"Left out {nowhere} rows of {name_of(frame)} without geometry.")
    x, y = shapely.get_coordinates(points).T
    samples = rows.isel(sample=index).assign_coords(x=("sample", x), y=("sample", y))
    return samples.assign_coords({"spatial_ref": crs_coordinate(frame.crs)} if frame.crs else {})


def sample_polygons(
    image: xr.DataArray, frame: Any, rows: xr.Dataset, time: Any, background: str | None, n: int,
    seed: int,
) -> xr.Dataset:  # fmt: skip
    """Sample a normalised image in polygons; ``rows`` holds one sample for each."""
    if background not in (None, *UNLABELLED):
        raise InputError(
            f"background='{background}' needs area fractions. Pass it to fd.aggregate, and "
            "sample the result."
        )
    known, source = answered(rows, "polygons"), name_of(frame)
    frame, rows = frame[known], rows.isel(sample=known)
    if "label" in rows:
        frame, index = split_dissolved(frame, rows["label"].values)
        rows = rows.isel(sample=index)
    if "group" not in rows.coords:
        rows = rows.assign_coords(group=("sample", np.arange(len(frame))))
    # Polygons of different times may lie on one another without hiding each other.
    steps = np.zeros(len(frame), int)
    if "time" in image.dims and "time" in rows.coords:
        steps = steps_of(rows["time"].values, image, rows.coords.get("time_end"))
        if (steps >= 0).any() and (late := np.sum(steps < 0)):
            notify(f"Left out {late} polygons of {source} outside the image's time.")
    parts = [
        _sample_inside(image, frame[steps == step], rows.isel(sample=steps == step), time, n, seed)
        for step in (np.unique(steps[steps >= 0]) if (steps >= 0).any() else [-1])
    ]
    samples = joined(parts, n, seed)
    if "label" in rows and background is None:
        coverage, _, _ = _painted(image, frame)
        if doubt := footprint_doubt(source, set(rows["label"].values), coverage):
            samples = samples.assign_attrs(unfit_for_training=doubt)
    return samples


def _painted(image: xr.DataArray, frame: Any) -> tuple[da.Array, da.Array, Polygons]:
    polygons = place([frame], Grid.of(image), source_of(image, "the image"))
    layers = np.zeros_like(polygons.features)
    shares, owners = paint_lazily(polygons, layers, 1, image.data.chunks[-2:])
    return shares[0], owners, polygons


def _sample_inside(
    image: xr.DataArray, frame: Any, rows: xr.Dataset, time: Any, n: int, seed: int
) -> xr.Dataset:
    grid, source = Grid.of(image), name_of(frame)
    coverage, owners, polygons = _painted(image, frame)
    small, small_cells = _without_centre(frame, polygons, coverage, owners, grid)

    def candidates(wanted: int) -> tuple[int, xr.Dataset]:
        drawn = draw_cells([owners], (-1,), wanted, seed)
        cells = np.concatenate([drawn.cells, small_cells])
        features = np.concatenate([polygons.features[drawn.values[0]], small])
        kept = first_by_lot(cells, wanted, seed)
        down, across = np.divmod(cells[kept], grid.shape[1])
        places = {"x": ("sample", grid.x[across]), "y": ("sample", grid.y[down])}
        if grid.crs is not None:
            places["spatial_ref"] = crs_coordinate(grid.crs)  # type: ignore[assignment]
        return drawn.total + small.size, rows.isel(sample=features[kept]).assign_coords(places)

    samples = in_reading_order(with_features(image, candidates, source, time, n, "pixels"))
    if "label" in rows and (absent := set(rows["label"].values) - set(samples["label"].values)):
        notify(f"{source} has no samples left of {listing(sorted(absent))}.")
    return samples


def _without_centre(
    frame: Any, polygons: Polygons, coverage: da.Array, owners: da.Array, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """Give each feature that holds no pixel's centre the cell that it covers most.

    It is left out where another holds that cell's centre, or others cover more of the cell.
    """
    (held,) = compute(da.unique(owners))
    rest = np.setdiff1d(np.arange(len(frame)), polygons.features[held[held >= 0]])
    shares, (rows, columns) = np.zeros(rest.size), np.full((2, rest.size), -1)
    for i, (down, across), own in Polygons.on(grid, frame.iloc[rest]).each(
        whole_window(grid.shape)
    ):
        row, column = np.unravel_index(own.argmax(), own.shape)
        if own[row, column] > 0:
            shares[i] = own[row, column]
            rows[i], columns[i] = down.start + row, across.start + column
    covered, taken = values_at(da.stack([coverage, owners >= 0]), rows, columns).T
    free = np.flatnonzero((taken == 0) & (shares > 0.499 * covered))
    cells, first = np.unique(rows[free] * grid.shape[1] + columns[free], return_index=True)
    if lost := rest.size - cells.size:
        notify(
            f"Left out {lost} of {len(frame)} polygons of {name_of(frame)}: {np.sum(rows < 0)} "
            f"outside the image, {lost - np.sum(rows < 0)} in pixels that other polygons hold."
        )
    return rest[free[first]], cells
