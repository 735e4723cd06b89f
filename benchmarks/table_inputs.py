"""Tables, points and zones beside the rasters of `raster_inputs`: simulated, or real and large."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import shapely
import xarray as xr

import fracdask as fd
from benchmarks import raster_inputs
from fracdask.cube.grid import Grid

COVERS = ["pv", "npv", "bare"]
BANDS = ["blue", "green", "red", "nir", "swir1", "swir2"]


@dataclass(frozen=True)
class Inputs:
    """What the steps are timed on. Tables and points have ``length`` rows."""

    rasters: raster_inputs.Inputs
    plots: pd.DataFrame
    spectra: pd.DataFrame
    length: int

    @cached_property
    def table(self) -> pd.DataFrame:
        """The plots, repeated."""
        return self.plots.iloc[np.arange(self.length) % len(self.plots)].reset_index(drop=True)

    @cached_property
    def samples(self) -> xr.Dataset:
        """One visit of each plot."""
        once = self.plots.drop_duplicates(["longitude", "latitude"])
        return fd.open_samples(once, fraction=COVERS, features=BANDS)

    @cached_property
    def library(self) -> xr.DataArray:
        """The spectra as a library."""
        return fd.open_library(self.spectra)


def simulated(folder: Path, side: int, length: int) -> Inputs:
    """Take plots and spectra from the pixels of a simulated city."""
    rasters, random = raster_inputs.simulated(folder, side), np.random.default_rng(0)
    rows, columns = np.divmod(random.choice(side**2, length, replace=False), side)
    shares = rasters.fractions["fraction"].values[:, rows, columns].astype(float)
    plots = {
        "site": [f"site {number}" for number in range(length)],
        "date": random.choice(raster_inputs.DATES.strftime("%Y-%m-%d"), length),
        "longitude": 13 + columns / 100,
        "latitude": 53 - rows / 100,
        **dict(zip(COVERS, [*shares[:2], shares[2:].sum(axis=0)], strict=True)),
        **dict(zip(BANDS, rasters.image.values[:6, rows, columns].astype(float), strict=True)),
    }
    pixels = rasters.spectra.values.reshape(len(rasters.spectra), -1).T[:40]
    spectra = pd.DataFrame(pixels, columns=rasters.spectra["wavelength"].values.round().astype(str))
    spectra.insert(0, "cover", np.resize(COVERS, len(spectra)))
    return Inputs(rasters, pd.DataFrame(plots).round(6), spectra, length)


def real(folder: Path, side: int, length: int, data: Path) -> Inputs:
    """Take the Australian field plots, and the Berlin library."""
    library = fd.open_library(data / "speclib-berlin/library_berlin.sli", scale=1e-4)
    spectra = pd.DataFrame(library.values, columns=library["wavelength"].values.astype(str))
    spectra.insert(0, "cover", library["cover"].values)
    plots = pd.read_csv(data / "australia-transects/plots.csv")
    return Inputs(raster_inputs.real(folder, side, data), plots, spectra, length)


def points_on(raster: xr.DataArray, count: int) -> geopandas.GeoDataFrame:
    """Scatter points over a square raster."""
    grid = Grid.of(raster)
    left, bottom, right, _ = grid.bounds
    places = (left, bottom) + (right - left) * np.random.default_rng(0).random((count, 2))
    return geopandas.GeoDataFrame(geometry=shapely.points(places), crs=grid.crs)


def zones_on(raster: xr.DataArray, count: int) -> geopandas.GeoDataFrame:
    """Cut a square raster into the cells around scattered points."""
    seeds, bounds = points_on(raster, count), Grid.of(raster).bounds
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds.geometry.values)))
    cells = shapely.clip_by_rect(cells, *bounds)
    return geopandas.GeoDataFrame({"name": np.arange(count)}, geometry=cells, crs=seeds.crs)
