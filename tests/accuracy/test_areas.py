import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from numpy.testing import assert_allclose
from pyproj import Geod, Transformer
from scipy import stats

import fracdask as fd
from fracdask.accuracy.sampling_design import stratum_code
from fracdask.scoring.survey import Design, class_estimates, normal_quantile
from tests.accuracy.maps import EQUAL_AREA, at, dated, fraction_map, label_map, landscape
from tests.helpers import run
from tests.scoring.test_error_matrix import HECTARES, OLOFSSON


def boxes(**bounds):
    shapes = [shapely.box(*np.multiply(box, 1000)) for box in bounds.values()]
    return gpd.GeoDataFrame({"district": list(bounds)}, geometry=shapes, crs=EQUAL_AREA)


def slope_within_strata(points, shown):
    """Minimise the stratified variance of roof less a multiple of the map."""
    both = points.assign(shown=at(shown, points)).groupby("stratum")
    total = sum(
        part.weight.sum() ** 2 / len(part) * np.cov(part.shown, part.roof) for _, part in both
    )
    return total[0, 1] / total[0, 0]


@pytest.mark.parametrize(("crs", "pixel"), [(4326, 0.002), (3857, 300), (2964, 500), (32606, 150)])
def test_ground_area_at_60_north_is_the_same_in_any_crs(crs, pixel):
    left, top = Transformer.from_crs(4326, crs, always_xy=True).transform(-149.3, 60.3)
    whole = fraction_map(np.full((1, 400, 400), 0.25), ["roof"], pixel, crs, left=left, top=top)
    zone = shapely.box(-149.1, 60, -148.9, 60.1).segmentize(0.001)
    expected = Geod(ellps="WGS84").geometry_area_perimeter(zone)[0] / 1e6
    table = fd.area(whole, zones=gpd.GeoDataFrame(geometry=[zone], crs=4326))
    assert_allclose(table[["km2", "mapped_km2"]], [[expected / 4, expected]], rtol=1e-4)


@pytest.mark.parametrize("chunk", [-1, 3])
def test_edge_pixels_count_by_their_share_and_no_data_is_missing(chunk):
    values = np.tile(np.arange(10) / 10, (1, 10, 1))
    values[0, 0, 0] = np.nan
    whole = fraction_map(values, ["roof"]).chunk(x=chunk, y=chunk)
    assert_allclose(fd.area(whole).iloc[0, 1:-1].astype(float), [45, 99, 1, 4500 / 99])
    zones = boxes(
        west=(0, -10, 2.5, 0), overlap=(2, -1, 4, 0), edge=(9, -1, 12, 0), far=(50, 0, 52, 2)
    )
    with pytest.warns(fd.Notice, match="outside the map: far"):
        table = fd.area(whole, zones=zones.to_crs(4326)).set_index("zone")
    expected = [[2, 24, 1], [0.5, 2, 0], [0.9, 1, 2], [0, 0, 4]]
    assert list(table.index) == ["west", "overlap", "edge", "far"]
    assert_allclose(table[["km2", "mapped_km2", "missing_km2"]], expected, atol=1e-4)


def test_strips_of_a_chunk_add_up_to_it(monkeypatch):
    values = np.random.default_rng(0).random((1, 10, 10))
    whole, halves = fraction_map(values, ["roof"]), np.repeat([1, 2], 50).reshape(10, 10)
    monkeypatch.setattr("fracdask.accuracy.mapped_areas._STRIP_PIXELS", 30)
    expected = [values[0, :5].sum(), values[0, 5:].sum()]
    assert_allclose(fd.area(whole).km2, sum(expected), 1e-6)
    assert_allclose(fd.area(whole, zones=boxes(south=(0, -10, 10, -5))).km2, expected[1], 1e-6)
    for factor in (1, 2):
        zones = label_map(np.kron(halves, np.ones((factor, factor))), ["a", "b"], 1000 / factor)
        assert_allclose(fd.area(whole, zones=zones).km2, expected, 1e-6)


