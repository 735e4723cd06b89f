"""Every example in the README and the manual runs, and the references leave nothing out."""

import re
import shlex
import shutil
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fracdask as fd
from fracdask.cli.main import main
from tests.helpers import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^ *```(python|sh)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def examples(page):
    """Yield each Python block and each fracdask command, with its language and its first line."""
    text = page.read_text("utf-8")
    for found in EXAMPLE.finditer(text):
        line, code = text.count("\n", 0, found.start(2)), textwrap.dedent(found[2])
        if found[1] == "python":
            yield "python", code, line
            continue
        for command in code.replace("\\\n", " ").splitlines():
            if command.startswith("fracdask "):
                yield "sh", command, line


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.stem
)
def test_examples_run(page, city, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(city, tmp_path / "city"))
    plt.switch_backend("agg")
    names = {"__name__": "example"}
    for language, code, line in examples(page):
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), names)
            plt.close("all")
        else:
            result = run(*shlex.split(code, comments=True)[1:])
            assert result.exit_code == 0, f"{code}\n{result.output}"


def test_the_api_reference_lists_every_public_name():
    listed = re.findall(r"^::: fracdask\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert set(listed) == set(fd.__all__)


def test_every_command_is_listed():
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    for name in main.list_commands(None):
        assert f"| `{name}` |" in page


def test_the_manual_names_only_functions_that_exist():
    for page in PAGES:
        for plot, name in re.findall(r"\bfd\.(plot\.)?([A-Za-z]\w*)", page.read_text("utf-8")):
            assert hasattr(fd.plot if plot else fd, name), f"{page.name}: {name}"


def test_the_navigation_lists_every_page_once():
    listed = re.findall(r"[\w-]+\.md", (ROOT / "mkdocs.yml").read_text())
    assert sorted(listed) == sorted(page.name for page in (ROOT / "docs").glob("*.md"))
