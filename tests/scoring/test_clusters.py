import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import fracdask as fd
from fracdask.scoring.clusters import clusters_of, error_intervals


def test_the_interval_of_bias_is_students_for_single_samples():
    errors = np.random.default_rng(0).normal(size=25)
    found = error_intervals(errors[:, None], np.arange(25), None)
    expected = stats.ttest_1samp(errors, 0).confidence_interval()
    assert_allclose([found["bias_lower"][0], found["bias_upper"][0]], expected)


def test_intervals_hold_where_groups_share_their_errors():
    random, group = np.random.default_rng(0), np.arange(25).repeat(12)
    errors = random.normal(0, 0.8, (25, 1000))[group] + random.normal(0, 0.6, (300, 1000))
    found = error_intervals(errors, group, None)
    for name, true in {"mae": (2 / np.pi) ** 0.5, "rmse": 1, "bias": 0}.items():
        held = (found[f"{name}_lower"] < true) & (true < found[f"{name}_upper"])
        assert 0.91 < held.mean() < 0.97


def test_pixels_side_by_side_count_by_blocks_and_draws_alone():
    y, x = np.mgrid[:60, :60].reshape(2, -1) * 30.0
    samples = xr.Dataset(coords={"x": ("sample", x), "y": ("sample", y)})
    assert np.bincount(clusters_of(samples)).tolist() == [100] * 36
    assert clusters_of(samples.assign_coords(weight=("sample", np.ones(3600)))).max() == 3599


def test_mcnemar_counts_groups():
    first, second = np.repeat([1, 1, 1, 0], 10), np.repeat([0, 0, 1, 1], 10)
    test = fd.mcnemar(first, second, np.ones(40), groups=np.repeat(list("abcd"), 10))
    assert test.z == pytest.approx(10 / (300 * 4 / 3) ** 0.5)
    with pytest.raises(fd.InputError, match="each of the 40"):
        fd.mcnemar(first, second, np.ones(40), groups=[1, 2])


def test_a_cover_that_no_sample_holds_has_no_score():
    share = np.random.default_rng(0).random(50)
    observed = xr.DataArray(
        np.c_[share, 0 * share], {"cover": ["roof", "pond"]}, ("sample", "cover")
    )
    accuracy = fd.Accuracy(
        [xr.Dataset({"observed": observed, "predicted": 1 - observed})], "spatial"
    )
    assert accuracy.metrics.loc["pond", ["mae", "rmse"]].isna().all()
    assert accuracy.summary["mae"] == pytest.approx(np.abs(1 - 2 * share).mean())
    assert "No skill for roof" in repr(accuracy) and "pond" in accuracy.to_dict()["notes"][0]


def test_kappa_z_allows_for_groups():
    rng, group = np.random.default_rng(0), np.arange(400) // 20
    fired = []
    for _ in range(200):
        mapped, true = (rng.integers(3, size=20)[group].astype(str) for _ in range(2))
        matrices = (fd.ErrorMatrix.from_labels(mapped, true, groups=g) for g in (None, group))
        fired.append([abs(matrix.kappa_z) > 1.96 for matrix in matrices])
    independent, grouped = np.mean(fired, axis=0)
    assert grouped < 0.1 < 0.5 < independent
