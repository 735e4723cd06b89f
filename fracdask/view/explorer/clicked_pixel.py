"""What the explorer tells of a clicked pixel: its spectrum, shares or series, and its values."""

import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from fracdask.cube.colours import colours_of
from fracdask.cube.legend import Legend
from fracdask.display import Block
from fracdask.engine.compute import compute
from fracdask.view.canvas import text
from fracdask.view.explorer.keys import figure
from fracdask.view.explorer.layer_styles import Positions, Shown
from fracdask.view.spectra_plots import spectra

Picked = tuple[Positions, int | None]  # a layer's covers or bands, and its date

_MOST_NAMES = 12


def read_pixel(layers: Sequence[Shown], x: float, y: float) -> dict[Shown, xr.DataArray]:
    """Compute the values of each layer that has a pixel at a place."""
    lazy = {}
    for layer in layers:
        column, row = map(math.floor, ~layer.grid.transform * (x, y))
        if 0 <= row < layer.grid.shape[0] and 0 <= column < layer.grid.shape[1]:
            lazy[layer] = layer.data.isel(y=row, x=column).drop_vars("weight", errors="ignore")
    return {
        layer: pixel.copy(data=layer.numbers(pixel.values))
        for layer, pixel in zip(lazy, compute(*lazy.values()), strict=True)
    }


def pixel_tables(
    pixels: Mapping[Shown, xr.DataArray], views: Mapping[Shown, Picked]
) -> list[Block]:
    """Tabulate one date of a pixel: covers against layers, and a line for each other layer."""
    columns, lines = {}, {}
    for layer, pixel in pixels.items():
        name, (positions, date) = layer.name, views[layer]
        if date is not None:
            name, pixel = f"{name}, {layer.dates[date]}", pixel.isel(time=date)
        values = np.atleast_1d(pixel.values)
        words = [_word(v, layer.legend) for v in (values.round(3) if layer.of_shares else values)]
        if np.isnan(values).all() or layer.labels == [layer.name]:
            lines[name] = words[0]
        elif layer.dim == "band":
            lines[name] = ", ".join(f"{layer.labels[i]}: {words[i]}" for i in positions)
        else:
            columns[name] = dict(zip(layer.labels, words, strict=True))
    return [block for block in (pd.DataFrame(columns), lines) if len(block)]


def _word(value: float, legend: Legend | None) -> str:
    if np.isnan(value):
        return "no data"
    if legend and value in legend.names:
        return legend.names[int(value)]
    return figure(value)


def chart(layer: Shown, pixel: xr.DataArray, positions: Positions, date: int | None) -> bytes:
    """Draw a pixel's series and its spectrum or shares as a PNG; empty if it is one number."""
    through_time, across = pixel.sizes.get("time", 0) > 1, len(layer.labels) > 1
    if not (through_time or across) or np.isnan(pixel.values).all():
        return b""
    drawing = Figure((3.6, 2.2 * (through_time + across)), layout="constrained")
    axes = drawing.subplots(through_time + across, squeeze=False)[:, 0]
    if through_time:
        _series(axes[0], layer, pixel, positions, date)
    if across:
        now = pixel if date is None else pixel.isel(time=date)
        if layer.dim == "band":
            spectra(now, ax=axes[-1])
        else:
            _bars(axes[-1], layer, now.values)
    for ax in axes:
        ax.tick_params(labelsize="small")
    drawing.savefig(png := io.BytesIO(), format="png", dpi=150)
    return png.getvalue()


def _series(
    ax: Axes, layer: Shown, pixel: xr.DataArray, positions: Positions, date: int | None
) -> None:
    times, colours = pixel["time"].values, colours_of(layer.data, layer.labels)
    values = pixel.transpose(..., "time").values.reshape(-1, len(times))
    for position in positions[:_MOST_NAMES]:
        name, style = layer.labels[position], "o" if layer.legend else "o-"
        ax.plot(times, values[position], style, c=colours[name], ms=2.5, lw=1, label=text(name, 14))
    ax.axvline(times[date or 0], color="0.6", linewidth=0.8, zorder=0)
    if times.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    if legend := layer.legend:
        seen = [code for code in legend.names if code in values]
        ax.set_yticks(seen, [text(legend.names[code], 14) for code in seen])
    elif len(positions) > 1:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="x-small")
    ax.set_xlabel("time")
    ax.set_ylabel(text(layer.name if len(positions) > 1 else layer.labels[positions[0]], 20))


def _bars(ax: Axes, layer: Shown, values: np.ndarray) -> None:
    largest = np.sort(np.argsort(-np.nan_to_num(abs(values)))[:_MOST_NAMES])
    names, colours = [layer.labels[i] for i in largest], colours_of(layer.data, layer.labels)
    ax.barh(range(len(names)), values[largest], color=[colours[name] for name in names])
    ax.set_yticks(range(len(names)), [text(name, 16) for name in names])
    ax.invert_yaxis()
    ax.set_xlabel(text(layer.title(())))
    layer.notice(values)
    if layer.is_difference:
        ax.axvline(0, color="0.3", linewidth=0.8)
    elif layer.of_shares:
        ax.set_xlim(0, layer.whole)
