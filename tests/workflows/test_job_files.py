"""A job's file and its equal command repeat it."""

import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import fracdask as fd
from fracdask.cli.main import main
from fracdask.options import keywords_of
from fracdask.workflows import job_commands, job_settings
from fracdask.workflows.job_files import JOBS, JobFile
from tests.helpers import run

CLASSES = {1: "roof", 2: "green", 3: "green", 4: "bare soil", 5: "water"}
QUICK = {"learner": "ridge", "k": 2, "reading": {"bands": [1, 2, 3, 4, 5]}}


@pytest.fixture
def here(city, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(city, tmp_path / "study [1]"))


def same(first, second):
    xr.testing.assert_equal(xr.open_zarr(first), xr.open_zarr(second))


def start(job):
    """Write what a job needs, and return its arguments and the name of its store."""
    if job == "unmix":
        samples = fd.reference_samples(
            fd.open_image("image.tif"), "reference.tif", answer="fraction"
        )
        pure = samples["fraction"].values.argmax(axis=0)
        spectra = samples["features"][pure].to_pandas().set_axis(samples["cover"].values)
        spectra.rename_axis("kind").to_csv("library.csv")
        options = {"library_reading": {"field": "kind"}, "prune": "means"}
        return ("image.tif", "library.csv"), options | {"unmixing": {"shade": True}}, "fractions"
    if job == "series":
        city = fd.simulate_growth(side=24)
        fd.write(city.series.sel(time=slice("2001", "2003")), "series.zarr")
        city.labels(places=200).query("year < 2004").to_csv("labels.csv", index=False)
        columns = {"fraction": "impervious", "time": "year", "x": "x", "y": "y"}
        options = {"learner": "ridge", "k": 2, "thresholds": [], "interval": None, **columns}
        return (
            ("series.zarr", "labels.csv"),
            options | {"crs": fd.info("series.zarr")["crs"].split()[0]},
            "fractions",
        )
    options, store = {
        "map": ({"learning": {"alpha": 3.0}, "interval": 0.8}, "fractions"),
        "classify": ({"applicability": False, "title": "It's $HOME"}, "labels"),
        "objects": ({"segmentation": {"size": 5}}, "classes"),
    }[job]
    return (
        (Path().glob("ima*.tif"), "reference.tif"),
        {**QUICK, "classes": CLASSES, **options},
        store,
    )


@pytest.mark.parametrize("job", JOBS)
def test_the_file_and_the_command_repeat_a_job(job, here, monkeypatch):
    inputs, options, store = start(job)
    JOBS.load(job)(*inputs, "out/first", **options)
    Path.cwd().rename("../moved")
    assert run("run", "out/first/job.toml", "-o", "out/again").exit_code == 0
    same(f"out/first/{store}.zarr", f"out/again/{store}.zarr")
    assert Path("out/again/job.toml").read_text() == Path("out/first/job.toml").read_text()

    inputs, calls = ("image.tif", inputs[1]) if job != "series" else inputs, []
    asked = JobFile.of_call(job, *inputs, "out", **options)
    note = lambda *given, **more: calls.append(JobFile.of_call(job, *given, **more))  # noqa: E731
    monkeypatch.setattr(fd, JOBS.load(job).__name__, note)
    assert run(*shlex.split(asked.command)[1:]).exit_code == 0
    assert calls[0].command == asked.command


@pytest.mark.parametrize("job", JOBS)
def test_every_setting_has_an_option_or_is_known_to_lack_one(job):
    words = {
        word for option in main.commands[job].params for word in option.opts + option.secondary_opts
    }
    functions = {"reading": fd.open_image, "smoothing": fd.smooth, "segmentation": fd.segment}
    functions["library_reading"] = fd.open_library
    for name, known in keywords_of(JOBS.load(job)).items():
        if name in functions:
            renamed = job_commands.TABLES[name]
            keys = set(keywords_of(functions[name]))
            keys = {key for key in keys if f"{name}.{key}" not in job_commands.ONLY_IN_PYTHON}
            names = {renamed.get(key, key) for key in keys}
        elif name not in (*job_commands.TABLES, "learning", "x", "y"):
            names = {job_commands.RENAMED.get(name, name)}
            names |= {f"no_{name}"} if known.default is True else set()
            assert known.default is not True or name in job_commands.NEGATABLE
        else:
            continue
        lacking = {key for key in names if f"--{key.replace('_', '-')}" not in words}
        assert lacking <= job_commands.ONLY_IN_PYTHON | {"applicability"}


