"""Splitting samples for validation, so that nothing leaks from training to testing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from fracdask.cube.samples import has_coordinates, has_groups, leak_distance, sample_years
from fracdask.errors import InputError, listing, notify, require_choice
from fracdask.options import checked
from fracdask.scoring.k_means import k_means
from fracdask.scoring.locations import Locations

KINDS = ("spatial", "blocks", "group", "place", "buffered", "year", "holdout", "random")


@checked
def folds(
    samples: xr.Dataset,
    kind: str = "spatial",
    *,
    k: int = 5,
    seed: int = 0,
    repeats: int = 1,
    buffer: float | None = None,
    size: float | None = None,
    test_share: float = 0.3,
) -> list[Fold]:
    """Split samples into folds.

    In every kind but ``"random"``, a place or a group is never on both sides, whatever its
    dates, and training samples within two of the coarsest native pixels of a test sample are
    dropped.

    Parameters
    ----------
    samples : xarray.Dataset
        As from `sample`.
    kind : str, default "spatial"
        ``"spatial"``: k-means clusters of the places or groups; several smaller ones to a fold
        where one would hold over 80% of a class. Samples with no coordinates get ``"group"``
        folds, or else random ones.
        ``"blocks"``: squares, dealt to the folds at random.
        ``"group"``, ``"place"``: whole polygons or places, dealt so that classes are balanced.
        ``"buffered"``: each place or group alone, for up to 1,000 of them.
        ``"year"``: each year alone; where places repeat, in ``k`` parts with unseen places.
        ``"holdout"``: one split, stratified by class.
        ``"random"``: single samples, which is optimistic.
    k : int, default 5
        The number of folds.
    seed : int, default 0
        Seeds the split.
    repeats : int, default 1
        The number of splits, with consecutive seeds, whose folds follow one another.
    buffer : float, optional
        Metres to keep between training and test samples, if more than two native pixels.
    size : float, optional
        The side of a block in metres; by default a sixth to a third of the samples' extent.
    test_share : float, default 0.3
        The share of each class that ``"holdout"`` tests on.

    Returns
    -------
    list of (ndarray, ndarray)
        Training and test indices, fit for scikit-learn's ``cv=``.

    Notes
    -----
    A band's native pixel is its ``resolution``, which products supply; for a band that was
    resampled elsewhere, pass ``resolution=`` to `open_image`. Landsat 8 with its thermal band of
    100 m thus gets a buffer of 200 m.

    To spread a class over spatial folds, the number of clusters is doubled, up to 8 × ``k``, since
    the class would otherwise be tested on a model that had hardly seen it. Where pixels touch,
    "place" and "holdout" deal out 25 clumps, as buffers around single pixels would leave nothing to
    train on. A class with fewer polygons than folds is named, and the run goes on.
    """
    splits = repeated_folds(samples, kind, k, seed, repeats, buffer, size, test_share)
    return [fold for split in splits for fold in split]


def repeated_folds(
    samples: xr.Dataset,
    kind: str,
    k: int,
    seed: int,
    repeats: int = 1,
    buffer: float | None = None,
    size: float | None = None,
    test_share: float = 0.3,
) -> list[list[Fold]]:
    """Return the `folds` of each repeat, and tell the user what weakens them."""
    resolved = resolve_kind(samples, kind)
    for name, value, least in (("k", k, 2), ("repeats", repeats, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"{name} is a whole number, at least {least}, not {value}.")
    if not 0 < test_share < 1:
        raise InputError(f"test_share lies between 0 and 1, not at {test_share}.")
    for name, metres in (("buffer", buffer), ("size", size)):
        if metres is not None and not 0 < metres < np.inf:
            raise InputError(f"{name} is a positive distance in metres, not {metres}.")
    if buffer is not None and (resolved == "random" or not has_coordinates(samples)):
        raise InputError("buffer= needs samples with coordinates, and folds that are not random.")
    if resolved == "random" and kind != "random":
        notify("The samples have no coordinates or groups, so folds are random and optimistic.")
    splitter = Splitter.of(samples, resolved, k, buffer, size, test_share)
    splits = [splitter.split(seed + repeat) for repeat in range(repeats)]
    if "label" in samples and resolved != "random":
        _name_scarce_classes(samples["label"].values, splitter, splits[0])
    return splits


def inner_folds(
    samples: xr.Dataset, k: int = 5, seed: int = 0, kind: str = "spatial"
) -> list[Fold]:
    """Return folds for tuning or calibration: as many as the places allow, maybe none."""
    splitter = Splitter.of(samples, resolve_kind(samples, kind), k)
    for fewer in range(min(k, splitter.places.count), 1, -1):
        with contextlib.suppress(InputError):
            return replace(splitter, k=fewer).split(seed)
    return []


def resolve_kind(samples: xr.Dataset, kind: str) -> str:
    """Tell which folds ``kind`` comes to, given what the samples know of their places."""
    require_choice("kind of folds", kind, KINDS)
    if not isinstance(samples, xr.Dataset) or "sample" not in samples.dims:
        raise InputError("Folds are made of samples, as from fd.sample or fd.open_samples.")
    located = has_coordinates(samples)
    grouped = has_groups(samples)
    if kind == "spatial" and not located:
        return "group" if grouped else "random"
    needs = {
        "x= and y=": kind in ("blocks", "place", "buffered") and not located,
        "group=": kind == "group" and not grouped,
        "time=": kind == "year" and "time" not in samples.coords,
    }
    for option, lacking in needs.items():
        if lacking:
            raise InputError(
                f"Folds of the kind '{kind}' need samples that were made with {option}."
            )
    return kind


def _name_scarce_classes(labels: np.ndarray, splitter: Splitter, split: list[Fold]) -> None:
    places, k = splitter.places, splitter.k
    codes, names = pd.factorize(labels, sort=True)
    units = pd.Series(places.unit).groupby(codes).nunique().drop(-1, errors="ignore")
    if scarce := [f"{names[code]} ({n})" for code, n in units.items() if n < k]:
        noun = "polygons or groups" if places.noun == "groups" else places.noun
        notify(f"Fewer {noun} than the {k} folds, so a doubtful accuracy: {listing(scarce)}.")
    unseen = {code for train, test in split for code in np.setdiff1d(codes[test], codes[train])}
    if unseen := unseen - {-1}:
        notify(
            f"A fold tests {listing(names[sorted(unseen)])} with none of it left to train on; "
            "those samples count as errors. Add reference from other places."
        )


Fold = tuple[np.ndarray, np.ndarray]

_MOST_LEFT_OUT_ALONE = 1000
_CLUMPS = 25
_CONFINED = 0.8


@dataclass(frozen=True, eq=False)
class Splitter:
    """Each kind of folds is a method that yields test indices."""

    samples: xr.Dataset
    kind: str
    places: Locations
    k: int
    buffer: float
    size: float | None
    test_share: float

    @classmethod
    def of(
        cls,
        samples: xr.Dataset,
        kind: str,
        k: int,
        buffer: float | None = None,
        size: float | None = None,
        test_share: float = 0.3,
    ) -> Splitter:
        single = Locations(np.arange(samples.sizes["sample"]), None, "samples")
        places = single if kind == "random" else Locations.of(samples)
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
        best = list(_members(k_means(centres, clusters, seed)[unit]))
        # A class that one fold holds nearly alone would be tested on a model that never saw it.
        while self._confined(best) and clusters < (most := min(distinct, 8 * self.k)):
            clusters = min(2 * clusters, most)
            tests = list(self._dealt(k_means(centres, clusters, seed)[unit], "clusters", seed))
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
        """Return the units, or clumps of them where buffers around single ones would cover all."""
        places = self.places
        if places.points is None or places.count <= max(_CLUMPS, self.k):
            return places.unit
        centres = places.centres()
        neighbours = KDTree(centres).query(centres, [3], distance_upper_bound=self.buffer)[0]
        if np.isfinite(neighbours).mean() < 0.5:
            return places.unit
        return k_means(centres, max(_CLUMPS, self.k), seed)[places.unit]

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


def _flattened(places: Locations) -> np.ndarray:
    """Return the metres east and north of each unit from the corner of them all."""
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
