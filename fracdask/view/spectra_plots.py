"""Plots of spectra."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from fracdask.cube.bands import Bands
from fracdask.cube.colours import colours_of
from fracdask.view import canvas
from fracdask.view.canvas import text

_MOST_LINES = 40  # of a cover, behind its mean


def spectra(library: xr.DataArray, *, ax: Axes | None = None) -> Axes:
    """Plot a library, each cover's mean over its spectra, or one pixel's spectrum.

    Parameters
    ----------
    library : xarray.DataArray
        A library, or values on ``band`` such as ``image.sel(x=..., y=..., method="nearest")``.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, bands = canvas.axes(ax, (7, 4)), Bands.of(library)
    values = library.transpose(..., "band").values.reshape(-1, len(bands))
    style: dict[str, Any] = {"marker": "o" if len(bands) <= 30 else None, "markersize": 3}
    if np.isfinite(bands.wavelength).all():
        order = np.argsort(bands.wavelength)
        x, values = _with_gaps(bands.wavelength[order], values[:, order])
        ax.set_xlabel("wavelength (nm)")
    else:
        x, shown = np.arange(len(bands)), slice(None, None, 1 + len(bands) // 16)
        ax.set_xticks(x[shown], [text(name, 14) for name in bands.names[shown]], rotation=90)
        ax.set_xlabel("band")
    named = "cover" in library.coords
    covers = (
        np.atleast_1d(library["cover"].values.astype(str)) if named else np.full(len(values), "")
    )
    for cover, colour in colours_of(library, list(dict.fromkeys(covers))).items():
        members = values[covers == cover]
        if len(members) > 1:
            ax.plot(
                x,
                members[:: 1 + len(members) // _MOST_LINES].T,
                color=colour,
                alpha=0.3,
                linewidth=0.6,
            )
        ax.plot(x, members.mean(axis=0), color=colour, linewidth=2, label=text(cover, 22), **style)
    ax.set_ylabel("reflectance" if not (np.abs(values) > 2).any() else "value")
    if named:
        canvas.add_legend(ax)
    return ax


def _with_gaps(wavelengths: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Break hyperspectral lines where bands are missing, as in the water absorptions."""
    steps = np.diff(wavelengths)
    gaps = np.flatnonzero(steps > (5 * np.median(steps) if steps.size > 30 else np.inf)) + 1
    return np.insert(wavelengths, gaps, np.nan), np.insert(values, gaps, np.nan, axis=1)
