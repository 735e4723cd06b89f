"""STAC items, as files, dictionaries or pystac objects."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fracdask.cube.bands import Bands, band_key, to_nanometres
from fracdask.cube.decoding import BandCoding
from fracdask.errors import InputError
from fracdask.io.file_names import date_in
from fracdask.io.locations import is_remote, read_bytes
from fracdask.io.products import landsat, sentinel2
from fracdask.io.raster_scenes import raster_scene
from fracdask.io.scenes import Scene

Item = dict[str, Any]

_PICTURES = {"thumbnail", "overview", "visual", "metadata"}


def items_of(source: Any) -> list[Item] | None:
    """Give the items of a pystac object or a dictionary; None if it is neither."""
    if hasattr(source, "item_collection"):  # a search of pystac-client
        source = source.item_collection()
    if hasattr(source, "to_dict") and type(source).__module__.startswith("pystac"):
        source = source.to_dict(transform_hrefs=False)
    if not isinstance(source, Mapping):
        return None
    return [dict(item) for item in source.get("features", [source]) if "assets" in item]


def items_in(path: str) -> list[Item]:
    """Read the items of a JSON file, if it has any. Relative assets lie beside it."""
    try:
        items = items_of(json.loads(read_bytes(path))) or []
    except (json.JSONDecodeError, UnicodeDecodeError):
        return []
    return [
        {**item, "links": [{"rel": "self", "href": path}]} for item in items if "properties" in item
    ]


def scene_of(item: Item, crs: Any) -> Scene:
    """Open one item."""
    facts = item.get("properties", {})
    date = date_in(facts.get("datetime") or facts.get("start_datetime") or "")
    platform = f"{facts.get('platform', '')} {facts.get('constellation', '')}".lower()
    assets = dict(_rasters(item))
    if "sentinel-2" in platform and (found := _known_assets(assets, "sentinel-2", "SCL")):
        codings = {
            name: _sentinel2_coding(item, asset) for name, asset in found.items() if name != "SCL"
        }
        return sentinel2.scene_of(_paths(item, found), codings, date, crs)
    match = re.search(r"landsat[-_ ]([45789])", platform)
    if match and (found := _known_assets(assets, f"landsat-{match[1]}", "QA_PIXEL")):
        codings = {name: _scaling(_band_facts(asset)[0]) for name, asset in found.items()}
        tile = f"{facts.get('landsat:wrs_path', '')}{facts.get('landsat:wrs_row', '')}"
        return landsat.scene_of(
            f"landsat-{match[1]}", _paths(item, found), codings, date, tile, crs, "Landsat"
        )
    spectral = {key: asset for key, asset in assets.items() if "wavelength" in str(asset)}
    return _any_sensor(item, spectral or assets, date, crs)


def _rasters(item: Item) -> Iterator[tuple[str, Item]]:
    for key, asset in item["assets"].items():
        kind = asset.get("type") or asset["href"].partition("?")[0].rpartition(".")[2]
        if re.search("tif|jp2", kind.lower()) and not _PICTURES & {key, *asset.get("roles", ())}:
            yield key, asset


def _band_facts(asset: Item) -> list[Item]:
    """Merge what STAC 1.0 and 1.1 say about each band of an asset, without extensions' prefixes."""
    lists = [asset.get(key) or [] for key in ("eo:bands", "raster:bands", "bands")]
    merged = [
        {**asset, **{k: v for own in lists if i < len(own) for k, v in own[i].items()}}
        for i in range(max(1, *map(len, lists)))
    ]
    return [{key.rpartition(":")[2]: value for key, value in own.items()} for own in merged]


