"""Spatial against random validation of landslides in Ecuador, with nested tuning of an SVM.

Run as ``python -m benchmarks.studies.landslides lsl.csv``. The table is ``lsl`` of the R package
spDataLarge (Muenchow, Brenning and Richter).
"""

import sys

import fracdask as fd

FEATURES = ["slope", "cplan", "cprof", "elev", "log10_carea"]


def main(table: str) -> None:
    """Print the AUC of each learner on each kind of folds."""
    samples = fd.open_samples(table, label="lslpts", features=FEATURES, x="x", y="y", crs=32717)
    for learner, options in (("forest", {"repeats": 5}), ("svm", {"tune": 50})):
        spatial = fd.validate(samples, learner, optimism=True, **options)
        for result in (spatial, spatial.random):
            pooled, by_fold = result.summary["auc"], result.by("fold")["auc"].mean()
            print(f"{learner} {result.folds}: pooled {pooled:.3f}, mean of folds {by_fold:.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
