import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from distributed import Client
from sklearn.ensemble import RandomForestRegressor

import fracdask as fd
from benchmarks.studies.unmixing import target_areas, usual_recipe, water_shares
from benchmarks.studies.unmixing_scenes import berlin, foreign, jasper
from benchmarks.studies.unmixing_scenes import city as simulated
from fracdask.workflows.simulation import material_spectra
from tests.helpers import UTM, run, write_raster
from tests.unmixing.mixtures import WAVELENGTHS

SCENE = simulated(5, side=30)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    spectra, covers = material_spectra(wavelengths := np.r_[WAVELENGTHS, 2225:2400:25])
    path = tmp_path_factory.mktemp("library") / "library.csv"
    pd.DataFrame(spectra, columns=wavelengths).assign(cover=covers).to_csv(path, index=False)
    return path


def test_fractions_are_proper_and_near_the_truth_with_water_mapped():
    image = SCENE.image.copy()
    image[3, 0, 0] = np.nan
    fraction = fd.unmix_synthetic(image, SCENE.library)["fraction"].compute()
    assert fraction.isnull().sum() == 5 and fraction.min() >= 0 and fraction.max() <= 1
    np.testing.assert_allclose(fraction.sum("cover")[1:], 1, atol=1e-5)
    assert SCENE.errors(fraction).mean() < 0.07
    assert fraction.sel(cover="water").values[SCENE.truth.sel(cover="water") == 1].mean() > 0.9


def test_chunks_and_a_common_scale_do_not_matter():
    whole = fd.unmix_synthetic(SCENE.image, SCENE.library, n=300)["fraction"]
    other = fd.unmix_synthetic(SCENE.image.chunk(y=7) * 1e4, SCENE.library * 1e4, n=300)["fraction"]
    xr.testing.assert_allclose(other, whole, atol=1e-3)


def test_a_region_that_is_also_the_zones_is_mapped_to_its_edge(tmp_path):
    image = write_raster(tmp_path / "image.tif", SCENE.image.values)
    disc = shapely.Point(400_150, 5_799_850).buffer(73)
    zones = gpd.GeoDataFrame({"name": ["disc"]}, geometry=[disc], crs=UTM)
    reading = {"region": zones, "wavelengths": SCENE.image["wavelength"].values}
    job = fd.map_unmixing(image, SCENE.library, tmp_path / "out", zones=zones, reading=reading)
    assert job.areas["missing_km2"].max() < 1e-6 * job.areas["mapped_km2"].max()
    assert job.areas["km2"].sum() == pytest.approx(disc.area / 1e6, rel=2e-3)
    by_centres = fd.area(fd.unmix(fd.open_image(image, **reading), SCENE.library), zones=zones)
    assert by_centres["missing_km2"].max() > 0.01 * by_centres["mapped_km2"].max()


def test_any_learner_will_do():
    forest = RandomForestRegressor(10)
    result = fd.unmix_synthetic(SCENE.image, SCENE.library, learner=forest, blend=0, n=500)
    assert SCENE.errors(result["fraction"]).mean() < 0.12


def test_one_cover_is_refused():
    with pytest.raises(fd.InputError, match="only the cover impervious"):
        fd.unmix_synthetic(SCENE.image, SCENE.library[:4])


def test_jasper_ridge_with_a_foreign_library(data):
    scene = foreign(jasper(data, bundles=True), seed=20)
    assert scene.errors(fd.unmix_synthetic(scene.image, scene.library)["fraction"]).mean() < 0.05


def test_berlin_from_the_library_alone(data):
    scene = berlin(data)
    assert scene.truth[0].count() == 597
    errors = scene.errors(fd.unmix_synthetic(scene.image, scene.library)["fraction"])
    assert errors.mean() <= 0.082 and errors.sel(cover="impervious") <= 0.112


def test_real_lakes_a_river_and_noise_about_zero_are_water(data):
    assert water_shares(data, fd.unmix_synthetic).min() >= 0.9


def test_targets_of_known_size_keep_their_area(data):
    assert abs(target_areas(data, fd.unmix_synthetic) / 9 - 1).mean() < 0.1


def test_berlin_in_sentinel_2_bands_beats_the_usual_recipe(data):
    scene = berlin(data).resampled("sentinel-2")
    ours, usual = (
        scene.errors(method(scene.image, scene.library)["fraction"])
        for method in (fd.unmix_synthetic, usual_recipe)
    )
    assert ours.mean() < usual.mean() and ours[0] < usual[0]


def test_every_method_runs_on_a_cluster():
    image = SCENE.image.chunk(y=16)
    maps = [fd.unmix(image, SCENE.library), fd.mesma(image, SCENE.library)]
    maps += [fd.unmix_synthetic(image, SCENE.library, n=300), fd.mnf(image, 2)]
    local = [own.compute() for own in maps]
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"):
        for lazy, expected in zip(maps, local, strict=True):
            xr.testing.assert_identical(lazy.compute(), expected)


@pytest.mark.parametrize(
    ("arguments", "method", "options"),
    [
        ([], "unmix", {}),
        (["--shade", "--residuals"], "unmix", {"shade": True, "residuals": True}),
        (
            ["--method", "mesma", "--levels", "2,4", "--max-rmse", 0.01],
            "mesma",
            {"levels": (2, 4), "max_rmse": 0.01},
        ),
        (["--method", "synthetic", "--seed", 3], "unmix_synthetic", {"seed": 3}),
    ],
)
def test_the_command_writes_what_the_function_gives(
    city, library, tmp_path, arguments, method, options
):
    output = tmp_path / "out.zarr"
    result = run("unmix", city / "image.tif", "--library", library, *arguments, "-o", output)
    assert result.exit_code == 0, result.output
    expected = getattr(fd, method)(
        fd.open_image(city / "image.tif"), fd.open_library(library), **options
    )
    stored = fd.open_store(output)
    for name, layer in expected.items():
        np.testing.assert_allclose(stored[name], layer, atol=1e-5)


def test_the_whole_job_merges_the_library_and_leaves_its_model(city, library, tmp_path):
    image, merge = city / "image.tif", ("--merge", "green=tree+low vegetation")
    result = run(
        "unmix", image, "--library", library, "--method", "synthetic", *merge, "-o", tmp_path
    )
    assert result.exit_code == 0, result.output
    spectra = fd.group_covers(fd.open_library(library), {"green": ["tree", "low vegetation"]})
    again = fd.predict(fd.open_image(image), fd.open_model(tmp_path / "model.npz"))
    for mapped in (again, fd.unmix_synthetic(fd.open_image(image), spectra)):
        xr.testing.assert_allclose(
            mapped.fraction.variable, fd.open_store(tmp_path / "fractions.zarr").fraction.variable
        )


def test_a_folder_of_scenes_skips_what_is_finished(city, library, tmp_path):
    arguments = ("unmix", city / "ima*.tif", "--library", library, "--method", "synthetic")
    assert "1 written" in run(*arguments, "--prune", "means", "-o", tmp_path).output
    assert "1 already finished" in run(*arguments, "--prune", "means", "-o", tmp_path).output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--library-scale", 10000], "--library-scale"),
        (["--levels", "2"], "not for --method linear"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(city, library, tmp_path, arguments, message):
    result = run(
        "unmix", city / "image.tif", "--library", library, *arguments, "-o", tmp_path / "a.zarr"
    )
    assert result.exit_code == 2 and message in result.output and not list(tmp_path.iterdir())
