"""Samples from polygons that carry their own values."""

from __future__ import annotations

from typing import TYPE_CHECKING

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.crs import crs_coordinate
from fracdask.cube.dates import When
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.maps import answer_of, footprint_sign
from fracdask.cube.provenance import amended
from fracdask.cube.time_steps import steps_of
from fracdask.engine.compute import compute
from fracdask.engine.windows import whole_window
from fracdask.errors import OptionError, listing, notify, tally
from fracdask.io.vectors import open_area
from fracdask.raster.masking import polygon_cover
from fracdask.raster.pixel_values import values_at
from fracdask.raster.polygons import Polygons
from fracdask.reference.columns import table_name
from fracdask.reference.geometries import place, split_dissolved
from fracdask.reference.joining import joined
from fracdask.reference.map_samples import in_reading_order
from fracdask.reference.point_samples import answered, with_features
from fracdask.reference.polygon_shares import paint_lazily
from fracdask.reference.sources import ReferenceOptions
from fracdask.reference.thinning import draw_cells, thinned

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


def sample_polygons(
    image: xr.DataArray,
    frame: GeoDataFrame,
    rows: xr.Dataset,
    time: When | None,
    options: ReferenceOptions,
) -> xr.Dataset:
    """Sample a normalised image in polygons; ``rows`` holds one sample for each."""
    if options.background_cover is not None:
        raise OptionError(
            f"background='{options.background}' is for polygons of classes, and those of "
            f"{table_name(frame)} hold a {answer_of(rows)}."
        )
    known, source = answered(rows, "polygons"), table_name(frame)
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
        _sample_inside(image, frame[steps == step], rows.isel(sample=steps == step), time, options)
        for step in (np.unique(steps[steps >= 0]) if (steps >= 0).any() else [-1])
    ]
    samples = joined(parts, options.n, options.seed)
    if "label" in rows and options.background is None:
        coverage, _, _ = _painted(image, frame)
        sign = footprint_sign(source, set(rows["label"].values), coverage)
        samples = amended(samples, footprints=sign)
    return samples


def _painted(image: xr.DataArray, frame: GeoDataFrame) -> tuple[da.Array, da.Array, Polygons]:
    polygons = place([frame], Grid.of(image), source_of(image, "the image"))
    layers = np.zeros_like(polygons.features)
    shares, owners = paint_lazily(polygons, layers, 1, image.data.chunks[-2:])
    return shares[0], owners, polygons


def _sample_inside(
    image: xr.DataArray,
    frame: GeoDataFrame,
    rows: xr.Dataset,
    time: When | None,
    options: ReferenceOptions,
) -> xr.Dataset:
    grid, source, seed = Grid.of(image), table_name(frame), options.seed
    coverage, owners, polygons = _painted(image, frame)
    small, small_cells = _without_centre(frame, polygons, coverage, owners, grid)
    if options.within is not None:
        area, name = open_area(options.within, grid, source_of(image)), source_of(image)
        inside = polygon_cover(area, grid, owners.chunks, name).data
        owners = da.where(inside, owners, -1)
        kept = values_at(inside[None], *np.divmod(small_cells, grid.shape[1]))[:, 0] == 1
        small, small_cells = small[kept], small_cells[kept]

    def candidates(wanted: int) -> tuple[int, xr.Dataset, np.ndarray]:
        drawn = draw_cells([owners], (-1,), wanted, seed)
        cells = np.concatenate([drawn.cells, small_cells])
        features = np.concatenate([polygons.features[drawn.values[0]], small])
        kept = thinned(cells, wanted, seed)
        down, across = np.divmod(cells[kept], grid.shape[1])
        places = {"x": ("sample", grid.x[across]), "y": ("sample", grid.y[down])}
        if grid.crs is not None:
            places["spatial_ref"] = crs_coordinate(grid.crs)  # type: ignore[assignment]
        samples = rows.isel(sample=features[kept]).assign_coords(places)
        return drawn.total + small.size, samples, cells[kept]

    samples = in_reading_order(
        with_features(image, candidates, source, time, options, of_pixels=True)
    )
    if "label" in rows and (absent := set(rows["label"].values) - set(samples["label"].values)):
        notify(f"{source} has no samples left of {listing(sorted(absent))}.")
    return samples


def _without_centre(
    frame: GeoDataFrame, polygons: Polygons, coverage: da.Array, owners: da.Array, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """Give each feature that holds no pixel's centre the cell that it covers most.

    It is left out where another holds that cell's centre, or others cover more of the cell.
    """
    (held,) = compute(da.unique(owners))
    rest = np.setdiff1d(np.arange(len(frame)), polygons.features[held[held >= 0]])
    shares, (rows, columns) = np.zeros(rest.size), np.full((2, rest.size), -1)
    for i, (down, across), covered_shares in Polygons.on(grid, frame.iloc[rest]).each(
        whole_window(grid.shape)
    ):
        row, column = np.unravel_index(covered_shares.argmax(), covered_shares.shape)
        if covered_shares[row, column] > 0:
            shares[i] = covered_shares[row, column]
            rows[i], columns[i] = down.start + row, across.start + column
    covered, taken = values_at(da.stack([coverage, owners >= 0]), rows, columns).T
    free = np.flatnonzero((taken == 0) & (shares > 0.499 * covered))
    cells, first = np.unique(rows[free] * grid.shape[1] + columns[free], return_index=True)
    if lost := rest.size - cells.size:
        outside = np.sum(rows < 0)
        counts = {
            "outside the image": outside,
            "in pixels that other polygons hold": lost - outside,
        }
        notify(f"Left out {lost} of {len(frame)} polygons of {table_name(frame)}: {tally(counts)}.")
    return rest[free[first]], cells
