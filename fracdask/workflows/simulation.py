"""A simulated city with known truth: a fine class map, and the image that a sensor would see."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

from fracdask.cube.sensors import SENSORS

COVERS = {1: "impervious", 2: "low vegetation", 3: "tree", 4: "soil", 5: "water"}
BANDS = ("B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B11", "B12")
CRS = "EPSG:32633"
FACTOR = 10  # metres, and fine pixels, to an image pixel
_BLOCK = 130  # metres from one street to the next

# Cover code, and reflectance in percent at the knots; plausible shapes, not measurements.
_KNOTS = (450, 560, 665, 705, 750, 860, 1250, 1610, 2200)
_MATERIALS = {
    "asphalt": (1, (8, 9, 10, 10.5, 11, 11.5, 13, 14, 13)),
    "concrete": (1, (19, 24, 27, 28, 29, 30, 33, 35, 31)),
    "tile": (1, (6, 9, 19, 22, 24, 26, 34, 38, 32)),
    "metal": (1, (26, 26, 24, 23, 22, 20, 27, 36, 40)),
    "lawn": (2, (4, 9, 5, 14, 38, 45, 43, 26, 13)),
    "meadow": (2, (5, 10, 10, 16, 28, 34, 38, 31, 18)),
    "broadleaf": (3, (2, 5.5, 2.5, 8, 30, 37, 34, 16, 6.5)),
    "conifer": (3, (2, 4, 2.5, 6, 18, 23, 22, 11, 5)),
    "soil": (4, (9, 14, 19, 21, 23, 27, 36, 40, 35)),
    "water": (5, (4, 5, 3, 2.5, 1.5, 1, 0.5, 0.4, 0.3)),
}


@dataclass(frozen=True)
class City:
    """Class codes at 1 m, and (band, y, x) reflectance at 10 m."""

    classes: np.ndarray
    reflectance: np.ndarray


def material_spectra(wavelengths: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return the (material, band) reflectance of the city's materials, and the cover of each."""
    spectra = [np.interp(wavelengths, _KNOTS, percent) / 100 for _, percent in _MATERIALS.values()]
    return np.array(spectra), [COVERS[code] for code, _ in _MATERIALS.values()]


@functools.cache
def _ellipse(height: int, width: int) -> np.ndarray:
    rows, columns = np.indices((height, width))
    return np.hypot(2 * (rows + 0.5) / height - 1, 2 * (columns + 0.5) / width - 1) < 1


class _Canvas:
    """The material and the brightness of each square metre."""

    def __init__(self, side: int, rng: np.random.Generator) -> None:
        self.material = np.zeros((side, side), np.uint8)
        self.brightness = np.ones((side, side), np.float32)
        self.rng = rng

    def paint(
        self, top: int, left: int, height: int, width: int, *materials: str, round: bool = False
    ) -> None:
        window = np.s_[top : top + height, left : left + width]
        rows, columns = self.material[window].shape
        inside = _ellipse(height, width)[:rows, :columns] if round else ...
        material = materials[self.rng.integers(len(materials))]
        self.material[window][inside] = list(_MATERIALS).index(material)
        self.brightness[window][inside] = self.rng.lognormal(0, 0.13)

    def scatter(
        self,
        top: int,
        left: int,
        count: float,
        sizes: tuple[int, int],
        *materials: str,
        round: bool = False,
    ) -> None:
        for _ in range(int(count)):
            height, width = self.rng.integers(*sizes, 2)
            down, across = (self.rng.integers(_BLOCK - 10 - size) for size in (height, width))
            self.paint(top + down, left + across, height, width, *materials, round=round)

    def block(self, top: int, left: int, density: float) -> None:
        inner = _BLOCK - 12
        use = self.rng.choice(
            ["built", "park", "site"], p=np.array([density, 0.95 - density, 0.05])
        )
        paved = use == "built" and density > self.rng.uniform(0.6, 1.2)
        ground = ("soil",) if use == "site" else ("concrete",) if paved else ("lawn", "meadow")
        self.paint(top, left, inner, inner, *ground)
        if use == "built":
            largest = int(18 + 28 * density)
            self.scatter(top, left, 14, (10, largest), "tile", "metal", "concrete", "asphalt")
        else:
            self.scatter(top, left, 2, (10, 45), "soil", "meadow", round=True)
        trees = {"built": 30 * (1 - density), "park": self.rng.uniform(5, 110), "site": 2}[use]
        self.scatter(top, left, trees, (8, 22), "broadleaf", "broadleaf", "conifer", round=True)


