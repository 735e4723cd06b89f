"""One way in for reference of any kind: files or objects in, samples out."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import xarray as xr

from fracdask.cube.class_mosaics import mosaic, why_apart
from fracdask.cube.grid import Grid, Raster, source_of
from fracdask.cube.images import as_image
from fracdask.cube.maps import answer_of
from fracdask.cube.probe import drop_empty_bands
from fracdask.errors import InputError, listing, require_choice
from fracdask.io.reference_files import is_raster, open_reference
from fracdask.reference.aggregation import as_reference_map
from fracdask.reference.fields import listed
from fracdask.reference.joining import as_fractions, as_labels, joined
from fracdask.reference.outlines import named_sources, open_named
from fracdask.reference.routes import Router


def reference_samples(image: Raster, reference: Any, **options: Any) -> xr.Dataset:
    """Open reference of any kind, bring it to the image's pixels, and sample the image there.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Dataset
        The features.
    reference : path, object, or several
        Class maps, fraction rasters, polygons, lines, points, tables or samples. A mapping, or a
        text such as ``"roof=buildings.gpkg"``, gives the one cover of a source.
    answer : {"fraction", "label"}, optional
        What classes become. By default areas give fractions, and points labels.
    time : optional
        As in `sample`, or one year or date for each source.
    nodata, crs : optional
        Of the reference, as in `open_classes`.
    x, y : str, optional
        The columns of a table that hold the place.
    field, label, fraction, quantity, classes, group, width, n, seed : optional
        As in `sample`. For a raster, ``fraction`` or ``quantity`` chooses or names its bands.
    background, within, precedence, min_coverage : optional
        As in `aggregate`.

    Returns
    -------
    xarray.Dataset
        Samples.
    """
    router = Router(drop_empty_bands(as_image(image)), **options)
    require_choice("answer", router.answer, ("fraction", "label", None))
    sources = named_sources(reference)
    parts: list[xr.Dataset] = []
    areas, lone_covers = defaultdict(list), defaultdict(list)
    tiled: list[tuple[int, Any, list[xr.DataArray]]] = []
    for (cover, source), time in zip(sources, _times(router.time, len(sources)), strict=True):
        opened = router.open(cover, source)
        if isinstance(opened, xr.Dataset) and opened.sizes.get("cover") == 1 and "x" in opened.dims:
            lone_covers[time].append(opened)
        elif isinstance(opened, xr.Dataset) and _is_undated_class_map(opened):
            tile = opened["label"]
            mates = (t for _, when, t in tiled if when == time and not why_apart(tile, t))
            if (tiles := next(mates, None)) is None:
                tiled.append((len(parts) + len(tiled), time, [tile]))
            else:
                tiles.append(tile)
        elif router.has_classed_areas(opened):
            for own_time, frame in router.by_time(opened, time):
                areas[own_time].append(frame)
        else:
            parts.append(router.sample_one(opened, time))
    for position, time, tiles in tiled:  # joined, or the pixels on their seams would be lost
        class_map = as_reference_map(mosaic(tiles[::-1]))
        parts.insert(position, router.sample_one(class_map, time))
    parts += [router.sample_one(one, t) for t, maps in lone_covers.items() for one in _merged(maps)]
    parts += [router.sample_areas(frames, time) for time, frames in areas.items()]
    answers = {router.answer, *map(answer_of, parts)}
    if "fraction" in answers and router.answer != "label":
        parts = [as_fractions(part) if "label" in part else part for part in parts]
    elif router.answer == "label":
        parts = [as_labels(part) if "fraction" in part else part for part in parts]
    return joined(parts, router.n, router.seed)


def open_for_aggregate(files: Sequence[str], crs: Any = None, **reading: Any) -> Any:
    """Open a raster, the tiles of a class map, or vector files, for `aggregate`."""
    sources = named_sources(files)
    if not any(is_raster(path) for _, path in sources):
        return [open_named(cover, path, crs) for cover, path in sources]
    if not all(is_raster(path) for _, path in sources):
        raise InputError("Rasters and vectors cannot be aggregated together. Give one kind.")
    return [
        open_reference(path, crs=crs, min_coverage=0, **{"fraction": listed(cover), **reading})
        for cover, path in sources
    ]


def _is_undated_class_map(source: xr.Dataset) -> bool:
    return "label" in source and "x" in source.dims and "time" not in source.coords


def _times(time: Any, count: int) -> list[Any]:
    """Give each source its ``time``: a list of years or dates has one for each."""
    times = listed(time)
    if len(times) < 2 or not all(str(own)[:4].isdecimal() for own in times):
        return [tuple(times) if len(times) > 1 else next(iter(times), None)] * count
    if len(times) != count:
        raise InputError(f"There are {len(times)} times for {count} sources. Give one for each.")
    return times


def _merged(maps: list[xr.Dataset]) -> list[xr.Dataset]:
    """Make one map of fraction rasters that each hold another cover of the same pixels."""
    covers = [own["cover"].item() for own in maps]
    same = all(Grid.of(own).matches(Grid.of(maps[0])) for own in maps)
    if len(maps) == 1 or len(set(covers)) < len(covers) or not same:
        return maps
    layer = xr.concat([own["fraction"] for own in maps], "cover", join="override")
    return [layer.to_dataset().assign_attrs(source=listing(map(source_of, maps)))]
