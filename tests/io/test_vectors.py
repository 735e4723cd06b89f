import pytest
from shapely import box

import fracdask as fd
from tests.reference.shapes import vectors

FRAME = vectors([box(0, 0, 1, 1)], **{" cover ": ["tree"]})


def test_one_of_several_layers_must_be_named(tmp_path):
    path = tmp_path / "city.gpkg"
    FRAME.to_file(path, layer="parks")
    FRAME.iloc[[0, 0]].to_file(path, layer="roads")
    with pytest.raises(fd.InputError, match="parks, roads"):
        fd.open_vectors(path)
    assert len(fd.open_vectors(path, layer="parks")) == 1
    assert len(fd.open_vectors(f"{path}:roads")) == 2


def test_geoparquet_and_stray_spaces(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    assert fd.open_vectors(tmp_path / "a.parquet")["cover"].tolist() == ["tree"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("none.gpkg", "does not exist"), ("a.gpkg", "cannot be read"), ("a.csv", "no geometry")],
)
def test_a_file_without_vectors_is_refused(tmp_path, name, message):
    (tmp_path / "a.gpkg").write_text("broken")
    (tmp_path / "a.csv").write_text("a,b\n1,2\n")
    with pytest.raises(fd.InputError, match=message):
        fd.open_vectors(tmp_path / name)


@pytest.mark.parametrize("name", ["a.pq", "a.geoparquet"])
def test_every_ending_of_parquet_is_both_vectors_and_a_table(tmp_path, name):
    FRAME.to_parquet(tmp_path / name)
    assert fd.open_vectors(tmp_path / name)["cover"].tolist() == ["tree"]
    assert fd.open_samples(tmp_path / name, label="cover")["label"].values.tolist() == ["tree"]
