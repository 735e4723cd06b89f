"""Where a store lies: a folder or a prefix in a bucket, behind the same operations."""

from __future__ import annotations

import contextlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from zarr.storage import LocalStore, ObjectStore, StorePath

from fracdask.errors import InputError
from fracdask.io.remote import CLOUDS, has_keys, is_anonymous, object_store

PARTIAL = ".fracdask-partial"
DRAFT = ".partial"  # a file until it is whole, as zarr calls its own


@dataclass(frozen=True)
class Folder:
    """Objects as files under a folder."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def partial(self) -> Folder:
        """Name the hidden neighbour that holds unfinished work."""
        return Folder(self.path.with_name(f".{self.path.name}{PARTIAL}"))

    @contextlib.contextmanager
    def for_zarr(self, *, read_only: bool) -> Iterator[StorePath]:
        """Yield the folder as zarr addresses it."""
        yield StorePath(LocalStore(self.path, read_only=read_only))

    def get(self, key: str) -> bytes | None:
        """Read an object, if it exists."""
        try:
            return (self.path / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def put(self, key: str, content: bytes) -> None:
        """Write an object, whole or not at all."""
        file = self.path / key
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f"{file.name}.{uuid.uuid4().hex}{DRAFT}")
        try:
            draft.write_bytes(content)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)

    def sizes(self) -> dict[str, int]:
        """List every object with its size."""
        sizes = {}
        for folder, _, names in os.walk(self.path):
            prefix = "".join(f"{part}/" for part in Path(folder).relative_to(self.path).parts)
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # a draft, renamed meanwhile
                    sizes[prefix + name] = os.lstat(f"{folder}/{name}").st_size
        return sizes

    def names(self) -> set[str]:
        """List the files and folders at the top."""
        return {path.name for path in self.path.glob("*")}

    def delete(self, keys: Iterable[str]) -> None:
        """Remove objects, and the folders that this empties."""
        files = [self.path / key for key in keys]
        for file in files:
            file.unlink(missing_ok=True)
        folders = {up for file in files for up in file.parents if self.path in up.parents}
        for folder in sorted(folders, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()


class _SingleRequestStore(ObjectStore):
    """Writes each object in one request, so that a dead writer leaves no parts to pay for."""

    async def set(self, key: str, value: Any) -> None:
        await self.store.put_async(key, value.as_buffer_like(), use_multipart=False)


@dataclass(frozen=True)
class Bucket:
    """Objects under a prefix in an object store. Each process connects for itself."""

    name: str
    prefix: str
    options: str = field(default="{}", repr=False)  # JSON, which may hold credentials
    scheme: str = "s3"
    writing: bool = False

    def __str__(self) -> str:
        return f"{self.scheme}://{self.name}/{self.prefix}"

    def __truediv__(self, name: str) -> Bucket:
        return replace(self, prefix=f"{self.prefix}/{name}")

    def partial(self) -> Bucket:
        """Name the hidden neighbour that holds unfinished work."""
        parent, slash, name = self.prefix.rpartition("/")
        return replace(self, prefix=f"{parent}{slash}.{name}{PARTIAL}")

    @contextlib.contextmanager
    def client(self) -> Iterator[Any]:
        """Yield the bucket's obstore client; its failures become an `InputError`."""
        from obstore.exceptions import BaseError

        # A long job must outlast a busy server, and a large chunk takes a while to send.
        options: dict[str, Any] = {"retry_config": {"max_retries": 10}}
        if is_anonymous(self.scheme) and (self.writing or has_keys(self.scheme)):
            options["skip_signature"] = False  # that wish is for the public buckets that are read
        options |= json.loads(self.options)
        if self.writing:
            options["client_options"] = {"read_timeout": "60s"} | options.get("client_options", {})
        try:
            yield object_store(f"{self.scheme}://{self.name}", **options)[0]
        except (BaseError, FileNotFoundError) as error:
            cause = " ".join(str(error).split("Debug source")[0].split())
            raise InputError(
                f"Cannot use {self}: {cause} Check the bucket, and the credentials, region and "
                "endpoint (in the environment or storage_options=) here and on any workers."
            ) from None

    @contextlib.contextmanager
    def for_zarr(self, *, read_only: bool) -> Iterator[StorePath]:
        """Yield the prefix as zarr addresses it."""
        with self.client() as store:
            yield StorePath(_SingleRequestStore(store, read_only=read_only), self.prefix)

    def get(self, key: str) -> bytes | None:
        """Read an object, if it exists."""
        with self.client() as store:
            try:
                return bytes(store.get(f"{self.prefix}/{key}").bytes())
            except FileNotFoundError:
                return None

    def put(self, key: str, content: bytes) -> None:
        """Write an object, in one request so that a dead writer leaves no parts behind."""
        with self.client() as store:
            store.put(f"{self.prefix}/{key}", content, use_multipart=False)

    def sizes(self) -> dict[str, int]:
        """List every object with its size."""
        start = len(self.prefix) + 1
        with self.client() as store:
            pages = store.list(self.prefix, chunk_size=1000)
            return {item["path"][start:]: item["size"] for page in pages for item in page}

    def names(self) -> set[str]:
        """List the objects and prefixes at the top."""
        with self.client() as store:
            found = store.list_with_delimiter(self.prefix)
        paths = [*found["common_prefixes"], *(item["path"] for item in found["objects"])]
        return {path.rpartition("/")[2] for path in paths}

    def delete(self, keys: Iterable[str]) -> None:
        """Remove objects."""
        if paths := [f"{self.prefix}/{key}" for key in keys]:
            with self.client() as store:
                store.delete(paths)

    def copy(self, key: str, target: Bucket) -> None:
        """Copy an object within the bucket, on the server."""
        with self.client() as store:
            store.copy(f"{self.prefix}/{key}", f"{target.prefix}/{key}")


Place = Folder | Bucket


def is_url(path: object) -> bool:
    """Tell an address from a local path, also once `Path` has made ``s3://`` into ``s3:/``."""
    return bool(re.match(r"[a-z][a-z0-9]+:/", str(path)))


def place_of(
    path: str | os.PathLike[str], options: Mapping[str, Any] | None = None, *, writing: bool = False
) -> Place:
    """Parse a local path or ``s3://bucket/key``; ``options`` are those of obstore's store."""
    if not is_url(path):
        return Folder(Path(path).expanduser().resolve())
    found = re.fullmatch(r"(\w+)://?([^/]+)/+(.*[^/])/*", str(path))
    if not found or found[1] not in CLOUDS:
        raise InputError(
            f"{path} cannot hold a store or an output. Give a local path or s3://bucket/name.zarr, "
            "or the same with gs:// or az://."
        )
    return Bucket(found[2], found[3], json.dumps(dict(options or {})), found[1], writing)
