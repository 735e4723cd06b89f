"""Grids of points within drawn pixels, whose labels give each pixel's fractions."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from fracdask.cube.grid import Grid, source_of
from fracdask.cube.maps import answer_of
from fracdask.errors import InputError, listing
from fracdask.io.tables.table_reader import column_key

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_PIXEL = "pixel_key"  # short enough for a shapefile


def point_grid(pixels: pd.DataFrame, grid: Grid, side: int) -> GeoDataFrame:
    """Replace each row, whose x and y are a pixel's centre, by ``side``² points to label."""
    import geopandas as gpd

    width, height = grid.transform.a, grid.transform.e
    x, y = pixels["x"].to_numpy(), pixels["y"].to_numpy()
    # Named by place, so that the pixels of two draws stay apart in one file.
    columns, rows = np.array(~grid.transform * (x, y)).astype(int)
    keys = [f"row {row} column {column}" for row, column in zip(rows, columns, strict=True)]
    outlines = shapely.box(x - width / 2, y + height / 2, x + width / 2, y - height / 2)
    owner = np.repeat(np.arange(len(pixels)), side**2)
    table = pixels.assign(**{_PIXEL: keys}).iloc[owner].reset_index(drop=True)
    offsets = (np.arange(side) + 0.5) / side - 0.5
    across, down = (np.tile(axis.ravel(), len(pixels)) for axis in np.meshgrid(offsets, offsets))
    table["x"], table["y"], table["cover"] = x[owner] + across * width, y[owner] + down * height, ""
    table["pixel_outlines"] = gpd.GeoSeries(outlines[owner], crs=grid.crs)
    points = gpd.points_from_xy(table["x"], table["y"])
    return gpd.GeoDataFrame(table, geometry=points, crs=grid.crs)


def with_pixel_keys(rows: xr.Dataset, table: pd.DataFrame) -> xr.Dataset:
    """Note the pixel and date that each row was drawn for, if the table is a grid of points."""
    columns = {column_key(name): name for name in table.columns}
    if column_key(_PIXEL) not in columns:
        return rows
    keys = table[columns[column_key(_PIXEL)]]
    if keys.isna().any():
        raise InputError(
            f"Some points of {source_of(rows, 'the samples')} have no {_PIXEL}. Remove those that "
            "were added, or fill it in."
        )
    dates = table[columns["time"]].astype(str) if "time" in columns else np.zeros(len(table))
    visits = pd.factorize(pd.MultiIndex.from_arrays([keys, dates]))[0]
    return rows.assign_coords({_PIXEL: ("sample", keys.to_numpy(str)), "visit": ("sample", visits)})


def pooled_by_pixel(points: xr.Dataset) -> xr.Dataset:
    """Make one sample of the points of each drawn pixel and date; leave other samples."""
    if _PIXEL not in points.coords:
        return points
    answer, keys, visits = answer_of(points), points[_PIXEL].values, points["visit"].values
    dims: tuple[Hashable, ...]
    if answer == "label":
        labels = pd.Series(points["label"].values).replace("", None)
        values = pd.get_dummies(labels, dtype=float).where(labels.notna(), axis=0)
        answer, dims, names = "fraction", ("sample", "cover"), {"cover": list(values.columns)}
    else:
        layer = points[answer].transpose("sample", ...)
        values, dims, names = pd.DataFrame(layer.values), layer.dims, {}
    if values.columns.empty:
        raise InputError(f"No point of {source_of(points, 'the samples')} has a cover. Label them.")
    labelled = values.notna().all(axis=1).groupby(visits)
    first = np.unique(visits, return_index=True)[1]
    if (partly := (labelled.any() & ~labelled.all()).to_numpy()).any():
        # A blank may mean another cover or an unclear one, and the shares differ by which.
        raise InputError(
            f"In {source_of(points, 'the samples')}, only some points are labelled in "
            f"{listing(keys[first][partly])}. Label all, or delete those that cannot be told."
        )
    pixels = points.drop_vars(answer_of(points)).isel(sample=first).assign_coords(names)
    pixels[answer] = (dims, values.groupby(visits).mean().to_numpy(np.float32))
    for axis in {"x", "y"} & set(points.coords):  # one place for all of a pixel's dates
        centres = pd.Series(points[axis].values).groupby(keys).transform("mean")
        pixels.coords[axis] = ("sample", centres.to_numpy()[first])
    return pixels.drop_vars([_PIXEL, "visit"])
