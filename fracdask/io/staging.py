"""Putting finished results in place: whole or not at all, and never over other work.

Outputs are built in ``.NAME.fracdask-partial/new`` beside their targets. While they move into
place, ``old`` holds what they replace and ``moving`` lists them, so that a move can be undone.
"""

import contextlib
import errno
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fracdask.errors import InputError, listing
from fracdask.io.formats import format_of
from fracdask.io.paths import PathLike
from fracdask.io.stores.backends import PARTIAL, Folder, is_url
from fracdask.io.stores.record import RECORD, RECORD_GROUP, exists_error, require_replaceable
from fracdask.io.vectors import GUIDE_LAYER, own_layers

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# What other programs put beside a file, and would apply to the one that replaces it.
_SIDE_FILES = {
    "geotiff": (".aux.xml", ".msk", ".ovr", ".msk.ovr", ".vat.dbf", ".vat.cpg"),
    "netcdf": (".aux.xml", ".ovr"),
    "geopackage": ("-wal", "-shm", "-journal"),
}


def busy_error(path: object) -> InputError:
    """Build the refusal of a second writer."""
    return InputError(f"Another job is writing {path}. Wait for it, or choose another path.")


def resumable(place: object) -> str:
    """Say how to go on after an interruption."""
    return f"Finished chunks are kept in {place}. Repeat the same call to resume."


def require_free(path: Path, overwrite: bool) -> None:
    """Refuse to replace anything without ``overwrite``, and ever a folder that others wrote."""
    if path.is_dir():
        require_replaceable(Folder(path), overwrite)
    elif path.exists() and path.suffix == ".zarr":
        raise InputError(f"{path} exists and is a file, not a store. Choose another path.")
    elif path.exists() and not overwrite:
        raise exists_error(path)
    elif path.exists() and format_of(path) == "geopackage" and (layers := _other_layers(path)):
        raise InputError(
            f"{path} also holds the layers {listing(layers)}, which overwriting it would delete. "
            "Choose another path."
        )


def _other_layers(path: Path) -> list[str]:
    """Name a GeoPackage's vectors, rasters and tables, but for its namesake and its guides."""
    import sqlite3

    with contextlib.closing(sqlite3.connect(path)) as database:
        try:
            names = [name for (name,) in database.execute("SELECT table_name FROM gpkg_contents")]
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise busy_error(path) from None
            return []  # it is no GeoPackage, or one beyond use
    others = [name for name in names if name != path.stem]
    return sorted(set(others) - set(own_layers(str(path), GUIDE_LAYER))) if others else []


def final_path(path: Path) -> Path:
    """Return where an output that is built in a scratch folder will end up."""
    scratch = next((up for up in path.parents if up.name.endswith(PARTIAL)), None)
    return (
        path if scratch is None else scratch.parent.joinpath(*path.relative_to(scratch).parts[1:])
    )


def unwritten_error(path: Path, cause: object) -> InputError:
    """Build the error for a library's failure to write, which does not say if the disk is full."""
    reason = str(cause).strip().partition("\n")[0].rstrip(".")
    return InputError(
        f"Cannot write {final_path(path)}: {reason}. Most likely its disk is full: make room, then "
        "repeat the same call."
    )


def side_files(targets: list[Path]) -> list[Path]:
    """Name the files that may lie beside some outputs, and that belong to them."""
    sides = (
        target.with_name(target.name + end)
        for target in targets
        for end in _SIDE_FILES.get(format_of(target) or "", ())
    )
    return [side for side in sides if side not in targets]


def _flush(path: Path) -> None:
    """Hand a file to the disk. A network drive reports only now that it has no room."""
    if path.is_file():
        with path.open("r+b") as file:
            os.fsync(file.fileno())


@contextlib.contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Create a folder, and take it away again if it stays empty."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            for path in missing:
                path.rmdir()


