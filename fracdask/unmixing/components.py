"""Principal components and the minimum noise fraction, from the covariance of the bands."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands, match_bands
from fracdask.cube.crs import Raster
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image, map_bands
from fracdask.cube.probe import columns_of, drop_empty_bands, probe
from fracdask.cube.scale import magnitudes, require_same_scale
from fracdask.engine.blocks import reduce_blocks
from fracdask.engine.compute import serial_blas
from fracdask.engine.windows import Window, window_shape
from fracdask.errors import InputError
from fracdask.options import checked

_STEP = 8192  # pixels that stay in the cache from one operation to the next


@checked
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


@checked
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
    """Return descending variances after ``whitening``, and their (component, band) loadings."""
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
    result = np.empty((len(loadings), pixels.shape[1]), np.float32)
    for start in range(0, pixels.shape[1], _STEP):
        part = slice(start, start + _STEP)
        np.matmul(loadings, pixels[:, part] - mean, out=result[:, part])
    return [result]


class Moments(NamedTuple):
    """A count of pixels, their mean, and the sum of their centred outer products."""

    pixels: int
    mean: np.ndarray
    scatter: np.ndarray

    @property
    def covariance(self) -> np.ndarray:
        """The sample covariance."""
        return self.scatter / (self.pixels - 1)


def band_moments(image: xr.DataArray, noise: bool = False) -> list[Moments]:
    """Summarise the complete pixels of a normalised image; dates are pooled.

    With ``noise``, also the differences between neighbours, across and down.
    """
    found = reduce_blocks(
        _of_block, [image.data], noise, merge=_merge_each, label="Covariance", margin=noise
    )
    if min(moments.pixels for moments in found) < 2:
        pixels = "neighbouring pixels" if noise else "pixels"
        raise InputError(
            f"{source_of(image)} has too few {pixels} with a value in "
            "every band. Choose bands that share pixels, with bands= (--bands)."
        )
    return found


def _of_block(block: np.ndarray, window: Window, noise: bool) -> list[Moments]:
    rows, columns = window_shape(window)
    with serial_blas():
        found = [_of_pixels(block[..., :rows, :columns])]
        if noise:
            across = _of_pixels(np.diff(block[..., :rows, :], axis=-1))
            found.append(_merge(across, _of_pixels(np.diff(block[..., :columns], axis=-2))))
    return found


def _of_pixels(block: np.ndarray) -> Moments:
    bands = block.shape[-3]
    total = Moments(0, np.zeros(bands), np.zeros((bands, bands)))
    pixels = columns_of(block) if block.size else np.empty((bands, 0))
    for start in range(0, pixels.shape[1], _STEP):
        part = pixels[:, start : start + _STEP]
        finite = np.isfinite(part)
        part = (part if finite.all() else part.compress(finite.all(axis=0), 1)).astype(np.float64)
        if part.size:
            mean = part.mean(axis=1)
            part -= mean[:, None]
            total = _merge(total, Moments(part.shape[1], mean, part @ part.T))
    return total


def _merge(*parts: Moments) -> Moments:
    counts, means = np.array([p.pixels for p in parts]), np.array([p.mean for p in parts])
    mean = counts @ means / max(counts.sum(), 1)
    between = (counts[:, None] * (means - mean)).T @ (means - mean)
    return Moments(int(counts.sum()), mean, sum((part.scatter for part in parts), between))


def _merge_each(parts: list[list[Moments]]) -> list[Moments]:
    return [_merge(*same) for same in zip(*parts, strict=True)]
