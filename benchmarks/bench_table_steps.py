"""The steps that read or return tables and samples, each against a peer or a floor."""

import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import pandas as pd
import rasterio.features
import shapely
import xarray as xr
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict

import fracdask as fd
from benchmarks.contests import Contest, Steps, row, size_of
from benchmarks.harness import Row, Run, measure_python
from benchmarks.table_inputs import BANDS, COVERS, Inputs, points_on, real, simulated, zones_on
from fracdask.accuracy.pairs import MOST_PAIRED
from fracdask.cube.grid import Grid

STEPS = Steps()
step = STEPS.enter

_OF_FRACTIONS, _OF_LABELS = "`assess` by a raster of fractions", "`assess` by a raster of labels"
_MANY_ZONES = """
import sys, dask, geopandas, xarray, fracdask
dask.config.set(scheduler="synchronous")
fractions = xarray.open_zarr(sys.argv[1], decode_coords="all")
table = fracdask.area(fractions, zones=geopandas.read_parquet(sys.argv[2]))
assert abs(table["km2"].sum() / fracdask.area(fractions)["km2"].sum() - 1) < 1e-5
"""


def rows(run: Run) -> Iterator[Row]:
    """Time each step on a small simulated input, and on a large real one."""
    sizes = [simulated(run.folder, run.size(256, 64), run.size(1000, 200))]
    data = Path(os.environ.get("FRACDASK_TEST_DATA", ""))
    if not run.quick and (data / "nlcd-zion").is_dir():
        sizes.append(real(run.folder, 2048, 100_000, data))
    for job, inputs in itertools.product(STEPS, sizes):
        yield row(run, job, STEPS[job](inputs))
    if len(sizes) > 1:  # a million pixels are the most that all count
        yield from (
            row(run, job, STEPS[job](sizes[1], 1000)) for job in (_OF_FRACTIONS, _OF_LABELS)
        )
    if not run.quick:
        yield _memory_of_zones(run, sizes[-1].rasters.fractions, 100_000)


def _memory_of_zones(run: Run, fractions: xr.Dataset, count: int) -> Row:
    store, zones, layer = (
        run.folder / "map.zarr",
        run.folder / "zones.parquet",
        fractions["fraction"],
    )
    fd.write(fractions, store)
    zones_on(layer, count).to_parquet(zones)
    seconds, peak = measure_python("-c", _MANY_ZONES, store, zones)
    job = f"`area` in {count:,} zones, {size_of(layer)}, a whole process"
    return Row(job, f"{seconds:.3g} s", result=f"{peak:.0f} MiB at the peak")


def _under(raster: xr.DataArray, points: geopandas.GeoDataFrame) -> np.ndarray:
    x, y = (xr.Variable("sample", axis) for axis in (points.geometry.x, points.geometry.y))
    return raster.sel(x=x, y=y, method="nearest").values


def _rows(table: Any) -> str:
    return f"{len(table):,} rows"


# Files


def _reading(suffix: str, write: Callable[..., Any], read: Callable[..., Any]) -> Any:
    def contest(inputs: Inputs) -> Contest:
        write(inputs.table, path := inputs.rasters.folder / f"plots.{suffix}")
        return Contest(
            _rows(inputs.table),
            lambda: fd.open_samples(
                path, fraction=COVERS, features=BANDS, time="date", group="site"
            ),
            "pandas",
            lambda: read(path),
            answers=lambda samples, table: (samples["features"], table[BANDS]),
        )

    return contest


def _text(*, ids: bool = False, **form: str) -> Any:
    def write(table: pd.DataFrame, path: Path) -> None:
        table = table.assign(id=table.index) if ids else table
        table.to_csv(path, index=False, **form)

    return _reading(
        "csv",
        write,
        lambda path: pd.read_csv(path, **form),
    )


STEPS["`open_samples`, CSV"] = _text()
STEPS["`open_samples`, CSV with ids and decimal commas"] = _text(ids=True, sep=";", decimal=",")
STEPS["`open_samples`, Parquet"] = _reading("parquet", pd.DataFrame.to_parquet, pd.read_parquet)


