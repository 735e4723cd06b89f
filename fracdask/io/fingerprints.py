"""What an input was when it was opened, so that a job notices a change and spares its inputs."""

from __future__ import annotations

import dataclasses
import functools
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask
from dask.tokenize import tokenize

from fracdask.engine.graphs import window_makers
from fracdask.errors import InputError
from fracdask.io.formats import ZARR_ROOTS, format_of
from fracdask.io.paths import Stamp, stamp, unreadable
from fracdask.io.remote import is_remote, split_query, unsigned
from fracdask.io.stores.backends import Bucket, Folder

if TYPE_CHECKING:
    from fracdask.io.remote_cogs import Cog

_WITH_EACH_READ = 16  # files; the others, as of a large VRT, are checked once a result is built


@dataclass(frozen=True, repr=False)
class Fingerprint:
    """The stamp of each file of an input. Its ``repr`` changes when any does.

    For a raster on a server, ``metadata`` is a hash of what GDAL found in it, ``options`` are those
    that it was opened with, and it is ``raw`` if GDAL would fill a short answer with zeros.
    Of a Cloud Optimized GeoTIFF, ``cog`` keeps the header.
    """

    stamps: tuple[tuple[str, Stamp | None], ...]
    metadata: str = ""
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)
    raw: bool = False
    cog: Cog | None = field(default=None, compare=False)
    token: str = field(init=False)

    def __post_init__(self) -> None:
        # A file that cannot be stamped is always new.
        facts = [(unsigned(path), found or uuid.uuid4().hex) for path, found in self.stamps]
        object.__setattr__(self, "token", tokenize(repr(facts), self.metadata))

    def __repr__(self) -> str:
        return f"Fingerprint({self.token})"

    def __dask_tokenize__(self) -> str:
        return self.token

    @classmethod
    def of_cube(cls, path: str) -> Fingerprint:
        """Stamp a NetCDF file or a Zarr store; of a store on a server, only its metadata."""
        if not (is_remote(path) and format_of(path) == "zarr"):
            return cls(((path, stamp(path)),))
        address, query = split_query(path)
        roots = (f"{address.rstrip('/')}/{name}{query}" for name in ZARR_ROOTS)
        stamps = ((root, found) for root in roots if (found := stamp(root)))
        return cls((next(stamps, (path, None)),))

    def require_unchanged(self) -> None:
        """Check the files that are quick to check, as each read does."""
        _require_unchanged(pair for pair in self.stamps[:_WITH_EACH_READ] if not _is_folder(pair))

    def require_rest_unchanged(self) -> None:
        """Check those that `require_unchanged` leaves out."""
        first, rest = self.stamps[:_WITH_EACH_READ], self.stamps[_WITH_EACH_READ:]
        _require_unchanged((*filter(_is_folder, first), *rest))


def _is_folder(pair: tuple[str, Stamp | None]) -> bool:
    return pair[1] is not None and pair[1].is_folder


def _require_unchanged(stamps: Iterable[tuple[str, Stamp | None]]) -> None:
    for path, earlier in stamps:
        if earlier is None or (present := stamp(path)) == earlier:
            continue
        if present is None:
            raise unreadable(path, "it has gone, or its server fails")
        raise changed_error(path)


def changed_error(path: str) -> InputError:
    """Build the refusal of a file that is no longer the one that was opened."""
    return InputError(
        f"{path} has changed since it was opened, so a result would mix two versions "
        "of it. Once it is final, open it again or repeat the command."
    )


def held_by(value: Any, kinds: Any) -> Iterator[Any]:
    """Find the instances of ``kinds`` in nested dataclasses, sequences and partial functions."""
    parts: Iterable[Any] = ()
    if isinstance(value, kinds):
        yield value
    elif isinstance(value, functools.partial):
        parts = (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, tuple | list):
        parts = value
    elif dataclasses.is_dataclass(value):
        parts = (getattr(value, entry.name) for entry in dataclasses.fields(value))
    for part in parts:
        if not isinstance(part, str | int | float | None):
            yield from held_by(part, kinds)


class Inputs:
    """The files and stores that a lazy result reads."""

    def __init__(self, data: Any) -> None:
        found = list(held_by(window_makers(data), (Fingerprint, Folder, Bucket)))
        self._fingerprints = {item for item in found if isinstance(item, Fingerprint)}
        self._paths = {path for item in self._fingerprints for path, _ in item.stamps}
        self._paths |= {str(item) for item in found if not isinstance(item, Fingerprint)}
        for layer in (data, *getattr(data, "data_vars", {}).values()):  # as xarray opened it
            if dask.is_dask_collection(layer) and "source" in getattr(layer, "encoding", {}):
                self._paths.add(str(layer.encoding["source"]))

    def require_spared(self, target: str | Path) -> None:
        """Refuse to write over one of them."""
        require_no_input(target, self._paths)

    def require_unchanged(self) -> None:
        """Complete the checks that each read has made."""
        for fingerprint in self._fingerprints:
            fingerprint.require_rest_unchanged()


def require_no_input(target: str | Path, inputs: Iterable[str]) -> None:
    """Refuse an output that is one of its job's inputs, by whatever path or link."""
    file = Path(target).expanduser()
    if is_remote(str(target)):
        clash = str(target).rstrip("/") in {path.rstrip("/") for path in inputs}
    else:
        clash = file.exists() and any(_is_same(file, path) for path in inputs)
    if clash:
        raise InputError(
            f"{target} is an input of this job, and overwriting never replaces one. Choose "
            "another path."
        )


def _is_same(file: Path, path: str) -> bool:
    try:
        return file.samefile(Path(path).expanduser())
    except OSError:
        return False
