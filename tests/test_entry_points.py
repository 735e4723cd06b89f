"""One input gives one result: by the command, the whole job, its steps, and through any file."""

import re
import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fracdask as fd
from fracdask.workflows.simulation import BANDS, material_spectra
from tests.helpers import UTM, cube, run

pytestmark = pytest.mark.filterwarnings("ignore::fracdask.Notice")
SEED = 3


@pytest.fixture(scope="module")
def image(city):
    return fd.open_image(city / "image.tif")


@pytest.fixture(scope="module")
def samples(city, image):
    return fd.reference_samples(image, city / "reference.tif", seed=SEED)


@pytest.fixture(scope="module")
def job(city, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    return fd.map_fractions(city / "image.tif", city / "reference.tif", folder, seed=SEED)


@pytest.fixture(scope="module")
def mapped(job):
    return fd.open_store(job.folder / "fractions.zarr")


def test_the_command_gives_the_files_of_the_whole_job(city, job, mapped, tmp_path):
    files = [city / "image.tif", "--reference", city / "reference.tif", "-o", tmp_path]
    assert run("map", *files, "--seed", SEED).exit_code == 0
    assert_array_equal(fd.open_store(tmp_path / "fractions.zarr").fraction, mapped.fraction)
    for name in ("accuracy.json", "areas.csv"):
        assert (tmp_path / name).read_text() == (job.folder / name).read_text()


def test_the_steps_give_the_whole_job(city, image, job, mapped):
    displacement = fd.align(image, city / "reference.tif")
    features = fd.features(displacement.undo(image), neighbourhood="auto")
    samples = fd.reference_samples(features, city / "reference.tif", seed=SEED)
    accuracy = fd.validate(samples, seed=SEED, displacement=displacement)
    result = fd.predict(image, fd.train(samples, validated=accuracy, seed=SEED))
    pd.testing.assert_frame_equal(accuracy.metrics, job.accuracy.metrics)
    assert_array_equal(result.fraction, mapped.fraction)
    pd.testing.assert_frame_equal(fd.area(result), job.areas)


def test_the_steps_in_the_readme_give_the_map_of_its_command(city, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(city, tmp_path / "city"))
    readme = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
    assert run(*re.search(r"^fracdask (map .*)", readme, re.M)[1].split()).exit_code == 0
    exec(re.search(r"```python\n(.*?)```", readme, re.S)[1], {})
    stores = map(fd.open_store, ("fractions.zarr", "out/fractions.zarr"))
    assert_array_equal(*(store.fraction for store in stores))


@pytest.mark.parametrize("suffix", [".zarr", ".csv", ".parquet", ".gpkg"])
def test_single_commands_through_a_file_of_samples(city, mapped, tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(tmp_path)
    scene, table = city / "image.tif", f"samples{suffix}"
    columns = [] if suffix == ".zarr" else ["--fraction", ",".join(mapped.cover.values)]
    as_in_the_job = "--align", "--neighbourhood", "auto", "--seed", SEED
    for command in (
        ["sample", scene, "--reference", city / "reference.tif", *as_in_the_job, "-o", table],
        ["train", table, *columns, "--seed", SEED, "-o", "model.npz"],
        ["predict", scene, "--model", "model.npz", "-o", "map.zarr"],
    ):
        assert run(*command).exit_code == 0
    # Decimal text moves the last bit of a feature, and kernel ridge rounds to within 0.001.
    tolerance = 1e-3 if suffix == ".csv" else 1e-6
    assert_allclose(fd.open_store("map.zarr").fraction, mapped.fraction, atol=tolerance)


@pytest.mark.parametrize("suffix", [".zarr", ".tif", ".nc"])
def test_imagery_and_reference_through_a_file(city, image, samples, tmp_path, suffix):
    fractions = fd.aggregate(city / "reference.tif", like=image)
    fd.write(image, tmp_path / f"image{suffix}")
    fd.write(fractions, tmp_path / f"reference{suffix}")
    again = fd.sample(fd.open_image(tmp_path / f"image{suffix}"), tmp_path / f"reference{suffix}")
    for name in ("features", "fraction", "x", "y", "wavelength", "resolution"):
        assert_allclose(again[name], samples[name], atol=1e-6)


@pytest.mark.parametrize("suffix", [".tif", ".nc"])
def test_an_export_withholds_the_training_locations(city, job, mapped, tmp_path, suffix):
    truth, model = city / "reference.tif", job.folder / "model.npz"
    expected = fd.assess(mapped, truth)
    assert expected.out_of_fold > 0
    fd.write(mapped, private := tmp_path / f"private{suffix}")
    fd.write(mapped, public := tmp_path / f"public{suffix}", training_locations=True)
    if suffix == ".tif":
        with rasterio.open(private) as file:
            assert len(str(file.tags())) < 300
    else:
        with xr.open_dataset(private) as file:
            assert set(file.dims) == {"cover", "y", "x"}
            assert len(str(file["provenance"].attrs)) < 300
    with pytest.raises(fd.InputError, match="Exports withhold them"):
        fd.assess(private, truth)
    with pytest.raises(fd.InputError, match="Exports withhold them"):
        fd.area(private, samples=truth, design="random")
    for assessed in (fd.assess(private, truth, model=model), fd.assess(public, truth)):
        assert_allclose(assessed.metrics["mae"], expected.metrics["mae"], atol=1e-6)
    assert_allclose(fd.area(private)["km2"], job.areas["km2"], rtol=1e-6)


@pytest.mark.parametrize(
    "edit",
    [
        lambda map: map.assign(fraction=xr.where(map.fraction < 1e-7, 0, map.fraction)),
        lambda map: xr.where(map.fraction < 1e-7, 0, map.fraction),
        lambda map: (map * 2 / 2).clip(0, 1),
        lambda map: map.fraction.transpose("x", "cover", "y").compute(),
        lambda map: xr.open_zarr(map.encoding["source"]),
        lambda map: map.fraction.drop_encoding().rio.reproject_match(map),
    ],
)
def test_xarray_keeps_the_training_locations(city, job, mapped, edit):
    assessed = fd.assess(edit(mapped), city / "reference.tif")
    assert_allclose(assessed.metrics["mae"], job.accuracy.metrics["mae"], atol=1e-5)


def test_a_blend_leaves_out_the_training_locations_of_every_map(city, image, samples):
    thirds = [
        samples.isel(sample=part) for part in np.array_split(range(samples.sizes["sample"]), 3)
    ]
    a, b, c = (fd.predict(image, fd.train(third, "ridge")) for third in thirds)
    everywhere = fd.aggregate(city / "truth.tif", like=image)
    expected = fd.assess(fd.predict(image, fd.train(samples, "ridge", validated=False)), everywhere)
    for blend in (
        (a + b + c) / 3,
        xr.where(everywhere.coverage > 0, a.fraction, b.fraction + 0 * c.fraction),
    ):
        assert fd.assess(blend, everywhere).left_out == expected.left_out > samples.sizes["sample"]
    assert xr.concat([a, b], "model").sizes["model"] == 2


def test_raw_unmixing_stays_raw_in_any_operation_and_file(city, image, tmp_path):
    spectra, covers = material_spectra(image["wavelength"].values)
    library = fd.open_library(pd.DataFrame(spectra / 1.3, columns=BANDS).assign(cover=covers))
    raw = fd.unmix(image, library, constraint="nonnegative")
    labelled = fd.aggregate(city / "truth.tif", like=image).coverage > 0
    for suffix in (".tif", ".nc", ".zarr"):
        fd.write(raw, tmp_path / f"raw{suffix}")
    for same in (labelled * raw.fraction, xr.where(labelled, raw.fraction, 0), *tmp_path.iterdir()):
        with pytest.raises(fd.InputError, match="raw unmixing weights"):
            fd.area(same)
        assert_allclose(fd.area(same, normalize=True).km2, fd.area(raw, normalize=True).km2, 1e-5)


def test_a_pruned_library_withholds_the_plots_that_it_dropped(city, image, tmp_path):
    pruned = fd.prune(fd.sample(image, city / "reference.tif", n=60), "ear", n=1)
    fd.write(pruned, tmp_path / "private.csv")
    fd.write(pruned, tmp_path / "public.csv", training_locations=True)
    private, public = (fd.open_library(tmp_path / f"{n}.csv") for n in ("private", "public"))
    assert fd.assess(fd.unmix(image, public), city / "truth.tif").left_out > 60
    for result in (
        fd.unmix(image, private),
        fd.predict(image, fd.train(fd.synthesize(private), "ridge")),
    ):
        with pytest.raises(fd.InputError, match="lacks the locations"):
            fd.assess(result, city / "truth.tif")


@pytest.mark.parametrize("suffix", [None, ".tif", ".nc", ".csv"])
def test_sparse_footprints_are_refused_as_a_map_but_not_in_a_class_map(
    city, image, tmp_path, suffix
):
    corners = [(385_000 + 30 * i, 5_821_500) for i in range(30)]
    shapes = [shapely.box(x - 1, y - 1, x + 11, y + 11) for x, y in corners]
    houses = gpd.GeoDataFrame({"cover": ["roof", "shed"] * 15}, geometry=shapes, crs=UTM)
    reference = fd.aggregate(houses, like=image).fraction
    if suffix:
        fd.write(reference, reference := tmp_path / f"houses{suffix}")
    columns = {"fraction": ["roof", "shed"]} if suffix == ".csv" else {}
    with pytest.raises(fd.InputError, match="looks like footprints"):
        fd.train(fd.reference_samples(image, reference, **columns), "ridge")
    burnt = fd.reference_samples(image, [city / "truth.tif", houses])
    assert "shed" in fd.train(burnt, "ridge", validated=False).names


def test_a_model_of_objects_does_not_vouch_for_a_map_that_lacks_them():
    suburb = fd.simulate_suburb(60, 4)
    segments = fd.segment(suburb.image, size=5).persist()
    objects = fd.object_features(segments, suburb.image)
    model = fd.train(fd.label_objects(objects, segments, suburb.truth), "knn")
    painted = fd.paint(segments, model.predict(objects)["label"].tolist())
    with pytest.raises(fd.InputError, match="lacks its layer 'segment'"):
        fd.assess(painted, suburb.truth, model=model)


def test_min_coverage_applies_to_a_map_in_memory_and_in_a_store(city, image, tmp_path):
    area = shapely.box(385_003, 5_821_003, 385_103, 5_821_103)
    partly = fd.aggregate(city / "truth.tif", like=image, within=area, min_coverage=0)
    fd.write(partly, tmp_path / "partly.zarr")
    for reference in (partly, tmp_path / "partly.zarr"):
        assert fd.sample(image, reference, min_coverage=0.9).sizes["sample"] == 81


@pytest.mark.parametrize("suffix", [".zarr", ".csv", ".parquet", ".gpkg"])
def test_footprints_are_refused_through_a_file(image, tmp_path, suffix):
    roofs = gpd.GeoSeries([shapely.box(385_100, 5_821_500, 385_300, 5_821_700)], crs=UTM)
    fd.write(fd.reference_samples(image, {"roof": roofs}), path := tmp_path / f"roofs{suffix}")
    again = fd.open_store(path) if suffix == ".zarr" else fd.open_samples(path, fraction="roof")
    with pytest.raises(fd.InputError, match="looks like footprints"):
        fd.train(again, "ridge")


def test_every_job_learns_pure_reference_from_mixtures(city, image, tmp_path):
    truth = fd.aggregate(city / "truth.tif", like=image).fraction.compute()
    pure = fd.sample(image, truth.where(truth.max("cover") == 1), n=150).drop_dims("band")
    dates = pd.date_range("2020-01-15", periods=12, freq="30D", name="time")
    series = xr.concat([image] * 12, dates)
    fd.map_fractions(image, pure, tmp_path / "map", learner="ridge")
    yearly = {"features": "statistics", "thresholds": (), "time": 2020, "learner": "ridge"}
    assert "pure pixels" in fd.map_series(series, pure, tmp_path / "series", **yearly).caveat
    maps = [fd.open_store(tmp_path / name / "fractions.zarr") for name in ("map", "series")]
    by_steps = fd.predict(image, fd.train(fd.sample(image, pure), "ridge"))
    assert_array_equal(by_steps.fraction, maps[0].fraction)
    errors = [float(abs(map.fraction - truth).mean()) for map in maps]
    assert errors[1] < errors[0] + 0.02


def test_the_unmixing_job_is_its_steps(city, image, tmp_path):
    spectra, covers = material_spectra(image["wavelength"].values)
    pd.DataFrame(spectra, columns=BANDS).assign(cover=covers).to_csv(
        tmp_path / "library.csv", index=False
    )
    halves = [shapely.box(x, 5_821_000, x + 500, 5_822_000) for x in (385_000, 385_500)]
    zones = gpd.GeoDataFrame({"name": ["west", "east"]}, geometry=halves, crs=UTM)
    zones.to_file(tmp_path / "zones.gpkg")
    expected = fd.unmix(image, fd.open_library(tmp_path / "library.csv"), shade=True)
    options = ["--library", tmp_path / "library.csv", "--shade", "--zones", tmp_path / "zones.gpkg"]
    assert run("unmix", city / "image.tif", *options, "-o", tmp_path / "out").exit_code == 0
    assert_array_equal(fd.open_store(tmp_path / "out/fractions.zarr").fraction, expected.fraction)
    areas = pd.read_csv(tmp_path / "out/areas.csv")
    assert_allclose(areas["km2"], fd.area(expected, zones=zones)["km2"])
    assert "west" in (tmp_path / "out/report.html").read_text("utf-8")


def test_series_and_objects_take_the_options_of_map(tmp_path):
    growth, suburb = fd.simulate_growth(24, 3), fd.simulate_suburb(80, 5)
    labels = {"fraction": "impervious", "time": "year", "thresholds": (), "k": 2}
    shared = {"applicability": True, "writing": {"overviews": True}}
    zones = fd.harden(growth.truth.isel(time=0))
    yearly = fd.map_series(
        growth.series,
        growth.labels(150),
        tmp_path / "series",
        learner="ridge",
        interval=0.8,
        zones=zones,
        **labels,
        **shared,
    )
    years = fd.open_store(tmp_path / "series/fractions.zarr", overview=2)
    assert set(years) == {"fraction", "lower", "upper", "applicable"}
    assert set(yearly.areas["zone"]) == {"impervious", "other"}
    objects = fd.map_objects(
        suburb.image,
        suburb.reference,
        tmp_path / "objects",
        field="cover",
        learner="knn",
        segmentation={"size": 4},
        zones=suburb.truth,
        k=2,
        **shared,
    )
    assert objects.accuracy.learner == "knn"
    assert "applicable" in fd.open_store(tmp_path / "objects/classes.zarr")
    assert objects.areas["km2"].sum() == pytest.approx(80**2 / 1e6, rel=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fd.map_fractions("a", "b", "c", lerner="svm"), "map_fractions.*mean 'learner'"),
        (lambda: fd.map_labels("a", "b", "c", interval=0.9), "map_labels.*'interval'"),
        (lambda: fd.map_series("a", "b", "c", treshold=()), "mean 'thresholds'"),
        (lambda: fd.map_objects("a", "b", "c", heigth="d"), "mean 'height'"),
        (lambda: fd.open_image("a", band=[1]), "mean 'bands'"),
        (lambda: fd.train(None, region="a"), "mean 'regions'"),
    ],
)
def test_a_mistyped_option_names_the_nearest(call, message):
    with pytest.raises(fd.InputError, match=message):
        call()


