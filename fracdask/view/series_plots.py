"""Plots through time."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from fracdask.cube.bands import Bands
from fracdask.cube.colours import colours_of
from fracdask.cube.dates import When, as_dates, dates_of
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.images import as_image
from fracdask.cube.maps import answer_of
from fracdask.engine.compute import compute
from fracdask.errors import InputError, require_choice
from fracdask.series.as_bands import Layers
from fracdask.view import canvas
from fracdask.view.canvas import BLUE, GREY, ORANGE, text
from fracdask.view.map_plots import classes
from fracdask.view.preview import layer_of, preview
from fracdask.view.shading import SHARES, Shading, clear_steps, highest_threshold, some_years
from fracdask.view.units import AreaUnit


def _at(series: xr.DataArray, x: float, y: float, band: str | int) -> xr.DataArray:
    image = as_image(series)
    dates_of(image)
    grid = Grid.of(image)
    column, row = np.floor(~grid.transform * (x, y)).astype(int)
    if not (0 <= row < grid.shape[0] and 0 <= column < grid.shape[1]):
        raise InputError(
            f"x={x}, y={y} is outside {source_of(image)}, whose bounds are {grid.bounds}. "
            "Give the place in the image's CRS."
        )
    (position,) = Bands.of(image).select([band], source_of(image))
    return image[:, position, row, column].sortby("time")


def pixel_series(
    series: xr.DataArray,
    x: float,
    y: float,
    fit: xr.DataArray | dict[str, xr.DataArray] | None = None,
    *,
    band: str | int = 1,
    ax: Axes | None = None,
) -> Axes:
    """Plot one pixel's observations, hollow where they have less weight, and curves through them.

    Parameters
    ----------
    series : xarray.DataArray
        The observations.
    x, y : float
        The place, in the series' CRS.
    fit : xarray.DataArray or dict of them, optional
        Results of `smooth`, by name where there are several.
    band : str or int, default 1
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    fits = fit if isinstance(fit, dict) else {} if fit is None else {"smoothed": fit}
    seen, *curves = compute(*(_at(cube, x, y, band) for cube in (series, *fits.values())))
    ax = canvas.axes(ax, (9, 3.2))
    weight = seen["weight"].values if "weight" in seen.coords else np.ones(len(seen))
    full = weight >= np.nanmax(weight)
    for chosen, face, label in ((full, GREY, "observed"), (~full, "white", "less weight")):
        if np.isfinite(seen.values[chosen]).any():
            ax.plot(seen["time"][chosen], seen[chosen], "o", ms=3, c=GREY, mfc=face, label=label)
    for number, (name, curve) in enumerate(zip(fits, curves, strict=True)):
        colour = (BLUE, ORANGE)[number] if number < 2 else f"C{number}"
        ax.plot(curve["time"], curve, c=colour, lw=1.3, label=text(name))
    ax.xaxis.set_major_locator(locator := AutoDateLocator())
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    ax.set_ylabel(text(seen["band"].item()))
    ax.set_title(f"x = {x:.10g}, y = {y:.10g}", fontsize="medium")
    canvas.add_legend(ax)
    return ax


