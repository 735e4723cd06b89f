"""Sentinel-2 Level-2A in ESA's SAFE layout."""

import re
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

import numpy as np

from fracdask.cube.decoding import BandCoding
from fracdask.cube.sensors import SENSORS
from fracdask.errors import InputError
from fracdask.io.file_names import date_in
from fracdask.io.locations import name_of, read_bytes, unreadable
from fracdask.io.products.assembling import product_scene, sensor_bands
from fracdask.io.scenes import QualityRule, Scene

METADATA = re.compile(r"MTD_MSIL2A\.xml")
BAND_FILE = re.compile(r"(?:^|_)(B\d\d|B8A|SCL)(?:_(\d0)m)?\.(?:jp2|tiff?)$", re.IGNORECASE)

_BANDS = list(SENSORS["sentinel-2"])
_USUAL = [name for name, band in SENSORS["sentinel-2"].items() if band.resolution <= 20]
_SCL = QualityRule(
    "missing, saturated, shadow, cloud and cirrus (SCL 0, 1, 3, 8, 9, 10)", (0, 1, 3, 8, 9, 10)
)


def baseline_offset(baseline: str) -> float:
    """Give the offset in stored numbers that a processing baseline such as '05.09' has."""
    return -1000.0 if float(baseline) >= 4 else 0.0


def scene_of(
    files: Mapping[str, str],
    codings: Mapping[str, tuple[float, float]],
    date: np.datetime64 | None,
    crs: Any,
) -> Scene:
    """Open a tile from the file of each band and of SCL, and each band's scale and offset."""
    names = [name for name in _BANDS if name in files]
    return product_scene(
        "Sentinel-2",
        "sentinel-2",
        sensor_bands("sentinel-2", names),
        {files[name]: BandCoding((0, 65535), *codings[name]) for name in names},
        usual=_USUAL,
        date=date,
        tile="",
        quality=(files.get("SCL"), _SCL),
        crs=crs,
    )


def find(files: list[str], crs: Any) -> list[Scene]:
    """Open every product whose metadata file is among ``files``."""
    return [_open(path, files, crs) for path in files if METADATA.fullmatch(name_of(path))]


def listed_files(metadata: str) -> list[str]:
    """List a product's files from its metadata, where its folder cannot be listed."""
    folder = metadata.rpartition("/")[0]
    return [f"{folder}/{entry.text}.jp2" for entry in _parse(metadata).iterfind(".//{*}IMAGE_FILE")]


def _parse(metadata: str) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(read_bytes(metadata))
    except ElementTree.ParseError as error:
        raise unreadable(metadata, error) from None


def _open(metadata: str, files: list[str], crs: Any) -> Scene:
    folder, root = metadata.rpartition("/")[0], _parse(metadata)
    found = [
        (int(match[2] or 0), match[1].upper(), path)
        for path in files
        if path.startswith(f"{folder}/") and "/QI_DATA/" not in path
        if (match := BAND_FILE.search(name_of(path)))
    ]
    finest = {name: path for _, name, path in sorted(found, reverse=True)}
    if not finest.keys() & set(_BANDS):
        raise InputError(f"{folder} has Sentinel-2 metadata but no band files. Fetch it again.")
    offsets = {
        _BANDS[int(entry.attrib["band_id"])]: float(entry.text or 0)
        for entry in root.iterfind(".//{*}BOA_ADD_OFFSET")
    }
    baseline = root.findtext(".//{*}PROCESSING_BASELINE")
    if not (offsets or baseline):
        raise InputError(f"{metadata} gives no processing baseline. Fetch it again.")
    usual = baseline_offset(baseline) if baseline else next(iter(offsets.values()))
    divisor = float(root.findtext(".//{*}BOA_QUANTIFICATION_VALUE") or 10_000)
    codings = {name: (1 / divisor, offsets.get(name, usual) / divisor) for name in _BANDS}
    described = f"{name_of(found[0][2])} {name_of(folder)}"
    date = date_in(root.findtext(".//{*}PRODUCT_START_TIME") or described)
    return scene_of(finest, codings, date, crs)
