"""The layers that the explorer offers of some rasters, with the image that a map came from."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.crs import Raster, same_crs
from fracdask.cube.grid import Grid, source_of, with_yx
from fracdask.cube.images import as_image
from fracdask.cube.legend import Legend
from fracdask.cube.maps import ANSWER_DIMS
from fracdask.errors import InputError, Notice, notify
from fracdask.io.image_origins import ImageOrigin, stores_behind
from fracdask.io.imagery.open_image import open_image
from fracdask.view import colouring
from fracdask.view.explorer.layer_styles import LAYERS_OF_SHARES, Shown


def layers_of(rasters: Sequence[Raster], bands: Sequence[str | int] | None) -> list[Shown]:
    """List the layers of images, class maps and maps, each under a name of its own."""
    rasters = [with_yx(raster) for raster in rasters]
    if not any(map(_is_image, rasters)) and (image := _image_of(rasters[0])) is not None:
        rasters = [*rasters, image]
    layers: dict[str, Shown] = {}
    for number, raster in enumerate(rasters, 1):
        if not same_crs(Grid.of(raster).crs, Grid.of(rasters[0]).crs):
            raise InputError(
                f"{source_of(raster, f'Raster {number}')} is in another CRS than the first. "
                "Explore it alone, or bring it onto the first with fd.stack or fd.aggregate."
            )
        for layer in _layers(raster, bands):
            name = f"{layer.name} ({number})" if layer.name in layers else layer.name
            layers[name] = replace(layer, name=name)
    if not layers:
        raise InputError("There is no layer of numbers on y and x to explore.")
    return list(layers.values())


def _image_of(result: Raster) -> xr.DataArray | None:
    """Open the image that a result came from, if that is known and it is still to be had."""
    if (origin := ImageOrigin.behind(result)) is None:
        return None
    try:
        with warnings.catch_warnings(action="ignore", category=Notice):  # said when it was mapped
            image = open_image(origin.found(stores_behind(result)), **origin.options)
    except InputError as error:
        notify(f"The map is shown without its image: {error} To add it: fd.explore(map, image).")
        return None
    covers = result["cover"].values.ravel().tolist() if "cover" in result.coords else []
    is_the_map = set(image["band"].values) <= set(covers)  # as after `open_fractions`
    return image if same_crs(Grid.of(image).crs, Grid.of(result).crs) and not is_the_map else None


def _is_image(raster: Raster) -> bool:
    if isinstance(raster, xr.DataArray):
        return bool({"band", "wavelength"} & set(raster.dims)) and Legend.of(raster) is None
    named = Bands.named([str(name) for name in raster.data_vars]).recognised()
    return named.find("red") is not None


def _layers(raster: Raster, bands: Sequence[str | int] | None) -> list[Shown]:
    grid = Grid.of(raster)
    if _is_image(raster):
        image = as_image(raster)
        name = str(image["band"].item()) if image.sizes["band"] == 1 else "image"
        return [Shown(name, image, grid, tuple(colouring.composite_bands(image, bands)))]
    raster = raster.assign_coords(grid.coords())
    variables = raster.data_vars.values() if isinstance(raster, xr.Dataset) else [raster]
    names = [data.name for data in variables]
    limited = next((name for name in ("fraction", "slope") if name in names), None)
    layers = []
    for data in sorted(variables, key=lambda data: data.name not in ANSWER_DIMS):
        if not {"y", "x"} <= set(data.dims) or data.dtype.kind not in "biuf":
            continue
        if len(set(data.dims) - {"time", "y", "x"}) > 1:
            raise InputError(f"'{data.name}' has the dimensions {data.dims}. Select a part of it.")
        covers = data.sizes.get("cover", 0) if data.name in LAYERS_OF_SHARES else 0
        measure = limited if data.name in ("lower", "upper") else data.name
        layers.append(Shown(str(data.name or "values"), data, grid, tuple(range(covers)), measure))
    return layers
