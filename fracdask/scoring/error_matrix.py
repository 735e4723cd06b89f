"""The error matrix and its measures, and tests between two classifications."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.cube.samples import class_names
from fracdask.display import Displayed, Parts
from fracdask.errors import InputError, listing, unknown
from fracdask.reference.sources import Reference
from fracdask.scoring.clusters import design_effect
from fracdask.scoring.metrics import ratio
from fracdask.scoring.survey import Design, class_estimates, unsampled

_TOTALS = ("all", "total", "totals", "sum")


class ErrorMatrix(Displayed):
    """Counts of samples by mapped and true class. A measure that is undefined is NaN.

    Parameters
    ----------
    counts : array or pandas.DataFrame
        Rows are the map's classes and columns the reference's.
    classes : sequence of str, optional
        Their names; by default a DataFrame's, or numbers from 1.
    weighted : array, optional
        The area that the samples of each cell stand for, if not all the same. The measures then
        follow it.
    design_effect : float, default 1
        How many times kappa's variance is that of as many independent samples.

    Attributes
    ----------
    counts, shares : pandas.DataFrame
        The counts, and each cell's share of the whole.

    Notes
    -----
    A DataFrame's rows and columns are matched by name, and a last row or column of totals is left
    out.
    """

    def __init__(
        self,
        counts: Any,
        classes: Sequence[str] | None = None,
        *,
        weighted: Any = None,
        design_effect: float = 1.0,
    ) -> None:
        if isinstance(counts, pd.DataFrame):
            counts, classes = _by_name(counts, classes)
        cells = _checked(counts)
        names = [str(name) for name in (range(1, len(cells) + 1) if classes is None else classes)]
        if not len(names) == len(set(names)) == len(cells):
            raise InputError(
                f"The error matrix needs {len(cells)} distinct class names, not {listing(names)}."
            )
        self.classes, self.design_effect = names, design_effect
        axes = pd.Index(names, name="map"), pd.Index(names, name="reference")
        self.counts = pd.DataFrame(cells, *axes)
        mass = cells if weighted is None else _checked(weighted)
        self.shares = pd.DataFrame(mass / mass.sum(), *axes)
        self._p = self.shares.to_numpy()
        self._right, self._mapped, self._true = np.diag(self._p), self._p.sum(1), self._p.sum(0)

    @classmethod
    def from_labels(
        cls,
        mapped: Any,
        reference: Reference,
        classes: Sequence[str] = (),
        weights: Any = None,
        groups: Any = None,
    ) -> ErrorMatrix:
        """Count pairs of labels.

        Parameters
        ----------
        mapped, reference : array
            The two classes of each sample.
        classes : sequence of str, optional
            Classes to list first, even if absent; the others follow in alphabetical order.
        weights : array, optional
            The area that each sample stands for.
        groups : array, optional
            Samples with one value here may share their errors, which `kappa_z` then allows for.

        Returns
        -------
        ErrorMatrix
        """
        (rows, columns), names = _numbered(mapped, reference, first=classes)
        k = len(names)
        cell = rows * k + columns
        counts, weighted = (np.bincount(cell, w, k * k).reshape(k, k) for w in (None, weights))
        matrix = cls(counts, names, weighted=weighted)
        if groups is not None:
            matrix.design_effect = design_effect(
                matrix._kappa_influence.flat[cell], groups, weights
            )
        return matrix

    def _by_class(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, pd.Index(self.classes, name="class"), name=name)

    @property
    def n(self) -> int:
        """The number of samples."""
        return round(float(self.counts.to_numpy().sum()))

    @property
    def overall(self) -> float:
        """The share that is mapped right."""
        return float(self._right.sum())

    @property
    def users(self) -> pd.Series:
        """User's accuracy (precision): the share of each mapped class that is right."""
        return self._by_class(ratio(self._right, self._mapped), "users")

    @property
    def producers(self) -> pd.Series:
        """Producer's accuracy (recall): the share of each true class that the map finds."""
        return self._by_class(ratio(self._right, self._true), "producers")

    @property
    def commission(self) -> pd.Series:
        """One less user's accuracy."""
        return (1 - self.users).rename("commission")

    @property
    def omission(self) -> pd.Series:
        """One less producer's accuracy."""
        return (1 - self.producers).rename("omission")

    @property
    def f1(self) -> pd.Series:
        """The harmonic mean of user's and producer's accuracy."""
        return self._by_class(ratio(2 * self._right, self._mapped + self._true), "f1")

    @property
    def kappa(self) -> float:
        """Cohen's kappa."""
        chance = self._mapped @ self._true
        return float(ratio(self.overall - chance, 1 - chance))

    @property
    def _kappa_influence(self) -> np.ndarray:
        """How far a sample in each cell moves kappa, by the delta method."""
        wrong, room = 1 - self.overall, ratio(1, 1 - self._mapped @ self._true)
        margins = self._true[:, None] + self._mapped
        gradient = room * np.eye(len(margins)) - wrong * room**2 * margins
        return gradient - np.sum(self._p * gradient)

    @property
    def kappa_variance(self) -> float:
        """The variance of kappa by the delta method."""
        spread = self.design_effect * np.sum(self._p * self._kappa_influence**2)
        count = self.counts.to_numpy().sum()  # a table of shares does not tell the sample's size
        return float(np.round(spread, 24) / count) if count > 1.5 else math.nan

    @property
    def kappa_z(self) -> float:
        """Kappa over its standard error."""
        return float(ratio(self.kappa, math.sqrt(self.kappa_variance)))

    @property
    def quantity_disagreement(self) -> float:
        """The error that is due to wrong totals of the classes."""
        return float(np.abs(self._mapped - self._true).sum() / 2)

    @property
    def allocation_disagreement(self) -> float:
        """The error that is due to classes in the wrong places."""
        return float((np.minimum(self._mapped, self._true) - self._right).sum())

    @property
    def summary(self) -> pd.Series:
        """The measures of the whole matrix."""
        names = ("overall", "kappa", "kappa_z", "quantity_disagreement", "allocation_disagreement")
        return pd.Series({name: getattr(self, name) for name in names})

    @property
    def metrics(self) -> pd.DataFrame:
        """The measures of each class, with its ``n`` reference samples."""
        n = self._by_class(self.counts.to_numpy().sum(axis=0).round().astype(np.int64), "n")
        columns = [self.users, self.producers, self.commission, self.omission, self.f1, n]
        return pd.concat(columns, axis=1)

    def areas(
        self,
        mapped: Mapping[str, float] | pd.Series,
        level: float = 0.95,
        *,
        textbook: bool = False,
    ) -> pd.DataFrame:
        """Estimate true areas from a random sample that is stratified by the map's classes.

        This is the estimator of Olofsson et al. (2014). For other strata, use `area`.

        Parameters
        ----------
        mapped : mapping of str to float
            The mapped area of each class, in any unit.
        level : float, default 0.95
            The confidence level.
        textbook : bool, default False
            Give the paper's normal interval. It makes no allowance for what the sample missed, and
            so holds a rare class far less often than ``level`` says.

        Returns
        -------
        pandas.DataFrame
            By class: ``area``, ``lower``, ``upper``, ``mapped`` and ``standard_error``; and
            ``users``, ``producers`` and ``overall`` accuracy weighted by area, each with its
            interval's half-width as ``*_margin``.
        """
        sizes = self._mapped_areas(mapped)
        counts = self.counts.to_numpy() * (sizes > 0)[:, None]
        rows, columns = np.nonzero(counts)
        drawn = counts.sum(axis=1)
        design = Design(rows, sizes[rows] / drawn[rows], counts[rows, columns])
        one_hot = np.eye(len(sizes))
        estimates = class_estimates(
            design, one_hot[rows], one_hot[columns], sizes.sum(), level, textbook=textbook
        )
        table = pd.DataFrame(estimates, pd.Index(self.classes, name="class"))
        table.insert(3, "mapped", sizes)
        return table

    def _mapped_areas(self, mapped: Mapping[str, float] | pd.Series) -> np.ndarray:
        if not isinstance(mapped, Mapping | pd.Series):
            raise InputError("Give the mapped areas by class name, as in {'forest': 288_000}.")
        given = {str(name): float(size) for name, size in mapped.items()}
        for name in given.keys() - set(self.classes):
            raise unknown("class", name, self.classes)
        drawn = self.counts.sum(axis=1)
        if lacking := [name for name in self.classes if drawn[name] and name not in given]:
            raise InputError(f"The mapped area of {listing(lacking)} is missing.")
        sizes = np.array([given.get(name, 0.0) for name in self.classes])
        if not (np.isfinite(sizes).all() and sizes.min() >= 0 and sizes.any()):
            raise InputError(f"Mapped areas are positive numbers, not {listing(sizes)}.")
        if empty := list(drawn.index[(drawn == 0) & (sizes > 0)]):
            raise unsampled(empty)
        return sizes

    def _parts(self) -> Parts:
        totals = {name.replace("_", " "): f"{value:.3f}" for name, value in self.summary.items()}
        return [self.counts, totals]


