"""Which colours stand for a layer's values, in plots and in the report alike."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib import colormaps

from fracdask.cube.dates import dates_of
from fracdask.cube.grid import Grid
from fracdask.engine.compute import compute
from fracdask.view.colouring import stretch_knots


class Shading(NamedTuple):
    """A colour map and the values at its ends, under matplotlib's names."""

    cmap: str
    vmin: float
    vmax: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Shading":
        """Span most of some values; those of both signs diverge from 0."""
        low, high = stretch_knots(values.reshape(1, -1))[0]
        if low < 0 < high:
            return cls("PuOr_r", -max(-low, high), max(-low, high))
        return cls("viridis", low, high)

    @classmethod
    def of_widths(cls, widths: xr.DataArray) -> "Shading":
        """Make wider intervals darker."""
        return cls("magma_r", 0, float(widths.max()))


SHARES = Shading("viridis", 0, 1)


def measured(layer: xr.DataArray) -> xr.DataArray:
    """Turn a layer's code for no data into NaN."""
    return layer.where(layer != layer.attrs.get("_FillValue", np.nan))


def meaning(layer: xr.DataArray) -> str:
    """Say what a layer holds, and in which units."""
    name, units = layer.attrs.get("long_name", layer.name), layer.attrs.get("units", "1")
    return str(name) if units == "1" else f"{name} ({units})"


def highest_threshold(reached: xr.DataArray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Number the highest of some rising thresholds that each pixel reaches, and colour them."""
    names = reached["cover"].values.tolist()
    highest = (np.arange(1, len(names) + 1)[:, None, None] * reached.values.round()).max(axis=0)
    colours = [np.ones(4), *colormaps["YlOrRd"](np.linspace(0.25, 0.95, len(names)))]
    return highest, dict(zip(["none", *names], colours, strict=True))


def some_years(map: xr.Dataset) -> list[int]:
    """Choose up to six of a map's years, from the first to the last."""
    known = dates_of(map).year.unique().sort_values()
    return list(known[np.unique(np.linspace(0, len(known) - 1, 6).round().astype(int))])


def clear_steps(steps: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray, float, str]:
    """Load a small copy of the first cover's steps, with the year of the large or significant ones.

    Also return the size that the colours end at, half of which is large, and the cover's name.
    """
    first = {dim: 0 for dim in steps["size"].dims if dim not in ("y", "x")}
    stride = -(-max(Grid.of(steps).shape) // 500)  # dates must not be averaged
    thinned = steps.isel(first | dict.fromkeys("yx", slice(None, None, stride)))
    size, year, significant = compute(*(thinned[name] for name in ("size", "year", "significant")))
    most = float(np.nan_to_num(abs(size).quantile(0.995))) or 1
    year = year.where((significant == 1) | (abs(size) >= most / 2))
    return size, year, most, ", ".join(str(size[dim].item()) for dim in first)
