"""Pairing reference with the pixels of an image."""

import dask
import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.chunks import spans, windows
from fracdask.cube.execution import compute
from fracdask.cube.grid import Grid, require_comparable, source_of, with_yx
from fracdask.cube.images import as_image
from fracdask.cube.maps import ANSWER_DIMS, answer_of
from fracdask.cube.probe import drop_empty_bands
from fracdask.cube.samples import make_samples
from fracdask.errors import InputError, notify

_FAN_IN = 8


def sample(
    image: xr.DataArray | xr.Dataset, reference: xr.Dataset, *, n: int = 100_000, seed: int = 0
) -> xr.Dataset:
    """Take the image's values where there is reference, reading only those chunks.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        The features.
    reference : xarray.Dataset
        A map of fractions or quantities on the image's pixels, as from `aggregate`.
    n : int, default 100,000
        The most samples to keep; more are thinned at random.
    seed : int, default 0
        Decides which are kept. Chunks do not.

    Returns
    -------
    xarray.Dataset
        ``features`` and the reference's answer, with coordinates ``x`` and ``y``.
    """
    image = drop_empty_bands(as_image(image))
    grid, answer = Grid.of(image), answer_of(reference)
    reference = with_yx(reference)
    own, source = Grid.of(reference), source_of(reference, "The reference")
    require_comparable(own, grid, source, source_of(image))
    nesting = own.nesting(grid)
    if nesting is None or any(abs(step) != 1 for _, step in nesting):
        raise InputError(
            f"{source} is not on the pixels of {source_of(image)}. Use fd.aggregate(like=image)."
        )
    layer = reference[answer].transpose(ANSWER_DIMS[answer], "y", "x")
    data = da.asarray(layer.data).rechunk({0: -1})
    wanted = n
    while True:  # reference on no data uses up places, so draw more until n are left
        total, cells, values = _draw(data, wanted, seed)
        rows, columns = (
            first + step * index - (step < 0)
            for (first, step), index in zip(nesting, np.divmod(cells, own.shape[1]), strict=True)
        )
        features = values_at(image.data, rows, columns)
        valid = np.flatnonzero(np.isfinite(features).all(axis=1))
        if valid.size >= n or cells.size == total:
            break
        wanted *= 2 + n // (valid.size + n // 8 + 1)
    if valid.size == 0:
        raise InputError(
            f"None of the {total} labelled pixels of {source} lies on valid data of "
            f"{source_of(image)}. Check that the two overlap, and lower min_coverage "
            "(--min-coverage) if no pixel is labelled in full."
        )
    if valid.size < cells.size:
        notify(
            f"Left out {cells.size - valid.size} labelled pixels outside the image or on no data."
        )
    keep = valid[:n][np.lexsort((columns[valid[:n]], rows[valid[:n]]))]
    return make_samples(
        features[keep], Bands.of(image), answer, values[keep], layer[layer.dims[0]].values,
        crs=grid.crs, x=grid.x[columns[keep]], y=grid.y[rows[keep]],
    )  # fmt: skip


def values_at(data: da.Array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Read (point, band) from (band, y, x), touching only the chunks hit; NaN outside."""
    out = np.full((rows.size, data.shape[0]), np.nan, np.float32)
    inside = np.flatnonzero(
        (rows >= 0) & (rows < data.shape[1]) & (columns >= 0) & (columns < data.shape[2])
    )
    row_starts, column_starts = (np.array([s.start for s in spans(c)]) for c in data.chunks[1:])
    down = np.searchsorted(row_starts, rows[inside], "right") - 1
    across = np.searchsorted(column_starts, columns[inside], "right") - 1
    blocks, groups, tasks = data.to_delayed()[0], [], []
    for i, j in np.unique(np.column_stack([down, across]), axis=0):
        groups.append(group := inside[(down == i) & (across == j)])
        tasks.append(
            dask.delayed(_pick)(
                blocks[i, j], rows[group] - row_starts[i], columns[group] - column_starts[j]
            )
        )
    for group, picked in zip(groups, compute(*tasks, label="Sampling"), strict=True):
        out[group] = picked
    return out


def _pick(block: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return block[:, rows, columns].T


def _draw(data: da.Array, n: int, seed: int) -> tuple[int, np.ndarray, np.ndarray]:
    """Count the labelled cells, and give the flat index and values of the first ``n`` by lot."""
    blocks = data.to_delayed()[0]
    tasks = [
        dask.delayed(_labelled)(blocks[index], rows.start, columns.start, data.shape[2], n, seed)
        for index, (rows, columns) in windows(data.chunks)
    ]
    while len(tasks) > 1:
        groups = (tasks[i : i + _FAN_IN] for i in range(0, len(tasks), _FAN_IN))
        tasks = [dask.delayed(_merge)(group, n, seed) for group in groups]
    return compute(tasks[0], label="Reading reference")[0]


def _labelled(block: np.ndarray, top: int, left: int, width: int, n: int, seed: int) -> tuple:
    rows, columns = np.nonzero(np.isfinite(block).all(axis=0))
    cells = (rows + top) * width + columns + left
    return _merge([(cells.size, cells, block[:, rows, columns].T)], n, seed)


def _merge(parts: list[tuple], n: int, seed: int) -> tuple[int, np.ndarray, np.ndarray]:
    totals, cells, values = zip(*parts, strict=True)
    joined = np.concatenate(cells)
    first = np.argsort(_lots(joined, seed))[:n]
    return sum(totals), joined[first], np.concatenate(values)[first]


def _lots(cells: np.ndarray, seed: int) -> np.ndarray:
    """Give each cell a distinct random number that depends only on its index and the seed."""
    lots = cells.astype(np.uint64)
    for odd in np.random.default_rng(seed).integers(2**63, size=3, dtype=np.uint64) * 2 + 1:
        lots = (lots + odd) * odd
        lots ^= lots >> np.uint64(29)
    return lots
