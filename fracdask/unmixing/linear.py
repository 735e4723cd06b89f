"""Linear spectral unmixing."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.fractions import normalized
from fracdask.cube.grid import source_of
from fracdask.cube.libraries import covers_of
from fracdask.cube.maps import fraction_layer
from fracdask.cube.provenance import Provenance
from fracdask.engine.pixels import Layer, map_pixels
from fracdask.errors import InputError, notify, require_choice
from fracdask.kernels.unmixing import constrained_fits
from fracdask.options import checked
from fracdask.unmixing.matching import match_library

RMSE = Layer("rmse", attrs={"long_name": "root mean square residual, in the image's units"})
SHADE = Layer("shade", attrs={"long_name": "shade fraction", "units": "1"})

# Whether fractions are non-negative, and whether they sum to one.
_CONSTRAINTS = {
    "full": (True, True),
    "nonnegative": (True, False),
    "sum_to_one": (False, True),
    "none": (False, False),
}
_WORST_CONDITION = 1e6


class _Unmixer(NamedTuple):
    problem: constrained_fits.Problem
    shade: bool
    normalize: bool
    spectra: np.ndarray | None  # these two are there when residuals are wanted
    membership: np.ndarray | None


@checked
def unmix(
    image: xr.DataArray | xr.Dataset,
    library: xr.DataArray | xr.Dataset,
    *,
    constraint: str = "full",
    shade: bool = False,
    normalize: bool = False,
    residuals: bool = False,
) -> xr.Dataset:
    """Solve each pixel exactly as a mixture of a library's spectra, lazily.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        On the same scale as the library.
    library : xarray.DataArray
        It is resampled to the image's bands. The fractions of a cover's spectra are summed.
    constraint : {"full", "nonnegative", "sum_to_one", "none"}
        "full" fractions are non-negative and sum to one. The weaker constraints give the raw
        solution, marked by the attribute ``constraint``.
    shade : bool, default False
        Let a spectrum of zeros take what the covers leave of one. It becomes the layer ``shade``,
        and fractions are shares of the rest.
    normalize : bool, default False
        Make shares of a raw solution: set negative fractions to 0, and divide by the sum.
    residuals : bool, default False
        Add ``residual``: each band less the fitted mixture.

    Returns
    -------
    xarray.Dataset
        ``fraction`` and ``rmse``.

    Notes
    -----
    An image of over 40 bands is instead resampled to a library of at most 20. With more spectra
    than bands, several mixtures may fit equally well; the choice depends only on the pixel and the
    library. "sum_to_one" and "none" need independent spectra.

    An image that is about five times brighter or darker than the library is refused. The full
    constraint without shade has nothing to take up a gain, and refuses from twice and from a third.
    A smaller gain shows only in ``rmse``.
    """
    require_choice("constraint", constraint, _CONSTRAINTS)
    image, library = match_library(image, library, exact=constraint == "full" and not shade)
    nonnegative, sum_to_one = _CONSTRAINTS[constraint]
    spectra, (covers, membership) = library.values, covers_of(library)
    if shade and sum_to_one:
        spectra, membership = with_shade(spectra, membership)
    if not nonnegative and constrained_fits.condition(spectra, sum_to_one) > _WORST_CONDITION:
        raise InputError(
            f"The {len(library)} spectra of {source_of(library)} are not independent in "
            f"{spectra.shape[1]} bands, so constraint='{constraint}' has no single answer. Use "
            "'full' or 'nonnegative', or fewer spectra (fd.class_means, fd.prune)."
        )
    if len(covers) > spectra.shape[1] + sum_to_one:
        notify(
            f"{spectra.shape[1]} bands cannot tell {len(covers)} covers apart, so other fractions "
            "may fit as well as those mapped. Group the covers (fd.group_covers, --field)."
        )
    outputs = np.arange(len(spectra)) if residuals else membership
    problem = constrained_fits.prepare(spectra, outputs, nonnegative, sum_to_one)
    unmixer = _Unmixer(
        problem, shade, normalize, *((spectra, membership) if residuals else (None, None))
    )
    # Shares of the lit part of a non-negative solution are proper fractions.
    mark = "full" if normalize or (shade and nonnegative) else constraint
    layers = [fraction_layer(covers, constraint=mark), RMSE]
    if shade:
        layers.append(SHADE)
    if residuals:
        layers.append(residual_layer(image))
    result = map_pixels(image, _unmix, unmixer, layers, partial=True)
    result = replace(Provenance.of(library).of_training(), constraint=mark).attach(result)
    return result.assign_coords(Bands.of(image).coords()) if residuals else result


def with_shade(spectra: np.ndarray, membership: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add a spectrum of zeros, as the last cover."""
    return np.pad(spectra, ((0, 1), (0, 0))), np.append(membership, membership.max() + 1)


def residual_layer(image: xr.DataArray) -> Layer:
    """Describe the residuals of an image's bands."""
    attrs = {"long_name": "observed less fitted, in the image's units"}
    return Layer("residual", "band", image["band"].values.tolist(), attrs=attrs)


def _unmix(pixels: np.ndarray, unmixer: _Unmixer) -> list[np.ndarray]:
    fractions, rmse = constrained_fits.solve(pixels, unmixer.problem)
    extra, bounded = [], unmixer.problem.nonnegative and unmixer.problem.sum_to_one
    if unmixer.spectra is not None and unmixer.membership is not None:
        extra.append(pixels - unmixer.spectra.T.astype(np.float32) @ fractions)
        fractions = (
            np.eye(unmixer.membership.max() + 1, dtype="f4")[unmixer.membership].T @ fractions
        )
        if bounded:
            np.minimum(fractions, 1, out=fractions)
    if unmixer.shade:
        fractions, lit = share_of_lit(fractions[:-1] if unmixer.problem.sum_to_one else fractions)
        extra.insert(0, np.maximum(1 - lit, 0) if bounded else 1 - lit)
    return [normalized(fractions) if unmixer.normalize else fractions, rmse, *extra]


def share_of_lit(fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Divide (cover, pixel) by its sums, and return those; a pixel that is all shade is NaN."""
    lit = fractions.sum(axis=0)
    return fractions / np.where(lit > 0, lit, np.float32(np.nan)), lit
