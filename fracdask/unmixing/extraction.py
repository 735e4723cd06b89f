"""Libraries taken from an image: at places that the user names, or at its purest pixels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.grid import source_of
from fracdask.cube.images import as_image
from fracdask.cube.libraries import as_library, make_library
from fracdask.cube.probe import columns_of, drop_empty_bands
from fracdask.cube.provenance import with_provenance_of
from fracdask.engine.blocks import reduce_blocks
from fracdask.engine.compute import serial_blas
from fracdask.engine.windows import Window
from fracdask.errors import InputError
from fracdask.io.vectors import open_vectors
from fracdask.kernels.unmixing.extremes import raise_records
from fracdask.options import checked
from fracdask.reference.sampling import sample
from fracdask.unmixing.components import band_moments, principal_axes

MOST_ENDMEMBERS = 50
_RANDOM_DIRECTIONS = 64
_STEP = 8192  # pixels projected at once


class _Extremes(NamedTuple):
    """For each direction, the farthest pixel: how far it lies, its spectrum, its row and column."""

    distance: np.ndarray
    spectra: np.ndarray
    places: np.ndarray


@checked
def endmembers(
    image: xr.DataArray | xr.Dataset,
    n: Any = None,
    *,
    at: Any = None,
    field: str | None = None,
    average: bool = True,
    seed: int = 0,
) -> xr.DataArray:
    """Make a library from an image, reading it chunk by chunk.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        Mask clouds first: outliers look like pure materials.
    n : int, optional
        Find this many endmembers by N-FINDR: the pixels that span the largest simplex in the
        first ``n - 1`` principal components.
    at : GeoDataFrame or path, optional
        Take the spectra at these points or polygons instead. They may also come second.
    field : str, optional
        The column of ``at`` that names the cover.
    average : bool, default True
        Take one mean spectrum of each polygon, or else each of its pixels.
    seed : int, default 0
        Seeds the search.

    Returns
    -------
    xarray.DataArray
        A library with the coordinates ``x`` and ``y``. Endmembers that were found are their own
        covers, numbered from the brightest; name them with `group_covers`.
    """
    if at is None and not isinstance(n, int | np.integer):
        n, at = None, n
    if (n is None) == (at is None):
        raise InputError("Give either n, a number of endmembers to find, or at, places to take.")
    image = drop_empty_bands(as_image(image))
    library = _found(image, n, seed) if at is None else _taken(image, at, field, average)
    source = f"the endmembers of {source_of(image, 'the image')}"
    return library.assign_attrs(source=source, scale=image.attrs.get("scale", 1.0))


def _taken(image: xr.DataArray, at: Any, field: str | None, average: bool) -> xr.DataArray:
    shapes = open_vectors(at)
    library = as_library(sample(image, shapes, label=field))
    if not average or "group" not in library.coords or not (shapes.geometry.type != "Point").any():
        return library
    table = library.to_pandas().assign(x=library["x"].values, y=library["y"].values)
    means = table.groupby([library["cover"].values, library["group"].values], sort=False).mean()
    places = {name: means.pop(name).to_numpy() for name in ("x", "y")}
    covers = means.index.get_level_values(0)
    averaged = make_library(means.to_numpy(), Bands.of(library), covers, None, places)
    return with_provenance_of(library, averaged)


def _found(image: xr.DataArray, n: int, seed: int) -> xr.DataArray:
    bands = image.sizes["band"]
    if not 2 <= n <= (most := min(bands + 1, MOST_ENDMEMBERS)):
        raise InputError(f"From 2 to {most} endmembers can be found in {bands} bands, not n={n}.")
    (moments,) = band_moments(image)
    variance, axes = principal_axes(moments.covariance, np.eye(bands))
    if (rank := np.sum(variance > 1e-12 * variance[0])) < n - 1:
        raise InputError(
            f"The pixels of {source_of(image)} are all mixtures of {rank + 1} spectra. Choose "
            f"n={rank + 1} or less."
        )
    axes = axes[: n - 1] / np.sqrt(variance[: n - 1, None])

    # The search runs on a few extreme pixels. Each pass over the image then adds those that lie
    # farthest from the simplex's faces, until no pixel could enlarge it.
    directions = np.random.default_rng(seed).normal(size=(_RANDOM_DIRECTIONS, n - 1))
    directions = np.vstack([directions, np.eye(n - 1)])
    spectra, places, corners = np.empty((0, bands)), np.empty((0, 2), int), list[int]()
    while True:
        arguments = axes, np.ascontiguousarray(np.vstack([directions, -directions]))
        found = reduce_blocks(
            _extremes, [image.data], *arguments, merge=_farthest, label="Finding endmembers"
        )
        spectra, places = np.vstack([spectra, found.spectra]), np.vstack([places, found.places])
        points = np.vstack([axes @ (spectra - moments.mean).T, np.ones(len(spectra))])
        enlarged = _enlarge(points, corners or _spanning(points))
        if enlarged == corners:
            break
        corners, directions = enlarged, np.linalg.inv(points[:, enlarged])[:, :-1]

    corners.sort(key=lambda corner: -spectra[corner].sum())
    rows, columns = places[corners].T
    names = [f"endmember {number + 1}" for number in range(n)]
    coords = {"x": image["x"].values[columns], "y": image["y"].values[rows]}
    return make_library(spectra[corners], Bands.of(image), names, names, coords)


def _spanning(points: np.ndarray) -> list[int]:
    from scipy.linalg import qr

    return qr(points, mode="r", pivoting=True)[1][: len(points)].tolist()


def _enlarge(points: np.ndarray, corners: list[int]) -> list[int]:
    """Swap corners while the volume grows; a swap multiplies it by a barycentric coordinate."""
    corners = list(corners)
    while (growth := np.abs(np.linalg.solve(points[:, corners], points))).max() > 1 + 1e-9:
        corner, point = divmod(int(growth.argmax()), growth.shape[1])
        corners[corner] = point
    return corners


def _extremes(
    block: np.ndarray, window: Window, axes: np.ndarray, directions: np.ndarray
) -> _Extremes:
    pixels, count = columns_of(block), len(directions)
    distance, winners = np.full(count, -np.inf), np.zeros(count, np.int64)
    with serial_blas():
        for start in range(0, pixels.shape[1], _STEP):
            scores = axes @ pixels[:, start : start + _STEP]
            raise_records(scores, start, directions, distance, winners)
    rows, columns = np.divmod(winners % (block.shape[-2] * block.shape[-1]), block.shape[-1])
    places = np.column_stack([rows + window[0].start, columns + window[1].start])
    return _Extremes(distance, pixels[:, winners].T, places)


def _farthest(parts: list[_Extremes]) -> _Extremes:
    distance, spectra, places = (np.stack(same) for same in zip(*parts, strict=True))
    winners = np.lexsort((places[..., 1], places[..., 0], -distance), axis=0)[0]
    return _Extremes(
        *(facts[winners, np.arange(winners.size)] for facts in (distance, spectra, places))
    )
