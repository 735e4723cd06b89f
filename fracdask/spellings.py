"""Legends and groups of covers as text, which commands and job files spell alike."""

from collections.abc import Iterable

from fracdask.errors import InputError


def class_code(text: str) -> int | str:
    """Read a legend's key: a code, or the name of a cover that is to be renamed."""
    return int(text) if text.removeprefix("-").isdecimal() else text


def parsed_classes(text: str) -> dict[int | str, str]:
    """Read ``1=roof,2=tree``, or new names as in ``roof=sealed,road=sealed``."""
    legend: dict[int | str, str] = {}
    for entry in filter(str.strip, text.split(",")):
        code, _, name = (part.strip() for part in entry.partition("="))
        if not name or not code:
            raise InputError(f"'{entry}' is not CODE=NAME, as in 1=roof,2=tree.")
        if legend.setdefault(class_code(code), name) != name:
            raise InputError(f"The code {code} has two names.")
    return legend


def parsed_groups(entries: Iterable[str]) -> dict[str, list[str]]:
    """Read entries such as ``vegetation=tree+grass``."""
    groups: dict[str, list[str]] = {}
    for entry in entries:
        name, _, parts = entry.partition("=")
        if not name.strip() or not all(covers := [part.strip() for part in parts.split("+")]):
            raise InputError(f"'{entry}' is not NAME=A+B, as in vegetation=tree+grass.")
        groups.setdefault(name.strip(), []).extend(covers)
    return groups
