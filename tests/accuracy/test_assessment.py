import json

import geopandas as gpd
import numpy as np
import pytest
import shapely
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import fracdask as fd
from fracdask.cube.provenance import amended
from tests.accuracy.maps import EQUAL_AREA, at, dated, fraction_map, label_map, landscape
from tests.helpers import cube, run

FINE = np.random.default_rng(0).choice([1, 2], (60, 60), p=[0.4, 0.6])
ROOF = (FINE == 1).reshape(20, 3, 20, 3).mean(axis=(1, 3))
CLASS_MAP = label_map(FINE, ["Roof", "tree"], 1000 / 3)


def noise_image(seed):
    values = np.random.default_rng(seed).random((3, 20, 20), np.float32)
    return cube(values, 1000, names=list("abc"), crs=EQUAL_AREA, left=0, top=0)


@pytest.fixture(scope="module")
def memorised():
    """A model that has learnt the western half by heart, with its samples and validation."""
    samples = fd.sample(noise_image(1), fraction_map([ROOF[:, :10]], ["roof"]))
    validation = fd.validate(samples, "knn", n_neighbors=1)
    return fd.train(samples, "knn", n_neighbors=1, validated=validation), samples, validation


def test_fractions_against_a_finer_class_map_with_their_differences():
    mapped = fraction_map([ROOF * 0.5, 0.9 - ROOF * 0.5, 0.1 + 0 * ROOF], ["roof", "tree", "water"])
    result = fd.assess(mapped.chunk(x=7), CLASS_MAP)
    assert_allclose(
        result.metrics.loc["roof", ["bias", "slope", "n"]], [-ROOF.mean() / 2, 0.5, 400], 1e-5
    )
    assert_allclose(result.metrics.mae["water"], 0.1, 1e-5)
    assert result.difference.difference.chunks
    assert_allclose(result.difference.difference.sel(cover="roof"), -ROOF / 2, atol=1e-6)


def test_a_cover_may_have_the_name_of_a_quality_layer():
    mapped = fraction_map([ROOF, 1 - ROOF], ["cloud_mask", "tree"])
    assert_allclose(fd.assess(mapped, mapped).metrics.mae, [0, 0])


def test_labels_against_a_finer_class_map():
    result = fd.assess(label_map(np.ones((20, 20)), ["roof", "tree"]), CLASS_MAP)
    assert result.matrix.counts.values.tolist() == [
        [np.sum(ROOF > 0.5), np.sum(ROOF < 0.5)],
        [0, 0],
    ]
    assert_allclose(result.difference.difference, 1 + (ROOF < 0.5))


def test_by_zone_and_year():
    mapped = dated(fraction_map([ROOF], ["roof"]), fraction_map([ROOF / 2], ["roof"]))
    result = fd.assess(mapped, dated(*[fraction_map([ROOF], ["roof"])] * 2))
    assert_allclose(result.by("year").mae, [0, ROOF.mean() / 2], atol=1e-6)
    assert_allclose(result.difference.difference[:, 0], [0 * ROOF, -ROOF / 2], atol=1e-6)
    west = gpd.GeoDataFrame(
        {"name": ["west"]}, geometry=[shapely.box(0, -2e4, 5e3, 0)], crs=EQUAL_AREA
    )
    assert_allclose(
        result.by(zones=west).loc[("west", "roof"), ["mae", "n"]],
        [ROOF[:, :5].mean() / 4, 200],
        1e-5,
    )


def test_training_places_give_the_out_of_fold_figure(memorised, tmp_path):
    model, samples, validation = memorised
    fd.write(fd.predict(noise_image(1), model), tmp_path / "map.zarr")
    mapped = fd.open_store(tmp_path / "map.zarr")
    assert_allclose(mapped.fraction[0, :, :10], ROOF[:, :10], atol=1e-6)
    for part in (mapped, mapped.isel(y=slice(None, None, -1))):
        assert_allclose(fd.assess(part, samples).metrics.mae, validation.metrics.mae, 1e-5)
    with pytest.warns(fd.Notice, match="200 at training places"):
        result = fd.assess(mapped, CLASS_MAP)
    assert (result.out_of_fold, result.left_out, result.metrics.n["roof"]) == (200, 40, 360)
    assert_allclose(abs(result.difference.difference).mean(), result.metrics.mae, 1e-5)


