"""Sentinel-2 Level-1C and Level-2A, in ESA's SAFE layout and as STAC items."""

import functools
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from fracdask.cube.crs import CrsLike
from fracdask.cube.dates import date_in
from fracdask.cube.decoding import BandCoding
from fracdask.cube.quality import SCL, binary
from fracdask.cube.sensors import SENSORS
from fracdask.engine.windows import whole_window
from fracdask.errors import InputError, notify
from fracdask.io.gdal import read_patiently
from fracdask.io.imagery.acquisitions import instant_in
from fracdask.io.imagery.scenes import Part, Scene
from fracdask.io.paths import files_under, name_of
from fracdask.io.products.assembling import (
    Product,
    QualityFile,
    product_scene,
    read_xml,
    sensor_bands,
    sibling,
)
from fracdask.io.products.stac import Asset, Item, band_facts, known_assets

_METADATA = re.compile(r"MTD_MSIL(?:2A|1C)\.xml")
_BAND_FILE = re.compile(r"(?:^|_)(B\d\d|B8A|SCL)(?:_(\d0)m)?\.(?:jp2|tiff?)$", re.IGNORECASE)
_CLASSI = "MSK_CLASSI_B00.jp2"  # Level-1C's mask from baseline 04.00, with a band for each flag

_BANDS = list(SENSORS["sentinel-2"])
_USUAL = [name for name, band in SENSORS["sentinel-2"].items() if band.resolution <= 20]
_OFFSET = 1000  # in stored numbers, from baseline 04.00
_DARKEST = ("B12", "B04", "B11", "B08", "B8A")  # where water, shade or leaves are nearly black


def _scene_of(
    files: Mapping[str, str],
    codings: Mapping[str, tuple[float, float]],
    date: np.datetime64 | None,
    surface: bool,
    crs: CrsLike,
) -> Scene:
    """Open a tile from the file of each band and of its mask, and each band's scale and offset."""
    names = [name for name in _BANDS if name in files]
    flags = enumerate(("cloud", "cirrus", "snow"))
    classified: list[QualityFile] = [
        (files.get(_CLASSI), binary(f"MSK_CLASSI band {i + 1}", flag), i) for i, flag in flags
    ]
    return product_scene(
        f"Sentinel-2 {'L2A' if surface else 'L1C'}",
        "sentinel-2",
        sensor_bands("sentinel-2", names),
        {files[name]: BandCoding((0, 65535), *codings[name]) for name in names},
        usual=_USUAL,
        date=date,
        tile="",
        quality=[(files.get("SCL"), SCL)] if surface else classified,
        crs=crs,
        measures=f"{'surface' if surface else 'top-of-atmosphere'} reflectance",
    )


def _find(files: list[str], crs: CrsLike) -> list[Scene]:
    """Open every product whose metadata file is among ``files``."""
    return [_open(path, files, crs) for path in files if _METADATA.fullmatch(name_of(path))]


def _claim(files: list[str]) -> list[str]:
    """Claim several band files that all lie in products on disk, with their metadata and masks."""
    inside = all("/GRANULE/" in path and "/IMG_DATA/" in path for path in files)
    bands = {m[1].upper() for path in files if (m := _BAND_FILE.search(name_of(path)))}
    if len(files) < 2 or not inside or not bands - {"SCL"}:
        return []
    roots = [Path(root) for root in dict.fromkeys(p.partition("/GRANULE/")[0] for p in files)]
    metadata = [str(path) for root in roots for path in root.glob("MTD_MSIL*.xml")]
    if len(metadata) != len(roots):
        return []
    beside = (path for root in roots for path in files_under(str(root)))
    return [*files, *metadata, *(p for p in beside if re.search(f"_SCL_|{_CLASSI}", name_of(p)))]


def _files_of(metadata: str, listed: list[str] | None) -> list[str]:
    if listed is not None:
        return listed
    root = read_xml(metadata)
    names = [f"{entry.text}.jp2" for entry in root.iterfind(".//{*}IMAGE_FILE")]
    if names and root.find(".//{*}RADIO_ADD_OFFSET") is not None:
        names.append(f"{names[0].partition('/IMG_DATA/')[0]}/QI_DATA/{_CLASSI}")
    return [metadata, *(sibling(metadata, name) for name in names)]


def _open(metadata: str, files: list[str], crs: CrsLike) -> Scene:
    folder, root = sibling(metadata, "").partition("?")[0].rstrip("/"), read_xml(metadata)
    files = [path for path in files if path.startswith(f"{folder}/")]
    found = [
        (int(match[2] or 0), match[1].upper(), path)
        for path in files
        if "/QI_DATA/" not in path and (match := _BAND_FILE.search(name_of(path)))
    ]
    finest = {name: path for _, name, path in sorted(found, reverse=True)}
    if not finest.keys() & set(_BANDS):
        raise InputError(f"{folder} has Sentinel-2 metadata but no band files. Fetch it again.")
    finest |= {name_of(path): path for path in files if name_of(path) == _CLASSI}
    surface = "2A" in name_of(metadata)
    offsets = {
        _BANDS[int(entry.attrib["band_id"])]: float(entry.text or 0)
        for entry in root.iterfind(f".//{{*}}{'BOA' if surface else 'RADIO'}_ADD_OFFSET")
    }
    baseline = root.findtext(".//{*}PROCESSING_BASELINE")
    if not (offsets or baseline):
        raise InputError(f"{folder} gives no processing baseline in its metadata. Fetch it again.")
    usual = _baseline_offset(baseline) if baseline else next(iter(offsets.values()))
    divisor = root.findtext(f".//{{*}}{'BOA_' if surface else ''}QUANTIFICATION_VALUE") or 10_000
    scale = 1 / float(divisor)
    codings = {name: (scale, offsets.get(name, usual) / float(divisor)) for name in _BANDS}
    start = root.findtext(".//{*}PRODUCT_START_TIME") or f"{name_of(found[0][2])} {name_of(folder)}"
    strip = re.search(r"/GRANULE/\w+_(\d{8}T\d{6})/", found[0][2])
    return replace(
        _scene_of(finest, codings, date_in(start), surface, crs),
        instant=instant_in(start),
        acquisition=strip[1] if strip else "",
        processed=f"{baseline} {root.findtext('.//{*}GENERATION_TIME')}",
    )


