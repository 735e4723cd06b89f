"""Predicting with RBF machines, against scikit-learn and its Intel extension."""

import importlib.util
from collections.abc import Iterator

import numpy as np

import fracdask as fd
from benchmarks.harness import Row, Run, faster
from benchmarks.scenes import as_scene, city_pixels


def rows(run: Run) -> Iterator[Row]:
    """Time SVR on few and on many bands. The cost does not depend on the order of the pixels."""
    from sklearn.svm import SVR

    for bands, side in ((10, run.size(400, 40)), (177, run.size(300, 30))):
        pixels, truth = city_pixels(side, bands)
        chosen = np.random.default_rng(0).choice(side**2, run.size(3000, 200), replace=False)
        training, settings = (pixels.T[chosen], truth[chosen, 0]), {"C": 3, "epsilon": 0.03}
        machine, image = SVR(**settings).fit(*training), as_scene(pixels)
        job = f"RBF SVR, {side}² pixels, {bands} bands, {len(machine.support_):,} support vectors"

        ours = run.time(lambda: fd.predict(image, machine)["quantity"].values.ravel())  # noqa: B023
        few = np.ascontiguousarray(pixels.T[: side**2 // 16])
        theirs = run.time(lambda: machine.predict(few), work=len(few) / side**2)  # noqa: B023
        np.testing.assert_allclose(ours.result[: len(few)], theirs.result, atol=2e-4)
        yield faster(job, ours, "scikit-learn", theirs, 20)

        if not run.quick and importlib.util.find_spec("sklearnex"):
            from sklearnex.svm import SVR as IntelSVR

            intel = IntelSVR(**settings, n_jobs=1).fit(*training)
            table = np.ascontiguousarray(pixels.T)
            theirs = run.time(lambda: intel.predict(table))  # noqa: B023
            # It fits with its own solver, which stops at a slightly different machine.
            np.testing.assert_allclose(ours.result, theirs.result, atol=0.02)
            yield faster(job, ours, "Intel extension", theirs, 3)