def test_the_answer_alone_still_knows_its_training_places(memorised, tmp_path):
    model, samples, validation = memorised
    alone = fd.predict(noise_image(1), model).fraction
    fd.write(alone.to_dataset(), tmp_path / "map.tif")
    for mapped in (alone, tmp_path / "map.tif"):
        assessed = fd.assess(mapped, samples, model=None if mapped is alone else model)
        assert_allclose(assessed.metrics.mae, validation.metrics.mae, 1e-5)


def test_training_places_are_left_out_of_another_image_but_not_of_a_hardened_map(memorised):
    model, samples, validation = memorised
    other = fd.assess(fd.predict(noise_image(2), model), CLASS_MAP)
    assert other.left_out > 150 > other.out_of_fold
    hard = fd.assess(fd.harden(fd.predict(noise_image(1), model), 0.5), fd.harden(samples, 0.5))
    run = validation.predictions
    assert hard.out_of_fold == 200
    assert_allclose(hard.matrix.overall, ((run.predicted >= 0.5) == (run.observed >= 0.5)).mean())


def test_area_takes_nothing_from_a_map_that_memorised_the_sample(memorised):
    model, samples, _ = memorised
    row = fd.area(fd.predict(noise_image(1), model), samples=samples, design="random").iloc[0]
    true = samples.fraction.values[:, 0]
    assert_allclose(row.km2, 400 * true.mean(), 1e-4)
    assert_allclose(row.standard_error, 400 * true.std(ddof=1) / 200**0.5, 1e-4)


def test_a_stratified_sample_is_weighted():
    true, shown = landscape()
    mapped = fraction_map([shown], ["roof"])
    points = fd.draw(mapped, 200, allocation="equal")
    points["roof"] = at(true, points)
    expected = np.average(at(shown - true, points), weights=points.weight)
    assert_allclose(
        fd.assess(mapped, points.to_crs(4326), field="roof").metrics.bias, expected, 1e-5
    )


def test_names_that_do_not_meet_are_refused():
    with pytest.raises(fd.InputError, match="no name is in both"):
        fd.assess(label_map(np.ones((20, 20)), ["water"]), CLASS_MAP)


def test_command(tmp_path):
    fd.write(fraction_map([ROOF / 2, 1 - ROOF / 2], ["roof", "tree"]), tmp_path / "map.tif")
    fd.write(CLASS_MAP, tmp_path / "classes.tif")
    arguments = ("assess", tmp_path / "map.tif", "--reference", tmp_path / "classes.tif")
    result = run(*arguments, "--json", "--difference", tmp_path / "errors.tif")
    assert_allclose(json.loads(result.stdout)["metrics"]["tree"]["bias"], ROOF.mean() / 2, 1e-5)
    assert_allclose(fd.open_image(tmp_path / "errors.tif")[0], -ROOF / 2, atol=1e-6)
    assert "Accuracy on 400 samples" in run(*arguments).stdout


def test_every_pixel_of_a_training_object_is_a_training_place():
    ids = 1 + np.arange(25).reshape(5, 5).repeat(4, 0).repeat(4, 1)
    segments = cube(ids, 1000, crs=EQUAL_AREA, left=0, top=0)
    objects = fd.object_features(segments, noise_image(1))
    codes = np.random.default_rng(0).choice([1, 2], 25)
    objects["label"] = ("sample", np.array(["", "roof", "tree"])[codes])
    validation = fd.validate(objects, "knn", n_neighbors=1)
    model = fd.train(objects, "knn", n_neighbors=1, validated=validation)
    mapped = fd.paint(segments, model.predict(objects))
    result = fd.assess(mapped, label_map(codes[ids - 1], ["roof", "tree"]))
    with pytest.raises(fd.InputError, match="lacks its layer 'segment'"):
        fd.assess(mapped["label"], label_map(codes[ids - 1], ["roof", "tree"]))
    assert result.out_of_fold == 400
    assert result.matrix.overall == pytest.approx(validation.matrix.overall)
    assert (result.difference.difference == 1).mean() == pytest.approx(result.matrix.overall)


def test_the_rest_of_a_training_polygon_is_left_out():
    shapes = [shapely.box(x, y - 9e3, x + 9e3, y) for x in (0, 11e3) for y in (0, -11e3)]
    polygons = gpd.GeoDataFrame({"cover": list("abba")}, geometry=shapes, crs=EQUAL_AREA)
    samples = fd.sample(noise_image(1), polygons, field="cover", n=16)
    model = fd.train(samples, "knn", n_neighbors=1)
    result = fd.assess(fd.predict(noise_image(1), model), polygons, field="cover")
    assert (result.out_of_fold, result.left_out) == (16, 4 * 81 - 16)


