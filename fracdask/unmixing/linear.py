"""Linear spectral unmixing."""

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands, match_bands
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image
from fracdask.cube.libraries import as_library
from fracdask.cube.mapper import map_pixels
from fracdask.cube.maps import Layer, fraction_layer
from fracdask.cube.probe import drop_empty_bands, probe
from fracdask.cube.scale import magnitudes, require_same_scale
from fracdask.errors import require_choice
from fracdask.kernels import least_squares

RMSE = Layer("rmse", attrs={"long_name": "root mean square residual, in the image's units"})


def unmix(
    image: xr.DataArray | xr.Dataset, library: xr.DataArray, *, constraint: str = "full"
) -> xr.Dataset:
    """Solve each pixel exactly as a mixture of a library's spectra, lazily.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        On the same scale as the library.
    library : xarray.DataArray
        As from `open_library`. The fractions of a cover's spectra are summed.
    constraint : {"full", "nonnegative"}
        Fractions that are non-negative and sum to one, or only non-negative.

    Returns
    -------
    xarray.Dataset
        ``fraction`` and ``rmse``.
    """
    require_choice("constraint", constraint, ("full", "nonnegative"))
    image, library = drop_empty_bands(as_image(image)), as_library(library)
    order = match_bands(Bands.of(library), Bands.of(image), source_of(library), source_of(image))
    spectra = library.values[:, order]
    require_same_scale(image, probe(image), magnitudes(spectra.T), source_of(library))
    covers = list(dict.fromkeys(library["cover"].values))
    membership = (np.array(covers)[:, None] == library["cover"].values).astype(np.float32)
    problem = least_squares.prepare(spectra, constraint == "full")
    layers = [fraction_layer(covers, constraint=constraint), RMSE]
    return map_pixels(image, _unmix, (problem, membership), layers)


def _unmix(
    pixels: np.ndarray, payload: tuple[least_squares.Problem, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    problem, membership = payload
    fractions = np.empty((membership.shape[1], pixels.shape[1]), np.float32)
    rmse = np.empty(pixels.shape[1], np.float32)
    least_squares.solve(pixels, problem, fractions, rmse)
    if len(membership) < len(fractions):
        fractions = membership @ fractions
        if problem.sum_to_one:
            np.minimum(fractions, 1, out=fractions)
    return fractions, rmse
