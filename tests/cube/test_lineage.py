import dask.array as da
import numpy as np
import pytest

from fracdask.cube.lineage import declare_pieces, lineage_of


def mosaic(east):
    """Two tiles side by side, of which the eastern one comes in editions."""
    data = da.ones((2, 4, 8), chunks=(2, 2, 2), name=f"read-{east}")
    declare_pieces(data, "grid", [("west", np.s_[0:4, 0:3]), (east, np.s_[0:2, 3:8])])
    return data


def changed_places(first, second):
    first, second = lineage_of(first), lineage_of(second)
    assert first.recipe == second.recipe
    return {piece[1:] for piece in first.pieces ^ second.pieces}


def test_a_changed_tile_marks_only_its_chunks_through_per_chunk_steps():
    first, second = (da.clip(mosaic(east) * 2, 0, 1).astype("f4") for east in ("old", "new"))
    assert changed_places(first, second) == {(0, 0, 1, 3)}


def test_editions_that_trade_places_are_changes():
    assert changed_places(mosaic("a") - mosaic("b"), mosaic("b") - mosaic("a")) == {(0, 0, 1, 3)}


@pytest.mark.parametrize(
    "step",
    [
        lambda data: data - data.mean(),
        lambda data: data.map_overlap(np.negative, depth=1, boundary=0),
        lambda data: data[..., ::-1],
        lambda data: data.swapaxes(-1, -2),
        lambda data: data.cumsum(axis=-1),
    ],
)
def test_a_step_that_mixes_chunks_keeps_nothing(step):
    assert lineage_of(step(mosaic("old"))).recipe != lineage_of(step(mosaic("new"))).recipe


def test_other_arguments_are_another_recipe():
    def weigh(block, weights):
        return block * weights[0]

    data = mosaic("old")
    results = [data.map_blocks(weigh, weights=w, dtype=float) for w in ((1, 2), (2, 1))]
    results += [data + 1, data + 2, data - 1, data + da.zeros_like(data), data + da.ones_like(data)]
    assert len({lineage_of(result).recipe for result in results}) == len(results)
