"""STAC items, as files, dictionaries or pystac objects."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import numpy as np

from fracdask.cube.bands import Bands, band_key, to_nanometres
from fracdask.cube.crs import CrsLike
from fracdask.cube.decoding import BandCoding
from fracdask.cube.quality import is_ancillary, rule_named
from fracdask.errors import InputError
from fracdask.io.imagery.gdal_scenes import each_file, raster_scene
from fracdask.io.imagery.scenes import Scene
from fracdask.io.paths import read_bytes
from fracdask.io.remote import is_remote, split_query

Asset = dict[str, Any]

_PICTURES = {"thumbnail", "overview", "visual", "metadata"}
_NOT_BANDS = {"cloud", "cloud-shadow", "snow-ice", "saturation", "data-mask", "water-mask"}
_ONE_PASS = np.timedelta64(12, "h")  # a longer period is a composite's


@dataclass(frozen=True)
class Item:
    """What fracdask uses of an item. ``start`` is its time in UTC, or the first of its period."""

    id: str
    properties: dict[str, Any]
    assets: dict[str, Asset]
    start: np.datetime64
    is_instant: bool
    longitude: float | None

    @classmethod
    def parsed(cls, document: Mapping[str, Any], href: str | None = None) -> Self:
        """Parse an item of any version. Relative assets lie beside ``href``, or its own link."""
        import pystac

        lacking = {"type": "Feature", "stac_version": "1.0.0", "id": "", "geometry": None}
        try:
            item = pystac.Item.from_dict({**lacking, **document}, href, migrate=False)
            first = item.datetime or item.common_metadata.start_datetime
            last = item.common_metadata.end_datetime
            if first is None:
                raise ValueError("it has no time")
        except (pystac.STACError, pystac.STACTypeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{href or document.get('id')} is no valid STAC item: {error}. Fetch "
                "it again, or open its files."
            ) from None
        assets = {
            key: {**asset.to_dict(), "href": _located(asset.href, asset.get_absolute_href())}
            for key, asset in item.assets.items()
        }
        start, end = (
            np.datetime64(int(_in_utc(t).timestamp()), "s") for t in (first, last or first)
        )
        is_instant = bool(end - start < _ONE_PASS and start != start.astype("M8[D]"))
        return cls(item.id, item.properties, assets, start, is_instant, _middle(item.bbox))

    @property
    def platform(self) -> str:
        """The platform and constellation, in lower case."""
        keys = ("platform", "eo:platform", "constellation")
        return " ".join(str(self.properties.get(key, "")) for key in keys).lower()

    def _of_kind(self, kinds: str) -> dict[str, Asset]:
        return {
            key: asset
            for key, asset in self.assets.items()
            if re.search(
                kinds, f"{asset.get('type')} {asset['href'].partition('?')[0][-5:]}".lower()
            )
            and not _PICTURES & {key, *asset.get("roles", ())}
        }

    @property
    def rasters(self) -> dict[str, Asset]:
        """The GeoTIFF and JPEG 2000 assets that are no pictures."""
        return self._of_kind("tif|jp2")

    @property
    def containers(self) -> dict[str, Asset]:
        """The HDF and NetCDF assets."""
        return self._of_kind(r"hdf|netcdf|\.(he?5|nc)$")

    def located(self, assets: Mapping[str, Asset]) -> dict[str, str]:
        """Give the assets' paths. Of an item that was downloaded in part, only local ones count."""
        paths = {name: asset["href"] for name, asset in assets.items()}
        local = {name for name, p in paths.items() if not is_remote(p) and Path(p).exists()}
        masks = {name for name in paths if rule_named(name)}
        return {n: p for n, p in paths.items() if n in local} if local - masks else paths

    def dated(self, scene: Scene) -> Scene:
        """Give a scene the item's time, which outranks that in its files' names."""
        return replace(
            scene,
            times=(self.start.astype("M8[D]").astype("M8[ns]"),),
            instant=self.start if self.is_instant else None,
            overpass=None,
            longitude=self.longitude,
        )


