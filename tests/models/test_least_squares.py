import numpy as np
import pandas as pd
import pytest

import fracdask as fd
from fracdask.models.least_squares import LeastSquares
from tests.models.mixtures import BANDS, as_samples, mixed

NDVI = np.array([85, 78, 81, 85, 77, 67, 66, 72, 36, 18, 41, 11, 62, 62, 63, 44]) / 100
COVER = [100, 100, 100, 100, 100, 84, 68, 94, 34, 15, 60, 41, 77, 77, 78, 62]


@pytest.fixture(scope="module")
def model():
    table = pd.DataFrame({"ndvi": NDVI, "vegcov": COVER})
    return fd.train(fd.open_samples(table, quantity=["vegcov"], features=["ndvi"]), "linear")


def test_known_answers_to_the_printed_digits(model):
    summary = model.summary()
    intercept, slope = (summary.coefficients.loc[name] for name in ("intercept", "ndvi"))
    assert [round(intercept["estimate"], 5), round(slope["estimate"], 5)] == [10.08061, 108.51374]
    assert intercept[["std_error", "t", "p"]].round(3).tolist() == [6.471, 1.558, 0.142]
    assert slope[["std_error", "t"]].round(3).tolist() == [10.226, 10.611]
    assert f"{slope['p']:.3g}" == "4.46e-08"
    assert (round(summary.sigma, 3), summary.df, round(summary.f, 1)) == (9.089, 14, 112.6)
    assert (round(summary.r2, 4), round(summary.adjusted_r2, 4)) == (0.8894, 0.8815)
    assert round(summary.fitted[0], 5) == 102.31729
    assert "Residual standard error: 9.089 on 14 degrees of freedom" in str(summary)


def test_a_quantity_is_never_clipped(model):
    predicted = model.predict(pd.DataFrame({"ndvi": [0.85, -0.5]}))["vegcov"]
    np.testing.assert_allclose(predicted, [102.31729, -44.17626], atol=1e-5)


def test_independent_samples_get_the_textbooks_summary_and_band_after_saving(tmp_path):
    from scipy import stats

    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 6)).astype(np.float32)
    target = features @ rng.normal(size=6) + rng.normal(size=200)
    fd.train(as_samples(features, "quantity", target[:, None], ["y"]), "linear").save(
        tmp_path / "model.npz"
    )
    model, design = fd.open_model(tmp_path / "model.npz"), np.c_[np.ones(200), features]
    estimate, (squares,), *_ = np.linalg.lstsq(design, target)
    covariance = squares / 193 * np.linalg.inv(design.T @ design)
    ours = model.summary().coefficients[["estimate", "std_error"]]
    np.testing.assert_allclose(ours.T, [estimate, np.diag(covariance) ** 0.5], atol=1e-6)
    band = model.confidence_band(pd.DataFrame(features, columns=BANDS), level=0.9)
    margin = stats.t.ppf(0.95, 193) * np.diag(design @ covariance @ design.T) ** 0.5
    np.testing.assert_allclose(band["upper"], design @ estimate + margin, atol=1e-5)


def test_collinear_bands_share_their_weight():
    samples = as_samples(np.c_[NDVI, NDVI], "quantity", np.c_[COVER], ["cover"])
    estimates = fd.train(samples, "linear").summary().coefficients["estimate"]
    np.testing.assert_allclose(estimates, [10.08061, 108.51374 / 2, 108.51374 / 2], atol=1e-5)


def test_more_bands_than_samples_are_refused():
    with pytest.raises(fd.InputError, match="Too few samples.*at least 8"):
        fd.train(mixed(n=6), "linear")


def test_samples_that_fit_whole_but_not_in_folds_still_give_a_model():
    model = fd.train(mixed(n=8), "linear")
    assert model.summary().df == 1
    with pytest.raises(fd.InputError, match="no intervals"):
        model.predict(mixed(), interval=0.5)


def test_a_confidence_band_keeps_the_rows_of_its_table():
    table = pd.DataFrame({"a": [1.0, 2, 3, 4, 5], "height": [2.0, 4, 7, 8, 9]})
    model = fd.train(fd.open_samples(table, quantity=["height"]), "linear")
    tall = table[table["height"] > 5]
    band = model.confidence_band(tall)
    pd.testing.assert_series_equal(band["fit"], model.predict(tall)["height"], check_names=False)


def test_tests_allow_for_samples_that_share_their_errors():
    rng, group = np.random.default_rng(0), np.arange(200) // 10
    fired = []
    for _ in range(200):
        x, y = (rng.normal(size=20)[group] + 0.5 * rng.normal(size=200) for _ in "xy")
        fit = LeastSquares.fit(x[:, None], y[:, None]).allowing_for(x[:, None], group)
        fired.append(fit.summary(0, "y", ["x"]).coefficients["p"]["x"] < 0.05)
    assert np.mean(fired) < 0.09  # the textbook's test fires in 45%
    slopes = [np.polyfit(x[group != k], y[group != k], 1)[0] for k in range(20)]
    expected = np.sqrt(19 * np.mean((slopes - fit.weights[0]) ** 2))
    samples = as_samples(x[:, None], "quantity", y[:, None], ["y"], placed=False, group=group)
    summary = fd.train(samples, "linear").summary()
    assert summary.coefficients["std_error"]["b1"] == pytest.approx(expected, rel=1e-4)
    assert summary.f == pytest.approx(summary.coefficients["t"]["b1"] ** 2)
    assert "jackknife of 20 groups" in str(summary)
