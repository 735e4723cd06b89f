"""What all products share: band files and a quality layer become one scene."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from fracdask.cube.bands import Bands
from fracdask.cube.crs import CrsLike
from fracdask.cube.decoding import HUGE, BandCoding
from fracdask.cube.probe import probe_windows
from fracdask.cube.quality import QualityRule
from fracdask.cube.sensors import SENSORS
from fracdask.engine.windows import whole_window
from fracdask.errors import InputError, listing, notify
from fracdask.io.imagery.gdal_scenes import each_file, raster_scene
from fracdask.io.imagery.scenes import Quality, Scene
from fracdask.io.paths import name_of, read_bytes, unreadable
from fracdask.io.products.bandpass import like_oli
from fracdask.io.products.stac import Item
from fracdask.io.remote import is_remote, split_query

_SHARED_COLOURS = ("blue", "green", "red", "nir", "swir1", "swir2")


@dataclass(frozen=True)
class Product:
    """How to recognise a provider's product, and to open it.

    Attributes
    ----------
    band_file : re.Pattern
        Is found in the names of its band files.
    find : callable
        ``find(files, crs)`` opens every scene of the product among the files of a folder.
    claim : callable
        ``claim(files)`` chooses, among files that were named one by one, those that open as the
        product, and adds the quality layers and metadata that lie beside them.
        The others open as plain rasters.
    metadata : re.Pattern, optional
        Matches the name of the file that stands for a scene.
    files_of : callable
        ``files_of(metadata, listed)`` names that scene's files. ``listed`` are those in its
        folder, or None on a server that lists nothing.
    beside : callable
        ``beside(folder, files)`` names files outside a folder that belong to those in it.
    from_item : callable
        ``from_item(item, crs)`` opens a STAC item, or returns None if it is of another product.
        An item whose assets have the product's own names needs only ``find``.
    """

    band_file: re.Pattern[str]
    find: Callable[[list[str], CrsLike], list[Scene]]
    claim: Callable[[list[str]], list[str]] = lambda files: []
    metadata: re.Pattern[str] | None = None
    files_of: Callable[[str, list[str] | None], list[str]] = lambda _, listed: listed or []
    beside: Callable[[str, list[str]], list[str]] = lambda folder, files: []
    from_item: Callable[[Item, CrsLike], Scene | None] = lambda item, crs: None


# A file, or None if it is missing, its meaning, and the position of the band in it if not 0.
QualityFile = tuple[str | None, QualityRule] | tuple[str | None, QualityRule, int]


def named(files: Iterable[str], form: re.Pattern[str]) -> list[tuple[re.Match[str], str]]:
    """Pick the files whose whole names have a form, each with its match."""
    return [(match, path) for path in files if (match := form.fullmatch(name_of(path)))]


def neighbours(files: Iterable[str]) -> list[str]:
    """List the folders on disk that some files lie in."""
    folders = {Path(path).parent for path in files if not is_remote(path)}
    return sorted(str(path) for folder in folders for path in folder.glob("*"))


def claim_all(files: list[str], form: re.Pattern[str], companions: str) -> list[str]:
    """Claim several files if all have a product's form, with the ``companions`` beside them."""
    matches = named(files, form)
    if len(matches) < max(len(files), 2) or all(re.search(companions, m[0]) for m, _ in matches):
        return []
    beside = (path for m, path in named(neighbours(files), form) if re.search(companions, m[0]))
    return list(dict.fromkeys([*files, *beside]))


def sibling(path: str, relative: str) -> str:
    """Locate a file from the folder of another, under the signature of its address."""
    address, query = split_query(path)
    return f"{address.rpartition('/')[0]}/{relative}{query}"


def read_xml(path: str) -> ElementTree.Element:
    """Parse a product's metadata."""
    try:
        return ElementTree.fromstring(read_bytes(path))
    except ElementTree.ParseError as error:
        raise unreadable(path, error) from None


