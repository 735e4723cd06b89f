"""What files' names say: dates and bands."""

import calendar
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fracdask.cube.dates import PERIODS, as_dates, date_in
from fracdask.cube.sensors import COLOUR_ALIASES, COLOURS
from fracdask.errors import InputError
from fracdask.io.formats import format_of
from fracdask.io.paths import name_of, read_bytes
from fracdask.io.remote import is_remote, split_query

_WORDS = "|".join([*COLOURS, *COLOUR_ALIASES, "mir", "ndvi", "evi2?", "nbr", "ndwi"])
_QUALITY = "scl|qa_pixel|qa_radsat|qa60|fmask|[sv][za]a|aot|wvp"
_BAND = re.compile(
    rf"(?<![a-z\d])(sur_refl_b0\d|st_b\d+|b\d\d?a?|{_WORDS}|{_QUALITY})(?![a-z\d])", re.IGNORECASE
)

_YEAR = r"(?P<year>19[7-9]\d|20\d\d)"
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_MONTH = rf"(?<![a-z])(?P<month>{'|'.join(f'{m}|{m[:3]}' for m in _MONTHS)}|sept)(?![a-z])"
_SPELLED = (
    rf"(?<![a-z\d])(?P<day>\d\d?)[-_. ]?{_MONTH}[-_. ]?{_YEAR}(?!\d)",
    rf"{_MONTH}[-_. ]?(?P<day>\d\d?),?[-_. ]{_YEAR}(?!\d)",
    rf"(?<!\d){_YEAR}[-_. ]?{_MONTH}(?:[-_. ]?(?P<day>\d\d?)(?![a-z\d]))?",
    rf"{_MONTH}[-_. ]?{_YEAR}(?!\d)",
    rf"(?<!\d){_YEAR}(?P<mark>[-_.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)(?![a-z\d])",
)
_YEAR_LAST = (
    rf"(?<![A-Za-z\d])([0-3]?\d)([-_.])([0-3]?\d)\2{_YEAR}(?!\d)",
    rf"(?<!\d)(0[1-9]|[12]\d|3[01])()(0[1-9]|[12]\d|3[01]){_YEAR}(?!\d)",
)


def day_in(name: str) -> np.datetime64 | None:
    """Find a date that can be read in only one way: year first, or with its month in words."""
    # AppEEARS puts a time of day straight after the day of the year.
    if (day := date_in(re.sub(r"(doy\d{7})\d{6}", r"\1", name))) is not None:
        return day
    for match in filter(None, (re.search(form, name.lower()) for form in _SPELLED)):
        word, year, number = match["month"], int(match["year"]), match.groupdict().get("day")
        month = int(word) if word.isdigit() else [m[:3] for m in _MONTHS].index(word[:3]) + 1
        if 1 <= month <= 12 and 1 <= int(number or 1) <= calendar.monthrange(year, month)[1]:
            return np.datetime64(f"{year}-{month:02}-{int(number or 1):02}", "ns")
    return None


def _year_last(texts: Sequence[tuple[str, str]]) -> list[np.datetime64 | None] | None:
    """Read dates such as 15-03-2020, if only the day or only the month can be first in all."""
    for form in _YEAR_LAST:
        found = [re.search(form, name) or re.search(form, rest) for name, rest in texts]
        written = [m and min(int(m[1]), int(m[3])) <= 12 and f"{m[1]}-{m[3]}-{m[4]}" for m in found]
        if len(distinct := sorted(set(filter(None, written)))) > 1:
            try:
                dates = as_dates(distinct, "the files").values
            except InputError:
                raise InputError(
                    f"The names of the files hold dates, such as {distinct[0]}, that may have the "
                    "day or the month first. Give them with times= (--times), or rename the files "
                    "with YYYY-MM-DD."
                ) from None
            return [dates[distinct.index(text)] if text else None for text in written]
    return None


def _shared_start(lists: list[list[str]]) -> int:
    """Count the items that all lists start with."""
    alike = (len(set(items)) == 1 for items in zip(*lists, strict=False))
    return sum(itertools.takewhile(bool, alike))


