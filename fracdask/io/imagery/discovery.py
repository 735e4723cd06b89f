"""From files, globs, folders and products to scenes, and which are bands, dates or tiles."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fracdask.cube.axes import ROUNDING
from fracdask.cube.bands import band_key, numbered_names
from fracdask.cube.crs import CrsLike, same_crs
from fracdask.cube.grid import Grid
from fracdask.errors import InputError, listing, notify, plural
from fracdask.io.formats import format_of, suffixes_of
from fracdask.io.imagery.acquisitions import instant_in, newest_first, on_solar_days
from fracdask.io.imagery.cube_scenes import cube_scene, is_cube
from fracdask.io.imagery.file_names import band_in, dates_in_names, distinguishing_words, stem_of
from fracdask.io.imagery.gdal_scenes import bands_as_dates, each_file, raster_scene
from fracdask.io.imagery.scenes import Scene, grouped
from fracdask.io.paths import files_under, is_folder, locate, name_of, rasters_in, unreadable
from fracdask.io.products import stac
from fracdask.io.products.assembling import Product
from fracdask.io.products.registry import PRODUCTS
from fracdask.io.products.stac import Item
from fracdask.io.remote import is_bucket, is_remote

_IMAGE_FORMATS = ("geotiff", "raster", "netcdf")  # what a folder's images may be
_DELIVERY = re.compile(r"S2[A-D]_MSI|L[TECOM]0\d_|ENMAP|HLS\.")  # archives that hold a product


def find_scenes(source: Any, crs: CrsLike) -> list[Scene]:
    """Read the metadata of everything that ``source`` names, in its order."""
    many = isinstance(source, list | tuple)
    items = [stac.items_of(entry) for entry in (source if many else [source])]
    if items and None not in items:
        scenes = _from_items([item for found in items for item in found or ()], crs)
    else:
        scenes = _from_paths([locate(path) for path in rasters_in(source)], crs)
    if not scenes:
        raise InputError("There is nothing to open: the list of files or items is empty.")
    return scenes


def _from_items(items: list[Item], crs: CrsLike) -> list[Scene]:
    paths = [asset["href"] for item in items for asset in item.rasters.values()]
    return each_file(lambda item: _from_item(item, crs), items, paths)


def _from_item(item: Item, crs: CrsLike) -> Scene:
    """Open an item as its product, known by the item's own facts or by its files' names."""
    files = list(item.located(item.rasters or item.containers).values())
    for product in PRODUCTS.load_all():
        scene = product.from_item(item, crs)
        if scenes := [scene] if scene else product.find(files, crs):
            return item.dated(scenes[0])
    return item.dated(stac.any_sensor_scene(item, crs))


def _from_paths(paths: list[str], crs: CrsLike) -> list[Scene]:
    scenes: list[Scene] = []
    for product in PRODUCTS.load_all():
        if claimed := product.claim(paths):
            scenes += product.find(claimed, crs)
            taken = set(claimed)
            paths = [path for path in paths if path not in taken]
    patterns = [product.band_file for product in PRODUCTS.load_all()]
    loose = [path for path in paths if any(pattern.search(name_of(path)) for pattern in patterns)]
    if len(loose) > 1:
        notify(
            f"{name_of(loose[0])} and the other files are read one by one, without a product's "
            "scale, offset and cloud mask. For those, open the product by itself, and add "
            "other layers with fd.stack."
        )
    opened = each_file(lambda path: _from_path(path, crs), paths, paths)
    return scenes + [scene for found in opened for scene in found]


def _from_path(path: str, crs: CrsLike) -> list[Scene]:
    name = name_of(path)
    if is_cube(path):
        return [cube_scene(path, crs)]
    if is_folder(path):
        return _from_folder(path, crs)
    for product in PRODUCTS.load_all():
        if product.metadata and product.metadata.fullmatch(name):
            return _from_metadata(path, product, crs)
    if name.lower().endswith((".json", ".geojson")) and (items := stac.items_in(path)):
        return _from_items(items, crs)
    if name.lower().endswith(".hdr"):
        stem = path[: -len(".hdr")]
        beside = (stem + end for end in ("", *suffixes_of(*_IMAGE_FORMATS)))
        path = next((file for file in beside if Path(file).is_file()), path)
    return [raster_scene(path, crs)]


def _from_metadata(path: str, product: Product, crs: CrsLike) -> list[Scene]:
    if is_remote(path) and not is_bucket(path):
        listed = None
    elif is_remote(path) or Path(path).exists():
        listed = files_under(path.rpartition("/")[0])
    else:
        raise unreadable(path, "it is missing")
    if not (scenes := product.find(product.files_of(path, listed), crs)):
        raise InputError(f"{path} has no band files beside it. Keep a product's files together.")
    return scenes


def _from_folder(folder: str, crs: CrsLike) -> list[Scene]:
    files = files_under(folder)
    archives = [file for file in files if format_of(file) == "archive" and is_folder(file)]
    if any(format_of(file) in _IMAGE_FORMATS for file in files):
        archives = [archive for archive in archives if _DELIVERY.match(name_of(archive))]
    files += [file for archive in archives for file in files_under(archive)]
    files += [file for product in PRODUCTS.load_all() for file in product.beside(folder, files)]
    if scenes := [s for product in PRODUCTS.load_all() for s in product.find(files, crs)]:
        return scenes
    documents = (file for file in files if file.lower().endswith(".json") and "zarr" not in file)
    if items := [item for document in documents for item in stac.items_in(document)]:
        return _from_items(items, crs)
    rasters = [file for file in files if format_of(file) in _IMAGE_FORMATS]
    if not rasters:
        raise InputError(f"{folder} holds no product and no raster. Name the files, or a glob.")
    depth = min(file.count("/") for file in rasters)
    return _from_paths([file for file in rasters if file.count("/") == depth], crs)


Times = tuple[np.datetime64, ...]


def arrange(scenes: list[Scene], times: Times | None, source: str) -> tuple[list[Scene], bool]:
    """Return one scene for each footprint and date, in the order given, and whether there is time.

    Scenes that are not products (they have no ``tile``) are joined as bands where they share a
    footprint and a date.
    """
    places = _footprints(scenes)
    if times is None:
        scenes = on_solar_days(_dated_by_name(scenes))
        order = newest_first(scenes, places)
        scenes, places = [scenes[i] for i in order], [places[i] for i in order]
    else:
        scenes = _dated_as_given(scenes, times, source)
    dates = grouped(zip(places, scenes, strict=True), lambda pair: pair[0])
    series = times is not None or any(
        len({time for _, scene in pairs for time in scene.times}) > 1 for pairs in dates
    )
    if series and (undated := [scene.source for scene in scenes if not scene.times]):
        raise InputError(
            f"Found no date for {listing(undated, 3)}, while the other files have several. Give "
            "all with times= (--times), or add layers that never change with fd.stack."
        )
    days = sorted({str(time)[:10] for scene in scenes for time in scene.times})
    if not series and len(days) > 1:
        notify(
            f"{source}: files of different footprints and dates ({listing(days, 4)}) make one "
            "mosaic. For a series, pass their dates as times= (--times)."
        )
    keys = [
        (place, scene.times if series else (), i if scene.tile is not None else None)
        for i, (place, scene) in enumerate(zip(places, scenes, strict=True))
    ]
    groups = [[scenes[i] for i in group] for group in grouped(range(len(keys)), keys.__getitem__)]
    return _joined_as_bands([piece for group in groups for piece in _by_stamp(group)]), series


def _by_stamp(group: list[Scene]) -> list[list[Scene]]:
    """Split files of one place and day that give the same bands again, the latest stamp first.

    They are pieces or processings of one scene, told apart by a time or a sequence number.
    """
    if len(group) == 1 or not group[0].times or len({scene.times for scene in group}) > 1:
        return [group]

    def stamp(scene: Scene) -> tuple[str, ...]:
        form = r"\d{6,}" if scene.bands.numbered else r"\d{6,}|(?<=_)\d(?=_|$)"
        return tuple(re.findall(form, stem_of(scene.source)))

    pieces = sorted(grouped(group, stamp), key=lambda piece: stamp(piece[0]), reverse=True)
    names = {tuple(sorted(name for s in piece for name in s.bands.names)) for piece in pieces}
    words = {
        frozenset(re.sub(r"\d|S2[A-D]", "", stem_of(s.source)) for s in piece) for piece in pieces
    }
    return pieces if len(names) == len(words) == 1 else [group]


def _dated_by_name(scenes: list[Scene]) -> list[Scene]:
    if len(scenes) == 1:
        return scenes
    dates = dates_in_names([scene.source for scene in scenes])
    tagged = [scene.times for scene in scenes if scene.tile is None and len(scene.times) == 1]
    if len(tagged) == len(scenes) and len(set(tagged)) == 1 and len(set(dates) - {None}) > 1:
        scenes = [replace(s, times=(), instant=None) for s in scenes]  # one file's tags, in all
    return [
        scene
        if scene.times or date is None
        else replace(scene, times=(date,), instant=instant_in(name_of(scene.source)))
        for scene, date in zip(scenes, dates, strict=True)
    ]


def _dated_as_given(scenes: list[Scene], times: Times, source: str) -> list[Scene]:
    counts = {len(scene.times) for scene in scenes}
    if len(times) == len(scenes) and counts <= {0, 1}:
        return [replace(scene, times=(time,)) for scene, time in zip(scenes, times, strict=True)]
    if counts == {len(times)} or (len(times) == 1 and max(counts) <= 1):
        return [replace(scene, times=times) for scene in scenes]
    if counts <= {0, 1} and all(len(scene.bands) == len(times) for scene in scenes):
        return [bands_as_dates(scene, times) for scene in scenes]
    sizes = sorted({max(len(scene.times), 1) * len(scene.bands) for scene in scenes})
    raise InputError(
        f"times= (--times) has {len(times)} dates, and {source} has {len(scenes)} "
        f"{plural('file', len(scenes))} of {listing(sizes)} bands. Give a date for each file, or "
        "for each band."
    )


def _same_ground(first: Grid, second: Grid) -> bool:
    """Compare footprints; bands of different pixel sizes can only agree to the larger pixel."""
    small, large = sorted(abs(grid.transform.a) for grid in (first, second))
    slack = large * (1 - ROUNDING if large > 1.01 * small else 10 * ROUNDING)
    close = all(abs(a - b) <= slack for a, b in zip(first.bounds, second.bounds, strict=True))
    return close and (first.crs is second.crs or same_crs(first.crs, second.crs))


def _footprints(scenes: Sequence[Scene]) -> list[Any]:
    """Label each scene's place. Those of one Landsat path and row differ a little, and share it."""
    grids = [scene.grid for scene in scenes]
    corners = np.array([grid.bounds[:2] for grid in grids])
    tolerance = max(abs(grid.transform.a) for grid in grids)
    places: list[Any] = []
    for scene, corner in zip(scenes, corners, strict=True):
        near = np.flatnonzero((abs(corners - corner) <= tolerance).all(axis=1))
        places.append(scene.tile or next(i for i in near if _same_ground(grids[i], scene.grid)))
    return places