def product_scene(
    product: str,
    sensor: str,
    bands: Bands,
    files: Mapping[str, BandCoding | list[BandCoding]],
    *,
    usual: Sequence[str],
    date: np.datetime64 | None,
    tile: str,
    quality: Sequence[QualityFile] | None,
    crs: CrsLike,
    measures: str = "surface reflectance",
    opener: Callable[[str], Scene] | None = None,
) -> Scene:
    """Open ``files``, which hold ``bands`` in order, each decoded as the product prescribes.

    The first ``quality`` layer is the one that flags cloud. ``opener`` is for other layers than
    GDAL's rasters.
    """
    paths = list(dict.fromkeys([*files, *(layer[0] for layer in quality or () if layer[0])]))
    scenes = each_file(opener or (lambda path: raster_scene(path, crs, alone=True)), paths, paths)
    opened = dict(zip(paths, scenes, strict=True))
    if (count := sum(len(opened[path].bands) for path in files)) != len(bands):
        raise InputError(
            f"{paths[0]} is named as {product}, which has {len(bands)} bands, but it has "
            f"{count}. Rename it to open it as a plain raster."
        )
    scenes = [_as_prescribed(opened[path], coding) for path, coding in files.items()]
    layers = []
    for path, rule, *position in quality or ():
        if path and sum(position) >= len(opened[path].bands):
            raise InputError(f"{path} lacks {rule.layer}. Fetch it again.")
        if path:
            layers.append((opened[path].take(position or [0]).parts[0], rule))
    if quality and not quality[0][0]:
        notify(f"{scenes[0].source}: found no quality layer beside it, so clouds are not masked.")
    lacking = [name for name in usual if name not in bands.names]
    return Scene.joined(
        scenes,
        bands=bands,
        times=() if date is None else (date.astype("M8[D]").astype("M8[ns]"),),
        quality=Quality(tuple(layers)) if layers else None,
        instant=None,
        measures=measures,
        usual=tuple(i for i, name in enumerate(bands.names) if name in usual) or None,
        sensor=sensor,
        tile=tile,
        notes=(f"product: {product}",),
        left_out=(f"bands that have no file: {listing(lacking)}",) if lacking else (),
    )


def _as_prescribed(scene: Scene, codings: BandCoding | list[BandCoding]) -> Scene:
    """Use the product's coding in place of the file's, so that nothing is applied twice."""
    codings = codings if isinstance(codings, list) else [codings] * len(scene.bands)
    if scene.parts[0].dtype.kind == "f" and codings[0].scale != 1 and _already_scaled(scene):
        return scene
    each = iter(codings)

    def change(stored: BandCoding) -> BandCoding:
        coding = next(each)
        if coding.nodata is None:
            return replace(coding, nodata=stored.nodata)
        return replace(
            coding, nodata=tuple(dict.fromkeys((*coding.nodata, *(stored.nodata or ()))))
        )

    return scene.recoded(change)


def _already_scaled(scene: Scene) -> bool:
    """Tell converted values from a product's whole numbers that were only saved as floats."""
    part = scene.parts[0].take([0])
    coarse = part.coarsened(-(-max(part.grid.shape) // 256))
    whole = whole_window(coarse.grid.shape)
    for reader, window in (*((part, w) for w in probe_windows(part.grid.shape)), (coarse, whole)):
        values = reader.stored(slice(0, 1), window)[0]
        values = values[(values != 0) & ~np.isin(values, part.codings[0].fills(values.dtype))]
        if (values := values[abs(values) < HUGE]).size:
            return bool((values != np.round(values)).any())
    return False


def sensor_bands(sensor: str, names: Sequence[str]) -> Bands:
    """Describe some of a sensor's bands."""
    table = Bands.of_sensor(sensor)
    return table.take(table.select(names, sensor)).renamed(names)


def harmonised(scenes: list[Scene], source: str) -> list[Scene]:
    """Reduce the products of different sensors to the colours that they share, and match those."""
    if len(kinds := {scene.measures: scene for scene in scenes if scene.measures}) > 1:
        found = " and ".join(f"{kind} ({name_of(scene.source)})" for kind, scene in kinds.items())
        raise InputError(f"{source} holds {found}, which do not compare. Open one kind at a time.")
    if any(scene.sensor is None for scene in scenes):
        return scenes
    tables = [SENSORS.get(str(scene.sensor), scene.sensor) for scene in scenes]
    if all(table == tables[0] for table in tables):
        return scenes

    def position(scene: Scene, colour: str) -> int | None:
        narrow = scene.bands.find("nir08") if colour == "nir" else None
        return scene.bands.find(colour) if narrow is None else narrow

    colours = [c for c in _SHARED_COLOURS if all(position(s, c) is not None for s in scenes)]
    if not colours:
        return scenes
    notify(f"{source} is from several sensors; kept the bands they share: {listing(colours)}.")
    taken = [scene.take([position(scene, c) or 0 for c in colours]) for scene in scenes]
    if any(str(scene.sensor).startswith("landsat") for scene in scenes):
        taken = [like_oli(scene) for scene in taken]
    coarsest = np.max([scene.bands.resolution for scene in taken], axis=0)
    bands = replace(taken[0].bands, resolution=coarsest).renamed(colours)
    return [replace(scene, bands=bands) for scene in taken]
