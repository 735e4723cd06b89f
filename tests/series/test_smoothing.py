import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import savgol_filter

import fracdask as fd
from fracdask.kernels.series.penalty_choice import choose_penalties
from fracdask.series.smoothing import Whittaker
from tests.helpers import at_most_computes, cube
from tests.series.curves import as_series, days_of, modis_dates, pixels_of, seasons

METHODS = ["whittaker", "double_logistic", "savgol", "linear"]
DATES = modis_dates()
EVEN = pd.date_range("2001-01-01", periods=60, freq="16D")
UNLIMITED = (-np.inf, np.inf)


def cloudy(truth, pixels=40, lost=0.3, noise=0.02, seed=0):
    rng = np.random.default_rng(seed)
    values = truth[:, None] + rng.normal(0, noise, (len(truth), pixels))
    return np.where(rng.random(values.shape) < lost, np.nan, values)


def rmse(fits, truth):
    return np.sqrt(np.mean((fits - truth[:, None]) ** 2))


@pytest.mark.parametrize("smoothing", [0.1, 10, 1e5])
def test_whittaker_solves_its_equations(smoothing):
    values = cloudy(seasons(EVEN, (100, 250)), 21)
    weights = np.random.default_rng(1).uniform(0.1, 2, values.shape)
    result = fd.smooth(
        as_series(values, EVEN), smoothing=smoothing, weights=weights[:, None], limits=UNLIMITED
    )
    differences = np.diff(np.eye(len(EVEN)), 2, axis=0)
    for fit, y, w in zip(pixels_of(result).T, values.T, weights.T, strict=True):
        w = w * np.isfinite(y)
        matrix = np.diag(w) + smoothing * differences.T @ differences
        np.testing.assert_allclose(fit, np.linalg.solve(matrix, w * np.nan_to_num(y)), atol=1e-6)


def test_whittaker_agrees_with_whittaker_eilers():
    peer = pytest.importorskip("whittaker_eilers")
    values = cloudy(seasons(EVEN, (100, 250)), 1)[:, 0]
    smoother = peer.WhittakerSmoother(5, 2, len(EVEN), weights=np.isfinite(values) * 1.0)
    ours = pixels_of(fd.smooth(as_series(values, EVEN), smoothing=5))[:, 0]
    np.testing.assert_allclose(ours, smoother.smooth(np.nan_to_num(values)), atol=1e-6)


@pytest.mark.parametrize(("window", "order"), [(7, 2), (5, 1), (11, 4)])
def test_savgol_agrees_with_scipy(window, order):
    values = cloudy(seasons(EVEN, (100, 250)), lost=0)
    ours = fd.smooth(as_series(values, EVEN), "savgol", window=window, order=order)
    expected = savgol_filter(values, window, order, axis=0)
    np.testing.assert_allclose(pixels_of(ours), expected, atol=1e-6)


def test_linear_agrees_with_numpy():
    values, days = cloudy(seasons(DATES, (100, 250))), days_of(DATES)
    fits = pixels_of(fd.smooth(as_series(values, DATES), "linear"))
    for fit, y in zip(fits.T, values.T, strict=True):
        np.testing.assert_allclose(fit, np.interp(days, days[y == y], y[y == y]), atol=1e-6)


@pytest.mark.parametrize(
    "spans", [[(110, 260)], [(-60, 60)], [(30, 120), (210, 300)]], ids=["one", "new year", "two"]
)
@pytest.mark.parametrize("method", ["whittaker", "double_logistic"])
def test_known_curves_are_recovered(method, spans):
    dates = modis_dates(years=6)
    truth = seasons(dates, *spans)
    exact = fd.smooth(as_series(truth, dates), method)
    assert np.abs(pixels_of(exact)[:, 0] - truth).max() < 0.015
    series = as_series(cloudy(truth, noise=0.03, lost=0.2), dates)
    error = rmse(pixels_of(fd.smooth(series, method, envelope=0)), truth)
    assert error < 0.9 * rmse(pixels_of(fd.smooth(series, "linear")), truth)


@pytest.mark.parametrize("options", [{"smoothing": 100}, {"method": "savgol"}, {}])
def test_uneven_steps_are_smoothed_by_date(options):
    dates = DATES[np.random.default_rng(0).random(len(DATES)) < 0.5]
    line = 0.1 + days_of(dates) / 2000
    fits = pixels_of(fd.smooth(as_series(line, dates), **options))
    np.testing.assert_allclose(fits[:, 0], line, atol=1e-5)


