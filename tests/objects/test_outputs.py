import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio.features
import shapely
import xarray as xr
from scipy import ndimage

import fracdask as fd
from fracdask.cube.legend import Legend
from tests.helpers import at_most_computes, cube, transform
from tests.objects.scenes import fields

SEGMENTS = cube(np.array([[7, 7, 0], [3, 2**40, 9]])).assign_attrs(_FillValue=0).chunk(2)


def names(layer):
    return pd.Series(layer.values.ravel()).map(Legend.of(layer).names).fillna("-").tolist()


def test_paint_is_lazy_and_leaves_the_rest_no_data():
    table = pd.DataFrame({"label": ["low grass", "roof", None], "height": [1, 8, 5]}, [7, 2**40, 3])
    with at_most_computes(0):
        painted = fd.paint(SEGMENTS, table)
    assert names(painted["label"]) == ["low grass", "low grass", "-", "-", "roof", "-"]
    np.testing.assert_array_equal(painted["height"], [[1, 1, np.nan], [5, 8, np.nan]])


def test_values_without_ids_are_one_a_segment_in_order():
    assert names(fd.paint(SEGMENTS, list("abcd"))["label"]) == list("bb-adc")
    assert names(fd.paint(SEGMENTS, {9: "a"})["label"]) == list("-----a")
    with pytest.raises(fd.InputError, match="3 values for 4 segments"):
        fd.paint(SEGMENTS, pd.DataFrame({"label": list("abc")}))
    with pytest.raises(fd.InputError, match="7 have several"):
        fd.paint(SEGMENTS, pd.Series([1, 2], [7, 7]))


def test_painted_means_are_the_segments_means():
    image = cube(fields(40)[0])
    segments = fd.segment(image).compute()
    painted = fd.paint(segments, fd.object_features(segments, image))["features"]
    means = ndimage.mean(image.values[1], segments.values, segments.values)
    np.testing.assert_allclose(painted.sel(band="band_2_mean"), means, rtol=1e-6)


def test_a_regression_of_objects_paints_as_fractions():
    image = cube(fields(60)[0])
    segments = fd.segment(image).compute()
    objects = fd.object_features(segments, image, statistics="mean", shape=False)
    share = objects["features"].values[:, 0] / 3000
    samples = objects.assign(fraction=(("sample", "cover"), np.column_stack([share, 1 - share])))
    model = fd.train(samples.assign_coords(cover=["roof", "tree"]), "linear")
    painted = fd.paint(segments, model.predict(objects))
    roof = painted["fraction"].sel(cover="roof").values
    assert roof.mean() == pytest.approx(image.values[0].mean() / 3000, rel=1e-4)
    qualified = fd.paint(segments, model.predict(objects, interval=0.9, applicability=True))
    assert set(qualified.data_vars) == {"fraction", "lower", "upper", "applicable", "segment"}
    assert (qualified["lower"] <= qualified["fraction"] + 1e-6).all()


def test_polygons_are_whole_valid_and_the_same_for_any_chunks(tmp_path):
    values, _ = fields(50, noise=400)
    values[:, 20:23, 5:40] = np.nan
    image = cube(values)
    segments = fd.segment(image, scale=70).compute()
    objects = fd.object_features(segments, image)
    frame = fd.object_polygons(segments.chunk(13), objects, {int(segments[0, 0]): "=roof"})
    assert frame.is_valid.all() and set(frame.geom_type) == {"Polygon"}
    assert shapely.equals(frame.geometry.values, fd.object_polygons(segments).geometry.values).all()
    fd.write(frame, tmp_path / "objects.gpkg")
    read = geopandas.read_file(tmp_path / "objects.gpkg")
    shapes = zip(read.geometry, read["segment"], strict=True)
    assert np.array_equal(
        rasterio.features.rasterize(shapes, (50, 50), transform=transform()), segments
    )
    np.testing.assert_allclose(read["band_1_max"], objects["features"].sel(band="band_1_max"))
    assert read["label"].dropna().tolist() == ["=roof"] and read.crs == "EPSG:32633"


@pytest.mark.parametrize("size", [3, 5, 41])
def test_majority_filter_equals_counting(size):
    codes = np.random.default_rng(0).integers(0, 4, (14, 17)).astype(np.uint8)

    def majority(window):
        own, counts = (
            int(window[window.size // 2]),
            np.bincount(window.astype(int), minlength=4)[1:],
        )
        return own if own == 0 or counts[own - 1] == counts.max() else counts.argmax() + 1

    layer = cube(codes).assign_attrs(Legend({1: "a", 2: "b", 3: "c"}, (0,)).attrs()).chunk(4)
    with at_most_computes(0):
        found = fd.majority_filter(xr.Dataset({"label": layer, "probability": layer}), size)
    assert list(found.data_vars) == ["label"] and Legend.of(found["label"]) == Legend.of(layer)
    expected = ndimage.generic_filter(codes, majority, size, mode="constant")
    assert np.array_equal(found["label"], expected)


def test_mean_filter_keeps_gaps_and_sums():
    share = np.random.default_rng(0).random((9, 11)).astype("f4")
    share[3:5, 4] = np.nan
    layer = cube(np.stack([share, 1 - share]), names=["a", "b"]).rename(band="cover").chunk(4)
    found = fd.mean_filter(layer.to_dataset(name="fraction"), 5)["fraction"].values
    expected = ndimage.generic_filter(share, np.nanmean, 5, mode="constant", cval=np.nan)
    np.testing.assert_allclose(found[0], expected + 0 * share, rtol=1e-6)
    np.testing.assert_allclose(found.sum(axis=0), 1 + 0 * share, rtol=1e-6)


@pytest.mark.parametrize("size", [15, 17, 31, 41])
def test_a_wide_mean_skips_gaps_and_forgets_a_spike(size):
    values = np.random.default_rng(0).random((60, 23)).astype("f4")
    values[values < 0.1], values[3, 4] = np.nan, 1e20
    expected = ndimage.generic_filter(values, np.nanmean, size, mode="constant", cval=np.nan)
    for chunks in (-1, 10):
        found = fd.mean_filter(cube(values).chunk(chunks), size)
        np.testing.assert_allclose(found, expected + 0 * values, rtol=1e-6)


def test_filters_refuse_the_wrong_map_or_size():
    labels = fd.paint(SEGMENTS, {7: "roof"})
    for wrong in (labels, labels["label"]):
        with pytest.raises(fd.InputError, match="majority_filter"):
            fd.mean_filter(wrong)
    with pytest.raises(fd.InputError, match="odd number"):
        fd.majority_filter(labels, 4)


def test_objects_of_another_segmentation_are_refused(tmp_path):
    image = cube(fields(60)[0])
    fd.write(fd.segment(image), tmp_path / "segments.zarr")
    objects = fd.object_features(tmp_path / "segments.zarr", image)
    objects["label"] = ("sample", np.resize(["a", "b"], objects.sizes["sample"]))
    predicted = fd.train(objects, "knn", validated=False).predict(objects)
    again = fd.segment(image.chunk(x=17))
    classes = fd.paint(again, predicted)["label"]
    assert fd.label_objects(objects, again, classes).sizes["sample"] == len(predicted)
    for other in (fd.segment(image, size=12), fd.segment(cube(fields(60, seed=1)[0]))):
        assert np.isin(objects["segment"], other).any()
        for use, arguments in (
            (fd.paint, (other, predicted)),
            (fd.object_polygons, (other, objects)),
            (fd.label_objects, (objects, other, classes)),
        ):
            with pytest.raises(fd.InputError, match="another segmentation"):
                use(*arguments)
