"""Vectors in the pixels of `tests.helpers.cube`, and shapely's answer for them."""

import geopandas as gpd
import numpy as np
import shapely

from fracdask.cube.grid import Grid
from tests.helpers import UTM, cube, transform


def vectors(geometries, crs=UTM, **columns):
    """Make a GeoDataFrame from geometries in columns and rows of 10 m pixels."""
    placed = gpd.GeoSeries(geometries, crs=UTM).affine_transform(transform().to_shapely())
    return gpd.GeoDataFrame(columns, geometry=placed.to_crs(crs))


def addresses(rows=8, columns=10):
    """Make an image whose two bands hold each pixel's row and column."""
    return cube(np.indices((rows, columns), np.float32), names=["row", "column"])


def cell_boxes(raster):
    grid = Grid.of(raster)
    x, y = np.meshgrid(grid.x, grid.y)
    dx, dy = grid.transform.a / 2, grid.transform.e / 2
    return shapely.box(x - dx, y - dy, x + dx, y + dy)


def shares_of(geometry, cells):
    return shapely.area(shapely.intersection(cells, geometry)) / shapely.area(cells)


def areas(fractions):
    """Give each cover's share of the whole cell."""
    return (fractions["fraction"] * fractions["coverage"]).fillna(0).compute()
