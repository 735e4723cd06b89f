"""Features of the square around each pixel. A new one is a function like these, and a line."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.grid import Grid
from fracdask.cube.images import make_image, weight_of
from fracdask.cube.probe import probe_windows
from fracdask.engine.blocks import bands_from_windows
from fracdask.engine.shortcuts import PROBES, recall, remember
from fracdask.engine.windows import Window, window_shape
from fracdask.errors import InputError, require_choice
from fracdask.feature_steps.textures import glcm_textures
from fracdask.kernels.raster.cooccurrence import TEXTURES
from fracdask.options import listed
from fracdask.raster.filters import MOST_FILTER_SIZE, window_mean
from fracdask.registries import Registry

# Maps a (..., y, x) block and the side of the square to the same shape. It keeps NaN where it is.
Neighbourhood = Callable[[np.ndarray, int], np.ndarray]
Steps: TypeAlias = int | str | Sequence[int | str] | None
_Loaded: TypeAlias = Sequence[tuple[str | Neighbourhood, int]]  # each step with its size

NEIGHBOURHOODS: Registry[Neighbourhood] = Registry(
    "neighbourhood feature",
    {
        "mean": "fracdask.raster.filters:window_mean",
        "std": "fracdask.feature_steps.neighbourhoods:window_std",
    },
)
_OF_BRIGHTNESS = ("texture", "glcm")
_MOST_AVERAGED = 40


def window_std(block: np.ndarray, size: int) -> np.ndarray:
    """Take the standard deviation of the valid values in the square around each pixel."""
    values = block.astype(np.float64)
    variance = window_mean(values**2, size) - window_mean(values, size) ** 2
    return np.sqrt(variance.clip(0)).astype(block.dtype)


def spelt_out(neighbourhood: Steps) -> list[str]:
    """Check the steps of ``neighbourhood=``; a bare size stands for its mean and its spread."""
    steps: list[str] = []
    if listed(neighbourhood) == ["auto"]:
        return ["auto"]
    for step in map(str, listed(neighbourhood)):
        steps += [f"mean{step}", f"std{step}"] if step.isdecimal() else [step]
    return list(dict.fromkeys("{}{}".format(*_parsed(step)) for step in steps))


def settled(steps: list[str], bands: int) -> list[str]:
    """Replace "auto" by its steps. Means add little to many bands, and would double the work."""
    if steps != ["auto"]:
        return steps
    return ["mean3", "texture3"] if bands <= _MOST_AVERAGED else ["texture3"]


def _parsed(step: str) -> tuple[str, int]:
    if not (parts := re.fullmatch(r"([a-z_]+)(\d+)", step)):
        raise InputError(f"neighbourhood={step!r} is no statistic and size, such as 'mean5'.")
    require_choice(NEIGHBOURHOODS.what, parts[1], [*NEIGHBOURHOODS, *_OF_BRIGHTNESS])
    if not 3 <= (size := int(parts[2])) <= MOST_FILTER_SIZE or size % 2 == 0:
        raise InputError(
            f"neighbourhood={step!r} needs an odd number of pixels, from 3 to {MOST_FILTER_SIZE}."
        )
    return parts[1], size


def context_bands(names: Sequence[str]) -> dict[int, int | None]:
    """Find the bands that describe surroundings, each with any band that it is the mean of.

    They are told by name, so that they are known again in a table.
    """
    position, found = {name: index for index, name in enumerate(names)}, {}
    for index, name in enumerate(names):
        parts = re.fullmatch(r"(.+)_([a-z]+)\d+", name)
        if parts and parts[1] in position and parts[2] in NEIGHBOURHOODS:
            found[index] = position[parts[1]] if parts[2] == "mean" else None
        elif re.fullmatch(r"texture\d+|glcm\d+_[a-z]+", name):
            found[index] = None
    return found if len(found) < len(names) else {}


def with_neighbourhoods(
    image: xr.DataArray, steps: Sequence[str], greys: Sequence[float] = ()
) -> xr.DataArray:
    """Add `spelt_out` steps after the bands of a normalised image. "glcm" needs ``greys``."""
    bands, grid = Bands.of(image), Grid.of(image)
    native, described = np.fmax(bands.resolution, grid.resolution), [bands]
    for step in steps:
        kind, size = _parsed(step)
        if kind == "glcm":
            names = [f"{step}_{texture}" for texture in TEXTURES]
        else:
            names = [step] if kind == "texture" else [f"{name}_{step}" for name in bands.names]
        to_corner = size // 2 * 2**0.5 * grid.resolution
        widened = (native.max() if kind in _OF_BRIGHTNESS else native) + to_corner
        described.append(Bands.named(names, resolution=widened))
    times, weight = image.coords.variables.get("time"), weight_of(image)
    joined = _extended(image.data, steps, greys)
    result = make_image(joined, grid, Bands.joined(described), times, weight, **image.attrs)
    for probed in PROBES:
        if (pixels := recall(image, probed)) is not None and (
            probed == "glimpse" or image.sizes.get("time", 1) == 1
        ):
            remember(result, probed, _extended_probe(pixels, image.shape, steps, greys))
    return result


def _extended(data: da.Array, steps: Sequence[str], greys: Sequence[float]) -> da.Array:
    """Take all steps in one task a chunk, since joining their results would copy them twice."""
    parsed, own = [_parsed(step) for step in steps], data.shape[-3]
    bands = own + sum({"glcm": len(TEXTURES), "texture": 1}.get(kind, own) for kind, _ in parsed)
    margin = max((size // 2 for _, size in parsed), default=0)
    loaded = [(k if k in _OF_BRIGHTNESS else NEIGHBOURHOODS.load(k), size) for k, size in parsed]
    return bands_from_windows(
        data, _extended_block, margin, bands, count=bands, steps=loaded, greys=tuple(greys)
    )


def _extended_block(
    block: np.ndarray, inside: Window, count: int, steps: _Loaded, greys: Sequence[float]
) -> np.ndarray:
    out = np.empty((*block.shape[:-3], count, *window_shape(inside)), block.dtype)
    for date in np.ndindex(block.shape[:-3]):
        for band, plane in zip(out[date], _planes(block[date], steps, greys), strict=True):
            band[...] = plane[inside]
    return out


def _planes(bands: np.ndarray, steps: _Loaded, greys: Sequence[float]) -> Iterator[np.ndarray]:
    """Yield the bands of (band, y, x), and then those of each step."""
    yield from bands
    # Band by band, since NumPy's order of summing follows a block's shape.
    brightness = functools.reduce(np.add, bands) / np.float32(len(bands))
    for step, size in steps:
        if callable(step):
            yield from (step(band, size) for band in bands)
        elif step == "glcm":
            yield from glcm_textures(brightness, size, *greys)
        else:
            yield window_std(brightness, size)


def _extended_probe(
    pixels: np.ndarray | da.Array, shape: tuple, steps: Sequence[str], greys: Sequence[float]
) -> da.Array | None:
    """Take the steps on a probe's windows, laid below each other, to spare whole chunks.

    That is near enough for what a probe tells: the scale, and which bands are empty.
    """
    width = window_shape(probe_windows(shape)[0])[1]
    if pixels.shape[1] % width:
        return None
    extended = _extended(
        da.asarray(pixels).rechunk(-1).reshape(len(pixels), -1, width), steps, greys
    )
    return extended.reshape(len(extended), -1)
