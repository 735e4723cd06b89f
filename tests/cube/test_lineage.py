import dask
import dask.array as da
import numpy as np
import pytest

from fracdask.cube.probe import select_bands
from fracdask.engine.pixels import Layer, map_pixels
from fracdask.engine.shortcuts import Lineage, recall, remember
from tests.helpers import cube


def mosaic(east):
    """Two tiles side by side, of which the eastern one comes in editions."""
    image = cube(da.ones((2, 4, 8), "f4", chunks=(2, 2, 2), name=f"read-{east}"), names=["a", "b"])
    scenes = [("west", np.s_[0:4, 0:3]), (east, np.s_[0:2, 3:8])]
    remember(image, "lineage", Lineage.of_scenes(image.data, "grid", scenes))
    return image


def _scaled(pixels, gain):
    return [gain * pixels[0]]


def mapped(image, gain=1, band=0):
    result = map_pixels(select_bands(image, [band]), _scaled, gain, [Layer("scaled")])
    return recall(result["scaled"], "lineage")


def test_a_changed_tile_marks_only_its_chunks_through_per_pixel_methods():
    old, new = mapped(mosaic("old")), mapped(mosaic("new"))
    assert old.recipe == new.recipe
    assert {piece[1:] for piece in old.pieces ^ new.pieces} == {(0, 0, 1, 3)}


@pytest.mark.parametrize(
    "step",
    [
        lambda image: image - image.mean(),
        lambda image: image.copy(data=image.data.map_overlap(np.negative, depth=1, boundary=0)),
        lambda image: image[..., ::-1],
        lambda image: image.cumsum("x"),
    ],
)
def test_any_other_step_keeps_nothing(step):
    assert mapped(step(mosaic("old"))) is None


def test_other_arguments_are_another_recipe():
    results = [mapped(mosaic("old"), gain, band) for gain in (1, 2) for band in (0, 1)]
    assert len({result.recipe for result in results}) == 4


def test_chunks_that_are_split_for_their_outputs_stay_marked():
    layers = [Layer("scaled", "part", range(32))]
    with dask.config.set({"fracdask.chunk-size": "128B"}):
        old, new = (map_pixels(mosaic(east), _scaled, 1, layers)["scaled"] for east in "ab")
    assert old.data.chunksize == (32, 1, 1)
    changed = recall(old, "lineage").pieces ^ recall(new, "lineage").pieces
    assert {piece[1:] for piece in changed} == {(0, 1, 2, 7)}
