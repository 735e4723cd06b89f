"""The errors that docs/unmixing.md quotes.

python -m benchmarks.studies.unmixing DATA [development] [jasper] [berlin]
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
from benchmarks.studies.unmixing_scenes import Scene, berlin, development, jasper
from fracdask.cube.libraries import covers_of

Method = Callable[[xr.DataArray, xr.DataArray], xr.Dataset]


def usual_recipe(image: xr.DataArray, library: xr.DataArray) -> xr.Dataset:
    """Map with a forest, on pure spectra and 1,000 mixtures a cover of two or three spectra."""
    rng, (covers, membership) = np.random.default_rng(0), covers_of(library)
    spectra, count = fd.resample_spectra(library, image).values, 1000 * len(covers)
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


def by_hand(image: xr.DataArray, library: xr.DataArray) -> xr.Dataset:
    """Train kernel ridge on `synthesize`'s mixtures, with every default."""
    mixtures = fd.synthesize(fd.resample_spectra(library, image))
    return fd.predict(image, fd.train(mixtures, "kernel_ridge"))


METHODS: dict[str, Method] = {
    "unmix": fd.unmix,
    "unmix, shade": partial(fd.unmix, shade=True),
    "mesma": fd.mesma,
    "usual recipe": usual_recipe,
    "synthesize, train": by_hand,
    "synthetic": fd.unmix_synthetic,
}


def scores(scene: Scene, methods: dict[str, Method]) -> pd.DataFrame:
    """Tabulate each method's mean absolute error by cover, and its share of unmapped pixels."""
    rows = {}
    for name, method in methods.items():
        fraction = method(scene.image, scene.library)["fraction"].compute()
        errors = scene.errors(fraction).to_series()
        rows[name] = {**errors, "mean": errors.mean(), "NaN": float(fraction.isnull().mean())}
    return pd.DataFrame(rows).T


def main(data: Path, parts: list[str]) -> None:
    """Print the tables of the ``parts`` named."""
    tables = {}
    if "development" in parts:
        quick = {name: METHODS[name] for name in ("unmix", "unmix, shade", "synthetic")}
        means = [scores(scene, quick)["mean"].rename(name) for name, scene in development(data)]
        tables["Development scenes"] = pd.DataFrame(means).groupby(level=0, sort=False).mean()
    if "jasper" in parts:
        four, bundles = jasper(data, bundles=False), jasper(data, bundles=True)
        found = fd.endmembers(four.image, 4)
        likeness = found.values @ (four.library / np.sqrt((four.library**2).sum("band"))).values.T
        found = found.assign_coords(
            cover=("spectrum", four.library["cover"].values[likeness.argmax(1)])
        )
        means = bundles._replace(library=fd.class_means(bundles.library))
        chief = {name: own for name, own in METHODS.items() if "," not in name or "shade" in name}
        linear = {name: METHODS[name] for name in ("unmix", "unmix, shade")}
        tables["Jasper Ridge, published endmembers"] = scores(four, chief)
        tables["Jasper Ridge, bundles"] = scores(bundles, chief)
        tables["Jasper Ridge, means of the bundles"] = scores(means, linear)
        tables["Jasper Ridge, N-FINDR"] = scores(four._replace(library=found), linear)
    if "berlin" in parts:
        scene = berlin(data)
        tables[f"Berlin, {int(scene.truth[0].count())} pixels"] = scores(scene, METHODS)
        tables["Berlin, Sentinel-2 bands"] = scores(scene.resampled("sentinel-2"), METHODS)
    for title, table in tables.items():
        print(f"\n{title}\n{table.to_string(float_format='{:.4f}'.format)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fd.Notice)
    main(Path(sys.argv[1]), sys.argv[2:] or ["development", "jasper", "berlin"])