@step("`write` a table as CSV")
def _(inputs: Inputs) -> Contest:
    table = inputs.table[: inputs.length // 5]
    ours, theirs = (inputs.rasters.folder / f"{name}.csv" for name in ("ours", "theirs"))
    return Contest(
        _rows(table),
        lambda: fd.write(table, ours, overwrite=True),
        "pandas",
        lambda: table.to_csv(theirs, index=False),
        answers=lambda *_: [pd.read_csv(path)[BANDS] for path in (ours, theirs)],
    )


@step("`open_library`, CSV")
def _(inputs: Inputs) -> Contest:
    inputs.spectra.to_csv(path := inputs.rasters.folder / "spectra.csv", index=False)
    return Contest(
        f"{len(inputs.spectra)} spectra",
        lambda: fd.open_library(path).values,
        "pandas",
        lambda: pd.read_csv(path).iloc[:, 1:],
    )


@step("`open_vectors`, GeoPackage")
def _(inputs: Inputs) -> Contest:
    zones = zones_on(inputs.rasters.image, inputs.length // 10)
    zones.to_file(path := inputs.rasters.folder / "zones.gpkg")
    return Contest(
        _rows(zones),
        lambda: fd.open_vectors(path),
        "GeoPandas",
        lambda: geopandas.read_file(path),
        answers=lambda *frames: [frame.area for frame in frames],
    )


# Samples


@step("`sample` at points")
def _(inputs: Inputs) -> Contest:
    image = inputs.rasters.image
    points = points_on(image, inputs.length).assign(label=np.resize(COVERS, inputs.length))
    return Contest(
        f"{len(points):,} on {size_of(image)}",
        lambda: fd.sample(image, points)["features"].values,
        "xarray",
        lambda: _under(image, points).T,
    )


@step("`sample` a class map")
def _(inputs: Inputs) -> Contest:
    image = inputs.rasters.image
    classes = inputs.rasters.classes[: image.sizes["y"], : image.sizes["x"]]

    def plain() -> tuple[np.ndarray, np.ndarray]:
        labelled = np.flatnonzero(classes.values != 255)
        cells = np.random.default_rng(0).choice(labelled, min(labelled.size, 100_000), False)
        return image.values.reshape(len(image), -1)[:, cells], classes.values.flat[cells]

    return Contest(image, lambda: fd.sample(image, classes), "NumPy's choice", plain, None)


def _discs(image: xr.DataArray, count: int) -> geopandas.GeoDataFrame:
    """Lay discs of 50 pixels on a lattice."""
    cells = np.random.default_rng(0).choice((side := image.sizes["x"] // 10) ** 2, count, False)
    rows, columns = 5 + 10 * np.array(np.divmod(cells, side))
    centres = shapely.points(image["x"].values[columns] + 1, image["y"].values[rows] + 2)
    return geopandas.GeoDataFrame(geometry=shapely.buffer(centres, 40), crs=image.rio.crs)


@step("`sample` in polygons")
def _(inputs: Inputs) -> Contest:
    image = inputs.rasters.image
    discs = _discs(image, image.sizes["x"] // 2)
    discs["label"] = np.resize(COVERS, len(discs))

    def plain() -> np.ndarray:
        shapes, grid = zip(discs.geometry, itertools.count(1)), Grid.of(image)
        owners = rasterio.features.rasterize(shapes, grid.shape, transform=grid.transform)
        return image.values[:, *np.nonzero(owners)].T

    size = f"{len(discs):,} on {size_of(image)}"
    return Contest(size, lambda: fd.sample(image, discs)["features"].values, "rasterio", plain)


def _exactextract(layer: xr.DataArray, zones: Any, operations: list[str]) -> pd.DataFrame:
    from exactextract import exact_extract
    from exactextract.raster import NumPyRasterSource

    grid, planes = Grid.of(layer), layer.values.reshape(-1, *layer.shape[-2:])
    sources = [
        NumPyRasterSource(plane, *grid.bounds, name=f"layer{i}", srs_wkt=zones.crs.to_wkt())
        for i, plane in enumerate(planes)
    ]
    return exact_extract(sources, zones[["geometry"]], operations, output="pandas")


@step("`sample`, means of plots")
def _(inputs: Inputs) -> Contest:
    image = inputs.rasters.image
    discs = _discs(image, image.sizes["x"] // 2).assign(height=1.5)
    return Contest(
        f"{len(discs):,} on {size_of(image)}",
        lambda: fd.sample(image, discs, quantity="height")["features"].values,
        "exactextract",
        lambda: _exactextract(image, discs, ["mean"]),
    )


# Areas


def _percent(table: pd.DataFrame) -> np.ndarray:
    return table["percent"].to_numpy() / 100


@step("`area` of fractions")
def _(inputs: Inputs) -> Contest:
    layer = inputs.rasters.fractions["fraction"]
    return Contest(
        layer,
        lambda: _percent(fd.area(inputs.rasters.fractions)),
        "NumPy",
        lambda: np.nanmean(layer.values, axis=(1, 2), dtype=float),
    )


@step("`area` of labels")
def _(inputs: Inputs) -> Contest:
    classes = inputs.rasters.classes
    return Contest(
        classes,
        lambda: _percent(fd.area(classes)),
        "NumPy",
        lambda: np.bincount(classes.values.ravel())[classes.attrs["flag_values"]] / classes.size,
    )


def _fractions_in_zones(count: Callable[[Inputs], int]) -> Callable[[Inputs], Contest]:
    def contest(inputs: Inputs) -> Contest:
        layer = inputs.rasters.fractions["fraction"]
        zones = zones_on(layer, count(inputs))
        return Contest(
            f"{len(zones):,} on {size_of(layer)}",
            lambda: _percent(fd.area(inputs.rasters.fractions, zones=zones)),
            "exactextract",
            lambda: _exactextract(layer, zones, ["mean"]).to_numpy().ravel(),
            1e-4,
        )

    return contest


STEPS["`area` of fractions in large zones"] = _fractions_in_zones(lambda _: 25)
STEPS["`area` of fractions in small zones"] = _fractions_in_zones(lambda i: min(i.length, 10_000))


@step("`area` of labels in zones")
def _(inputs: Inputs) -> Contest:
    classes = inputs.rasters.classes
    zones, codes = zones_on(classes, min(inputs.length // 10, 1000)), classes.attrs["flag_values"]

    def by_class(found: pd.DataFrame) -> np.ndarray:
        shares = [dict(zip(*pair, strict=True)) for pair in found.to_numpy()]
        return pd.DataFrame(shares, columns=codes).fillna(0).to_numpy().ravel()

    return Contest(
        f"{len(zones):,} on {size_of(classes)}",
        lambda: _percent(fd.area(classes, zones=zones)),
        "exactextract",
        lambda: _exactextract(classes, zones, ["unique", "frac"]),
        answers=lambda ours, theirs: (ours, by_class(theirs)),
    )


@step("`area` in a raster of zones")
def _(inputs: Inputs) -> Contest:
    layer = inputs.rasters.fractions["fraction"]
    zones = inputs.rasters.classes[: layer.sizes["y"], : layer.sizes["x"]]

    def plain() -> np.ndarray:
        valid = np.isfinite(layer.values[0])
        codes, listed = zones.values[valid].astype(np.intp), zones.attrs["flag_values"]
        sums = [np.bincount(codes, plane[valid], 256)[listed] for plane in layer.values]
        return (sums / np.bincount(codes, minlength=256)[listed]).T.ravel()

    return Contest(
        layer,
        lambda: _percent(fd.area(inputs.rasters.fractions, zones=zones)),
        "NumPy",
        plain,
        1e-4,
    )


def _shifted(raster: Any) -> Any:
    """Make a reference that differs from a map as its pixels do from their neighbours."""
    return raster.roll(x=1)


def _labelled_draw(classes: xr.DataArray, count: int) -> geopandas.GeoDataFrame:
    points = fd.draw(classes, count)
    return points.assign(label=[f"class {code}" for code in _under(_shifted(classes), points)])


@step("`area` corrected by a sample")
def _(inputs: Inputs) -> Contest:
    classes = inputs.rasters.classes
    points, codes = _labelled_draw(classes, inputs.length), classes.attrs["flag_values"]

    def plain() -> np.ndarray:
        matrix = pd.crosstab(_under(classes, points), points["label"].to_numpy(), normalize="index")
        return np.bincount(classes.values.ravel())[codes] / classes.size @ matrix.to_numpy()

    return Contest(
        f"{len(points):,} on {size_of(classes)}",
        lambda: _percent(fd.area(classes, samples=points, label="label")),
        "xarray and pandas, with no intervals",
        plain,
    )


@step("`area_change` of fractions")
def _(inputs: Inputs) -> Contest:
    layer = inputs.rasters.yearly["fraction"]

    def plain() -> np.ndarray:
        change = layer.values[-1] - layer.values[0]
        return np.transpose([np.nanmean(c.clip(0), (1, 2), float) for c in (change, -change)])

    def shares(table: pd.DataFrame) -> pd.DataFrame:
        return table[["gain_km2", "loss_km2"]].div(table["mapped_km2"], axis=0)

    return Contest(layer[0], lambda: shares(fd.area_change(inputs.rasters.yearly)), "NumPy", plain)


@step("`area_change` of labels")
def _(inputs: Inputs) -> Contest:
    classes, codes = inputs.rasters.classes, inputs.rasters.classes.attrs["flag_values"]
    dates = pd.DatetimeIndex(["2010", "2020"], name="time")
    both = xr.concat([classes, _shifted(classes)], dates)

    def plain() -> np.ndarray:
        pairs = both.values[0].astype(np.uint16) * 256 + both.values[1]
        counts = np.bincount(pairs.ravel(), minlength=256**2).reshape(256, 256)
        return counts[np.ix_(codes, codes)].ravel() / classes.size

    return Contest(classes, lambda: fd.area_change(both).eval("km2 / mapped_km2"), "NumPy", plain)


@step("`trend` of areas in zones")
def _(inputs: Inputs) -> Contest:
    yearly = inputs.rasters.yearly
    table = fd.area(yearly, zones=zones_on(yearly["fraction"], inputs.length // 100))

    def plain() -> np.ndarray:
        wide = table.pivot(index="time", columns=["zone", "cover"], values="km2")
        return np.polyfit(wide.index.year, wide.to_numpy(), 1)

    return Contest(_rows(table), lambda: fd.trend(table), "NumPy's `polyfit`", plain, None)


# Designs


def _drawing(raster_of: Callable[[Inputs], xr.DataArray]) -> Callable[[Inputs], Contest]:
    def contest(inputs: Inputs) -> Contest:
        raster, random = raster_of(inputs), np.random.default_rng(0)
        codes, crs = raster.attrs.get("flag_values", range(len(raster))), Grid.of(raster).crs

        def plain() -> geopandas.GeoSeries:
            strata = raster.values if raster.ndim == 2 else raster.values.argmax(axis=0)
            members = (np.flatnonzero(strata == int(code)) for code in codes)
            cells = [random.choice(m, min(m.size, 1000 // len(codes)), False) for m in members]
            rows, columns = np.divmod(np.concatenate(cells), raster.sizes["x"])
            x, y = raster["x"].values[columns], raster["y"].values[rows]
            return geopandas.GeoSeries.from_xy(x, y, crs=crs)

        return Contest(raster, lambda: fd.draw(raster, 1000), "NumPy's choice", plain, None)

    return contest


STEPS["`draw` 1,000 from labels"] = _drawing(lambda i: i.rasters.classes)
STEPS["`draw` 1,000 from fractions"] = _drawing(lambda i: i.rasters.fractions["fraction"])


@step("`draw` 100 to train on")
def _(inputs: Inputs) -> Contest:
    image = inputs.rasters.image

    def plain() -> KMeans:
        pixels = image.values.reshape(len(image), -1)
        valid = np.flatnonzero(np.isfinite(pixels).all(axis=0))
        cells = np.random.default_rng(0).choice(valid, min(valid.size, 20_000), replace=False)
        return KMeans(100, n_init=1, max_iter=10, random_state=0).fit(pixels[:, cells].T)

    against = "scikit-learn's k-means"
    return Contest(image, lambda: fd.draw(image, 100, purpose="train"), against, plain, None)


@step("`sample_size`")
def _(inputs: Inputs) -> Contest:
    classes = inputs.rasters.classes
    users = {f"class {code}": 0.5 + code / 20 for code in classes.attrs["flag_values"]}

    def plain() -> float:
        shares = np.bincount(classes.values.ravel())[classes.attrs["flag_values"]] / classes.size
        expected = np.array(list(users.values()))
        return np.ceil((shares @ np.sqrt(expected * (1 - expected)) / 0.01) ** 2)

    return Contest(classes, lambda: fd.sample_size(classes, users), "NumPy", plain, 0)


# Accuracy

_FIGURES = ["mae", "rmse", "bias", "r2"]


def _errors(mapped: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Give the `_FIGURES` of each layer."""
    valid, figures = np.isfinite(mapped).all(axis=0) & np.isfinite(true).all(axis=0), []
    for shown, observed in zip(mapped, true, strict=True):
        error = shown[valid] - (observed := observed[valid])
        mse = np.square(error).mean()
        figures.append([np.abs(error).mean(), np.sqrt(mse), error.mean(), 1 - mse / observed.var()])
    return np.array(figures)


@step(_OF_FRACTIONS)
def _(inputs: Inputs, side: int | None = None) -> Contest:
    mapped = inputs.rasters.fractions.isel(y=slice(side), x=slice(side)).copy(deep=True)
    true = _shifted(mapped)
    return Contest(
        mapped["fraction"],
        lambda: fd.assess(mapped, true).metrics[_FIGURES],
        "NumPy, with no intervals",
        lambda: _errors(mapped["fraction"].values, true["fraction"].values),
        1e-2 if mapped["fraction"][0].size > MOST_PAIRED else 1e-4,  # more pixels are thinned
    )


@step(_OF_LABELS)
def _(inputs: Inputs, side: int | None = None) -> Contest:
    mapped = inputs.rasters.classes[:side, :side].copy()
    true, codes = _shifted(mapped), mapped.attrs["flag_values"]

    def plain() -> np.ndarray:
        valid = (mapped.values != 255) & (true.values != 255)
        pairs = mapped.values[valid].astype(np.intp) * 256 + true.values[valid]
        counts = np.bincount(pairs, minlength=256**2).reshape(256, 256)
        return counts[np.ix_(codes, codes)] / pairs.size

    tolerance = 2e-3 if mapped.size > MOST_PAIRED else 1e-9
    return Contest(mapped, lambda: fd.assess(mapped, true).matrix.shares, "NumPy", plain, tolerance)


def _measured_points(layer: xr.DataArray, count: int) -> geopandas.GeoDataFrame:
    points = points_on(layer, count)
    true = _under(_shifted(layer), points)
    return points.assign(**dict(zip(layer["cover"].values, true, strict=True))).dropna()


@step("`assess` at points")
def _(inputs: Inputs) -> Contest:
    layer = inputs.rasters.fractions["fraction"]
    points, covers = _measured_points(layer, inputs.length), layer["cover"].values.tolist()
    return Contest(
        f"{len(points):,} on {size_of(layer)}",
        lambda: fd.assess(inputs.rasters.fractions, points, fraction=covers).metrics[_FIGURES],
        "xarray and NumPy, with no intervals",
        lambda: _errors(_under(layer, points), points[covers].to_numpy().T),
    )


@step("`Accuracy.by` zones")
def _(inputs: Inputs) -> Contest:
    layer = inputs.rasters.fractions["fraction"]
    points, covers = _measured_points(layer, inputs.length), layer["cover"].values.tolist()
    result = fd.assess(inputs.rasters.fractions, points, fraction=covers)
    zones, found = zones_on(layer, inputs.length // 100), result.predictions

    def plain() -> np.ndarray:
        places = geopandas.GeoSeries.from_xy(found["x"], found["y"], crs=zones.crs)
        sample, zone = zones.sindex.query(places, "intersects")
        errors = np.abs(found["predicted"].values - found["observed"].values)
        return pd.DataFrame(errors[sample]).groupby(zone).mean().to_numpy().ravel()

    return Contest(
        f"{found.sizes['sample']:,} points in {len(zones):,}",
        lambda: result.by(zones=zones)["mae"],
        "GeoPandas, the MAE alone",
        plain,
    )


def _labels(inputs: Inputs) -> list[np.ndarray]:
    """Give the classes of some pixels, and of those one and two pixels on."""
    names = np.array([f"class {code}" for code in range(256)], object)
    return [names[inputs.rasters.classes.values.flat[i : i + inputs.length]] for i in range(3)]


@step("`ErrorMatrix.from_labels`")
def _(inputs: Inputs) -> Contest:
    mapped, true, _ = _labels(inputs)
    return Contest(
        _rows(true),
        lambda: fd.ErrorMatrix.from_labels(mapped, true).counts,
        "scikit-learn",
        lambda: metrics.confusion_matrix(mapped, true),
        0,
    )


@step("`mcnemar`")
def _(inputs: Inputs) -> Contest:
    true, first, second = _labels(inputs)

    def plain() -> float:
        one, other = first == true, second == true
        return (one.sum() - other.sum()) / np.sqrt(np.sum(one != other))

    return Contest(_rows(true), lambda: fd.mcnemar(first, second, true).z, "NumPy", plain)


# Learning from samples

_TREES = 25


def _arrays(samples: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    return samples["features"].values, samples["fraction"].values


def _forest(**params: Any) -> RandomForestRegressor:
    usual = {"min_samples_leaf": 5, "max_features": 1 / 3, "oob_score": True, "random_state": 1}
    return RandomForestRegressor(_TREES, **usual | params)


@step("`folds`")
def _(inputs: Inputs) -> Contest:
    samples = inputs.samples
    places = np.column_stack([samples["x"], samples["y"]])
    return Contest(
        _rows(places),
        lambda: fd.folds(samples),
        "scikit-learn's k-means",
        lambda: KMeans(5, n_init=10, random_state=0).fit(places),
        None,
    )


@step("`validate` a linear model")
def _(inputs: Inputs) -> Contest:
    samples, folds = inputs.samples, fd.folds(inputs.samples)
    return Contest(
        _rows(samples["sample"]),
        lambda: fd.validate(samples, LinearRegression(), folds=folds).metrics,
        "scikit-learn's predictions",
        lambda: cross_val_predict(LinearRegression(), *_arrays(samples), cv=folds),
        None,
    )


@step("`compare` two learners")
def _(inputs: Inputs) -> Contest:
    samples, folds = inputs.samples, fd.folds(inputs.samples)
    learners = {"linear": LinearRegression(), "forest": _forest(oob_score=False)}
    return Contest(
        _rows(samples["sample"]),
        lambda: fd.compare(samples, learners, folds=folds).pairs,
        "scikit-learn's predictions",
        lambda: [cross_val_predict(one, *_arrays(samples), cv=folds) for one in learners.values()],
        None,
    )


def _of_forests(ours: Callable[..., Any], against: str, theirs: Callable[..., Any]) -> Any:
    return lambda inputs: Contest(
        _rows(inputs.samples["sample"]),
        lambda: ours(inputs.samples, n_estimators=_TREES, min_samples_leaf=5),
        against,
        lambda: theirs(*_arrays(inputs.samples)),
        None,
    )


STEPS["`out_of_bag`"] = _of_forests(fd.out_of_bag, "scikit-learn", lambda *xy: _forest().fit(*xy))
STEPS["`importance`"] = _of_forests(
    fd.importance,
    "scikit-learn, one shuffle",
    lambda *xy: permutation_importance(_forest(oob_score=False).fit(*xy), *xy, n_repeats=1),
)
STEPS["`tune_max_features`"] = _of_forests(
    fd.tune_max_features,
    "scikit-learn",
    lambda *xy: [_forest(max_features=count).fit(*xy) for count in (1, 2, 4, 6)],
)
STEPS["`select_features`"] = _of_forests(
    fd.select_features,
    "scikit-learn's four fits",
    lambda x, y: [_forest().fit(x[:, :count], y) for count in (6, 4, 3, 2)],
)


@step("`collinearity`")
def _(inputs: Inputs) -> Contest:
    samples = fd.open_samples(inputs.table, fraction=COVERS, features=BANDS)
    return Contest(
        _rows(inputs.table),
        lambda: np.log(fd.collinearity(samples)["vif"]),
        "NumPy",
        lambda: np.log(np.linalg.inv(np.corrcoef(samples["features"].values.T)).diagonal()),
        1e-3,
    )


# Libraries


@step("`class_means`")
def _(inputs: Inputs) -> Contest:
    return Contest(
        f"{len(inputs.spectra)} spectra",
        lambda: fd.class_means(inputs.library).values,
        "pandas",
        lambda: inputs.spectra.groupby("cover", sort=False).mean(),
    )


@step("`prune`")
def _(inputs: Inputs) -> Contest:
    spectra = inputs.library.values

    def plain() -> np.ndarray:
        shares = spectra @ spectra.T / (spectra**2).sum(axis=1, keepdims=True)
        return np.linalg.norm(spectra - shares[..., None] * spectra[:, None], axis=-1)

    against = "NumPy's fit of each by each"
    return Contest(
        f"{len(spectra)} spectra", lambda: fd.prune(inputs.library), against, plain, None
    )


@step("`synthesize`")
def _(inputs: Inputs) -> Contest:
    spectra, count, random = inputs.library.values, inputs.length // 5, np.random.default_rng(0)

    def plain() -> np.ndarray:
        weights, drawn = random.dirichlet([1] * 4, count), random.choice(spectra, (count, 4))
        mixed = np.einsum("ij,ijk->ik", weights, drawn)
        return mixed + random.normal(0, 0.01, mixed.shape)

    return Contest(
        f"{count:,} mixtures",
        lambda: fd.synthesize(inputs.library, n=count),
        "NumPy's mixtures with noise",
        plain,
        None,
    )
