"""Files that are shorter than their headers say, whose libraries would make up the rest."""

import math
import os
import struct
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from fracdask.io.paths import UnreadableError, opened_file, shown

# The bytes of a value of each type, by its number in the format.
_TIFF_TYPES = (0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8)
_NETCDF_TYPES = (0, 1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8)
TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def truncated_error(path: str, promised: int | None = None) -> UnreadableError:
    """Build the refusal of a file that ends too soon."""
    cause = f"its header promises {promised:,} bytes" if promised else "it ends too soon"
    return UnreadableError(shown(f"{path} is truncated: {cause}. Fetch it again."))


def require_complete(path: str) -> None:
    """Refuse a TIFF, a classic NetCDF file or a part of a shapefile that has been cut short."""
    with opened_file(path) as file:
        require_complete_content(path, file)


def require_complete_content(path: str, file: IO[bytes]) -> None:
    """As `require_complete`, for a file that is open."""
    file.seek(0)
    mark = file.read(4)
    measure: Callable[[IO[bytes]], int]
    if mark in TIFF_MARKS:
        measure = _tiff_size
    elif mark in (b"CDF\1", b"CDF\2", b"CDF\5"):
        measure = _netcdf_size
    elif path.lower().endswith((".shp", ".shx")):
        measure = _shapes_size
    elif path.lower().endswith(".dbf"):
        measure = _dbase_size
    else:
        return
    file.seek(0)
    try:
        promised = measure(file)
    except (struct.error, LookupError, OverflowError):
        raise truncated_error(path) from None
    if file.seek(0, os.SEEK_END) < promised:
        raise truncated_error(path, promised)


def _numbers(file: IO[bytes], layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


class TiffField(NamedTuple):
    """A tag of a directory, whose ``length`` values of a ``kind`` lie from the byte ``start`` on.

    Both they and the directory end by the byte ``stop``.
    """

    directory: int
    tag: int
    kind: int
    length: int
    start: int
    stop: int


def tiff_fields(file: IO[bytes]) -> Iterator[TiffField]:
    """Walk the directories of a TIFF or BigTIFF."""
    file.seek(0)
    order = "<" if file.read(2) == b"II" else ">"
    big = _numbers(file, f"{order}H") == (43,)
    count, pointer, word = ("Q", "Q", 8) if big else ("H", "I", 4)
    file.seek(word)
    (place,), seen = _numbers(file, order + pointer), {0}
    while place not in seen:
        seen.add(place)
        file.seek(place)
        entries, first = min(_numbers(file, order + count)[0], 2**16), file.tell()
        *fields, place = _numbers(file, order + f"HH{pointer}{pointer}" * entries + pointer)
        end = file.tell()
        for entry in range(entries):
            tag, kind, length, start = fields[4 * entry : 4 * entry + 4]
            size = length * _TIFF_TYPES[kind] if kind < len(_TIFF_TYPES) else 0
            if size <= word:  # such values stand at the end of their entry
                start = first + (entry + 1) * (4 + 2 * word) - word
            yield TiffField(len(seen) - 2, tag, kind, length, start, max(end, start + size))


def _tiff_size(file: IO[bytes]) -> int:
    """Find where the directories and their tags end: GDAL goes on without a lost mask or scale."""
    return max((entry.stop for entry in tiff_fields(file)), default=0)


def _netcdf_size(file: IO[bytes]) -> int:
    """Find where the last value lies, by the specification of the classic formats."""
    version = file.read(4)[3]
    length, offset = ">q" if version == 5 else ">i", ">i" if version == 1 else ">q"

    def number(layout: str = length) -> int:
        return _numbers(file, layout)[0]

    def skip(size: int) -> None:
        file.seek(max(0, size + -size % 4), os.SEEK_CUR)

    def entries() -> range:
        skip(4)
        return range(number())

    def skip_attributes() -> None:
        for _ in entries():
            skip(number())
            skip(_NETCDF_TYPES[number(">i")] * number())

    records, dimensions, fixed, repeated = number(), [], [0], []
    for _ in entries():
        skip(number())
        dimensions.append(number())
    skip_attributes()
    for _ in entries():
        skip(number())
        shape = [dimensions[number()] for _ in range(number())]
        skip_attributes()
        size = _NETCDF_TYPES[number(">i")] * math.prod(filter(None, shape))
        number()  # the same size, but padded, and capped for large variables
        if shape[:1] == [0]:
            repeated.append((number(offset), size))
        else:
            fixed.append(number(offset) + size)
    stride = sum(size + (-size % 4 if len(repeated) > 1 else 0) for _, size in repeated)
    ends = [start + (records - 1) * stride + size for start, size in repeated if records > 0]
    return max(fixed + ends)


def _shapes_size(file: IO[bytes]) -> int:
    return 2 * _numbers(file, ">24xI")[0]


def _dbase_size(file: IO[bytes]) -> int:
    records, header, record = _numbers(file, "<4xIHH")
    return header + records * record
