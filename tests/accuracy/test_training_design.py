import numpy as np
import pytest
from click.testing import CliRunner

import fracdask as fd
from fracdask.cli.main import main
from tests.helpers import cube

VALUES = np.random.default_rng(0).normal(0.3, 0.01, (3, 40, 40)).astype(np.float32)
VALUES[0, 30:33, 5:8] = 0.9
VALUES[1, :4] = np.nan
IMAGE = cube(VALUES)


def values_at(points, raster):
    return raster.sel(x=points["x"].to_xarray(), y=points["y"].to_xarray()).values


def test_a_rare_spectrum_and_every_quarter_are_drawn_and_no_gap():
    points = fd.draw(IMAGE, 20, purpose="train")
    values = values_at(points, IMAGE)
    assert np.isfinite(values).all() and values[0].max() > 0.8
    assert len(set(zip(points.x > points.x.mean(), points.y > points.y.mean(), strict=True))) == 4
    assert list(points) == ["x", "y", "geometry"] and not points.duplicated().any()
    assert points.equals(fd.draw(IMAGE.chunk(y=7, x=13), 20, purpose="train"))
    assert len(fd.draw(IMAGE, 5, purpose="train", points=2)) == 20


def test_of_a_map_every_mixture_is_drawn_and_no_pixel_that_trained_it():
    share = np.tile(np.linspace(-2, 3, 20, dtype=np.float32).clip(0, 1), (1, 20, 1))
    image = cube(np.vstack([share, 1 - share]))
    truth = image.rename("fraction").rename(band="cover").assign_coords(cover=["a", "b"])
    mapped = fd.predict(image, fd.train(fd.sample(image, truth[:, :10]), "ridge"))
    points = fd.draw(mapped, 20, purpose="train")
    assert (points["y"] < float(image["y"][9])).all()
    assert set(values_at(points, image)[0]) == set(share.ravel())
    assert len(fd.draw(fd.harden(mapped), 20, purpose="train")) == 20
    with pytest.raises(fd.InputError, match="only 200 valid pixels without a label"):
        fd.draw(mapped, 201, purpose="train")


def test_the_command_takes_an_image(tmp_path):
    fd.write(IMAGE, image := tmp_path / "image.tif")
    words = ["draw", str(image), "--purpose", "train", "-n", "9", "-o", str(tmp_path / "p.gpkg")]
    assert CliRunner().invoke(main, words, catch_exceptions=False).exit_code == 0
    expected = fd.draw(IMAGE, 9, purpose="train")
    np.testing.assert_array_equal(fd.open_vectors(words[-1])[["x", "y"]], expected[["x", "y"]])


def test_options_of_strata_are_refused():
    with pytest.raises(fd.InputError, match="for strata"):
        fd.draw(IMAGE, 9, purpose="train", allocation="equal")