def test_a_local_zone_on_a_global_map():
    world = fraction_map(np.ones((1, 180, 360)), "a", 1, 4326, left=-180, top=90)
    zone = gpd.GeoDataFrame(geometry=[shapely.box(4e5, 58e5, 6e5, 60e5)], crs=32633)
    assert_allclose(fd.area(world, zones=zone)[["km2", "missing_km2"]], [[40_029, 0]], 1e-3, 20)


def test_polygons_of_one_name_are_one_zone():
    zones = boxes(a=(0, -2, 2, 0), b=(1, -2, 3, 0)).assign(state="north")
    table = fd.area(label_map(np.ones((4, 4)), ["tree"]), zones=zones, zone_field="state")
    assert_allclose(table.km2, [6])


@pytest.mark.parametrize("factor", [1, 2])
def test_zones_from_a_class_map(factor):
    codes = np.array([[1, 1, 2, 0]] * 4).repeat(factor, 0).repeat(factor, 1)
    zones = label_map(codes, ["west", "east"], 1000 / factor)
    table = fd.area(label_map([[1, 2, 2, 2]] * 4, ["roof", "tree"]).chunk(x=3), zones=zones)
    assert table.zone.tolist() == ["west", "west", "east", "east"]
    assert_allclose(table.km2, [4, 4, 0, 4], atol=1e-6)


def test_dated_maps_also_give_the_area_on_common_pixels():
    labels = dated(label_map([[1, 1], [2, 0]], "ab"), label_map([[0, 2], [2, 2]], "ab"))
    shares = dated(
        *(fraction_map([own], "a") for own in ([[1, 1], [0, np.nan]], [[np.nan, 0], [0, 1]]))
    )
    assert_allclose(fd.area(labels)[["km2", "common_km2"]], [[2, 1], [1, 1], [0, 0], [3, 2]])
    assert_allclose(fd.area(shares)[["km2", "common_km2"]], [[2, 1], [1, 0]])
    assert fd.area(shares).time.dt.year.tolist() == [2001, 2002]


