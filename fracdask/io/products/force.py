"""Level-2 analysis-ready data from FORCE."""

import re
from pathlib import Path

from fracdask.cube.crs import CrsLike
from fracdask.cube.dates import date_in
from fracdask.cube.decoding import BandCoding
from fracdask.cube.quality import QAI
from fracdask.cube.sensors import SENSORS
from fracdask.io.imagery.scenes import Scene
from fracdask.io.paths import name_of
from fracdask.io.products.assembling import Product, product_scene, sensor_bands
from fracdask.io.remote import is_remote

_BAND_FILE = re.compile(r"\d{8}_LEVEL2_(?:LND0([45789])|SEN2[A-D])_([BT]OA)\.(?:tif|dat|vrt)")


def _find(files: list[str], crs: CrsLike) -> list[Scene]:
    """Open every reflectance file among ``files``, with the QAI file beside it."""
    scenes, listed = [], set(files)
    # A cube's folder 'mosaic' repeats its tiles.
    tiles = [path for path in files if _BAND_FILE.fullmatch(name_of(path)) and path[-4:] != ".vrt"]
    for path in tiles or files:
        if match := _BAND_FILE.fullmatch(name_of(path)):
            sensor = f"landsat-{match[1]}" if match[1] else "sentinel-2"
            # FORCE leaves out the bands that serve atmospheric correction.
            names = [
                name
                for name, band in SENSORS[sensor].items()
                if band.wavelength > 460 and band.resolution < 60
            ]
            quality = path.replace(f"_{match[2]}.", "_QAI.")
            present = quality in listed or is_remote(path) or Path(quality).exists()
            scene = product_scene(
                f"FORCE Level 2 {match[2]}",
                sensor,
                sensor_bands(sensor, names),
                {path: BandCoding((-9999,), 1e-4)},
                usual=names,
                date=date_in(match.string),
                tile="",
                quality=[(quality if present else None, QAI)],
                measures=f"{'surface' if match[2] == 'BOA' else 'top-of-atmosphere'} reflectance",
                crs=crs,
            )
            scenes.append(scene)
    return scenes


def _claim(files: list[str]) -> list[str]:
    """Claim reflectance files, which open as the product even alone, and their quality layers."""
    claimed = [path for path in files if _BAND_FILE.fullmatch(name_of(path))]
    return claimed and claimed + [path for path in files if "_QAI." in name_of(path)]


PRODUCT = Product(_BAND_FILE, _find, claim=_claim)
