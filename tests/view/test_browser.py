"""The report in headless Chromium."""

import pytest

import fracdask as fd
from tests.view.browsing import chromium_page

MARKUP = "<img src=x onerror=alert(1)> & <b>$roof$</b>"


@pytest.fixture
def page():
    with chromium_page() as page:
        yield page


def test_the_report_is_self_contained_and_keeps_names_as_text(page, city, tmp_path):
    classes = {1: MARKUP, 2: "grass", 3: "tree", 4: "soil", 5: "water"}
    fd.map_fractions(
        city / "image.tif",
        city / "reference.tif",
        tmp_path,
        classes=classes,
        title=MARKUP,
        learner="ridge",
    )
    page.goto(address := (tmp_path / "report.html").as_uri())

    assert page.errors == []
    assert page.requests == [address]
    assert page.locator("h1").inner_text() == MARKUP
    assert page.locator("table").get_by_text(MARKUP, exact=True).count() >= 2
    assert page.locator("b, script, img:not([src^='data:'])").count() == 0
    widths = page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)")
    assert len(widths) >= 4 and min(widths) > 0
    assert MARKUP in page.locator(".findings").inner_text()
    assert page.locator("pre").first.inner_text().startswith("fracdask map ")
    for width in (390, 800, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