def _in_utc(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _located(href: str, resolved: str | None) -> str:
    """Keep a path on disk, which pystac would look for on the server that the item came from."""
    href = (href if href.startswith("/") else resolved or href).removeprefix("file://")
    return href if "://" in href or href.startswith("/vsi") else os.path.abspath(href)  # noqa: PTH100


def _middle(box: list[float] | None) -> float | None:
    """Return the longitude of a box's middle; None if it is the whole way round."""
    if not box or (width := (box[len(box) // 2] - box[0]) % 360) > 180 or not width:
        return None
    return (box[0] + width / 2 + 180) % 360 - 180


def items_of(source: Any, href: str | None = None) -> list[Item] | None:
    """Return the items of a pystac object or a dictionary; None if it is neither."""
    if hasattr(source, "item_collection"):  # a search of pystac-client
        source = source.item_collection()
    if hasattr(source, "to_dict") and type(source).__module__.startswith("pystac"):
        source = source.to_dict(transform_hrefs=False)
    if not isinstance(source, Mapping):
        return None
    documents = source.get("features", [source])
    return [Item.parsed(d, href) for d in documents if "assets" in d and "properties" in d]


def items_in(path: str) -> list[Item]:
    """Read the items of a JSON file, if it has any. Relative assets lie beside it."""
    try:
        document = json.loads(read_bytes(path))
    except (json.JSONDecodeError, UnicodeDecodeError):
        return []
    return items_of(document, split_query(path)[0]) or []


def band_facts(asset: Asset) -> list[dict[str, Any]]:
    """Merge what STAC 1.0 and 1.1 say about each band of an asset, without extensions' prefixes."""
    lists = [asset.get(key) or [] for key in ("eo:bands", "raster:bands", "bands")]
    # Before STAC 1.0, bands were positions in a list of the item's.
    lists = [[band if isinstance(band, dict) else {} for band in bands] for bands in lists]
    merged = [
        {**asset, **{k: v for bands in lists if i < len(bands) for k, v in bands[i].items()}}
        for i in range(max(1, *map(len, lists)))
    ]
    return [{key.rpartition(":")[2]: value for key, value in band.items()} for band in merged]


def known_assets(item: Item, sensor: str, *quality: str) -> dict[str, Asset]:
    """Find the finest asset of each of a sensor's bands, with its ``key``; of equals, the first."""
    table, layers = Bands.of_sensor(sensor), {band_key(name): name for name in quality}
    found: dict[str, Asset] = {}

    def rank(key: str) -> tuple[bool, list[str]]:
        return key.endswith("-jp2"), re.findall(r"_(\d0)m$", key)

    for key in sorted(assets := item.rasters, key=rank):
        asset, bare = {**assets[key], "key": key}, re.sub(r"(_\d0m|-jp2)$", "", key)
        facts = band_facts(asset)
        names = [bare, facts[0].get("name"), facts[0].get("common_name")]
        names += ["nir"] if bare == "nir08" else []  # Landsat 4 to 7 have no narrow one
        positions = [i for name in names if name and (i := table.find(name)) is not None]
        if band_key(bare) in layers:
            found.setdefault(layers[band_key(bare)], asset)
        elif positions and len(facts) == 1:
            found.setdefault(table.names[positions[0]], asset)
    return found if set(found) - set(quality) else {}


def any_sensor_scene(item: Item, crs: CrsLike) -> Scene:
    """Open an item of no known product, by what its assets say of their bands."""
    rasters = {
        key: asset
        for key, asset in item.rasters.items()
        if not is_ancillary(key) and not _NOT_BANDS & set(asset.get("roles", ()))
    }
    spectral = {
        key: asset
        for key, asset in rasters.items()
        if any("center_wavelength" in facts for facts in band_facts(asset))
    }
    if not (bands := spectral or rasters or item.rasters):
        raise InputError(f"The STAC item {item.id} has no GeoTIFF or JPEG 2000 asset.")
    assets = bands | {key: asset for key, asset in item.rasters.items() if rule_named(key)}
    paths = item.located(assets)
    scenes = each_file(
        lambda key: _described(raster_scene(paths[key], crs, alone=True), key, assets[key]),
        list(paths),
        list(paths.values()),
    )
    return Scene.joined(scenes, tile="", notes=("product: STAC item",))


def _described(scene: Scene, key: str, asset: Asset) -> Scene:
    """Put what an asset says about its bands in place of what its file says."""
    facts = band_facts(asset)
    facts = facts if len(facts) == len(scene.bands) else [{}] * len(scene.bands)
    several = len(facts) > 1
    names = [band.get("name", f"{key}_{i}") if several else key for i, band in enumerate(facts, 1)]

    def listed(name: str) -> np.ndarray:
        return np.array([band.get(name, np.nan) for band in facts], np.float64)

    bands = Bands.named(
        names,
        wavelength=to_nanometres(listed("center_wavelength"), "um"),
        fwhm=to_nanometres(listed("full_width_half_max"), "um"),
        resolution=listed("gsd"),
    )
    each = iter(facts)

    def change(coding: BandCoding) -> BandCoding:
        band = next(each)
        nodata = (float(band["nodata"]),) if band.get("nodata") is not None else coding.nodata
        scale, offset = band.get("scale", coding.scale), band.get("offset", coding.offset)
        return replace(coding, nodata=nodata, scale=scale, offset=offset)

    return replace(scene.recoded(change), bands=bands)
