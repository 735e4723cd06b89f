import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fracdask as fd
from fracdask.accuracy.sampling_design import stratum_code
from tests.accuracy.maps import at, dated, fraction_map, label_map
from tests.accuracy.test_areas import boxes
from tests.helpers import run


def changing(seed=0):
    """Give true (date, y, x) shares, of which a tenth gain, and a map that halves the change."""
    random = np.random.default_rng(seed)
    before, kind = random.uniform(0.3, 0.6, (60, 60)), random.random((60, 60))
    true = np.array([before, before + 0.35 * (kind < 0.1) - 0.3 * (kind > 0.96)])
    shown = 0.2 + 0.5 * true + random.normal(0, 0.05, (60, 60)) + random.normal(0, 0.02, true.shape)
    return true, dated(*(fraction_map([year], ["roof"]) for year in shown))


def labelled(points, true):
    years = pd.to_datetime(points.time).dt.year
    return points.assign(roof=np.where(years == 2001, at(true[0], points), at(true[1], points)))


def test_mapped_change_is_summed_over_ground_that_both_dates_have():
    maps = dated(fraction_map([[[0.2, 0.9, 1]]], "a"), fraction_map([[[0.7, 0.6, np.nan]]], "a"))
    with pytest.warns(fd.Notice, match="as mapped"):
        row = fd.area_change(maps).iloc[0]
    found = row[["net_km2", "gain_km2", "loss_km2", "mapped_km2", "missing_km2"]].astype(float)
    assert_allclose(found, [0.2, 0.5, 0.3, 2, 1], 1e-5)
    assert row.basis == "mapped" and np.isnan(row.lower)
    assert fd.area_change(maps, 2002, 2001).net_km2[0] == pytest.approx(-0.2, 1e-5)
    labels = dated(label_map([[1, 1, 1, 2, 0]], "ab"), label_map([[1, 2, 2, 0, 1]], "ab"))
    assert_allclose(fd.area_change(labels).set_index(["from", "to"]).km2, [1, 2, 0, 0], 1e-5)
    for bad, message in (
        ((maps, 2001, 2001), "one date of"),
        ((maps.isel(time=0),), "has one date"),
    ):
        with pytest.raises(fd.InputError, match=message):
            fd.area_change(*bad)


def test_strata_of_change_give_intervals_that_hold():
    true, maps = changing()
    step, rows = true[1] - true[0], []
    for seed in range(20):
        points = labelled(fd.draw(maps, 200, change=(2001, 2002), seed=seed), true)
        rows.append(fd.area_change(maps, samples=points, fraction="roof", time="time"))
    rows = pd.concat(rows)
    assert set(points.stratum) == set(
        map(stratum_code, ["roof gain", "roof loss", "doubtful", "stable"])
    )
    assert ((rows.lower < step.sum()) & (step.sum() < rows.upper)).sum() >= 17
    assert_allclose(rows.gain_km2 - rows.loss_km2, rows.net_km2)
    assert_allclose(rows.gain_km2.mean(), step.clip(0).sum(), rtol=0.05)
    assert (rows.upper < rows.net_km2 + 0.3 * step.sum()).all()


def test_a_sample_that_meets_no_change_cannot_rule_it_out():
    maps = dated(*[fraction_map(np.full((1, 30, 30), 0.5), ["roof"])] * 2)
    points = fd.draw(maps, 100, change=(2001, 2002)).assign(roof=0.4)
    row = fd.area_change(maps, samples=points, fraction="roof", time="time").iloc[0]
    assert_allclose([row.lower, row.net_km2, row.upper], [-26.96, 0, 26.96], atol=0.01)


def test_transitions_follow_the_strata_when_labels_are_missing():
    random = np.random.default_rng(0)
    shown = 1 + (random.random((2, 40, 40)) < 0.3)
    true = np.array(["", "a", "b"])[np.where(random.random(shown.shape) < 0.1, 3 - shown, shown)]
    maps = dated(*(label_map(year, "ab") for year in shown))
    points = labelled(fd.draw(maps, 300, change=(2001, 2002)), true).iloc[101:]
    table = fd.area_change(maps, samples=points, label="roof", time="time")
    both = points.pivot(index=["x", "y", "stratum"], columns="time", values="roof").dropna()
    shares = pd.crosstab(
        both.reset_index().stratum.values, both.sum(axis=1).values, normalize="index"
    ).loc[[stratum_code(f"{before} to {after}") for before in "ab" for after in "ab"]]
    assert_allclose(table.km2, np.bincount((2 * shown[0] + shown[1] - 3).ravel()) @ shares, 1e-5)
    assert (table.n == 249).all() and (table.lower < table.km2).all()
    zones = boxes(west=(0, -40, 20, 0), east=(20, -40, 40, 0))
    by_zone = fd.area_change(maps, samples=points, label="roof", time="time", zones=zones)
    assert_allclose(by_zone.groupby("zone").km2.sum(), 800, 1e-5)