@contextlib.contextmanager
def _locked(target: Path) -> Iterator[None]:
    """Hold the operating system's lock on a target, which dies with its holder."""
    from filelock import FileLock, Timeout

    file = target.with_name(f".{target.name}.fracdask-lock")
    lock = FileLock(file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise busy_error(target) from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            file.unlink()
        lock.release()


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _holds_chunks(path: Path) -> bool:
    files = (file for file in path.glob("*/**/*") if file.is_file())
    return (path / RECORD).is_file() and any(file.parent != path / RECORD_GROUP for file in files)


def _move_into_place(work: Path, targets: list[Path], outdated: list[Path]) -> None:
    """Move all earlier outputs out before any new one in, so that they are never mixed."""
    sides = side_files(targets + outdated)
    targets = targets + [side for side in sides if (work / "new" / side.name).exists()]
    outdated = outdated + [side for side in sides if side.exists() and side not in targets]
    built = [work / "new" / target.name for target in targets]
    if lacking := [path.name for path in built if not path.exists()]:
        raise RuntimeError(f"The job did not build {lacking}.")
    for path in built:
        _flush(path)
    if len(targets) == 1 and not outdated and not targets[0].is_dir():
        built[0].replace(targets[0])
        return
    (work / "old").mkdir()
    Folder(work).put("moving", json.dumps([target.name for target in targets]).encode())
    for target in filter(Path.exists, targets + outdated):
        target.rename(work / "old" / target.name)
    for path, target in zip(built, targets, strict=True):
        path.rename(target)
    (work / "moving").unlink()


def _keep_only_chunks(work: Path) -> None:
    """Undo a move that was cut short, and delete all that a repeated call would not resume."""
    moving = json.loads(Folder(work).get("moving") or "[]")
    for name in moving:
        target, new = work.parent / name, work / "new" / name
        if target.exists() and not new.exists():
            target.rename(new)
    for old in list(work.glob("old/*")) if moving else ():
        old.rename(work.parent / old.name)
    _remove(work / "moving")
    _remove(work / "old")
    for path in list(work.glob("new/*")):
        if not _holds_chunks(path):
            _remove(path)
    if not any(work.glob("new/*")):
        _remove(work)


@contextlib.contextmanager
def staged_outputs(
    folder: PathLike,
    names: Iterable[str],
    overwrite: bool,
    outdated: Callable[[Path], Iterable[str]] = lambda _: (),
) -> Iterator[Path]:
    """Yield a scratch folder to build ``names`` in, and move them to ``folder`` on success.

    Stores in the scratch folder outlive a failure, so that the same call resumes them. Writing
    inside the scratch folder needs no further staging, and gets none. ``outdated(folder)`` names
    earlier outputs that nothing replaces, and that go when the others do.
    """
    if is_url(folder):
        raise InputError(f"This output cannot go to {folder}. Write it to a local path.")
    folder = Path(folder).expanduser().absolute()
    if any(part.endswith(PARTIAL) for part in folder.parts):
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
        return
    targets = [folder / name for name in names]
    work, place = Folder(targets[0]).partial().path, folder if targets[1:] else targets[0]
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_made(folder))
            for target in targets:
                stack.enter_context(_locked(target))
            _keep_only_chunks(work)
            for target in targets:
                require_free(target, overwrite)
            stale = [folder / name for name in outdated(folder)]
            for target in stale:
                stack.enter_context(_locked(target))
                require_free(target, overwrite)
            (work / "new").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write to {place}: {error.strerror}.") from None
        try:
            yield work / "new"
            for target in targets + stale:  # hours may have passed
                require_free(target, overwrite)
            _move_into_place(work, targets, stale)
        except BaseException as error:
            with contextlib.suppress(OSError):  # tasks in flight may still be writing
                _keep_only_chunks(work)
            if isinstance(error, OSError) and error.errno in _NO_ROOM:
                kept = ": it keeps the chunks that are finished" if work.exists() else ""
                raise InputError(
                    f"Cannot write to {place}: {os.strerror(error.errno)}. Make room, then repeat "
                    f"the same call{kept}."
                ) from None
            if work.exists():
                error.add_note(resumable(work))
            raise
        _remove(work)


@contextlib.contextmanager
def staged_output(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path to build one file or store at, and move it to ``path`` on success."""
    path = Path(path)
    with staged_outputs(path.parent, [path.name], overwrite) as scratch:
        yield scratch / path.name
