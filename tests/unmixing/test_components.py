import numpy as np
import pytest
import xarray as xr
from scipy.linalg import eigh
from sklearn.decomposition import PCA

import fracdask as fd
from tests.helpers import at_most_computes, cube
from tests.unmixing.mixtures import flat

RNG = np.random.default_rng(0)
FIELDS = RNG.normal(size=(3, 21, 30)).cumsum(axis=1).cumsum(axis=2)
VALUES = np.tensordot(RNG.normal(size=(6, 3)), FIELDS, 1) + RNG.normal(5000, 2, (6, 21, 30))
VALUES[2, 4:9, 7:12] = np.nan
IMAGE = cube(VALUES.astype(np.float32))
COMPLETE = np.isfinite(flat(IMAGE)).all(axis=0)
PIXELS = flat(IMAGE)[:, COMPLETE].astype(np.float64)


def assert_same_but_for_sign(result, expected):
    values = flat(result)
    assert np.isnan(values[:, ~COMPLETE]).all()
    signs = np.sign((values[:, COMPLETE] * expected).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(values[:, COMPLETE], signs * expected, atol=2e-3)


@pytest.mark.parametrize("chunks", [{}, {"y": 5, "x": 4}])
@pytest.mark.parametrize("standardize", [False, True])
def test_pca_equals_scikit_learn(chunks, standardize):
    pixels = PIXELS.T / (PIXELS.std(axis=1, ddof=1) if standardize else 1)
    peer = PCA(4, svd_solver="full").fit(pixels)
    with at_most_computes(2):  # the probe, and one pass
        result = fd.pca(IMAGE.chunk(chunks), 4, standardize=standardize)
    assert result["band"].values.tolist() == ["PC1", "PC2", "PC3", "PC4"]
    np.testing.assert_allclose(result["explained"], peer.explained_variance_ratio_, rtol=1e-6)
    assert_same_but_for_sign(result, peer.transform(pixels).T)


@pytest.mark.parametrize("chunks", [{}, {"y": 5, "x": 7}])
def test_mnf_equals_the_generalised_eigenproblem(chunks):
    steps = np.hstack([np.diff(IMAGE.values, axis=axis).reshape(6, -1) for axis in (1, 2)])
    noise = np.cov(steps[:, np.isfinite(steps).all(axis=0)]) / 2
    ratios, vectors = eigh(np.cov(PIXELS), noise)
    with at_most_computes(2):
        result = fd.mnf(IMAGE.chunk(chunks))
    np.testing.assert_allclose(result["variance"], ratios[::-1], rtol=1e-6)
    assert_same_but_for_sign(result, vectors.T[::-1] @ (PIXELS - PIXELS.mean(axis=1)[:, None]))


def test_constant_and_copied_bands_give_no_noise_component():
    padded = cube(np.concatenate([IMAGE, IMAGE[:1], np.ones_like(IMAGE[:1])]))
    np.testing.assert_allclose(fd.mnf(padded)["variance"], fd.mnf(IMAGE)["variance"], rtol=1e-6)


def test_components_fitted_on_one_image_map_another():
    part = fd.pca(IMAGE[:, :4], 2, fit=IMAGE)
    np.testing.assert_allclose(part, fd.pca(IMAGE, 2)[:, :4], atol=1e-4)


def test_dates_share_their_components():
    dates = xr.DataArray(np.array(["2020", "2021"], "M8[ns]"), dims="time", name="time")
    result = fd.pca(xr.concat([IMAGE, IMAGE], dates).chunk(time=1), 2)
    np.testing.assert_allclose(result, [fd.pca(IMAGE, 2)] * 2, atol=1e-3)


def test_too_many_components_are_refused():
    with pytest.raises(fd.InputError, match="has 6 bands"):
        fd.pca(IMAGE, 7)
