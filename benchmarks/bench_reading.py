"""Reading files into an image, and stacking images onto another grid."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from affine import Affine

import fracdask as fd
from benchmarks.harness import Row, Run, faster, overhead
from fracdask.cube.crs import as_crs
from fracdask.cube.grid import Grid

TRANSFORM = Affine(10, 0, 400_000, 0, -10, 5_800_000)
TILES = {"tiled": True, "blockxsize": 512, "blockysize": 512}
LAYOUTS: dict[str, dict[str, Any]] = {
    "tiled, deflate": {**TILES, "compress": "deflate", "predictor": 2, "zlevel": 1},
    "tiled, uncompressed": TILES,
    "striped, LZW": {"compress": "lzw", "predictor": 2},
    "striped, uncompressed": {},
    "band-interleaved, deflate": {"interleave": "band", "compress": "deflate", "zlevel": 1},
    "band-interleaved, ENVI": {"driver": "ENVI"},
}


def _scene(side: int) -> np.ndarray:
    """Make ten bands of fields with noise, and an edge with no data."""
    random = np.random.default_rng(0)
    fields = random.integers(200, 4000, (10, side // 16, side // 16), np.int16)
    stored = fields.repeat(16, 1).repeat(16, 2) + random.integers(0, 64, (10, side, side), np.int16)
    stored[:, :, : side // 20] = -9999
    return stored


def _write(path: Path, stored: np.ndarray, layout: dict[str, Any]) -> None:
    count, height, width = stored.shape
    profile = {"driver": "GTiff", "crs": "EPSG:32633", "transform": TRANSFORM, **layout}
    with rasterio.open(
        path, "w", count=count, height=height, width=width, dtype="int16", nodata=-9999, **profile
    ) as file:
        file.write(stored)


def _bare(path: Path) -> np.ndarray:
    with rasterio.open(path) as file:
        stored = file.read()
    values = np.multiply(stored, np.float32(1e-4))
    np.copyto(values, np.nan, where=stored == -9999)
    return values


def rows(run: Run) -> Iterator[Row]:
    """Time reading against rasterio alone, and `stack` against GDAL's warper."""
    stored = _scene(side := run.size(2560, 160))
    for name, layout in LAYOUTS.items():
        _write(path := run.folder / "scene.dat", stored, layout)
        ours = run.time(lambda path=path: fd.open_image(path, scale=1e-4).values, 7)
        bare = run.time(lambda path=path: _bare(path), 7)
        np.testing.assert_allclose(ours.result[:, ::7], bare.result[:, ::7], rtol=1e-6)
        yield overhead(f"read {side}² × 10, {name}", ours, "rasterio and NumPy", bare, 1.3)
        del ours, bare
    yield from _stacking(
        run, fd.open_image(path, scale=1e-4)[:, : side // 2, side // 2 :].compute()
    )


def _stacking(run: Run, image: Any) -> Iterator[Row]:
    from rasterio.warp import Resampling, reproject, transform

    own = Grid.of(image)
    side, (left, top) = own.shape[0], (own.transform.c + 200, own.transform.f - 200)
    (x,), (y,) = transform("EPSG:32633", "EPSG:32632", [left + side], [top - side])
    jobs = {
        "averaged to 25 m": (25, side // 4, left, top, 32633, Resampling.average),
        "interpolated to 5 m": (5, side, left, top, 32633, Resampling.bilinear),
        "into the next UTM zone": (9, side * 5 // 8, x, y, 32632, Resampling.bilinear),
    }
    for name, (pixel, count, x, y, code, method) in jobs.items():
        like = Grid((count, count), Affine(pixel, 0, x, 0, -pixel, y), as_crs(code))

        def warp(like: Grid = like, method: Any = method) -> np.ndarray:
            return reproject(
                image.values,
                np.empty((10, *like.shape), "f4"),
                own.transform,
                src_crs=own.crs,
                dst_transform=like.transform,
                dst_crs=like.crs,
                resampling=method,
                src_nodata=np.nan,
                dst_nodata=np.nan,
            )[0]

        ours, theirs = run.time(lambda like=like: fd.stack(image, like=like).values), run.time(warp)
        # GDAL places pixels only to an eighth of one.
        assert np.abs(ours.result - theirs.result).mean() < 1.5e-3
        yield faster(f"stack {side}² × 10, {name}", ours, "GDAL warp", theirs)