def _joined_as_bands(groups: list[list[Scene]]) -> list[Scene]:
    """Join each group, by the bands' own names if the groups agree on those, else by files'."""
    if len(groups) == len(groups[0]) == 1:
        return groups[0]
    for by_file in (False, True):
        names = [_band_names(group, by_file) for group in groups]
        if len({frozenset(map(band_key, band_names)) for band_names in names}) == 1:
            break
    else:
        if _only_repeats(groups):
            return [scene for group in groups for scene in group]
    joined = [Scene.joined(group) if len(group) > 1 else group[0] for group in groups]
    return [
        replace(scene, bands=scene.bands.renamed(band_names))
        for scene, band_names in zip(joined, names, strict=True)
    ]


def _only_repeats(groups: list[list[Scene]]) -> bool:
    """Tell tiles of which a few share a footprint from bands of which a few are missing."""
    lone = [group[0] for group in groups if len(group) == 1]
    if not lone or len({scene.bands.names for group in groups for scene in group}) > 1:
        return False
    crowded = (group for group in groups if len(group) > 1)
    words = {w for group in crowded for w in distinguishing_words([s.source for s in group])}
    return not all(any(f"_{w}_" in f"_{stem_of(s.source)}_" for w in words) for s in lone)


def _band_names(group: list[Scene], by_file: bool) -> list[str]:
    words = distinguishing_words([scene.source for scene in group])
    names: list[list[str]] = []
    for scene, word in zip(group, words, strict=True):
        word = f"band_{word}" if word.isdigit() else word
        scene_names, count = list(scene.bands.names), sum(map(len, names))
        if len(scene_names) == 1 and scene.tile is None and (by_file or scene.bands.numbered):
            scene_names = [
                band_in(stem_of(scene.source))
                or band_in(scene_names[0])
                or word
                or f"band_{count + 1}"
            ]
        elif count and scene.bands.numbered:
            scene_names = numbered_names(range(count + 1, count + len(scene_names) + 1))
        names.append(scene_names)
    flat = [name for scene_names in names for name in scene_names]
    if len(set(flat)) < len(flat):
        flat = [
            f"{word}_{name}" if len(scene_names) > 1 else band_in(word) or word
            for word, scene_names in zip(words, names, strict=True)
            for name in scene_names
        ]
    return flat if len(set(flat)) == len(flat) else numbered_names(range(1, len(flat) + 1))
