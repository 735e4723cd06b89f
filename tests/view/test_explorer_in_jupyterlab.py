"""The explorer in JupyterLab. The tests share one server, kernel and page; the last ends them."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.view.browsing import chromium_page, command, running_notebook

expect = pytest.importorskip("playwright.sync_api").expect
pytest.importorskip("ipyleaflet")

MARKUP = "<img src=x onerror=alert(1)> & <b>$roof$</b>"
SIDE = 64

# The image is red. The layer "cell" tells where a click landed, once no file "hold" exists.
NOTEBOOK = f"""
import os, time
import dask.array as da, numpy as np, pandas as pd, xarray as xr
import fracdask as fd

def held(block):
    while os.path.exists("hold"):
        time.sleep(0.02)
    return block

rows, columns = np.indices(({SIDE}, {SIDE}), "f4")
red = np.stack([np.ones_like(rows), 0 * rows, 0 * rows])
red[:, :4] = 1 - red[:, :4]
image = xr.DataArray(red, {{"band": ["red", "green", "blue"]}}, ("band", "y", "x"))
shares = np.broadcast_to([0 * rows, 0 * rows + 1], (3, 2, {SIDE}, {SIDE}))
result = xr.Dataset(
    {{
        "fraction": (("time", "cover", "y", "x"), shares),
        "upper": (("time", "cover", "y", "x"), shares),
        "cell": (("y", "x"), da.from_array(1000 * rows + columns).map_blocks(held)),
    }},
    {{"time": pd.to_datetime(["2001", "2002", "2003"]), "cover": [{MARKUP!r}, "lake"]}},
)
fd.explore(image, result, height=256)
"""
RED, YELLOW = (255, 0, 0), (253, 231, 36)  # the image, and a share of 1


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with chromium_page(1280) as page, running_notebook(page, folder, NOTEBOOK) as address:
        page.folder, page.address = folder, address
        expect(page.locator(".fracdask-status")).to_contain_text("Every pixel")
        expect(page.locator(".leaflet-image-layer")).to_have_count(2)
        yield page


def choose(page, **labels):
    for control, label in labels.items():
        page.locator(f".fracdask-{control} select").select_option(label=label)


def on_screen(page, column, row):
    box = page.wait_for_function(  # in one step, since pictures come and go
        "document.querySelector('.leaflet-beneath-pane img')?.getBoundingClientRect().toJSON()"
    ).json_value()
    return box["x"] + column * box["width"] / SIDE, box["y"] + row * box["height"] / SIDE


def expect_colours(page, wanted):
    """Wait until the screen has these colours a quarter and three quarters across the raster."""
    (left, y), (right, _) = on_screen(page, 16, 50), on_screen(page, 48, 50)
    for _ in range(100):
        png = page.screenshot(clip={"x": left, "y": y, "width": right - left, "height": 1})
        seen = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), int)[0, [0, -1]]
        if np.allclose(seen, wanted, atol=3):
            return
        page.wait_for_timeout(100)
    pytest.fail(f"The screen has {seen.tolist()}, not {wanted}")


def test_the_swipe_and_the_opacity_uncover_the_image(page):
    choose(page, layer="fraction", part="lake")
    expect_colours(page, [RED, YELLOW])
    place = page.locator(".fracdask-place").inner_text()
    page.mouse.move(*on_screen(page, 32, 32))
    page.mouse.down()
    page.mouse.move(*on_screen(page, 60, 32), steps=2)
    page.mouse.up()
    expect_colours(page, [RED, RED])
    page.locator(".fracdask-swipe input").uncheck()
    expect_colours(page, [YELLOW, YELLOW])
    assert page.locator(".fracdask-place").inner_text() == place  # a swipe is no click
    page.locator(".fracdask-opacity .noUi-target").click()
    expect_colours(page, [np.mean([RED, YELLOW], axis=0)] * 2)


def test_cover_and_date_outlast_a_layer_that_has_neither(page):
    legend = page.locator(".fracdask-legend")
    choose(page, layer="fraction", part="lake")
    page.locator(".fracdask-date .noUi-target").click()
    expect(legend).to_contain_text("fraction: lake, 2002")
    choose(page, layer="cell")
    expect(page.locator(".fracdask-date")).to_be_hidden()
    choose(page, layer="upper")
    expect(legend).to_contain_text("upper: lake, 2002")
    expect(page.locator(".fracdask-part select")).to_have_value("lake")


def test_a_click_under_the_marker_counts_and_shows_as_pending(page):
    values, place = page.locator(".fracdask-values"), page.locator(".fracdask-place")
    page.mouse.click(*on_screen(page, 10.5, 20.5))
    expect(values).to_contain_text("20010")
    page.mouse.click(*on_screen(page, 11.5, 20.5))
    expect(values).to_contain_text("20011")
    (hold := page.folder / "hold").touch()
    page.mouse.click(*on_screen(page, 13.25, 20.5))  # on the marker's ring
    expect(place).to_contain_text("Reading")
    expect(values).to_have_css("opacity", "0.35")
    hold.unlink()
    expect(values).to_contain_text("20013")
    expect(values).to_have_css("opacity", "1")

    expect(values).to_contain_text(MARKUP)
    assert page.locator(".fracdask b, img[src='x']").count() == 0
    assert page.errors == []
    assert all(url.startswith((page.address, "blob:", "data:")) for url in page.requests)


def test_it_fits_a_narrow_window(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function(
        """() => {
            const whole = document.querySelector(".fracdask").getBoundingClientRect();
            const parts = ".fracdask-choices > *, .fracdask-side > *, .leaflet-container";
            const boxes = [...document.querySelectorAll(parts)].map(e => e.getBoundingClientRect());
            return whole.right <= 390 && boxes.every(box => box.right <= whole.right + 1);
        }"""
    )
    assert page.locator(".leaflet-container").bounding_box()["width"] > 250


def test_a_saved_notebook_shows_a_still_picture(page):
    still = page.locator(".fracdask-still")
    expect(still).to_be_hidden()
    command(page, "docmanager:save")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    command(page, "docmanager:save")
    command(page, "application:close")
    no_kernel = {"shouldStart": False, "shouldReuse": False}
    command(page, "docmanager:open", path="explore.ipynb", kernelPreference=no_kernel)
    expect(still).to_be_visible()
    assert still.bounding_box()["height"] > 100
    assert "widget" not in page.locator(".jp-OutputArea").inner_text()

    nbconvert = pytest.importorskip("nbconvert")
    exported, _ = nbconvert.HTMLExporter(template_name="basic").from_filename(
        page.folder / "explore.ipynb"
    )
    assert 'src="data:image/png' in exported and "widget-view" not in exported
