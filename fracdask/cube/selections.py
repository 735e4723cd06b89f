"""Which dates and bands of its files a lazy series still is, so that they can be read directly."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from fracdask.engine.shortcuts import last_known, remember

_DIMS = ("time", "band", "y", "x")


@dataclass(frozen=True, eq=False)
class Selection:
    """The ``dates`` and ``bands`` of a ``reader`` that a series holds, and no data but ``inside``.

    The series was ``data`` and ``weight`` with these ``labels``, and the user wished ``chunks``.
    """

    reader: Any
    dates: np.ndarray
    bands: np.ndarray
    chunks: Any = None
    inside: da.Array | None = None
    data: Any = None
    weight: da.Array | None = None
    labels: dict[str, pd.Index] = field(default_factory=dict)

    def mark(self, series: xr.DataArray) -> None:
        """Record that a series is just this."""
        labels = {dim: series.get_index(dim) for dim in _DIMS[:2]}
        marked = replace(self, data=series.data, weight=_weight(series), labels=labels)
        remember(series, "selection", marked)


def selection_of(series: xr.DataArray, earlier: xr.DataArray | None = None) -> Selection | None:
    """Trace a series that was opened, or a choice of its dates and bands; None for any other.

    A selection keeps its encoding, or else give the ``earlier`` series that it was taken from.
    Labels only suggest what was selected. The proof is that selecting it gives the same dask name.
    """
    known = last_known(series if earlier is None else earlier, "selection")
    if known is None or series.dims != _DIMS or not series.chunks:
        return None
    places = {dim: slice(None) for dim in known.labels}
    if series.data.name != known.data.name and not (places := _positions(series, known)):
        return None
    if (weight := _weight(series)) is not None and (
        known.weight is None or weight.name != known.weight[places["time"]].name
    ):
        return None
    dates, bands = known.dates[places["time"]], known.bands[places["band"]]
    return replace(known, dates=dates, bands=bands, weight=weight)


def keep_selection(series: xr.DataArray, earlier: xr.DataArray | None = None) -> None:
    """Bring what a series knows of its files up to date, to outlast a further selection."""
    if (known := selection_of(series, earlier)) is not None:
        known.mark(series)


def _weight(series: xr.DataArray) -> Any:
    if "weight" not in series.coords:
        return None
    return da.asarray(series.coords.variables["weight"].data, name=False)


def _positions(series: xr.DataArray, known: Selection) -> dict[str, Any]:
    """Find the positions of dates and bands that give a series, in the spelling that was used."""
    if series.shape[2:] != known.data.shape[2:]:
        return {}
    spellings = []
    for dim, labels in known.labels.items():
        if not labels.is_unique or not series.sizes[dim]:
            return {}
        if ((found := labels.get_indexer(series.get_index(dim))) < 0).any():
            return {}
        step = max(1, int(np.diff(found)[0])) if len(found) > 1 else 1
        ends = (found[-1] + 1, None) if step > 1 else (found[-1] + 1,)
        spans = (slice(found[0], end, step) for end in ends)
        whole = np.arange(len(labels))
        spellings.append([*(s for s in spans if np.array_equal(whole[s], found)), found])
    for dates, bands in itertools.product(*spellings):
        ways = [known.data[dates][:, bands], known.data[:, bands][dates]]
        if isinstance(dates, slice) or isinstance(bands, slice):
            ways.append(known.data[dates, bands])
        if any(way.name == series.data.name for way in ways):
            return {"time": dates, "band": bands}
    return {}
