import numpy as np
import pandas as pd
import pytest

import fracdask as fd
from fracdask.objects.scales import heterogeneity
from tests.helpers import cube
from tests.objects.scenes import fields


def test_variance_and_morans_i_match_their_formulas():
    values, truth = fields(60)
    labels = pd.factorize(truth.ravel())[0].reshape(truth.shape)
    count, variance, morans_i = heterogeneity(labels, values)
    touching = np.zeros((count, count))
    touching[labels[1:], labels[:-1]] = touching[labels[:, 1:], labels[:, :-1]] = 1
    touching = np.maximum(touching, touching.T) * (1 - np.eye(count))
    parts = [values[2][labels == i].astype(float) for i in range(count)]
    z = np.array([part.mean() for part in parts])
    z -= z.mean()
    assert variance[2] == pytest.approx(sum(p.size * p.var() for p in parts) / labels.size)
    assert morans_i[2] == pytest.approx(count / touching.sum() * (z @ touching @ z) / (z @ z))


def test_the_chosen_scale_finds_the_true_fields():
    values, truth = fields(160)
    choice = fd.choose_scale(cube(values), [5, 10, 20, 80, 800, 1500, 1e6])
    assert choice.scale == 80 == fd.segment(cube(values), scale=choice).attrs["scale"]
    assert choice.table.loc[80, "segments"] == pytest.approx(np.unique(truth).size, rel=0.1)
    assert np.isnan(choice.table.loc[1e6, "score"]) and "Best scale: 80" in repr(choice)


def test_the_window_goes_where_the_data_are():
    values = np.full((4, 300, 300), np.nan, "f4")
    values[:, 200:, :100] = fields(100)[0]
    choice = fd.choose_scale(cube(values), [4, 8, 16], "slic", window=100)
    assert choice.table.index.name == "size"
    assert choice.table.loc[4, "segments"] == pytest.approx(625, rel=0.2)


@pytest.mark.parametrize(
    ("scales", "message"),
    [([10, 10, 20], "three or more"), (30, "three or more"), ([1e5, 1e6, 1e7], "own units")],
)
def test_useless_candidates_are_refused(scales, message):
    with pytest.raises(fd.InputError, match=message):
        fd.choose_scale(cube(fields(30)[0]), scales)
