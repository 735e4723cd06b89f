import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fracdask as fd
from fracdask.cube.provenance import Provenance
from fracdask.models.applicability import Domain
from tests.helpers import at_most_computes, cube
from tests.models.mixtures import BANDS, flat, image_of, mixed


@pytest.fixture(scope="module")
def model():
    return fd.train(mixed(), "kernel_ridge")


def test_predicting_is_lazy(model):
    image = image_of(mixed()).chunk(x=5)
    with at_most_computes(1):  # the probe of the image's scale
        result = fd.predict(image, model, interval=0.9, applicability=True)
    assert list(result) == ["fraction", "lower", "upper", "applicable"]
    assert all(layer.chunks for layer in result.values())


def test_chunks_and_the_order_of_bands_change_no_bit(model):
    image = image_of(mixed(seed=1))
    whole = fd.predict(image, model, interval=0.9, applicability=True)
    other = image.isel(band=[3, 1, 0, 5, 4, 2]).transpose("x", "band", "y").chunk(x=7, y=3)
    xr.testing.assert_equal(fd.predict(other, model, interval=0.9, applicability=True), whole)


def test_no_data_stays_no_data_in_every_layer(model):
    image = image_of(mixed())
    image[2, 0, 0] = np.nan
    result = fd.predict(image, model, interval=0.9, applicability=True).compute()
    labels = fd.predict(image, fd.train(mixed("label"), "knn")).compute()
    for layer in (*result.values(), *labels.values()):
        missing = layer.isnull() | (layer == layer.attrs.get("_FillValue", np.nan))
        assert missing[..., 0, 0].all()
        assert missing.sum() == missing[..., 0, 0].size


def test_each_date_is_mapped_alone(model):
    dates = [image_of(mixed(seed=seed)) for seed in (1, 2)]
    series = xr.concat(dates, pd.Index(pd.to_datetime(["2020", "2021"]), name="time"))
    result = fd.predict(series, model)["fraction"]
    np.testing.assert_array_equal(result[1], fd.predict(dates[1], model)["fraction"])


def test_wrong_bands_and_scales_are_refused(model):
    image = image_of(mixed())
    with pytest.raises(fd.InputError, match="has 5 bands and the model has 6"):
        fd.predict(cube(image.values[:5]), model)
    with pytest.raises(fd.InputError, match="lacks 1 of the 6 bands.*b6"):
        fd.predict(image[:5], model)
    with pytest.raises(fd.InputError, match="scale=0.0001"):
        fd.predict(image * 10_000, model)
    with pytest.raises(fd.InputError, match="by 0.0001"):
        model.predict(pd.DataFrame(flat(image) * 10_000, columns=BANDS))
    assert fd.predict(image * 3, model)["fraction"].notnull().all()


def test_tables_keep_their_index_and_may_be_empty(model):
    samples = mixed(seed=1)
    table = pd.DataFrame(samples["features"].values, columns=BANDS).assign(note="x", plot=1)
    table = table.set_axis(table.index + 50).iloc[:, ::-1]
    assert model.predict(table).index.equals(table.index)
    np.testing.assert_allclose(model.predict(table), model.predict(samples), atol=1e-4)
    np.testing.assert_allclose(model.predict(samples["features"].values), model.predict(table))
    assert model.predict(table[:0]).shape == (0, 3)


def test_the_graph_holds_the_model_once():
    model = fd.train(
        mixed(n=1500), "binned_forest", validated=False, min_samples_leaf=1, n_estimators=30
    )
    result = fd.predict(image_of(mixed()).chunk(x=2, y=2), model, applicability=True)
    size = len(pickle.dumps(model))
    assert size > 10**6
    assert len(pickle.dumps(dict(result.__dask_graph__()))) < 1.2 * size


def test_a_stored_map_of_a_saved_model_knows_its_training(tmp_path):
    samples = mixed()
    accuracy = fd.validate(samples, "ridge")
    fd.train(samples, "ridge").save(tmp_path / "model.npz")
    fd.write(
        fd.predict(image_of(samples), fd.open_model(tmp_path / "model.npz")), tmp_path / "m.zarr"
    )
    stored = fd.open_store(tmp_path / "m.zarr")
    for own in (stored, fd.harden(stored)):
        places = Provenance.of(own).training
        np.testing.assert_array_equal([places.x, places.y], [samples["x"], samples["y"]])
        np.testing.assert_allclose(places.out_of_fold, accuracy.predictions["predicted"], atol=1e-6)


def test_the_quick_applicability_equals_the_measured_one():
    rng = np.random.default_rng(0)
    domain, _ = Domain.fit(rng.normal(size=(2000, 4)), np.ones(4), np.arange(2000) % 5, 0)
    pixels = rng.normal(0, 1.3, (4, 20_000)).astype(np.float32)
    inside = domain.contains(pixels)
    assert 0.5 < inside.mean() < 0.95
    np.testing.assert_array_equal(inside, domain(pixels)[0] <= 1)
