"""Bringing an image and a library onto the same bands, and checking that they share a scale."""

import itertools

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands, match_bands
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image, screened
from fracdask.cube.libraries import (
    as_library,
    band_labels,
    complete_bands,
    covers_of,
    with_spectra,
    zeroed_bands,
)
from fracdask.cube.probe import drop_empty_bands, probe, select_bands
from fracdask.cube.scale import (
    is_stated,
    magnitudes,
    offset_error,
    plausible_offsets,
    require_same_scale,
)
from fracdask.engine.shortcuts import remember
from fracdask.errors import InputError, listing, notify
from fracdask.unmixing.spectral_resampling import (
    band_weights,
    is_far_finer,
    resample_image,
    resample_library,
)

MOST_SPECTRA = 4000
_LIKE_SHAPE = np.cos(0.2)  # of the angle between a pixel and a spectrum
# A material's brightness in the image over that in the library; where fractions must explain
# brightness exactly, less of a gain turns a scene into its darkest or its brightest cover.
_GAINS, _EXACT_GAINS = (1 / 5, 5.0), (1 / 3, 2.0)
_LIGHTS = (0.3, 0.5, 0.7, 0.85, 1.2, 1.4, 1.7, 2, 2.5, 3)
_LIBRARY_REMEDY = ", or multiply the library's values by {inverse:g} (scale=, --library-scale)"


def match_library(
    image: xr.DataArray | xr.Dataset, library: xr.DataArray | xr.Dataset, exact: bool = False
) -> tuple[xr.DataArray, xr.DataArray]:
    """Normalise an image and a library, on the bands that both cover and on one scale.

    ``exact`` is for a method that has no shade or free sum to take up a gain in brightness.
    """
    image, library = as_image(image), as_library(library)
    require_few_spectra(library)
    library_bands, other = Bands.of(library), Bands.of(image)
    if np.isfinite(library_bands.wavelength).any() and np.isfinite(other.wavelength).any():
        image, library = _by_wavelength(_without_zeroed_bands(drop_empty_bands(image)), library)
    else:
        image, library = _by_name(image, library)
    shared, covers = library.sizes["band"], len(covers_of(library)[0])
    if shared < min(len(library_bands), len(other), 3):
        raise InputError(
            f"{source_of(image)} and {source_of(library)} share only {shared} of their bands, too "
            f"few to tell {covers} covers apart. Check the wavelengths, or use another library."
        )
    require_one_scale(image, library, exact)
    # A map keeps no weights for the statistics over time that follow.
    return screened(image) if "time" in image.dims else image, library


def _on_bands(image: xr.DataArray, names: np.ndarray) -> xr.DataArray:
    return select_bands(image, image.get_index("band").get_indexer(names).tolist())


