"""How each kind of folds chooses its test samples, and what is then left to train on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits

from fracdask.errors import InputError
from fracdask.scoring.places import Places, leak_distance, sample_years

Fold = tuple[np.ndarray, np.ndarray]

_MOST_LEFT_OUT_ALONE = 1000
_MOST_CLUSTERED = 20_000
_CLUMPS = 25
_CONFINED = 0.8


@dataclass(frozen=True, eq=False)
class Splitter:
    """Each kind of folds is a method that yields test indices."""

    samples: xr.Dataset
    kind: str
    places: Places
    k: int
    buffer: float
    size: float | None
    test_share: float

    @classmethod
    def of(
        cls, samples: xr.Dataset, kind: str, k: int, buffer: float | None = None,
        size: float | None = None, test_share: float = 0.3,
    ) -> Splitter:  # fmt: skip
        single = Places(np.arange(samples.sizes["sample"]), None, "samples")
        places = single if kind == "random" else Places.of(samples)
        distance = max(buffer or 0, leak_distance(samples))
        return cls(samples, kind, places, k, distance, size, test_share)

    def split(self, seed: int) -> list[Fold]:
        result, everything = [], np.arange(self.places.unit.size)
        years = self._years() if self.kind == "year" else None
        for test in getattr(self, f"_{self.kind}")(seed):
            train = everything if years is None else np.flatnonzero(years != years[test[0]])
            if not (train := self.places.apart(train, test, self.buffer)).size:
                raise InputError(
                    f"Too few samples: all {everything.size} lie within {self.buffer:.0f} m of one "
                    "fold, which leaves none to train on. Add reference from other places."
                )
            result.append((train, test))
        return result

    def _spatial(self, seed: int) -> Iterator[np.ndarray]:
        centres = self.places.centres()
        distinct = len(pd.DataFrame(centres.round(6)).drop_duplicates())
        _require_enough(distinct, self.places.noun, self.k)
        clusters, unit = self.k, self.places.unit
        best = list(_members(_clusters(centres, clusters, seed)[unit]))
        # A class that one fold holds nearly alone would be tested on a model that never saw it.
        while self._confined(best) and clusters < (most := min(distinct, 8 * self.k)):
            clusters = min(2 * clusters, most)
            tests = list(self._dealt(_clusters(centres, clusters, seed)[unit], "clusters", seed))
            best = min(best, tests, key=self._confined)
        return iter(best)

    def _confined(self, tests: list[np.ndarray]) -> int:
        """Count the classes that lie mostly in one fold, though they could be spread."""
        if "label" not in self.samples:
            return 0
        codes = pd.factorize(self.samples["label"].values, use_na_sentinel=False)[0]
        counts = np.array([np.bincount(codes[test], minlength=codes.max() + 1) for test in tests])
        largest = pd.Series(codes).groupby([codes, self.places.unit]).size().groupby(level=0).max()
        most = _CONFINED * counts.sum(axis=0)
        return int(np.sum((largest.to_numpy() <= most) & (counts.max(axis=0) > most)))

    def _blocks(self, seed: int) -> Iterator[np.ndarray]:
        plane = _flattened(self.places)
        extent = plane.max() * (1 + 1e-9) + 1e-9
        side = self.size or np.clip(4 * self.buffer, extent / 6, extent / 3)
        column, row = np.floor(plane / side).T
        block = np.unique(column + 1j * row, return_inverse=True)[1]
        return self._dealt(block[self.places.unit], f"blocks of {side:.0f} m", seed)

    def _group(self, seed: int) -> Iterator[np.ndarray]:
        return self._dealt(self.places.unit, self.places.noun, seed)

    _random = _group

    def _place(self, seed: int) -> Iterator[np.ndarray]:
        return self._dealt(self._clumped(seed), self.places.noun, seed)

    def _buffered(self, seed: int) -> Iterator[np.ndarray]:
        _require_enough(self.places.count, self.places.noun, 2)
        if self.places.count > _MOST_LEFT_OUT_ALONE:
            raise InputError(
                f"Buffered folds fit one model for each of {self.places.count} {self.places.noun}, "
                f"and take {_MOST_LEFT_OUT_ALONE} at most. Use 'spatial' or 'blocks' with buffer=."
            )
        return _members(self.places.unit)

    def _year(self, seed: int) -> Iterator[np.ndarray]:
        years = self._years()
        if np.ptp(years) == 0:
            raise InputError(f"Folds by year need two years; all samples are of {years[0]:.0f}.")
        for year in _members(years):
            others = np.flatnonzero(years != years[year[0]])
            if self.places.apart(others, year, self.buffer).size < 0.8 * others.size:
                break
        else:
            return _members(years)
        # The same places recur, so holding out a whole year would leave little to train on.
        part_of = np.empty(years.size)
        for number, part in enumerate(self._place(seed)):
            part_of[part] = number
        return _members(years * self.k + part_of)

    def _holdout(self, seed: int) -> Iterator[np.ndarray]:
        unit = self._clumped(seed)
        _require_enough(unit.max() + 1, self.places.noun, 2)
        order, stratum = self._by_class(unit, seed)
        classes = [order[stratum[order] == name] for name in np.unique(stratum)]
        tested = [
            units[: np.clip(round(self.test_share * units.size), 1, units.size - 1)]
            for units in classes
        ]
        chosen = np.concatenate(tested)
        yield np.flatnonzero(np.isin(unit, chosen if chosen.size else order[:1]))

    def _years(self) -> np.ndarray:
        years = sample_years(self.samples)
        if undated := np.isnan(years).sum():
            raise InputError(f"Folds by year need a time for each sample; {undated} have none.")
        return years

    def _clumped(self, seed: int) -> np.ndarray:
        """Give the units, or clumps of them where buffers around single ones would cover all."""
        places = self.places
        if places.points is None or places.count <= max(_CLUMPS, self.k):
            return places.unit
        centres = places.centres()
        neighbours = KDTree(centres).query(centres, [3], distance_upper_bound=self.buffer)[0]
        if np.isfinite(neighbours).mean() < 0.5:
            return places.unit
        return _clusters(centres, max(_CLUMPS, self.k), seed)[places.unit]

    def _by_class(self, unit: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Shuffle units and sort them by their commonest class, which is also returned."""
        classes = np.zeros(unit.size, np.int64)
        if "label" in self.samples:
            classes = pd.factorize(self.samples["label"].values, sort=True)[0] + 1
        elif "fraction" in self.samples:
            classes = self.samples["fraction"].transpose("sample", ...).values.argmax(axis=1)
        counts = np.zeros((unit.max() + 1, classes.max() + 1), np.int32)
        np.add.at(counts, (unit, classes), 1)
        stratum, order = counts.argmax(axis=1), np.random.default_rng(seed).permutation(len(counts))
        return order[np.argsort(stratum[order], kind="stable")], stratum

    def _dealt(self, unit: np.ndarray, noun: str, seed: int) -> Iterator[np.ndarray]:
        _require_enough(unit.max(initial=-1) + 1, noun, self.k)
        return _members(np.argsort(self._by_class(unit, seed)[0])[unit] % self.k)


