"""Fitting folds as dask tasks, and collecting their held-out predictions."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import dask
import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.engine.compute import compute, serial_blas
from fracdask.options import without_none
from fracdask.scoring.folds import Fold

FitPredict = Callable[[xr.Dataset, xr.Dataset], Any]

_inside = contextvars.ContextVar("inside_fold", default=False)


def inside_fold() -> bool:
    """Tell whether this code runs in one of several parallel folds, and so should be serial."""
    return _inside.get()


def settings_of(
    samples: xr.Dataset, learner: object, params: dict[str, Any], tune: int
) -> dict[str, Any]:
    """Describe what is fitted, so that one fit's held-out predictions never speak for another."""
    given = without_none(params)
    regions, select = given.pop("regions", None), given.pop("select", False)
    return {
        "bands": list(Bands.of(samples).names),
        "learner": repr(learner),
        "params": {name: repr(value) for name, value in given.items()},
        "regions": regions and list(regions.names),
        "select": bool(select),
        "tune": tune,
    }


def each_fold(
    samples: xr.Dataset,
    splits: Sequence[Fold],
    fit_predict: FitPredict,
    *,
    label: str | None = None,
) -> list[Any]:
    """Call ``fit_predict(training samples, test samples)`` for each fold.

    Folds run as dask tasks, unless there is only one or they are nested in another fold.
    """
    if inside_fold() or len(splits) < 2:
        return [fit_predict(samples.isel(sample=a), samples.isel(sample=b)) for a, b in splits]
    job = dask.delayed((samples, fit_predict), traverse=False)
    tasks = [dask.delayed(_run)(job, train, test) for train, test in splits]
    return list(compute(*tasks, label=label))


def _run(job: tuple[xr.Dataset, FitPredict], train: np.ndarray, test: np.ndarray) -> Any:
    samples, fit_predict = job
    token = _inside.set(True)
    try:
        with serial_blas():
            return each_fold(samples, [(train, test)], fit_predict)[0]
    finally:
        _inside.reset(token)


def pooled(
    count: int, splits: Sequence[Fold], parts: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Put each fold's (test, name) values in the samples' order, and give each sample's fold.

    A sample that no fold tests is NaN, in fold -1.
    """
    values, fold_of = np.full((count, parts[0].shape[1]), np.nan), np.full(count, -1)
    for number, ((_, test), part) in enumerate(zip(splits, parts, strict=True)):
        values[test], fold_of[test] = part, number
    return values, fold_of


def out_of_fold(
    samples: xr.Dataset, splits: Sequence[Fold], fit_predict: FitPredict
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `pooled` results of `each_fold`."""
    parts = each_fold(samples, splits, fit_predict)
    return pooled(samples.sizes["sample"], splits, parts)
