"""The default job against a plain forest, on nine real sets, at places that neither has seen.

python -m benchmarks.studies.real_ground DATA [SET ...]

Both sides get the same four spatial folds. A scene goes through `map_fractions` without the
reference of the tested fold, and a table through `train`. docs/models.md has the result.
"""

import functools
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import GroupKFold

import fracdask as fd
from benchmarks.studies.learning_sets import BERLIN_COVERS
from fracdask.cube.grid import Grid

_FOLDS = 4
_LANDSAT = ["blue", "green", "red", "nir", "swir1", "swir2"]


@dataclass(frozen=True)
class Ground:
    """(sample, band) features, their (sample, cover) fractions, and each sample's fold.

    ``default(tested)`` predicts the marked samples from the others, as fracdask does unasked.
    """

    features: np.ndarray
    truth: np.ndarray
    fold: np.ndarray
    default: Callable[[np.ndarray], np.ndarray]

    def forest(self, tested: np.ndarray) -> np.ndarray:
        """Predict the marked samples by scikit-learn's forest on each pixel's values."""
        forest = RandomForestRegressor(max_features=1 / 3, min_samples_leaf=5, random_state=0)
        forest.fit(self.features[~tested], self.truth[~tested].squeeze())
        return forest.predict(self.features[tested]).reshape(tested.sum(), -1)

    def scores(self, predict: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return the MAE, the RMSE and the size of the bias, each as a mean over the covers."""
        masks = (self.fold == number for number in range(_FOLDS))
        errors = np.vstack([predict(tested) - self.truth[tested] for tested in masks])
        by_cover = abs(errors).mean(0), np.sqrt((errors**2).mean(0)), abs(errors.mean(0))
        return np.mean(by_cover, axis=1)


def _scene(image: xr.DataArray, fractions: np.ndarray, covers: list[str]) -> Ground:
    image, fractions = image.compute(), fractions.astype(np.float32)
    known = np.isfinite(fractions).all(axis=0) & np.isfinite(image.values).all(axis=0)
    cells, coords = np.argwhere(known), {"cover": covers, **Grid.of(image).coords()}

    def default(tested: np.ndarray) -> np.ndarray:
        left = fractions.copy()
        left[:, *cells[tested].T] = np.nan
        reference = xr.Dataset({"fraction": (("cover", "y", "x"), left)}, coords)
        with tempfile.TemporaryDirectory() as folder:
            fd.map_fractions(image, reference, folder)
            mapped = fd.open_store(Path(folder, "fractions.zarr"))["fraction"].sel(cover=covers)
            return mapped.values[:, *cells[tested].T].T

    fold = KMeans(_FOLDS, n_init=10, random_state=0).fit_predict(cells)
    return Ground(image.values[:, known].T, fractions[:, known].T, fold, default)


def _aggregated(image: xr.DataArray, reference: object, **options: str) -> Ground:
    layer = fd.aggregate(reference, like=image, **options)["fraction"]
    return _scene(image, layer.values, list(layer["cover"].values))


def _table(rows: pd.DataFrame, bands: list[str], covers: list[str], groups: pd.Series) -> Ground:
    rows = rows[bands + covers].assign(group=pd.factorize(groups)[0])
    fold = np.empty(len(rows), int)
    for number, (_, test) in enumerate(GroupKFold(_FOLDS).split(rows, groups=rows["group"])):
        fold[test] = number

    def default(tested: np.ndarray) -> np.ndarray:
        samples = fd.open_samples(rows[~tested], fraction=covers, features=bands, group="group")
        return fd.train(samples, validated=False).predict(rows[tested])[covers].to_numpy()

    return Ground(rows[bands].to_numpy(), rows[covers].to_numpy(), fold, default)


def _berlin(data: Path, east: float = 0, north: float = 0) -> Ground:
    image = fd.open_image(data / "berlin-2017/EnMAP_BerlinUrbanGradient.bsq")
    image = image.assign_coords(x=image["x"] + east, y=image["y"] + north)
    path = data / "berlin-reference/landcover_polygon_1m.tif"
    layer = fd.aggregate(fd.open_classes(path, classes=BERLIN_COVERS), like=image)["fraction"]
    layer = layer.drop_sel(cover="water")
    return _scene(image, layer.values, list(layer["cover"].values))


def _slovenia(data: Path) -> Ground:
    parcels = geopandas.read_file(data / "slovenia-s2/LULC.gpkg")
    common = parcels["LULC_NAME"].isin(["forest", "grassland", "schrubland", "artificial surface"])
    image = fd.open_image(data / "slovenia-s2/s2_l1c_2015-07-11.tif")
    return _aggregated(image, parcels[common], field="LULC_NAME")


def _british_columbia(data: Path) -> Ground:
    image = fd.open_image(data / "bc-lidar-cover/Landsat_BAP_2006.tif")
    percent = fd.stack(fd.open_image(data / "bc-lidar-cover/ALS_metrics_cov_mean.tif"), like=image)
    return _scene(image, percent.values / 100, ["canopy"])


def _chesapeake_tile(data: Path) -> Ground:
    legend = dict(enumerate(["water", "tree", "open", "open", "impervious", "impervious"], 1))
    classes = fd.open_classes(data / "chesapeake/tile_lc.tif", classes=legend)
    return _aggregated(fd.open_image(data / "chesapeake/tile_landsat_x4.tif"), classes)


def _australia(data: Path) -> Ground:
    plots = pd.read_csv(data / "australia-transects/plots.csv")
    squares = plots["longitude"] // 2 * 1000 + plots["latitude"] // 2
    return _table(plots, _LANDSAT, ["pv", "npv", "bare"], squares)


def _colorado(data: Path) -> Ground:
    plots = pd.read_csv(data / "cper-grassland/plots.csv")
    covers = ["green_cover", "standing_dead", "litter", "bare"]
    return _table(plots, _LANDSAT, covers, plots["pasture"])


def _chesapeake_pixels(data: Path) -> Ground:
    pixels = pd.read_csv(data / "chesapeake/pixels.csv")
    bands = [f"{band}_{season}" for season in ("on", "off") for band in ("coastal", *_LANDSAT)]
    return _table(pixels, bands, ["tree", "low_vegetation", "impervious"], pixels["patch"])


def _namibia(data: Path) -> Ground:
    pixels = pd.read_csv(data / "kuiseb-uav/pixels.csv")
    return _table(pixels, ["NDVI", "EVI", "MSAVI", "VARI", "VIG"], ["vegetation"], pixels["site"])


SETS: dict[str, Callable[[Path], Ground]] = {
    "berlin": _berlin,
    "berlin-displaced": functools.partial(_berlin, east=12, north=-15),
    "slovenia": _slovenia,
    "british-columbia": _british_columbia,
    "chesapeake-tile": _chesapeake_tile,
    "australia": _australia,
    "colorado": _colorado,
    "chesapeake-pixels": _chesapeake_pixels,
    "namibia": _namibia,
}


def main(data: Path, names: list[str]) -> None:
    """Print each set's errors, and their ratios to the forest's."""
    warnings.simplefilter("ignore")
    rows = {}
    for name in names:
        ground = SETS[name](data)
        ours, theirs = ground.scores(ground.default), ground.scores(ground.forest)
        rows[name] = [
            len(ground.truth),
            theirs[0],
            ours[0],
            *(ours / theirs)[:2],
            theirs[2],
            ours[2],
        ]
    columns = ["samples", "forest MAE", "MAE", "MAE ratio", "RMSE ratio", "forest bias", "bias"]
    table = pd.DataFrame.from_dict(rows, "index", columns=columns)
    table.loc["mean"] = table.mean()
    print(table.round(4).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(SETS))
