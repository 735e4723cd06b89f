"""Objects beside pixels on real scenes, and tree crowns with and without their height.

Run as ``python -m benchmarks.studies.objects DATA [berlin] [trento] [crowns] [suburb]``.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.io import loadmat

import fracdask as fd
from fracdask.raster.pixel_values import pixels_of
from fracdask.reference.sampling import reference_samples

LEARNERS = ("knn", "svm", "binned_forest", "vote")
TRAINING_PIXELS = 3000


def beside_pixels(
    image: xr.DataArray, reference: Any, learners: tuple[str, ...], **options: Any
) -> pd.DataFrame:
    """Give the overall accuracy of pixels and of objects on the same held-out pixels.

    The folds are spatial, and no training object holds a test pixel or shares its polygon.
    """
    pixels = reference_samples(image, reference, answer="label", **options)
    truth, splits = pixels["label"].values, fd.folds(pixels)
    scale = fd.choose_scale(image).scale
    rng, right = np.random.default_rng(0), {}
    for train, test in splits:
        known = pixels.isel(sample=rng.permutation(train)[:TRAINING_PIXELS])
        for learner in learners:
            found = _predicted(known, learner, pixels.isel(sample=test))
            right.setdefault(("pixels", learner), []).append(np.sum(found == truth[test]))
    for name, settings in (("SLIC", {}), (f"multiresolution at {scale:g}", {"scale": scale})):
        segments = fd.segment(image, **settings).compute()
        objects = fd.object_features(segments, image)
        labelled = fd.label_objects(objects, segments, reference, **options)
        ids = segments.values[pixels_of(pixels, segments)]
        name = f"{name}, {labelled.sizes['sample']} labelled"
        for _, test in splits:
            tested = np.isin(labelled["segment"], ids[test])
            if "group" in labelled.coords:
                tested |= np.isin(labelled["group"], pixels["group"].values[test])
            needed, row = np.unique(objects["segment"].values.searchsorted(ids[test]), False, True)
            for learner in learners:
                known, unknown = labelled.isel(sample=~tested), objects.isel(sample=needed)
                found = _predicted(known, learner, unknown)[row]
                right.setdefault((name, learner), []).append(np.sum(found == truth[test]))
    overall = pd.Series({key: sum(hits) / truth.size for key, hits in right.items()})
    return overall.unstack(sort=False).rename_axis(f"{truth.size} pixels")


def _predicted(known: xr.Dataset, learner: str, unknown: xr.Dataset) -> np.ndarray:
    return fd.train(known, learner, validated=False).predict(unknown)["label"].to_numpy(object)


def berlin(data: Path, learners: tuple[str, ...] = LEARNERS) -> pd.DataFrame:
    """Score four HyMap bands at 3.6 m against the land-cover polygons."""
    image = fd.open_image(data / "berlin-2017/HighResolution_BerlinUrbanGradient.bsq").compute()
    polygons = fd.open_vectors(data / "berlin-2017/LandCov_BerlinUrbanGradient.shp")
    return beside_pixels(image, polygons, learners, label="Level_2_ID")


def trento(data: Path, learners: tuple[str, ...] = LEARNERS) -> pd.DataFrame:
    """Score the two lidar bands, each divided by its standard deviation."""
    lidar = loadmat(data / "trento-lidar/Italy_lidar.mat")["data"]
    codes = loadmat(data / "trento-lidar/allgrd.mat")["mask_test"]
    image = xr.DataArray(lidar / lidar.std(axis=(0, 1)), dims=("y", "x", "band"))
    return beside_pixels(image, xr.DataArray(codes, dims=("y", "x")), learners, nodata=0)


def crowns(data: Path, learners: tuple[str, ...] = LEARNERS) -> Any:
    """Compare crowns' spectra with and without canopy height, for three taxa and the rest."""
    folder = data / "idtrees"
    taxa = pd.read_csv(folder / "Field/train_data.csv").groupby("indvdID")["taxonID"].first()
    boxes = fd.open_vectors(folder / "ITC/train_OSBS.shp")
    taxon = boxes["indvdID"].map(taxa)
    common = taxon.isin(taxon.value_counts().index[:3])
    boxes = boxes.assign(taxon=taxon.where(common, "other"))[taxon.notna()]
    image = fd.open_image(str(folder / "HSI/*.tif"), chunks=100)
    height = fd.open_image(str(folder / "CHM/*.tif"), names=["height"], chunks=100)
    found = fd.object_features(boxes, image, height, shape=False, field="taxon", group="indvdID")
    names = found["band"].values.tolist()
    spectra = [n for n in names if n.endswith(("mean", "std")) and not n.startswith("height")]
    sets = {"spectra": spectra, "fused": spectra + [n for n in names if n.startswith("height")]}
    return fd.compare(found, list(learners), features=sets)


def suburb(_: Path) -> str:
    """Run the ten experiments on the simulated suburb."""
    made = fd.simulate_suburb(side=360)
    with tempfile.TemporaryDirectory() as folder:
        study = fd.map_objects(made.image, made.reference, folder, height=made.height)
    return f"{study.accuracy.title}\n{study.experiments}\n{study.agreement}"


if __name__ == "__main__":
    pd.options.display.width = pd.options.display.max_columns = 200
    studies = {study.__name__: study for study in (berlin, trento, crowns, suburb)}
    for name in sys.argv[2:] or studies:
        print(f"{name}\n{studies[name](Path(sys.argv[1]))}\n", flush=True)
