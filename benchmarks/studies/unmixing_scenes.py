"""Scenes with known fractions, each with a library: real ones, and a simulated city."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.io import loadmat
from scipy.ndimage import binary_erosion

import fracdask as fd
from fracdask.cube.bands import Bands, numbered_names
from fracdask.cube.libraries import covers_of, make_library
from fracdask.cube.sensors import SENSORS
from fracdask.workflows import simulation

JASPER_COVERS = ["tree", "water", "dirt", "road"]
BERLIN_COVERS = ["impervious", "low vegetation", "tree", "soil"]

LANDSAT = {"blue": 482, "green": 561, "red": 655, "nir": 865, "swir1": 1609, "swir2": 2201}


class Scene(NamedTuple):
    """An image, a library, and (cover, y, x) truth that is NaN where it is unknown."""

    image: xr.DataArray
    library: xr.DataArray
    truth: xr.DataArray

    def errors(self, fraction: xr.DataArray) -> xr.DataArray:
        """Give the mean absolute error of each cover."""
        mapped = fraction.sel(cover=self.truth["cover"]).values
        return abs(self.truth - mapped).mean(("y", "x"))

    def resampled(self, sensor: str) -> "Scene":
        """Give the image another sensor's bands."""
        return self._replace(image=fd.resample_spectra(self.image, sensor).compute())


def _image(pixels: np.ndarray, bands: Bands) -> xr.DataArray:
    grid = {"y": -np.arange(pixels.shape[1]) - 0.5, "x": np.arange(pixels.shape[2]) + 0.5}
    return xr.DataArray(pixels.astype(np.float32), {**bands.coords(), **grid}, ("band", "y", "x"))


def _in_two_rows(values: np.ndarray) -> np.ndarray:
    return np.stack([values, values], axis=1)  # one row would give no pixel size


def _scene(pixels: np.ndarray, library: xr.DataArray, truth: np.ndarray) -> Scene:
    covers = {"cover": covers_of(library)[0]}
    image = _image(pixels, Bands.of(library))
    return Scene(image, library, xr.DataArray(truth, covers, ("cover", "y", "x")))


def jasper(data: Path, bundles: bool) -> Scene:
    """Load Jasper Ridge with its four published endmembers, or with the 529 of its bundles."""
    cube = loadmat(data / "jasper/jasperRidge2_R198.mat")
    published = loadmat(data / "jasper/end4.mat")
    # The files give only AVIRIS channel numbers, so the wavelengths are nominal.
    wavelength = np.linspace(380, 2500, 224)[cube["SlectBands"].ravel() - 1]
    bands = Bands.named(numbered_names(range(1, 199)), wavelength=wavelength)
    library = make_library(published["M"].T, bands, JASPER_COVERS)
    if bundles:
        stored = loadmat(data / "jasper/spectral_library_jasperRidge.mat")
        counts = [stored[f"lib{number}"].shape[1] for number in (1, 2, 3, 4)]
        library = make_library(stored["A"].T, bands, np.repeat(JASPER_COVERS, counts))
    pixels, truth = (
        own.reshape(-1, 100, 100).transpose(0, 2, 1) for own in (cube["Y"], published["A"])
    )
    return _scene(pixels / 5000, library, truth)


def berlin_library(data: Path) -> xr.DataArray:
    """Open the Berlin library as reflectance, in five covers."""
    return fd.open_library(data / "speclib-berlin/library_berlin.sli", field="level_2", scale=1e-4)


def berlin(data: Path) -> Scene:
    """Load the EnMAP scene, its library, and the 597 fully labelled pixels."""
    image = fd.open_image(data / "berlin-2017/EnMAP_BerlinUrbanGradient.bsq", scale=1e-4).compute()
    classes = dict(enumerate(["impervious", *BERLIN_COVERS, "water"], 1))
    labels = fd.open_classes(data / "berlin-reference/landcover_polygon_1m.tif", classes=classes)
    truth = fd.aggregate(labels, like=image)["fraction"].sel(cover=BERLIN_COVERS).compute()
    return Scene(image, berlin_library(data), truth)


def _of_table(spectra: np.ndarray, truth: pd.DataFrame, bands: Bands, own: np.ndarray) -> Scene:
    """Take up to 15 of the purest ``own`` rows a cover as the library, and the rest as a scene."""
    shuffled = truth[own].sample(frac=1, random_state=0)
    rows = np.concatenate([shuffled[cover].nlargest(15).index for cover in truth])
    rows = rows[truth.values[rows].max(axis=1) > 0.75]  # a cover with no such row is left out
    library = make_library(spectra[rows], bands, truth.columns[truth.values[rows].argmax(axis=1)])
    shares = truth[covers_of(library)[0]].values[~own]
    return _scene(_in_two_rows(spectra[~own].T), library, _in_two_rows(shares.T))


def _landsat(table: pd.DataFrame, suffix: str = "") -> tuple[np.ndarray, Bands]:
    bands = Bands.named(LANDSAT, wavelength=list(LANDSAT.values()))
    return table[[name + suffix for name in LANDSAT]].values / 1e4, bands