def _baseline_offset(baseline: str) -> float:
    """Return the offset in stored numbers that a processing baseline such as '05.09' has."""
    return -_OFFSET if float(baseline) >= 4 else 0.0


def _fact(item: Item, name: str) -> object:
    """Read a property under any catalogue's prefix."""
    keys = (f"{prefix}:{name}" for prefix in ("s2", "sentinel", "earthsearch"))
    return next((item.properties[key] for key in keys if key in item.properties), None)


def _from_item(item: Item, crs: CrsLike) -> Scene | None:
    if not re.search("sentinel[- ]2", item.platform) or item.id.startswith("HLS"):
        return None
    if not (found := known_assets(item, "sentinel-2", "SCL")):
        return None
    product = f"{_fact(item, 'product_uri') or _fact(item, 'product_id')} {item.id}"
    in_name = re.search(r"_N(\d\d)(\d\d)_", product)
    baseline = _fact(item, "processing_baseline") or (in_name and in_name.expand(r"\1.\2"))
    baseline = str(baseline or item.properties.get("processing:version") or "")
    removed = _fact(item, "boa_offset_applied")
    bands = {name: asset for name, asset in found.items() if name != "SCL"}
    codings = {name: _item_coding(asset, baseline, removed) for name, asset in bands.items()}
    scene = _scene_of(item.located(found), codings, None, "L1C" not in product, crs)
    settle = None
    if any(np.isnan(offset) for _, offset in codings.values()):
        settle = functools.partial(_offset_by_pixels, item.id, "gives no offset and no baseline")
    elif removed is False and any(_is_converted(bands[n]) and c[1] for n, c in codings.items()):
        settle = functools.partial(
            _offset_by_pixels, item.id, "says that its offset is still in, which is often untrue"
        )
    strip = re.search(r"_S(\d{8}T\d{6})", str(_fact(item, "datastrip_id")))
    made = _fact(item, "generation_time") or item.properties.get("created")
    return replace(
        scene,
        settle_offset=settle,
        acquisition=strip[1] if strip else "",
        processed=f"{baseline} {made} {_fact(item, 'sequence')}",
    )


def _is_converted(asset: Asset) -> bool:
    """Tell Earth Search's own COGs from ESA's originals, which it lists beside them."""
    return not asset["key"].endswith("-jp2")


def _item_coding(asset: Asset, baseline: str, removed: object) -> tuple[float, float]:
    """Return a band's scale, and its offset or NaN."""
    band = band_facts(asset)[0]
    scale = float(band.get("scale", 1e-4))
    if removed and _is_converted(asset):  # Earth Search lists the offset also where it is gone
        return scale, 0.0
    if "offset" in band:
        return scale, float(band["offset"])
    return scale, _baseline_offset(baseline) * scale if baseline else np.nan


def _offset_by_pixels(identifier: str, doubt: str, scene: Scene) -> Scene:
    """Decide on the offset by the darkest values of whole assets, whatever is read of them.

    With the offset in, black is 1,000: hardly a pixel is far under it, and some are just over it.
    """
    names = [name for name in _DARKEST if name in scene.bands.names][:2] or scene.bands.names[:2]
    parts = scene.take(scene.bands.select(names, identifier)).parts
    floors = np.array([_darkest(part) for part in parts])
    if (floors[:, 1] < 0.7 * _OFFSET).any():
        offset = 0.0
    elif 0.85 * _OFFSET < floors[:, 0].min() < 1.3 * _OFFSET:
        offset = -_OFFSET
    else:
        raise InputError(
            f"The STAC item {identifier} {doubt}, and its pixels do not tell. Give offset=-0.1 "
            "(--offset) if they hold the 1,000 that ESA adds from baseline 04.00, or else offset=0."
        )
    notify(f"{identifier}: it {doubt}; by its pixels the offset is {offset / 10_000:g}.")
    return scene.recoded(lambda coding: replace(coding, offset=offset * coding.scale))


def _darkest(part: Part) -> np.ndarray:
    """Return the stored numbers under which a thousandth and a hundredth of an asset lie."""
    coarse = part.coarsened(-(-max(part.grid.shape) // 1400))
    values = read_patiently(
        lambda window: coarse.stored(slice(0, 1), window)[0], whole_window(coarse.grid.shape)
    )
    values = values[(values > 0) & (values < 65535)]
    return np.quantile(values, (0.001, 0.01)) if values.size else np.full(2, np.nan)


PRODUCT = Product(
    _BAND_FILE, _find, claim=_claim, metadata=_METADATA, files_of=_files_of, from_item=_from_item
)
