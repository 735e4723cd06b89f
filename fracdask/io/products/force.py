"""Level-2 analysis-ready data from FORCE."""

import re
from pathlib import Path
from typing import Any

from fracdask.cube.decoding import BandCoding
from fracdask.cube.sensors import SENSORS
from fracdask.io.file_names import date_in
from fracdask.io.locations import is_remote, name_of
from fracdask.io.products.assembling import product_scene, sensor_bands
from fracdask.io.scenes import QualityRule, Scene

BAND_FILE = re.compile(r"\d{8}_LEVEL2_(?:LND0([45789])|SEN2[A-D])_([BT]OA)\.(?:tif|dat)")

_QAI = QualityRule("no data, cloud, cirrus and shadow (QAI bits 0 to 3)", bad_bits=0b1111)


def find(files: list[str], crs: Any) -> list[Scene]:
    """Open every reflectance file among ``files``, with the QAI file beside it."""
    scenes, listed = [], set(files)
    for path in files:
        if match := BAND_FILE.fullmatch(name_of(path)):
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
                quality=(quality if present else None, _QAI),
                crs=crs,
            )
            scenes.append(scene)
    return scenes