def area_by_year(
    areas: pd.DataFrame, covers: list[str] | str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot each cover's area through time, with its interval where a sample corrected it.

    Parameters
    ----------
    areas : pandas.DataFrame
        From `area` on a dated map.
    covers : str or list of str, optional
        By default all.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not {"time", "cover", "km2"} <= set(areas.columns):
        raise InputError("This plot needs the result of fd.area on a map with time.")
    known = list(areas["cover"].unique())
    chosen = known if covers is None else np.atleast_1d(covers).tolist()
    for cover in chosen:
        require_choice("cover", cover, known)
    dates = as_dates(areas["time"], "the table")
    yearly = len(set(dates.year)) == dates.nunique()
    table = areas.assign(time=dates.year if yearly else dates).sort_values("time", kind="stable")
    ax, colours = canvas.axes(ax, (7.5, 4)), colours_of(areas, known)
    unit, sizes = AreaUnit.of(areas), ["km2", "lower", "upper", "uncorrected_km2"]
    table = table.assign(**(table.filter(sizes) * unit.per_km2))
    keys = [key for key in ("cover", "zone") if key in areas.columns]
    for key, part in table[table["cover"].isin(chosen)].groupby(keys, sort=False):
        name = text(", ".join(map(str, key)), 26)
        colour = None if "zone" in keys else colours[key[0]]
        (line,) = ax.plot(part["time"], part["km2"], "o-", ms=4, c=colour, label=name)
        if "lower" in part and part["lower"].notna().any():
            line.set_label(f"{name}, corrected")
            style: dict[str, Any] = {"color": line.get_color(), "alpha": 0.2, "lw": 0}
            ax.fill_between(part["time"], part["lower"], part["upper"], **style)
            if "uncorrected_km2" in part:
                mapped = part["uncorrected_km2"]
                ax.plot(part["time"], mapped, "--", c=line.get_color(), label=f"{name}, as mapped")
    if yearly:
        ax.set_xlim(dates.year.min() - 0.6, dates.year.max() + 0.6)
        ax.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    ax.set(ylabel=f"area ({unit.name})", ylim=(0, None))
    canvas.add_legend(ax)
    return ax


def thresholds(map: xr.Dataset, *, time: When | None = None, ax: Axes | None = None) -> Axes:
    """Overlay the maps of classifiers at rising thresholds of cover, the highest on top.

    Parameters
    ----------
    map : xarray.Dataset
        The store ``thresholds.zarr`` of `map_series`.
    time : optional
        The year; by default the last.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if answer_of(map) != "fraction":
        raise InputError("This plot needs the store thresholds.zarr of fd.map_series.")
    small = preview(layer_of(map, "fraction"), time=time)
    (highest, colours), ax = highest_threshold(small), canvas.axes(ax)
    style = {"cmap": ListedColormap([*colours.values()]), "vmin": -0.5, "vmax": len(colours) - 0.5}
    canvas.show_raster(ax, small, highest, **style)
    canvas.add_legend(ax, colours)
    if "time" in small.coords:
        ax.set_title(str(small["time"].values)[:4], fontsize="medium")
    return ax


def yearly_maps(
    map: xr.Dataset,
    cover: str | None = None,
    *,
    years: list[int] | None = None,
    ax: canvas.Panels = None,
) -> np.ndarray:
    """Plot one cover, or the classes, in several years on one scale.

    Parameters
    ----------
    map : xarray.Dataset
        A map with a time step a year.
    cover : str, optional
        The cover or target; by default the first.
    years : list of int, optional
        By default up to six, from the first to the last.
    ax : sequence of axes, or a figure, optional

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
    """
    layers, years = Layers.of(map), some_years(map) if years is None else years
    axes = canvas.panels(
        ax, len(years), canvas.map_size(Grid.of(map), 2.9 if len(years) > 1 else 5)
    )
    if layers.answer == "label":
        for panel, year in zip(axes, years, strict=True):
            classes(map, time=year, ax=panel)
            if panel is not axes[min(2, len(axes) - 1) if len(axes) != 4 else 1]:
                panel.get_legend().remove()
    else:
        require_choice(layers.dim, cover := cover or layers.labels[0], layers.labels)
        layer = layers.series.isel(band=layers.labels.index(cover))
        smalls = [preview(layer, 500, time=year) for year in years]
        shading = SHARES if layers.answer == "fraction" else Shading.of(np.array(smalls))
        for panel, small in zip(axes, smalls, strict=True):
            drawn = canvas.show_raster(panel, small, **shading._asdict())
        axes[0].figure.colorbar(drawn, ax=list(axes), label=text(cover), shrink=0.7, aspect=25)
    for panel, year in zip(axes, years, strict=True):
        panel.set_title(str(year), fontsize="medium")
        if panel.get_subplotspec() is not None:
            panel.label_outer()
    return axes


def breaks(steps: xr.Dataset, *, ax: canvas.Panels = None) -> np.ndarray:
    """Plot the size of each pixel's largest step, and the year of the large or significant ones.

    Parameters
    ----------
    steps : xarray.Dataset
        From `breaks`. Of several covers or bands, the first is drawn.
    ax : two axes, or a figure, optional

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
    """
    if not {"size", "year", "significant"} <= set(getattr(steps, "data_vars", ())):
        raise InputError("This plot needs the result of fd.breaks.")
    size, year, most, name = clear_steps(steps)
    axes, names = canvas.panels(ax, 2, canvas.map_size(Grid.of(steps), 4)), text(name, 30)
    for panel, layer, label, style in (
        (axes[0], size, f"step of {names}", Shading.about_zero(most)._asdict()),
        (axes[1], year, f"its year, if significant or over {most / 2:.2g}", {"cmap": "viridis"}),
    ):
        bar = panel.figure.colorbar(canvas.show_raster(panel, layer, **style), label=label)
    bar.locator, bar.formatter = MaxNLocator(6, integer=True), StrMethodFormatter("{x:.6g}")
    return axes
