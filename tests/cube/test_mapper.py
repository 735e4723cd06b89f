import functools
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.task_spec import Task
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import fracdask as fd
from fracdask.cube.images import as_image
from fracdask.engine.blocks import map_windows
from fracdask.engine.pixels import Layer, map_pixels
from tests.helpers import at_most_computes, cube

LAYERS = [Layer("scaled", "part", "abc"), Layer("largest", dtype="u1", attrs={"_FillValue": 9})]
CALLS = []


def scale_and_rank(pixels, factor):
    assert np.isfinite(pixels).all()
    CALLS.append(pixels.shape[1])
    return pixels * factor, pixels.argmax(axis=0)


def holed(seed=0, shape=(3, 11, 13)):
    values = np.random.default_rng(seed).random(shape, np.float32)
    values[values < 0.1] = np.nan
    values[:, :4, :4] = np.nan
    return values


@given(st.integers(1, 3), st.integers(2, 11), st.integers(2, 13), st.integers(0, 99))
def test_any_chunking_gives_the_answer_in_memory(bands, rows, columns, seed):
    values = holed(seed)
    with at_most_computes(0):
        image = as_image(cube(values).chunk(band=bands, y=rows, x=columns))
        result = map_pixels(image, scale_and_rank, 2, LAYERS)
    valid = np.isfinite(values).all(axis=0)
    np.testing.assert_array_equal(result["scaled"], np.where(valid, 2 * values, np.nan))
    np.testing.assert_array_equal(result["largest"], np.where(valid, values.argmax(axis=0), 9))


def test_all_layers_come_from_one_call_a_chunk_and_date():
    dates = xr.concat([cube(np.ones((3, 4, 6)))] * 2, pd.Index([2020, 2021], name="time"))
    CALLS.clear()
    result = map_pixels(as_image(dates.chunk(x=3)), scale_and_rank, 2, LAYERS).compute()
    assert CALLS == [12] * 4
    assert result["scaled"].dims == ("time", "part", "y", "x")


def test_indices_find_their_bands_by_wavelength():
    blue, red, nir = values = holed() / 2
    image = cube(values, names=["B02", "B04", "B08"])
    np.testing.assert_allclose(fd.index(image, "ndvi")[0], (nir - red) / (nir + red), atol=1e-6)
    evi = 2.5 * (nir - red) / (nir + 6 * red - 7.5 * blue + 1)
    np.testing.assert_allclose(fd.index(image, "EVI")[0], evi, rtol=1e-5)
    assert fd.index(image, "NDVI")["resolution"].item() == 10
    with pytest.raises(fd.InputError, match="scale=0.0001"):
        fd.index(image * 10_000, "EVI")
    with pytest.raises(fd.InputError, match="needs a nir band"):
        fd.index(cube(values), "NDVI")
    named = fd.index(cube(values), "NDVI", nir=3, red=2)
    np.testing.assert_array_equal(named, fd.index(image, "NDVI"))


def test_describe_equals_pandas():
    values = holed()
    summary = fd.describe(cube(values).chunk(y=4, x=4))
    expected = pd.DataFrame(values.reshape(3, -1).T.astype(float)).describe().T
    np.testing.assert_allclose(summary.drop(columns="missing"), expected, rtol=1e-6)
    np.testing.assert_array_equal(summary["missing"], np.isnan(values).sum(axis=(1, 2)))


def spread(pixels, count):
    return [np.arange(count)[:, None] * pixels[0]]


@pytest.mark.parametrize("chunks", [{"x": 64, "y": 64}, {"y": 35}, {"x": 35, "y": 35, "time": 1}])
def test_chunks_allow_for_many_outputs(chunks):
    values = holed(shape=(3, 100, 90))
    image = as_image(cube(values).expand_dims(time=[2020, 2021]).chunk(chunks))
    with dask.config.set({"fracdask.chunk-size": "96KiB"}):
        few, many = (
            map_pixels(image, spread, count, [Layer("spread", "part", range(count))])["spread"]
            for count in (4, 60)
        )
    assert few.chunks[2:] == image.chunks[2:]
    assert 4 * np.prod(many.data.chunksize) <= 96 * 1024
    expected = np.arange(60)[:, None, None] * (values[0] + 0 * values.sum(axis=0))
    np.testing.assert_allclose(many, [expected] * 2, rtol=1e-6)


def test_a_corner_is_planned_without_the_tasks_of_other_chunks():
    image = as_image(cube(da.ones((3, 400, 400), "f4", chunks=(3, 4, 4))))
    result = map_pixels(image, scale_and_rank, 2, LAYERS)["scaled"]
    with mock.patch.object(Task, "substitute", autospec=True, side_effect=Task.substitute) as built:
        assert (result[:, :4, :4].values == 2).all()
    assert 0 < built.call_count < 100


def test_a_corner_is_planned_without_the_margins_of_other_chunks():
    image = as_image(cube(da.ones((3, 400, 400), "f4", chunks=(3, 4, 4))))
    with mock.patch.object(Task, "__init__", autospec=True, side_effect=Task.__init__) as built:
        assert (fd.mean_filter(image)[:, :4, :4].values == 1).all()
    assert 0 < built.call_count < 200


@pytest.mark.parametrize("chunks", [(1, 4, 5), (3, 1, 13), (2, 10, 2), -1])
@pytest.mark.parametrize("margin", [0, 1, 3, 12])
def test_a_window_sees_its_neighbours_in_any_chunks(chunks, margin):
    values = np.random.default_rng(0).random((3, 11, 13))
    widest = functools.partial(ndimage.maximum_filter, size=2 * margin + 1, axes=(1, 2))
    result = map_windows(da.from_array(values, chunks), widest, margin)
    np.testing.assert_array_equal(result, widest(values))
    assert result.blocks[0, 0, -1].compute().shape == result.blocks[0, 0, -1].shape
