import dataclasses

import numba
import numpy as np
import pytest
from scipy.special import softmax

import fracdask as fd
from fracdask.kernels.models.networks import _share_gradient
from fracdask.models.learners.networks import NetworkTrainer
from fracdask.models.small_networks import SmallNetworks
from fracdask.models.training_set import TrainingSet
from tests.helpers import cube
from tests.models.mixtures import as_samples, mixed


def fitted(samples):
    return NetworkTrainer.of(TrainingSet.of(samples), {}).fit([1, 2], 0)


@pytest.mark.parametrize("answer", ["fraction", "quantity"])
def test_the_kernel_gives_what_numpy_does_in_any_order(answer):
    samples = mixed(answer, n=203)
    networks, features = fitted(samples).find(SmallNetworks), samples.features.values
    results = []
    for layers in zip(networks.first, networks.second, networks.last, strict=True):
        values = networks.whitening.inputs(features).astype(float)
        for layer in layers:
            values[:, -1] = 1
            scores = values @ layer
            values = np.where(scores > 1, scores, (scores.clip(-1) + 1) ** 2 / 4)
        scores = scores[:, : networks.outputs]
        results.append(softmax(scores, axis=1) if networks.shares else scores)
    np.testing.assert_allclose(networks(features.T).T, np.mean(results, axis=0), atol=2e-5)
    np.testing.assert_array_equal(networks(features[::-1].T)[:, ::-1], networks(features.T))
    assert np.isfinite(networks(np.float32([[-1e30, 0, 1e30]] * 6))).all()
    with pytest.raises(ValueError, match="do not fit"):
        dataclasses.replace(networks, outputs=9)(features.T)


def test_the_gradient_is_that_of_the_loss():
    rng = np.random.default_rng(0)
    scores, truth = rng.normal(size=19), rng.dirichlet(np.ones(19))

    def loss(scores):
        shares = softmax(scores)
        off = abs(shares - truth)
        rounded = np.where(off < 0.02, off**2 / 0.04 + 0.01, off)
        return 0.7 * rounded.sum() - 0.3 * truth @ np.log(shares)

    expected = [(loss(scores + step) - loss(scores - step)) / 2e-6 for step in 1e-6 * np.eye(19)]
    found, padded = (
        np.pad(v, (0, 13), constant_values=-1)[None].astype("f4") for v in (scores, truth)
    )
    numba.njit(lambda *given: _share_gradient(*given))(found, padded, 0.7)
    np.testing.assert_allclose(found[0], np.pad(expected, (0, 13)), atol=2e-5)


@pytest.mark.parametrize("mixing", [[[1], [0], [0]], [[1, 1, 0], [1, 0, 0], [0, 1, 0]]])
def test_covers_need_not_sum_to_one(mixing):
    samples = mixed()
    shares = (samples.fraction.values @ mixing).astype("f4")
    task = as_samples(samples.features.values, "fraction", shares, "abc"[: shares.shape[1]])
    predicted = fitted(task)(samples.features.values.T).T
    assert abs(predicted - shares).mean() < 0.05
    assert not predicted[:, ~shares.any(axis=0)].any()


def test_a_cover_that_is_hard_to_see_keeps_most_of_its_area():
    rng = np.random.default_rng(0)
    shares = (rng.random((600, 1)) < 0.1) * np.float32(0.8)
    features = (rng.normal(size=(600, 2)) + shares).astype("f4")
    predicted = fitted(as_samples(features, "fraction", shares, ["rare"]))(features.T)
    assert predicted.mean() > 0.65 * shares.mean()


def test_auto_takes_the_surroundings_where_they_tell_the_answer():
    rng = np.random.default_rng(0)
    image = cube(rng.random((2, 40, 40), "f4"), names=["a", "b"])
    features = fd.features(image, neighbourhood="auto")
    assert list(features.band.values) == ["a", "b", "a_mean3", "b_mean3", "texture3"]
    truth = features.sel(band=["a_mean3"]).rename(band="cover").drop_attrs(deep=False)
    samples = fd.sample(
        features,
        truth.reset_coords(drop=True).rio.write_crs(image.rio.crs).to_dataset(name="fraction"),
    )
    model = fd.train(samples, validated=False)
    assert abs(fd.predict(image, model).fraction.values - truth.values).mean() < 0.02
    with pytest.raises(fd.InputError, match="--neighbourhood none"):
        model.predict(samples.isel(band=[0, 1]))


def test_auto_drops_surroundings_that_mislead():
    samples = mixed(n=120)
    noise = np.random.default_rng(1).random((120, 12), "f4")
    names = [*samples.band.values, *(f"b{i}_{s}3" for s in ("mean", "std") for i in range(1, 7))]
    wide = as_samples(
        np.hstack([samples.features, noise]), "fraction", samples.fraction.values, "abc"
    )
    model = fd.train(wide.assign_coords(band=names), validated=False)
    assert list(model.bands.names) == names[:6]
    assert model.predict(samples).shape == (120, 3)
