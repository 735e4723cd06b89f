"""Principal components, and the minimum noise fraction transform."""

from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands, match_bands
from fracdask.cube.grid import Raster, source_of
from fracdask.cube.images import as_image
from fracdask.cube.probe import drop_empty_bands, probe
from fracdask.cube.scale import magnitudes, require_same_scale
from fracdask.errors import InputError
from fracdask.unmixing.moments import band_moments
from fracdask.unmixing.resampling import map_bands


def pca(
    image: Raster, n: int | None = None, *, standardize: bool = False, fit: Raster | None = None
) -> xr.DataArray:
    """Fit principal components in one pass, and map them lazily.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        Dates, if any, share one set of components.
    n : int, optional
        How many components to keep; by default all.
    standardize : bool, default False
        Give each band unit variance first, as bands in different units need.
    fit : xarray.DataArray or xarray.Dataset, optional
        Fit on this image instead, so that several scenes get the same components.

    Returns
    -------
    xarray.DataArray
        An image with the bands PC1, PC2 and so on, and their ``variance`` and ``explained`` share
        as coordinates. It is ``loadings @ (pixel - mean)``; both are attributes.
    """
    image, basis = _paired(image, fit, n)
    (moments,) = band_moments(basis)
    spread = np.sqrt(moments.covariance.diagonal()) if standardize else np.ones(moments.mean.size)
    variance, loadings = principal_axes(
        moments.covariance, np.diag(1 / np.where(spread, spread, 1))
    )
    return _mapped(image, "PC", moments.mean, loadings[:n], variance)


def mnf(image: Raster, n: int | None = None, *, fit: Raster | None = None) -> xr.DataArray:
    """Fit components in order of signal to noise in one pass, and map them lazily.

    The noise covariance is half that of the differences between neighbouring pixels.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        Dates, if any, share one set of components.
    n : int, optional
        How many components to keep; by default all.
    fit : xarray.DataArray or xarray.Dataset, optional
        Fit on this image instead, so that several scenes get the same components.

    Returns
    -------
    xarray.DataArray
        As from `pca`, with the bands MNF1, MNF2 and so on. Noise has a ``variance`` of one.
        Bands that are constant, or copies of others, give no component.
    """
    image, basis = _paired(image, fit, n)
    signal, differences = band_moments(basis, noise=True)
    spread = np.sqrt(differences.covariance.diagonal())
    noise, axes = principal_axes(
        differences.covariance / 2, np.diag(1 / np.where(spread, spread, 1))
    )
    real = noise > 1e-10
    if not real.any():
        raise InputError(f"{source_of(basis)} has no noise to estimate. Use fd.pca.")
    variance, loadings = principal_axes(signal.covariance, axes[real] / np.sqrt(noise[real, None]))
    return _mapped(image, "MNF", signal.mean, loadings[:n], variance)


def principal_axes(covariance: np.ndarray, whitening: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give descending variances after ``whitening``, and their (component, band) loadings."""
    variance, vectors = np.linalg.eigh(whitening @ covariance @ whitening.T)
    loadings = vectors.T[::-1] @ whitening
    largest = np.take_along_axis(loadings, np.abs(loadings).argmax(axis=1)[:, None], axis=1)
    return np.maximum(variance[::-1], 0), loadings * np.sign(largest)


def _paired(image: Raster, fit: Raster | None, n: int | None) -> tuple[xr.DataArray, xr.DataArray]:
    basis = drop_empty_bands(as_image(image if fit is None else fit))
    if n is not None and not 1 <= n <= basis.sizes["band"]:
        raise InputError(
            f"n={n} components were asked of {source_of(basis)}, which has {basis.sizes['band']} "
            "bands with data. Choose from 1 to that number."
        )
    if fit is None:
        return basis, basis
    image, owner = as_image(image), "the image to fit on"
    image = image.isel(band=match_bands(Bands.of(image), Bands.of(basis), source_of(image), owner))
    require_same_scale(image, probe(image), magnitudes(probe(basis)), owner)
    return image, basis


def _mapped(
    image: xr.DataArray, prefix: str, mean: np.ndarray, loadings: np.ndarray, variance: np.ndarray
) -> xr.DataArray:
    names = [f"{prefix}{number + 1}" for number in range(len(loadings))]
    bands = Bands.named(names, resolution=np.fmax.reduce(Bands.of(image).resolution))
    payload = mean.astype(np.float32)[:, None], loadings.astype(np.float32)
    result = map_bands(image, _transform, payload, bands)
    explained = variance / (variance.sum() or 1)
    facts = {"variance": variance[: len(names)], "explained": explained[: len(names)]}
    result = result.assign_coords({name: ("band", values) for name, values in facts.items()})
    return result.assign_attrs(mean=mean.tolist(), loadings=loadings.tolist())


def _transform(pixels: np.ndarray, payload: Any) -> list[np.ndarray]:
    mean, loadings = payload
    return [loadings @ (pixels - mean)]
