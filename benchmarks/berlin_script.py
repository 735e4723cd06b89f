"""The Berlin job as a good engineer would script it with rioxarray, dask and scikit-learn.

python berlin_script.py IMAGE CLASSES OUT
"""

import sys

import dask
import dask.array as da
import numpy as np
import rioxarray
import xarray as xr
from sklearn.ensemble import RandomForestRegressor

FACTOR, CODES = 20, (1, 2, 3, 4)
dask.config.set(num_workers=2)


def count(block: np.ndarray) -> np.ndarray:
    """Count each class in each cell, passing over chunks with no label."""
    rows, columns = block.shape[0] // FACTOR, block.shape[1] // FACTOR
    counts = np.zeros((len(CODES), rows, columns), np.uint16)
    for layer, code in enumerate(CODES if block.any() else ()):
        strips = (block == code).view(np.uint8).reshape(rows, FACTOR, -1).sum(1, dtype=np.uint8)
        counts[layer] = strips.reshape(rows, columns, FACTOR).sum(2, dtype=np.uint16)
    return counts


def predict(block: np.ndarray, forest: RandomForestRegressor) -> np.ndarray:
    """Predict the valid pixels of one chunk."""
    pixels = block.reshape(len(block), -1).T
    valid = (pixels != -9999).all(axis=1)
    out = np.full((len(pixels), len(CODES)), np.nan, np.float32)
    out[valid] = forest.predict(pixels[valid].astype(np.float32))
    return out.T.reshape(-1, *block.shape[1:])


image = rioxarray.open_rasterio(sys.argv[1], chunks={"band": -1, "y": 512, "x": 512}, lock=False)
classes = rioxarray.open_rasterio(sys.argv[2], chunks={"y": 5120, "x": 5120}, lock=False)[0].data
cells = tuple(tuple(size // FACTOR for size in axis) for axis in classes.chunks)
counts = classes.map_blocks(count, new_axis=0, chunks=(len(CODES), *cells), dtype="u2").compute()

rows, columns = np.nonzero(counts.sum(axis=0) == FACTOR**2)
features = image.data.vindex[:, rows, columns].compute()
valid = (features != -9999).all(axis=1)
forest = RandomForestRegressor(
    max_features=1 / 3,
    min_samples_leaf=5,
    max_samples=min(25_000, valid.sum()),
    n_jobs=2,
    random_state=0,
)
forest.fit(features[valid], counts[:, rows, columns].T[valid] / FACTOR**2).set_params(n_jobs=1)

chunks = (len(CODES), *image.chunks[1:])
mapped = da.map_blocks(
    predict,
    image.data,
    dask.delayed(forest),
    chunks=chunks,
    dtype="f4",
    meta=np.empty((0, 0, 0), "f4"),
)
coords = {"y": image.y, "x": image.x, "spatial_ref": image.spatial_ref}
xr.Dataset({"fraction": (("cover", "y", "x"), mapped)}, coords).to_zarr(
    sys.argv[3], mode="w", consolidated=False
)
