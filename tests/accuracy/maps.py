"""Small maps, and labels for points on them."""

import numpy as np
import xarray as xr

from fracdask.cube.legend import Legend
from tests.helpers import cube

EQUAL_AREA = "EPSG:6933"  # a pixel of 1,000 m is 1 km²


def fraction_map(values, covers, pixel=1000, crs=EQUAL_AREA, **corner):
    corner = corner or {"left": 0, "top": 0}
    layer = cube(np.asarray(values, np.float32), pixel, names=list(covers), crs=crs, **corner)
    return layer.rename(band="cover").to_dataset(name="fraction")


def label_map(codes, classes, pixel=1000):
    """Code 0 is no data, and the classes count from 1."""
    layer = cube(np.asarray(codes, np.uint8), pixel, crs=EQUAL_AREA, left=0, top=0)
    legend = Legend(dict(enumerate(classes, 1)), (0,))
    return layer.assign_attrs(legend.attrs()).to_dataset(name="label")


def dated(*maps):
    years = np.arange(2001, 2001 + len(maps)).astype(str).astype("datetime64[ns]")
    return xr.concat(maps, "time").assign_coords(time=years)


def at(values, points):
    """Read a (y, x) array of 1 km pixels at points."""
    return values[(-points.y // 1000).astype(int), (points.x // 1000).astype(int)]


def landscape(side=100, seed=0):
    """Give true shares, and mapped ones that are shrunk, biased and noisy."""
    random = np.random.default_rng(seed)
    true = random.beta(0.6, 1.4, (side, side))
    return true, (0.2 + 0.7 * true + random.normal(0, 0.1, true.shape)).clip(0, 1)
