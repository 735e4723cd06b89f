"""Provenance: the one record of how a map, samples or a library came about.

It rides on scalar coordinates, as the CRS does, so that xarray's arithmetic keeps it:

- ``provenance`` holds the record as JSON in an attribute, which any file keeps. The record itself
  is in the coordinate's encoding too, since ``xarray.where`` wipes attributes.
- Of two records, xarray keeps the left one. So each fact that guards a map also has a coordinate
  of its own, such as ``provenance_constraint``, which is present only where the fact holds.
- ``trained_HASH`` stands for one set of training locations, so a blend of maps has all of theirs.
  The locations are only in its encoding, which no writer saves. Exports have ``withheld_HASH``.
"""

import base64
import contextlib
import functools
import hashlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.crs import Raster, as_crs, leak_buffer, reproject
from fracdask.cube.grid import source_of
from fracdask.errors import InputError

_VERSION = 1
PROVENANCE, PROVENANCE_TAG = "provenance", "fracdask_provenance"
_GUARDS = ("constraint", "threshold", "never_shrinks", "of_objects")
_TRAINING_MARK = re.compile(r"(trained|withheld)_([\da-f]{12})")
# The latest locations by their hash, for operations such as rio.reproject that drop encodings.
_recent: dict[int, "TrainingLocations"] = {}
_MOST_RECENT = 32
_Data = TypeVar("_Data", xr.Dataset, xr.DataArray, pd.DataFrame)
# The attributes in which stores and files of format 1 keep the record, with the type of each.
_FORMAT_1_ATTRS: dict[str, Callable[[Any], Any]] = {
    "constraint": str,
    "threshold": float,
    "never_shrinks": str,
    "of_objects": bool,
    "segmentation": str,
    "synthetic": bool,
    "labelled_pixels": int,
    "lost_strata": tuple,
}


@dataclass(frozen=True, eq=False)
class TrainingLocations:
    """Where the training samples lie, with what was predicted there without them.

    Attributes
    ----------
    x, y, year : ndarray
        Where and when each sample was; an unknown year is NaN.
    crs : str
        As WKT, empty if unknown.
    buffer : float
        The metres within which another location may share a native pixel.
    answer : str
        What the model predicts.
    names : list of str
        Its covers, targets or classes.
    out_of_fold : ndarray
        Out-of-fold (sample, name) values, NaN where there are none; for labels, class scores.
    fitted : ndarray
        What the final model's map shows of each (sample, name). A map that shows something else
        there is of another image, for which ``out_of_fold`` does not hold.
    observed : ndarray or None
        The (sample, name) reference of fractions or quantities.
    folds : str
        The kind of folds that gave ``out_of_fold``; empty if unknown.
    """

    x: np.ndarray
    y: np.ndarray
    year: np.ndarray
    crs: str
    buffer: float
    answer: str
    names: list[str]
    out_of_fold: np.ndarray
    fitted: np.ndarray
    observed: np.ndarray | None = None
    folds: str = ""

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # xarray and pandas copy encodings and attributes deeply

    @functools.cached_property
    def digest(self) -> int:
        """A hash of the locations and predictions, small enough for any format to keep exactly."""
        values = np.concatenate([self.x, self.y, self.out_of_fold.ravel(), self.fitted.ravel()])
        return int(hashlib.sha256(np.nan_to_num(values).astype("<f8")).hexdigest()[:12], 16)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Unite the locations of blended maps, for which no model's predictions speak."""
        if len(parts) == 1:
            return parts[0]
        crs = as_crs(parts[0].crs or None)
        x, y = np.hstack(
            [reproject(part.x, part.y, as_crs(part.crs or None), crs) for part in parts]
        )
        year, unknown = np.hstack([part.year for part in parts]), np.full((x.size, 1), np.nan, "f4")
        buffer = max(part.buffer for part in parts)
        return cls(x, y, year, parts[0].crs, buffer, parts[0].answer, [""], unknown, unknown)

    @property
    def unskilled(self) -> list[str]:
        """The covers or targets that the samples' mean predicts as well as the folds' models."""
        if self.observed is None:
            return []
        errors = np.mean((self.out_of_fold - self.observed) ** 2, axis=0)
        return np.array(self.names)[errors >= self.observed.var(axis=0)].tolist()

    def as_dict(self) -> dict[str, Any]:
        """Return the fields under the names that files have for them."""
        keys = (*_LOCATION_KEYS, "observed", "folds")
        values = zip(keys, (getattr(self, f.name) for f in fields(self)), strict=True)
        return {key: value for key, value in values if value is not None}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Undo `as_dict`; text and numbers may have become arrays."""
        x, y, year, *facts, out_of_fold, fitted = (np.asarray(saved[k]) for k in _LOCATION_KEYS)
        crs, buffer, answer, names = (fact.tolist() for fact in facts)
        observed = np.asarray(saved["observed"]) if "observed" in saved else None
        folds = str(saved.get("folds", ""))
        return cls(x, y, year, crs, buffer, answer, names, out_of_fold, fitted, observed, folds)

    def to_text(self) -> str:
        """Pack the locations for a file that can hold only text beside its pixels."""
        packed = io.BytesIO()
        np.savez_compressed(packed, **self.as_dict())
        return base64.b64encode(packed.getvalue()).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Undo `to_text`, or read the JSON in which format 1 has the pixels of a library."""
        if not text.startswith("{"):
            with np.load(io.BytesIO(base64.b64decode(text))) as arrays:
                return cls.from_dict(arrays)
        saved = json.loads(text)
        x, y, crs = np.array(saved["x"], float), np.array(saved["y"], float), as_crs(saved["crs"])
        unknown = np.full((x.size, 1), np.nan, np.float32)
        buffer = leak_buffer(saved["pixel"], x, y, crs)
        return cls(
            x, y, unknown[:, 0], saved["crs"] or "", buffer, "fraction", [""], unknown, unknown
        )


