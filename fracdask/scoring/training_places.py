"""Where a model was trained, as it and its maps remember."""

from __future__ import annotations

import base64
import io
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
import xarray as xr
from pyproj import Transformer

from fracdask.cube.grid import Grid, as_crs, crs_of, same_crs, source_of
from fracdask.cube.ground import to_metres
from fracdask.cube.maps import ANSWER_DIMS, answer_of
from fracdask.errors import InputError
from fracdask.scoring.places import has_coordinates, leak_distance, within, years_of

ATTRIBUTE = "training_places"


@dataclass(frozen=True, eq=False)
class TrainingPlaces:
    """The places of the training samples, with what was predicted there without them.

    Attributes
    ----------
    x, y, year : ndarray
        Where and when each sample was; an unknown year is NaN.
    crs : str
        As WKT, empty if unknown.
    reach : float
        The metres within which another place may share a native pixel.
    answer : str
        What the model predicts.
    names : list of str
        Its covers, targets or classes.
    held_out : ndarray
        Out-of-fold (sample, name) values, NaN where there are none; for labels, 1 in the class.
    signature : ndarray
        One number for what the final model gives each sample. A map that shows something else
        there is of another image, for which ``held_out`` does not speak.
    """

    x: np.ndarray
    y: np.ndarray
    year: np.ndarray
    crs: str
    reach: float
    answer: str
    names: list[str]
    held_out: np.ndarray
    signature: np.ndarray

    @classmethod
    def of_samples(
        cls,
        samples: xr.Dataset,
        held_out: np.ndarray | None = None,
        names: Sequence[str] | None = None,
        fitted: np.ndarray | None = None,
    ) -> TrainingPlaces | None:
        """Record samples that have coordinates.

        ``held_out`` and ``fitted`` are (sample, name) values of the folds' models and of the final
        one; for labels they are scores of the classes ``names``.
        """
        if not has_coordinates(samples):
            return None
        answer, count, crs = answer_of(samples), samples.sizes["sample"], crs_of(samples)
        if names is None:
            dim = ANSWER_DIMS[answer]
            names = list(samples[dim].values if dim else np.unique(samples["label"].values))
        held_out, fitted = (
            _as_mapped(values, answer, (count, len(names))) for values in (held_out, fitted)
        )
        times = samples["time"].values if "time" in samples.coords else np.nan
        return cls(
            samples["x"].values.astype(np.float64),
            samples["y"].values.astype(np.float64),
            years_of(np.broadcast_to(times, count)).astype(np.float32),
            crs.to_wkt() if crs else "",
            leak_distance(samples),
            answer,
            [str(name) for name in names],
            held_out,
            _signature(fitted),
        )

    @classmethod
    def of(cls, map: xr.Dataset) -> TrainingPlaces | None:
        """Read a map's record, if it has one."""
        if ATTRIBUTE not in map.attrs:
            return None
        try:
            with np.load(io.BytesIO(base64.b64decode(map.attrs[ATTRIBUTE]))) as arrays:
                found = {field.name: arrays[field.name] for field in fields(cls)}
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
            raise InputError(
                f"{source_of(map, 'The map')} has a damaged attribute '{ATTRIBUTE}'. Map it again."
            ) from None
        plain = {name: found[name].tolist() for name in ("crs", "reach", "answer", "names")}
        return cls(**found | plain)

    def attrs(self) -> dict[str, str]:
        """Pack the record as one text attribute, which every format of maps can hold."""
        packed = io.BytesIO()
        np.savez_compressed(packed, **{f.name: getattr(self, f.name) for f in fields(self)})
        return {ATTRIBUTE: base64.b64encode(packed.getvalue()).decode()}

    def near(self, grid: Grid, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Mark the points, in the CRS of ``grid``, that may share a native pixel with training."""
        trained = to_metres(*self._on(grid), grid.crs)
        trained = trained[np.isfinite(trained).all(axis=1)]
        return within(to_metres(x, y, grid.crs), trained, self.reach)

    def look_up(
        self, grid: Grid, x: np.ndarray, y: np.ndarray, year: np.ndarray, mapped: pd.DataFrame
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mark the points whose pixel was trained on, and give their out-of-fold values.

        ``mapped`` holds the map's values at the points, by name. Values are NaN where no
        prediction was held out for that pixel, year and image.
        """
        asked = _pixels(grid, x, y).assign(point=np.arange(len(x)))
        pairs = asked.merge(_pixels(grid, *self._on(grid)).assign(sample=np.arange(self.x.size)))
        point, sample = pairs["point"].to_numpy(), pairs["sample"].to_numpy()
        values = np.full(mapped.shape, np.nan)
        if set(mapped.columns) <= set(self.names):
            shown = mapped.reindex(columns=self.names).to_numpy()
            own, seen = self.signature[sample], _signature(shown)[point]
            other_year = np.abs(self.year[sample] - year[point]) > 0
            usable = ~other_year & ~(np.abs(own - seen) > 1e-3 * np.fmax(np.abs(own), 1))
            columns = [self.names.index(name) for name in mapped.columns]
            values[point[usable]] = self.held_out[np.ix_(sample[usable], columns)]
        return np.isin(asked["point"], point), values

    def _on(self, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        crs = as_crs(self.crs or None)
        if crs is None or grid.crs is None or same_crs(crs, grid.crs):
            return self.x, self.y
        return Transformer.from_crs(crs, grid.crs, always_xy=True).transform(self.x, self.y)


def _as_mapped(values: np.ndarray | None, answer: str, shape: tuple[int, int]) -> np.ndarray:
    if values is None:
        return np.full(shape, np.nan, np.float32)
    if answer == "label":
        winners = np.eye(shape[1])[np.nan_to_num(values, nan=-np.inf).argmax(axis=1)]
        values = np.where(np.isnan(values).all(axis=1, keepdims=True), np.nan, winners)
    return values.astype(np.float32)


def _signature(values: np.ndarray) -> np.ndarray:
    return (values @ np.sqrt(np.arange(1, values.shape[1] + 1))).astype(np.float32)


def _pixels(grid: Grid, x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    t = grid.transform
    return pd.DataFrame({"row": np.floor((y - t.f) / t.e), "column": np.floor((x - t.c) / t.a)})
