import numpy as np
import pytest

import fracdask as fd
from fracdask.cube.legend import Legend
from tests.helpers import at_most_computes, cube
from tests.models.mixtures import COVERS, as_samples, mixed

SHARES = np.array([[0.7, 0.2, 0.1], [0.3, 0.3, 0.4], [0.5, 0.5, 0], [0, 0, 1], [np.nan] * 3], "f4")
MAP = (
    cube(np.stack([SHARES.T] * 2, axis=1), names=COVERS)
    .rename(band="cover")
    .to_dataset(name="fraction")
)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["roof", "tree", "roof", "tree"]),
        ({"threshold": 0.7}, ["roof", "other", "other", "tree"]),
        ({"cover": "grass"}, ["other", "other", "grass", "other"]),
        ({"cover": "grass", "threshold": 0.25}, ["other", "grass", "grass", "other"]),
    ],
)
def test_maps_and_samples_get_the_same_labels(options, expected):
    samples = fd.harden(as_samples(np.ones((5, 2)), "fraction", SHARES, COVERS), **options)
    assert list(samples["label"].values[:4]) == expected
    assert samples["label"].isnull().values.tolist() == [False] * 4 + [True]
    assert {"features", "x", "y"} <= set(samples.variables)

    with at_most_computes(0):
        label = fd.harden(MAP.chunk(x=2), **options)["label"]
    assert [Legend.of(label).names.get(code) for code in label.values[0]] == [*expected, None]
    assert label.values[0, 4] == label.attrs["_FillValue"]


def test_one_cover_is_hardened_at_a_half():
    for one in (MAP.sel(cover="roof"), MAP["fraction"].sel(cover="roof"), MAP.sel(cover=["roof"])):
        assert fd.harden(one)["label"].values[0].tolist() == [1, 2, 1, 2, 0]


def test_bad_rules_are_refused():
    for data, options, message in [
        (MAP, {"threshold": 50}, "such as 0.5"),
        (MAP, {"cover": "trees"}, "Did you mean 'tree'"),
        (mixed("quantity"), {}, "Only fractions"),
    ]:
        with pytest.raises(fd.InputError, match=message):
            fd.harden(data, **options)
