"""Drawing plots for a report, on figures that pyplot does not know of."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure


def on_axes(plot: Callable[..., Any], size: tuple[float, float], *arguments: Any) -> Figure:
    """Draw a plot of one panel, ``size`` inches large."""
    figure = Figure(size, layout="constrained")
    plot(*arguments, ax=figure.add_subplot())
    return figure


def on_panels(plot: Callable[..., Any], *arguments: Any) -> Figure:
    """Draw a plot that lays out its own panels."""
    figure = Figure(layout="constrained")
    plot(*arguments, ax=figure)
    return figure
