"""Choosing a segmentation's scale without reference (Johnson and Xie 2011)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import pandas as pd

from fracdask.cube.crs import Raster
from fracdask.cube.grid import source_of
from fracdask.display import Displayed, Parts
from fracdask.engine.compute import compute
from fracdask.errors import InputError, listing, notify
from fracdask.kernels.objects.run_statistics import MEAN, SQUARES, WEIGHT
from fracdask.objects.measures import measure_block
from fracdask.objects.segment_ids import NO_SEGMENT, typical_window
from fracdask.objects.segmentation import Multiresolution, Slic, Weights, checked_number, prepare

_STEPS = 1.5 ** np.arange(-3, 4)


@dataclass(frozen=True, eq=False, repr=False)
class ScaleChoice(Displayed):
    """The candidates of `choose_scale`.

    Attributes
    ----------
    table : pandas.DataFrame
        By candidate: the number of ``segments``; ``variance`` and ``morans_i``, each rescaled to
        [0, 1] for each band and averaged over bands; and their sum, ``score``.
    """

    table: pd.DataFrame

    @property
    def scale(self) -> float:
        """The candidate with the lowest score; of equals, the finest."""
        return float(self.table["score"].idxmin())

    def _parts(self) -> Parts:
        return [self.table, f"Best {self.table.index.name}: {self.scale:g}"]


def choose_scale(
    image: Raster,
    scales: Iterable[float] | None = None,
    method: str = "multiresolution",
    *,
    window: int | None = None,
    weights: Weights = None,
    **settings: Any,
) -> ScaleChoice:
    """Find the scale whose segments are most uniform inside and least like their neighbours.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        As in `segment`.
    scales : sequence of float, optional
        Three or more candidates; for SLIC, sizes. By default seven, around `segment`'s default.
    method : {"multiresolution", "slic"}
        The segmentation.
    window : int, optional
        The side in pixels of the square that is tried: the one nearest the centre that is mostly
        data. By default one tile, which is 1,024 for up to eight bands.
    weights, **settings
        As in `segment`. The weights also count in the mean over bands.

    Returns
    -------
    ScaleChoice
        With the best ``.scale`` and the ``.table`` of all; `plot.scales` draws it.

    Notes
    -----
    The method is Johnson and Xie's. For each band, the area-weighted variance within segments and
    Moran's I of their means are each rescaled to [0, 1] over the candidates, and added. The lowest
    mean over bands wins, so the result depends on the range that is tried.
    """
    name = "size" if method == "slic" else "scale"
    if name in settings:
        raise InputError(f"choose_scale finds the {name}. Give its candidates as scales=.")
    image, _, usual = prepare(image, method, weights, **settings)
    if scales is None:
        scales = [float(f"{getattr(usual, name) * step:.2g}") for step in _STEPS]
    candidates = {
        usual.at(scale) for scale in np.ravel(scales if np.isscalar(scales) else list(scales))
    }
    labellers = {getattr(candidate, name): candidate for candidate in candidates}
    if len(labellers) < 3:
        raise InputError(
            f"choose_scale needs three or more different candidates, not {listing(labellers)}."
        )
    side = usual.tiling.side if window is None else round(checked_number("window", window, 8))
    values = dask.delayed(typical_window(image, side), pure=True, traverse=False)
    scales = sorted(labellers)
    trials = (dask.delayed(_try, pure=True)(values, labellers[scale]) for scale in scales)
    counts, variance, morans_i = map(np.array, zip(*compute(*trials, label="Scales"), strict=True))
    usable = counts > 2
    if usable.sum() < 2:
        raise InputError(
            f"{source_of(image)} has at most two segments at the {name}s "
            f"{listing(np.array(scales)[~usable])}. Try smaller ones: a scale is in the image's "
            "own units."
        )
    table = pd.DataFrame({"segments": counts}, pd.Index(scales, name=name))
    for column, by_band in (("variance", variance), ("morans_i", morans_i)):
        table.loc[usable, column] = np.average(_rescaled(by_band[usable]), 1, usual.weights)
    choice = ScaleChoice(table.assign(score=table["variance"] + table["morans_i"]))
    if choice.scale in (scales[0], scales[-1]):
        notify(f"The best {name}, {choice.scale:g}, ends the range tried. Try a wider range.")
    return choice


def _rescaled(values: np.ndarray) -> np.ndarray:
    extent = np.ptp(values, axis=0)
    return (values - values.min(axis=0)) / np.where(extent > 0, extent, 1)


def _try(values: np.ndarray, labeller: Slic | Multiresolution) -> tuple[Any, ...]:
    return heterogeneity(labeller(values, (0, 0)), values)


def heterogeneity(labels: np.ndarray, values: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """Count segments, and give each band's area-weighted variance in them and Moran's I of them.

    ``labels`` count from 0 in reading order, with -1 for no data. Neighbours share a side.
    """
    ids = np.where(labels < 0, NO_SEGMENT, labels.astype(np.int64))
    whole = (slice(0, ids.shape[0]), slice(0, ids.shape[1]))
    moments = measure_block(ids, values, whole).values
    count, keys = moments.shape[1], []
    for a, b in ((ids[1:], ids[:-1]), (ids[:, 1:], ids[:, :-1])):
        meet = (a != b) & (a >= 0) & (b >= 0)
        keys.append(np.minimum(a[meet], b[meet]) * count + np.maximum(a[meet], b[meet]))
    first, second = np.divmod(pd.unique(np.concatenate(keys)), count)
    deviations = moments[..., MEAN] - moments[..., MEAN].mean(axis=1, keepdims=True)
    together = np.array([(band[first] * band[second]).sum() for band in deviations])
    spread = (deviations**2).mean(axis=1) * first.size
    variance = moments[..., SQUARES].sum(axis=1) / moments[..., WEIGHT].sum(axis=1)
    return count, variance, together / np.where(spread > 0, spread, 1)
