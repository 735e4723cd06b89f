"""Putting finished results in place: whole or not at all, and never over other work."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from fracdask.errors import InputError
from fracdask.io.raster import PathLike


def require_free(path: Path, overwrite: bool) -> None:
    """Refuse to replace anything without ``overwrite``, and ever to replace a foreign folder."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    root = path / "zarr.json"
    if path.is_dir() and not (root.is_file() and b'"fracdask_format"' in root.read_bytes()):
        raise InputError(
            f"{path} exists and is not a store that fracdask wrote. Choose another path."
        )
    if not overwrite:
        raise InputError(
            f"{path} exists. Pass overwrite=True (--overwrite) or choose another path."
        )


def _move_into_place(built: Path, target: Path) -> None:
    if target.is_dir():
        old = target.rename(built.with_name(f"{built.name}.replaced"))
        built.rename(target)
        shutil.rmtree(old)
    else:
        built.replace(target)


@contextlib.contextmanager
def staged_outputs(folder: PathLike, names: Iterable[str], overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder to build ``names`` in, and move them to ``folder`` on success."""
    folder, names = Path(folder).expanduser(), list(names)
    for name in names:
        require_free(folder / name, overwrite)
    created = not folder.exists()
    scratch = folder / f".fracdask-{uuid.uuid4().hex[:8]}"
    try:
        scratch.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        yield scratch
        for name in names:
            _move_into_place(scratch / name, folder / name)
    finally:
        shutil.rmtree(scratch)
        if created and not os.listdir(folder):  # noqa: PTH208
            folder.rmdir()


@contextlib.contextmanager
def staged_output(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path to build one file or store at, and move it to ``path`` on success."""
    path = Path(path)
    with staged_outputs(path.parent, [path.name], overwrite) as scratch:
        yield scratch / path.name
