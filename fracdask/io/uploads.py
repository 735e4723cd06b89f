"""Putting files, and the folders of whole jobs, into a bucket once they are complete on disk."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import dask

from fracdask.io.paths import PathLike
from fracdask.io.staging import side_files, staged_outputs
from fracdask.io.stores.backends import Bucket, Folder, is_url, place_of
from fracdask.io.stores.leases import COPIES_AT_ONCE, Lease
from fracdask.io.stores.record import RECORD, ROOT, clear, exists_error, require_replaceable

_UPLOADING = "uploading"  # lists the outputs of an upload while it lasts, so that it can be resumed


@contextlib.contextmanager
def staged_anywhere(
    folder: PathLike,
    names: Iterable[str],
    overwrite: bool,
    outdated: Callable[[PathLike], Iterable[str]] = lambda _: (),
    storage_options: Mapping[str, Any] | None = None,
) -> Iterator[Path]:
    """Do what `staged_outputs` does, for a folder on disk or in a bucket.

    Outputs for a bucket are built in dask's ``temporary-directory``, or else the current folder.
    """
    if not is_url(folder):
        with staged_outputs(folder, names, overwrite, outdated) as scratch:
            yield scratch
        return

    def place(name: str) -> Any:
        return place_of(f"{str(folder).rstrip('/')}/{name}", storage_options, writing=True)

    first = place((names := list(names))[0])
    digest = hashlib.sha256(str(first).encode()).hexdigest()[:12]
    local = Path(dask.config.get("temporary-directory", None) or ".", f".fracdask-{digest}")
    with (lease := Lease(first)).held():
        begun = json.loads(first.partial().get(_UPLOADING) or "[]")
        earlier = [*names, *outdated(folder)]

        def require_free() -> None:
            for name in earlier:
                _require_free(place(name), overwrite or name in begun)

        require_free()
        with staged_outputs(local, names, overwrite=True) as scratch:
            yield scratch
            lease.renew()
            require_free()  # hours may have passed
            sides = [side.name for side in side_files([Path(name) for name in earlier])]
            built = [name for name in (*sides, *names) if (scratch / name).exists()]
            if several := len(built) > 1:  # earlier and new outputs are never mixed
                first.partial().put(_UPLOADING, json.dumps(earlier).encode())
            for name in (*sides, *(earlier[::-1] if several else ())):
                _remove(place(name))
            for name in built:
                _upload(scratch / name, place(name))
            first.partial().delete([_UPLOADING])
        shutil.rmtree(local)


def _is_object(target: Bucket) -> bool:
    with target.client() as store:
        try:
            return bool(store.head(target.prefix))
        except FileNotFoundError:
            return False


def _require_free(target: Bucket, overwrite: bool) -> None:
    if not overwrite and _is_object(target):
        raise exists_error(target)
    require_replaceable(target, overwrite)


def _remove(target: Bucket) -> None:
    if _is_object(target):
        with target.client() as store:
            store.delete(target.prefix)
    elif target.get(RECORD) is not None:
        clear(target)
        target.delete([RECORD])


def _upload(path: Path, target: Bucket) -> None:
    """Send a file, or a store with its record first and its root last, as its writer does."""
    if path.is_file():
        with target.client() as store:
            store.put(target.prefix, path)
        return
    with ThreadPoolExecutor(COPIES_AT_ONCE) as pool:
        for keys in ([RECORD], Folder(path).sizes().keys() - {RECORD, ROOT}, [ROOT]):
            list(pool.map(lambda key: target.put(key, (path / key).read_bytes()), keys))
