"""Small libraries, and scenes mixed from them."""

import numpy as np

from fracdask.cube.bands import Bands
from fracdask.cube.libraries import make_library
from fracdask.workflows.simulation import material_spectra
from tests.helpers import cube

WAVELENGTHS = np.arange(450.0, 2201, 25)


def library_of(spectra, covers=None, wavelengths=None, **facts):
    names = [f"band_{i + 1}" for i in range(spectra.shape[1])]
    covers = covers or [f"cover {i}" for i in range(len(spectra))]
    return make_library(spectra, Bands.named(names, wavelength=wavelengths, **facts), covers)


def materials(wavelengths=WAVELENGTHS, rows=slice(None)):
    spectra, covers = material_spectra(wavelengths)
    return library_of(spectra, covers, wavelengths)[rows]


def image_of(pixels, wavelengths=None, rows=5):
    """Lay (band, pixel) out as an image."""
    image = cube(np.asarray(pixels, np.float32).reshape(len(pixels), rows, -1))
    return image if wavelengths is None else image.assign_coords(wavelength=("band", wavelengths))


def mixed(library, count=60, seed=0, noise=0.0):
    """Give an image of random mixtures, and their (spectrum, pixel) fractions."""
    rng = np.random.default_rng(seed)
    truth = rng.dirichlet(np.full(len(library), 2 / len(library)), count).T
    pixels = library.values.T @ truth + rng.normal(0, noise, (library.sizes["band"], count))
    wavelengths = library["wavelength"].values if "wavelength" in library.coords else None
    return image_of(pixels, wavelengths), truth


def flat(layer):
    return layer.values.reshape(*layer.shape[:-2], -1)
