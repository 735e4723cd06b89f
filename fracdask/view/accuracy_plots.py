"""Plots of models and of their accuracy."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from fracdask.accuracy.result import Accuracy
from fracdask.cube.colours import class_colours, colours_of
from fracdask.cube.crs import crs_of
from fracdask.errors import InputError, require_choice
from fracdask.models.model import Model
from fracdask.scoring.error_matrix import ErrorMatrix
from fracdask.view import canvas
from fracdask.view.canvas import BLUE, GREY, ORANGE, text

_MOST_DOTS = 2000
_MOST_PLACES = 20_000


def observed_predicted(accuracy: Accuracy, *, ax: canvas.Panels = None) -> np.ndarray:
    """Plot held-out predictions against reference, as hexagons where there are many.

    Parameters
    ----------
    accuracy : Accuracy
        From `validate` or `assess`, of fractions or quantities.
    ax : sequence of axes, or a figure, optional

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
        One a cover or target.
    """
    if accuracy.of_labels:
        raise InputError("These are labels. Plot them with fd.plot.error_matrix.")
    pairs, metrics = accuracy.predictions, accuracy.metrics
    axes, shares = canvas.panels(ax, len(metrics), (3, 3.3)), "cover" in pairs["observed"].dims
    for i, (panel, (name, figures)) in enumerate(zip(axes, metrics.iterrows(), strict=True)):
        x, y = pairs["observed"].values[:, i], pairs["predicted"].values[:, i]
        low, high = (0, 1) if shares else (np.nanmin([x, y]), np.nanmax([x, y]))
        limits = np.array([low, high]) + np.array([-0.04, 0.04]) * (high - low or 1)
        if x.size > _MOST_DOTS:
            extent = (*limits, *limits)
            drawn = panel.hexbin(
                x, y, gridsize=28, bins="log", mincnt=1, extent=extent, linewidths=0.1
            )
            drawn.set_clim(1, x.size)
        else:
            panel.plot(x, y, ".", color=BLUE, alpha=0.5, markersize=5, markeredgewidth=0)
        panel.axline((low, low), slope=1, color=ORANGE, linewidth=1)
        unit = " fraction" if shares else ""
        panel.set(xlim=limits, ylim=limits, aspect="equal")
        panel.set(xlabel=f"observed{unit}", ylabel=f"predicted{unit}")
        fit = f", R² {figures['r2']:.2f}" if np.isfinite(figures["r2"]) else ""
        panel.set_title(f"{text(name)}\nMAE {figures['mae']:.3g}{fit}", fontsize="medium")
    if x.size > _MOST_DOTS:
        axes[0].figure.colorbar(drawn, ax=list(axes), label="samples", shrink=0.7, aspect=25)
    return axes


def regression(
    model: Model,
    samples: xr.Dataset,
    name: str | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot samples with the line and the confidence band of a ``"linear"`` model on one band.

    Parameters
    ----------
    model : Model
    samples : xarray.Dataset
    name : str, optional
        The cover or target; by default the first.
    level : float, default 0.95
        The confidence level of the band.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if len(model.bands) != 1:
        raise InputError(
            f"A regression line needs a model of one band, and this has {len(model.bands)}. "
            "Use fd.plot.observed_predicted."
        )
    band, name, ax = model.bands.names[0], name or model.names[0], canvas.axes(ax, (5.5, 4))
    x, answer = samples["features"].sel(band=band).values, samples[model.answer]
    along = np.linspace(np.nanmin(x), np.nanmax(x), 100)
    line = model.confidence_band(pd.DataFrame({band: along}), name, level=level)
    ax.plot(x, answer.sel({answer.dims[1]: name}), "o", color=GREY, markersize=4, label="samples")
    ax.plot(along, line["fit"], color=BLUE, label="least squares")
    label = f"{level:.0%} confidence band"
    ax.fill_between(along, line["lower"], line["upper"], color=BLUE, alpha=0.2, lw=0, label=label)
    ax.set(xlabel=text(band), ylabel=text(name))
    ax.legend(frameon=False, fontsize="small")
    return ax


def error_matrix(matrix: ErrorMatrix | Accuracy, *, ax: Axes | None = None) -> Axes:
    """Plot counts, shaded by their share of each reference class.

    Parameters
    ----------
    matrix : ErrorMatrix or Accuracy
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = matrix.matrix if isinstance(matrix, Accuracy) else matrix
    if table is None:
        raise InputError("These are not labels. Plot them with fd.plot.observed_predicted.")
    counts, names = table.counts.to_numpy(), [text(name, 18) for name in table.classes]
    shares, side = counts / np.maximum(counts.sum(axis=0), 1), min(3 + 0.45 * len(names), 12)
    ax = canvas.axes(ax, (side + 1.2, side))
    canvas.add_colour_bar(
        ax, ax.imshow(shares, cmap="Blues", vmin=0, vmax=1), "share of the reference class"
    )
    for (row, column), count in np.ndenumerate(counts if len(names) <= 20 else np.empty((0, 0))):
        colour = "white" if shares[row, column] > 0.55 else "black"
        ax.text(column, row, f"{count:.0f}", color=colour, ha="center", va="center", size="small")
    ax.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="reference", ylabel="map")
    ax.set_title(f"Overall {table.overall:.1%}, kappa {table.kappa:.2f}", fontsize="medium")
    return ax


