"""The model file: an ``.npz`` of plain arrays, and one JSON header that arranges them."""

import contextlib
import dataclasses
import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fracdask
from fracdask.errors import InputError
from fracdask.io.outputs import staged_output
from fracdask.io.raster import PathLike
from fracdask.models.predictors import Foreign, Predictor

FORMAT_VERSION = 1


def _flatten(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, Foreign):
        raise InputError(
            f"A {type(value.estimator).__name__} cannot be saved without pickle. "
            "Train with a learner by name, or keep this model in memory."
        )
    if isinstance(value, np.ndarray):
        arrays[key := f"array{len(arrays)}"] = value
        return {"array": key}
    if dataclasses.is_dataclass(value):
        fields = {
            f.name: _flatten(getattr(value, f.name), arrays) for f in dataclasses.fields(value)
        }
        return {"class": type(value).__name__, "fields": fields}
    if isinstance(value, list | tuple):
        return {type(value).__name__: [_flatten(item, arrays) for item in value]}
    return value.item() if isinstance(value, np.generic) else value


def _rebuild(node: Any, arrays: Any, classes: dict[str, type]) -> Any:
    match node:
        case {"array": key}:
            return arrays[key]
        case {"class": name, "fields": fields}:
            return classes[name](**{k: _rebuild(v, arrays, classes) for k, v in fields.items()})
        case {"list": items}:
            return [_rebuild(item, arrays, classes) for item in items]
        case {"tuple": items}:
            return tuple(_rebuild(item, arrays, classes) for item in items)
    return node


def _descendants(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [kind, *(found for child in children for found in _descendants(child))]


def save(model: Any, path: PathLike, overwrite: bool) -> None:
    """Write a dataclass of arrays, JSON values and further such dataclasses."""
    arrays: dict[str, Any] = {}
    header = {
        "fracdask_format": FORMAT_VERSION,
        "fracdask_version": fracdask.__version__,
        "model": _flatten(model, arrays),
    }
    with staged_output(path, overwrite) as scratch, scratch.open("wb") as stream:
        np.savez(stream, header=np.array(json.dumps(header)), **arrays)


def load(path: PathLike, containers: list[type]) -> Any:
    """Read what `save` wrote, building only ``containers`` and predictors."""
    kinds = filter(dataclasses.is_dataclass, [*containers, *_descendants(Predictor)])
    with Path(path).open("rb") as stream, np.load(stream, allow_pickle=False) as arrays:
        header = json.loads(arrays["header"].item())
        if header["fracdask_format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} was written by fracdask {header['fracdask_version']} in a newer format. "
                "Upgrade fracdask."
            )
        return _rebuild(header["model"], arrays, {kind.__name__: kind for kind in kinds})


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn any fault of a model file into an `InputError` that names it."""
    if not Path(path).is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    faults = (AttributeError, EOFError, LookupError, OSError, TypeError, ValueError)
    try:
        yield
    except InputError:
        raise
    except (*faults, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged or is not a fracdask model. Save or train the model again."
        ) from error
