"""One method over many scenes: a store for each, or one mosaic."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote, urlsplit

import xarray as xr

from fracdask.errors import InputError, OptionError, notify
from fracdask.io.imagery.open_image import open_image
from fracdask.io.paths import PathLike, expand, shown
from fracdask.io.remote import is_remote
from fracdask.io.stores.store_writer import is_written, write_store
from fracdask.io.writing import write
from fracdask.options import checked

if TYPE_CHECKING:
    from pystac import ItemCollection

Method = Callable[[xr.DataArray], xr.Dataset]


@dataclass
class Batch:
    """The outputs that were written or found finished, and why each bad scene failed."""

    written: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return (
            f"{len(self.written)} written, {len(self.skipped)} already finished, "
            f"{len(self.failed)} failed"
        )

    def fail(self, scene: str, error: Exception) -> None:
        """Record a bad scene, and say so at once. Its address may be signed."""
        scene = shown(scene)
        self.failed[scene] = shown(str(error) if isinstance(error, InputError) else repr(error))
        notify(f"Left out {scene}: {self.failed[scene]}")


@checked
def map_scenes(
    scenes: PathLike | Sequence[PathLike] | ItemCollection,
    method: Method,
    output: PathLike,
    *,
    reading: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    compact: bool = False,
    overviews: bool = False,
    percent: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Batch:
    """Apply a method to many scenes, going on past bad ones.

    Parameters
    ----------
    scenes : path, glob or sequence of them, or what `search` found
        Files, product folders or STAC items.
    method : callable
        Makes a lazy map of an image, as ``lambda image: fd.predict(image, model)`` does.
    output : path
        With a suffix such as ``.zarr``, the scenes are opened as one image and give one result.
        Any other path is a folder that gets a store for each scene, named after it. Stores that
        already hold the same job are skipped.
    reading : mapping, optional
        Options of `open_image`.
    overwrite : bool, default False
        Replace the results of other jobs.
    compact, overviews, percent, storage_options : optional
        As in `write`.

    Returns
    -------
    Batch
        The lists ``written`` and ``skipped``, and ``failed``, a message for each bad scene.

    Notes
    -----
    Scenes run one after another, each on all workers; to fill a large cluster, make a mosaic. A
    mosaic leaves out the scenes that cannot be opened, and lists them in its attribute
    ``left_out``. A block that cannot be read stops it, to be resumed.
    """
    sources, batch = _by_name(scenes), Batch()
    writing: dict[str, Any] = {
        "compact": compact,
        "overviews": overviews,
        "storage_options": storage_options,
    }

    def opened(source: Any) -> xr.DataArray:
        return open_image(source, **(reading or {}))

    if not names_folder(str(output)):
        result = method(_open_together(sources, opened, batch))
        if batch.failed:
            result = result.assign_attrs(left_out=list(batch.failed))
        write(result, output, overwrite=overwrite, percent=percent, **writing)
        batch.written.append(str(output))
        return batch
    if percent:
        raise OptionError("percent= (--percent) is for a .tif, and a folder gets stores.")
    for (path, source), name in zip(sources.items(), _store_names(list(sources)), strict=True):
        store = f"{str(output).rstrip('/')}/{name}.zarr"
        try:
            result = method(opened(source))
            if is_written(result, store, **writing):
                batch.skipped.append(store)
            else:
                write_store(result, store, overwrite=overwrite, **writing)
                batch.written.append(store)
        except Exception as error:  # whatever one scene does, the others are still wanted
            batch.fail(path, error)
    return batch


def names_folder(output: str) -> bool:
    """Tell an output that is a folder for several results from one that is a result."""
    suffix = PurePath(output).suffix.lower()
    return suffix != ".zarr" and (not suffix or output.endswith("/") or Path(output).is_dir())


def _by_name(scenes: PathLike | Sequence[PathLike] | ItemCollection) -> dict[str, Any]:
    """Give each scene under its path, or under the name that its STAC item would have as a file."""
    if hasattr(scenes, "extra_fields"):
        return {f"{quote(item.id, safe='')}.json": item for item in cast("ItemCollection", scenes)}
    return {path: path for path in expand(scenes)}


def _open_together(
    sources: dict[str, Any], opened: Callable[[Any], xr.DataArray], batch: Batch
) -> xr.DataArray:
    """Open scenes as one image, without those that cannot be opened."""
    scenes = list(sources.values())
    try:
        return opened(scenes if len(scenes) > 1 else scenes[0])
    except InputError:
        errors = {}
        for name, source in sources.items() if len(scenes) > 1 else ():
            try:
                open_image(source)
            except InputError as error:
                errors[name] = error
        if len(errors) in (0, len(scenes)):
            raise
    for name, problem in errors.items():
        batch.fail(name, problem)
    return opened([source for name, source in sources.items() if name not in errors])


def _store_names(paths: list[str]) -> list[str]:
    """Name stores after their scenes, with as much more of the path as tells them apart."""
    spellings = []
    for path in paths:
        file = Path(urlsplit(path).path) if is_remote(path) else Path(path).absolute()
        parts = (*file.parent.parts[1:], file.stem)
        tails = ["_".join(parts[-depth:]) for depth in range(1, len(parts) + 1)]
        spellings.append([*tails, file.name, tails[-1] + file.suffix])
    uses = Counter(name.casefold() for names in spellings for name in set(names))
    return [
        next((name for name in names if uses[name.casefold()] == 1), names[-1])
        for names in spellings
    ]
