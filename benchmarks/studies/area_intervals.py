"""How often 95% area intervals hold the truth, over 1,000 samples of a simulated landscape.

Run as ``python -m benchmarks.studies.area_intervals``.
"""

import numpy as np
import xarray as xr
from affine import Affine

import fracdask as fd
from fracdask.cube.grid import Grid, as_crs
from fracdask.cube.legend import Legend
from fracdask.cube.maps import fraction_layer, make_map

SIDE, POINTS, SAMPLES = 300, 300, 1000
GRID = Grid((SIDE, SIDE), Affine(1000, 0, 0, 0, -1000, 0), as_crs("EPSG:6933"))  # 1 km² a pixel


def coverage(mapped: xr.Dataset, strata: xr.Dataset, truth: np.ndarray, km2: float) -> float:
    """Give the share of samples whose interval for the first cover holds ``km2``."""
    hits = 0
    for seed in range(SAMPLES):
        points = fd.draw(strata, POINTS, seed=seed)
        points["roof"] = truth[(-points.y // 1000).astype(int), (points.x // 1000).astype(int)]
        row = fd.area(mapped, samples=points, field="roof").iloc[0]
        hits += row.lower <= km2 <= row.upper
    return hits / SAMPLES


def main() -> None:
    """Print the coverage of each estimator."""
    random = np.random.default_rng(0)
    true = random.beta(0.6, 1.4, GRID.shape)
    shown = (0.2 + 0.7 * true + random.normal(0, 0.1, GRID.shape)).clip(0, 1).astype(np.float32)
    fractions = make_map(GRID, [fraction_layer(["roof"])], [shown[None]])
    legend, classes = Legend.for_classes(["roof", "other"]), np.where(true > 0.5, "roof", "other")
    labels = make_map(GRID, [legend.layer()], [np.where(shown > 0.5, 1, 2).astype(np.uint8)])
    cases = {
        "difference": (fractions, fractions, true, true.sum()),
        "stratified by class": (labels, labels, classes, np.sum(true > 0.5)),
        "other strata": (labels, fractions, classes, np.sum(true > 0.5)),
    }
    for name, case in cases.items():
        print(f"{name}: {coverage(*case):.1%}", flush=True)


if __name__ == "__main__":
    main()
