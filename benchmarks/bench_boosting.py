"""Predicting with boosted trees, against scikit-learn and LightGBM."""

import importlib.util
from collections.abc import Iterator
from typing import Any

import numpy as np

import fracdask as fd
from benchmarks.harness import Row, Run, faster
from benchmarks.scenes import as_scene, city_pixels


def _as_lightgbm(booster: Any) -> Any:
    """Give LightGBM the very same trees, in its text format, so that the answers can be equal."""
    import lightgbm

    bands = booster.n_features_in_
    lines = ["tree", "version=v4", "num_class=1", "num_tree_per_iteration=1", "label_index=0"]
    lines += [f"max_feature_idx={bands - 1}", "objective=regression"]
    lines += ["feature_names=" + " ".join(f"b{i}" for i in range(bands))]
    lines += ["feature_infos=" + " ".join(["[0:1]"] * bands), ""]
    for number, (tree,) in enumerate(booster._predictors):
        leaf = tree.nodes["is_leaf"] == 1
        index, splits = np.where(leaf, -leaf.cumsum(), (~leaf).cumsum() - 1), tree.nodes[~leaf]
        start = 0 if number else booster._baseline_prediction.item()
        fields = {
            "num_leaves": [leaf.sum()],
            "num_cat": [0],
            "split_feature": splits["feature_idx"],
            "threshold": splits["num_threshold"],
            "decision_type": [2] * len(splits),
            "left_child": index[splits["left"]],
            "right_child": index[splits["right"]],
            "leaf_value": tree.nodes["value"][leaf] + start,
        }
        lines += [
            f"Tree={number}",
            *(f"{k}={' '.join(map(str, v))}" for k, v in fields.items()),
            "",
        ]
    return lightgbm.Booster(model_str="\n".join([*lines, "end of trees", ""]))


def rows(run: Run) -> Iterator[Row]:
    """Time 100 trees of 31 leaves, on a city and on its pixels shuffled."""
    from sklearn.ensemble import HistGradientBoostingRegressor
    from threadpoolctl import threadpool_limits

    side, rng = run.size(400, 40), np.random.default_rng(0)
    pixels, truth = city_pixels(side, 10)
    chosen = rng.choice(side**2, run.size(20_000, 800), replace=False)
    with threadpool_limits(1):
        booster = HistGradientBoostingRegressor(max_iter=run.size(100, 20), early_stopping=False)
        booster.fit(pixels.T[chosen], truth[chosen, 0])
        peers = {"scikit-learn": (booster.predict, None)}
        if importlib.util.find_spec("lightgbm"):
            twin = _as_lightgbm(booster)
            peers["LightGBM"] = (lambda table: twin.predict(table, num_threads=1), 1)
        for order, values in (("a city", pixels), ("shuffled", rng.permutation(pixels, axis=1))):
            image, table = as_scene(values), np.ascontiguousarray(values.T)
            ours = run.time(lambda: fd.predict(image, booster)["quantity"].values.ravel())  # noqa: B023
            for name, (apply, target) in peers.items():
                theirs = run.time(lambda: apply(table))  # noqa: B023
                np.testing.assert_allclose(ours.result, theirs.result, atol=1e-6)
                job = f"{booster.n_iter_} boosted trees, {side}² pixels, 10 bands, {order}"
                yield faster(job, ours, name, theirs, target)
