"""What must stay on one side of a split: places, polygons, and the ground around them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from fracdask.cube.bands import Bands
from fracdask.cube.grid import crs_of, source_of
from fracdask.cube.ground import to_metres
from fracdask.errors import InputError

# Interpolation spreads a native pixel over its neighbours; the excess absorbs rounding.
_NATIVE_PIXELS = 2.01


def has_coordinates(samples: xr.Dataset) -> bool:
    """Tell whether samples say where they are."""
    return all(axis in samples.coords and bool(samples[axis].notnull().any()) for axis in "xy")


def has_groups(samples: xr.Dataset) -> bool:
    """Tell whether any samples say which others they belong with."""
    return "group" in samples.coords and bool(samples["group"].notnull().any())


def leak_distance(samples: xr.Dataset) -> float:
    """Give the metres within which two samples may share a native pixel; 0 where unknown."""
    if "band" not in samples.dims:
        return 0.0
    pixel = float(np.nanmax(Bands.of(samples).resolution, initial=0))
    return _NATIVE_PIXELS * pixel * _stretch(samples)


def _stretch(samples: xr.Dataset) -> float:
    """Give the most ground metres in a metre of the samples' projection, 1 at least."""
    crs = crs_of(samples)
    if crs is None or not crs.is_projected or not has_coordinates(samples):
        return 1.0
    step, metre = 1 + samples.sizes["sample"] // 100, 1 / crs.axis_info[0].unit_conversion_factor
    x, y = (samples[axis].values[::step, None].astype(np.float64) for axis in "xy")
    points = to_metres(x + metre * np.array([0, 1, 0]), y + metre * np.array([0, 0, 1]), crs)
    return float(np.nanmax(np.linalg.norm(points[:, 1:] - points[:, :1], axis=-1), initial=1))


def within(points: np.ndarray, others: np.ndarray, distance: float) -> np.ndarray:
    """Mark the ``points`` that are at most ``distance`` from any of ``others``."""
    near = np.zeros(len(points), bool)
    if len(others):
        reach = distance + 1e-6
        boxed = ((points >= others.min(0) - reach) & (points <= others.max(0) + reach)).all(axis=1)
        tree = KDTree(others, balanced_tree=False)
        near[boxed] = np.isfinite(tree.query(points[boxed], distance_upper_bound=reach)[0])
    return near


def years_of(times: np.ndarray) -> np.ndarray:
    """Give the year of each year, date or period (by its start), NaN where there is none."""
    index = pd.Index(times)
    if isinstance(index, pd.IntervalIndex):
        index = index.left
    if not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        if pd.api.types.is_numeric_dtype(index):
            return index.to_numpy(np.float64)
        return index.astype(str).str.extract(r"(\d{4})")[0].to_numpy(np.float64)
    return index.year.to_numpy(np.float64)


def sample_years(samples: xr.Dataset) -> np.ndarray:
    """Give each sample's year, NaN where unknown."""
    times = samples["time"].values if "time" in samples.coords else np.nan
    return years_of(np.broadcast_to(times, samples.sizes["sample"]))


@dataclass(frozen=True, eq=False)
class Places:
    """Where samples are, and which belong together.

    Attributes
    ----------
    unit : ndarray
        A number from 0 for each sample, shared by all that a place or a group links.
    points : ndarray or None
        Each sample's position in metres.
    noun : str
        What the units are, for messages.
    """

    unit: np.ndarray
    points: np.ndarray | None
    noun: str

    @classmethod
    def of(cls, samples: xr.Dataset) -> Places:
        """Link the samples that share coordinates or a ``group``."""
        unit, points, noun = np.arange(samples.sizes["sample"]), None, "samples"
        if has_coordinates(samples):
            x, y = (samples[axis].values.astype(np.float64) for axis in "xy")
            points = to_metres(x, y, crs_of(samples))
            if lost := np.sum(~np.isfinite(points).all(axis=1)):
                raise InputError(
                    f"{source_of(samples, 'The samples')}: {lost} have no valid coordinates, so "
                    "they cannot be kept apart from the rest. Check x, y and the CRS, or drop them."
                )
            unit, noun = np.unique(x + 1j * y, return_inverse=True)[1], "places"
        if has_groups(samples):
            unit, noun = _linked(unit, pd.factorize(samples["group"].values)[0]), "groups"
        return cls(unit, points, noun)

    @property
    def count(self) -> int:
        """The number of units."""
        return int(self.unit.max(initial=-1)) + 1

    def centres(self) -> np.ndarray:
        """Give the (unit, 3) mean position of each unit."""
        assert self.points is not None
        sums = [np.bincount(self.unit, axis) for axis in (self.points - self.points.mean(0)).T]
        return np.transpose(sums / np.bincount(self.unit))

    def apart(self, train: np.ndarray, test: np.ndarray, distance: float) -> np.ndarray:
        """Keep of ``train`` what shares no unit with ``test`` and is beyond ``distance`` of it."""
        train = train[~np.isin(self.unit[train], self.unit[test], kind="table")]
        if self.points is None:
            return train
        return train[~within(self.points[train], self.points[test], distance)]


def _linked(place: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Join places through their groups, so that a place in two groups joins both."""
    known, places = group >= 0, place.max() + 1
    nodes = places + group.max() + 1
    links = coo_array((np.ones(known.sum()), (place[known], places + group[known])), (nodes, nodes))
    return connected_components(links, directed=False)[1][place]