def _known_assets(assets: dict[str, Item], sensor: str, quality: str) -> dict[str, Item]:
    """Find the finest asset of each of a sensor's bands; of equals, the first."""
    table = Bands.of_sensor(sensor)
    found: dict[str, Item] = {}
    for key, asset in sorted(assets.items(), key=lambda pair: re.findall(r"_(\d0)m$", pair[0])):
        facts, key = _band_facts(asset), re.sub(r"_\d0m$", "", key)
        names = (key, facts[0].get("name"), facts[0].get("common_name"))
        positions = [i for name in names if name and (i := table.find(name)) is not None]
        if band_key(key) == band_key(quality):
            found.setdefault(quality, asset)
        elif positions and len(facts) == 1:
            found.setdefault(table.names[positions[0]], asset)
    return found if set(found) - {quality} else {}


def _paths(item: Item, assets: dict[str, Item]) -> dict[str, str]:
    """Locate assets. Of an item that was downloaded in part, only the local files count."""
    own = next((link["href"] for link in item.get("links", ()) if link["rel"] == "self"), "./item")
    folder = own.partition("?")[0].rpartition("/")[0] or "."
    paths = {}
    for name, asset in assets.items():
        href = asset["href"].removeprefix("file://")
        absolute = "://" in href or href.startswith("/")
        path = href if absolute else f"{folder}/{href.removeprefix('./')}"
        paths[name] = path if "://" in path else os.path.abspath(path)  # noqa: PTH100
    local = {
        name: path for name, path in paths.items() if not is_remote(path) and Path(path).exists()
    }
    return local if set(local) - {"SCL", "QA_PIXEL"} else paths


def _scaling(facts: Item) -> tuple[float, float]:
    return float(facts.get("scale", 1)), float(facts.get("offset", 0))


def _sentinel2_coding(item: Item, asset: Item) -> tuple[float, float]:
    facts, own = item["properties"], _band_facts(asset)[0]
    scale = float(own.get("scale", 1e-4))
    # Earth Search lists the offset also where it has removed it.
    if facts.get("earthsearch:boa_offset_applied") or facts.get("sentinel:boa_offset_applied"):
        return scale, 0.0
    if "offset" in own:
        return scale, float(own["offset"])
    named = re.search(r"_N(\d\d)(\d\d)_", f"{item.get('id')} {facts.get('s2:product_uri')}")
    baseline = facts.get("s2:processing_baseline") or (named and named.expand(r"\1.\2"))
    if not baseline:
        raise InputError(
            f"The STAC item {item.get('id')} gives neither an offset nor a processing baseline. "
            "Open its band files with scale=0.0001, and offset=-0.1 from baseline 04.00 on."
        )
    return scale, sentinel2.baseline_offset(baseline) * scale


def _any_sensor(item: Item, assets: dict[str, Item], date: np.datetime64 | None, crs: Any) -> Scene:
    if not assets:
        raise InputError(f"The STAC item {item.get('id')} has no GeoTIFF or JPEG 2000 asset.")
    scenes = [
        _described(raster_scene(path, crs), key, assets[key])
        for key, path in _paths(item, assets).items()
    ]
    return Scene.joined(
        scenes, times=(date,) if date else (), tile="", notes=("product: STAC item",)
    )


def _described(scene: Scene, key: str, asset: Item) -> Scene:
    """Put what an asset says about its bands in place of what its file says."""
    facts = _band_facts(asset)
    facts = facts if len(facts) == len(scene.bands) else [{}] * len(scene.bands)
    several = len(facts) > 1
    names = [own.get("name", f"{key}_{i}") if several else key for i, own in enumerate(facts, 1)]

    def listed(name: str) -> np.ndarray:
        return np.array([own.get(name, np.nan) for own in facts], np.float64)

    bands = Bands.named(
        names,
        wavelength=to_nanometres(listed("center_wavelength"), "um"),
        fwhm=to_nanometres(listed("full_width_half_max"), "um"),
        resolution=listed("gsd"),
    )
    each = iter(facts)

    def change(coding: BandCoding) -> BandCoding:
        own = next(each)
        nodata = (float(own["nodata"]),) if own.get("nodata") is not None else coding.nodata
        scale, offset = own.get("scale", coding.scale), own.get("offset", coding.offset)
        return replace(coding, nodata=nodata, scale=scale, offset=offset)

    return replace(scene.recoded(change), bands=bands)
