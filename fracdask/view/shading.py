"""Which colours stand for a layer's values, in plots, the report and the explorer alike."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.colors import to_hex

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
        return cls.about_zero(max(-low, high)) if low < 0 < high else cls.between(low, high)

    @classmethod
    def between(cls, low: float, high: float) -> "Shading":
        """Grow lighter from one value to another."""
        return cls("viridis", low, high)

    @classmethod
    def about_zero(cls, reach: float) -> "Shading":
        """Diverge from 0, as far to either side."""
        return cls("PuOr_r", -reach, reach)

    @classmethod
    def of_widths(cls, widths: xr.DataArray) -> "Shading":
        """Make wider intervals darker."""
        return cls("magma_r", 0, float(widths.max()))

    def stops(self) -> list[str]:
        """List evenly spaced hex colours, for a gradient in CSS."""
        return [to_hex(colour) for colour in colormaps[self.cmap](np.linspace(0, 1, 11))]

    def ticks(self) -> np.ndarray:
        """Give the values at the ends and the middle of that gradient."""
        return np.linspace(self.vmin, self.vmax, 3)


SHARES = Shading.between(0, 1)


def measured(layer: xr.DataArray) -> xr.DataArray:
    """Turn a layer's code for no data into NaN."""
    return layer.where(layer != layer.attrs.get("_FillValue", np.nan))


def meaning(layer: xr.DataArray, name: str | None = None) -> str:
    """Say what a layer holds, by default in its own words, and in which units."""
    name, units = name or layer.attrs.get("long_name", layer.name), layer.attrs.get("units", "1")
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
