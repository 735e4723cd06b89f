import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from fracdask.scoring.metrics import regression_metrics, roc_auc, roc_curve
from fracdask.scoring.survey import Design


@pytest.mark.parametrize("weighted", [False, True])
def test_regression_metrics_agree_with_scikit_learn(weighted):
    observed, noise, weights = np.random.default_rng(0).random((3, 50))
    predicted, weights = 0.7 * observed + 0.2 * noise, weights if weighted else np.ones(50)
    errors = predicted - observed
    row = pd.DataFrame(regression_metrics(observed[:, None], errors[:, None], weights)).iloc[0]
    scorers = (metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.r2_score)
    expected = [scorer(observed, predicted, sample_weight=weights) for scorer in scorers]
    assert_allclose(row[["mae", "rmse", "r2"]], expected)
    assert_allclose(row.slope, np.polyfit(observed, predicted, 1, w=weights**0.5)[0])
    assert_allclose(row.bias, np.average(predicted - observed, weights=weights))
    assert_allclose(row.rmse_percent, 100 * row.rmse / np.average(observed, weights=weights))


@pytest.mark.filterwarnings("error")
def test_constant_observations_have_no_r2():
    observed = np.tile([0.0, 0.1], (7, 1))
    table = pd.DataFrame(regression_metrics(observed, np.full_like(observed, 0.1)))
    assert_allclose(table[["mae", "r2", "slope"]], [[0.1, np.nan, np.nan]] * 2)


def test_roc_agrees_with_scikit_learn_on_ties():
    random = np.random.default_rng(0)
    truth = random.random(200) < 0.3
    score = (truth + random.normal(size=200)).round(1)
    expected = metrics.roc_curve(truth, score, drop_intermediate=False)
    assert_allclose(roc_curve(truth, score).to_numpy().T[[1, 2, 0]], expected)
    assert_allclose(roc_auc(truth, score), metrics.roc_auc_score(truth, score))
    assert np.isnan(roc_auc(np.ones(3, bool), np.arange(3)))


def test_repeating_a_place_adds_no_certainty():
    values = np.random.default_rng(0).random((20, 1))
    once = Design(np.zeros(20), np.ones(20)).ratio(values, np.ones((20, 1)))
    thrice = Design(np.zeros(60), np.ones(60), place=np.tile(np.arange(20), 3))
    assert_allclose(np.ravel(once), [values.mean(), values.std(ddof=1) / 20**0.5])
    assert_allclose(thrice.ratio(np.tile(values, (3, 1)), np.ones((60, 1))), once)
