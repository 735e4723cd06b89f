import functools
import html

import numpy as np
import pandas as pd
import pytest

import fracdask as fd
from fracdask.errors import collected_notices, merged_notices, notify

NAME = "<script>&roof"


def samples(**answer):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.random(80), "b": rng.random(80)})
    table[NAME] = table["a"].round(1)
    table["kind"] = np.where(table["a"] > 0.5, NAME, "tree")
    return fd.open_samples(table, features=["a", "b"], **answer)


RESULTS = {
    "matrix": lambda: fd.ErrorMatrix([[8, 2], [1, 9]], [NAME, "tree"]),
    "accuracy": lambda: fd.validate(samples(label="kind"), "knn", folds="random"),
    "comparison": lambda: fd.compare(samples(label="kind"), {NAME: "knn"}, folds="random"),
    "regression": lambda: fd.train(samples(quantity=[NAME]), "linear", validated=False).summary(),
    "model": lambda: fd.train(samples(label="kind"), "knn", validated=False),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_results_show_as_tables_and_keep_names_as_text(kind):
    result = RESULTS[kind]()
    page = result._repr_html_()
    assert "<table" in page and html.escape(NAME) in page and "<script" not in page
    assert NAME in repr(result)


def test_both_displays_hold_the_figures():
    matrix = RESULTS["matrix"]()
    for display in (repr(matrix), matrix._repr_html_()):
        assert "0.850" in display and "0.700" in display  # 17 of 20, and (0.85 - 0.5) / 0.5


def test_the_same_notice_of_many_scenes_is_given_once():
    with collected_notices(shown=False) as said, merged_notices():
        for name in "abcd":
            notify(f"{name}.tif: it has no mask.")
        notify("Left out a band.")
    assert said == ["a.tif, b.tif and 2 more: it has no mask.", "Left out a band."]


def test_a_notice_names_the_users_line_through_other_libraries():
    inside = {"__name__": "fracdask.made_up", "notify": notify, "functools": functools}
    source = "class Map: layers = functools.cached_property(lambda self: notify('Note'))"
    exec(f"{source}\ndef predict(): return Map().layers", inside)
    with pytest.warns(fd.Notice) as notices:
        inside["predict"]()
    assert notices[0].filename == __file__
