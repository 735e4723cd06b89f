"""Making Sentinel-2's surface reflectance like that of Landsat's OLI, band by band."""

import re
from dataclasses import replace

from fracdask.cube.decoding import BandCoding
from fracdask.io.imagery.scenes import Scene

# OLI = slope × MSI + offset, as in NASA's Harmonized Landsat Sentinel-2, version 2. It gives none
# for the broad near infrared, B08.
_BANDS = ("B02", "B03", "B04", "B8A", "B11", "B12")
_SLOPES = {
    "A": (0.9778, 1.0053, 0.9765, 0.9983, 0.9987, 1.0030),
    "B": (0.9778, 1.0075, 0.9761, 0.9966, 1.0000, 0.9867),
    "C": (0.9851, 1.0038, 0.9718, 0.9995, 0.9994, 0.9910),
}
_OFFSETS = {
    "A": (-0.0040, -0.0009, 0.0009, -0.0001, -0.0011, -0.0012),
    "B": (-0.0040, -0.0008, 0.0010, 0.0000, -0.0003, 0.0004),
    "C": (-0.0027, -0.0009, 0.0011, -0.0003, -0.0007, 0.0004),
}


def like_oli(scene: Scene) -> Scene:
    """Adjust a scene of Level-2A, as of Sentinel-2A unless its path says otherwise.

    Any other scene comes back as it is; those of HLS are adjusted already.
    """
    if "product: Sentinel-2 L2A" not in scene.notes:
        return scene
    satellite = ["A", *re.findall(r"(?<![A-Za-z\d])S2([ABC])_", scene.source)][-1]
    terms = zip(_SLOPES[satellite], _OFFSETS[satellite], strict=True)
    by_band, names = dict(zip(_BANDS, terms, strict=True)), iter(scene.bands.names)

    def adjusted(coding: BandCoding) -> BandCoding:
        slope, offset = by_band.get(next(names), (1, 0))
        return replace(coding, scale=slope * coding.scale, offset=slope * coding.offset + offset)

    note = f"Sentinel-2{satellite} is adjusted to Landsat's OLI with the band adjustments of HLS"
    return replace(scene.recoded(adjusted), notes=(*scene.notes, note))
