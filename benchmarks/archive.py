"""A simulated year of cloudy Sentinel-2 scenes, as STAC items with one COG for each band."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rasterio
import shapely
from affine import Affine
from rasterio.warp import transform_bounds
from scipy.ndimage import zoom

CRS, LEFT, TOP = "EPSG:32633", 399_960, 5_800_020
COVERS = ("sealed", "tree", "grass", "soil")
FINE = ("blue", "green", "red", "nir")
# Earth Search's assets, with the reflectance of each cover in thousandths.
SPECTRA = {
    "blue": (100, 20, 45, 85),
    "green": (115, 45, 85, 120),
    "red": (125, 25, 55, 170),
    "rededge1": (135, 75, 130, 200),
    "rededge2": (145, 230, 330, 225),
    "rededge3": (155, 290, 390, 245),
    "nir": (160, 310, 420, 260),
    "nir08": (165, 325, 435, 275),
    "swir16": (200, 140, 240, 350),
    "swir22": (180, 60, 120, 290),
}
_LABELS = 20_000


def _relief(rng: np.random.Generator, side: int, *grains: int) -> np.ndarray:
    """Add up smooth noise of several grains, to a standard deviation of 1."""
    layers = (
        zoom(rng.standard_normal((side // grain + 1,) * 2, np.float32), grain, order=1)
        for grain in grains
    )
    total = sum(layer[:side, :side] for layer in layers)
    return total / np.std(total)


def _write(path: Path, values: np.ndarray, metres: int) -> None:
    block = min(10_240 // metres, max(128, len(values)))
    place = {"crs": CRS, "transform": Affine(metres, 0, LEFT, 0, -metres, TOP), "nodata": 0}
    layout = {"compress": "deflate", "level": 1, "predictor": 2, "blocksize": block}
    options = {"count": 1, "dtype": values.dtype, "resampling": "nearest", **place, **layout}
    with rasterio.open(path, "w", "COG", *values.shape, **options) as file:
        file.write(values, 1)


def _write_scene(folder: Path, shares: dict[int, np.ndarray], season: float, seed: int) -> None:
    rng, side = np.random.default_rng(seed), shares[20].shape[-1]
    cloudy = _relief(rng, side // 4, 2, 16).repeat(4, 0).repeat(4, 1) > rng.uniform(-1, 1)
    folder.mkdir()
    _write(folder / "scl.tif", np.where(cloudy, 9, 4).astype(np.uint8), 20)
    haze = {20: np.float32(3000) * cloudy}
    haze[10] = haze[20].repeat(2, 0).repeat(2, 1)
    for name, (sealed, tree, grass, soil) in SPECTRA.items():
        metres = 10 if name in FINE else 20
        leaves = [season * green + (1 - season) * 0.7 * soil for green in (tree, grass)]
        values = np.einsum("c,cyx->yx", 10 * np.float32([sealed, *leaves, soil]), shares[metres])
        values += haze[metres] + rng.integers(930, 1070, values.shape, np.int16)
        _write(folder / f"{name}.tif", values.astype(np.uint16), metres)


def write_archive(folder: Path, side: int, dates: int) -> None:
    """Write the scenes, and the true fractions of some pixels as ``labels.csv``."""
    rng = np.random.default_rng(0)
    truth = np.exp(2 * np.array([_relief(rng, side, 2, 8, 64) for _ in COVERS]))
    truth /= truth.sum(axis=0)
    lit = truth * (1 + 0.1 * _relief(rng, side, 4))
    shares = {10: lit, 20: lit.reshape(-1, side // 2, 2, side // 2, 2).mean(axis=(2, 4))}

    def write(number: int) -> None:
        season = 0.65 - 0.35 * np.cos(2 * np.pi * number / dates)
        _write_scene(folder / f"scene{number}", shares, season, seed=number + 1)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write, range(dates)))
    chosen = rng.choice(side**2, min(_LABELS, side**2 // 16), replace=False)
    rows, columns = np.unravel_index(chosen, (side, side))
    labels = pd.DataFrame(truth[:, rows, columns].T, columns=COVERS)
    labels.assign(x=LEFT + 10 * columns + 5, y=TOP - 10 * rows - 5).to_csv(
        folder / "labels.csv", index=False
    )


def write_items(folder: Path, dates: int, address: str = "") -> Path:
    """List the scenes under some dates of a year, as often each as that takes; give the file.

    With an ``address``, they are looked for on that server.
    """
    scenes = len(list(folder.glob("scene*")))
    with rasterio.open(folder / "scene0" / "red.tif") as file:
        side, box = file.width, transform_bounds(CRS, 4326, *file.bounds)
    days = pd.date_range("2023-01-02", "2023-12-30", periods=dates)
    items = [
        _item(f"{address or folder}/scene{number * scenes // dates}", day, side, box)
        for number, day in enumerate(days)
    ]
    path = folder / f"{'remote' if address else 'local'}{dates}.json"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    return path


def _item(scene: str, day: pd.Timestamp, side: int, box: tuple[float, ...]) -> dict[str, Any]:
    assets = {}
    for name in (*SPECTRA, "scl"):
        metres = 10 if name in FINE else 20
        coding = {"data_type": "uint16", "scale": 1e-4, "offset": -0.1}
        assets[name] = {
            "href": f"{scene}/{name}.tif",
            "type": "image/tiff; application=geotiff",
            "roles": ["data"],
            "proj:shape": [side * 10 // metres] * 2,
            "proj:transform": [metres, 0, LEFT, 0, -metres, TOP],
            "raster:bands": [
                {"nodata": 0, **(coding if name in SPECTRA else {"data_type": "uint8"})}
            ],
        }
    facts = {"datetime": f"{day:%F}T10:00:00Z", "platform": "sentinel-2b", "proj:epsg": 32633}
    extensions = ("projection", "raster")
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "stac_extensions": [
            f"https://stac-extensions.github.io/{name}/v1.1.0/schema.json" for name in extensions
        ],
        "id": f"S2B_{day:%Y%m%d}_L2A",
        "bbox": box,
        "geometry": shapely.geometry.mapping(shapely.box(*box)),
        "properties": facts,
        "links": [],
        "assets": assets,
    }
