import json

import numpy as np
import pytest
import xarray as xr

import fracdask as fd
from tests.feature_steps.scenes import SUMMER, WINTER, scene_of, scenes_of, simulated_shares
from tests.helpers import cube, run

SHARES = simulated_shares(64)
CLEARED = np.where(np.arange(64)[:, None] < 22, np.array([1, 0, 0])[:, None, None], SHARES)
DRY = 0.6 * SUMMER + 0.4 * WINTER  # takes 0.04 from the near infrared
GAINS = np.float32([0.9, 0.93, 0.95, 1.04, 1.08, 0.97])[:, None, None]


def drifted(scenes):
    return scenes.copy(data=scenes.data * GAINS + np.float32(0.01))


@pytest.mark.parametrize(
    ("shares", "spectra", "most"),
    [
        (SHARES, SUMMER, 0.001),
        (CLEARED, SUMMER, 0.001),
        (SHARES, DRY, 0.003),
        (CLEARED, DRY, 0.005),
    ],
    ids=["stable", "a third cleared", "drought", "both"],
)
def test_the_drift_goes_and_the_change_stays(shares, spectra, most):
    later = scene_of(shares, spectra, seed=2)
    for seen in (later, drifted(later)):
        assert abs(fd.normalize(seen, scene_of(SHARES)) - later).mean(["y", "x"]).max() < most


def test_a_drought_with_no_bare_ground_is_left_alone():
    green = np.stack([0 * SHARES[0], SHARES[1], 1 - SHARES[1]])
    dry = scene_of(green, DRY, seed=2)
    with pytest.warns(fd.Notice, match="too little stable bare ground"):
        np.testing.assert_array_equal(fd.normalize(dry, scene_of(green)), dry)


@pytest.mark.parametrize(
    ("later", "why"),
    [
        (scene_of(simulated_shares(64, 5)[::-1, ::-1]).roll(x=9), "no stable"),
        (3 * scene_of(SHARES), "implausible"),
    ],
    ids=["other ground", "other scale"],
)
def test_no_gains_are_applied_without_good_reason(later, why):
    with pytest.warns(fd.Notice, match=why):
        assert (fd.normalize(later, scene_of(SHARES))["gain"] == 1).all()


def test_years_are_matched_month_against_month_whatever_the_chunks(tmp_path):
    true = scenes_of(SHARES[:, :32, :32], [2020, 2021]).drop_isel(time=[10, 11, 12])
    seen = xr.concat([true[:10], drifted(true[10:])], "time")
    result = fd.normalize(seen, 2020)
    assert (result["gain"][:10] == 1).all() and abs(result - true).mean() < 0.0005
    np.testing.assert_array_equal(result, fd.normalize(seen.chunk(x=7, time=3)))
    fast, plain = (fd.features(own, indices="NDVI") for own in (result, result.compute()))
    np.testing.assert_allclose(fast, plain, atol=1e-6)
    fd.write(seen, tmp_path / "a.zarr")
    done = run(
        "normalize", tmp_path / "a.zarr", "--like", 2020, "-o", tmp_path / "b.zarr", "--json"
    )
    gains = [row["gain"] for row in json.loads(done.stdout) if row["time"] == 2021]
    np.testing.assert_allclose(gains, 1 / GAINS.ravel(), rtol=0.015)
    np.testing.assert_array_equal(fd.open_store(tmp_path / "b.zarr"), result)
    with pytest.raises(fd.InputError, match="no scene of 2019"):
        fd.normalize(seen, 2019)


def test_a_real_city_keeps_its_drought_and_its_clearing(data):
    (path,) = (data / "berlin-2017").glob("EnMAP_*.bsq")
    city = fd.resample_spectra(fd.open_image(path, scale=1e-4), "landsat-5").compute()
    red, nir = city.values[2:4]
    leaves = np.clip(((nir - red) / (nir + red) - 0.2) / 0.6, 0, 1)
    later = city * (1 + leaves * np.float32([0.1, 0.05, 0.4, -0.2, 0.2, 0.3])[:, None, None])
    later[:, :27] = np.float32([0.1, 0.13, 0.17, 0.23, 0.3, 0.26])[:, None, None]
    later += np.random.default_rng(0).normal(0, 0.002, later.shape).astype("f4")
    assert abs(fd.normalize(drifted(later), city) - later).mean(["y", "x"]).max() < 0.004


@pytest.mark.parametrize("shape", [(1100, 1000), (64, 17_000)])
def test_a_large_scene_is_fitted_on_windows(shape):
    tiled = np.stack([np.resize(band, shape) for band in scene_of(SHARES).values[2:4]])
    first = cube(tiled, names=["red", "nir"])
    gain = fd.normalize(first.copy(data=0.9 * tiled), first)["gain"]
    np.testing.assert_allclose(gain, 1 / 0.9, rtol=1e-3)
