"""From values to RGBA, for plots and the explorer alike. No data is transparent."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.colors import to_rgba_array

from fracdask.cube.bands import Bands
from fracdask.cube.colours import class_colours
from fracdask.cube.grid import source_of
from fracdask.cube.legend import Legend
from fracdask.errors import InputError, require_choice

_COMPOSITES = (("red", "green", "blue"), ("nir", "red", "green"), ("swir1", "nir", "red"))


def composite_bands(image: xr.DataArray, bands: Sequence[str | int] | None) -> list[int]:
    """Choose one band or three: those asked for, else true colour, else three spread out."""
    have = Bands.of(image)
    if bands is not None:
        if len(chosen := have.select(bands, source_of(image))) not in (1, 3):
            raise InputError(f"A composite takes one band or three, not {len(chosen)}.")
        return chosen
    # Among statistics over time, a band's median stands for it.
    medians = Bands.named(name.removesuffix("_median") for name in have.names).recognised()
    for known, colours in itertools.product((have, medians), _COMPOSITES):
        if len(found := [i for i in map(known.find, colours) if i is not None]) == 3:
            return found
    count = len(have)
    return [0] if count < 3 else [2, 1, 0] if count < 5 else [count * i // 6 for i in (4, 3, 1)]


def stretch_knots(values: np.ndarray, stretch: str | tuple[float, float] = "percent") -> np.ndarray:
    """Give, for each band of (band, y, x), the values that map to evenly spaced brightness."""
    if not isinstance(stretch, str):
        return np.tile(stretch, (len(values), 1))
    shares: dict[str, Any] = {
        "percent": [0.02, 0.98],
        "equalise": np.linspace(0, 1, 65),
        "full": [0, 1],
    }
    require_choice("stretch", stretch, shares)
    valid = [band[np.isfinite(band)] for band in values]
    return np.array([np.quantile(v if v.size else [0, 1], shares[stretch]) for v in valid])


def composite_rgba(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Colour one band or three, as (y, x, 4) bytes."""
    rgba = np.empty((*values.shape[1:], 4), np.uint8)
    for channel in range(3):
        band, band_knots = values[channel % len(values)], knots[channel % len(values)]
        rgba[..., channel] = np.interp(
            np.nan_to_num(band), band_knots, np.linspace(0, 255, band_knots.size)
        )
    rgba[..., 3] = 255 * np.isfinite(values).all(axis=0)
    return rgba


def class_rgba(
    codes: np.ndarray, legend: Legend, own: Mapping[str, str] | None = None
) -> np.ndarray:
    """Colour (y, x) class codes, as (y, x, 4) bytes."""
    colours, known = class_colours(legend.covers, own), np.array(sorted(legend.names))
    table = np.rint(255 * to_rgba_array([colours[legend.names[c]] for c in known])).astype(np.uint8)
    position = np.searchsorted(known, codes).clip(0, known.size - 1)
    return table[position] * (known[position] == codes)[..., None]


def blend_rgba(
    fractions: np.ndarray, covers: Sequence[str], own: Mapping[str, str] | None = None
) -> np.ndarray:
    """Mix each cover's colour by its (cover, y, x) share, as (y, x, 4) bytes; the rest is white."""
    darkness = 1 - to_rgba_array(list(class_colours(covers, own).values()))[:, :3]
    return composite_rgba(1 - np.tensordot(darkness.T, fractions, 1), np.array([[0, 1]] * 3))
