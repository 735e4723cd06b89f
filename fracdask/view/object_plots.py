"""Plots of segments, of the choice of their scale, and of experiments on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke
from matplotlib.ticker import PercentFormatter

from fracdask.accuracy.result import Accuracy
from fracdask.cube.grid import Grid, from_pixels
from fracdask.cube.images import as_image
from fracdask.errors import InputError
from fracdask.objects.scales import ScaleChoice
from fracdask.objects.segment_ids import NO_SEGMENT, segment_ids
from fracdask.raster.stacking import stack
from fracdask.view import canvas
from fracdask.view.colouring import composite_bands
from fracdask.view.map_plots import composite
from fracdask.view.preview import only_bands


def segments(
    segments: xr.DataArray,
    image: xr.DataArray | xr.Dataset | None = None,
    bands: Sequence[str | int] | None = None,
    *,
    side: int = 300,
    colour: str = "yellow",
    ax: Axes | None = None,
) -> Axes:
    """Plot the outlines of segments over their image, or else each in a colour.

    Parameters
    ----------
    segments : xarray.DataArray
        Ids, as from `segment`. Select a part to look elsewhere than at the centre.
    image : xarray.DataArray or xarray.Dataset, optional
    bands : sequence of str or int, optional
        As in `composite`.
    side : int, default 300
        The most pixels shown along each axis, since outlines need full resolution.
    colour : str, default "yellow"
        Of the outlines over an image.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    ids, whole = segment_ids(segments)
    rows, columns = (slice(max(0, n - side) // 2, min(n, (n + side) // 2)) for n in whole.shape)
    ids, grid = ids[rows, columns].compute(), whole.window(rows, columns)
    ax = canvas.axes(ax, (6.4, 6.4))
    shades = np.ma.masked_where(ids == NO_SEGMENT, ids * 0.6180339887 % 1)
    if image is None:
        canvas.show_raster(ax, xr.DataArray(ids, grid.coords(), ("y", "x")), shades, cmap="Set3")
    else:
        image = as_image(image)
        read, order = np.unique(composite_bands(image, bands), return_inverse=True)
        composite(stack(only_bands(image, read.tolist()), like=grid), (order + 1).tolist(), ax=ax)
    lines = LineCollection(_borders(ids, grid), linewidths=0.5, capstyle="projecting", snap=False)
    lines.set_color(canvas.GREY if image is None else colour)
    ax.add_collection(lines, autolim=False)
    part = "" if grid.shape == whole.shape else " at the centre"
    ax.set_title(f"{np.unique(ids[ids != NO_SEGMENT]).size:,} segments{part}", fontsize="medium")
    return ax


def _borders(ids: np.ndarray, grid: Grid) -> Any:
    """Return the (side, end, xy) pixel sides that lie between two segments."""
    sides = []
    for differs, start in ((ids[1:] != ids[:-1], (1, 0)), (ids[:, 1:] != ids[:, :-1], (0, 1))):
        rows, columns = np.nonzero(differs)
        ends = (from_pixels(grid, columns + j, rows + i) for i, j in (start, (1, 1)))
        sides.append(np.stack([np.column_stack(end) for end in ends], axis=1))
    return np.concatenate(sides)


def scales(choice: ScaleChoice, *, ax: Axes | None = None) -> Axes:
    """Plot how `choose_scale` scored each candidate.

    Parameters
    ----------
    choice : ScaleChoice
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, table = canvas.axes(ax, (7.4, 4)), choice.table
    ax.plot(table["variance"], "s--", color=canvas.BLUE, label="variance within")
    ax.plot(table["morans_i"], "^:", color=canvas.ORANGE, label="Moran's I between")
    ax.plot(table["score"], "o-", color="black", label="their sum")
    ax.axvline(choice.scale, color=canvas.GREY, linewidth=0.8, label=f"best: {choice.scale:g}")
    ax.set(xscale="log", xlabel=table.index.name, ylabel="rescaled; lower is better")
    ax.set_xticks(table.index, [f"{scale:g}" for scale in table.index])
    ax.minorticks_off()
    counts = ax.secondary_xaxis("top")
    counts.set_xticks(table.index, [f"{count:,}" for count in table["segments"]], fontsize="small")
    counts.set_xlabel("segments", fontsize="small")
    counts.minorticks_off()
    canvas.add_legend(ax)
    return ax


def experiments(comparison: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the overall accuracy of classifiers on the same folds, pooled and fold by fold.

    Parameters
    ----------
    comparison : Comparison
        From `compare`, for labels.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    results = comparison.results
    if not all(result.of_labels for result in results.values()):
        raise InputError("This plot is for labels. For other answers, see the comparison's table.")
    ax = canvas.axes(ax, (7.4, 1 + 0.36 * len(results)))
    for row, result in enumerate(results.values()):
        if "fold" in result.predictions:
            each = _overall_by_fold(result)
            name = None if row else "one fold"
            ax.plot(each, [row] * len(each), "|", color=canvas.GREY, markersize=7, label=name)
    overall = comparison.table["overall"].to_numpy()
    ax.plot(overall, range(len(results)), "o", color=canvas.BLUE, label="all folds")
    halo = [withStroke(linewidth=2, foreground="white")]
    for row, value in enumerate(overall):
        ax.annotate(
            f"{value:.1%}",
            (value, row),
            (0, 5),
            textcoords="offset points",
            ha="center",
            fontsize="x-small",
            path_effects=halo,
        )
    ax.set_yticks(range(len(results)), [canvas.text(name, 40) for name in results])
    ax.set(xlabel="overall accuracy", ylim=(len(results) - 0.5, -0.8))
    ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    ax.grid(axis="y", color=canvas.NO_DATA)
    canvas.add_legend(ax)
    return ax


def _overall_by_fold(result: Accuracy) -> pd.Series:
    """Score each fold, without the figures of each class that make `Accuracy.by` slow."""
    shares = []
    for run in result.runs:
        weights = run["weight"].values if "weight" in run.coords else np.ones(run.sizes["sample"])
        right = run["predicted"].values == run["observed"].values
        sums = pd.DataFrame({"right": right * weights, "all": weights}).groupby(run["fold"].values)
        shares.append(sums["right"].sum() / sums["all"].sum())
    return pd.concat(shares).groupby(level=0).mean()
