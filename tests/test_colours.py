"""One colour for a cover, in every plot and file."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from matplotlib.colors import to_hex

import fracdask as fd
from fracdask.cube.colours import class_colours, colours_of
from tests.helpers import write_raster

OWN = {"tree": "#ff00ff", "roof": "#0000ff"}


def test_a_colour_follows_the_name_and_not_the_other_names():
    names = ["Water", "tree", "roof", "road", "low vegetation", "soil", "cropland", "shrub", "7"]
    colours = class_colours(names)
    assert len(set(colours.values())) == len(names)
    assert colours == class_colours(names[::-1]) == {n: class_colours([n])[n] for n in names}
    assert (colours["Water"], colours["tree"]) == ("#88ccee", "#117733")
    assert class_colours(["non-forest"])["non-forest"] == "#d9d9d9"


def test_covers_of_one_kind_get_shades_and_many_stay_distinct():
    for colour in class_colours(["forest", "young forest", "woodland"]).values():
        red, green, blue = bytes.fromhex(colour[1:])
        assert green > max(red, blue)
    assert len(set(class_colours([f"class {i}x" for i in range(300)]).values())) == 300


def palette(path):
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {1: (255, 0, 255), 2: (0, 0, 255)})


def style(path):
    entries = (
        f'<paletteEntry value="{code}" label="{name}" color="{colour}"/>'
        for code, (name, colour) in enumerate(OWN.items(), 1)
    )
    path.with_suffix(".qml").write_text(f"<q><colorPalette>{''.join(entries)}</colorPalette></q>")


def table(path):
    Path(f"{path}.csv").write_text("Value,Name,Red,Green,Blue\n1,tree,255,0,255\n2,roof,0,0,255\n")


@pytest.mark.parametrize("add", [palette, style, table])
def test_a_legend_has_its_own_colours(tmp_path, add):
    add(path := write_raster(tmp_path / "a.tif", np.uint8([[1, 2], [2, 2]])))
    classes = fd.open_classes(path, classes={1: "tree", 2: "roof"})
    assert colours_of(classes, list(OWN)) == colours_of(fd.aggregate(classes, factor=2), list(OWN))
    fd.write(classes, tmp_path / "b.tif")
    assert colours_of(fd.open_classes(tmp_path / "b.tif"), list(OWN)) == OWN


def test_they_reach_the_maps_of_a_model_and_their_files_and_plots(city, tmp_path):
    shutil.copy(city / "reference.tif", tmp_path)
    text = (city / "reference.qml").read_text()
    (tmp_path / "reference.qml").write_text(text.replace('"tree"', '"tree" color="#FF00FF"'))
    image = fd.open_image(city / "image.tif")
    samples = fd.reference_samples(image, tmp_path / "reference.tif", answer="fraction", n=200)
    fd.train(samples, "linear", validated=False).save(tmp_path / "model.npz")
    fd.write(fd.predict(image, fd.open_model(tmp_path / "model.npz")), tmp_path / "map.zarr")
    result = fd.open_store(tmp_path / "map.zarr")
    fd.write(result, tmp_path / "map.tif")
    fd.write(labels := fd.harden(result), tmp_path / "labels.tif")
    covers = result["cover"].values.tolist()
    expected = class_colours(covers) | {"tree": "#ff00ff"}
    with rasterio.open(tmp_path / "map.tif") as file:
        assert [file.tags(i)["colour"] for i in file.indexes] == list(expected.values())
    with rasterio.open(tmp_path / "labels.tif") as file:
        assert file.colormap(1)[covers.index("tree") + 1] == (255, 0, 255, 255)
    for data in (fd.open_fractions(tmp_path / "map.tif"), fd.area(result)):
        assert colours_of(data, covers) == expected
    for ax in (fd.plot.fractions_rgb(result), fd.plot.classes(labels)):
        swatches = ax.get_legend().legend_handles
        assert [to_hex(swatch.get_facecolor()) for swatch in swatches] == list(expected.values())
