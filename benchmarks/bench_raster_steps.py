"""Each step on rasters, on a small and a large input, against a peer or a floor."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.array as da
import geopandas
import numpy as np
import rasterio
import rasterio.features
import rasterio.mask
import shapely
import xarray as xr
from scipy import linalg, ndimage, optimize, signal
from sklearn.decomposition import PCA

import fracdask as fd
from benchmarks.contests import Contest, Steps, row
from benchmarks.harness import Row, Run
from benchmarks.raster_inputs import YEARS, Inputs, real, simulated
from benchmarks.tiles import city_samples
from fracdask.cube.bands import Bands
from fracdask.cube.grid import Grid
from fracdask.cube.images import make_image
from fracdask.cube.maps import fraction_layer, make_map

STEPS = Steps()
step = STEPS.enter
_REPEATS = 5  # the first one or two wait for new memory


def rows(run: Run) -> Iterator[Row]:
    """Time each step on a small simulated input, and on a large real one."""
    sizes = [simulated(run.folder, run.size(256, 64))]
    data = Path(os.environ.get("FRACDASK_TEST_DATA", ""))
    if not run.quick and (data / "nlcd-zion").is_dir():
        sizes.append(real(run.folder, 2048, data))
    for job, inputs in itertools.product(STEPS, sizes):
        yield row(run, job, STEPS[job](inputs), _REPEATS)
    for job, contest in _corners(sizes[0].image, run.size(317, 10)):
        yield row(run, job, contest, _REPEATS)


def _corners(image: xr.DataArray, count: int) -> Iterator[tuple[str, Contest]]:
    """Compute one corner of a lazy scene of ``count`` × ``count`` chunks."""
    grid = replace(Grid.of(image), shape=(512 * count,) * 2)
    data = da.full((len(image), *grid.shape), 0.2, dtype="f4", chunks=(-1, 512, 512))
    scene = make_image(data, grid, Bands.of(image))
    model = fd.train(city_samples(), "linear", validated=False)
    corner = {"y": slice(64), "x": slice(64)}
    steps = {
        "predict": lambda: fd.predict(scene, model),
        "mean_filter": lambda: fd.mean_filter(scene),
    }
    for name, lazy in steps.items():
        contest = Contest(
            scene,
            lambda lazy=lazy: lazy().isel(corner).compute(),
            "xarray's mean of the bands",
            lambda: scene.mean("band").isel(corner).compute(),
            None,
        )
        yield f"`{name}`, one corner of {count**2:,} chunks", contest


# Images


def _saved(layer: xr.DataArray, path: Path, nodata: float, **options: str) -> Path:
    """Write a tiled GeoTIFF as another program would, without names or a legend."""
    layer.drop_attrs(deep=False).rio.write_nodata(nodata).rio.to_raster(path, tiled=True, **options)
    return path


def _decoded(path: Path) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read()


@step("`open_image` and read")
def _(inputs: Inputs) -> Contest:
    path = _saved(inputs.image, inputs.folder / "image.tif", np.nan)
    return Contest(
        inputs.image, lambda: fd.open_image(path).values, "rasterio", lambda: _decoded(path)
    )


@step("`stack` onto pixels twice as large")
def _(inputs: Inputs) -> Contest:
    image, grid = inputs.image, Grid.of(inputs.image).coarsened(2)

    def plain() -> np.ndarray:
        rows = image.values[:, ::2] + image.values[:, 1::2]
        return (rows[..., ::2] + rows[..., 1::2]) / 4

    return Contest(image, lambda: fd.stack(image, like=grid).values, "NumPy", plain)


@step("`describe`")
def _(inputs: Inputs) -> Contest:
    image = inputs.image[:6]  # few enough values for exact quartiles

    def plain() -> list[list[float]]:
        ranks = np.linspace(0, image[0].size - 1, 5).astype(int)
        bands = (np.sort(band, axis=None) for band in image.values)
        return [[band.mean(dtype=float), band.std(dtype=float), *band[ranks]] for band in bands]

    return Contest(image, lambda: fd.describe(image).values[:, 2:], "NumPy", plain, 1e-3)


@step("`mask` by a raster")
def _(inputs: Inputs) -> Contest:
    image = inputs.image
    keep = image[7] > 3 * image[2]
    return Contest(
        image,
        lambda: fd.mask(image, keep).values,
        "NumPy",
        lambda: np.where(keep.values, image.values, np.float32(np.nan)),
    )


@step("`mask` a file by 400 polygons")
def _(inputs: Inputs) -> Contest:
    image, places = inputs.image, inputs.image.rio
    left, bottom, right, _ = places.bounds()
    centres = (left, bottom) + (right - left) * np.random.default_rng(0).random((400, 2))
    discs = shapely.buffer(shapely.points(centres), (right - left) / 50)
    frame = geopandas.GeoDataFrame(geometry=discs, crs=places.crs)
    path = _saved(image, inputs.folder / "image.tif", np.nan)

    def plain() -> np.ndarray:
        with rasterio.open(path) as file:
            return rasterio.mask.mask(file, discs)[0]

    return Contest(image, lambda: fd.mask(fd.open_image(path), frame).values, "rasterio", plain)


@step("`index`, NDVI")
def _(inputs: Inputs) -> Contest:
    image = inputs.image
    red, nir = image.sel(band=["B04", "B08"]).values
    return Contest(
        image, lambda: fd.index(image, "NDVI").values[0], "NumPy", lambda: (nir - red) / (nir + red)
    )


@step("`features`, means and deviations in 5 × 5")
def _(inputs: Inputs) -> Contest:
    image = inputs.image[:4]

    def plain() -> np.ndarray:
        values = image.values
        mean, squares = (ndimage.uniform_filter(v, (1, 5, 5)) for v in (values, values**2))
        return np.concatenate([values, mean, np.sqrt(np.maximum(squares - mean**2, 0))])[_INNER]

    return Contest(
        image, lambda: fd.features(image, neighbourhood=5).values[_INNER], "SciPy", plain, 1e-3
    )


@step("`normalize` to another scene")
def _(inputs: Inputs) -> Contest:
    image = inputs.image
    hazy = image * np.float32(0.9) + np.float32(0.02)

    def plain() -> np.ndarray:
        pairs = zip(hazy.values, image.values, strict=True)
        lines = [np.polyfit(x[::4, ::4].ravel(), y[::4, ::4].ravel(), 1) for x, y in pairs]
        gain, offset = np.float32(lines).T[..., None, None]
        return hazy.values * gain + offset

    against = "NumPy's line through a lattice of pixels"
    return Contest(image, lambda: fd.normalize(hazy, image).values, against, plain, None)


@step("`resample_spectra` to Sentinel-2")
def _(inputs: Inputs) -> Contest:
    image = inputs.spectra
    units = image[:, :14, :14].copy(data=np.eye(len(image), 196, dtype="f4").reshape(-1, 14, 14))
    weights = fd.resample_spectra(units).values.reshape(-1, 196)[:, : len(image)]
    return Contest(
        image,
        lambda: fd.resample_spectra(image).values,
        "NumPy, given the weights",
        lambda: np.tensordot(weights, image.values, 1),
    )


@step("`pca`, 3 components")
def _(inputs: Inputs) -> Contest:
    image = inputs.image
    pixels = image.values.reshape(len(image), -1).T
    return Contest(
        image,
        lambda: fd.pca(image, 3).values.reshape(3, -1),
        "scikit-learn",
        lambda: PCA(3).fit_transform(pixels).T,
        1e-2,
    )


@step("`mnf`, 3 components")
def _(inputs: Inputs) -> Contest:
    image = inputs.spectra

    def plain() -> np.ndarray:
        pixels, noise = (v.reshape(len(image), -1) for v in (image.values, np.diff(image.values)))
        axes = linalg.eigh(np.cov(pixels), np.cov(noise) / 2)[1]
        return axes[:, :-4:-1].T.astype("f4") @ pixels

    return Contest(image, lambda: fd.mnf(image, 3).values, "SciPy, noise along rows", plain, None)


@step("`endmembers`, 4")
def _(inputs: Inputs) -> Contest:
    image = inputs.image
    pixels = image.values.reshape(len(image), -1).T
    ours, theirs = lambda: fd.endmembers(image, 4), lambda: PCA(3).fit_transform(pixels)
    return Contest(image, ours, "scikit-learn's components", theirs, None)


@step("`unmix` into 4")
def _(inputs: Inputs) -> Contest:
    image, library = inputs.image, fd.endmembers(inputs.image, 4)
    inverse = np.linalg.pinv(library.transpose("band", ...).values).astype("f4")
    return Contest(
        image,
        lambda: fd.unmix(image, library).compute(),
        "NumPy, with no constraints",
        lambda: np.tensordot(inverse, image.values, 1),
        None,
    )


@step("`mesma` among 4")
def _(inputs: Inputs) -> Contest:
    image, library = inputs.image, fd.endmembers(inputs.image, 4)
    ours, theirs = lambda: fd.mesma(image, library), lambda: fd.unmix(image, library)
    return Contest(image, lambda: ours().compute(), "`unmix`", lambda: theirs().compute(), None)


@step("`align` to fractions")
def _(inputs: Inputs) -> Contest:
    image = inputs.image
    green = (image.values[7:8] / (image.values[7] + image.values[2])).clip(0, 1)
    reference = make_map(Grid.of(image), [fraction_layer("ab")], [np.vstack([green, 1 - green])])

    def plain() -> None:
        rows, columns = np.random.default_rng(0).integers(3, image.sizes["x"] - 3, (2, 5000))
        for down, across in itertools.product(range(-3, 4), repeat=2):
            shifted = image.values[:, rows + down, columns + across]
            np.linalg.lstsq(shifted.T, green[0, rows, columns])

    against = "NumPy's fits of 5,000 pixels at 49 whole shifts"
    return Contest(image, lambda: fd.align(image, reference), against, plain, None)


# Maps

_INNER = np.s_[..., 25:-25, 25:-25]  # the peers treat edges otherwise


def _mean_filter(size: int) -> Callable[[Inputs], Contest]:
    def contest(inputs: Inputs) -> Contest:
        layer = inputs.fractions["fraction"].fillna(0)
        return Contest(
            layer,
            lambda: fd.mean_filter(layer, size).values[_INNER],
            "SciPy, which allows no gaps",
            lambda: ndimage.uniform_filter(layer.values, (1, size, size))[_INNER],
        )

    return contest


STEPS.update({f"`mean_filter`, {size} × {size}": _mean_filter(size) for size in (3, 51)})


@step("`majority_filter`, 3 × 3")
def _(inputs: Inputs) -> Contest:
    classes = inputs.classes

    def plain() -> np.ndarray:
        padded, best = np.pad(classes.values, 1), np.zeros(classes.shape, np.uint16)
        for code in classes.attrs["flag_values"]:
            member = (padded == code).view(np.uint8)
            down = member[:-2] + member[1:-1] + member[2:]
            votes = 2 * (down[:, :-2] + down[:, 1:-1] + down[:, 2:]) + member[1:-1, 1:-1]
            np.maximum(best, votes * np.uint16(256) + np.uint16(255 - code), out=best)
        return ~best.astype(np.uint8)

    return Contest(classes, lambda: fd.majority_filter(classes).values, "NumPy", plain, 0)


@step("`harden`")
def _(inputs: Inputs) -> Contest:
    layer = inputs.fractions["fraction"].fillna(0)
    return Contest(
        layer,
        lambda: fd.harden(layer)["label"].values,
        "NumPy",
        lambda: layer.values.argmax(axis=0) + 1,
        0,
    )


@step("`group_covers`")
def _(inputs: Inputs) -> Contest:
    layer = inputs.fractions["fraction"]
    groups, values = {"both": layer["cover"].values[:2].tolist()}, layer.values
    return Contest(
        layer,
        lambda: fd.group_covers(inputs.fractions, groups)["fraction"].values,
        "NumPy",
        lambda: np.concatenate([values[:1] + values[1:2], values[2:]]),
    )


@step("`aggregate` by 8")
def _(inputs: Inputs) -> Contest:
    classes, cells = inputs.classes, len(inputs.classes) // 8

    def plain() -> np.ndarray:
        members = (classes.values == code for code in classes.attrs["flag_values"])
        down = (member.reshape(cells, 8, -1).sum(axis=1, dtype="u1") for member in members)
        return np.array([np.einsum("yxi->yx", d.reshape(cells, cells, 8)) for d in down]) / 64

    ours = functools.partial(fd.aggregate, classes, factor=8)
    return Contest(classes, lambda: ours()["fraction"].values, "NumPy", plain)


# Objects


def _segments(inputs: Inputs) -> xr.DataArray:
    """Cut the image's grid into squares of 16 pixels, numbered from 1."""
    plane = inputs.image[0].reset_coords(["band", "wavelength", "fwhm", "resolution"], drop=True)
    cells = np.arange(len(plane), dtype=np.int32) // 16
    return plane.copy(data=cells[:, None] * (cells[-1] + 1) + cells + 1).drop_attrs(deep=False)


