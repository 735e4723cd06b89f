"""An HTML page of text, tables and figures, with everything escaped and embedded."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

_DPI = 110


@dataclass(frozen=True)
class Part:
    """A paragraph, a list of ``facts``, or a table or figure with its caption."""

    text: str = ""
    facts: Mapping[str, Any] | None = None
    table: str = ""
    png: str = ""
    width: int = 0

    @classmethod
    def of_table(cls, table: pd.DataFrame, caption: str = "") -> "Part":
        """Render a table; pandas escapes its text."""
        numbered = table.index.dtype.kind in "iu" and not any(table.index.names)
        html = table.to_html(
            index=not numbered, index_names=False, float_format=_figure, na_rep="–"
        )
        return cls(caption, table=html)

    @classmethod
    def of_figure(cls, figure: Figure, caption: str = "") -> "Part":
        """Render a figure."""
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=_DPI, pil_kwargs={"compress_level": 3})
        png = base64.b64encode(buffer.getvalue()).decode()
        return cls(caption, png=png, width=round(figure.get_figwidth() * 96))


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"


def render(title: str, lead: str, sections: Mapping[str, Sequence[Part]]) -> str:
    """Lay out the sections that have any parts."""
    template = (resources.files(__package__) / "report.html.j2").read_text("utf-8")
    page = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(template)
    return page.render(title=title, lead=lead, sections=sections)
