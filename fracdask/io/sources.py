"""From whatever names some imagery (files, globs, folders, products) to scenes."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fracdask.errors import InputError, notify
from fracdask.io.cube_scenes import cube_scene, is_cube
from fracdask.io.locations import (
    expand,
    files_under,
    is_folder,
    is_remote,
    name_of,
    shown,
    unreadable,
)
from fracdask.io.products import force, landsat, modis, sentinel2, stac
from fracdask.io.raster import locate
from fracdask.io.raster_scenes import each_file, raster_scene
from fracdask.io.scenes import Scene

_RASTERS = (".tif", ".tiff", ".jp2", ".img", ".bsq", ".bil", ".bip", ".dat", ".nc")
_SIDE_FILES = (".aux.xml", ".ovr", ".msk", ".hdr", ".tfw", ".prj", ".qml", ".properties")


def describe_source(source: Any) -> str:
    """Name a source in messages."""
    if isinstance(source, str | os.PathLike):
        return shown(os.fspath(source))
    if isinstance(source, list | tuple) and source:
        return describe_source(source[0]) + f" and {len(source) - 1} more" * (len(source) > 1)
    return "The STAC input"


def find_scenes(source: Any, crs: Any) -> list[Scene]:
    """Read the metadata of everything that ``source`` names, in its order."""
    many = isinstance(source, list | tuple)
    items = [stac.items_of(entry) for entry in (source if many else [source])]
    if items and None not in items:
        scenes = [stac.scene_of(item, crs) for own in items for item in own or ()]
    else:
        scenes = _from_paths([locate(path) for path in rasters_in(source)], crs)
    if not scenes:
        raise InputError("There is nothing to open: the list of files or items is empty.")
    return scenes


def listed(source: Any) -> Any:
    """Make a list of a generator of paths or items, such as `pathlib.Path.glob` gives."""
    single = isinstance(source, str | dict | os.PathLike) or hasattr(source, "to_dict")
    return list(source) if isinstance(source, Iterable) and not single else source


def rasters_in(source: Any) -> list[str]:
    """List what paths and globs name, without the side files that a glob catches."""
    paths = expand(source)
    return [path for path in paths if not path.lower().endswith(_SIDE_FILES)] or paths


def _from_paths(paths: list[str], crs: Any) -> list[Scene]:
    if any(map(modis.is_reliability, paths)) and (scenes := modis.find(paths, crs)):
        return scenes
    if any(force.BAND_FILE.fullmatch(name_of(path)) for path in paths):
        paths = [path for path in paths if "_QAI." not in name_of(path)]
    named = (landsat.BAND_FILE, modis.BAND_FILE, sentinel2.BAND_FILE)
    loose = [p for p in paths if any(pattern.search(name_of(p)) for pattern in named)]
    if len(loose) > 1 and not all(map(modis.is_reliability, loose)):
        notify(
            f"{name_of(loose[0])} and the other files are read one by one, without a product's "
            "scale, offset and cloud mask. For those, open the product's folder or metadata file."
        )
    return [s for own in each_file(lambda path: _from_path(path, crs), paths, paths) for s in own]


def _from_path(path: str, crs: Any) -> list[Scene]:
    name = name_of(path)
    if is_cube(path):
        return [cube_scene(path, crs)]
    if is_folder(path):
        return _from_folder(path, crs)
    for product in (landsat, sentinel2):
        if product.METADATA.fullmatch(name):
            return _from_metadata(path, product, crs)
    if name.lower().endswith((".json", ".geojson")) and (items := stac.items_in(path)):
        return [stac.scene_of(item, crs) for item in items]
    if name.lower().endswith(".hdr"):
        stem = path[: -len(".hdr")]
        path = next((stem + end for end in ("", *_RASTERS) if Path(stem + end).is_file()), path)
    return force.find([path], crs) or [raster_scene(path, crs)]


def _from_metadata(path: str, product: Any, crs: Any) -> list[Scene]:
    if is_remote(path) and not path.startswith("s3://"):
        files = [path, *product.listed_files(path)]
    elif is_remote(path) or Path(path).exists():
        files = files_under(path.rpartition("/")[0])
    else:
        raise unreadable(path, "it is missing")
    if product is landsat:
        files = [file for file in files if name_of(file).startswith(name_of(path).split("_MTL")[0])]
    if not (scenes := product.find(files, crs)):
        raise InputError(f"{path} has no band files beside it. Keep a product's files together.")
    return scenes


def _from_folder(folder: str, crs: Any) -> list[Scene]:
    files = files_under(folder)
    if (
        Path(folder).is_dir()
        and files
        and all(modis.BAND_FILE.fullmatch(name_of(f)) for f in files)
    ):
        beside = [str(own) for own in Path(folder).parent.glob("*reliability*") if own.is_dir()]
        files += [file for own in beside if own != folder for file in files_under(own)]
    if scenes := [
        s for product in (sentinel2, landsat, force, modis) for s in product.find(files, crs)
    ]:
        return scenes
    documents = (file for file in files if file.lower().endswith(".json") and "zarr" not in file)
    if items := [item for document in documents for item in stac.items_in(document)]:
        return [stac.scene_of(item, crs) for item in items]
    rasters = [file for file in files if file.lower().endswith(_RASTERS)]
    if not rasters:
        raise InputError(f"{folder} holds no product and no raster. Name the files, or a glob.")
    depth = min(file.count("/") for file in rasters)
    return _from_paths([file for file in rasters if file.count("/") == depth], crs)
