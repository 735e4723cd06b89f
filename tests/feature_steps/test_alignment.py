import json

import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import fracdask as fd
from fracdask.feature_steps.shifting import with_step_taken
from tests.helpers import cube, run
from tests.models.mixtures import BANDS, COVERS, SPECTRA

SIDE = 48


def scene(east=0, north=0, seed=0):
    """Return 10 m pixels that show 2 m ground so many metres off, and their true fractions."""
    rng = np.random.default_rng(seed)
    ground = gaussian_filter(rng.normal(size=(3, 5 * SIDE, 5 * SIDE)), (0, 5, 5), mode="wrap")
    ground = ground == ground.max(axis=0)

    def pixels(fine):
        return fine.reshape(3, SIDE, 5, SIDE, 5).mean(axis=(2, 4))

    seen = pixels(np.roll(ground, (-north // 2, east // 2), (1, 2)))
    values = np.tensordot(SPECTRA.T, seen, 1) + rng.normal(0, 0.01, (6, SIDE, SIDE))
    image = cube(values.astype("f4"), names=BANDS)
    truth = cube(pixels(ground).astype("f4"), names=COVERS).rename(band="cover")
    return image, xr.Dataset({"fraction": truth.drop_attrs(deep=False)})


@pytest.mark.parametrize(("east", "north"), [(6, -4), (-18, 24)])
@pytest.mark.parametrize("upside_down", [False, True])
def test_a_displacement_is_found_and_undone(east, north, upside_down):
    image, truth = scene(east, north)
    right = scene()[0]
    if upside_down:
        image, truth, right = (each.isel(y=slice(None, None, -1)) for each in (image, truth, right))
    found = fd.align(image, truth)
    assert found.clear
    assert (found.east, found.north) == pytest.approx((east, north), abs=0.7)
    assert found.east_interval[0] < found.east < found.east_interval[1] < found.east + 1
    undone = found.undo(image)
    np.testing.assert_array_equal(undone.y, image.y)
    assert abs(undone.values - right.values).mean() < 0.6 * abs(image.values - right.values).mean()


def test_nothing_is_undone_where_nothing_is_shown():
    image, truth = scene()
    found = fd.align(image, truth)
    assert not found.clear
    assert found.metres < 0.5
    np.testing.assert_array_equal(found.undo(image), image)
    assert not any(fd.align(scene(seed=seed)[0], truth).clear for seed in range(1, 6))
    few = fd.align(image, truth.isel(x=slice(0, 7), y=slice(0, 7)))
    assert few.to_dict()["metres"] is None


def test_classes_that_touch_serve_and_lone_ones_do_not():
    image, truth = scene(10, 0)
    labels = fd.sample(image, fd.harden(truth))
    assert fd.align(image, labels).east == pytest.approx(10, abs=1)
    with pytest.raises(fd.InputError, match="no edges"):
        fd.align(image, labels.isel(sample=slice(0, None, 7)))
    dates = np.array(["2020-06-01", "2021-06-01"], "M8[s]")
    with pytest.raises(fd.InputError, match="Select one date"):
        fd.align(image.expand_dims(time=dates), truth)


def test_shifting_is_exact_on_a_parabola_keeps_gaps_and_ignores_chunks():
    def surface(rows, columns):
        return (rows**2 + 3 * rows * columns - columns)[None].astype("f4")

    rows, columns = np.indices((20, 20))
    values = surface(rows, columns)
    values[0, 15, 15] = np.nan
    whole, cut = (
        with_step_taken(cube(values).chunk(x=size, y=size), {"x": 13, "y": 4}).values
        for size in (20, 4)
    )
    np.testing.assert_array_equal(whole, cut)
    np.testing.assert_array_equal(np.isnan(whole), np.isnan(values))
    expected = surface(rows - 0.4, columns + 1.3)
    np.testing.assert_allclose(whole[0, 3:11, 3:11], expected[0, 3:11, 3:11], rtol=1e-5)


def test_each_fold_measures_without_its_test_samples():
    image, truth = scene(10, 0)
    found = fd.align(image, truth)
    samples = fd.sample(found.undo(image), truth)
    few, many = np.arange(30), np.arange(1000)
    versions, chosen = found.in_folds(samples, [few, many])
    np.testing.assert_array_equal(versions[chosen[0]].features, fd.sample(image, truth).features)
    np.testing.assert_array_equal(versions[chosen[1]].features, samples.features)
    with pytest.warns(fd.Notice, match="inside the folds"):
        fd.validate(samples, "linear", k=2)


def test_the_job_its_model_and_its_steps_give_one_map_and_spare_other_scenes(tmp_path):
    image, truth = scene(12, -6)
    fd.write(image, tmp_path / "image.tif")
    fd.write(truth, tmp_path / "truth.zarr")
    inputs = (tmp_path / "image.tif", "--reference", tmp_path / "truth.zarr")
    assert "so it is undone" in run("map", *inputs, "-k", 2, "-o", tmp_path / "out").output
    assert "m east and" in (tmp_path / "out/report.html").read_text()
    figures = json.loads((tmp_path / "out/accuracy.json").read_text())["displacement"]
    assert figures == json.loads(run("align", *inputs, "--json", "--quiet").stdout)
    assert figures["east"] == pytest.approx(12, abs=0.7)
    mapped = fd.open_store(tmp_path / "out/fractions.zarr").fraction.values
    assert abs(mapped - truth.fraction.values).mean() < 0.06

    model = fd.open_model(tmp_path / "out/model.npz")
    np.testing.assert_array_equal(fd.predict(image.chunk(x=20), model).fraction, mapped)
    part = fd.predict(image[:, :30], model).fraction
    np.testing.assert_array_equal(part[:, :25], mapped[:, :25])
    run("sample", *inputs, "--align", "--neighbourhood", "auto", "-o", tmp_path / "samples.zarr")
    again = fd.train(fd.open_store(tmp_path / "samples.zarr"), validated=False)
    np.testing.assert_array_equal(fd.predict(image, again).fraction, mapped)

    other, its_truth = scene(seed=1)
    with pytest.warns(fd.Notice, match="not recognised as the same scene"):
        elsewhere = fd.predict(other, model).fraction.values
    assert abs(elsewhere - its_truth.fraction.values).mean() < 0.06
    with pytest.raises(fd.InputError, match="not the scene"):
        fd.align(image, truth).undo(other)


def test_berlin_is_found_where_it_was_put(data):
    image = fd.open_image(data / "berlin-2017/EnMAP_BerlinUrbanGradient.bsq").compute()
    path = data / "berlin-reference/landcover_polygon_1m.tif"
    assert not fd.align(image, path).clear
    found = fd.align(image.assign_coords(x=image.x + 12, y=image.y - 15), path)
    assert found.clear
    assert np.hypot(found.east - 12, found.north + 15) < 4