def test_a_change_of_cover_keeps_no_trace_of_the_old_season():
    dates = modis_dates(years=10)
    truth = np.where(dates.year < 2007, seasons(dates, (110, 260)), 0.12)
    fits = pixels_of(fd.smooth(as_series(cloudy(truth), dates)))
    late = dates.year > 2007
    assert rmse(fits[late], truth[late]) < 0.03


@pytest.mark.parametrize("method", ["whittaker", "double_logistic", "savgol"])
def test_envelope_passes_resist_unflagged_cloud(method):
    truth, rng = seasons(DATES, (110, 260), width=18), np.random.default_rng(0)
    values = truth[:, None] * np.where(rng.random((len(DATES), 60)) < 0.15, 0.7, 1)
    plain, lifted = (fd.smooth(as_series(values, DATES), method, envelope=n) for n in (0, 2))
    assert rmse(pixels_of(lifted), truth) < 0.75 * rmse(pixels_of(plain), truth)


def test_a_season_without_enough_data_falls_back_and_is_flagged():
    values = np.tile(seasons(DATES, (110, 260))[:, None], 2)
    values[np.setdiff1d(np.arange(20, 50), [24, 34, 44]), 1] = np.nan
    result = fd.smooth(as_series(values, DATES), "double_logistic")
    flagged = pixels_of(result["fallback"])
    assert not flagged[:, 0].any() and flagged[30:39, 1].all() and not flagged[5:15, 1].any()
    assert np.isfinite(result.values).all()


@pytest.mark.parametrize("method", METHODS)
def test_too_little_data_is_nan_and_a_constant_stays(method):
    values = np.full((len(DATES), 3), np.nan)
    values[[3, 40], 1], values[:, 2] = 0.5, 0.3
    fits = pixels_of(fd.smooth(as_series(values, DATES), method))
    assert np.isnan(fits[:, :2]).all()
    np.testing.assert_allclose(fits[:, 2], 0.3, rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_years_without_observations_are_not_invented(method):
    dates = modis_dates(years=6)
    values = np.where(dates.year < 2004, seasons(dates, (110, 260)), np.nan)
    fits = pixels_of(fd.smooth(as_series(values, dates), method))[:, 0]
    np.testing.assert_array_equal(np.isnan(fits), dates.year > 2004)


@given(st.sampled_from(METHODS), st.integers(0, 99), st.floats(0, 0.8), st.sampled_from([1, 1e4]))
def test_no_fit_leaves_the_plausible_range(method, seed, lost, scale):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((69, 20)) < lost, np.nan, rng.beta(0.3, 0.3, (69, 20)) * scale)
    fits = pixels_of(fd.smooth(as_series(values, DATES), method, min_observations=3))
    assert np.isfinite(fits[np.isfinite(values) & (np.isfinite(values).sum(axis=0) >= 3)]).all()
    assert np.nanmin(fits) >= 0 and np.nanmax(fits) <= scale


@pytest.mark.parametrize("method", METHODS)
def test_chunks_bands_and_the_order_of_dates_change_nothing(method):
    values = cloudy(seasons(DATES, (110, 260)), 2 * 7 * 9).astype("f4").reshape(-1, 2, 7, 9)
    series = xr.concat([cube(date, names=["a", "b"]) for date in values], DATES.rename("time"))
    whole = fd.smooth(series, method).values
    order = np.random.default_rng(0).permutation(len(DATES))
    with at_most_computes(0):
        parts = fd.smooth(series[order].chunk(time=5, y=3, x=4).transpose("x", ...), method)
    np.testing.assert_array_equal(parts["time"], DATES[order])
    np.testing.assert_array_equal(parts.values, whole[order])
    np.testing.assert_array_equal(fd.smooth(series[:, 1], method).values[:, 0], whole[:, 1])


def test_weights_broadcast_and_default_to_the_reliability():
    values = np.full((len(DATES), 4), 0.5)
    values[10] = 0.9
    series, good = as_series(values, DATES), (np.arange(len(DATES)) != 10) * 1.0
    labelled = xr.DataArray(good, {"time": DATES})
    cubed = labelled.broadcast_like(series)
    for weights in (good, labelled[::-1], cubed.transpose().chunk(x=1), cubed.values > 0):
        np.testing.assert_allclose(fd.smooth(series, weights=weights), 0.5, rtol=1e-6)
    np.testing.assert_allclose(fd.smooth(series.assign_coords(weight=cubed)), 0.5, rtol=1e-6)
    assert fd.smooth(series.assign_coords(weight=cubed), weights=1).max() > 0.51


