"""What labels from ``draw(purpose="train")`` are worth, which docs/reference.md quotes.

python -m benchmarks.studies.training_places DATA

A third of each scene, in blocks of 8 × 8 pixels, is scored, and labels come from the rest. They are
drawn from the image, or from a first map that 30 random labels trained.
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import fracdask as fd
from benchmarks.studies.unmixing_scenes import berlin

LABELS, FIRST, SEEDS = 100, 30, 10


def scenes(data: Path) -> Iterator[tuple[str, xr.DataArray, xr.DataArray]]:
    """Yield images with their (cover, y, x) reference."""
    town = berlin(data)
    yield "Berlin", town.image, town.truth
    image = fd.open_image(data / "slovenia-s2/s2_l1c_2015-07-11.tif")
    parcels = fd.open_vectors(data / "slovenia-s2/LULC.gpkg").dropna(subset="LULC_NAME")
    yield "Slovenia", image, fd.aggregate(parcels, like=image, field="LULC_NAME")["fraction"]
    image = fd.open_image(data / "bc-lidar-cover/Landsat_BAP_2006.tif")
    lidar = fd.open_fractions(data / "bc-lidar-cover/ALS_metrics_cov_mean.tif", names=["canopy"])
    yield "British Columbia", image, fd.aggregate(lidar, like=image)["fraction"]
    image = fd.open_image(data / "chesapeake/tile_landsat_x4.tif")
    names = {1: "water", 2: "tree", 3: "open", 4: "open", 5: "impervious", 6: "impervious"}
    classes = fd.open_classes(data / "chesapeake/tile_lc.tif", classes=names)
    yield "Chesapeake", image, fd.aggregate(classes, like=image)["fraction"]


def errors(image: xr.DataArray, truth: xr.DataArray, seed: int) -> dict[str, float]:
    """Return the mean absolute error after each way of choosing the labels."""
    rng, samples = np.random.default_rng(seed), fd.sample(image, truth.to_dataset(name="fraction"))
    rows, columns = (image.get_index(axis).get_indexer(samples[axis].values) for axis in "yx")
    block = rows // 8 * image.sizes["x"] + columns // 8
    scored = np.isin(block, rng.permutation(np.unique(block))[::3])
    sample_at = np.full(image.shape[1:], -1)
    sample_at[rows[~scored], columns[~scored]] = np.flatnonzero(~scored)
    offered = image.where(xr.DataArray(sample_at >= 0, dims=("y", "x")))
    random, test = rng.permutation(np.flatnonzero(~scored)), samples.isel(sample=scored)

    def trained(chosen: np.ndarray) -> fd.Model:
        return fd.train(samples.isel(sample=chosen), validated=False, seed=seed)

    def proposed(source: xr.DataArray | xr.Dataset) -> np.ndarray:
        points = fd.draw(source, LABELS, purpose="train", seed=seed)
        return sample_at[*(image.get_index(k).get_indexer(points[k], "nearest") for k in "yx")]

    first = random[:FIRST]
    chosen = {
        "random": random[:LABELS],
        "from the image": proposed(offered),
        "30, then random": random[: FIRST + LABELS],
        "30, then from the map": np.append(first, proposed(fd.predict(offered, trained(first)))),
    }
    return {
        name: np.abs(trained(places).apply_to(test) - test["fraction"].values).mean()
        for name, places in chosen.items()
    }


def main(data: Path) -> None:
    """Print each scene's mean errors, and in how many seeds the proposed labels won."""
    for name, image, truth in scenes(data):
        image, truth = image.compute(), truth.compute()
        table = pd.DataFrame([errors(image, truth, seed) for seed in range(SEEDS)])
        wins = (table.values[:, 1::2] < table.values[:, ::2]).sum(axis=0)
        print(name, table.mean().round(4).to_dict(), "wins:", wins, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fd.Notice)
    main(Path(sys.argv[1]))