def _by_name(table: pd.DataFrame, classes: Sequence[str] | None) -> tuple[Any, Any]:
    """Line up a table's columns with its rows, leaving out its totals; also give its classes."""
    if table.shape[1] and not pd.api.types.is_numeric_dtype(table.iloc[:, 0].infer_objects()):
        table = table.set_index(table.columns[0])
    if len(table) and str(table.index[-1]).casefold() in _TOTALS:
        table = table.iloc[:-1]
    if table.shape[1] and str(table.columns[-1]).casefold() in _TOTALS:
        table = table.iloc[:, :-1]
    named = [
        class_names(axis).tolist() for axis in table.axes if not isinstance(axis, pd.RangeIndex)
    ]
    if len(named) < 2:
        return table.to_numpy(), next(iter(named), None) if classes is None else classes
    found = list(dict.fromkeys(named[0] + named[1]))
    if any(len(set(names)) < len(names) for names in named) or set(named[0]).isdisjoint(named[1]):
        if classes is not None:
            return table.to_numpy(), classes
        raise InputError(
            f"The error matrix has the rows {listing(named[0])} and the columns "
            f"{listing(named[1])}. Name each class once and alike in both, or pass classes=."
        )
    if classes is not None and set(found) <= set(map(str, classes)):
        found = [str(name) for name in classes]
    table = table.set_axis(named[0]).set_axis(named[1], axis=1)
    cells = table.reindex(index=found, columns=found, fill_value=0).to_numpy()
    return cells, found if classes is None else classes


