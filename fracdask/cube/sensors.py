"""The bands of well-known sensors, and the colours that bands are called by."""

from typing import NamedTuple


class SensorBand(NamedTuple):
    """Centre and width in nanometres, and native pixel size in metres."""

    wavelength: float
    fwhm: float
    resolution: float


SENSORS: dict[str, dict[str, SensorBand]] = {
    "sentinel-2": {
        "B01": SensorBand(442.7, 21, 60),
        "B02": SensorBand(492.4, 66, 10),
        "B03": SensorBand(559.8, 36, 10),
        "B04": SensorBand(664.6, 31, 10),
        "B05": SensorBand(704.1, 15, 20),
        "B06": SensorBand(740.5, 15, 20),
        "B07": SensorBand(782.8, 20, 20),
        "B08": SensorBand(832.8, 106, 10),
        "B8A": SensorBand(864.7, 21, 20),
        "B09": SensorBand(945.1, 20, 60),
        "B10": SensorBand(1373.5, 31, 60),
        "B11": SensorBand(1613.7, 91, 20),
        "B12": SensorBand(2202.4, 175, 20),
    },
}

# Lowest, typical and highest centre wavelength of a band that goes by each name.
COLOURS: dict[str, tuple[float, float, float]] = {
    "coastal": (400, 443, 452),
    "blue": (455, 485, 520),
    "green": (525, 560, 600),
    "red": (620, 665, 690),
    "rededge1": (695, 705, 720),
    "rededge2": (730, 740, 755),
    "rededge3": (770, 783, 795),
    "nir": (760, 835, 900),
    "nir08": (850, 865, 880),
    "swir1": (1550, 1610, 1750),
    "swir2": (2080, 2200, 2350),
}
COLOUR_ALIASES = {"swir16": "swir1", "swir22": "swir2", "nearinfrared": "nir", "broadnir": "nir"}
