"""Small simulated inputs for the manual's recipes, under the names that each recipe uses."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from affine import Affine
from rasterio.warp import transform_bounds
from scipy import ndimage

import fracdask as fd
from benchmarks import archive
from fracdask.workflows import simulation
from fracdask.workflows.simulation import BANDS, COVERS, material_spectra, simulate_city

LEFT, TOP, SIDE = 385_000, 5_822_000, 40
# Red, green, blue and near infrared of each class code.
ORTHO = np.array([(0, 0, 0, 0), (140, 135, 130, 110), (90, 140, 70, 200), (40, 80, 40, 160),
                  (170, 140, 100, 140), (30, 50, 70, 20)])  # fmt: skip


def _write(path, values, metres, names=(), corner=(LEFT, TOP), driver="GTiff"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    grid = {"crs": simulation.CRS, "transform": Affine(metres, 0, corner[0], 0, -metres, corner[1])}
    count, height, width = values.shape
    with rasterio.open(path, "w", driver, width, height, count, dtype=values.dtype, **grid) as file:
        file.write(values)
        for number, name in enumerate(names, 1):
            file.set_band_description(number, name)


def _save(path, geometry, **columns):
    gpd.GeoDataFrame(columns, geometry=geometry, crs=simulation.CRS).to_file(path)


def city_trees():
    """Write three scenes, an orthophoto of their west, polygons on that, and two districts."""
    city, rng = simulate_city(SIDE), np.random.default_rng(0)
    simulation.write_city(city, Path())
    for month in (5, 7, 9):
        scene = city.reflectance + rng.normal(0, 0.004, city.reflectance.shape)
        _write(f"sentinel/S2_2023-0{month}-15.tif", scene.astype("f4"), 10, BANDS)
    classes = city.classes[:, :160]
    colours = ORTHO[classes].transpose(2, 0, 1) + rng.integers(0, 20, (4, *classes.shape))
    _write("ortho.tif", colours.astype("u1"), 1, ("red", "green", "blue", "nir"))
    squares, covers = [], []
    for code, cover in COVERS.items():
        inside = np.argwhere(ndimage.binary_erosion(classes == code, np.ones((3, 3))))
        for row, column in rng.permutation(inside)[:10]:
            x, y = LEFT + column, TOP - row
            squares.append(shapely.box(x - 1, y - 2, x + 2, y + 1))
            covers.append(cover)
    _save("training.gpkg", squares, cover=covers)
    halves = [shapely.box(LEFT + x, TOP - 400, LEFT + x + 200, TOP) for x in (0, 200)]
    _save("districts.gpkg", halves, name=["West", "East"])


def impervious_change():
    """Write three years of a town that grows by 1 ha, and its plots; return the STAC items."""
    rng, corner = np.random.default_rng(0), (archive.LEFT, archive.TOP)
    first = rng.beta(0.5, 1, (SIDE, SIDE)) * 0.7
    growth = np.zeros_like(first)
    growth[:10] = 0.25
    spectra = {name: archive.SPECTRA[name] for name in ("green", "red", "nir", "swir16")}
    box = (corner[0], corner[1] - 10 * SIDE, corner[0] + 10 * SIDE, corner[1])
    degrees, items = transform_bounds(simulation.CRS, 4326, *box), []
    for step in range(15):
        day = pd.Timestamp("2021-01-05") + pd.Timedelta(days=75 * step + rng.integers(30))
        share, scene = first + growth * (day.year - 2021) / 2, Path(f"{day:%F}").resolve()
        cloudy = np.indices(share.shape)[1] // 8 == step % 5
        _write(scene / "scl.tif", np.where(cloudy, 9, 4).astype("u1")[None], 10, corner=corner)
        for name, (sealed, _, grass, _) in spectra.items():
            values = (sealed * share + grass * (1 - share) + rng.normal(0, 3, share.shape)) / 1000
            values += 0.3 * cloudy
            _write(scene / f"{name}.tif", values[None].astype("f4"), 10, corner=corner)
        assets = {n: {"href": f"{scene}/{n}.tif", "type": "image/tiff"} for n in (*spectra, "scl")}
        facts = {"datetime": f"{day:%F}T10:00:00Z", "eo:cloud_cover": 5, "platform": "sentinel-2b"}
        items.append(
            {"type": "Feature", "stac_version": "1.0.0", "id": f"S2B_{day:%Y%m%d}", "links": []}
            | {"collection": "sentinel-2-c1-l2a", "properties": facts, "bbox": degrees}
            | {"geometry": shapely.geometry.mapping(shapely.box(*degrees)), "assets": assets}
        )
    _save("city.gpkg", [shapely.box(*box)])
    rows, columns = np.unravel_index(rng.choice(SIDE**2, 150, replace=False), first.shape)
    points = shapely.points(corner[0] + 10 * columns + 5, corner[1] - 10 * rows - 5)
    shares = np.r_[first[rows, columns], (first + growth)[rows, columns]]
    _save("plots.gpkg", [*points, *points], year=np.repeat([2021, 2023], 150), impervious=shares)
    return items


def write_library(path):
    """Write the spectra of the simulated city's materials."""
    wavelengths = np.arange(440, 2320, 10)
    spectra, covers = material_spectra(wavelengths)
    fd.write(fd.open_library(pd.DataFrame(spectra, columns=wavelengths).assign(cover=covers)), path)


def hyperspectral():
    """Write an ENVI scene of 45 bands, a library of its materials, and its class map."""
    simulation.write_city(simulate_city(SIDE), Path())
    for ending in ("tif", "qml"):
        Path(f"truth.{ending}").rename(f"check.{ending}")
    wavelengths = np.arange(480, 2280, 40)
    _write("scene.bsq", simulate_city(SIDE, wavelengths=wavelengths).reflectance, 10, driver="ENVI")
    with Path("scene.hdr").open("a") as header:
        header.write(f"wavelength = {{{', '.join(map(str, wavelengths))}}}\n")
    write_library("library.sli")


def area_estimate():
    """Write a map that is biased, as it has each cover halfway to an equal share."""
    simulation.write_city(simulate_city(SIDE), Path())
    truth = fd.aggregate(fd.open_classes("truth.tif"), factor=10)[["fraction"]]
    fd.write(0.5 * truth + 0.5 / len(COVERS), "out/fractions.zarr")


def label_by_truth(path):
    """Fill in the points that `draw` wrote, as a person does in a GIS."""
    layer = Path(path).stem
    points = gpd.read_file(path, layer=layer)
    with rasterio.open("truth.tif") as truth:
        pixels = rasterio.transform.rowcol(truth.transform, points.geometry.x, points.geometry.y)
        codes = truth.read(1)[pixels]
    points.assign(cover=[COVERS[code] for code in codes]).to_file(path, layer=layer)