def dates_in_names(paths: Sequence[str]) -> list[np.datetime64 | None]:
    """Date files by their names, or by those of the folders that tell them apart.

    A bare month or year counts only where every file has one, and is its first day.
    """
    folders = [split_query(path)[0].split("/") for path in paths]
    shared = _shared_start(folders)
    texts = [(parts[-1], "/".join(parts[shared:])) for parts in folders]
    days = [day_in(name) or day_in(rest) for name, rest in texts]
    if None in days:
        days = _year_last(texts) or days
    if all(day is None for day in days):
        for pattern in PERIODS:
            periods = [date_in(name, [pattern]) or date_in(rest, [pattern]) for name, rest in texts]
            if None not in periods and len(set(periods)) > 1:
                return periods
    return days


def dates_as_band_names(names: Sequence[str]) -> tuple[np.datetime64, ...]:
    """Return the dates of bands whose names differ in nothing else, as 'X2020.01.17' does."""
    dates = [date_in(name) for name in names]
    rests = {re.sub(r"\d", "", name) for name in names}
    if len(names) < 2 or None in dates or len(set(dates)) < len(dates) or len(rests) > 1:
        return ()
    return tuple(date for date in dates if date is not None)


def parse_times(times: Any) -> tuple[np.datetime64, ...]:
    """Read ``times=``: dates or years, a text of them with commas, or a table with a column."""
    origin = "the images"
    if isinstance(times, str | os.PathLike):
        text = os.fspath(times)
        if is_remote(text) or os.path.isfile(text):  # noqa: PTH113 (a list may be too long a name)
            origin, times = text, _dates_in_table(text)
        elif "," in text or re.fullmatch(r"[\d:TZ .-]+", text):
            times = text.split(",")
        else:
            raise InputError(
                f"times= (--times) names {text}, which does not exist. Check the path."
            )
    values = np.atleast_1d(times if isinstance(times, list | tuple) else np.asarray(times))
    texts = [text for value in values if (text := str(value).strip("\"' \t"))]
    return tuple(as_dates(texts, origin).values)


def _dates_in_table(path: str) -> list[str]:
    """Read a bare list of dates, or the one column of a table that holds dates."""
    from fracdask.io.tables.table_reader import column_key, read_table

    if format_of(path) in (None, "text"):
        lines = read_bytes(path).decode("utf-8-sig", "replace").strip().splitlines()
        if not any(re.search(r"[,;\t|]|\S +\d{4}\D|^\S{5,} +[^\d\s]", line) for line in lines):
            return lines[1:] if lines and not re.search(r"\d", lines[0]) else lines
    table = read_table(path)
    dated = [name for name in table.columns if _holds_dates(table[name].astype(str).tolist())]
    named = [name for name in dated if column_key(name) in ("date", "time", "datetime", "year")]
    if len(columns := named or dated) != 1:
        raise InputError(
            f"{path} has {len(columns)} columns of dates, and times= (--times) needs one. Call "
            "that one 'date'."
        )
    header = [columns[0]] if _holds_dates([columns[0]]) else []  # a table with no header
    return [*header, *table[columns[0]].astype(str)]


def _holds_dates(texts: list[str]) -> bool:
    form = r"A?(19|20)\d\d(\.0|\d{3,4})?|\w{1,9}[-./ ]\w{1,9},?[-./ ]\d{1,4}([T ].*)?"
    return all(re.fullmatch(form, text) and re.search(r"\d{4}", text) for text in texts)


def stem_of(path: str) -> str:
    """Return a file's name without its extension."""
    return Path(name_of(path)).stem


def band_in(text: str) -> str | None:
    """Find the last well-known band name in a text."""
    return (None, *_BAND.findall(text))[-1]


def distinguishing_words(paths: Sequence[str]) -> list[str]:
    """Return the part of each path that is left without the words that all start and end with."""
    stems = [stem_of(path) for path in paths]
    if len(set(stems)) < len(stems):
        stems = [f"{Path(path).parent}/{stem}" for path, stem in zip(paths, stems, strict=True)]
    words = [re.split(r"[\W_]+", stem) for stem in stems]
    head = _shared_start(words)
    tail = _shared_start([parts[head:][::-1] for parts in words])
    return ["_".join(parts[head : len(parts) - tail]) for parts in words]