_LOCATION_KEYS = ("x", "y", "year", "crs", "reach", "answer", "names", "held_out", "fitted")


class _Text(str):
    """The record as JSON, which pandas can save, with the record itself, which it does not."""

    record: "Provenance"


@dataclass(frozen=True)
class Provenance:
    """What later steps must know of how some data came about.

    Attributes
    ----------
    training : TrainingLocations or None
        Where a map's model was trained, or a library's spectra were taken.
    training_id : int or None
        Their hash. With no ``training`` beside it, they were withheld.
    answer, names : str or None, and tuple of str
        What a table of predictions or a GeoTIFF holds, and a table's covers, targets or classes.
    constraint : str
        That of `unmix`. Fractions under any but "full" need not be shares.
    threshold : float or None
        The share that a cover needed when `harden` made these labels.
    never_shrinks : str or None
        The cover that `never_shrink` held.
    of_objects : bool
        Whether a model mapped objects, and not pixels.
    segmentation : str or None
        A hash of the segmentation that ids or objects belong to.
    undeclared_background : bool
        Whether reference leaves unsaid what lies between its polygons.
    footprints : str or None
        Why samples look like footprints, which cannot be trained on.
    synthetic : bool
        Whether samples are simulated mixtures.
    labelled_pixels : int or None
        How many pixels had reference, before samples were thinned.
    lost_strata : tuple of str
        The strata of a probability sample in which no point was labelled.
    recipe : dict or None
        How `features` derived some bands.
    colours : dict or None
        The hex colour of each cover that had one in the reference's legend.
    """

    training: TrainingLocations | None = None
    training_id: int | None = None
    answer: str | None = None
    names: tuple[str, ...] = ()
    constraint: str = "full"
    threshold: float | None = None
    never_shrinks: str | None = None
    of_objects: bool = False
    segmentation: str | None = None
    undeclared_background: bool = False
    footprints: str | None = None
    synthetic: bool = False
    labelled_pixels: int | None = None
    lost_strata: tuple[str, ...] = ()
    recipe: dict[str, Any] | None = None
    colours: dict[str, str] | None = None

    def __post_init__(self) -> None:
        if self.training is not None:
            object.__setattr__(self, "training_id", self.training.digest)

    @property
    def withheld(self) -> bool:
        """Whether there are training locations that this record lacks."""
        return self.training is None and self.training_id is not None

    def of_training(self) -> "Provenance":
        """Keep the training locations and the colours, for a result derived from these data."""
        return Provenance(self.training, self.training_id, colours=self.colours)

    def to_json(self, *, with_locations: bool = False) -> str:
        """Spell what differs from the defaults; training locations only if asked for."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        content = {f.name: values[f.name] for f in fields(self) if values[f.name] != f.default}
        if self.training_id is not None:
            content["training"] = "withheld"
        if self.training is not None and with_locations:
            content["training"] = self.training.to_text()
        return json.dumps({"version": _VERSION, **content})

    @classmethod
    def from_json(cls, text: str, source: str) -> "Provenance":
        """Undo `to_json`."""
        with _refusing_damage(source):
            content = json.loads(text)
            if content.pop("version") > _VERSION:
                raise InputError(f"{source} was written by a later fracdask. Upgrade fracdask.")
            packed = content.pop("training", "withheld")
            content = {k: tuple(v) if isinstance(v, list) else v for k, v in content.items()}
            return cls(
                None if packed == "withheld" else TrainingLocations.from_text(packed), **content
            )

    @classmethod
    def from_tags(cls, attrs: Mapping[Any, Any], source: str) -> "Provenance | None":
        """Read a GeoTIFF's tag, or the attributes that format 1 has in its place, if any."""
        if text := attrs.get(PROVENANCE_TAG):
            return cls.from_json(text, source)
        with _refusing_damage(source):
            found = {key: kind(attrs[key]) for key, kind in _FORMAT_1_ATTRS.items() if key in attrs}
            if text := attrs.get("training_places"):
                found["training"] = TrainingLocations.from_text(text)
        if attrs.get("unfit_for_training"):
            found["footprints"] = f"The reference of {source} has one cover or fills few pixels"
        if str(attrs.get("background")) == "undeclared":
            found["undeclared_background"] = True
        return cls(**found) if found else None

    @classmethod
    def find(cls, data: object) -> "Provenance | None":
        """Read the record of any data, or return None if it has none."""
        if isinstance(data, pd.DataFrame | pd.Series) and (text := data.attrs.get(PROVENANCE)):
            return text.record if isinstance(text, _Text) else cls.from_json(text, "The table")
        if not isinstance(data, Raster):
            return None
        source = source_of(data, "The data")
        variables = data.variables if isinstance(data, xr.Dataset) else data.coords.variables
        carrier = variables.get(PROVENANCE, xr.Variable((), 0))
        record = carrier.encoding.get("record")
        if record is None and (text := carrier.attrs.get("record")):
            record = cls.from_json(text, source)
        elif record is None:
            holders = [data, *data.data_vars.values()] if isinstance(data, xr.Dataset) else [data]
            attrs = {key: value for holder in holders for key, value in holder.attrs.items()}
            if str(attrs.get("background")) == "undeclared" and data.sizes.get("cover") == 1:
                attrs["unfit_for_training"] = True
            record = cls.from_tags(attrs, source)
        facts = {
            name: variable.values.flat[0]
            if variable.dtype == object
            else variable.values.flat[0].item()
            for name in _GUARDS
            if (variable := variables.get(f"{PROVENANCE}_{name}")) is not None
        }
        facts |= _marked_training(variables, record.training if record else None)
        return replace(record or cls(), **facts) if facts else record

    @classmethod
    def of(cls, data: object) -> "Provenance":
        """Read the record of any data; it is empty where they have none."""
        return cls.find(data) or cls()

    def attach(self, data: _Data, *, with_locations: bool = False) -> _Data:
        """Return a shallow copy of some data that carries this record in place of any other."""
        text = self.to_json(with_locations=with_locations)
        if isinstance(data, pd.DataFrame):
            table = data.copy(deep=False)
            table.attrs[PROVENANCE] = carried = _Text(text)
            carried.record = self
            return table
        encoding = {"record": replace(self, training=None)}
        coords = {PROVENANCE: xr.Variable((), 0, {"record": text}, encoding)}
        for name in _GUARDS:
            if (value := getattr(self, name)) != getattr(Provenance, name):
                coords[f"{PROVENANCE}_{name}"] = xr.Variable((), value)
        if self.training_id is not None:
            mark = f"{'withheld' if self.withheld else 'trained'}_{self.training_id:012x}"
            coords[mark] = xr.Variable((), 0, encoding={"locations": self.training})
        if self.training is not None:
            _recent[self.training.digest] = self.training
            for digest in list(_recent)[:-_MOST_RECENT]:
                _recent.pop(digest, None)
        result: Any = without_provenance(data).assign_coords(coords).copy(deep=False)
        layers: Any = result.variables.values() if isinstance(result, xr.Dataset) else ()
        for holder in [result, *layers]:
            for key in ("training_places", PROVENANCE_TAG):  # a file's, which would enter exports
                holder.attrs.pop(key, None)
        return result


