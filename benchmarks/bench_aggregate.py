"""A compressed class map to fractions, against only decoding it and against GDAL."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
import xarray as xr
from affine import Affine
from rasterio.enums import Resampling
from rasterio.warp import reproject, transform_bounds

import fracdask as fd
from benchmarks.harness import Row, Run, faster, overhead
from fracdask.workflows.simulation import COVERS, simulate_city

FACTOR = 20
_PLACE = {"crs": "EPSG:32633", "transform": Affine(0.5, 0, 385_000, 0, -0.5, 5_822_000)}


def rows(run: Run) -> Iterator[Row]:
    """Time whole, patchy and incoherent maps, then a grid in another CRS."""
    side = run.size(10_000, 1000)
    city = np.tile(simulate_city(side=100).classes, (side // 1000,) * 2)
    patches = np.arange(side) % 2500 < 400
    noise = np.random.default_rng(0).integers(1, len(COVERS) + 1, city.shape, np.uint8)
    scenes = {"a city": city, "patches": city * np.outer(patches, patches), "noise": noise}
    for name, codes in scenes.items():
        path = _write(run.folder / f"{name}.tif", codes)
        job = f"aggregate {side:,}² pixels by {FACTOR}, {name}"
        ours = run.time(lambda path=path: _aggregate(path, factor=FACTOR))
        theirs = run.time(lambda path=path: _gdal_average(path), repeats=2)
        np.testing.assert_allclose(_shares(ours.result), theirs.result, atol=1e-5)
        yield overhead(job, ours, "only decoding", run.time(lambda path=path: _decode(path)), 1.3)
        yield faster(job, ours, "GDAL average, a pass a class", theirs, 8)

    yield from _fragmented(run)

    path = _write(run.folder / "small.tif", city[: side // 2, : side // 2])
    with rasterio.open(path) as file:
        left, _, _, top = transform_bounds(file.crs, "EPSG:3035", *file.bounds)
    cells = np.zeros((side // 2 // FACTOR,) * 2, np.uint8)
    grid = {"crs": "EPSG:3035", "transform": Affine(10, 0, left, 0, -10, top)}
    like = fd.open_image(_write(run.folder / "like.tif", cells, nodata=255, **grid))
    ours = run.time(lambda: _aggregate(path, like=like))
    theirs = run.time(lambda: _gdal_warp(path, cells.shape, **grid), repeats=2)
    shares = _shares(ours.result)
    inside = shares.sum(axis=0) > 0.999  # GDAL averages over boxes, so it is only close
    assert np.abs(shares - theirs.result)[:, inside].mean() < 0.01
    job = f"aggregate {side // 2:,}² pixels into another CRS"
    yield faster(job, ours, "GDAL warp average, a pass a class", theirs)


def _fragmented(run: Run) -> Iterator[Row]:
    """Time a real map of eight classes, where FRACDASK_TEST_DATA has it."""
    source = Path(os.environ.get("FRACDASK_TEST_DATA", ""), "nlcd-zion/nlcd.tif")
    if run.quick or not source.is_file():
        return
    codes, classes = np.tile(_decode(source), (10, 12)), {code: str(code) for code in range(1, 9)}
    path = _write(run.folder / "nlcd.tif", codes)
    decoding, streaming = run.time(lambda: _decode(path)), run.time(lambda: _stream(path))
    for factor in (10, FACTOR):
        ours = run.time(lambda factor=factor: _aggregate(path, classes, factor=factor))
        cells = codes[: 50 * factor, : 50 * factor].reshape(50, factor, 50, factor)
        expected = [(cells == code).mean(axis=(1, 3)) for code in classes]
        np.testing.assert_allclose(_shares(ours.result)[:, :50, :50], expected, atol=1e-6)
        job = f"aggregate {codes.size / 1e6:.0f} Mpx by {factor}, NLCD around Zion (USGS), tiled"
        yield overhead(job, ours, "only decoding", decoding, 1.3)
        yield overhead(job, ours, "decoding strips and keeping none", streaming, 1.3)


def _write(path: Path, codes: np.ndarray, **profile: object) -> Path:
    profile = {"nodata": 0, "tiled": True, "compress": "deflate", **_PLACE, **profile}
    with rasterio.open(path, "w", "GTiff", *codes.shape[::-1], 1, dtype="uint8", **profile) as file:
        file.write(codes, 1)
    return path


def _aggregate(path: Path, classes: dict[int, str] = COVERS, **grid: object) -> xr.Dataset:
    return fd.aggregate(fd.open_classes(path, classes=classes), min_coverage=0, **grid).compute()


def _shares(result: xr.Dataset) -> np.ndarray:
    return np.nan_to_num(result["fraction"].values * result["coverage"].values)


def _decode(path: Path) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read(1)


def _stream(path: Path) -> None:
    """Decode in memory that is used again, which saves the time of filling new pages."""
    with rasterio.Env(GDAL_CACHEMAX=2**24), rasterio.open(path) as file:
        for top in range(0, file.height, 1024):
            file.read(1, window=((top, min(top + 1024, file.height)), (0, file.width)))


def _gdal_average(path: Path) -> np.ndarray:
    """Decode once, and let GDAL average each class's mask in memory."""
    codes, shares = _decode(path), []
    shape = tuple(side // FACTOR for side in codes.shape)
    with rasterio.open(
        "mask", "w+", "MEM", *codes.shape[::-1], 1, dtype="float32", **_PLACE
    ) as mask:
        for code in COVERS:
            mask.write((codes == code).astype(np.float32), 1)
            shares.append(mask.read(1, out_shape=shape, resampling=Resampling.average))
    return np.array(shares)


def _gdal_warp(path: Path, shape: tuple[int, ...], crs: str, transform: Affine) -> np.ndarray:
    codes, shares = _decode(path), np.zeros((len(COVERS), *shape), np.float32)
    for code, out in zip(COVERS, shares, strict=True):
        reproject(
            (codes == code).view(np.uint8),
            out,
            _PLACE["transform"],
            src_crs=_PLACE["crs"],
            dst_transform=transform,
            dst_crs=crs,
            resampling=Resampling.average,
        )
    return shares
