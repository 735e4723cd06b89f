"""The errors that docs/unmixing.md quotes.

python -m benchmarks.studies.unmixing DATA [scenes] [water] [targets] [transfer]
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.ensemble import RandomForestRegressor

import fracdask as fd
from benchmarks.studies.unmixing_scenes import (
    berlin,
    berlin_library,
    hysu,
    real_scenes,
    waters,
)
from fracdask.cube.libraries import covers_of
from fracdask.unmixing.matching import match_library

Method = Callable[[xr.DataArray, xr.DataArray], xr.Dataset]


def usual_recipe(image: xr.DataArray, library: xr.DataArray) -> xr.Dataset:
    """Map with a forest, on pure spectra and 1,000 mixtures a cover of two or three spectra."""
    rng, (covers, membership) = np.random.default_rng(0), covers_of(library)
    image, library = match_library(image, library)
    spectra, count = library.values, 1000 * len(covers)
    drawn = rng.integers(len(spectra), size=(count, 3))
    for cover, own in enumerate(np.split(drawn, len(covers))):
        own[:, 0] = rng.choice(np.flatnonzero(membership == cover), len(own))
    first = rng.uniform(size=count)
    second = (1 - first) * np.where(rng.uniform(size=count) < 0.5, 1, rng.uniform(size=count))
    weights = np.column_stack([first, second, 1 - first - second])
    pure = np.hstack([spectra, np.eye(len(covers))[membership]])
    table = np.vstack([np.einsum("ms,msb->mb", weights, pure[drawn]), pure])
    forest = RandomForestRegressor(max_features="sqrt", random_state=0)
    forest.fit(table[:, : len(image)], table[:, len(image) :])
    fractions = forest.predict(image.values.reshape(len(image), -1).T).T
    return xr.Dataset(
        {"fraction": (("cover", "y", "x"), fractions.reshape(-1, *image.shape[1:]))},
        {"cover": covers},
    )


METHODS: dict[str, Method] = {
    "unmix": fd.unmix,
    "unmix, shade": partial(fd.unmix, shade=True),
    "mesma": fd.mesma,
    "usual recipe": usual_recipe,
    "synthetic": fd.unmix_synthetic,
}


def scene_errors(data: Path) -> pd.DataFrame:
    """Tabulate each method's mean absolute error on each real scene."""
    rows = {}
    for title, scene in real_scenes(data):
        errors = {
            name: scene.errors(method(scene.image, scene.library)["fraction"].compute())
            for name, method in METHODS.items()
        }
        rows[title] = {name: float(error.mean()) for name, error in errors.items()}
        if title == "Berlin":
            impervious = {name: float(e.sel(cover="impervious")) for name, e in errors.items()}
    table = pd.DataFrame(rows).T
    table.loc["mean"], table.loc["Berlin, impervious"] = table.mean(), pd.Series(impervious)
    return table


def water_shares(data: Path, method: Method) -> pd.Series:
    """Give the mean share of water that Berlin's library finds in images of water alone."""
    library, shares = berlin_library(data), {}
    for name, image in waters(data).items():
        shares[name] = float(method(image, library)["fraction"].sel(cover="water").mean())
    return pd.Series(shares)


def target_areas(data: Path, method: Method) -> pd.Series:
    """Give the m² that each of the five targets unmixes to."""
    image, library = hysu(data)
    pixel = abs(np.prod(image.rio.resolution()))
    return pixel * method(image, library)["fraction"].sum(("y", "x")).to_series().drop("grass")


def transfer_errors(data: Path) -> pd.DataFrame:
    """Map Berlin's southern half with models of its library and of its northern reference."""
    scene = berlin(data)
    image, north = scene.image, scene.truth["y"] > scene.truth["y"].median()
    labelled = scene.truth.where(north).to_dataset(name="fraction")
    models = {"library": fd.train(scene.library, like=image)}
    models["reference"] = fd.train(fd.sample(image, labelled), validated=False)
    centres, values = image["wavelength"].values, image.values.reshape(len(image), -1).T
    moved = np.array([np.interp(centres + 3, centres, pixel) for pixel in values]).T
    shifted = image.copy(data=moved.reshape(image.shape).astype(np.float32))
    images = {
        "as trained": image,
        "every tenth band missing": image.drop_isel(band=range(5, len(image), 10)),
        "20 adjacent bands missing": image.drop_isel(band=range(100, 120)),
        "shifted by 3 nm": shifted.assign_coords(wavelength=("band", centres + 3)),
    }
    south = scene._replace(truth=scene.truth.where(~north))

    def error(other: xr.DataArray, model: fd.Model) -> float:
        return float(south.errors(fd.predict(other, model)["fraction"]).mean())

    return pd.DataFrame(
        {key: {name: error(images[name], models[key]) for name in images} for key in models}
    )


def _of_methods(measure: Callable[[Path, Method], pd.Series], data: Path) -> pd.DataFrame:
    return pd.DataFrame({name: measure(data, method) for name, method in METHODS.items()})


PARTS: dict[str, Callable[[Path], pd.DataFrame]] = {
    "scenes": scene_errors,
    "water": partial(_of_methods, water_shares),
    "targets": partial(_of_methods, target_areas),
    "transfer": transfer_errors,
}


if __name__ == "__main__":
    warnings.simplefilter("ignore", fd.Notice)
    for part in sys.argv[2:] or PARTS:
        table = PARTS[part](Path(sys.argv[1]))
        print(f"\n{part}\n{table.to_string(float_format='{:.4f}'.format)}", flush=True)
