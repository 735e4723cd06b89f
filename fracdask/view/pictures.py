"""The report's maps and plots as bare pictures. The page letters them, so they suit any screen."""

import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgba_array
from PIL import Image

from fracdask.accuracy.result import Accuracy
from fracdask.cube.class_maps import as_class_map
from fracdask.cube.colours import class_colours, colours_of
from fracdask.cube.grid import Grid
from fracdask.cube.legend import legend_of
from fracdask.engine.compute import compute
from fracdask.series.as_bands import Layers
from fracdask.view import colouring
from fracdask.view.ground_scale import GroundScale
from fracdask.view.page import Part, Picture, Ramp
from fracdask.view.preview import layer_of, preview
from fracdask.view.shading import (
    SHARES,
    Shading,
    clear_steps,
    highest_threshold,
    measured,
    some_years,
)

SIDE = 700
MOST_PANELS = 24

_NO_DATA = 255  # the index after all shades
_SHARP_BELOW = 300  # pixels a side
_CELLS = 40  # a side of a plot of predictions
_FOLDS_SIDE = 240


def _png(pixels: np.ndarray, palette: np.ndarray | None = None) -> bytes:
    """Encode (y, x, 4) bytes, or (y, x) positions in a palette of RGBA from 0 to 1."""
    picture, buffer = Image.fromarray(np.ascontiguousarray(pixels)), io.BytesIO()
    if palette is not None:
        colours = np.zeros((256, 4), np.uint8)
        colours[: len(palette)] = (255 * palette).round()
        picture.putpalette(colours.tobytes(), "RGBA")
    picture.save(buffer, "png", compress_level=1)
    return buffer.getvalue()


def _map(layer: xr.DataArray, pixels: np.ndarray, title: str, palette: Any = None) -> Picture:
    """Turn pixels on a layer's grid north up, and give them their shape on the ground."""
    grid = Grid.of(layer)
    left, bottom, right, top = grid.bounds
    pixels = pixels[
        :: -1 if grid.crs and grid.transform.e > 0 else 1, :: int(np.sign(grid.transform.a))
    ]
    aspect, bar = (right - left) / (top - bottom), None
    if scale := GroundScale.of(left, right, (bottom + top) / 2, grid.crs):
        length, label = scale.bar()
        aspect, bar = aspect * scale.across / scale.up, (length / scale.width, label)
    return Picture(_png(pixels, palette), aspect, title, bar, coarse=max(grid.shape) < _SHARP_BELOW)


def _swatches(colours: Mapping[str, Any]) -> dict[str, str]:
    return {name: to_hex(colour) for name, colour in colours.items()}


def _shades(values: np.ndarray, shading: Shading) -> tuple[np.ndarray, np.ndarray]:
    scaled = (values - shading.vmin) * ((_NO_DATA - 1) / (shading.vmax - shading.vmin or 1))
    positions = np.nan_to_num(scaled.clip(0, _NO_DATA - 1) + 0.5, nan=_NO_DATA).astype(np.uint8)
    return positions, colormaps[shading.cmap](np.linspace(0, 1, _NO_DATA))


def _ramp(shading: Shading, spell: Callable[[float], str]) -> Ramp:
    return Ramp(shading.stops(), [*map(spell, shading.ticks())])


def shaded(
    panels: xr.DataArray | Mapping[str, xr.DataArray],
    caption: str,
    shading: Shading | None = None,
    spell: Callable[[float], str] = "{:.3g}".format,
) -> Part:
    """Show each band of a small layer, or some named ones, on one scale."""
    if isinstance(panels, xr.DataArray):
        names = [""] if panels.ndim == 2 else map(str, panels[panels.dims[0]].values)
        panels = dict(zip(names, [panels] if panels.ndim == 2 else panels, strict=True))
    if len(panels) > MOST_PANELS:
        caption = f"{caption} These are the first {MOST_PANELS} of {len(panels)}."
    shown = {name: measured(panels[name]) for name in list(panels)[:MOST_PANELS]}
    shading = shading or Shading.of(np.array(list(shown.values())))
    pictures = []
    for name, layer in shown.items():
        positions, palette = _shades(layer.values, shading)
        pictures.append(_map(layer, positions, name, palette))
    return Part(caption, pictures=pictures, ramp=_ramp(shading, spell))


def shares(panels: xr.DataArray | Mapping[str, xr.DataArray], caption: str) -> Part:
    """Show fractions from 0 to 100%."""
    return shaded(panels, caption, SHARES, "{:.0%}".format)


def composite(small: xr.DataArray, caption: str) -> Part:
    """Show one band or three of a small image."""
    rgba = colouring.composite_rgba(small.values, colouring.stretch_knots(small.values))
    return Part(caption, pictures=[_map(small, rgba, "")])


def blend(small: xr.DataArray, caption: str) -> Part:
    """Show each cover's colour, mixed by its share."""
    names = small["cover"].values.tolist()
    colours = colours_of(small, names)
    picture = _map(small, colouring.blend_rgba(small.values, names, colours), "")
    return Part(caption, pictures=[picture], swatches=_swatches(colours))


