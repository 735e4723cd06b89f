"""Covers as dark as water, which shade can stand in for and a library seldom spans."""

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.libraries import covers_of

_INFRARED = 750  # nm
_DARK = 1 / 3  # of the median cover's brightness
_BODIES = 0.08  # of the mixtures


def dark_covers(library: xr.DataArray) -> np.ndarray:
    """Flag the covers that are far darker than the others, in the infrared if there is some."""
    infrared, membership = Bands.of(library).wavelength > _INFRARED, covers_of(library)[1]
    brightness = np.abs(library.values[:, infrared if infrared.any() else ~infrared]).mean(axis=1)
    of_cover = np.bincount(membership, brightness) / np.bincount(membership)
    return of_cover < _DARK * np.median(of_cover)


def with_dark_bodies(
    mixtures: xr.Dataset, library: xr.DataArray, dark: np.ndarray, seed: int
) -> xr.Dataset:
    """Fill some of a library's mixtures, wholly or mostly, with varied spectra of ``dark`` covers.

    Water ranges from noise about zero to as bright as land where it carries sediment.
    """
    membership, count = covers_of(library)[1], int(_BODIES * mixtures.sizes["sample"])
    if not dark.any() or not count:
        return mixtures
    rng, wavelength = np.random.default_rng([seed, 1]), Bands.of(library).wavelength
    drawn, typical = rng.choice(np.flatnonzero(dark[membership]), count), np.abs(library.values)

    def uniform(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (count, 1))

    spectra = library.values[drawn]
    bodies = spectra * 3 * uniform(0, 1) ** 2
    infrared, visible = wavelength > _INFRARED, wavelength <= _INFRARED
    if infrared.any() and visible.any():
        watery = spectra[:, visible].mean(axis=1) > spectra[:, infrared].mean(axis=1)
        sediment = np.exp(-(((wavelength - uniform(500, 650)) / uniform(100, 220)) ** 2))
        bodies += (
            watery[:, None] * typical.mean() * uniform(-1, 1).clip(0) * np.nan_to_num(sediment)
        )
    bodies += typical.mean(axis=0) * uniform(0, 0.05) * rng.normal(size=bodies.shape)

    share = 1 - uniform(-0.75, 0.5).clip(0)
    result = mixtures.copy(deep=True)
    for name, pure in (("features", bodies), ("fraction", np.eye(len(dark))[membership[drawn]])):
        values = result[name].values[:count]
        values[:] = share * pure + (1 - share) * values
    return result
