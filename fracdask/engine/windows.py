"""Arithmetic on windows: a slice of rows and a slice of columns, each with a start and a stop."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Window = tuple[slice, slice]


class Cells(NamedTuple):
    """Squares of ``step`` pixels, from the row ``top`` and the column ``left`` of a window on."""

    top: int
    left: int
    step: int
    shape: tuple[int, int]

    def rows(self, start: int, stop: int) -> "Cells":
        """Keep some rows of cells."""
        shape = (stop - start, self.shape[1])
        return Cells(self.top + start * self.step, self.left, self.step, shape)


def spans(sizes: Sequence[int]) -> list[slice]:
    """Turn the chunk sizes of one axis into slices."""
    edges = [0, *itertools.accumulate(sizes)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def windows(chunks: Sequence[Sequence[int]]) -> Iterator[tuple[tuple[int, int], Window]]:
    """Yield the (row, column) index and the pixel window of each spatial chunk."""
    column_spans = spans(chunks[-1])
    for i, rows in enumerate(spans(chunks[-2])):
        for j, columns in enumerate(column_spans):
            yield (i, j), (rows, columns)


def whole_window(shape: tuple[int, int]) -> Window:
    """Return the window of all pixels."""
    return slice(0, shape[0]), slice(0, shape[1])


def window_shape(window: Window) -> tuple[int, int]:
    """Count a window's rows and columns."""
    return window[0].stop - window[0].start, window[1].stop - window[1].start


def is_empty(window: Window) -> bool:
    """Tell whether a window holds no pixel."""
    return any(span.stop <= span.start for span in window)


def moved(window: Window, down: int, across: int) -> Window:
    """Shift a window by some rows and columns."""
    rows, columns = window
    return (
        slice(rows.start + down, rows.stop + down),
        slice(columns.start + across, columns.stop + across),
    )


def relative_to(part: Window, window: Window) -> Window:
    """Count a part of a window from that window's corner."""
    return moved(part, -window[0].start, -window[1].start)


def clip_window(window: Window, shape: tuple[int, int]) -> Window | None:
    """Keep the part of a window that is inside a grid, if there is one."""
    rows, columns = (
        slice(max(span.start, 0), min(span.stop, size))
        for span, size in zip(window, shape, strict=True)
    )
    return None if is_empty((rows, columns)) else (rows, columns)


def chunk_parts(window: Window, chunks: tuple) -> Iterator[tuple[tuple[int, int], Window]]:
    """Yield the index of each chunk that a window touches, and the window's part in it."""
    down, across = (
        [
            (i, slice(max(span.start, chunk.start), min(span.stop, chunk.stop)))
            for i, chunk in enumerate(spans(sizes))
            if max(span.start, chunk.start) < min(span.stop, chunk.stop)
        ]
        for span, sizes in zip(window, chunks, strict=True)
    )
    for i, rows in down:
        for j, columns in across:
            yield (i, j), (rows, columns)
