"""Each learner's error on Berlin, and the coverage of intervals that docs/models.md quotes.

python -m benchmarks.studies.learners DATA [berlin] [intervals]
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import fracdask as fd
from benchmarks.studies.learning_sets import berlin, city
from fracdask.scoring.metrics import ratio

LEARNERS = ("auto", "kernel_ridge", "svm", "mlp", "ridge", "pls", "boosting", "forest")
LEARNERS += ("binned_forest", "knn", "linear")


def coverage(samples: xr.Dataset, learner: str, level: float = 0.9) -> pd.DataFrame:
    """Score intervals in outer folds that played no part in their calibration."""
    names, parts = list(samples["cover"].values), []
    for train, test in fd.folds(samples):
        model = fd.train(samples.isel(sample=train), learner)
        table = model.predict(samples.isel(sample=test), interval=level, applicability=True)
        parts.append(table.set_axis(test))
    table, truth = pd.concat(parts).sort_index(), samples["fraction"].values
    lower, upper = (
        table[[f"{side}_{name}" for name in names]].values for side in ("lower", "upper")
    )
    covered, mixed = (lower <= truth) & (truth <= upper), (truth > 0) & (truth < 1)
    in_mixed_pixel = np.broadcast_to(mixed.any(axis=1, keepdims=True), mixed.shape)

    def mean(values: np.ndarray, where: np.ndarray) -> list[float]:
        sums, counts = (values * where).sum(axis=0), where.sum(axis=0)
        return [*ratio(sums, counts), sums.sum() / counts.sum()]

    columns = {
        "mixed values": [*mixed.sum(axis=0), mixed.sum()],
        "covered": mean(covered, mixed),
        "width": mean(upper - lower, mixed),
        "5% or more covered": mean(covered, truth >= 0.05),
        "0 or 1 covered": mean(covered, ~mixed),
        "mixed pixels, covered": mean(covered, in_mixed_pixel),
        "applicable": table["applicable"].mean(),
    }
    return pd.DataFrame(columns, [*names, "all"])


def main(data: Path, parts: list[str]) -> None:
    """Print the chosen tables."""
    warnings.simplefilter("ignore")
    pd.set_option("display.float_format", "{:.4f}".format, "display.width", 120)
    if "berlin" in parts:
        samples = berlin(data)
        table = pd.DataFrame(
            {own: fd.validate(samples, own).metrics["mae"].iloc[:4] for own in LEARNERS}
        )
        print(table.T.assign(mean=table.mean()).to_string())
    if "intervals" in parts:
        for name, samples in (("City", city(10, 1, 20, seed=6)), ("Berlin", berlin(data))):
            for learner in ("binned_forest", "auto"):
                print(f"{name}, {learner}", coverage(samples, learner).to_string(), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["berlin", "intervals"])
