"""Plots of images and maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from fracdask.cube.class_maps import as_class_map
from fracdask.cube.colours import colours_of
from fracdask.cube.dates import When
from fracdask.cube.grid import Grid
from fracdask.cube.images import as_image
from fracdask.cube.legend import Legend, legend_of
from fracdask.errors import InputError
from fracdask.view import canvas, colouring
from fracdask.view.canvas import text
from fracdask.view.preview import layer_of, only_bands, preview
from fracdask.view.shading import SHARES, Shading, meaning, measured


def _dated(title: str, layer: xr.DataArray) -> str:
    if "time" not in layer.coords:
        return title
    return f"{title}, {str(layer['time'].values)[:10].removesuffix('-01-01')}".lstrip(", ")


def composite(
    image: xr.DataArray | xr.Dataset,
    bands: Sequence[str | int] | None = None,
    *,
    stretch: str | tuple[float, float] = "percent",
    time: When | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot three bands as red, green and blue, or one in grey.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        Of any size; a large one is read from its overviews.
    bands : sequence of str or int, optional
        By name, colour or number from 1. By default true colour.
    stretch : {"percent", "equalise", "full"} or (float, float)
        From the 2nd to the 98th percentile, by histogram, over all values, or between two values.
    time : optional
        The date or year; by default the last.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    image = as_image(image)
    small = preview(only_bands(image, colouring.composite_bands(image, bands)), time=time)
    knots, ax = colouring.stretch_knots(small.values, stretch), canvas.axes(ax)
    names = [text(name, 24) for name in small["band"].values]
    if len(names) == 1 and stretch != "equalise":
        drawn = canvas.show_raster(ax, small[0], cmap="gray", vmin=knots[0, 0], vmax=knots[0, -1])
        canvas.add_colour_bar(ax, drawn, names[0])
    else:
        canvas.show_raster(ax, small, colouring.composite_rgba(small.values, knots))
    title = f"RGB: {', '.join(names)}" if len(names) == 3 else names[0]
    ax.set_title(_dated(title, small), fontsize="medium")
    return ax


def classes(
    map: xr.DataArray | xr.Dataset, *, time: When | None = None, ax: Axes | None = None
) -> Axes:
    """Plot a class map, or the ``label`` of a map, with its legend.

    Parameters
    ----------
    map : xarray.DataArray or xarray.Dataset
    time : optional
        The date or year; by default the last.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    small = preview(layer_of(map, "label"), time=time)
    codes = as_class_map(small)
    legend, ax = legend_of(codes), canvas.axes(ax)
    colours = colours_of(codes, legend.covers)
    canvas.show_raster(ax, codes, colouring.class_rgba(codes.values, legend, colours))
    canvas.add_legend(ax, colours)
    title = "Classes" if small.name in (None, "label") else text(small.name)
    ax.set_title(_dated(title, small), fontsize="medium")
    return ax


def _show_panels(layer: xr.DataArray, label: str, ax: Any, shading: Shading) -> np.ndarray:
    parts = [layer] if layer.ndim == 2 else list(layer)
    size = canvas.map_size(Grid.of(layer), 4.8 if len(parts) == 1 else 3.2)
    axes = canvas.panels(ax, len(parts), size)
    for panel, part in zip(axes, parts, strict=True):
        drawn = canvas.show_raster(panel, part, **shading._asdict())
        name = part[layer.dims[0]].item() if layer.ndim == 3 else layer.name
        panel.set_title(_dated(text(name), part), fontsize="medium")
        if panel.get_subplotspec() is not None:
            panel.label_outer()
    axes[0].figure.colorbar(drawn, ax=list(axes), label=label, shrink=0.7, aspect=25)
    return axes


