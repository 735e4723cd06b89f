"""Statistics of one window's observations over time, a band at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fracdask.engine.windows import Cells
from fracdask.kernels.raster.repeating import repeat_into
from fracdask.kernels.series.over_time import distance_sums, moments, percentiles, sorting_network

_PERCENTILES = {"minimum": 0, "min": 0, "median": 50, "maximum": 100, "max": 100}
_MOMENTS = ("mean", "std")
_PICKS = ("medoid", "greenest")  # they take all bands from one date
METHODS = (*_PERCENTILES, *_MOMENTS, "iqr", "count", *_PICKS)
_SLAB_VALUES = 2**20  # float32 values in hand at a time
_LEAST_SLAB = 2**12  # pixels; with fewer, Python's share of the time grows with the dates


def percentile_of(method: str) -> float | None:
    """Return the percentile that a name such as "p10" or "median" stands for, if it does."""
    if match := re.fullmatch(r"p(100|\d{1,2}(\.\d+)?)", str(method)):
        return float(match[1])
    return _PERCENTILES.get(method)


class Derived(NamedTuple):
    """A band that follows on each date from those at the positions ``bands``, such as an index.

    ``function`` gets a float32 array for each, which it must not change. It works pixel by pixel
    and passes NaN on; what it leaves infinite is a gap too. dask must tokenize it alike in every
    process, as it does a module's function, or a partial or dataclass of plain values.
    """

    name: str
    bands: tuple[int, ...]
    function: Callable[..., np.ndarray]


class Stack(Protocol):
    """The observations of a window. Each layer is of one of the ``dates`` of a series."""

    dates: np.ndarray
    shape: tuple[int, int]

    def load(self, bands: Sequence[int]) -> Cells:
        """Get some bands ready, and give the largest cells within which none of them varies."""

    def read(self, band: int, cells: Cells, out: np.ndarray) -> None:
        """Fill float32 (layer, row, column) with a band that is loaded, with NaN for gaps."""

    def release(self, band: int) -> None:
        """Let go of a band for good."""


@dataclass(frozen=True, eq=False)
class Summary:
    """Each of the ``methods`` of some ``bands``, then of the ``derived``, then any ``count``.

    ``green`` is the band that ranks scenes, or near infrared and red. ``terms`` are a gain and an
    offset, as (2, date, band), that apply before all else.
    """

    methods: tuple[str, ...]
    bands: tuple[int, ...]
    derived: tuple[Derived, ...] = ()
    count: bool = False
    green: tuple[int, ...] = ()
    terms: np.ndarray | None = None

    @property
    def counts(self) -> np.ndarray:
        """Flag the planes of the result that count dates, and so are 0 where others are NaN."""
        each = [method == "count" for method in self.methods]
        return np.array(each * (len(self.bands) + len(self.derived)) + [True] * self.count)

    @property
    def inputs(self) -> list[int]:
        """The bands that are read, in the order in which they first are."""
        needs = [self._picked_from, *(source.bands for _, source in self._steps())]
        return list(dict.fromkeys(band for bands in needs for band in bands))

    @property
    def most_loaded(self) -> int:
        """The number of bands that are loaded at one time, at most."""
        needs = [set(self._picked_from), *(set(source.bands) for _, source in self._steps())]
        turns = range(len(needs))
        return max(len(set().union(*needs[: i + 1]) & set().union(*needs[i:])) for i in turns)

    @property
    def _sources(self) -> list[Derived]:
        return [*(Derived("", (band,), np.asarray) for band in self.bands), *self.derived]

    @property
    def _picked_from(self) -> list[int]:
        if not set(_PICKS) & set(self.methods):
            return []
        return list(dict.fromkeys([*(b for s in self._sources for b in s.bands), *self.green]))

    def _steps(self) -> list[tuple[int, Derived]]:
        """Order the sources so that a band is done with as soon as its last derived one is."""
        last_use = {band: i for i, source in enumerate(self.derived) for band in source.bands}
        turns = [last_use.get(band, np.inf) + 0.5 for band in self.bands]
        turns += range(len(self.derived))
        return sorted(enumerate(self._sources), key=lambda step: turns[step[0]])

    def of_nothing(self, shape: tuple[int, int]) -> np.ndarray:
        """Give the result where nothing was observed."""
        fills = np.where(self.counts, 0, np.nan).astype(np.float32)
        return np.tile(fills[:, None, None], (1, *shape))

    def __call__(self, stack: Stack) -> np.ndarray:
        """Return (plane, y, x)."""
        if not len(stack.dates):
            return self.of_nothing(stack.shape)
        steps, size = self._steps(), len(self.methods)
        result = np.empty((len(self.counts), *stack.shape), np.float32)
        planes = result[: len(steps) * size].reshape(len(steps), size, *stack.shape)
        result[len(steps) * size :] = len(stack.dates)
        own = [i for i, method in enumerate(self.methods) if method not in _PICKS]
        with np.errstate(all="ignore"):
            if self._picked_from:
                self._pick(stack, planes)
            for turn, (number, source) in enumerate(steps if own or self.count else ()):
                counted = self.count and number < len(self.bands)
                for cells, values in self._slabs(stack, source.bands):
                    found = _statistics(source.function(*values), self.methods)
                    for i in own:
                        _put(found[self.methods[i]], cells, planes[number, i])
                    if counted:
                        _put(found["count"], cells, result[-1], least=True)
                later = {band for _, other in steps[turn + 1 :] for band in other.bands}
                for band in set(source.bands) - later:
                    stack.release(band)
        return result

    def _slabs(self, stack: Stack, bands: Sequence[int]) -> Iterator[tuple[Cells, np.ndarray]]:
        """Yield a few rows at a time, and their (band, layer, pixel) values."""
        cells, depth = stack.load(bands), len(bands) * len(stack.dates)
        height, width = cells.shape
        rows = min(height, -(-max(_SLAB_VALUES // depth, _LEAST_SLAB) // width))
        room = np.empty(depth * rows * width, np.float32)
        for start in range(0, height, rows):
            slab = cells.rows(start, min(start + rows, height))
            values = room[: depth * slab.shape[0] * width].reshape(len(bands), -1, *slab.shape)
            for band, layers in zip(bands, values, strict=True):
                stack.read(band, slab, layers)
                if self.terms is not None:
                    gain, offset = self.terms[:, stack.dates, band, None, None]
                    layers *= gain
                    layers += offset
            yield slab, values.reshape(*values.shape[:2], -1)

    def _pick(self, stack: Stack, planes: np.ndarray) -> None:
        """Fill the planes of the methods that choose among the dates which have every band."""
        bands = self._picked_from
        for cells, values in self._slabs(stack, bands):
            whole = np.isfinite(values).all(axis=0)
            for i, method in enumerate(self.methods):
                if method == "medoid":
                    cost = np.empty(whole.shape, np.float32)
                    distance_sums(values, cost)
                elif method == "greenest":
                    nir, *red = (values[bands.index(band)] for band in self.green)
                    cost = (red[0] - nir) / (nir + red[0]) if red else -nir
                else:
                    continue
                usable = whole & np.isfinite(cost)
                best = np.where(usable, cost, np.inf).argmin(axis=0)
                picked = values[:, best, np.arange(len(best))]
                picked[:, ~usable.any(axis=0)] = np.nan
                for source, out in zip(self._sources, planes[:, i], strict=True):
                    found = source.function(*(picked[bands.index(band)] for band in source.bands))
                    _put(np.where(np.isfinite(found), found, np.float32(np.nan)), cells, out)


def _statistics(values: np.ndarray, methods: Sequence[str]) -> dict[str, np.ndarray]:
    """Reduce (layer, pixel) by the methods that treat a band alone, and count it."""
    values = np.ascontiguousarray(values, np.float32)
    found: dict[str, np.ndarray] = {}
    names = [*methods, "p25", "p75"] if "iqr" in methods else methods
    ranked = {name: rank for name in names if (rank := percentile_of(name)) is not None}
    if ranked:
        out = np.empty((len(ranked) + 1, values.shape[1]), np.float32)
        percentiles(values, sorting_network(len(values)), np.array([*ranked.values()]) / 100, out)
        found |= dict(zip([*ranked, "count"], out, strict=True))
    if not ranked or set(_MOMENTS) & set(methods):
        moments(values, out := np.empty((3, values.shape[1]), np.float32))
        found |= dict(zip([*_MOMENTS, "count"], out, strict=True))
    if "iqr" in methods:
        found["iqr"] = found["p75"] - found["p25"]
    return found


def _put(values: np.ndarray, cells: Cells, plane: np.ndarray, least: bool = False) -> None:
    """Give the pixels of a plane the flat values of their cells, or the ``least`` of the two."""
    first = max(cells.top, 0)
    rows = plane[first : cells.top + cells.step * cells.shape[0]]
    target = np.empty_like(rows) if least else rows
    source = np.ascontiguousarray(values, np.float32).reshape(cells.shape)
    if cells.step == 1:
        target[:] = source
    else:
        repeat_into(source, cells.top - first, cells.left, cells.step, np.float32(np.nan), target)
    if least:
        np.minimum(rows, target, out=rows)
