"""The explorer, driven by the messages that a browser would send."""

import base64
import html
import io
import re
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

import fracdask as fd
from fracdask.cube.legend import Legend
from fracdask.cube.provenance import Provenance
from fracdask.errors import Notice
from fracdask.view.explorer import viewport
from tests.helpers import UTM, at_most_computes, cube, write_raster

pytest.importorskip("ipyleaflet")

WHOLE = (-0.5, -0.5, 0.5, 0.5)


def look(explorer, zoom, box=WHOLE):
    """Report a view of (west, south, east, north); the raster is one unit long, around (0, 0)."""
    edges = dict(zip(("west", "south", "east", "north"), box, strict=True))
    explorer.map.set_state({"zoom": zoom, **edges})
    return picture(explorer)


def picture(explorer):
    explorer.wait()
    assert "Error" not in explorer.status.value
    (overlay,) = explorer.map.layers[0].layers
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(overlay.url.partition(",")[2]))))


def click(explorer, across, up):
    event = {"event": "interaction", "type": "click", "coordinates": [up, across]}
    explorer.map._handle_leaflet_event(None, event, [])
    explorer.wait()
    return explorer.values.value


def watched(side, chunk, computed):
    def block(block_id=None):
        computed.append(block_id)
        return np.full((chunk, chunk), block_id[1], np.float32)

    chunks = ((chunk,) * (side // chunk),) * 2
    return cube(da.map_blocks(block, chunks=chunks, meta=np.empty((0, 0), "f4")))


def test_only_new_ground_in_view_is_computed():
    computed = []
    with at_most_computes(0):
        explorer = fd.explore(watched(2**14, 256, computed))
    chunk = 1 / 64
    assert look(explorer, 14, (0.1 * chunk, -0.9 * chunk, 1.9 * chunk, -0.1 * chunk)).size
    assert sorted(computed) == [(32, 32), (32, 33)]
    look(explorer, 14, (1.1 * chunk, -0.9 * chunk, 2.9 * chunk, -0.1 * chunk))
    assert computed[2:] == [(32, 34)]


def test_a_far_view_without_overviews_is_bounded_and_says_so(monkeypatch):
    monkeypatch.setattr(viewport, "_VIEW_BYTES", 4 * 256 * 256 * 4)
    explorer = fd.explore(watched(2**12, 256, computed := []))
    assert look(explorer, 8).shape == (256, 256, 4)
    assert sorted(computed) == [(7, 7), (7, 8), (8, 7), (8, 8)]
    assert "4 of 256 chunks" in explorer.status.value


def test_an_unwritten_result_is_computed_from_a_coarse_image(tmp_path, monkeypatch):
    monkeypatch.setattr(viewport, "_VIEW_BYTES", 1)
    share = np.broadcast_to(np.linspace(0, 1, 512, dtype="f4"), (512, 512))
    image = fd.open_image(write_raster(tmp_path / "a.tif", np.stack([share, 1 - share])), chunks=64)
    library = xr.DataArray(
        np.eye(2),
        {"band": image.band.values, "cover": ("spectrum", ["roof", "tree"])},
        ("spectrum", "band"),
    )
    explorer = fd.explore(fd.unmix(image, library))
    explorer.part.label = "roof"
    shown = look(explorer, 6)
    assert shown.shape == (64, 64, 4) and shown[..., 3].all()
    assert (np.diff(shown[0, :, 1].astype(int)) > 0).all()  # viridis grows greener


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", None])
@pytest.mark.parametrize("flip", [{}, {"y": slice(None, None, -1)}, {"x": slice(None, None, -1)}])
def test_pictures_and_clicks_agree_on_any_grid(crs, flip):
    codes = cube(np.array([[1, 2], [3, 0]], np.uint8), 0.01, crs=crs, left=10, top=0.01)
    codes.attrs = Legend({1: "tree", 2: "water", 3: "<b>roof</b>"}, (0,)).attrs()
    explorer = fd.explore(codes.isel(flip))
    shown, down = look(explorer, 9), -1 if crs is None and "y" in flip else 1
    assert shown[::down][0].tolist() == [[17, 119, 51, 255], [136, 204, 238, 255]]
    assert shown[::down][1, 1, 3] == 0
    assert "water" in click(explorer, 0.25, 0.25 * down)
    assert "no data" in click(explorer, 0.25, -0.25 * down)
    assert "Outside" in click(explorer, 0.6, 0)
    for text in (click(explorer, -0.25, -0.25 * down), explorer.legend.value):
        assert html.escape("<b>roof</b>") in text


def test_dates_share_a_stretch_and_a_click_draws_the_series():
    first = cube(np.linspace(0, 1, 64, dtype="f4").reshape(1, 8, 8), names=["EVI"])
    years = pd.Index(pd.to_datetime(["2001", "2002"]), name="time")
    explorer = fd.explore(xr.concat([first / 2, first], years))
    assert explorer.date.label == "2002"
    assert look(explorer, 9)[-1, -1, 0] == 255
    assert ">1</td>" in click(explorer, 0.49, -0.49)
    assert bytes(explorer.chart.value).startswith(b"\x89PNG")
    explorer.date.label = "2001"
    assert picture(explorer)[-1, -1, 0] == pytest.approx(128, abs=4)
    assert ">0.5</td>" in explorer.values.value
    explorer.restretch.click()
    assert picture(explorer)[-1, -1, 0] == 255


def test_every_layer_of_a_job_can_be_shown(city):
    image, truth = fd.open_image(city / "image.tif"), fd.open_classes(city / "truth.tif")
    samples = fd.sample(image, fd.aggregate(truth, like=image), n=300)
    result = fd.predict(image, fd.train(samples, "linear"), interval=0.9, applicability=True)
    explorer = fd.explore(image, result, truth)
    tree = round(float(result.fraction.sel(cover="tree")[50, 50]), 3)
    look(explorer, 9)
    names = [name for name, _ in explorer.layer.options]
    assert names == ["image", "fraction", "lower", "upper", "applicable", "label"]
    assert (explorer.layer.label, explorer.over.label) == ("fraction", "image")
    for name in names:
        explorer.layer.label = name
        assert picture(explorer).shape[:2] == ((500, 500) if name == "label" else (100, 100))
        assert re.search(rf"tree</th>\s*<td>{tree:g}<", click(explorer, 0.005, -0.005))
        assert name not in ("lower", "upper") or ticks(explorer) == [0, 0.5, 1]


def ticks(explorer):
    return [float(tick) for tick in re.findall(r"<span>(.*?)</span>", explorer.legend.value)]


@pytest.mark.parametrize(
    ("arithmetic", "scale"),
    [
        (lambda share: share, [0, 0.5, 1]),
        (lambda share: 100 * share, [0, 50, 100]),
        (lambda share: (100 * share).astype("u1"), [0, 50, 100]),
        (lambda share: share - 0.1, [-0.4, 0, 0.4]),
        (lambda share: 100 * (share - 0.5), [-50, 0, 50]),
        (lambda share: -share.rename("change"), [-0.5, 0, 0.5]),
    ],
)
def test_differences_and_percent_get_a_fitting_scale(arithmetic, scale):
    share = cube(np.array([[0, 0], [0.5, 0.5]], "f4")).rename("fraction")
    explorer = fd.explore(arithmetic(share))
    look(explorer, 9)
    assert ticks(explorer) == scale


def test_unconstrained_fractions_are_taken_for_neither():
    shares = cube(np.array([[[-0.2, -0.1]], [[1.2, 1.1]]], "f4"), names=["roof", "tree"])
    shares = Provenance(constraint="none").attach(shares.rename(band="cover").rename("fraction"))
    explorer = fd.explore(shares)
    look(explorer, 9)
    explorer.part.label = "roof"
    picture(explorer)
    assert ticks(explorer) == [0, 0.5, 1]


def test_covers_in_percent_blend_as_shares_do():
    shares = cube(np.array([[[0.25, 1]], [[0.75, 0]]], "f4"), names=["roof", "tree"])
    shares = shares.rename(band="cover").rename("fraction")
    np.testing.assert_array_equal(look(fd.explore(100 * shares), 9), look(fd.explore(shares), 9))


def test_a_year_lies_over_the_scene_nearest_its_middle():
    scene = cube(np.ones((1, 2, 2), "f4"), names=["EVI"])
    dates = pd.to_datetime(["2000-12-30", "2001-07-10", "2002-06-01"]).rename("time")
    years = pd.to_datetime(["2001", "2002"]).rename("time")
    mapped = xr.concat([cube(np.ones((2, 2), "f4"))] * 2, years).rename("height")
    explorer = fd.explore(mapped, xr.concat([scene] * 3, dates))
    explorer.date.label = "2001"
    assert "EVI, 2001-07-10" in click(explorer, 0.1, 0.1)


def test_a_store_is_shown_over_its_image_or_says_why_not(tmp_path):
    path = write_raster(tmp_path / "image.tif", np.random.default_rng(0).random((3, 4, 4), "f4"))
    fd.write(lazy := fd.open_image(path).mean("band").rename("mean"), tmp_path / "map.zarr")
    assert fd.explore(lazy).over.label == "image"
    assert fd.explore(fd.open_store(tmp_path / "map.zarr")).over.label == "image"
    (tmp_path / "image.tif").unlink()
    with pytest.warns(Notice, match="without its image.*image.tif"):
        assert fd.explore(fd.open_store(tmp_path / "map.zarr")).over.value is None


def test_a_failure_is_shown_in_the_widget():
    def broken(block):
        raise fd.InputError("scene.tif is <cut> short.")

    explorer = fd.explore(cube(da.zeros((4, 4)).map_blocks(broken, meta=np.empty((0, 0)))))
    explorer.map.set_state({"west": -1, "south": -1, "east": 1, "north": 1})
    explorer.wait()
    assert explorer.status.value == "InputError: scene.tif is &lt;cut&gt; short."


def test_bad_input_and_a_missing_extra_are_explained(monkeypatch):
    ones = np.ones((4, 4))
    with pytest.raises(fd.InputError, match="another CRS"):
        fd.explore(cube(ones), cube(ones, crs="EPSG:32632"))
    with pytest.raises(fd.InputError, match="open_image"):
        fd.explore("scene.tif")
    monkeypatch.setitem(sys.modules, "ipyleaflet", None)
    with pytest.raises(ImportError, match=r"fracdask\[explore\]"):
        fd.explore(cube(ones))