def simulate_city(side: int = 300, seed: int = 0, wavelengths: np.ndarray | None = None) -> City:
    """Simulate ``side`` × ``side`` image pixels, by default in ten Sentinel-2 bands."""
    rng, metres = np.random.default_rng(seed), side * FACTOR
    canvas = _Canvas(metres, rng)
    for top in range(0, metres, _BLOCK):
        for left in range(0, metres, _BLOCK):
            from_centre = np.hypot(top / metres - 0.45, left / metres - 0.5)
            canvas.block(top, left, float(np.clip(1.05 - 1.7 * from_centre, 0.1, 0.9)))
    along = np.arange(metres)
    course = metres * (0.62 + 0.1 * np.sin(7 * along / metres) - 0.15 * along / metres)
    river = np.abs(along[:, None] - course) < 12 + metres / 90
    canvas.material[river], canvas.brightness[river] = list(_MATERIALS).index("water"), 1

    if wavelengths is None:
        wavelengths = np.array([SENSORS["sentinel-2"][band].wavelength for band in BANDS])
    spectra, _ = material_spectra(wavelengths)
    cell = (along[:, None] // FACTOR * side + along // FACTOR) * len(spectra) + canvas.material
    weights = np.bincount(cell.ravel(), canvas.brightness.ravel(), side * side * len(spectra))
    reflectance = spectra.T @ weights.reshape(-1, len(spectra)).T / FACTOR**2
    reflectance = reflectance * rng.normal(1, 0.04, side * side)
    reflectance += rng.normal(0, 0.004, reflectance.shape)
    codes = np.array([code for code, _ in _MATERIALS.values()], np.uint8)
    return City(codes[canvas.material], reflectance.reshape(-1, side, side).astype(np.float32))


def write_city(city: City, folder: Path, patches: int = 5) -> None:
    """Write ``image.tif``, ``truth.tif``, and ``reference.tif`` labelled in patches."""
    side = city.classes.shape[0]
    labelled = np.zeros(side, bool)
    for start in (np.arange(patches) + 0.4) * side / patches // FACTOR * FACTOR:
        labelled[int(start) : int(start) + side // (4 * patches) // FACTOR * FACTOR] = True
    with _create(
        folder / "image.tif", np.round(city.reflectance * 1e4).astype("i2"), FACTOR
    ) as file:
        file.descriptions, file.scales, file.nodata = BANDS, [1e-4] * len(BANDS), -9999
    entries = "".join(f'<paletteEntry value="{c}" label="{name}"/>' for c, name in COVERS.items())
    style = (
        '<qgis><pipe><rasterrenderer type="paletted" band="1">'
        f"<colorPalette>{entries}</colorPalette></rasterrenderer></pipe></qgis>"
    )
    for name, codes in (
        ("truth", city.classes),
        ("reference", city.classes * np.outer(labelled, labelled)),
    ):
        with _create(folder / f"{name}.tif", codes[None], 1) as file:
            file.nodata = 0
        (folder / f"{name}.qml").write_text(style)


def _create(path: Path, values: np.ndarray, pixel: float) -> rasterio.io.DatasetWriter:
    count, height, width = values.shape
    file = rasterio.open(
        path,
        "w",
        "GTiff",
        width,
        height,
        count,
        CRS,
        Affine(pixel, 0, 385_000, 0, -pixel, 5_822_000),
        values.dtype,
        tiled=True,
        compress="deflate",
    )
    file.write(values)
    return file