def roc(accuracy: Accuracy, name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the ROC curve of each class against the rest.

    Parameters
    ----------
    accuracy : Accuracy
        From `validate`, of labels.
    name : str, optional
        Only this class. Of two classes, only the second is drawn by default.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    classes, ax = list(accuracy.metrics.index), canvas.axes(ax, (6.4, 4.2))
    for shown in [name] if name else classes[1:] if len(classes) == 2 else classes:
        curve = accuracy.roc(shown)
        label = f"{text(shown, 18)} ({accuracy.metrics.loc[shown, 'auc']:.2f})"
        rates = curve["false_positive_rate"], curve["true_positive_rate"]
        ax.plot(*rates, color=colours_of(accuracy.predictions, classes)[shown], label=label)
    ax.plot([0, 1], [0, 1], ":", color=GREY)
    ax.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
    canvas.add_legend(ax, title="class (AUC)")
    return ax


def importance(
    table: pd.DataFrame | pd.Series,
    column: str | None = None,
    *,
    most: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Plot the most important bands as bars.

    Parameters
    ----------
    table : pandas.DataFrame or pandas.Series
        Importance by band, as from `importance`.
    column : str, optional
        By default ``permutation`` if there is one, else the first.
    most : int, default 20
        The number of bands to show.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if isinstance(table, pd.DataFrame):
        column = column or ("permutation" if "permutation" in table else table.columns[0])
        require_choice("column", column, list(table.columns))
        table = table[column]
    top = table.nlargest(most)[::-1]
    ax = canvas.axes(ax, (5.5, 1.2 + 0.22 * len(top)))
    ax.barh(range(len(top)), top, color=BLUE, tick_label=[text(name) for name in top.index])
    ax.set(xlabel=text(f"{top.name or ''} importance".strip()), ylabel="band")
    ax.margins(y=0.02)
    return ax


def folds(
    source: Accuracy | xr.Dataset, splits: list[Any] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot where each fold's test samples lie, also on top of a map.

    Parameters
    ----------
    source : Accuracy or xarray.Dataset
        A result of `validate`, or samples.
    splits : list, optional
        With samples, the result of `folds`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    samples = source.predictions if isinstance(source, Accuracy) else source
    if "x" not in samples.coords or (splits is None and "fold" not in samples):
        raise InputError("Folds are drawn from a validation, or samples and folds, with places.")
    tests = {i: test for i, (_, test) in enumerate(splits or [])} or {
        i: np.flatnonzero(samples["fold"] == i) for i in np.unique(samples["fold"])
    }
    ax, count = canvas.axes(ax), samples.sizes["sample"]
    colours = class_colours([f"fold {i + 1}" for i in tests])
    size, step = (14 if count < _MOST_DOTS else 3), 1 + count // _MOST_PLACES
    for test, colour in zip(tests.values(), colours.values(), strict=True):
        places = samples["x"].values[test[::step]], samples["y"].values[test[::step]]
        ax.scatter(*places, size, colour, linewidths=0)
    ax.margins(0.12)
    canvas.frame_map(ax, crs_of(samples))
    canvas.add_legend(ax, colours)
    kind = f"{source.folds} " if isinstance(source, Accuracy) else ""
    caveat = " (optimistic)" if kind == "random " else ""
    ax.set_title(f"Test samples of the {kind}folds{caveat}", fontsize="medium")
    return ax