WRITTEN = """\ufeff# My own notes.\r
job = "map"\r
image = '..\\image.tif'\r
reference = "../reference.tif"\r
folder = "."\r
learner = "ridge"\r
interval = false\r
[classes]\r
1 = "roof"\r
2 = "green"\r
3 = "green"\r
4 = "soil"\r
5 = "water"\r
"""


def test_a_persons_file_runs_and_is_never_replaced(here):
    Path("out").mkdir()
    (file := Path("out/job.toml")).write_bytes(WRITTEN.encode())
    fd.run(file)
    fd.run("out", overwrite=True)
    mapped = fd.open_store("out/fractions.zarr")
    assert "lower" not in mapped and "green" in mapped["cover"]
    with pytest.raises(fd.InputError, match="did not write it"):
        fd.map_fractions("image.tif", "reference.tif", "out", overwrite=True)
    assert file.read_bytes() == WRITTEN.encode()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("learner", "lerner", "Did you mean 'learner'"),
        ('"map"', '"mpa"', "Did you mean 'map'"),
        ('"ridge"', "ridge", "line 6"),
        ('folder = "."', "", "lacks folder"),
        ("interval = false", 'k = "5"', "k cannot be '5'"),
        ("interval = false", 'reading = "fast"', "reading cannot be"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(tmp_path, old, new, message):
    (tmp_path / "job.toml").write_bytes(WRITTEN.replace(old, new).encode())
    with pytest.raises(fd.InputError, match=message):
        fd.run(tmp_path / "job.toml")


@pytest.mark.parametrize("merge", ["green = tree+low grass", ["green=tree", "green=low grass"]])
def test_a_file_may_spell_groups_and_classes_as_the_command_does(merge):
    assert job_settings.arguments({"merge": merge, "classes": "1=tree, 2=low grass"}) == {
        "merge": {"green": ["tree", "low grass"]},
        "classes": {1: "tree", 2: "low grass"},
    }


def test_objects_are_named_and_signatures_left_out(tmp_path):
    address = "https://me:secret@example.invalid/a.tif?sig=secret"
    learning = {"max_depth": None, "n_estimators": np.int64(5)}
    job = JobFile.of_call("map", xr.DataArray([1]), f"roof={address}", tmp_path, learning=learning)
    (tmp_path / "job.toml").write_text(job.text)
    assert "secret" not in job.text and job.command is None
    assert tomllib.loads(job.text)["learning"] == {"max_depth": {"none": True}, "n_estimators": 5}
    assert "secret" not in JobFile.of_call("map", address, "b.tif", "out").command
    dated = JobFile.of_call("map", "a.tif", "b.tif", "out", reading={"times": address})
    assert "secret" not in dated.text + dated.command
    with pytest.raises(fd.InputError, match="got image as Python objects"):
        fd.run(tmp_path)


def test_a_cover_that_is_named_like_a_setting_is_no_path(tmp_path):
    merge = {"water": ["river", "lake"]}
    job = JobFile.of_call("map", "a.tif", "b.tif", tmp_path, merge=merge)
    assert tomllib.loads(job.text)["merge"] == merge


def test_the_path_of_a_layer_starts_from_the_files_folder_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = JobFile.of_call("map", "cube.nc:red", "C:/b.tif", "out", zones="city.gpkg:districts")
    written = tomllib.loads(job.text)
    assert (written["image"], written["reference"]) == ("../cube.nc:red", "C:/b.tif")
    assert job_settings.found_from(Path("out"), written["zones"]) == "city.gpkg:districts"
    assert written["zones"] == "../city.gpkg:districts"


@pytest.mark.parametrize(
    "options",
    [
        {"library_reading": {"wavelengths": [450, 550]}},  # --wavelengths are the image's
        {"method": "synthetic", "unmixing": {"shade": 0.3}},  # --shade is linear unmixing's flag
    ],
)
def test_no_command_is_offered_that_would_do_another_job(options):
    assert JobFile.of_call("unmix", "a.tif", "b.csv", "out", **options).command is None


def test_settings_of_none_that_a_command_can_spell():
    plain = JobFile.of_call("map", "a.tif", "b.tif", "out", neighbourhood=None)
    assert plain.command.endswith("--neighbourhood none")
    unreferenced = JobFile.of_call("series", "scenes", None, "out", library="b.csv")
    assert unreferenced.command == "fracdask series scenes -o out --library b.csv"
