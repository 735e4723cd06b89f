"""What all plots share: axes, literal text, and rasters drawn in their place."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from pyproj import CRS

from fracdask.cube.grid import Grid
from fracdask.errors import InputError
from fracdask.view.ground_scale import GroundScale

NO_DATA = "#e4e4e4"
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#555555"
_UNITS = {"metre": "m", "meter": "m", "degree": "°"}
_CHART_INCHES = 3.8
_MOST_COLUMNS = 3
_MOST_LEGEND_ROWS = 14


Panels: TypeAlias = Sequence[Axes] | Axes | Figure | None


def text(name: object, width: int = 32) -> str:
    """Spell a user's name so that matplotlib shows it literally, wrapped to ``width``."""
    literal = textwrap.fill(str(name), width, max_lines=3, placeholder="…").replace("$", r"\$")
    return f" {literal}" if literal.startswith("_") else literal  # legends hide "_name"


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.8)) -> Axes:
    """Return ``ax``, or the axes of a new pyplot figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="constrained").add_subplot()


def panels(ax: Panels, count: int, size: tuple[float, float] = (3.3, 3.3)) -> np.ndarray:
    """Return ``count`` axes: those passed, or a grid of them on a new or given figure."""
    if ax is not None and not isinstance(ax, Figure):
        given = np.array(ax, object).ravel()
        if given.size < count:
            raise InputError(f"This plot needs {count} axes, and got {given.size}.")
        return given[:count]
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(layout="constrained")
    rows = math.ceil(count / (2 if count == 4 else _MOST_COLUMNS))
    columns = math.ceil(count / rows)
    ax.set_size_inches(columns * size[0] + 1, rows * size[1] + 0.3)
    ax.set_layout_engine("compressed")  # maps keep their aspect, and legends would be cut off
    return np.array([ax.add_subplot(rows, columns, i + 1) for i in range(count)], object)


def map_size(grid: Grid, width: float = 3.3) -> tuple[float, float]:
    """Return the inches of a panel that suits a grid's shape."""
    aspect = float(np.clip(grid.shape[0] / grid.shape[1], 0.3, 1.4))
    return width, width * aspect + 0.1


def show_raster(ax: Axes, layer: xr.DataArray, values: Any = None, **style: Any) -> AxesImage:
    """Draw a loaded layer north up, or ``values`` on its grid, and frame it as a map."""
    grid = Grid.of(layer)
    t, (rows, columns) = grid.transform, grid.shape
    extent = (t.c, t.c + t.a * columns, t.f + t.e * rows, t.f)
    style = {"interpolation": "nearest", **style}
    drawn = ax.imshow(layer.values if values is None else values, extent=extent, **style)
    left, bottom, right, top = grid.bounds
    ax.set_xlim(left, right)
    ax.set_ylim(*((bottom, top) if grid.crs or t.e < 0 else (top, bottom)))
    ax.set_facecolor(NO_DATA)
    frame_map(ax, grid.crs)
    return drawn


class _InnerTicks(MaxNLocator):
    """Keeps clear of an axis's ends, where a label would run into its neighbours."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        ticks = np.asarray(super().tick_values(vmin, vmax))
        return ticks[np.abs(ticks - (vmin + vmax) / 2) < 0.42 * abs(vmax - vmin)]


def frame_map(ax: Axes, crs: CRS | None) -> None:
    """Label axes in the units of ``crs``, keep ground proportions and add a scale bar."""
    names = ("x", "y")
    if crs is not None:
        unit = _UNITS.get(name := crs.axis_info[0].unit_name.lower(), name)
        words = ("longitude", "latitude") if crs.is_geographic else ("easting", "northing")
        names = (f"{words[0]} ({unit})", f"{words[1]} ({unit})")
    ax.set_xlabel(names[0], fontsize="small")
    ax.set_ylabel(names[1], fontsize="small")
    ax.ticklabel_format(useOffset=False, style="plain")
    ax.xaxis.set_major_locator(MaxNLocator(3))
    ax.yaxis.set_major_locator(_InnerTicks(3))
    ax.tick_params(labelsize="x-small")
    ax.tick_params(axis="y", labelrotation=90)
    for label in ax.get_yticklabels():
        label.set_verticalalignment("center")
    ax.set_aspect("equal")
    if crs is not None and not any(isinstance(a, AnchoredSizeBar) for a in ax.artists):
        _add_scale_bar(ax, crs)


def _add_scale_bar(ax: Axes, crs: CRS) -> None:
    scale = GroundScale.of(*ax.get_xlim(), float(np.mean(ax.get_ylim())), crs)
    if scale is None:
        return
    ax.set_aspect(scale.up / scale.across)
    bar = AnchoredSizeBar(
        ax.transData,
        *scale.bar(),
        "lower left",
        pad=0.3,
        borderpad=0.5,
        sep=3,
        fontproperties={"size": "x-small"},
    )
    bar.patch.set(alpha=0.85, linewidth=0)
    ax.add_artist(bar)


def add_colour_bar(ax: Axes, drawn: Any, label: str) -> None:
    """Put a colour bar beside one plot, as tall as it."""
    ax.figure.colorbar(drawn, ax.inset_axes((1.03, 0, 0.04, 1)), label=label)


def add_legend(
    ax: Axes, colours: Mapping[str, Any] | None = None, title: str | None = None
) -> None:
    """Put a legend beside a plot: of named colours, or else of what was drawn with a label."""
    handles = ax.get_legend_handles_labels()[0]
    if colours is not None:
        handles = [
            Patch(facecolor=c, edgecolor=GREY, label=text(n, 22)) for n, c in colours.items()
        ]
    if len(handles) > (most := 3 * _MOST_LEGEND_ROWS):
        handles[most - 1 :] = [Patch(color="none", label=f"and {len(handles) - most + 1} more")]
    ax.legend(
        handles=handles,
        title=title,
        loc="upper left",
        bbox_to_anchor=(1.02, 1),
        borderaxespad=0,
        frameon=False,
        fontsize="small",
        ncols=math.ceil(len(handles) / _MOST_LEGEND_ROWS),
    )


def chart(plot: Callable[..., Any], height: float, *arguments: Any) -> Figure:
    """Draw a plot of one panel as wide as a phone's screen, with its legend underneath."""
    figure = Figure((_CHART_INCHES, height), layout="constrained")
    plot(*arguments, ax=(ax := figure.add_subplot()))
    if (legend := ax.get_legend()) is not None:
        labels = [entry.get_text() for entry in legend.get_texts()]
        columns = 2 if max(map(len, labels), default=0) <= 20 else 1
        style: dict[str, Any] = {"frameon": False, "fontsize": "small", "ncols": columns}
        figure.legend(
            list(filter(None, legend.legend_handles)), labels, loc="outside lower center", **style
        )
        figure.set_figheight(height + 0.2 * sum(1 + text.count("\n") for text in labels) / columns)
        legend.remove()
    return figure
