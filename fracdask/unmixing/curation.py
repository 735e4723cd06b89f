"""Making a library smaller: class means and pruning."""

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.grid import source_of
from fracdask.cube.libraries import as_library, complete_bands, covers_of, make_library
from fracdask.cube.provenance import with_provenance_of
from fracdask.errors import InputError, listing, notify, require_choice
from fracdask.options import checked
from fracdask.unmixing.matching import require_few_spectra, require_reflectance_library

_FRACTION_LIMITS = (-0.05, 1.05)


def class_means(library: xr.DataArray | xr.Dataset) -> xr.DataArray:
    """Average the spectra of each cover.

    Parameters
    ----------
    library : xarray.DataArray
        A band that any of a cover's spectra lacks is NaN in its mean.

    Returns
    -------
    xarray.DataArray
        A library with one spectrum per cover.
    """
    library = as_library(library)
    covers, membership = covers_of(library)
    means = [library.values[membership == place].mean(axis=0) for place in range(len(covers))]
    averaged = make_library(np.array(means), Bands.of(library), covers, covers, **library.attrs)
    return with_provenance_of(library, averaged)


@checked
def prune(
    library: xr.DataArray | xr.Dataset,
    method: str = "ies",
    *,
    n: int | None = None,
    max_rmse: float = 0.025,
) -> xr.DataArray:
    """Keep the spectra that best stand for a library.

    Parameters
    ----------
    library : xarray.DataArray
        For "ies", in 0–1 reflectance.
    method : {"ies", "ear", "masa"}
        Iterative endmember selection adds and removes spectra for as long as that raises the
        kappa with which they, each with shade, classify the whole library. The other two keep the
        spectra that model the rest of their cover with the least mean RMSE, or that are at the
        least mean angle to it; the score becomes a coordinate.
    n : int, optional
        The most spectra a cover: by default 5, and no limit for "ies".
    max_rmse : float, default 0.025
        For "ies", the worst fit by which a spectrum still classifies another.

    Returns
    -------
    xarray.DataArray
        Some of the spectra in their old order, with at least one of each cover.
    """
    require_choice("pruning method", method, ("ies", "ear", "masa"))
    if n is not None and n < 1:
        raise InputError(f"n={n} would keep no spectrum. It is the most to keep of each cover.")
    library = as_library(library)
    require_few_spectra(library)
    usable = library.isel(band=complete_bands(library))
    spectra, (covers, membership) = usable.values, covers_of(library)
    gram = spectra @ spectra.T
    energy = gram.diagonal()
    if not energy.all():
        zeros = listing(library["spectrum"].values[energy == 0])
        raise InputError(f"{source_of(library)} has spectra of zeros: {zeros}. Remove them.")
    fractions = gram / energy[:, None]  # of each row's spectrum in each column's
    held = np.clip(fractions, *_FRACTION_LIMITS)
    squares = energy - 2 * held * gram + held**2 * energy[:, None]
    errors = np.sqrt(np.maximum(squares, 0) / spectra.shape[1])
    if method == "masa":
        errors = np.arccos(np.clip(gram / np.sqrt(np.outer(energy, energy)), -1, 1))
    peers = (membership[:, None] == membership) & ~np.eye(len(gram), dtype=bool)
    score = (errors * peers).sum(axis=1) / np.maximum(peers.sum(axis=1), 1)
    ranked = np.argsort(score, kind="stable")
    ranks = [ranked[membership[ranked] == place] for place in range(len(covers))]
    if method != "ies":
        kept = np.sort(np.concatenate([rank[: n or 5] for rank in ranks]))
        return library.assign_coords({method: ("spectrum", score)}).isel(spectrum=kept)
    require_reflectance_library(usable, "iterative endmember selection")
    kept = _select(np.where(errors <= max_rmse, errors, np.inf), membership, n or len(gram))
    if unused := [rank[0] for rank in ranks if not kept[rank].any()]:
        notify(f"No {listing(library['cover'].values[unused])} raised kappa; kept the lowest EAR.")
        kept[unused] = True
    return library.isel(spectrum=kept)


def _kappa(assigned: np.ndarray, membership: np.ndarray) -> np.ndarray:
    """Score (..., spectrum) covers, with -1 for none."""
    shares = np.append(np.bincount(membership) / membership.size, 0)
    chance = shares[assigned].mean(axis=-1)
    return ((assigned == membership).mean(axis=-1) - chance) / np.maximum(1 - chance, 1e-12)


def _select(errors: np.ndarray, membership: np.ndarray, most: int) -> np.ndarray:
    """Flag the rows of (model, spectrum) errors to classify with; an invalid fit is infinite."""
    kept, count = np.zeros(len(errors), bool), len(errors)
    # Two rows of no model at all give every spectrum a best and a second best.
    errors, covers = np.vstack([np.full((2, count), 1e30), errors]), np.append([-1, -1], membership)
    while True:
        rows = np.flatnonzero(np.append([True, True], kept))
        best, second = rows[np.argsort(errors[rows], axis=0, kind="stable")[:2]]
        wins = errors[2:] < errors[best, np.arange(count)]
        added = np.where(wins, membership[:, None], covers[best])
        removed = covers[np.where(best == np.arange(2, count + 2)[:, None], second, best)]
        scores = _kappa(np.where(kept[:, None], removed, added), membership)
        full = np.bincount(membership, kept)[membership] >= most
        scores[full & ~kept] = -np.inf
        if scores.max() <= _kappa(covers[best], membership) + 1e-12:
            return kept
        kept[scores.argmax()] ^= True
