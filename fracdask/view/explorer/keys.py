"""The keys to the explorer's colours, as HTML beside the map and as part of its still picture."""

import html
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_hex
from matplotlib.patches import Patch

from fracdask.view.canvas import text
from fracdask.view.shading import Shading

_MOST_ROWS = 40
_MOST_DRAWN = 16


def figure(value: float) -> str:
    """Spell a number in three digits, or a large one in full."""
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Swatches:
    """A colour for each name."""

    title: str
    colours: Mapping[str, str]

    def html(self) -> str:
        rows = [
            f'<div><span class="swatch" style="background: {to_hex(colour)}"></span>'
            f"{html.escape(name)}</div>"
            for name, colour in list(self.colours.items())[:_MOST_ROWS]
        ]
        if rest := len(self.colours) - len(rows):
            rows.append(f"<div>and {rest} more</div>")
        return f'{_title(self.title)}<div class="swatches">{"".join(rows)}</div>'

    def draw(self, ax: Axes) -> None:
        names = list(self.colours)[:_MOST_DRAWN]
        patches = [Patch(color=self.colours[name]) for name in names]
        labels = [text(name, 28) for name in names]
        ax.legend(patches, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


@dataclass(frozen=True)
class Ramp:
    """The shades of a range of values."""

    title: str
    shading: Shading

    def rgba(self, values: np.ndarray) -> np.ndarray:
        """Colour (y, x) values, as (y, x, 4) bytes."""
        name, low, high = self.shading
        return colormaps[name]((values - low) / (high - low or 1), bytes=True)

    def html(self) -> str:
        stops, ticks = ", ".join(self.shading.stops()), self.shading.ticks()
        return (
            f"{_title(self.title)}"
            f'<div class="ramp" style="background: linear-gradient(to right, {stops})"></div>'
            f'<div class="ticks">{"".join(f"<span>{figure(t)}</span>" for t in ticks)}</div>'
        )

    def draw(self, ax: Axes) -> None:
        name, low, high = self.shading
        colours = ScalarMappable(Normalize(low, high), name)
        ax.figure.colorbar(colours, cax=ax.inset_axes((1.03, 0.2, 0.04, 0.6)))


Key = Swatches | Ramp


def _title(title: str) -> str:
    return f'<div class="title">{html.escape(title)}</div>'