def _checked(counts: Any) -> np.ndarray:
    try:
        cells = np.array(counts, np.float64)
    except (TypeError, ValueError):
        raise InputError("An error matrix is a square table of numbers.") from None
    if cells.ndim != 2 or cells.shape[0] != cells.shape[1]:
        raise InputError(f"An error matrix is square, not of the shape {cells.shape}.")
    if not (np.isfinite(cells).all() and (cells >= 0).all() and cells.any()):
        raise InputError("An error matrix holds counts: none negative or missing, and not all 0.")
    return cells.astype(np.int64) if (cells % 1 == 0).all() else cells


def _numbered(*labels: Any, first: Sequence[str] = ()) -> tuple[list[np.ndarray], list[str]]:
    """Give labels' positions among their classes; 1, 1.0 and "1" are one class."""
    codes, arrays = zip(*(pd.factorize(np.ravel(array)) for array in labels), strict=True)
    if len({column.size for column in codes}) > 1:
        sizes = listing(column.size for column in codes)
        raise InputError(f"The labels must be of the same samples, but there are {sizes}.")
    if missing := sum(np.count_nonzero(column < 0) for column in codes):
        raise InputError(f"{missing} labels are missing. Leave those samples out.")
    if any(array.dtype.kind in "iuf" for array in arrays):
        arrays = tuple(a.astype(np.int64) if a.dtype == bool else a for a in arrays)
    whole = (a.astype(np.int64) if a.dtype.kind == "f" and not (a % 1).any() else a for a in arrays)
    texts = [array.astype(str).tolist() for array in whole]
    coded = {all(name.lstrip("-").isdecimal() for name in column) for column in texts}
    if len(coded) > 1 and not set.intersection(*map(set, texts)):
        raise InputError("Some labels are codes and others names. Give them all in one form.")
    names = pd.Index(dict.fromkeys([*map(str, first), *sorted(set().union(*texts))]))
    pairs = zip(texts, codes, strict=True)
    return [names.get_indexer(own)[column] for own, column in pairs], list(names)


class McNemar(NamedTuple):
    """McNemar's test. ``z`` is positive where the first is the better; ``p`` is two-sided."""

    z: float
    p: float
    only_first: int
    only_second: int


def mcnemar(first: Any, second: Any, truth: Any, *, groups: Any = None) -> McNemar:
    """Test whether two classifications of the same samples differ in accuracy.

    Parameters
    ----------
    first, second, truth : array
        A label for each sample.
    groups : array, optional
        Each sample's polygon, plot or block. The groups then count as independent, not the samples.

    Returns
    -------
    McNemar
        ``z`` = (f12 − f21) / √(f12 + f21) and its ``p``, from the numbers of samples that
        ``only_first`` and ``only_second`` get right. Where there are none, z is 0. With
        ``groups``, the variance is that of the groups' sums of f12 − f21; one group gives NaN.
    """
    (*labels, truth), _ = _numbered(first, second, truth)
    one, other = (guess == truth for guess in labels)
    only_first, only_second = int(np.sum(one & ~other)), int(np.sum(other & ~one))
    variance: float = only_first + only_second
    if groups is not None:
        group = pd.factorize(np.ravel(groups))[0]
        if group.size != truth.size or (group < 0).any():
            raise InputError(f"groups needs a value for each of the {truth.size} samples.")
        leads = np.bincount(group, one.astype(np.float64) - other)
        variance = float(leads @ leads * ratio(leads.size, leads.size - 1))
    z = (only_first - only_second) / math.sqrt(variance or 1)
    return McNemar(z, math.erfc(abs(z) / math.sqrt(2)), only_first, only_second)
