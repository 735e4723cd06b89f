"""The command line that equals a job's settings."""

import shlex
from collections.abc import Iterator
from typing import Any

from fracdask.io.paths import is_glob
from fracdask.options import listed
from fracdask.reference.cover_groups import new_names
from fracdask.workflows.job_settings import NONE, Settings, held_in_memory

# The tables whose entries are options in their own right, each with those that change their name.
TABLES: dict[str, dict[str, str]] = {
    "reading": {},
    "writing": {},
    "smoothing": {},
    "recipe": {},
    "unmixing": {},
    "segmentation": {"scale": "segment_scale"},
    "library_reading": {"scale": "library_scale", "decimal": "library_decimal"},
}
RENAMED = {"folder": "output", "nodata": "reference_nodata", "crs": "reference_crs"}
ONLY_IN_PYTHON = {
    *("answer", "n", "smoothing.weights", "segmentation.iterations"),
    *("library_reading.wavelengths", "library_reading.encoding"),
}
_SYNTHETIC = {"learner", "blend", "seed", "applicability"}  # the command has none of its others
NEGATABLE = {"align", "interval", "applicability", "normalization", "all_touched"}

_LEARNING = ("tune", "select", "regions", "region_field")  # the rest go by --param
_REPEATED = ("reference", "extra", "merge")


class _UnspeakableError(Exception):
    """A setting that the command line has no words for."""


def equal_command(settings: Settings) -> str | None:
    """Spell settings as a command for a POSIX shell, or return None if no command equals them."""
    if held_in_memory(settings):
        return None
    (_, job), (_, image), *others = settings.items()
    options = dict(others)
    if job == "unmix":  # that command is the whole job only for one scene and a folder
        if isinstance(image, list) or (isinstance(image, str) and is_glob(image)):
            return None
        if options.get("method") == "synthetic" and options.get("unmixing", {}).keys() - _SYNTHETIC:
            return None
        options["folder"] = options["folder"].rstrip("/") + "/"
    if options.get("reference") == NONE:  # a library stands in for it
        del options["reference"]
    if options.get("neighbourhood") == NONE:
        options["neighbourhood"] = "none"
    if "x" in options and "y" in options:
        options["xy"] = [options.pop("x"), options.pop("y")]
    try:
        words = [*_imagery(image, options), *(w for o in options.items() for w in _setting(*o))]
    except _UnspeakableError:
        return None
    return shlex.join(["fracdask", job, *words])


def _imagery(image: Any, options: Settings) -> Iterator[str]:
    if not isinstance(image, dict):
        yield from (f"./{path}" if path.startswith("-") else path for path in listed(image))
        return
    reading = options.get("reading", {})  # on the command line, one place serves both
    if any(image.get(name) != reading.get(name) for name in ("bounds", "region")):
        raise _UnspeakableError
    for name in ("catalog", "collection", "dates", "max_cloud"):
        if name in image:
            yield from _option(name, image[name])


def _setting(name: str, value: Any) -> Iterator[str]:
    if name in ONLY_IN_PYTHON or name in ("x", "y"):
        raise _UnspeakableError
    if name == "learning":
        for key, item in value.items():
            literal = None if item == NONE else item
            yield from _option(key, item) if key in _LEARNING else ["--param", f"{key}={literal!r}"]
    elif name in TABLES:
        for key, item in value.items():
            if f"{name}.{key}" in ONLY_IN_PYTHON or isinstance(item, dict):
                raise _UnspeakableError
            yield from _option(TABLES[name].get(key, key), item)
    else:
        yield from _option(RENAMED.get(name, name), value)


def _option(name: str, value: Any) -> Iterator[str]:
    flag = "-o" if name == "output" else f"--{name.replace('_', '-')}"
    if value == NONE:
        raise _UnspeakableError
    if value is False:
        yield from [f"--no-{flag[2:]}"] if name in NEGATABLE else []
    elif value is True:
        yield flag
    elif name in _REPEATED:
        yield from (word for entry in _entries(name, value) for word in (flag, entry))
    elif isinstance(value, list | dict):
        entries = _entries(name, value)
        if any("," in entry for entry in entries):
            raise _UnspeakableError
        yield from (flag, ",".join(entries))
    else:
        yield from (flag, str(value))


def _entries(name: str, value: Any) -> list[str]:
    if not isinstance(value, dict):
        return [str(item) for item in listed(value)]
    if any(isinstance(item, dict) or "=" in key for key, item in value.items()):
        raise _UnspeakableError
    if name == "merge":
        names = new_names(value)
        if any("+" in cover for cover in names):
            raise _UnspeakableError
        return [
            f"{group}={'+'.join(cover for cover in names if names[cover] == group)}"
            for group in dict.fromkeys(names.values())
        ]
    return [f"{key}={item}" for key, items in value.items() for item in listed(items)]