@step("`segment`")
def _(inputs: Inputs) -> Contest:
    from skimage.segmentation import slic

    side = inputs.image.sizes["x"] // 2
    image = inputs.image[:4, :side, :side]
    last = np.ascontiguousarray(np.moveaxis(image.values, 0, -1))
    return Contest(
        image,
        lambda: fd.segment(image, size=10).values,
        "scikit-image's SLIC",
        lambda: slic(last, side**2 // 100, 0.2, convert2lab=False),
        None,
    )


@step("`object_features`, means")
def _(inputs: Inputs) -> Contest:
    image, segments = inputs.image[:4], _segments(inputs)

    def plain() -> np.ndarray:
        ids = segments.values.ravel().astype(np.intp)
        sums = np.array([np.bincount(ids, band.ravel()) for band in image.values])
        return (sums[:, 1:] / np.bincount(ids)[1:]).T

    ours = functools.partial(fd.object_features, segments, image, statistics="mean", shape=False)
    return Contest(image, lambda: ours()["features"].values, "NumPy", plain)


@step("`paint`")
def _(inputs: Inputs) -> Contest:
    segments = _segments(inputs)
    values = np.random.default_rng(0).random(segments.values.max() + 1, np.float32)
    return Contest(
        segments,
        lambda: fd.paint(segments, values[1:]).to_dataarray().values[0],
        "NumPy",
        lambda: values[segments.values],
    )


@step("`label_objects` by a class map")
def _(inputs: Inputs) -> Contest:
    segments = _segments(inputs)
    objects = fd.object_features(segments, inputs.image[:1])
    classes = inputs.classes[: len(segments), : len(segments)]

    def plain() -> np.ndarray:
        pairs = (16 * segments.values + classes.values).ravel()
        return (
            np.bincount(pairs, minlength=16 * (segments.values.max() + 1)).reshape(-1, 16).argmax(1)
        )

    return Contest(
        segments, lambda: fd.label_objects(objects, segments, classes), "NumPy's count", plain, None
    )


@step("`choose_scale` among 7")
def _(inputs: Inputs) -> Contest:
    side = inputs.image.sizes["x"] // 4
    image = inputs.image[:4, :side, :side]
    return Contest(
        image,
        lambda: fd.choose_scale(image),
        "one `segment`",
        lambda: fd.segment(image).compute(),
        None,
    )


@step("`object_polygons`")
def _(inputs: Inputs) -> Contest:
    segments = _segments(inputs)

    def plain() -> np.ndarray:
        shapes = rasterio.features.shapes(segments.values, transform=segments.rio.transform())
        return shapely.area([shapely.geometry.shape(shape) for shape, _ in shapes])

    return Contest(segments, lambda: fd.object_polygons(segments).area, "rasterio", plain)


# Files


@step("`write` a GeoTIFF")
def _(inputs: Inputs) -> Contest:
    options = {"driver": "COG", "compress": "deflate", "predictor": "yes", "level": 1}
    return _writing(inputs, "tif", "rioxarray", lambda v, path: v.rio.to_raster(path, **options))


@step("`write` NetCDF")
def _(inputs: Inputs) -> Contest:
    encoding = {"fraction": {"zlib": True, "complevel": 1}}
    return _writing(inputs, "nc", "xarray", lambda v, path: v.to_netcdf(path, encoding=encoding))


@step("`write` Zarr")
def _(inputs: Inputs) -> Contest:
    options = {"mode": "w", "consolidated": False}
    return _writing(
        inputs, "zarr", "xarray", lambda v, path: v.drop_vars("cover").to_zarr(path, **options)
    )


def _writing(inputs: Inputs, suffix: str, against: str, write: Callable[..., Any]) -> Contest:
    layer = _quarter(inputs.fractions)["fraction"]
    ours, theirs = (inputs.folder / f"{name}.{suffix}" for name in ("ours", "theirs"))
    return Contest(
        layer,
        lambda: fd.write(layer, ours, overwrite=True),
        against,
        lambda: write(layer, theirs),
        answers=lambda *_: [_read(path) for path in (ours, theirs)],
    )


def _read(path: Path) -> np.ndarray:
    if path.suffix == ".tif":
        return fd.open_image(path).values
    options: dict = {"engine": "zarr", "consolidated": False} if path.suffix == ".zarr" else {}
    with xr.open_dataset(path, **options) as written:
        return written["fraction"].values


@step("`open_fractions` and read")
def _(inputs: Inputs) -> Contest:
    layer = _quarter(inputs.fractions)["fraction"]
    path = _saved(layer, inputs.folder / "fractions.tif", np.nan, compress="deflate")
    return Contest(
        layer,
        lambda: fd.open_fractions(path)["fraction"].values,
        "rasterio, with no scan for the unit",
        lambda: _decoded(path),
        None,
    )


@step("`open_classes` without a legend, and read")
def _(inputs: Inputs) -> Contest:
    path = _saved(inputs.classes, inputs.folder / "classes.tif", 255, compress="deflate")

    def plain() -> np.ndarray:
        np.bincount((codes := _decoded(path)[0]).ravel())
        return codes

    return Contest(inputs.classes, lambda: fd.open_classes(path).values, "rasterio, NumPy", plain)


@step("`open_store` and read")
def _(inputs: Inputs) -> Contest:
    path = inputs.folder / "fractions.zarr"
    fd.write(inputs.fractions, path, overwrite=True)
    return Contest(
        inputs.fractions["fraction"],
        lambda: fd.open_store(path)["fraction"].values,
        "xarray",
        lambda: xr.open_zarr(path)["fraction"].values,
    )


def _quarter(data: Any) -> Any:
    half = slice(data.sizes["x"] // 2)
    return data.isel(y=half, x=half).copy(deep=True)


# Series


def _years(inputs: Inputs) -> np.ndarray:
    """View the series as (year, date, y, x)."""
    return inputs.series.values.reshape(len(YEARS), -1, *inputs.series.shape[2:])


@step("`composite`, yearly medians")
def _(inputs: Inputs) -> Contest:
    return Contest(
        inputs.series,
        lambda: fd.composite(inputs.series).values[:, 0],
        "NumPy's sort",
        lambda: np.sort(_years(inputs), axis=1)[:, 11],
    )


@step("`features`, three percentiles a year")
def _(inputs: Inputs) -> Contest:
    series = inputs.series
    return Contest(
        series,
        lambda: fd.features(series).values,
        "NumPy's sort",
        lambda: np.sort(_years(inputs), axis=1),
        None,
    )


@step("`smooth`")
def _(inputs: Inputs) -> Contest:
    series = _quarter(inputs.series)
    return Contest(
        series,
        lambda: fd.smooth(series).values,
        "SciPy's Savitzky–Golay, with no gaps or tuning",
        lambda: signal.savgol_filter(series.values, 7, 2, axis=0),
        None,
    )


@step("`by_year`")
def _(inputs: Inputs) -> Contest:
    series = inputs.series
    return Contest(series, lambda: fd.by_year(series).values, "NumPy's copy", _years(inputs).copy)


def _statistics(inputs: Inputs) -> np.ndarray:
    years = _years(inputs)
    return np.stack([f(years, axis=1) for f in (np.min, np.max, np.mean, np.std)], axis=1)


@step("`phenology`, four statistics")
def _(inputs: Inputs) -> Contest:
    return Contest(
        inputs.series,
        lambda: fd.phenology(inputs.series, metrics=["minimum", "maximum", "mean", "std"]).values,
        "NumPy",
        lambda: _statistics(inputs),
    )


@step("`phenology`, with seasons")
def _(inputs: Inputs) -> Contest:
    return Contest(
        inputs.series,
        lambda: fd.phenology(inputs.series).values,
        "NumPy's four statistics and highest date",
        lambda: (_statistics(inputs), _years(inputs).argmax(axis=1)),
        None,
    )


@step("`change` of labels")
def _(inputs: Inputs) -> Contest:
    labels = fd.harden(inputs.yearly).compute()["label"]
    return Contest(
        labels,
        lambda: fd.change(labels)["changed"].values,
        "NumPy",
        lambda: labels.values[-1] != labels.values[0],
    )


@step("`change` of fractions")
def _(inputs: Inputs) -> Contest:
    layer = inputs.yearly["fraction"]
    return Contest(
        layer,
        lambda: fd.change(inputs.yearly)["change"].values,
        "NumPy",
        lambda: layer.values[-1] - layer.values[0],
    )


@step("`trend`, with its test")
def _(inputs: Inputs) -> Contest:
    yearly = _quarter(inputs.yearly.isel(cover=[0]))
    layer = yearly["fraction"]
    return Contest(
        layer,
        lambda: fd.trend(yearly).compute(),
        "NumPy's `polyfit`",
        lambda: np.polyfit(YEARS, layer.values.reshape(len(YEARS), -1), 1),
        None,
    )


@step("`breaks`, with its test")
def _(inputs: Inputs) -> Contest:
    yearly = _quarter(inputs.yearly.isel(cover=[0]))
    layer = yearly["fraction"]

    def plain() -> np.ndarray:
        before = np.arange(1, len(YEARS), dtype="f4").reshape(-1, 1, 1, 1)
        sums = (layer.values - layer.values.mean(axis=0)).cumsum(axis=0)[:-1]
        return (sums**2 / (before * (len(YEARS) - before))).argmax(axis=0)

    return Contest(layer, lambda: fd.breaks(yearly).compute(), "NumPy's best split", plain, None)


@step("`never_shrink`")
def _(inputs: Inputs) -> Contest:
    yearly = _quarter(inputs.yearly.isel(cover=[0]))
    layer = yearly["fraction"]
    return Contest(
        layer,
        lambda: fd.never_shrink(yearly)["fraction"].values[:, 0, :4].reshape(len(YEARS), -1).T,
        "SciPy, scaled up from four rows",
        lambda: [
            optimize.isotonic_regression(pixel).x
            for pixel in layer.values[:, 0, :4].reshape(len(YEARS), -1).T
        ],
        share=4 / layer.sizes["y"],
    )