def test_commands_draw_for_change_and_measure_it(tmp_path):
    true, maps = changing()
    store, file = tmp_path / "map.zarr", tmp_path / "points.gpkg"
    fd.write(maps, store)
    assert run("draw", store, "-n", 200, "--change", "2001,2002", "-o", file).exit_code == 0
    points = labelled(gpd.read_file(file), true)
    points.to_file(file)
    options = "--start", 2001, "--samples", file, "--fraction", "roof", "--time", "time", "--json"
    (row,) = json.loads(run("change", store, *options).stdout)
    expected = fd.area_change(maps, samples=points, fraction="roof", time="time").iloc[0]
    assert (row["basis"], row["upper"]) == ("corrected", pytest.approx(expected.upper))


def town(noise, seed=0):
    """Map six years of growth from 300 places that are labelled in the first and the last."""
    random = np.random.default_rng(seed)
    grows = random.random((60, 60)) < 0.3
    true = random.uniform(0, 0.5, (60, 60)) + np.arange(6)[:, None, None] * 0.1 * grows
    errors = random.normal(0, noise, (2, 60, 60)) + random.normal(0, noise / 3, (6, 2, 60, 60))
    image = dated(*(fraction_map(year, "xy") for year in true[:, None] + errors))
    image = image.fraction.rename("image").rename(cover="band")
    points = fd.draw(label_map(np.ones((60, 60)), ["all"]), 300, seed=seed)[["x", "y", "geometry"]]
    rows = pd.concat(points.assign(year=2001 + k, roof=at(true[k], points)) for k in (0, 5))
    samples = fd.sample(image, rows, fraction="roof", time="year")
    return fd.predict(image, fd.train(samples, "ridge")).compute(), grows


def test_places_labelled_twice_calibrate_trend_and_change(tmp_path):
    maps, grows = town(0.3)
    rate, areas = 0.1 * grows.sum(), fd.area(maps)
    line = fd.trend(areas).iloc[0]
    assert np.polyfit(range(6), areas.km2, 1)[0] < 0.7 * rate
    assert line.basis == "calibrated" and 0.75 * rate < line.lower < rate < line.upper < 1.25 * rate
    fd.write(maps, tmp_path / "maps.zarr")
    assert fd.trend(fd.area(tmp_path / "maps.zarr")).slope[0] == pytest.approx(line.slope)
    fd.write(areas, tmp_path / "areas.csv")
    pd.testing.assert_series_equal(fd.trend(pd.read_csv(tmp_path / "areas.csv")).iloc[0], line)
    assert fd.trend(areas[1:]).basis[0] == "mapped"  # the calibration is of the whole period
    row = fd.area_change(maps).iloc[0]
    assert row.basis == "calibrated" and row.lower < 5 * rate < row.upper
    marked = fd.change(maps)["significant"].values[0] == 1
    assert marked[~grows].mean() < 0.08 and marked[grows].mean() > 0.85
    for altered in (maps * 0.9, fd.never_shrink(maps)):
        line = fd.trend(fd.area(altered)).iloc[0]
        assert line.basis == "mapped" and np.isnan(line.p)


def test_a_model_without_skill_gives_no_trend():
    maps, _ = town(300)
    with pytest.warns(fd.Notice, match="no skill"):
        assert fd.trend(fd.area(maps)).slope.isna().all()
    with pytest.warns(fd.Notice, match="no skill"):
        assert fd.trend(maps)["slope"].isnull().all()


def test_a_corrected_area_that_swings_is_no_trend():
    random, found = np.random.default_rng(0), []
    points = fd.draw(label_map(np.ones((20, 20)), ["all"]), 60)
    for _ in range(10):
        true = random.uniform(0.3, 0.5, (20, 20)) + random.normal(0, 0.05, (8, 1, 1))
        maps = dated(*(fraction_map([year], ["lake"]) for year in true))
        rows = pd.concat(points.assign(year=2001 + k, lake=at(true[k], points)) for k in range(8))
        found.append(fd.trend(fd.area(maps, samples=rows, fraction="lake", time="year")))
    found = pd.concat(found)
    assert (found.p < 0.05).sum() <= 1
    assert (found.sampling_lower * found.sampling_upper > 0).all()  # these very years did differ


def test_a_calibrated_p_follows_the_few_years_that_its_margin_rests_on():
    from scipy import stats

    from fracdask.series.response import Response

    exact = Response(0.0, 0.5, [[0.0, 0.0], [0.0, 0.0]], 35, {})
    line = stats.linregress([0, 1, 2], [0, 3, 2])
    margin = stats.t.ppf(0.975, 1) * line.stderr
    assert exact.calibrate(line.slope, margin, 1)["p"] == pytest.approx(line.pvalue, rel=1e-3)
