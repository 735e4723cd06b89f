"""One raster of each kind, in memory: small and simulated, or real and tiled to a large size."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from affine import Affine

import fracdask as fd
from benchmarks.scenes import city_pixels
from fracdask.cube.bands import Bands, numbered_names
from fracdask.cube.crs import as_crs
from fracdask.cube.grid import Grid
from fracdask.cube.images import make_image
from fracdask.cube.legend import Legend
from fracdask.cube.maps import fraction_layer, make_map
from fracdask.workflows.simulation import BANDS, CRS

YEARS = range(2001, 2011)
DATES = pd.DatetimeIndex(
    [pd.Timestamp(year, 1, 1) + pd.Timedelta(days=16 * i) for year in YEARS for i in range(23)]
)


@dataclass(frozen=True)
class Inputs:
    """What the steps are timed on. The series is of one index, and has no gaps."""

    folder: Path
    image: xr.DataArray
    spectra: xr.DataArray
    classes: xr.DataArray
    fractions: xr.Dataset
    series: xr.DataArray
    yearly: xr.Dataset


def simulated(folder: Path, side: int) -> Inputs:
    """Simulate a city of ``side`` pixels."""
    (image, truth), spectra = city_pixels(side, len(BANDS)), city_pixels(side // 4, 177)[0]
    seasons = 0.5 - 0.3 * np.cos(2 * np.pi * DATES.day_of_year.values / 365)
    series = seasons[:, None, None] + np.random.default_rng(0).normal(0, 0.03, (len(DATES), 32, 32))
    fractions = truth.T.reshape(-1, side, side)
    return _tiled(
        folder,
        side,
        image.reshape(-1, side, side),
        spectra.reshape(-1, side // 4, side // 4),
        np.linspace(460, 2400, len(spectra)),
        fractions.argmax(axis=0) + 1,
        fractions,
        series,
    )


def real(folder: Path, side: int, data: Path) -> Inputs:
    """Repeat real rasters until the image has ``side`` pixels."""
    image = fd.open_image(data / "rstoolbox-sen2/sen2.tif").values[[1, 2, 3, 4, 5, 6, 7, 8, 10, 11]]
    spectra = fd.open_image(data / "berlin-2017/EnMAP_BerlinUrbanGradient.bsq", scale=1e-4)
    files = sorted(data.glob("modis-mexico/250m_16_days_NDVI/*.tif"))
    series = fd.open_image([f for f in files if int(f.name[9:13]) in YEARS], scale=1e-4)
    return _tiled(
        folder,
        side,
        image - 0.1,  # the file still has the product's offset
        spectra.values,
        spectra["wavelength"].values,
        fd.open_classes(data / "nlcd-zion/nlcd.tif").values,
        fd.open_fractions(data / "berlin-reference/fraction_map_l3.tif")["fraction"].values,
        np.nan_to_num(series.values[:, 0]),
    )


def _grid(side: int) -> Grid:
    """Make a square grid of 10 m pixels."""
    return Grid((side, side), Affine(10, 0, 385_000, 0, -10, 5_822_000), as_crs(CRS))


def _tile(values: np.ndarray, side: int, dtype: str = "f4") -> np.ndarray:
    repeats = [-(-side // size) for size in values.shape[-2:]]
    return np.ascontiguousarray(np.tile(values, repeats)[..., :side, :side], dtype)


def _tiled(
    folder: Path,
    side: int,
    image: np.ndarray,
    spectra: np.ndarray,
    wavelengths: np.ndarray,
    codes: np.ndarray,
    fractions: np.ndarray,
    series: np.ndarray,
) -> Inputs:
    grid, half, quarter = _grid(side), _grid(side // 2), _grid(side // 4)
    narrow = Bands.named(numbered_names(range(1, len(spectra) + 1)), wavelength=wavelengths)
    legend = Legend({int(code): f"class {code}" for code in np.unique(codes)}, (255,))
    covers = [f"cover {number}" for number in range(len(fractions))]
    green = _tile(series.reshape(len(YEARS), -1, *series.shape[1:]).mean(axis=1), side // 2)
    green = green.clip(0, 1)
    return Inputs(
        folder,
        make_image(_tile(image, side), grid, Bands.named(BANDS).recognised()),
        make_image(_tile(spectra, side // 4), quarter, narrow),
        make_map(_grid(2 * side), [legend.layer()], [_tile(codes, 2 * side, "u1")])["label"],
        make_map(grid, [fraction_layer(covers)], [_tile(fractions, side)]),
        make_image(_tile(series, side // 4)[:, None], quarter, Bands.named(["NDVI"]), DATES),
        make_map(
            half,
            [fraction_layer(["green", "bare"])],
            [np.stack([green, 1 - green], axis=1)],
            DATES[::23],
        ),
    )