def chesapeake(data: Path, library: xr.DataArray | None = None) -> Scene:
    """Load Landsat cells with a ``library``, or with the purest cells of every other patch."""
    cells = pd.read_csv(data / "chesapeake/pixels.csv")
    cells = cells.rename(columns={"low_vegetation": "low vegetation"})
    (spectra, bands), truth = _landsat(cells, "_on"), cells[BERLIN_COVERS[:3]]
    if library is None:
        return _of_table(spectra, truth, bands, pd.factorize(cells["patch"])[0] % 2 == 0)
    shares = xr.DataArray(_in_two_rows(truth.values.T), {"cover": list(truth)}, ("cover", "y", "x"))
    return Scene(_image(_in_two_rows(spectra.T), bands), library, shares)


def australia(data: Path) -> Scene:
    """Load field plots, with the purest of those in every other square of 2° as the library."""
    plots = pd.read_csv(data / "australia-transects/plots.csv")
    own = (plots["longitude"] // 2 + plots["latitude"] // 2).values % 2 == 0
    spectra, bands = _landsat(plots)
    return _of_table(spectra, plots[["pv", "npv", "bare"]], bands, own)


def slovenia(data: Path) -> Scene:
    """Load the western half of a Sentinel-2 scene, with pure pixels of the other as the library."""
    image = fd.open_image(data / "slovenia-s2/s2_l1c_2015-07-11.tif")
    parcels = fd.open_vectors(data / "slovenia-s2/LULC.gpkg")
    parcels = parcels[parcels["LULC_NAME"].isin(["forest", "grassland", "artificial surface"])]
    samples = fd.sample(image, fd.aggregate(parcels, like=image, field="LULC_NAME"))
    truth = pd.DataFrame(samples["fraction"].values, columns=samples["cover"].values)
    east = samples["x"].values > float(image["x"].mean())
    return _of_table(samples["features"].values, truth, Bands.of(image), east)


def hysu(data: Path) -> tuple[xr.DataArray, xr.DataArray]:
    """Open five targets of 9 m² on grass, and their spectra."""
    image = fd.open_image(data / "hysu/Large.tif", scale=1e-4).compute()
    return image, fd.open_library(data / "hysu/library.csv", scale=1e-4)


def waters(data: Path) -> dict[str, xr.DataArray]:
    """Return images that hold only water: lakes, a river, and noise about zero."""
    tile = fd.open_image(sorted((data / "s2-scl").glob("B0?.tif")), scale=1e-4).compute()
    lakes = binary_erosion(fd.open_image(data / "s2-scl/SCL.tif").values[0] == 6)
    brazil = fd.open_image(data / "rstoolbox-sen2/sen2.tif", offset=-0.1)
    river = fd.sample(brazil, data / "rstoolbox-sen2/trainingPolygons_sen2.gpkg", field="class")
    enmap = Bands.of(berlin_library(data))
    found = {
        "lakes": (tile.values[:, lakes], Bands.of(tile)),
        "river": (river["features"].values[river["label"] == "water"].T, Bands.of(brazil)),
        "noise": (np.random.default_rng(0).normal(0.002, 0.003, (len(enmap), 500)), enmap),
    }
    return {name: _image(_in_two_rows(pixels), bands) for name, (pixels, bands) in found.items()}


def real_scenes(data: Path) -> Iterator[tuple[str, Scene]]:
    """Yield every real scene that has fractions to score."""
    town, ridge = berlin(data), jasper(data, bundles=True)
    yield "Berlin", town
    yield "Berlin, Sentinel-2 bands", town.resampled("sentinel-2")
    yield "Jasper Ridge, 4 endmembers", jasper(data, bundles=False)
    yield "Jasper Ridge, 529 spectra", ridge
    yield "Chesapeake, Berlin's library", chesapeake(data, town.library)
    yield "Chesapeake", chesapeake(data)
    yield "Australia", australia(data)
    yield "Slovenia", slovenia(data)


def foreign(scene: Scene, seed: int) -> Scene:
    """Distort a library as another sensor, atmosphere and sun would."""
    rng, wavelength = np.random.default_rng(seed), scene.library["wavelength"].values
    knots = (400, 700, 1000, 1600, 2500)
    gain = rng.lognormal(0, 0.15) * np.interp(wavelength, knots, rng.normal(1, 0.06, 5))
    haze = rng.normal(0, 0.008) * (500 / wavelength) ** 2
    moved = [np.interp(wavelength + 1.5, wavelength, own) for own in scene.library.values]
    return scene._replace(library=scene.library.copy(data=np.array(moved) * gain + haze))


def city(seed: int, side: int = 60) -> Scene:
    """Simulate the demo's city, with the spectra of its ten materials."""
    wavelength = np.array([SENSORS["sentinel-2"][band].wavelength for band in simulation.BANDS])
    simulated = simulation.simulate_city(side, seed)
    spectra, covers = simulation.material_spectra(wavelength)
    library = make_library(spectra, Bands.named(simulation.BANDS, wavelength=wavelength), covers)
    cells = simulated.classes.reshape(side, simulation.FACTOR, side, simulation.FACTOR)
    truth = np.array([(cells == code).mean(axis=(1, 3)) for code in simulation.COVERS])
    return _scene(simulated.reflectance, library, truth)