def classes(panels: xr.DataArray | Mapping[str, xr.DataArray], caption: str) -> Part:
    """Show a small class map, or some named ones with one legend."""
    pictures = []
    for name, layer in ({"": panels} if isinstance(panels, xr.DataArray) else panels).items():
        legend = legend_of(codes := as_class_map(layer))
        colours = colours_of(codes, legend.covers)
        rgba = colouring.class_rgba(compute(codes.data)[0], legend, colours)
        pictures.append(_map(codes, rgba, name))
    return Part(caption, pictures=pictures, swatches=_swatches(colours))


def thresholds(map: xr.Dataset, caption: str) -> Part:
    """Show the highest threshold of a cover that each pixel reaches in the last year."""
    small = preview(layer_of(map, "fraction"), SIDE)
    highest, colours = highest_threshold(small)
    positions = np.nan_to_num(highest, nan=_NO_DATA).astype(np.uint8)
    picture = _map(small, positions, "", to_rgba_array(list(colours.values())))
    return Part(caption, pictures=[picture], swatches=_swatches(colours))


def by_year(map: xr.Dataset, cover: str | None) -> Part:
    """Show one cover or target, or the classes, in up to six years."""
    layers, years = Layers.of(map), some_years(map)
    if layers.answer == "label":
        layer = layer_of(map, "label")
    else:
        layer = layers.series.isel(band=layers.labels.index(cover := cover or layers.labels[0]))
    panels = {str(year): preview(layer, SIDE, whole=True, time=year) for year in years}
    if layers.answer == "label":
        return classes(panels, "The class of each pixel.")
    if layers.answer == "fraction":
        return shares(panels, f"The share of {cover} in each pixel.")
    return shaded(panels, f"The predicted {cover}.")


def steps(breaks: xr.Dataset, spell: Callable[[float], str]) -> Iterator[Part]:
    """Show the size of each pixel's largest step, and the year of the clear ones."""
    size, year, most, name = clear_steps(breaks)
    caption = f"The largest lasting step of {name} in each pixel, as mapped."
    yield shaded(size, caption, Shading.about_zero(most), spell)
    if year.notnull().any():
        years = Shading.between(float(year.min()), float(year.max()))
        caption = f"The year of that step, where it is significant or over {spell(most / 2)[1:]}."
        yield shaded(year, caption, years, lambda year: "" if year % 1 else f"{year:.0f}")


def predictions(accuracy: Accuracy) -> Part:
    """Show held-out predictions against reference, as the number of samples in each cell."""
    pairs, pictures = accuracy.predictions, []
    counts = Shading.between(0, np.log(max(pairs.sizes["sample"] / 4, 2)))
    spell = "{:.0%}".format if accuracy.of_fractions else "{:.3g}".format
    for column, name in enumerate(accuracy.metrics.index[:MOST_PANELS]):
        both = np.array([pairs[side].values[:, column] for side in ("predicted", "observed")])
        both = both[:, np.isfinite(both).all(axis=0)]
        low, high = (0, 1) if accuracy.of_fractions or not both.size else (both.min(), both.max())
        row, across = ((both - low) * (_CELLS / (high - low or 1))).clip(0, _CELLS - 1).astype(int)
        cells = np.bincount(row * _CELLS + across, minlength=_CELLS**2).reshape(_CELLS, -1)[::-1]
        png = _png(*_shades(np.log(np.where(cells, cells, np.nan)), counts))
        pictures.append(Picture(png, 1, str(name), ends=(spell(low), spell(high))))
    caption = (
        "Samples by their true value (across) and their mapped one (up, on the same scale). "
        "A perfect map would put all on the diagonal. The colour counts the samples in a cell."
    )
    return Part(caption, pictures=pictures, ramp=_ramp(counts, lambda log: f"{np.exp(log):,.0f}"))


def folds(accuracy: Accuracy) -> Part:
    """Show how the folds lie, but not where: a report is passed on, and plots may be secret."""
    samples = accuracy.predictions
    numbers, fold = np.unique(samples["fold"].values, return_inverse=True)
    places = np.array([-samples["y"].values, samples["x"].values])
    places -= places.min(axis=1, keepdims=True)
    dot = 2 if fold.size > 2000 else 4
    rows, columns = (places * (_FOLDS_SIDE / (places.max() or 1))).astype(int) + dot
    cells = np.full((rows.max() + 2 * dot, columns.max() + 2 * dot), _NO_DATA, np.uint8)
    for down, across in np.ndindex(dot, dot):
        cells[rows + down, columns + across] = fold % _NO_DATA
    colours = class_colours([f"fold {number + 1}" for number in numbers[:_NO_DATA]])
    png = _png(cells, to_rgba_array(list(colours.values())))
    return Part(
        "Where the samples lie. Each fold is predicted by a model that was trained on the others.",
        pictures=[Picture(png, cells.shape[1] / cells.shape[0], coarse=True)],
        swatches=_swatches(dict(list(colours.items())[:MOST_PANELS])),
    )