def test_olofsson_from_a_map_and_points():
    classes = list(HECTARES)
    codes = np.repeat([1, 2, 3, 4], [n // 100 for n in HECTARES.values()]).reshape(90, 100)
    mapped = label_map(codes, classes)
    points = fd.draw(mapped, 640, allocation=dict(zip(classes, np.sum(OLOFSSON, 1), strict=True)))
    for name, counts in zip(classes, OLOFSSON, strict=True):
        points.loc[points.stratum == stratum_code(name), "truth"] = np.repeat(classes, counts)
    plain = points[["truth", "geometry"]]
    for options in ({"samples": points}, {"samples": plain, "design": "stratified"}):
        table = fd.area(mapped, field="truth", **options)
        assert_allclose(100 * table.km2, [21_158, 11_686, 285_770, 581_386], atol=0.5)
        assert_allclose(196 * table.standard_error, [6_158, 3_756, 15_510, 16_282], atol=0.5)
    assert fd.assess(mapped, points, field="truth").matrix.overall == pytest.approx(
        0.9465, abs=5e-5
    )
    with pytest.warns(fd.Notice, match="not known to be a probability sample"):
        assert "lower" not in fd.area(mapped, samples=plain, field="truth")


def test_strata_need_not_be_the_maps_classes():
    true, shown = landscape()
    strata = label_map(1 + (np.arange(100) > 19) + 0 * true, ["west", "east"])
    points = fd.draw(strata, 200, allocation="equal")
    points["truth"] = np.where(at(true, points) > 0.5, "roof", "tree")
    table = fd.area(label_map(2 - (shown > 0.5), ["roof", "tree"]), samples=points, field="truth")
    groups = (points.truth == "roof").groupby(points.stratum)
    sizes = pd.Series({stratum_code("west"): 2000, stratum_code("east"): 8000})
    assert_allclose(table.km2[0], (sizes * groups.mean()).sum())
    assert_allclose(table.standard_error[0], (sizes**2 * groups.var() / 100).sum() ** 0.5)


def test_the_regression_estimator_by_zone():
    true, shown = landscape()
    mapped = fraction_map([shown], ["roof"])
    points = fd.draw(mapped, 400)
    points["roof"] = at(true, points)
    slope = slope_within_strata(points, shown)
    residual = points.roof - slope * at(shown, points)
    groups, sizes = residual.groupby(points.stratum), points.weight.groupby(points.stratum).sum()
    row = fd.area(mapped, samples=points, field="roof").iloc[0]
    assert_allclose(row.km2, slope * shown.sum() + (sizes * groups.mean()).sum(), rtol=1e-6)
    error = (sizes**2 * groups.var() / groups.size()).sum() ** 0.5
    alone = (sizes**2 * points.roof.groupby(points.stratum).var() / groups.size()).sum()
    assert_allclose([row.standard_error, row.label_worth], [error, alone / error**2], rtol=1e-5)
    assert 1 <= (row.upper - row.km2) / (stats.t.ppf(0.975, 396) * error) < 1.01
    assert row.lower < true.sum() < row.upper < row.uncorrected_km2
    zones = boxes(west=(0, -100, 50, 0), speck=(0, -0.1, 0.1, 0))
    west, speck = fd.area(mapped, samples=points, field="roof", zones=zones).itertuples()
    inside = points.x < 50_000
    shift = np.average(residual[inside], weights=points.weight[inside])
    assert_allclose(west.km2, slope * shown[:, :50].sum() + 5000 * shift, rtol=1e-5)
    assert (speck.n, speck.km2, np.isnan(speck.lower)) == (0, speck.uncorrected_km2, True)


def test_each_year_is_corrected_and_places_are_resampled_together():
    true, shown = landscape()
    mapped = dated(*[fraction_map([shown], ["roof"])] * 3)
    points = fd.draw(mapped, 300)
    points = pd.concat([points.assign(year=y, roof=at(true, points)) for y in (2001, 2002)])
    table = fd.area(mapped, samples=points, field="roof", time="year")
    assert table.n.tolist() == [300, 300, 0]
    first, second, third = np.array(table.attrs["replicates"]["km2"])
    assert_allclose(first, second)
    assert_allclose(1.96 * first.std(), table.upper[0] - table.km2[0], rtol=0.1)
    assert np.isnan(third).all()


def test_intervals_cover_the_truth_in_95_of_100_samples():
    true, shown = (layer.ravel() for layer in landscape(300))
    members = [np.flatnonzero(np.minimum(shown // 0.25, 3) == quarter) for quarter in range(4)]
    weight = np.repeat([own.size / 75 for own in members], 75)
    design, random, hits = Design(np.repeat(range(4), 75), weight), np.random.default_rng(0), []
    for _ in range(1000):
        drawn = np.concatenate([random.choice(own, 75, replace=False) for own in members])
        shift, error = design.ratio((true - shown)[drawn, None], np.ones((300, 1)))
        classes = (np.eye(2)[1 * (layer[drawn] > 0.4)] for layer in (shown, true))
        found = class_estimates(design, *classes, 1, 0.95)
        lower, upper = found["lower"][1], found["upper"][1]
        missed_by = abs(shown.mean() + shift[0] - true.mean())
        hits.append(
            (missed_by <= normal_quantile(0.95) * error[0], lower <= np.mean(true > 0.4) <= upper)
        )
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.02)


def test_what_has_no_area_is_refused():
    shares = fraction_map(np.ones((1, 2, 2)), "a")
    cases = {
        "no CRS": (fraction_map(np.ones((1, 2, 2)), "a", crs=None), {}),
        "normalize=True": (shares.fraction.assign_attrs(constraint="none"), {}),
        "holds a quantity": (shares.rename(fraction="quantity", cover="target"), {}),
        "outside 0–1": (shares * 40, {}),
        "No zone lies": (shares, {"zones": boxes(far=(50, 0, 52, 2))}),
        "only with samples": (shares, {"field": "roof"}),
    }
    for message, (bad, options) in cases.items():
        with pytest.raises(fd.InputError, match=message):
            fd.area(bad, **options)


def test_commands_draw_points_and_correct_areas(tmp_path):
    true, shown = landscape()
    store, file = tmp_path / "map.zarr", tmp_path / "points.gpkg"
    fd.write(label_map(2 - (shown > 0.5), ["roof", "tree"]), store)
    assert run("draw", store, "-o", file).exit_code == 0
    points = gpd.read_file(file)
    points.assign(truth=np.where(at(true, points) > 0.5, "roof", "tree")).to_file(file)
    output = tmp_path / "areas.csv"
    result = run("area", store, "--samples", file, "--field", "truth", "--json", "-o", output)
    roof = json.loads(result.stdout)[0]
    assert roof["n"] == 400
    assert roof["lower"] < np.sum(true > 0.5) < roof["upper"]
    assert_allclose(pd.read_csv(output).km2[0], roof["km2"])
    assert "tree" in run("area", store).stdout


def labelled_draw(n=300):
    true, shown = landscape()
    fractions = fraction_map([shown, 1 - shown], ["roof", "tree"])
    points = fd.draw(fractions, n)
    return fractions, points.assign(roof=at(true, points)), shown


@pytest.mark.parametrize("deleted", [False, True])
def test_the_rest_of_a_stratum_stands_for_points_that_were_given_up(deleted):
    fractions, points, shown = labelled_draw()
    given_up = (at(shown, points) >= 0.5) & (points.index > 60)
    kept = points[~given_up]
    points = kept if deleted else points.assign(roof=points.roof.mask(given_up))
    sizes = {stratum_code("roof"): np.sum(shown >= 0.5), stratum_code("tree"): np.sum(shown < 0.5)}
    weight = kept.stratum.map(sizes) / kept.groupby("stratum").stratum.transform("size")
    slope = slope_within_strata(kept.assign(weight=weight), shown)
    residual = (kept.roof - slope * at(shown, kept)).groupby(kept.stratum).mean()
    expected = slope * shown.sum() + residual @ pd.Series(sizes)
    with pytest.warns(fd.Notice):
        assert_allclose(fd.area(fractions, samples=points, field="roof").km2[0], expected, 1e-5)


def test_a_stratum_without_labels_is_not_guessed():
    fractions, points, _ = labelled_draw()
    for job in (fd.assess, lambda map, points, **field: fd.area(map, samples=points, **field)):
        with pytest.raises(fd.InputError, match="No sample lies in the mapped roof"):
            job(fractions, points[points.stratum == stratum_code("tree")], field="roof")


def test_a_sample_drawn_within_a_zone_keeps_that_zones_strata():
    codes = np.ones((20, 20))
    codes[:, 8:] = 2
    whole = label_map(codes, ["roof", "tree"])
    points = fd.draw(whole.isel(x=slice(10)), 40, allocation={"roof": 30, "tree": 10})
    points["class"] = np.where(at(codes, points) == 1, "roof", "tree")
    table = fd.area(whole, samples=points, field="class", zones=boxes(west=(0, -20, 10, 0)))
    assert_allclose(table.km2, [160, 40], 1e-5)


def test_raw_weights_are_normalized_on_request(tmp_path):
    raw = fraction_map([[[0.3, -0.2, -1]], [[0.9, 2, 0]]], "ab")
    raw.fraction.attrs["constraint"] = "none"
    table = fd.area(raw, normalize=True)
    assert_allclose(table[["km2", "missing_km2"]], [[0.25, 1], [1.75, 1]], 1e-5)
    assert_allclose(fd.area(raw.sel(cover="b"), normalize=True).km2, [1.9], 1e-5)
    fd.write(raw, tmp_path / "raw.zarr")
    assert run("area", tmp_path / "raw.zarr").exit_code == 2
    assert "87.5% is b (175 ha)" in run("area", tmp_path / "raw.zarr", "--normalize").stdout


def test_a_class_that_the_sample_missed_gets_the_rule_of_three():
    matrix, sizes = (
        fd.ErrorMatrix([[200, 0], [0, 20]], ["land", "pond"]),
        {"land": 9990, "pond": 10},
    )
    pond = matrix.areas(sizes).loc["pond"]
    three = -np.log(0.05)
    assert_allclose([pond.lower, pond.upper], [10 - three * 10 / 20, 10 + three * 9990 / 200])
    assert_allclose(matrix.areas(sizes, textbook=True).loc["pond", ["lower", "upper"]], 10)


def test_intervals_hold_a_rare_fraction_that_the_map_half_misses():
    random = np.random.default_rng(0)
    true = random.uniform(0.5, 1, (100, 100)) * (random.random((100, 100)) < 0.005)
    mapped = fraction_map([true * (random.random(true.shape) < 0.5)], ["pond"])
    for seed in range(8):
        points = fd.draw(mapped, 200, seed=seed)
        with pytest.warns(fd.Notice, match="too small to measure pond"):
            row = fd.area(mapped, samples=points.assign(pond=at(true, points)), fraction="pond")
        assert row.lower[0] <= true.sum() <= row.upper[0] < 400


@pytest.mark.parametrize("weighed", [True, False])
def test_one_sample_trains_and_corrects(weighed):
    random = np.random.default_rng(1)
    y, x = np.mgrid[0:1:60j, 0:1:60j]
    true = (x * y + random.normal(0, 0.05, x.shape)).clip(0, 1)
    image = fraction_map([x, y], "xy").fraction.rename("image").rename(cover="band")
    points = fd.draw(label_map(np.ones(x.shape), ["all"]), 150)
    points = points.assign(roof=at(true, points)).drop(
        columns=[] if weighed else ["weight", "stratum"]
    )
    samples = fd.sample(image, points, fraction="roof")
    mapped = fd.predict(image, fd.train(samples, "knn"))
    row = fd.area(mapped, samples=samples, design="random").iloc[0]
    assert row.lower < true.sum() < row.upper
    if weighed:
        assert row.label_worth > 5
    else:  # predictions of other regions would bias the estimate
        assert_allclose([row.km2, row.label_worth], [3600 * points.roof.mean(), 1], rtol=1e-5)


def test_assess_and_area_use_the_same_points_of_a_map_that_was_trained_all_over():
    true, shown = landscape(40)
    image = fraction_map([shown], ["x"]).fraction.rename("image").rename(cover="band")
    samples = fd.sample(image, fraction_map([true], ["roof"]), n=1200)
    labels = fd.harden(fd.predict(image, fd.train(samples, "ridge"))).compute()
    points = fd.draw(labels, 200)
    points["kind"] = np.where(at(true, points) >= 0.5, "roof", "other")
    accuracy = fd.assess(labels, points, label="kind")
    table = fd.area(labels, samples=points, label="kind")
    assert accuracy.predictions.sizes["sample"] == table.n[0] == 200
    assert accuracy.out_of_fold > 100
    assert accuracy.matrix.overall == pytest.approx(table.overall[0])


def test_a_zones_own_rows_give_the_estimates_of_the_whole_sample():
    random = np.random.default_rng(0)
    place = random.integers(0, 150, 300)
    whole = Design(place % 7, random.uniform(1, 3, 300), place=place)
    rows, inside = np.flatnonzero((place % 7 < 5) & (random.random(300) < 0.3)), np.zeros((300, 1))
    inside[rows] = 1
    sides = np.eye(3)[random.integers(0, 3, (2, 300))]
    design, (_, *own) = whole.within(rows, *sides[:, rows])
    assert design.weight.size == rows.size + 5
    found = class_estimates(design, *own, 10, 0.95)
    for name, expected in class_estimates(whole, *sides * inside, 10, 0.95).items():
        assert_allclose(found[name], expected, err_msg=name)
