import numpy as np
import pytest
import xarray as xr

import fracdask as fd
from fracdask.cube.bands import Bands
from fracdask.cube.samples import make_samples
from tests.unmixing.mixtures import WAVELENGTHS, flat, image_of, materials, mixed

ROWS = [1, 4, 8, 9]
FINE = np.arange(450.0, 2201, 10)


def scene(wavelengths, seed=1):
    return mixed(materials(wavelengths, ROWS), 400, seed, noise=0.002)


def trained(image, truth):
    samples = make_samples(flat(image).T, Bands.of(image), "fraction", truth.T, list("abcd"))
    return fd.train(samples, "ridge")


def error(image, model, truth):
    return abs(flat(fd.predict(image, model)["fraction"]) - truth).mean()


@pytest.fixture(scope="module")
def model():
    return trained(*scene(FINE, seed=0))


def test_missing_and_empty_bands_are_estimated(model, tmp_path):
    image, truth = scene(FINE)
    image = image.assign_coords(band=list(model.bands.names))
    model.save(tmp_path / "model.npz")
    fewer, opened = image.drop_isel(band=range(60, 70)), fd.open_model(tmp_path / "model.npz")
    with pytest.warns(fd.Notice, match=r"lacks 10 of the 176 bands.*1050 nm.*estimated"):
        assert error(fewer, opened, truth) < 1.15 * error(image, model, truth)
    emptied = image.where(image["band"].isin(fewer["band"]))
    xr.testing.assert_allclose(fd.predict(emptied, model), fd.predict(fewer, model))
    assert "lower" in fd.predict(fewer, model, interval=0.9)


def test_shifted_bands_are_resampled(model):
    shifted, truth = scene(FINE + 4)
    with pytest.warns(fd.Notice, match="at other wavelengths"):
        found = error(shifted, model, truth)
    assert found < 1.3 * error(scene(FINE)[0], model, truth)
    assert found < error(shifted.assign_coords(wavelength=("band", FINE)), model, truth)


def test_a_gap_in_one_pixel_and_another_scale_still_show(model):
    image = scene(FINE)[0][5:].copy()
    image[3, 0, 0] = np.nan
    assert fd.predict(image, model)["fraction"].isnull().sum() == 4
    with pytest.raises(fd.InputError, match="scale=10000"):
        fd.predict(image * 1e-4, model)


def test_a_spectrometer_is_resampled_to_a_model_of_broad_bands():
    image, truth = scene(FINE)
    broad = fd.resample_spectra(image, "landsat-5")
    model = trained(broad, truth)
    with pytest.warns(fd.Notice, match="Resampled"):
        mapped = fd.predict(image, model)
    np.testing.assert_allclose(mapped["fraction"], fd.predict(broad, model)["fraction"], atol=1e-5)


def test_the_near_infrared_of_an_older_landsat_stands_in_for_the_newer_one():
    oli, truth = scene(np.array([482.0, 562, 655, 865, 1609, 2201]))
    oli = oli.assign_coords(band=[f"SR_B{number}" for number in range(2, 8)])
    tm = oli.drop_vars("wavelength").assign_coords(band=[f"SR_B{n}" for n in (1, 2, 3, 4, 5, 7)])
    model = trained(oli.drop_vars("wavelength"), truth)
    with pytest.warns(fd.Notice, match=r"SR_B4 .* stands in for the model's SR_B5"):
        mapped = fd.predict(tm, model)
    np.testing.assert_allclose(mapped["fraction"], fd.predict(oli, model)["fraction"])
    with pytest.raises(fd.InputError, match="do not hold with other bands"):
        fd.predict(tm, model, interval=0.9)


def test_many_missing_bands_are_refused(model):
    with pytest.raises(fd.InputError, match="lacks 76 of the 176"):
        fd.predict(scene(FINE)[0][:100], model)


def test_a_band_that_no_other_stands_in_for_is_refused():
    image = scene(WAVELENGTHS[::10])[0].copy()
    image[0] = np.random.default_rng(0).dirichlet([1] * 4, 400)[:, 0].reshape(5, -1)
    truth = np.vstack([flat(image)[0], *[(1 - flat(image)[0]) / 3] * 3])
    with pytest.raises(fd.InputError, match="lacks 1 of the 8.*cannot stand in"):
        fd.predict(image[1:], trained(image, truth))


def test_bands_are_estimated_before_the_features_of_a_recipe():
    image, truth = scene(WAVELENGTHS[::4])
    derived = fd.features(image, neighbourhood="mean3")
    reference = image_of(truth).rename(band="cover").assign_coords(cover=list("abcd"))
    model = fd.train(fd.sample(derived, reference.to_dataset(name="fraction")), "ridge")
    with pytest.warns(fd.Notice, match="lacks 1 of the 18"):
        assert error(image.drop_isel(band=8), model, truth) < 1.3 * error(image, model, truth)
