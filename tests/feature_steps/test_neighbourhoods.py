"""Neighbourhood features, and their recipe."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage
from skimage.feature import graycomatrix, graycoprops

import fracdask as fd
from fracdask.cube.provenance import Provenance
from fracdask.cube.samples import leak_distance
from tests.helpers import at_most_computes, cube


@pytest.mark.parametrize("chunks", [-1, 4, 7])
def test_statistics_skip_gaps_whatever_the_chunks(chunks):
    values = np.random.default_rng(0).random((1, 15, 13), np.float32)
    values[0, 4:6, 3] = np.nan
    with at_most_computes(0):
        image = cube(values, names=["red"]).chunk(x=chunks, y=chunks)
        derived = fd.features(image, neighbourhood=["mean3", "std5"])
    for band, statistic, size in (("red_mean3", np.nanmean, 3), ("red_std5", np.nanstd, 5)):
        expected = ndimage.generic_filter(values[0], statistic, size, mode="constant", cval=np.nan)
        assert_allclose(derived.sel(band=band), expected + 0 * values[0], atol=1e-6)


def test_the_recipe_outlasts_a_table_and_widens_the_buffer(city, tmp_path):
    image = fd.open_image(city / "image.tif")
    derived = fd.features(image, neighbourhood="mean5")
    samples = fd.reference_samples(derived, city / "reference.tif")
    assert leak_distance(samples) >= leak_distance(fd.sample(image, samples)) + 40
    fd.write(samples, tmp_path / "samples.csv")
    with pytest.warns(fd.Notice, match="the features are"):
        again = fd.open_samples(tmp_path / "samples.csv", fraction=list(samples.cover.values))
    expected = fd.predict(derived, fd.train(samples, "ridge"))
    assert_allclose(
        fd.predict(image, fd.train(again, "ridge")).fraction, expected.fraction, atol=1e-4
    )


@pytest.mark.parametrize(
    ("step", "message"), [("mean", "no statistic and size"), ("men3", "'mean'"), ("std4", "odd")]
)
def test_a_wrong_step_is_refused(step, message):
    with pytest.raises(fd.InputError, match=message):
        fd.features(cube(np.ones((1, 5, 5), np.float32)), neighbourhood=step)


def test_changed_features_lose_their_recipe(city):
    image = fd.open_image(city / "image.tif")
    changed = np.sqrt(abs(fd.features(image, neighbourhood="std3")))
    model = fd.train(fd.reference_samples(changed, city / "reference.tif"), "ridge")
    with pytest.raises(fd.InputError, match="lacks 10 of the 20 bands"):
        fd.predict(image, model)


def test_a_bare_size_is_the_mean_and_the_spread_and_its_buffer_reaches_the_corners():
    image = cube(np.ones((2, 20, 20), np.float32), names=["a", "b"])
    derived = fd.features(image, neighbourhood=[9, "texture3"])
    names = ["a", "b", "a_mean9", "b_mean9", "a_std9", "b_std9", "texture3"]
    assert derived["band"].values.tolist() == names
    assert 2 * derived["resolution"].max() > np.hypot(80, 80)


def test_textures_are_those_of_scikit_image_in_any_chunks():
    random = np.random.default_rng(0)
    values = ndimage.uniform_filter(random.random((3, 17, 14), np.float32), (0, 2, 2))
    values[:, 10:, :6], values[1, 3:5, 8] = 0.5, np.nan
    whole, cut = (
        fd.features(cube(values).chunk(x=side, y=side), neighbourhood=["glcm5", "texture3"])
        for side in (-1, 5)
    )
    np.testing.assert_array_equal(whole, cut)
    low, high = Provenance.of(whole).recipe["greys"]
    levels = ((values.mean(axis=0) - low) * 32 / (high - low)).clip(0, 31)
    gap, levels = np.isnan(levels), np.nan_to_num(levels, nan=32).astype(np.uint8)
    found = whole.values[3:]
    assert (np.isnan(found) == gap).all()
    for row, column in np.argwhere(~gap):
        square = levels[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3]
        matrix = graycomatrix(square, [1], np.arange(4) * np.pi / 4, 33, symmetric=True)
        pooled = matrix[:32, :32].sum(axis=3, keepdims=True)
        names = ("contrast", "homogeneity", "entropy", "correlation")
        expected = [graycoprops(pooled, name).item() for name in names]
        assert_allclose(found[:4, row, column], expected, atol=1e-5)


def test_a_model_keeps_the_grey_levels_that_it_learned(city):
    image = fd.open_image(city / "image.tif")
    derived = fd.features(image, neighbourhood="glcm5")
    model = fd.train(fd.reference_samples(derived, city / "reference.tif"), "ridge")
    part = image[:, :30, :30]
    expected = fd.predict(derived, model).fraction[:, :28, :28]
    for given in (part, fd.features(part, neighbourhood="glcm5")):
        assert_allclose(fd.predict(given, model).fraction[:, :28, :28], expected, atol=1e-5)
