import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fracdask as fd
from tests.accuracy.maps import at, fraction_map, label_map

CODES = np.random.default_rng(0).choice(4, (100, 100), p=[0.1, 0.8, 0.09, 0.01])
CLASSES = ["tree", "roof", "water", "absent"]


def test_sample_size_of_olofsson():
    shares = {"loss": 0.02, "gain": 0.015, "forest": 0.32, "other": 0.645}
    assert fd.sample_size(shares, dict(zip(shares, [0.7, 0.6, 0.9, 0.95], strict=True))) == 641
    assert fd.sample_size(label_map(CODES, CLASSES), 0.5, standard_error=0.05) == 100
    with pytest.raises(fd.InputError, match="gain"):
        fd.sample_size(shares, {"loss": 0.7})


def test_points_lie_in_their_strata_whatever_the_chunks():
    mapped = label_map(CODES, CLASSES)
    points = fd.draw(mapped, 600)
    pd.testing.assert_frame_equal(points, fd.draw(mapped.chunk(x=33, y=41), 600))
    classes = points.groupby(at(CODES, points))
    assert (classes.stratum.nunique() == 1).all() and points.stratum.nunique() == 3
    assert len(points.drop_duplicates(["x", "y"])) == 600
    assert_allclose(classes.weight.sum(), np.bincount(CODES.ravel())[1:])
    assert not points.equals(fd.draw(mapped, 600, seed=1))


def test_labellers_do_not_see_the_maps_class_and_the_assessment_names_it_again(tmp_path):
    mapped, file = label_map(CODES, CLASSES), tmp_path / "points.gpkg"
    fd.write(points := fd.draw(mapped, 60), file)
    assert not any(name.encode() in file.read_bytes() for name in ("roof", "water"))
    shown = np.array(CLASSES)[at(CODES, points) - 1]
    coded = points.assign(cover=shown).iloc[5:]
    by_stratum = fd.assess(mapped, coded, field="cover").by("stratum")
    assert set(by_stratum.index.unique("stratum")) == set(CLASSES[:3])
    for samples in (coded, coded.assign(stratum=shown[5:])):  # as an earlier release drew them
        areas = fd.area(mapped, samples=samples, field="cover")
        assert_allclose(areas.km2[:3], np.bincount(CODES.ravel())[1:], 1e-5)


@pytest.mark.parametrize(
    ("allocation", "water"), [("balanced", 50), ("proportional", 6), ("equal", 90)]
)
def test_allocation(allocation, water):
    codes = np.repeat([1, 2, 3], [8010, 900, 90]).reshape(90, 100)
    points = fd.draw(label_map(codes, CLASSES), 600, allocation=allocation)
    assert (len(points), np.sum(at(codes, points) == 3)) == (600, water)


def test_weights_are_ground_areas_in_degrees():
    mapped = fraction_map(np.ones((2, 20, 5)), "ab", 2, 4326, left=0, top=70)
    assert_allclose(fd.draw(mapped, 100).weight.sum(), fd.area(mapped).mapped_km2[0])


@pytest.mark.parametrize(("n", "message"), [(5, "n=6 or more"), (10_000, "only"), (0, "from 1")])
def test_impossible_sizes_are_refused(n, message):
    with pytest.raises(fd.InputError, match=message):
        fd.draw(label_map(CODES, CLASSES), n)