def test_labels_against_a_lone_fraction():
    result = fd.assess(
        label_map(np.ones((20, 20)), ["roof", "other"]), fraction_map([ROOF], ["roof"])
    )
    assert result.matrix.overall == pytest.approx(np.mean(ROOF > 0.5))
    assert_allclose(result.difference.difference, 1 + (ROOF < 0.5))


@pytest.mark.parametrize(("threshold", "cover"), [(0.25, "roof"), (None, "roof"), (0.7, None)])
def test_a_hardened_map_meets_reference_hardened_alike(threshold, cover, tmp_path):
    perfect = fd.harden(fraction_map([ROOF, 1 - ROOF], ["roof", "tree"]), threshold, cover=cover)
    fd.write(perfect, tmp_path / "labels.tif")
    for own in (perfect, tmp_path / "labels.tif"):
        result = fd.assess(own, CLASS_MAP)
        assert result.matrix.overall == pytest.approx(1)
        assert (result.difference.difference == 1).all()


def test_other_is_every_class_that_a_map_does_not_name():
    codes = np.arange(400).reshape(20, 20) % 3 + 1
    binary, three = label_map(codes.clip(1, 2), ["roof", "other"]), ["roof", "tree", "soil"]
    with pytest.warns(fd.Notice, match="soil, tree count as the map's 'other'"):
        result = fd.assess(binary, label_map(codes, three))
    assert result.matrix.counts.values.tolist() == [[134, 0], [0, 266]]
    assert (result.difference.difference == 1).all()
    roofs = fraction_map([codes == 1], ["roof"])
    result = fd.assess(label_map(codes.clip(1, 2), ["roof", "rest"]), roofs)
    assert result.matrix.counts.values.tolist() == [[134, 0], [0, 266]]
    assert (result.difference.difference == 1).all()
    with pytest.raises(fd.InputError, match="only roof from the rest"):
        fd.assess(label_map(codes, three), roofs)


def test_a_map_in_percent_is_refused():
    with pytest.raises(fd.InputError, match="outside 0–1"):
        fd.assess(fraction_map([100 * ROOF], ["roof"]), CLASS_MAP)


def test_probabilities_give_a_roc_that_training_places_do_not_flatter():
    image = noise_image(1)
    samples = fd.harden(fd.sample(image, fraction_map([ROOF[:, :10]], ["roof"])))
    validation = fd.validate(samples, "knn")
    mapped = fd.predict(image, fd.train(samples, "knn", validated=validation))
    assert_allclose(fd.assess(mapped, samples).metrics.auc, validation.metrics.auc, atol=5e-3)
    east = mapped.isel(x=slice(13, None))
    result = fd.assess(east, fraction_map([ROOF], ["roof"]))
    expected = roc_auc_score(
        (ROOF[:, 13:] >= 0.5).ravel(), east.probability.sel(cover="roof").values.ravel()
    )
    assert_allclose(result.metrics.auc["roof"], expected)
    assert result.roc("roof").true_positive_rate.iloc[-1] == 1


def test_a_map_changed_after_prediction_has_no_out_of_fold_values(memorised):
    mapped = fd.predict(noise_image(1), memorised[0])
    mapped = amended(mapped, never_shrinks="roof")
    assert fd.assess(mapped, CLASS_MAP).out_of_fold == 0


def test_chance_matches_in_a_changed_map_are_left_out_too(memorised):
    mapped = fd.predict(noise_image(1), memorised[0]).compute()
    mapped.fraction.values[0, 2:] = 0.51
    result = fd.assess(mapped, CLASS_MAP)
    assert result.out_of_fold == 0
    assert result.difference.difference[..., :10].isnull().all()


def test_a_declared_design_weights_by_the_mapped_classes():
    codes = 1 + (np.arange(400).reshape(20, 20) >= 40)
    mapped = label_map(codes, ["roof", "tree"])
    points = fd.draw(mapped, 40, allocation="equal")[["geometry"]].assign(truth="tree")
    assert fd.assess(mapped, points, field="truth").matrix.overall == 0.5
    weighted = fd.assess(mapped, points, field="truth", design="stratified")
    assert_allclose(weighted.matrix.overall, 0.9)


