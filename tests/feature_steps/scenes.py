"""Simulated scenes of roof, grass and trees through the seasons."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter

from tests.helpers import cube

COVERS = ["roof", "grass", "tree"]
COLOURS = ["blue", "green", "red", "nir", "swir1", "swir2"]
ROOF = [0.1, 0.12, 0.14, 0.18, 0.22, 0.19]
SUMMER = np.array([ROOF, [0.04, 0.07, 0.05, 0.4, 0.23, 0.11], [0.02, 0.04, 0.03, 0.3, 0.15, 0.06]])
WINTER = np.array([ROOF, [0.06, 0.08, 0.1, 0.25, 0.29, 0.17], [0.03, 0.05, 0.06, 0.16, 0.18, 0.11]])


def simulated_shares(side, seed=0):
    noise = np.random.default_rng(seed).normal(size=(3, side, side))
    shares = np.exp(9 * gaussian_filter(noise, (0, 1.5, 1.5)))
    return shares / shares.sum(axis=0)


def shares_map(shares):
    return cube(shares.astype("f4"), names=COVERS).rename(band="cover").to_dataset(name="fraction")


def scene_of(shares, spectra=SUMMER, seed=0, noise=0.003):
    """Mix spectra under a light that differs by place, and is the same on every date."""
    light = 1 + 0.4 * gaussian_filter(np.random.default_rng(1).normal(size=shares.shape[1:]), 1)
    values = np.einsum("cb,cyx->byx", spectra, shares) * light
    values += np.random.default_rng(seed).normal(0, noise, values.shape)
    return cube(values.astype(np.float32), names=COLOURS)


def scenes_of(shares, years, clouds=True):
    """Ten scenes a year, with a fifth of the pixels masked if there are `clouds`."""
    days = [day for year in years for day in pd.date_range(f"{year}-01-15", periods=10, freq="33D")]
    scenes = []
    for day in days:
        green, seed = 0.5 - 0.5 * np.cos(2 * np.pi * day.day_of_year / 365), day.toordinal()
        scene = scene_of(shares, green * SUMMER + (1 - green) * WINTER, seed)
        sky = gaussian_filter(np.random.default_rng(-seed % 9973).normal(size=scene.shape[1:]), 3)
        scenes.append(scene.where(sky < np.quantile(sky, 0.8)) if clouds else scene)
    return xr.concat(scenes, pd.DatetimeIndex(days, name="time"))