def _by_wavelength(image: xr.DataArray, library: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    library_bands, other = Bands.of(library), Bands.of(image)
    if is_far_finer(other, library_bands):
        # A few broad bands cannot say what lies within them, so the image is made coarser.
        library = library.isel(band=complete_bands(library))
        library_bands, pixels = Bands.of(library), probe(image)
        weights = band_weights(other, library_bands)
        image = resample_image(image, weights, library_bands, source_of(library))
        covered = weights.any(axis=1)
        remember(image, "probe", (weights[covered] @ pixels).astype(np.float32))
        notify(
            f"Resampled {source_of(image)} to the {covered.sum()} bands of {source_of(library)}."
        )
        return image, library.isel(band=covered)
    library = resample_library(library, band_weights(library_bands, other), other, source_of(image))
    return _on_bands(image, library["band"].values), library


def _by_name(image: xr.DataArray, library: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    library_bands, other = Bands.of(library), Bands.of(image)
    names = source_of(library), source_of(image)
    if len(library_bands) < len(other) and not (library_bands.anonymous or other.anonymous):
        shared = [i for i, name in enumerate(library_bands.names) if other.find(name) is not None]
        positions = match_bands(
            other, library_bands.take(shared) if len(shared) > 1 else library_bands, *names[::-1]
        )
        notify(
            f"Left out bands of {names[1]} that {names[0]} does not have: "
            f"{listing(np.delete(band_labels(other), positions))}."
        )
        library = with_spectra(library, library.values[:, shared], other.take(positions))
    else:
        library = with_spectra(
            library, library.values[:, match_bands(library_bands, other, *names)], other
        )
    image = _without_zeroed_bands(drop_empty_bands(image))
    usable = complete_bands(library) & np.isin(library["band"], image["band"])
    library = library.isel(band=usable)
    return _on_bands(image, library["band"].values), library


def _without_zeroed_bands(image: xr.DataArray) -> xr.DataArray:
    if not (zeroed := zeroed_bands(probe(image, rough=True).T)).any():
        return image
    notify(
        f"{source_of(image)}: left out bands that hold only zeros: "
        f"{listing(band_labels(Bands.of(image))[zeroed])}."
    )
    return select_bands(image, np.flatnonzero(~zeroed).tolist())


def require_one_scale(image: xr.DataArray, library: xr.DataArray, exact: bool = False) -> None:
    """Refuse an image and a library of the same bands that are on different scales."""
    low, high = _EXACT_GAINS if exact else _GAINS
    spectra, pixels, source = library.values, probe(image, rough=True), source_of(library)
    lengths, names = np.linalg.norm(spectra, axis=1), library["spectrum"].values
    if (faint := lengths <= 1e-3 * lengths.max()).any():
        raise InputError(
            f"{source} has spectra that are all but zero beside {names[lengths.argmax()]}: "
            f"{listing(names[faint])}. If they stand for shade, remove them and pass shade=True "
            "(--shade). Otherwise the spectra are on different scales: bring them to one."
        )
    if _is_noise_about_zero(pixels, spectra):
        return
    require_same_scale(image, pixels, magnitudes(spectra.T), source, _LIBRARY_REMEDY)
    pixels = pixels[:, :: 1 + pixels.shape[1] // 256]
    pixels = pixels[:, np.isfinite(pixels).all(axis=0) & pixels.any(axis=0)].astype(np.float64)
    if not pixels.size:
        return
    brightness = np.linalg.norm(pixels, axis=0)
    bright = (lengths > 8 * brightness.max()) & (lengths > 25 * np.median(lengths))
    if bright.any():
        raise InputError(
            f"{source} has spectra on another scale than its others and the image: "
            f"{listing(names[bright])}. Bring them to one scale."
        )
    if not is_stated(image, "offset"):
        _require_no_offset(image, pixels, spectra, source)
    if is_stated(image, "scale"):
        return
    # Gains too small to show in the range of values show in pixels shaped like a spectrum.
    likeness = (spectra / lengths[:, None]) @ (pixels / brightness)
    alike = likeness.max(axis=0) > _LIKE_SHAPE
    if 2 * alike.sum() < alike.size or len(pixels) < 3:
        return
    gains = (brightness / lengths[likeness.argmax(axis=0)])[alike]
    too_bright = np.median(gains) > high and np.median(brightness) > lengths.max()
    if too_bright or np.quantile(gains, 0.95) < low or np.quantile(gains, 0.75) < 1 / 8:
        factor = 10.0 ** -round(np.log10(np.median(gains)))
        if _GAINS[0] < np.median(gains) < _GAINS[1]:
            factor = float(f"{1 / np.median(gains):.2g}")
        raise InputError(
            f"The pixels of {source_of(image)} are about {np.median(gains):.2g} times as bright "
            f"as the spectra of the same shape in {source}, so they are on different scales. "
            f"Open the image with scale={factor * image.attrs.get('scale', 1):g} (--scale)"
            f"{_LIBRARY_REMEDY.format(inverse=1 / factor)}. If the scene is just that dark or "
            "bright, unmix with constraint='nonnegative' and shade=True."
        )


def _is_noise_about_zero(pixels: np.ndarray, spectra: np.ndarray) -> bool:
    """Tell whether (band, pixel) values are those of clear water, which show no scale."""
    pixels = pixels[:, np.isfinite(pixels).all(axis=0)]
    if not pixels.size or np.median((pixels < 0).mean(axis=1)) < 0.05:
        return False
    typical = np.median(spectra)
    return bool(typical / 100 < np.quantile(np.abs(pixels), 0.95) < typical / 4)


def _require_no_offset(
    image: xr.DataArray, pixels: np.ndarray, spectra: np.ndarray, source: str
) -> None:
    """Refuse pixels that mixtures fit far better without a product's offset."""
    if not (offsets := plausible_offsets(pixels, magnitudes(spectra.T))):
        return
    from scipy.optimize import nnls

    basis = spectra[:: 1 + len(spectra) // 200].T.astype(np.float64)
    some = pixels.T[:: 1 + pixels.shape[1] // 64]

    def misfit(tie: float, offset: float, gain: float = 1.0) -> float:
        """Fit with a further band of the value ``tie``; a large one makes the shares sum to one."""
        tied = np.vstack([basis, np.full(basis.shape[1], tie)])
        corrected = (np.append((pixel - offset) / gain, tie) for pixel in some)
        return gain * float(np.mean([nnls(tied, p, maxiter=10_000)[1] for p in corrected]))

    for offset, tie in itertools.product(offsets, (0, 100 * basis.max())):
        as_given = misfit(tie, 0)
        if as_given < 0.02 * abs(offset) or (corrected := misfit(tie, offset)) > 0.7 * as_given:
            continue
        # Neither another offset nor more or less light may explain the pixels as well.
        rivals = [misfit(tie, share * offset) for share in (0.5, 1.5)]
        if corrected < min(*rivals, *(misfit(tie, 0, gain) for gain in _LIGHTS)):
            raise offset_error(image, offset, source)


def require_reflectance_library(
    library: xr.DataArray, method: str, image: xr.DataArray | None = None
) -> None:
    """Refuse a library that is not in 0–1 reflectance, and the image that shares its scale."""
    top = float(np.median(np.abs(library.values).max(axis=1)))
    if 0.004 < top < 2:
        return
    factor = 100.0 ** -round(np.log10(top / 0.2) / 2 + 0.01)
    remedy = f"the library with scale={factor * library.attrs.get('scale', 1):g} (--library-scale)"
    if image is not None:
        remedy += f" and the image with scale={factor * image.attrs.get('scale', 1):g} (--scale)"
    raise InputError(
        f"The limits of {method} are in 0–1 reflectance, but the spectra of {source_of(library)} "
        f"peak at about {top:.4g}. Open {remedy}."
    )


def require_few_spectra(library: xr.DataArray) -> None:
    """Refuse a library too large for the products of all its pairs of spectra."""
    if len(library) > MOST_SPECTRA:
        raise InputError(
            f"{source_of(library)} has {len(library):,} spectra, and at most {MOST_SPECTRA:,} can "
            "be used at once. Select some, or average them with fd.class_means."
        )
