"""The settings of a whole job as plain data, which a file can hold and a command can spell."""

import datetime
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fracdask.io.imagery.catalogues import query_of
from fracdask.io.paths import is_remote, shown
from fracdask.options import listed
from fracdask.reference.sources import named_sources
from fracdask.spellings import class_code, parsed_classes, parsed_groups

Settings: TypeAlias = dict[str, Any]

IN_MEMORY = "in_memory"  # the one key of a table that stands for an object, and names its type
NONE = {"none": True}  # TOML has no such value

_PATHS = {
    *("folder", "image", "reference", "library", "height", "extra"),
    *("water", "zones", "within", "region", "regions", "catalog"),
}
_TABLES_WITH_PATHS = ("", "reading", "learning")  # the first is the file's own


def plain(value: Any) -> Any:
    """Spell an argument in TOML's types. An object that has no such spelling is only named."""
    if value is None:
        return NONE
    if isinstance(value, np.datetime64 | datetime.date):
        return pd.Timestamp(value).isoformat().removesuffix("T00:00:00")
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping) and not hasattr(value, "data_vars") and "assets" not in value:
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | pd.Index) or _is_vector(value):
        return [plain(item) for item in value]
    if hasattr(value, "to_authority"):  # the CRS of pyproj or rasterio
        return value.to_string()
    query = query_of(value)
    return {IN_MEMORY: type(value).__name__} if query is None else plain(query)


def _is_vector(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1


def arguments(value: Any, key: str = "") -> Any:
    """Undo `plain`, read the command's spellings, and take TOML's dates back to text."""
    if value == NONE or (key == "interval" and value is False):
        return None
    if isinstance(value, dict):
        named = {name: arguments(item, name) for name, item in value.items()}
        return {class_code(name): named[name] for name in named} if key == "classes" else named
    if key == "classes" and isinstance(value, str):
        return parsed_classes(value)
    if key == "merge" and all("=" in str(entry) for entry in listed(value)):
        return parsed_groups(map(str, listed(value)))
    if isinstance(value, list):
        return [arguments(item) for item in value]
    return value.isoformat() if isinstance(value, datetime.date) else value


def held_in_memory(value: Any, key: str = "") -> list[str]:
    """Name the settings that stand for objects."""
    if isinstance(value, dict):
        if IN_MEMORY in value:
            return [key]
        return [found for name, item in value.items() for found in held_in_memory(item, name)]
    parts = value if isinstance(value, list) else []
    return list(dict.fromkeys(found for item in parts for found in held_in_memory(item, key)))


def with_paths(settings: Settings, move: Callable[[str], str]) -> Settings:
    """Apply ``move`` to each path and address among some settings."""

    def moved(value: Any, key: str, is_path: bool) -> Any:
        if isinstance(value, list):
            return [moved(item, key, is_path) for item in value]
        if isinstance(value, dict) and IN_MEMORY not in value:
            if key in ("reference", "extra"):  # files by the user's own names
                return {name: moved(item, "", True) for name, item in value.items()}
            if is_path or key in _TABLES_WITH_PATHS:  # the keys of others may be covers
                return {name: moved(item, name, name in _PATHS) for name, item in value.items()}
        if not isinstance(value, str):
            return value
        if key == "reference":
            ((cover, path),) = named_sources(value)
            return move(path) if cover is None else f"{cover}={move(path)}"
        is_file_of_dates = key == "times" and (is_remote(value) or Path(value).suffix[1:].isalpha())
        return move(value) if is_path or is_file_of_dates else value

    return moved(settings, "", False)


def relative_to(folder: Path, path: str) -> str:
    """Spell a path as seen from a folder. An address loses its password and signature."""
    if _is_anchored(path):
        return shown(path)
    return Path(os.path.relpath(_without_links(Path(path)), folder.resolve())).as_posix()


def found_from(folder: Path, path: str) -> str:
    """Undo `relative_to`."""
    if _is_anchored(path):
        return path
    found = _without_links(folder.resolve() / path.replace("\\", "/"))
    return (found if folder.is_absolute() else Path(os.path.relpath(found))).as_posix()


def _is_anchored(path: str) -> bool:
    """Tell a path that starts from no folder: at a root, at home, on a drive or at an address."""
    return is_remote(path) or bool(re.match(r"[/~]|\w+:", path))


def _without_links(path: Path) -> Path:
    """Resolve the folders, after which ".." is safe; a linked file's name may hold its date."""
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def one_or_several(values: Any) -> Any:
    """Unwrap the only item of a list, as people write it."""
    return values if len(items := listed(values)) != 1 else items[0]
