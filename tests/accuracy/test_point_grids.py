"""A drawn sample that is labelled point by point."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr

import fracdask as fd
from fracdask.errors import collected_notices
from tests.helpers import run


@pytest.fixture(scope="module")
def maps():
    return fd.simulate_growth(side=24, years=3).truth.compute()


@pytest.fixture(scope="module")
def last(maps):
    return maps.isel(time=-1, drop=True)


def labelled(points, side=3):
    """Call the first few points of each pixel impervious, and return their shares too."""
    counts = np.random.default_rng(0).integers(0, side**2 + 1, len(points) // side**2)
    paved = np.tile(np.arange(side**2), len(counts)) < np.repeat(counts, side**2)
    return points.assign(cover=np.where(paved, "impervious", "other")), counts / side**2


def test_points_lie_evenly_in_the_pixels_of_a_plain_draw(last):
    pixels, points = fd.draw(last, 20), fd.draw(last, 20, points=5)
    size = abs(float(last.x[1] - last.x[0]))
    offsets = (
        points.geometry.x.to_numpy().reshape(20, 5, 5) - pixels.x.values[:, None, None]
    ) / size
    np.testing.assert_allclose(offsets, np.tile([-0.4, -0.2, 0, 0.2, 0.4], (20, 5, 1)), atol=1e-9)
    assert points.pixel_outlines.contains(points.geometry).all()
    np.testing.assert_allclose(shapely.area(points.pixel_outlines.values), size**2)
    np.testing.assert_array_equal(points.weight[::25], pixels.weight)


@pytest.mark.parametrize("saved", [None, "gpkg", "csv", "parquet", "degrees"])
def test_labelled_points_give_the_areas_of_their_shares(last, tmp_path, saved):
    points, shares = labelled(fd.draw(last, 60, points=3))
    if saved == "degrees":
        points = points.to_crs(4326).sample(frac=1, random_state=0)
    elif saved:
        fd.write(points, path := tmp_path / f"points.{saved}")
        points = path
    expected = fd.area(
        last, samples=fd.draw(last, 60).assign(impervious=shares), field="impervious"
    )
    found = fd.area(last, samples=points)
    columns = ["km2", "lower", "upper"]
    np.testing.assert_allclose(found[columns], expected[columns], rtol=1e-5)


def test_each_date_has_its_own_shares(maps):
    points, shares = labelled(fd.draw(maps, 60, change=(2001, 2003), points=3))
    pixels = fd.draw(maps, 60, change=(2001, 2003)).assign(impervious=shares)
    expected = fd.area_change(maps, samples=pixels, fraction="impervious", time="time")
    found = fd.area_change(maps, samples=points, time="time")
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4)


def test_a_partly_labelled_pixel_is_named_and_a_blank_one_left_out(last):
    points, shares = labelled(fd.draw(last, 30, points=3))
    points.loc[:3, "cover"] = ""
    with pytest.raises(fd.InputError, match=f"only some points.*{points.pixel_key[0]}"):
        fd.sample(last.fraction.rename(cover="band"), points)
    points.loc[:8, "cover"] = None
    samples = fd.sample(last.fraction.rename(cover="band"), points)
    np.testing.assert_allclose(samples.fraction.sel(cover="impervious"), shares[1:], atol=1e-6)


def test_the_command_writes_points_and_outlines(last, tmp_path):
    fd.write(last, store := tmp_path / "map.zarr")
    command = ["draw", str(store), "-n", "20", "--points", "5", "-o", str(tmp_path / "a.gpkg")]
    for again in ([], ["--overwrite"]):
        result = run(*command, *again)
        assert result.exit_code == 0, result.output
    outlines = gpd.read_file(tmp_path / "a.gpkg", layer="pixel_outlines")
    assert (len(outlines), len(fd.open_vectors(tmp_path / "a.gpkg"))) == (20, 500)
    assert gpd.list_layers(tmp_path / "a.gpkg")["name"].tolist() == ["a", "pixel_outlines"]
    with pytest.raises(fd.InputError, match="No point .* has a cover"):
        fd.area(last, samples=tmp_path / "a.gpkg")


def test_stopping_early_is_the_only_notice_and_counts_pixels(last):
    points, _ = labelled(fd.draw(last, 20, points=3))
    points.loc[9 * 15 :, "cover"] = ""
    with collected_notices(shown=False) as notices:
        fd.sample(last.fraction.rename(cover="band"), points)
    assert len(notices) == 1 and notices[0].startswith("Left out 5 of 20 sampled places")


@pytest.mark.parametrize("points", [0, 2.5, 1000])
def test_an_impossible_grid_is_refused(last, points):
    with pytest.raises(fd.InputError, match="points"):
        fd.draw(last, 20, points=points)


def test_a_plain_draw_reads_back_from_csv(last, tmp_path):
    pixels = fd.draw(last, 40).assign(impervious=np.linspace(0, 1, 40))
    fd.write(pixels, path := tmp_path / "pixels.csv")
    found, expected = (fd.area(last, samples=one, field="impervious") for one in (path, pixels))
    np.testing.assert_allclose(found["km2"], expected["km2"])


def test_a_cover_that_no_point_has_is_absent(last):
    both = xr.concat([last, 1 - last.assign_coords(cover=["other"])], "cover")
    points = fd.draw(both, 40, points=2).assign(cover="other")
    km2 = fd.area(both, samples=points).set_index("cover")["km2"]
    assert km2["impervious"] == pytest.approx(0, abs=1e-6) and km2["other"] > 0


def test_a_map_of_classes_meets_the_largest_share(last):
    labels = fd.harden(xr.concat([last, 1 - last.assign_coords(cover=["other"])], "cover"))
    points, shares = labelled(fd.draw(labels, 60, points=3))
    pixels = fd.draw(labels, 60).assign(cover=np.where(shares > 0.5, "impervious", "other"))
    found, expected = (fd.area(labels, samples=one) for one in (points, pixels))
    pd.testing.assert_frame_equal(found, expected)
