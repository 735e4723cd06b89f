"""Every example in the README and the manual runs, and the references leave nothing out."""

import re
import shlex
import shutil
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import rasterio

import fracdask as fd
from fracdask.cli.main import main
from tests import recipe_inputs
from tests.helpers import run
from tests.io.test_catalogues import catalogue_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_OWN_INPUTS = ("city-trees", "impervious-change", "hyperspectral", "area-estimate", "commands")
EXAMPLE = re.compile(r"^ *```(python|sh|toml)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def examples(page):
    """Yield each block of Python or TOML and each fracdask command, with its first line."""
    text = page.read_text("utf-8")
    for found in EXAMPLE.finditer(text):
        line, code = text.count("\n", 0, found.start(2)), textwrap.dedent(found[2])
        if found[1] != "sh":
            yield found[1], code, line
            continue
        for command in code.replace("\\\n", " ").splitlines():
            if command.startswith("fracdask "):
                yield "sh", command, line


def follow(page, catalogue="", after=lambda words: None):
    """Run a page's examples here, with ``catalogue`` in place of any address that they name."""
    plt.switch_backend("agg")
    names = {"__name__": "example"}
    for language, written, line in examples(page):
        code = re.sub(r"https://[^\s\"]+", catalogue, written)
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), names)
            plt.close("all")
        elif language == "toml":  # its first line names the file
            Path(code.split()[1]).write_text(code)
        else:
            words = shlex.split(code, comments=True)[1:]
            result = run(*words)
            assert result.exit_code == 0, f"{code}\n{result.output}"
            after(words)


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def true_km2(path):
    return fd.area(fd.open_classes(path)).set_index("cover")["km2"]


@pytest.mark.usefixtures("empty_folder")
def test_the_recipe_for_trees():
    recipe_inputs.city_trees()
    follow(ROOT / "docs/city-trees.md")
    trees = pd.read_csv("trees/areas.csv").query("cover == 'tree'")
    assert set(trees["zone"]) == {"West", "East"}
    assert trees["km2"].sum() == pytest.approx(true_km2("truth.tif")["tree"], rel=0.15)
    with rasterio.open("trees/fractions.tif") as file:
        assert {"tree", "lower tree", "upper tree", "applicable"} <= set(file.descriptions)


@pytest.mark.usefixtures("empty_folder")
def test_the_recipe_for_change():
    with catalogue_of(recipe_inputs.impervious_change()) as api:
        follow(ROOT / "docs/impervious-change.md", api.url)
    change = pd.read_csv("growth/change.csv").iloc[0]
    assert change["basis"] == "calibrated"
    assert change["net_km2"] == pytest.approx(0.01, rel=0.15)
    with rasterio.open("growth/change.tif") as file:
        assert any("significant" in name for name in file.descriptions)


@pytest.mark.usefixtures("empty_folder")
def test_the_recipe_for_a_library():
    recipe_inputs.hyperspectral()
    follow(ROOT / "docs/hyperspectral.md")
    covers = fd.open_store("covers/fractions.zarr")
    assert {"spread", "applicable"} <= set(covers)
    assert fd.assess(covers, "check.tif").metrics["mae"].mean() < 0.1


@pytest.mark.usefixtures("empty_folder")
def test_the_recipe_for_areas():
    def label(words):
        if words[0] == "draw":
            recipe_inputs.label_by_truth(words[-1])

    recipe_inputs.area_estimate()
    follow(ROOT / "docs/area-estimate.md", after=label)
    areas = pd.read_excel("areas.xlsx").set_index("cover")
    truth = true_km2("truth.tif")[areas.index]
    assert truth.between(areas["lower"], areas["upper"]).all()
    assert not areas["uncorrected_km2"].between(areas["lower"], areas["upper"]).all()


@pytest.mark.usefixtures("empty_folder")
def test_the_job_file_that_is_written_by_hand():
    with catalogue_of(recipe_inputs.impervious_change()) as api:
        follow(ROOT / "docs/commands.md", api.url)
    assert fd.open_store("sealed/fractions.zarr").sizes["time"] == 3


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.stem not in WITH_OWN_INPUTS and any(examples(page))],
    ids=lambda page: page.stem,
)
def test_examples_run(page, city, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(city, tmp_path / "city"))
    recipe_inputs.write_library("library.sli")
    follow(page)


def test_the_api_reference_lists_every_public_name():
    listed = re.findall(r"^::: fracdask\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert set(listed) == set(fd.__all__)


def test_every_command_is_listed():
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    for name in main.list_commands(None):
        assert f"`{name}`" in page


def test_the_manual_names_only_functions_that_exist():
    for page in PAGES:
        for plot, name in re.findall(r"\bfd\.(plot\.)?([A-Za-z]\w*)", page.read_text("utf-8")):
            assert hasattr(fd.plot if plot else fd, name), f"{page.name}: {name}"


def test_the_navigation_lists_every_page_once():
    listed = re.findall(r"[\w-]+\.md", (ROOT / "mkdocs.yml").read_text())
    assert sorted(listed) == sorted(page.name for page in (ROOT / "docs").glob("*.md"))


def test_every_link_leads_to_a_page():
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