def _members(fold_of: np.ndarray) -> Iterator[np.ndarray]:
    return (np.flatnonzero(fold_of == number) for number in np.unique(fold_of))


def _clusters(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    chosen = points
    if len(points) > _MOST_CLUSTERED:
        chosen = np.random.default_rng(seed).choice(points, _MOST_CLUSTERED, replace=False)
    with threadpool_limits(1, "openmp"):  # threads would add up in an order of their own
        return KMeans(k, n_init=3, random_state=seed).fit(chosen).predict(points)


def _flattened(places: Places) -> np.ndarray:
    """Give the metres east and north of each unit from the corner of them all."""
    assert places.points is not None
    axes = np.eye(3)[:2]
    if places.points[:, 2].any():
        up = places.points.mean(axis=0)
        east = np.array([-up[1], up[0], 0]) if up[:2].any() else axes[0]
        axes = np.array([axis / np.linalg.norm(axis) for axis in (east, np.cross(up, east))])
    plane = places.centres() @ axes.T
    return plane - plane.min(axis=0)


def _require_enough(count: int, what: str, k: int) -> None:
    if count < k:
        remedy = f"use k={count} at most" if count > 1 else "validation is not possible"
        raise InputError(
            f"Too few samples: {count} {what} for {k} folds. Add reference, or {remedy}."
        )
