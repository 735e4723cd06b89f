import subprocess
import sys

import pytest

import fracdask as fd
from fracdask.cli.main import main
from tests.helpers import run


@pytest.mark.parametrize("name", main.list_commands(None))
def test_each_command_has_an_example(name):
    assert f"  fracdask {name} " in run(name, "--help").stdout.partition("Example")[2]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "fracdask", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imported and "numpy" not in imported


def test_a_mistyped_command_suggests_the_nearest():
    done = run("agregate")
    assert done.exit_code == 2 and "Did you mean 'aggregate'" in done.stderr


@pytest.mark.parametrize("classes", ["roof", "=roof", "1=", "1=roof,1=tree"])
def test_bad_classes_are_refused(classes):
    done = run("aggregate", "x.tif", "--factor", 2, "-o", "x.zarr", "--classes", classes)
    assert done.exit_code == 2 and "--classes" in done.stderr


@pytest.mark.parametrize("name", fd.__all__)
def test_each_public_name_is_documented(name):
    assert getattr(fd, name).__doc__


def test_help_begins_with_what_most_runs_need_and_groups_the_rest():
    text = run("series", "--help").output
    first, _, rest = text.partition("Most runs need only these:")[2].partition("\n\n")
    assert "--reference" in first and first.count("\n  -") <= 8
    assert rest.index("Reading the imagery:") < rest.index("--nodata") < rest.index("Running:")
    listed = run("--help").output
    assert listed.index("Whole jobs:") < listed.index("  series") < listed.index("Single steps:")