@pytest.mark.parametrize(
    "method",
    [
        fd.unmix,
        lambda image, spectra: fd.unmix(image, fd.class_means(spectra)),
        lambda image, spectra: fd.mesma(image, spectra, max_rmse=1, min_shade=-9, max_fraction=9),
        lambda image, spectra: fd.unmix_synthetic(image, spectra, n=100),
        lambda image, spectra: fd.predict(image, fd.train(fd.synthesize(spectra, n=100), "ridge")),
    ],
)
def test_the_pixels_that_a_library_came_from_are_training_places(method):
    image = 0.2 + noise_image(1) / 4
    spectra = fd.sample(image, fd.aggregate(label_map([[1, 2]], ["roof", "tree"]), like=image))
    result = fd.assess(method(image, spectra), CLASS_MAP)
    left_out = result.difference.difference.isnull().all("cover")
    assert left_out[:2, :3].all()
    assert result.left_out == left_out[:4, :4].sum()


def test_the_validation_of_other_settings_does_not_speak_for_a_model(memorised):
    _, samples, validation = memorised
    for own, neighbours in ((samples, 15), (samples.isel(band=[0]), 1)):
        model = fd.train(own, "knn", n_neighbors=neighbours, validated=validation)
        expected = fd.validate(own, "knn", n_neighbors=neighbours).predictions.predicted
        assert_allclose(model.locations.out_of_fold, expected, atol=1e-6)


@pytest.mark.parametrize("cover", ["tree", ["tree"]])
def test_one_cover_gets_out_of_fold_values_only_on_the_training_image(cover):
    west = fraction_map([ROOF[:, :10], 1 - ROOF[:, :10]], ["roof", "tree"])
    model = fd.train(fd.sample(noise_image(1), west), "knn", n_neighbors=1)
    for seed, out_of_fold in ((1, 200), (2, 0)):
        mapped = fd.predict(noise_image(seed), model)
        one, whole = fd.assess(mapped.sel(cover=cover), CLASS_MAP), fd.assess(mapped, CLASS_MAP)
        assert one.out_of_fold == out_of_fold
        assert_allclose(one.metrics.mae["tree"], whole.metrics.mae["tree"])


def test_a_masked_training_pixel_has_no_difference(memorised):
    mapped = fd.predict(noise_image(1), memorised[0]).compute()
    mapped.fraction.values[0, 3, 4] = np.nan
    result = fd.assess(mapped, CLASS_MAP)
    assert result.out_of_fold == 199
    assert result.difference.difference[0, 3, 4].isnull()


def test_training_objects_of_a_hardened_map_count_out_of_fold():
    ids = 1 + np.arange(16).reshape(4, 4).repeat(5, 0).repeat(5, 1)
    segments = cube(ids, 1000, crs=EQUAL_AREA, left=0, top=0)
    objects = fd.object_features(segments, noise_image(1))
    objects["fraction"] = (("sample", "cover"), np.linspace(0, 1, 16)[:, None])
    model = fd.train(objects.assign_coords(cover=["roof"]).isel(sample=slice(8)), "knn")
    result = fd.assess(fd.harden(fd.paint(segments, model.predict(objects))), CLASS_MAP)
    assert result.out_of_fold == 200
    agreeing = (result.difference.difference == 1).sum()
    assert agreeing == pytest.approx(result.matrix.overall * result.matrix.n)


def test_agreement_with_a_predicted_map_is_called_so(memorised, tmp_path):
    predicted = fd.predict(noise_image(1), memorised[0])
    fd.write(predicted, tmp_path / "predicted.tif")
    other = fraction_map(np.full((1, 20, 20), 0.5), predicted.cover.values)
    for reference in (predicted, tmp_path / "predicted.tif"):
        result = fd.assess(other, reference)
        assert result.title.startswith("Agreement") and "model" in result.to_dict()["notes"][0]
    assert fd.assess(other, other).title.startswith("Accuracy")


def test_figures_say_what_they_cover():
    run = xr.Dataset(
        {"observed": ("sample", list("aabb")), "predicted": ("sample", list("abbb"))},
        {"class": ["a", "b"], "pixels": ("sample", [7, 1, 1, 1])},
    ).assign_coords(time=("sample", [2001, 2002, 2002, 2002]), group=("sample", range(4)))
    accuracy = fd.Accuracy([run])
    assert (accuracy.summary["overall"], accuracy.to_dict()["overall_by_area"]) == (0.75, 0.9)
    assert_allclose(accuracy.metrics["producers_by_area"], [7 / 8, 1])
    assert "not the map's" in repr(accuracy) and "of 2001 hold one class" in repr(accuracy)
