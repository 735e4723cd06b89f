"""Scenes with known fractions, each with a library: Jasper Ridge, Berlin, and simulated ones."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.io import loadmat

import fracdask as fd
from fracdask.cube.bands import Bands, numbered_names
from fracdask.cube.libraries import covers_of, make_library
from fracdask.cube.sensors import SENSORS
from fracdask.workflows import simulation

JASPER_COVERS = ["tree", "water", "dirt", "road"]
BERLIN_COVERS = ["impervious", "low vegetation", "tree", "soil"]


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


def _scene(pixels: np.ndarray, library: xr.DataArray, truth: np.ndarray) -> Scene:
    grid = {"y": -np.arange(pixels.shape[1]) - 0.5, "x": np.arange(pixels.shape[2]) + 0.5}
    coords = {**Bands.of(library).coords(), **grid}
    image = xr.DataArray(pixels.astype(np.float32), coords, ("band", "y", "x"))
    covers = {"cover": covers_of(library)[0]}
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


def foreign(scene: Scene, seed: int) -> Scene:
    """Distort a library as another sensor, atmosphere and sun would."""
    rng, wavelength = np.random.default_rng(seed), scene.library["wavelength"].values
    knots = (400, 700, 1000, 1600, 2500)
    gain = rng.lognormal(0, 0.15) * np.interp(wavelength, knots, rng.normal(1, 0.06, 5))
    haze = rng.normal(0, 0.008) * (500 / wavelength) ** 2
    moved = [np.interp(wavelength + 1.5, wavelength, own) for own in scene.library.values]
    return scene._replace(library=scene.library.copy(data=np.array(moved) * gain + haze))


def remixed(library: xr.DataArray, seed: int, unseen: bool, side: int = 30) -> Scene:
    """Mix a scene from a library's spectra, and keep some of them as its library.

    Two thirds are kept, as if taken from the image. With ``unseen``, half are kept, the scene is
    made of the other half, and it has shadows that the library lacks.
    """
    rng, (covers, membership) = np.random.default_rng(seed), covers_of(library)
    members = [rng.permutation(np.flatnonzero(membership == i)) for i in range(len(covers))]
    shares = rng.dirichlet(1 + 10 * np.bincount(membership) / membership.size)
    truth = rng.dirichlet(1.5 * shares, side * side).T
    # Water lies in bodies: it is in few pixels, and fills most of those.
    water = np.clip(rng.uniform(0, 2, side * side), 0, 1) * (rng.uniform(size=side * side) < 0.05)
    truth[covers.index("water")] = 0
    truth *= (1 - water) / truth.sum(axis=0)
    truth[covers.index("water")] = water
    pixels = np.zeros((library.sizes["band"], side * side))
    for own, fraction in zip(members, truth, strict=True):
        for weight in rng.dirichlet([0.7] * 3, side * side).T:
            spectra = library.values[rng.choice(own[:: 1 + unseen], side * side)].T
            pixels += spectra * fraction * weight * rng.lognormal(0, 0.15, side * side)
    shade, blue = (
        rng.beta(2, 5 if unseen else 25, side * side),
        (500 / library["wavelength"].values[:, None]) ** 2,
    )
    sky = blue * (rng.uniform(0.15, 0.35) * pixels + rng.uniform(0, 0.02))  # lights the shadows
    pixels += shade * (sky - pixels) + rng.normal(0, 0.003, pixels.shape)
    kept = np.concatenate([own[1::2] if unseen else own[own.size // 3 :] for own in members])
    return _scene(pixels.reshape(-1, side, side), library[kept], truth.reshape(-1, side, side))


def city(seed: int, side: int = 60) -> Scene:
    """Simulate the demo's city, with the spectra of its ten materials."""
    wavelength = np.array([SENSORS["sentinel-2"][band].wavelength for band in simulation.BANDS])
    simulated = simulation.simulate_city(side, seed)
    spectra, covers = simulation.material_spectra(wavelength)
    library = make_library(spectra, Bands.named(simulation.BANDS, wavelength=wavelength), covers)
    cells = simulated.classes.reshape(side, simulation.FACTOR, side, simulation.FACTOR)
    truth = np.array([(cells == code).mean(axis=(1, 3)) for code in simulation.COVERS])
    return _scene(simulated.reflectance, library, truth)


def development(data: Path) -> Iterator[tuple[str, Scene]]:
    """Yield the scenes that defaults are chosen on. No pixel of the Berlin image is among them."""
    ridge, spectra = jasper(data, bundles=True), berlin_library(data)
    for seed in range(2):
        few = np.random.default_rng(seed).choice(len(ridge.library), 60, replace=False)
        scenes = {
            "Jasper Ridge, 60 spectra": ridge._replace(library=ridge.library[np.sort(few)]),
            "remixed": remixed(spectra, seed, unseen=False),
            "remixed, unseen materials": remixed(spectra, seed + 2, unseen=True),
            "city": city(seed),
        }
        for number, (name, scene) in enumerate(scenes.items()):
            for origin, own in {"own": scene, "foreign": foreign(scene, 4 * seed + number)}.items():
                yield f"{name}, {origin} library", own
                if name != "city":
                    yield f"{name}, {origin} library", own.resampled("sentinel-2")
