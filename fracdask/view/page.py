"""An HTML page of text, tables and pictures, with everything escaped and embedded."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2

from fracdask.view.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PIXELS_AN_INCH = 96  # of CSS
# The most characters in a line of a table on a phone, on paper and on a wide screen.
_ROOM = {"phone": 42, "paper": 84, "screen": 118}


class Picture(NamedTuple):
    """A PNG that the page titles and scales, so that its lettering suits any screen.

    ``bar`` is a scale bar's share of the width and its label; ``ends`` label the axes of a plot of
    predictions against reference. A ``coarse`` one is enlarged without blurring its pixels.
    """

    png: bytes
    aspect: float
    title: str = ""
    bar: tuple[float, str] | None = None
    ends: tuple[str, str] | None = None
    coarse: bool = False


class Ramp(NamedTuple):
    """The key to some shades: their colours, and the values at the ends and the middle."""

    colours: Sequence[str]
    ticks: Sequence[str]


@dataclass(frozen=True)
class Part:
    """A paragraph, or something with ``text`` as its caption."""

    text: str = ""
    facts: Mapping[str, Any] | None = None
    code: str = ""
    table: Table | None = None
    pictures: Sequence[Picture] = ()
    swatches: Mapping[str, str] | None = None
    ramp: Ramp | None = None
    figure: bytes = b""
    width: int = 0

    @classmethod
    def of_figure(cls, figure: Figure, caption: str = "") -> Part:
        """Render a figure, sharply enough to be shown larger than it was drawn."""
        buffer, inches = io.BytesIO(), figure.get_figwidth()
        figure.savefig(
            buffer, format="png", dpi=max(110, 900 / inches), pil_kwargs={"compress_level": 3}
        )
        return cls(caption, figure=buffer.getvalue(), width=round(inches * _PIXELS_AN_INCH))


def _rows(table: Table) -> list[tuple[list[str], list[tuple[str, str]]]]:
    """Return each row's names, and its cells with their headings."""
    cells = table.cells
    names = cells.index.to_frame().astype(str).to_numpy().tolist()
    headed = (list(zip(map(str, cells.columns), row, strict=True)) for row in cells.to_numpy())
    return list(zip(names, headed, strict=True))


def _too_wide_for(table: Table) -> str:
    """Name the widest medium on which a table's rows must be laid out as cards."""
    cells = table.cells
    columns = [*cells.index.to_frame().astype(str).items(), *cells.items()]
    width = 0
    for position, (heading, column) in enumerate(columns):
        wraps = position < cells.index.nlevels
        words = [word for text in column for word in (text.split() if wraps else [text])]
        width += 2 + max(map(len, [*words, *str(heading).split(), ""]))
    return next((name for name, room in reversed(_ROOM.items()) if width > room), "")


def render(
    title: str, lead: str, findings: Mapping[str, str], sections: Mapping[str, Sequence[Part]]
) -> str:
    """Lay out the findings, and the sections that have any parts."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters |= {"rows": _rows, "too_wide_for": _too_wide_for}
    template = (resources.files(__package__) / "report.html.j2").read_text("utf-8")
    page = environment.from_string(template)
    return page.render(title=title, lead=lead, findings=findings, sections=sections)