def _marked_training(
    variables: Mapping[Any, xr.Variable], recorded: TrainingLocations | None
) -> dict[str, Any]:
    """Collect the training locations that coordinates stand for, as fields of a record."""
    found: dict[int, TrainingLocations | None] = {}
    for name, variable in variables.items():
        if mark := _TRAINING_MARK.fullmatch(str(name)):
            digest = int(mark[2], 16)
            known = (variable.encoding.get("locations"), recorded, _recent.get(digest))
            matching = (part for part in known if part and part.digest == digest)
            found[digest] = found.get(digest) or (
                next(matching, None) if mark[1] == "trained" else None
            )
    parts = [part for _, part in sorted(found.items()) if part is not None]
    if len(parts) < len(found):
        return {"training": None, "training_id": sum(found) % 16**12}
    return {"training": TrainingLocations.joined(parts)} if parts else {}


def without_provenance(data: Any) -> Any:
    """Drop the coordinates that carry the record of a dataset or an array."""
    carriers = (PROVENANCE, *(f"{PROVENANCE}_{name}" for name in _GUARDS))
    names = data.variables if isinstance(data, xr.Dataset) else data.coords
    return data.drop_vars([n for n in names if n in carriers or _TRAINING_MARK.fullmatch(str(n))])


def amended(data: _Data, **changes: Any) -> _Data:
    """Change some fields of the record that data carry."""
    return replace(Provenance.of(data), **changes).attach(data)


def with_provenance_of(origin: object, data: _Data) -> _Data:
    """Give data the record of ``origin``, if that has one."""
    record = Provenance.find(origin)
    return data if record is None else record.attach(data)


@contextlib.contextmanager
def _refusing_damage(source: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{source} has a damaged record of its provenance. Write it again."
        ) from None
