"""Where the image behind a map is, so that a store can be shown over it later.

Only stores hold this, in a group of their own. It enters no export, and holds no credentials.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fracdask.cube.grid import Grid
from fracdask.engine.graphs import window_makers
from fracdask.errors import InputError
from fracdask.io.fingerprints import held_by
from fracdask.io.paths import address_of, is_archive, shown
from fracdask.io.remote import is_remote
from fracdask.io.staging import final_path
from fracdask.io.stores.backends import Bucket, Folder, Place
from fracdask.io.stores.record import RECORD_GROUP, ROOT, Record

ORIGIN = f"{RECORD_GROUP}/image/{ROOT}"
_FOLDERS_UP = 3  # from a store, in which a moved image is looked for
_FOLDER = 1  # in place of a checksum: a folder is known by its name


@dataclass(frozen=True)
class ImageOrigin:
    """What `open_image` was given.

    ``depth`` is the image's bands times its dates, and ``checksum`` tells its first file from
    another of that name once it is in a store.
    """

    paths: list[str]
    options: dict[str, Any]
    depth: int = 0
    checksum: int | None = None

    @classmethod
    def opened(cls, source: Any, grid: Grid, depth: int, **options: Any) -> ImageOrigin | None:
        """Note an image; None for a lone layer, such as a mask, and for what is not files."""
        paths = [_public(one) for one in (source if isinstance(source, list | tuple) else [source])]
        if depth == 1 or None in paths:
            return None
        given = {
            name: np.asarray(v, object).tolist() for name, v in options.items() if v is not None
        }
        if grid.crs is not None:
            given |= {"bounds": list(grid.bounds), "crs": grid.crs.to_wkt()}
        plain = json.dumps(
            given, default=lambda v: v.item() if isinstance(v, np.number) else str(v)
        )
        return cls([path for path in paths if path], json.loads(plain), depth)

    @classmethod
    def behind(cls, data: Any) -> ImageOrigin | None:
        """Find the largest image that a lazy result reads, or that its stores came from."""
        origins = [*held_by(window_makers(data), cls), *map(cls._of_store, stores_behind(data))]
        return max(filter(None, origins), key=lambda one: (one.depth, one.paths), default=None)

    @classmethod
    def _of_store(cls, place: Place) -> ImageOrigin | None:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            return cls(**json.loads(json.loads(place.get(ORIGIN) or b"")["attributes"]["origin"]))
        if (record := Record.read(place)) is None or "band" not in record.variables:
            return None
        path = str(final_path(place.path) if isinstance(place, Folder) else place)
        itself = cls([path], {}, checksum=None if is_remote(path) else _FOLDER)
        return None if record.array is None else itself

    def encode(self) -> bytes:
        """Spell it as the metadata of a Zarr group."""
        noted = replace(self, checksum=self.checksum or _checksum(self.paths[0]))
        attributes = {"origin": json.dumps(asdict(noted))}  # as text, since it may hold NaN
        return json.dumps(
            {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        ).encode()

    def found(self, stores: list[Place]) -> list[str]:
        """Return the paths, or where the same files are now if they moved along with a store."""
        first = self.paths[0]
        if self.checksum in (None, _checksum(first)):
            return self.paths
        folders = [store.path for store in stores if isinstance(store, Folder)]
        for near in (up for folder in folders for up in folder.absolute().parents[:_FOLDERS_UP]):
            for old in reversed(Path(first).parents):
                moved = [
                    (near / path.relative_to(old) if old in path.parents else path).as_posix()
                    for path in map(Path, self.paths)
                ]
                if _checksum(moved[0]) == self.checksum:
                    return moved
        raise InputError(f"{first} has moved or changed.")


def stores_behind(data: Any) -> list[Place]:
    """List the stores that a lazy result reads."""
    return list(dict.fromkeys(held_by(window_makers(data), (Folder, Bucket))))


def _public(source: Any) -> str | None:
    """Make a path absolute, or an address bare. GDAL's connection strings may hold passwords."""
    if not isinstance(source, str | os.PathLike):
        return None
    if is_remote(text := address_of(os.fspath(source))):
        return shown(text)
    path = Path(text).expanduser().absolute().as_posix()
    return path if _first_file(path) else None


def _first_file(path: str) -> Path | None:
    """Find what a path or a glob first names on disk, or the archive that holds it."""
    if os.path.exists(path):  # noqa: PTH110 (a connection string may be too long a name)
        return Path(path)
    archives = (up for up in Path(path).parents if is_archive(str(up)))
    matches = sorted(glob.glob(path, recursive=True))  # noqa: PTH207 (the pattern is absolute)
    return Path(matches[0]) if matches else next(archives, None)


def _checksum(path: str) -> int | None:
    """Sum up the middle of a file; None if it is not on disk."""
    if is_remote(path) or (file := _first_file(path)) is None:
        return None
    if file.is_dir():
        return _FOLDER
    with file.open("rb") as stream:
        stream.seek(file.stat().st_size // 2)
        return zlib.crc32(stream.read(2**16))
