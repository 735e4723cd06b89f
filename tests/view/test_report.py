"""What the report and the printed summary say."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fracdask as fd
from fracdask.view.findings import Findings
from fracdask.view.tables import area_table, change_table
from tests.accuracy.maps import dated, fraction_map

ROOF = np.tile([0.1, 0.4], (20, 10))  # pixels of 1 km²


def test_the_findings_give_amounts_change_and_their_basis():
    maps = dated(
        *(fraction_map([roof, 1 - roof], ["roof", "tree"]) for roof in (ROOF, ROOF + 0.35))
    )
    said = Findings(fd.area(maps), fd.area_change(maps), not_applicable=0.0001).paragraphs()
    assert said["How much"] == (
        "In 2002, the map covers 400 km². Of that, 60.0% is roof (240 km²) and 40.0% is tree "
        "(160 km²)."
    )
    assert said["Change"].startswith("From 2001 to 2002, ")
    assert "roof grew by 140 km² (as mapped)" in said["Change"]
    assert "tree shrank by 140 km² (as mapped)" in said["Change"]
    assert "as mapped" in said["How sure"] and "under 0.1%" in said["Where not to trust it"]
    calibrated = Findings(change=fd.area_change(maps).assign(basis="calibrated")).paragraphs()
    assert "not the difference of the yearly areas" in calibrated["How sure"]
    assert change_table(fd.area_change(maps)).cells["Net change (km²)"].tolist() == ["+140", "-140"]


@pytest.mark.parametrize(
    ("ground", "heading", "cell"),
    [(0.004, "Area (m²)", "1,000"), (4, "Area (ha)", "100"), (4000, "Area (km²)", "1,000")],
)
def test_the_unit_suits_the_scene(ground, heading, cell):
    areas = pd.DataFrame({"cover": ["roof"], "km2": ground / 4, "mapped_km2": ground})
    assert area_table(areas).cells[heading].tolist() == [cell]


def test_a_caption_is_true_of_every_row():
    areas = pd.DataFrame({"zone": ["east", "west"], "cover": "roof", "km2": [30.0, 50]})
    areas = areas.assign(mapped_km2=100.0, lower=[25, np.nan], upper=[35, np.nan])
    areas.attrs["level"] = 0.9
    table = area_table(areas)
    assert "orrected" not in table.caption and "90% interval" in table.keys["Area"]
    assert table.cells.to_numpy().tolist() == [
        ["30.0 (25.0 to 35.0)", "corrected"],
        ["50.0", "mapped"],
    ]
    assert (
        "Corrected" in area_table(areas[:1]).caption
        and "As mapped" in area_table(areas[1:]).caption
    )
    assert "from 30.0% (east) to 50.0% (west)" in Findings(areas).paragraphs()["How much"]


def test_by_zone_the_findings_name_small_covers_and_the_largest_gap():
    areas = pd.DataFrame({"cover": ["roof", "road", "grass", "tree"], "km2": [4.0, 3, 2, 1]})
    gaps = pd.DataFrame({"zone": ["east", "west"], "mapped_km2": 10.0, "missing_km2": [0, 30.0]})
    said = Findings(gaps.merge(areas, how="cross")).paragraphs()
    assert "The share of tree is 10.0% in each." in said["How much"]
    assert said["Where not to trust it"].startswith("Up to 75.0% of a zone (west) has no data")


def test_the_share_that_is_not_applicable_counts_pixels_and_not_a_preview(tmp_path):
    random = np.random.default_rng(0)
    values = random.uniform(0, 1, (2, 800, 800))
    values[:, 1::2, 1::2] += 2 * (random.random((400, 400)) < 0.2)  # a preview skips or blurs them
    image = fraction_map(values, ["a", "b"]).fraction.rename("image").rename(cover="band")
    known = image[:, :60:2, :60:2]
    model = fd.train(
        fd.sample(known, xr.Dataset({"fraction": known[:1].rename(band="cover")})), "ridge"
    )
    share = float((fd.predict(image, model, applicability=True)["applicable"] == 0).mean())
    fd.report(tmp_path / "report.html", image=image, model=model)
    assert share > 0.05
    assert f"Of the mapped pixels, {share:.1%} are" in (tmp_path / "report.html").read_text("utf-8")
