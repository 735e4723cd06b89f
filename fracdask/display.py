"""Results that print as text in a terminal, and as tables in a notebook."""

import html
import json
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import pandas as pd

Block: TypeAlias = str | pd.DataFrame | Mapping[str, str]


Parts: TypeAlias = Iterable["Block | Displayed | None"]

_FIGURE = "{:.3f}".format


class Displayed:
    """Gives a class both displays from one list of parts. Dataclasses need ``repr=False``."""

    def _parts(self) -> Parts:
        """Return lines of text, tables, named facts and other results; None is skipped."""
        raise NotImplementedError

    def _blocks(self) -> Iterator[Block]:
        for part in self._parts():
            if isinstance(part, Displayed):
                yield from part._blocks()
            elif part is not None:
                yield part

    def __repr__(self) -> str:
        # A line of text heads what follows it, and a table is set off from what follows it.
        spaced = (as_text(b) + ("\n" if isinstance(b, str) else "\n\n") for b in self._blocks())
        return "".join(spaced).rstrip()

    def _repr_html_(self) -> str:
        return as_html(self._blocks())


def wrapped(text: str) -> str:
    """Break a paragraph into lines for a terminal."""
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def as_text(block: Block) -> str:
    """Print a table of figures, named facts, or text."""
    if isinstance(block, pd.DataFrame):
        return block.to_string(float_format=_FIGURE, na_rep="-")
    if isinstance(block, str):
        return block
    width = max(map(len, block), default=0) + 2
    return "\n".join(f"{name:<{width}}{value}" for name, value in block.items())


def as_html(blocks: Iterable[Block]) -> str:
    """Lay out blocks with all their text escaped, and hidden from MathJax."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html, blocks))}</div>'


def _html(block: Block) -> str:
    if isinstance(block, pd.DataFrame):
        return block.to_html(float_format=_FIGURE, na_rep="–", border=0, max_rows=100)
    if isinstance(block, str):
        return f"<p>{html.escape(block)}</p>"
    left = 'style="text-align: left; padding-right: 1em"'
    rows = (
        f"<tr><th {left}>{html.escape(name)}</th><td {left}>{html.escape(value)}</td></tr>"
        for name, value in block.items()
    )
    return f"<table>{''.join(rows)}</table>"


def records(table: pd.DataFrame | None) -> list[dict[str, Any]]:
    """Turn a table into plain data."""
    if table is None:
        return []
    return json.loads(table.to_json(orient="records", date_format="iso", double_precision=15))