def test_repeated_dates_are_averaged_and_other_dates_can_be_asked_for():
    line = 0.2 + days_of(DATES) / 2000
    series = as_series(np.r_[line - 0.05, line + 0.05], DATES.append(DATES))
    asked = DATES[:-1] + pd.Timedelta(days=5)
    result = fd.smooth(series, smoothing=10, times=asked)
    np.testing.assert_array_equal(result["time"], asked)
    np.testing.assert_allclose(pixels_of(result)[:, 0], line[:-1] + 5 / 2000, atol=1e-3)


def test_a_cluster_gives_the_same_curves():
    series = as_series(cloudy(seasons(DATES, (110, 260))), DATES).chunk(x=25)
    result = fd.phenology(fd.smooth(series, "double_logistic"))
    expected = result.values
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        np.testing.assert_array_equal(result.values, expected)


def test_the_graph_is_named_by_its_input_and_options():
    series = as_series(cloudy(seasons(DATES, (110, 260))), DATES).chunk()
    names = [fd.smooth(series, smoothing=amount).data.name for amount in (1, 1, 2)]
    assert names[0] == names[1] != names[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "whitaker"}, "Did you mean 'whittaker'"),
        ({"window": 5}, "no option window"),
        ({"method": "savgol", "window": 4}, "odd number"),
        ({"smoothing": 0}, "above 0"),
        ({"method": "double_logistic", "seasons": 3}, "1 or 2"),
        ({"weights": np.ones(7)}, "weights do not fit"),
        ({"limits": (1, 0)}, "low, high"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(fd.InputError, match=message):
        fd.smooth(as_series(np.ones((len(DATES), 2)), DATES), **options)


def test_an_image_without_dates_is_refused():
    with pytest.raises(fd.InputError, match="no dates.*times="):
        fd.smooth(cube(np.ones((23, 2, 2), "f4")))


def test_the_default_beats_interpolation_on_hidden_modis_values(data):
    (series,) = dask.compute(fd.open_image(data / "modis-mexico"))
    good = (series["weight"].values[:, None] == 1) & np.isfinite(series.values)
    hidden = good & (np.random.default_rng(0).random(series.shape) < 0.2)
    errors = {
        method: np.sqrt(
            np.mean((fd.smooth(series.where(~hidden), method) - series).values[hidden] ** 2)
        )
        for method in ("linear", "whittaker")
    }
    assert errors["linear"] == pytest.approx(0.042, abs=0.001)
    assert errors["whittaker"] < 0.0375


@pytest.mark.parametrize("step", [1, 16])
def test_the_chosen_penalty_has_the_least_leave_one_out_error_across_long_gaps(step):
    rng, dates = np.random.default_rng(step), 300
    days = np.cumsum(rng.choice([0.01, step, step, 3 * step], dates))
    wave = np.sin(days[:, None] / rng.uniform(20, 600, 16)) * rng.uniform(0, 3000, 16)
    values = (5000 + wave + rng.normal(0, 200, (dates, 16))).astype(np.float32)
    weights = rng.choice(np.float32([0, 0.5, 1]), values.shape)
    weights[:80, :8] = weights[120:190] = weights[191:260] = 0
    smoother, chosen = Whittaker(days, step), np.empty((1, 2, 16))
    tiles = values[None], weights[None], np.zeros_like(values)[None]
    choose_penalties(*tiles, smoother.walks, smoother.penalties, chosen, np.empty((1, 16), "f4"))

    def error(lane, penalties):
        bands = np.tensordot(penalties, smoother.bands, 1)
        upper = sum(np.diag(bands[: dates - k, k], k) for k in (1, 2))
        hat = np.linalg.inv(np.diag(bands[:, 0] + weights[:, lane]) + upper + upper.T)
        hat *= weights[:, lane]
        centred = values[:, lane] - 5000.0
        return weights[:, lane] @ ((centred - hat @ centred) / (1 - np.diag(hat))) ** 2

    for lane in range(0, 16, 2):
        least = min(error(lane, penalties) for penalties in smoother.penalties)
        assert error(lane, chosen[0, :, lane]) <= 1.001 * least