def test_an_option_that_does_not_apply_is_refused(city, image):
    with pytest.raises(fd.InputError, match="label= does not apply.*class map"):
        fd.sample(image, city / "reference.tif", label="species")
    with pytest.raises(fd.InputError, match="field= does not apply"):
        fd.aggregate(city / "reference.tif", like=image, field="species")


def test_within_limits_every_kind_of_reference_before_thinning(city, image):
    corner = shapely.box(385_000, 5_821_900, 385_100, 5_822_000)
    fractions = fd.aggregate(city / "truth.tif", like=image)
    for reference in (city / "truth.tif", fractions, fd.sample(image, fractions)):
        assert fd.reference_samples(image, reference, within=corner, n=200).sizes["sample"] == 100


def test_classes_are_renamed_by_name_and_polygons_burnt_in():
    classes = cube(np.ones((4, 4), np.uint8), 5).assign_attrs(
        flag_values=[1, 2], flag_meanings="grass tree"
    )
    roof = gpd.GeoSeries([shapely.box(400_000, 5_799_995, 400_010, 5_800_000)], crs=UTM)
    reference = [classes, gpd.GeoDataFrame({"cover": ["roof"]}, geometry=roof)]
    image = cube(np.ones((1, 2, 2), np.float32))
    burnt = fd.reference_samples(image, reference)["fraction"].to_pandas()
    assert burnt.to_dict("list") == {
        "grass": [0.5, 1, 1, 1],
        "tree": [0] * 4,
        "roof": [0.5, 0, 0, 0],
    }
    renamed = fd.aggregate(classes, factor=4, classes={"grass": "green"})
    assert renamed["fraction"].squeeze().to_pandas().to_dict() == {"green": 1, "tree": 0}


