import numpy as np
import pytest
import xarray as xr

import fracdask as fd
from benchmarks.studies.unmixing_scenes import city
from tests.unmixing.mixtures import WAVELENGTHS, flat, image_of, materials, mixed

SCENE = city(5, side=30)


@pytest.fixture(scope="module")
def model():
    return fd.train(materials(np.arange(400.0, 2400, 10)), like=SCENE.image, n=2000)


def test_a_library_gives_a_model_that_saves_and_has_a_spread(model, tmp_path):
    model.save(tmp_path / "model.npz")
    mapped = fd.predict(SCENE.image, model).compute()
    xr.testing.assert_identical(
        fd.predict(SCENE.image, fd.open_model(tmp_path / "model.npz")).compute(), mapped
    )
    assert SCENE.errors(mapped["fraction"]).mean() < 0.07
    error, spread = abs(mapped["fraction"] - SCENE.truth.values), mapped["spread"]
    assert spread.dims == error.dims
    assert error.where(spread > 0.03).mean() > 2 * error.where(spread < 0.03).mean()
    assert "spread_water" in model.predict(flat(SCENE.image).T[:3])


def test_the_spread_is_the_weighted_deviation_of_the_members(model):
    ensemble, pixels = model.predictor, flat(SCENE.image)[:, :50]
    mean, spread = ensemble.with_spread(pixels)
    members = [regressor(ensemble.preparation(pixels)) for regressor in ensemble.regressors]
    weights = [2 / 3 / len(members)] * len(members) + [1 / 3]
    members.append(3 * mean - 2 * np.mean(members, axis=0))
    variance = np.average((members - mean) ** 2, axis=0, weights=weights)
    np.testing.assert_allclose(spread, np.sqrt(variance), atol=1e-5)


def test_a_scene_of_noise_about_zero_is_water(model):
    noise = np.random.default_rng(0).normal(0.002, 0.003, SCENE.image.shape)
    water = fd.predict(SCENE.image.copy(data=noise), model)["fraction"].sel(cover="water")
    assert water.mean() > 0.9


def test_the_model_is_trained_again_for_other_bands(model):
    fewer = SCENE.image.isel(band=[0, 1, 2, 6, 8, 9])
    with pytest.warns(fd.Notice, match="trained again from its library on the 6"):
        mapped = fd.predict(fewer, model)
    direct = fd.unmix_synthetic(fewer, materials(np.arange(400.0, 2400, 10)), n=2000)
    xr.testing.assert_allclose(mapped["fraction"], direct["fraction"])


def test_another_scale_is_refused(model):
    with pytest.raises(fd.InputError, match="scale=0.0001"):
        fd.predict(SCENE.image * 1e4, model)


def test_features_of_several_units_are_learnt_by_regression_alone():
    def features(values):
        red, nir = values[np.searchsorted(WAVELENGTHS, [660, 850])]
        return np.vstack([values[::8] * 1e4, (nir - red) / (nir + red)])

    library = materials(rows=[1, 4, 8, 9])
    image, truth = mixed(library)
    names = {"band": [*(f"band {i} p10" for i in range(9)), "NDVI_p10"]}
    image = image_of(features(flat(image)), None).assign_coords(names)
    table = features(library.values.T).T
    library = xr.DataArray(table, {"spectrum": library["cover"].values, **names})
    model = fd.train(library, like=image, n=2000)
    assert model.predictor.blend == 0
    assert abs(flat(fd.predict(image, model)["fraction"]) - truth).mean() < 0.1


def test_the_recipe_of_the_image_is_kept():
    derived = fd.features(SCENE.image, neighbourhood="mean3")
    pure = (SCENE.truth.max("cover") == 1).values
    covers = SCENE.truth.idxmax("cover").values[pure]
    library = xr.DataArray(
        derived.values[:, pure].T, {"spectrum": covers, "band": derived["band"].values}
    )
    model = fd.train(library, "ridge", like=derived, n=300)
    xr.testing.assert_allclose(fd.predict(SCENE.image, model), fd.predict(derived, model))


def test_options_for_samples_are_refused():
    with pytest.raises(fd.InputError, match="not for a library"):
        fd.train(SCENE.library, tune=3)
    with pytest.raises(fd.InputError, match="takes no alpha"):
        fd.train(SCENE.library, alpha=3)