def fractions(
    map: xr.Dataset | xr.DataArray,
    covers: Sequence[str] | str | None = None,
    *,
    time: When | None = None,
    ax: canvas.Panels = None,
) -> np.ndarray:
    """Plot one panel per cover, on one scale.

    Parameters
    ----------
    map : xarray.Dataset
        With ``fraction``; it may be lazy.
    covers : sequence of str, optional
        By default all.
    time : optional
        The date or year; by default the last.
    ax : sequence of axes, or a figure, optional

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
    """
    chosen = None if covers is None else np.atleast_1d(covers).tolist()
    small = preview(layer_of(map, "fraction"), cover=chosen, time=time)
    return _show_panels(small, "cover fraction", ax, SHARES)


def fractions_rgb(
    map: xr.Dataset | xr.DataArray,
    covers: Sequence[str] | None = None,
    *,
    time: When | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the covers in one picture.

    Parameters
    ----------
    map : xarray.Dataset
        With ``fraction``; it may be lazy.
    covers : three str, optional
        Shown as red, green and blue. By default every cover's own colour is mixed by its share,
        which reads better with colour blindness.
    time : optional
        The date or year; by default the last.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if covers is not None and len(covers) != 3:
        raise InputError(f"Name three covers for red, green and blue, not {len(covers)}.")
    small = preview(layer_of(map, "fraction"), cover=covers and list(covers), time=time)
    names = small["cover"].values.tolist()
    if covers is None:
        colours = colours_of(map, names)
        rgba = colouring.blend_rgba(small.values, names, colours)
    else:
        rgba = colouring.composite_rgba(small.values, colouring.stretch_knots(small.values, (0, 1)))
        colours = dict(zip(names, ("red", "lime", "blue"), strict=True))
    ax = canvas.axes(ax)
    canvas.show_raster(ax, small, rgba)
    canvas.add_legend(ax, colours, "full cover")
    ax.set_title(_dated("Cover fractions", small), fontsize="medium")
    return ax


def layer(
    map: xr.Dataset, name: str, *, time: When | None = None, ax: canvas.Panels = None
) -> np.ndarray:
    """Plot any layer of a map, such as ``rmse``, ``quantity`` or ``difference``.

    Parameters
    ----------
    map : xarray.Dataset
    name : str
        The layer. One with classes gets a legend, and one with both signs a diverging scale.
    time : optional
        The date or year; by default the last.
    ax : sequence of axes, or a figure, optional

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
    """
    small = preview(layer_of(map, name), time=time)
    if small.ndim == 2 and (Legend.of(small) or small.dtype == bool):
        (panel,) = axes = canvas.panels(ax, 1, canvas.map_size(Grid.of(small), 5))
        classes(small, ax=panel)
        return axes
    small = measured(small)
    return _show_panels(small, text(meaning(small), 40), ax, Shading.of(small.values))


def interval(map: xr.Dataset, *, time: When | None = None, ax: canvas.Panels = None) -> np.ndarray:
    """Plot the width of each cover's or target's prediction interval.

    Parameters
    ----------
    map : xarray.Dataset
        From ``predict(..., interval=0.9)``.
    time : optional
        The date or year; by default the last.
    ax : sequence of axes, or a figure, optional

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
    """
    lower, upper = (preview(layer_of(map, name), time=time) for name in ("lower", "upper"))
    widths = upper - lower
    return _show_panels(widths, "width of the interval", ax, Shading.of_widths(widths))


def applicability(map: xr.Dataset, *, time: When | None = None, ax: Axes | None = None) -> Axes:
    """Plot where the model applies, and where pixels are unlike anything it was trained on.

    Parameters
    ----------
    map : xarray.Dataset
        From ``predict(..., applicability=True)``.
    time : optional
        The date or year; by default the last.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    return classes(layer_of(map, "applicable"), time=time, ax=ax)


def agreement(map: xr.Dataset, *, time: When | None = None, ax: Axes | None = None) -> Axes:
    """Plot where the learners of a vote agree.

    Parameters
    ----------
    map : xarray.Dataset
        Predicted by a `vote`.
    time : optional
        The date or year; by default the last.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    return classes(layer_of(map, "agreement"), time=time, ax=ax)