def test_change_compares_covers_whatever_the_map_is_called():
    codes = cube(np.array([[[1, 1]], [[2, 3]]], np.uint8).repeat(2, 1)).rename(band="time")
    codes = codes.assign_coords(time=pd.to_datetime(["2018", "2019"])).rename("landcover")
    codes = codes.assign_attrs(flag_values=[1, 2, 3], flag_meanings="sealed sealed tree")
    assert fd.change(codes)["changed"].values.tolist() == [[0, 1], [0, 1]]


def test_a_dated_geotiff_opens_with_its_dates(mapped, image, tmp_path):
    dates = pd.Index(pd.to_datetime(["2018-01-01", "2019-06-30"]), name="time")
    for name, layer, reopen in (
        ("fraction", mapped.fraction, lambda path: fd.open_fractions(path).fraction),
        ("label", fd.harden(mapped).label, fd.open_classes),
        ("image", image, fd.open_image),
    ):
        dated = xr.concat([layer, layer.roll(x=7)], dates)
        fd.write(dated, tmp_path / f"{name}.tif")
        again = reopen(tmp_path / f"{name}.tif")
        assert again.indexes["time"].equals(dates)
        assert_allclose(again, dated, atol=1e-6)


def test_one_cover_selected_from_several_is_no_footprint(city, image):
    fractions = fd.aggregate(city / "reference.tif", like=image)
    for tree in (fractions.sel(cover=["tree"]), fractions.fraction.sel(cover="tree")):
        assert fd.train(fd.sample(image, tree), "linear", validated=False).names == ["tree"]
