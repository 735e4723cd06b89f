import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

import fracdask as fd
from fracdask.io import gdal
from fracdask.view import preview
from fracdask.view.colouring import composite_bands
from tests.helpers import cube, write_raster

NAMES = {1: "$\\frac{roof", 2: "_low vegetation", 3: "tree", 4: "soil", 5: "water"}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def job(city):
    image = fd.open_image(city / "image.tif")
    classes = fd.open_classes(city / "truth.tif", classes=NAMES)
    samples = fd.sample(image, fd.aggregate(classes, like=image), n=2500)
    accuracy = fd.validate(samples, "ridge")
    model = fd.train(samples, "ridge", validated=accuracy)
    result = fd.predict(image, model, interval=0.9, applicability=True).compute()
    labels = fd.validate(fd.harden(samples.isel(sample=slice(None, None, 5))), "knn")
    return {
        "image": image,
        "classes": classes,
        "samples": samples,
        "accuracy": accuracy,
        "map": result,
        "labels": labels,
    }


def regression(job):
    samples = job["samples"].isel(band=[6], sample=slice(40))
    return fd.plot.regression(fd.train(samples, "linear"), samples, "tree")


PLOTS = {
    "composite": lambda job: fd.plot.composite(
        job["image"], ["nir", "red", "green"], stretch="equalise"
    ),
    "one band": lambda job: fd.plot.composite(fd.index(job["image"], "NDVI")),
    "classes": lambda job: fd.plot.classes(job["classes"]),
    "fractions": lambda job: fd.plot.fractions(job["map"]),
    "blend": lambda job: fd.plot.fractions_rgb(job["map"]),
    "three covers": lambda job: fd.plot.fractions_rgb(job["map"], ["soil", "tree", "water"]),
    "layer": lambda job: fd.plot.layer(job["map"], "upper"),
    "interval": lambda job: fd.plot.interval(job["map"]),
    "applicability": lambda job: fd.plot.applicability(job["map"]),
    "spectrum": lambda job: fd.plot.spectra(job["image"][:, 5, 5]),
    "hexagons": lambda job: fd.plot.observed_predicted(job["accuracy"]),
    "regression": regression,
    "error matrix": lambda job: fd.plot.error_matrix(job["labels"]),
    "roc": lambda job: fd.plot.roc(job["labels"]),
    "importance": lambda job: fd.plot.importance(
        pd.Series([0.1, 0.7], ["B04", "$B"], name="impurity")
    ),
    "folds": lambda job: fd.plot.folds(job["accuracy"]),
    "splits": lambda job: fd.plot.folds(job["samples"], fd.folds(job["samples"], "random")),
}


@pytest.mark.parametrize("name", PLOTS)
def test_plots_are_labelled_and_fit_their_figure(job, name):
    axes = np.ravel(PLOTS[name](job))
    figure = axes[0].figure
    figure.savefig(io.BytesIO(), format="png")
    assert axes[0].get_ylabel() and axes[-1].get_xlabel()
    drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert min(drawn.x0, drawn.y0, width - drawn.x1, height - drawn.y1) > -0.02


def test_a_south_up_map_is_drawn_north_up():
    image = cube(np.arange(12, dtype=np.float32).reshape(1, 4, 3))
    pictures = []
    for raster in (image, image.isel(y=slice(None, None, -1))):
        figure = fd.plot.composite(raster).figure
        figure.canvas.draw()
        pictures.append(np.array(figure.canvas.buffer_rgba(), float))
    assert np.abs(pictures[0] - pictures[1]).mean() < 0.5


def test_the_scale_bar_measures_ground():
    ax = fd.plot.composite(cube(np.ones((1, 100, 100)), 0.01, crs=4326, left=10, top=60.5))
    (bar,) = (artist for artist in ax.artists if isinstance(artist, AnchoredSizeBar))
    assert bar.txt_label.get_text() == "10 km"
    assert bar.size_bar.get_children()[0].get_width() == pytest.approx(10 / 55.8, rel=0.01)


def test_a_large_raster_without_overviews_is_sampled(monkeypatch):
    read = []
    image = cube(np.ones((1, 400, 400), np.float32)).chunk(40)
    image.data = image.data.map_blocks(lambda block: read.append(1) or block, meta=image.data._meta)
    monkeypatch.setattr(preview, "_MOST_BYTES", image.nbytes / 25)
    with pytest.warns(fd.Notice, match="4 of 100 chunks"):
        small = preview.preview(image, 100)
    assert len(read) == 4
    assert np.isfinite(small).mean() == pytest.approx(0.04)


def test_a_lazy_result_is_previewed_from_the_images_overviews(city, monkeypatch):
    monkeypatch.setattr(preview, "_MOST_BYTES", 1)
    image = fd.open_image(city / "image.tif", chunks=20)
    model = fd.train(
        fd.sample(image, fd.aggregate(fd.open_classes(city / "reference.tif"), like=image)),
        "linear",
    )
    small = preview.preview(fd.predict(image, model)["fraction"], 25)
    np.testing.assert_allclose(
        small, fd.predict(preview.preview(image, 25), model)["fraction"], atol=1e-6
    )


@pytest.mark.parametrize("positions", [[4, 0, 2], [3], [1, 1, 0]])
def test_a_picture_reads_only_its_bands(tmp_path, monkeypatch, positions):
    values = np.random.default_rng(0).integers(1, 999, (6, 40, 50), np.uint16)
    image, asked = fd.open_image(write_raster(tmp_path / "image.tif", values)), set()
    read = gdal.read_window
    monkeypatch.setattr(gdal, "read_window", lambda *a: (asked.update(a[1]), read(*a))[1])
    chosen = preview.only_bands(image, positions)
    np.testing.assert_array_equal(preview.preview(chosen), values[positions])
    assert preview.preview(chosen, 25).shape == (len(positions), 20, 25)
    assert asked == {position + 1 for position in positions}


def test_unknown_names_suggest_the_nearest(job):
    with pytest.raises(fd.InputError, match="Did you mean 'tree'"):
        fd.plot.fractions(job["map"], "trees")


def test_statistics_over_time_are_shown_in_the_true_colour_of_their_medians():
    bands = ("B02", "B03", "B04", "B08", "B8A", "B11", "B12")
    names = [f"{band}_{statistic}" for band in bands for statistic in ("p10", "median", "p90")]
    image = cube(np.ones((len(names), 2, 2), np.float32), names=names)
    shown = [names[i] for i in composite_bands(image, None)]
    assert shown == ["B04_median", "B03_median", "B02_median"]
