"""EMIT Level 2A reflectance: a swath, put on its map grid by the table that comes with it."""

import re
from dataclasses import dataclass, replace

import numpy as np
from affine import Affine

from fracdask.cube.bands import Bands, numbered_names
from fracdask.cube.crs import CrsLike, as_crs
from fracdask.cube.dates import date_in
from fracdask.cube.decoding import BandCoding
from fracdask.cube.grid import Grid
from fracdask.cube.quality import binary
from fracdask.engine.windows import Window
from fracdask.errors import listing, notify
from fracdask.io.fingerprints import Fingerprint
from fracdask.io.imagery.acquisitions import instant_in
from fracdask.io.imagery.scenes import Part, Quality, Scene, grouped
from fracdask.io.products.assembling import Product, named, neighbours
from fracdask.io.products.hdf import opened_hdf5, stepped

_FILE = re.compile(
    r"EMIT_L2A_(?P<layer>RFL|MASK|RFLUNCERT)_(?P<version>\d{3})_"
    r"(?P<scene>(?P<time>\d{8}T\d{6})_\d+_\d+)\.nc"
)
_FILL = -9999
_FLAGS = {"cloud flag": "cloud", "cirrus flag": "cirrus", "water flag": "water"}
_FLAGS["spacecraft flag"] = "fill"
_ABSORBED = ((1320, 1440), (1770, 1970))  # by water vapour; for files that flag no bands


@dataclass(frozen=True)
class SwathPart(Part):
    """Bands of a variable on (along, across, band), read through the geometric lookup table."""

    variable: str = ""

    def stored(self, dates: slice, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        with opened_hdf5(self.path) as file:
            tables = [file[f"location/glt_{axis}"] for axis in "yx"]
            wanted = stepped(window, self.step, tables[0].shape)
            rows, columns = (np.nan_to_num(table[wanted]).astype(int) - 1 for table in tables)
            seen = (rows >= 0) & (columns >= 0)
            values = np.full((len(self.indexes), *seen.shape), _FILL, np.float32)
            if seen.any():
                rows, columns, low = rows[seen], columns[seen], min(self.indexes)
                box = (slice(axis.min(), axis.max() + 1) for axis in (rows, columns))
                swath = file[self.variable][*box, low : max(self.indexes) + 1]
                pixels = swath[rows - rows.min(), columns - columns.min()]
                values[:, seen] = pixels[:, np.array(self.indexes) - low].T
        self.stamp.require_unchanged()
        return values[None], None


def _part(path: str, variable: str) -> SwathPart:
    with opened_hdf5(path) as file:
        transform = Affine.from_gdal(*map(float, file.attrs["geotransform"]))
        grid = Grid(file["location/glt_x"].shape, transform, as_crs("EPSG:4326"))
        indexes = tuple(range(file[variable].shape[-1]))
    codings = (BandCoding((_FILL,)),) * len(indexes)
    dtype = np.dtype("f4")
    return SwathPart(
        path, Fingerprint.of_cube(path), grid, (1, 1), dtype, indexes, codings, variable=variable
    )


def _quality(path: str) -> Quality | None:
    """Find the flags by name, since their order differs between versions."""
    part = _part(path, "mask")
    with opened_hdf5(path) as file:
        names = file["sensor_band_parameters/mask_bands"].asstr()[:]
    layers = [
        (part.take([i]), binary(name, flag))
        for i, name in enumerate(names)
        if (flag := _FLAGS.get(name.strip().lower()))
    ]
    return Quality(tuple(layers)) if layers else None


def _open(match: re.Match[str], path: str, mask: str | None) -> Scene:
    with opened_hdf5(path) as file:
        facts = file["sensor_band_parameters"]
        centres, widths = facts["wavelengths"][:], facts["fwhm"][:]
        good = ~np.any([(centres > low) & (centres < high) for low, high in _ABSORBED], axis=0)
        if "good_wavelengths" in facts:
            good = facts["good_wavelengths"][:] > 0
    if (quality := _quality(mask) if mask else None) is None:
        notify(f"{path}: found no quality layer beside it, so clouds are not masked.")
    names = numbered_names(range(1, len(centres) + 1))
    scene = Scene(
        (_part(path, "reflectance"),),
        Bands.named(names, wavelength=centres, fwhm=widths, resolution=60),
        (date_in(match["time"]),),  # type: ignore[arg-type]
        quality,
        usual=tuple(np.flatnonzero(good).tolist()),
        sensor="emit",
        tile="",
        notes=("product: EMIT L2A",),
        instant=instant_in(match["time"]),
        acquisition=match["scene"],
        processed=match["version"],
    )
    absorbed = f"bands that water vapour absorbs: {listing(np.array(names)[~good], 3)}"
    return scene if good.all() else replace(scene, left_out=(absorbed,))


def _find(files: list[str], crs: CrsLike) -> list[Scene]:
    scenes = []
    for group in grouped(named(files, _FILE), lambda pair: pair[0]["scene"]):
        mask = max((path for match, path in group if match["layer"] == "MASK"), default=None)
        scenes += [_open(match, path, mask) for match, path in group if match["layer"] == "RFL"]
    return scenes


def _claim(files: list[str]) -> list[str]:
    """Claim the product's files, even alone, and the masks beside them."""
    claimed = [path for _, path in named(files, _FILE)]
    if not any(match["layer"] == "RFL" for match, _ in named(files, _FILE)):
        return []
    masks = [path for match, path in named(neighbours(claimed), _FILE) if match["layer"] == "MASK"]
    return list(dict.fromkeys(claimed + masks))


PRODUCT = Product(_FILE, _find, claim=_claim)
