"""How fracdask speaks to its user: errors for bad input, notices for what it decided."""

import contextlib
import contextvars
import difflib
import re
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from traceback import walk_stack
from typing import NamedTuple

_ADDRESS = re.compile(r"https?://|/vsicurl\?")
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(?<=\S)\?\S*[^\s.,:;)'\"]")  # but for the sentence's own punctuation
_PASSWORD = re.compile(r"(?i)\b(password=)('[^']*'|\S+)")  # in GDAL's connection strings


def without_secrets(text: str) -> str:
    """Take passwords, and the queries that sign addresses, out of a text."""
    if _ADDRESS.search(text):
        text = _QUERY.sub("", _LOGIN.sub("", text))
    return _PASSWORD.sub(r"\1...", text)


class InputError(ValueError):
    """Bad or ambiguous input. The message names the source, the cause and the remedy."""

    # A cluster pickles an error with the one that it replaced, and GDAL's do not unpickle.
    __context__ = None

    def __init__(self, message: object = "") -> None:
        super().__init__(without_secrets(str(message)))


class OptionError(InputError, TypeError):
    """A keyword that a function does not take, or that does not apply to its input."""


class Notice(UserWarning):
    """Something fracdask left out or assumed, while the job goes on."""


class _Collection(NamedTuple):
    messages: list[str]
    shown: bool


_collection: contextvars.ContextVar[_Collection | None] = contextvars.ContextVar(
    "notices", default=None
)


@contextlib.contextmanager
def collected_notices(*, shown: bool = True) -> Iterator[list[str]]:
    """Yield a list that gathers each distinct notice. If they are ``shown``, it is once each."""
    messages: list[str] = []
    token = _collection.set(_Collection(messages, shown))
    try:
        yield messages
    finally:
        _collection.reset(token)


def notify(message: str) -> None:
    """Tell the user of a decision; the command line prints these and reports list them."""
    message = without_secrets(message)
    if (collection := _collection.get()) is not None:
        if message in collection.messages:
            return
        collection.messages.append(message)
        if not collection.shown:
            return
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    # The user's own line called the outermost of our frames; functools may lie between the others.
    outermost = max(i for i, name in enumerate(modules, 1) if name.startswith("fracdask."))
    warnings.warn(message, Notice, stacklevel=outermost + 1)


@contextlib.contextmanager
def merged_notices() -> Iterator[None]:
    """Hold notices back, and give those that differ only in the "NAME: " they begin with as one."""
    subjects: dict[str, list[str]] = {}
    try:
        with collected_notices(shown=False) as messages:
            yield
    finally:
        for message in messages:
            subject, colon, rest = message.partition(": ")
            subjects.setdefault(colon + rest or message, []).append(subject if colon else "")
        for rest, names in subjects.items():
            notify(listing(names, most=2) + rest)


def listing(items: Iterable[object], most: int = 12) -> str:
    """Join items for a message, cutting a long list short."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def tally(counts: Mapping[str, int]) -> str:
    """Put each count before its words, and leave out those of none."""
    return listing(f"{count} {words}" for words, count in counts.items() if count)


def unknown(what: str, name: object, choices: Iterable[object]) -> InputError:
    """Build the error for a name that is not among ``choices``, suggesting the nearest."""
    by_folded = {str(choice).casefold(): choice for choice in choices}
    near = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    hint = f" Did you mean '{by_folded[near[0]]}'?" if near else ""
    return InputError(f"Unknown {what} '{name}'.{hint} Choose from: {listing(by_folded.values())}.")


def require_choice(what: str, name: object, choices: Collection[object]) -> None:
    """Raise `InputError` unless ``name`` is one of ``choices``."""
    if name not in choices:
        raise unknown(what, name, choices)


def plural(noun: str, count: int) -> str:
    """Add an "s" to a noun unless there is one of it."""
    return noun if count == 1 else f"{noun}s"
