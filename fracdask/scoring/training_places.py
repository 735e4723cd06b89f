"""Where a model was trained, as it and its maps remember."""

from __future__ import annotations

import base64
import io
import json
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.grid import crs_of, source_of
from fracdask.cube.maps import ANSWER_DIMS, TRAINING_PLACES, answer_of
from fracdask.cube.samples import make_samples
from fracdask.errors import InputError
from fracdask.scoring.places import has_coordinates, leak_distance, sample_years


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
        Out-of-fold (sample, name) values, NaN where there are none; for labels, class scores.
    fitted : ndarray
        What the final model's map shows of each (sample, name). A map that shows something else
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
    fitted: np.ndarray

    @classmethod
    def of_samples(
        cls,
        samples: xr.Dataset,
        held_out: np.ndarray | None = None,
        names: Sequence[str] | None = None,
        fitted: np.ndarray | None = None,
    ) -> TrainingPlaces | None:
        """Record samples that have coordinates, or the places of the spectra that they mix.

        ``held_out`` and ``fitted`` are (sample, name) values of the folds' models and of the final
        one; for labels they are scores of the classes ``names``.
        """
        if not has_coordinates(samples):
            return cls.of(samples)
        answer, count, crs = answer_of(samples), samples.sizes["sample"], crs_of(samples)
        if names is None:
            dim = ANSWER_DIMS[answer]
            names = list(samples[dim].values if dim else np.unique(samples["label"].values))
        unknown = np.full((count, len(names)), np.nan)
        held_out, fitted = (unknown if values is None else values for values in (held_out, fitted))
        return cls(
            samples["x"].values.astype(np.float64),
            samples["y"].values.astype(np.float64),
            sample_years(samples).astype(np.float32),
            crs.to_wkt() if crs else "",
            leak_distance(samples),
            answer,
            [str(name) for name in names],
            held_out.astype(np.float32),
            as_mapped(fitted, answer),
        )

    @classmethod
    def of(cls, map: xr.Dataset) -> TrainingPlaces | None:
        """Read a map's record, if it has one."""
        holders = (*map.data_vars.values(), map)
        texts = (own.attrs.get(TRAINING_PLACES) for own in holders)
        if not (text := next(filter(None, texts), None)):
            return None
        try:
            if text.startswith("{"):
                return cls._of_library(**json.loads(text))
            with np.load(io.BytesIO(base64.b64decode(text))) as arrays:
                found = {field.name: arrays[field.name] for field in fields(cls)}
        except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
            raise InputError(
                f"{source_of(map, 'The map')} has a damaged attribute '{TRAINING_PLACES}'. "
                "Map it again."
            ) from None
        plain = {name: found[name].tolist() for name in ("crs", "reach", "answer", "names")}
        return cls(**found | plain)

    @classmethod
    def _of_library(
        cls, x: list[float], y: list[float], crs: str | None, pixel: float
    ) -> TrainingPlaces | None:
        """Record the pixels that a library was taken from; nothing was predicted without them."""
        blank, band = np.zeros((len(x), 1)), Bands.named(["any"], resolution=pixel)
        return cls.of_samples(make_samples(blank, band, "fraction", blank, [""], crs=crs, x=x, y=y))

    def attrs(self) -> dict[str, str]:
        """Pack the record as one text attribute, which every format of maps can hold."""
        packed = io.BytesIO()
        np.savez_compressed(packed, **{f.name: getattr(self, f.name) for f in fields(self)})
        return {TRAINING_PLACES: base64.b64encode(packed.getvalue()).decode()}


def as_mapped(values: np.ndarray, answer: str) -> np.ndarray:
    """Give a model's (sample, name) values as its map shows them: a label is 1 in its class."""
    if answer == "label":
        winners = np.eye(values.shape[1])[np.nan_to_num(values, nan=-np.inf).argmax(axis=1)]
        values = np.where(np.isnan(values).all(axis=1, keepdims=True), np.nan, winners)
    return values.astype(np.float32)
